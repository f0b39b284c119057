"""fit, transform and decode, and a model that is trained on their features."""

import numpy as np
import pandas as pd
import pytest

import understory
from tests.python.loans import labels_of, lgb, make_loans, with_surprises, xgb
from understory.inputs import batches

COLUMNS = {"categorical": ["city", "branch"], "continuous": ["income", "age"]}


@pytest.fixture(scope="module")
def table():
    table, risk = make_loans()
    return table.assign(outcome=labels_of("named", risk)).set_axis(np.arange(600) * 2)


@pytest.fixture(scope="module")
def fitted(client, table):
    return client.fit(table, **COLUMNS, label="outcome")


def test_features_are_learnt_from_the_training_split_alone(client, table, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", 2000)
    training = np.arange(len(table)) % 3 > 0
    fitted = client.fit(table, **COLUMNS, label="outcome", training=training)
    assert (fitted.rows, fitted.training_rows) == (600, 400)
    features = client.transform(fitted, table, targets=True)
    income = table["income"].fillna(table["income"][training].median())
    expected = {
        "city": pd.Categorical(table["city"]).codes + 1,
        "branch": pd.Categorical(table["branch"]).codes + 1,
        "income_na": table["income"].isna() + 1,
        "income": (income - income[training].mean()) / (income[training].std(ddof=0) + 1e-7),
    }
    frame = features.to_pandas()
    assert list(frame) == [*expected, "age"]
    pd.testing.assert_frame_equal(frame.iloc[:, :4], pd.DataFrame(expected), check_dtype=False)
    assert list(features.targets) == list(table["outcome"] == "risky")
    np.testing.assert_array_equal(np.from_dlpack(features), frame)


def test_options_and_ordered_categories(client, table):
    jobs = pd.CategoricalDtype(["nurse", "pilot", "clerk", "driver"], ordered=True)
    rows = table[["job", "late"]].astype({"job": jobs})
    fitted = client.fit(rows, fill="constant", constants={"late": -3}, flags=False, normalize=False)
    expected = np.column_stack([rows["job"].cat.codes + 1, rows["late"].fillna(-3)])
    np.testing.assert_array_equal(client.transform(fitted, rows), expected)


def test_mini_batches(client, table, fitted):
    features = client.transform(fitted, table, targets=True)

    def epoch(**options):
        return np.vstack([np.column_stack(batch) for batch in features.batches(64, **options)])

    in_order = np.column_stack([features.matrix.astype(np.float32), features.targets])
    np.testing.assert_array_equal(epoch(shuffle=False), in_order)
    np.testing.assert_array_equal(epoch(seed=1), epoch(seed=1))
    assert not np.array_equal(epoch(), epoch())
    assert sorted(map(tuple, epoch(seed=1))) == sorted(map(tuple, in_order))
    assert len(epoch(drop_last=True)) == 576
    gappy = table.assign(age=table["age"].mask(table.index == 10))
    features = client.transform(fitted, gappy, targets=True, keep_going=True)
    np.testing.assert_array_equal(epoch(shuffle=False), np.delete(in_order, 5, axis=0))


def test_show_decodes_rows(client, table, fitted, tmp_path):
    fitted.save(tmp_path / "preprocessing.json")
    loaded = understory.Fitted.load(tmp_path / "preprocessing.json")
    shown, rows = client.transform(loaded, table, targets=True).show(50), table[:50]
    assert shown.index.equals(rows.index)
    assert list(shown["city"]) == list(rows["city"].fillna("#na#"))
    assert list(shown["outcome"]) == list(rows["outcome"])
    np.testing.assert_allclose(shown["income"], rows["income"])


@pytest.mark.parametrize(("make", "form"), [(xgb, "to_pandas"), (lgb, "__array__")])
def test_a_model_of_the_features_is_served_from_raw_rows(service, table, fitted, make, form):
    client = service.client
    features = client.transform(fitted, table, targets=True)
    model = make().fit(getattr(features, form)(), features.targets)
    name = service.publish(model, preprocessing=fitted, background=table)
    rows = with_surprises(make_loans(seed=1)[0])
    inputs = getattr(client.transform(fitted, rows), form)()
    served = client.explain(name, rows)
    np.testing.assert_allclose(served.probabilities, model.predict_proba(inputs), atol=1e-6)
    assert (served.classes, served.names) == (
        ["fine", "risky"],
        ["city", "branch", "income", "age"],
    )
    assert understory.verify(model, rows, client, name, preprocessing=fitted)
    np.testing.assert_array_equal(client.transform(name, rows), inputs)
    assert list(client.transform(name, table).show(3)["branch"].astype(int)) == list(
        table["branch"][:3]
    )


def test_bad_input(client, table, fitted):
    with pytest.raises(understory.InvalidArgumentError, match="fit needs named columns"):
        client.fit(np.zeros((3, 2)))
    with pytest.raises(understory.InvalidArgumentError, match='needed: "height"'):
        client.fit(table, continuous=["height"])
    with pytest.raises(understory.InvalidArgumentError, match='needed: "outcome"'):
        client.transform(fitted, table.drop(columns="outcome"), targets=True)
    with pytest.raises(understory.InvalidArgumentError, match='row 1, column "age"'):
        client.transform(fitted, table.assign(age=None))


def test_save_replaces_only_preprocessing_that_no_model_rests_on(client, tmp_path):
    first, second = (client.fit({"x": [1.5, top]}) for top in (2, 9))
    first.save(path := tmp_path / "preprocessing.json")
    second.save(path)
    (tmp_path / "model.json").write_text('{"learner": {}}')
    for out, cause in [(path, "rest on"), (tmp_path / "model.json", "is not fitted preprocessing")]:
        with pytest.raises(FileExistsError, match=cause):
            first.save(out)
    assert understory.Fitted.load(path).preprocessing == second.preprocessing
    first.save(path, force=True)
    assert understory.Fitted.load(path).preprocessing == first.preprocessing
