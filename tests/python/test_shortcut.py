"""The shortcut gives what the general path does, for rows of any kind."""

import datetime
import decimal
import functools

import numpy as np
import pandas as pd
import pytest
from sklearn import compose, pipeline, preprocessing

import understory
from tests.python import loans
from tests.python.results import assert_same
from understory.calls.shortcut import Shortcut

TABLE, RISK = loans.make_loans()
ODD_CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, np.inf, "", " ", "7", "4o", "Zürich", "\ud800", b"Oslo", [1]),
    *(True, np.True_, 7, 7.0, 2**63, -(2**70), np.float32(0.1), np.uint8(40), np.uint64(2**63)),
    *(decimal.Decimal("1.5"), datetime.date(2024, 1, 1), np.str_("Lima")),
]
DTYPES = ["category", "float32", "Float32", "Int64", "str", "string", object, "float[pyarrow]"]


def ratio(table):
    return (table["debt"] / table["income"]).to_frame()


def fitted(kind):
    categories = loans.as_categories(TABLE)
    if kind == "pipeline":
        steps = compose.make_column_transformer(
            (preprocessing.OneHotEncoder(), ["job", "branch"]),
            (preprocessing.FunctionTransformer(ratio), ["debt", "income"]),
        )
        model = pipeline.make_pipeline(steps, loans.lgb()).fit(TABLE, RISK > 0)
        return model, {
            "background": TABLE[:9],
            "sample": TABLE,
            "expressions": {ratio: "debt / income"},
        }
    if kind == "catboost":
        table = TABLE.fillna({"city": ""})
        model = loans.cat("Regressor").fit(table, RISK, cat_features=["city", "job", "branch"])
        return model, {"sample": table}
    return loans.xgb().fit(categories, loans.labels_of("classes", RISK)), {"sample": categories}


def odd_rows():
    random = np.random.default_rng(0)
    for i, record in enumerate(TABLE[:120].to_dict("records")):
        name = random.choice(TABLE.columns)
        yield record
        yield [record | {name: ODD_CELLS[i % len(ODD_CELLS)]}]
        yield record | {"unused": ODD_CELLS[i % len(ODD_CELLS)]}
        yield {key: cell for key, cell in record.items() if key != name}
        frame = (loans.as_categories(TABLE) if i % 2 else TABLE).iloc[
            [i], :: random.choice([1, -1])
        ]
        yield frame
        yield frame.assign(job=pd.Categorical(["nurse"], ["nurse", "clerk"], ordered=True))
        yield frame.assign(branch=pd.Categorical([7], [7, "other"]))
        yield pd.concat([frame, frame[[name]]], axis=1)
        try:
            yield frame.astype({name: DTYPES[i % len(DTYPES)]})
        except (TypeError, ValueError):
            continue


def outcome(call, rows, **options):
    try:
        return call(rows, **options)
    except understory.InvalidArgumentError as error:
        return str(error), vars(error)


@pytest.fixture
def taken(monkeypatch):
    results, make = [], Shortcut.result
    monkeypatch.setattr(Shortcut, "result", lambda *a: results.append(1) or make(*a))
    return results


@pytest.mark.parametrize("door", ["server", "process"])
@pytest.mark.parametrize("method", ["predict", "explain", "reasons"])
@pytest.mark.parametrize("kind", ["pipeline", "catboost", "xgboost"])
def test_named_rows(service, kind, method, door, taken):
    model, options = fitted(kind)
    loaded = understory.load(model, **options)
    call = getattr(loaded, method)
    if door == "server":
        call = functools.partial(getattr(service.client, method), service.publish(loaded))
    for rows in odd_rows():
        ours, general = outcome(call, rows), outcome(call, rows, progress=False)
        if isinstance(general, tuple):
            assert ours == general
            continue
        assert_same(ours, general)
        if method == "explain":
            np.testing.assert_equal(ours.to_shap().data, general.to_shap().data)
    assert len(taken) > 250


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_rows_of_a_matrix(grades, dtype, taken):
    model = understory.load(grades[0], background=grades[1][:5])
    for row in np.split(np.asfortranarray(grades[1], dtype), np.cumsum([3, 1, 1, 9] * 5)[:-1]):
        for options in ({}, {"method": "path"}):
            ours = model.explain(row, **options)
            assert_same(ours, model.explain(row, progress=False, **options))
            sent, row[:] = row.copy(), 0
            np.testing.assert_equal(ours.to_shap().data, sent)
            ours.names.reverse()  # Neither of these may reach a later result.
            ours.contributions[:] = 0
    assert len(taken) == 38


def test_a_new_version_is_noticed(service, grades):
    row = grades[1][:1]
    name = service.publish(grades[0])
    assert [service.client.predict(name, row).model.version for _ in range(2)] == [1, 1]
    regression = loans.xgb("Regressor").fit(grades[1], RISK)
    service.publish(regression, name)
    for _ in range(2):
        np.testing.assert_allclose(
            service.client.predict(name, row).prediction, regression.predict(row), 1e-5
        )
