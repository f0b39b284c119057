"""Bare models of every library, and how a version is written."""

import concurrent.futures
import itertools
import json
import pathlib
import shutil

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import treelite
import xgboost
from sklearn import ensemble, tree
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import understory
from tests.python.loans import (
    NUMBERS,
    as_categories,
    cat,
    labels_of,
    lgb,
    make_loans,
    with_surprises,
    xgb,
)
from tests.support.binary import output, refusal

TRAIN, RISK = make_loans()
HOLDOUT = make_loans(seed=1)[0]
FOREST = {"n_estimators": 7, "min_samples_leaf": 3, "random_state": 0}


def hist(kind="Classifier", **settings):
    return getattr(ensemble, f"HistGradientBoosting{kind}")(max_iter=8, **settings)


def boosting(kind="Classifier", **settings):
    return getattr(ensemble, f"GradientBoosting{kind}")(**FOREST | settings)


MODELS = {
    "xgboost": (xgb(), "binary"),
    "xgboost softmax": (xgb(objective="multi:softmax"), "classes"),
    "xgboost targets": (xgb("Regressor"), "targets"),
    "xgboost gamma": (xgb("Regressor", objective="reg:gamma"), "positive"),
    "xgboost forest": (xgb("RFRegressor"), "real"),
    "lightgbm": (lgb(), "named"),
    "lightgbm classes": (lgb(), "named classes"),
    "lightgbm poisson": (lgb("Regressor", objective="poisson"), "positive"),
    "catboost": (cat(), "named"),
    "catboost classes": (cat(), "named classes"),
    "catboost regression": (cat("Regressor"), "real"),
    "forest": (ensemble.RandomForestClassifier(**FOREST), "named"),
    "forest classes": (ensemble.RandomForestClassifier(**FOREST), "named classes"),
    "forest targets": (ensemble.RandomForestRegressor(**FOREST), "targets"),
    "extra trees": (ensemble.ExtraTreesRegressor(**FOREST), "real"),
    "one tree": (tree.DecisionTreeRegressor(max_depth=5, random_state=0), "real"),
    "histogram": (hist(), "named"),
    "histogram classes": (hist(), "classes"),
    "histogram poisson": (hist("Regressor", loss="poisson"), "positive"),
    "boosting": (boosting(), "named classes"),
    "boosting exponential": (boosting(loss="exponential"), "binary"),
    "boosting stopped": (
        boosting("Regressor", n_estimators=99, n_iter_no_change=1, tol=0.1),
        "real",
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("form", ["frame with a background", "array alone"])
def test_models(service, name, form):
    model, kind = MODELS[name]
    train, rows = (table[NUMBERS] for table in (TRAIN, HOLDOUT))
    if name.startswith("boosting"):
        train, rows = train.fillna(0), rows.fillna(0)
    if form == "array alone":
        train, rows = train.to_numpy(), rows.to_numpy()
    model = type(model)(**model.get_params()).fit(train, labels_of(kind, RISK))
    served = service.publish(model, background=None if form == "array alone" else train)
    service.check(model, served, rows)
    assert understory.verify(model, rows, service.client, served).largest_difference < 1e-5
    if form != "array alone" and name not in ("boosting", "boosting stopped"):
        ours, theirs = (
            service.client.explain(served, rows[:30], method="path"),
            shap.TreeExplainer(model),
        )
        values = theirs.shap_values(rows[:30])
        assert ours.names == NUMBERS
        np.testing.assert_allclose(
            ours.contributions, values[..., 1] if name == "forest" else values, atol=2e-5
        )


@pytest.mark.parametrize(
    "sample", [as_categories(TRAIN), TRAIN, None], ids=["typed", "raw", "none"]
)
@pytest.mark.parametrize(
    "make", [lambda: xgb(enable_categorical=True), lgb, hist], ids=["xgboost", "lightgbm", "hist"]
)
def test_categories_of_the_models_own(service, make, sample):
    train = as_categories(TRAIN)
    model = make().fit(train, RISK > 0)
    name, rows = (
        service.publish(model, sample=sample),
        with_surprises(HOLDOUT),
    )
    known = {
        c: rows[c].where(rows[c].isin(train[c])).astype(train[c].dtype)
        for c in ("city", "job", "branch")
    }
    served = service.check(model, name, rows.assign(**known), rows)
    assert served.counts["city"].unseen == (rows["city"] == "Quito").sum()
    assert understory.verify(model, rows.assign(extra=1), service.client, name)


@pytest.mark.parametrize("sample", [TRAIN, None], ids=["sample", "none"])
def test_catboost_categories(service, sample):
    model = cat(cat_features=["city", "job", "branch"]).fit(TRAIN.fillna({"city": ""}), RISK > 0)
    name, rows = service.publish(model, sample=sample), with_surprises(HOLDOUT)
    served = service.client.predict(name, rows)
    expected = model.predict_proba(rows.fillna({"city": ""}))
    np.testing.assert_allclose(served.probabilities, expected, atol=1e-6)
    assert served.classes == ["false", "true"]


def test_boosters(service):
    train, rows, labels = TRAIN[NUMBERS], HOLDOUT[NUMBERS], labels_of("classes", RISK)
    data = xgboost.DMatrix(train, labels)
    settings = {"objective": "multi:softprob", "num_class": 3, "nthread": 1}
    first = xgboost.train(settings, data, 4)
    second = lightgbm.train(
        settings | {"objective": "multiclass", "verbose": -1}, lightgbm.Dataset(train, labels), 4
    )
    third = catboost.CatBoost(cat(loss_function="MultiClass").get_params()).fit(train, labels)
    for model, expected in [
        (first, first.predict(xgboost.DMatrix(rows))),
        (second, second.predict(rows)),
        (third, third.predict(rows, prediction_type="Probability")),
    ]:
        served = service.client.predict(service.publish(model, classes=list("abc")), rows)
        np.testing.assert_allclose(served.prediction, expected, atol=1e-6)
        assert served.classes == list("abc")


def test_early_stopping_is_the_wrappers_and_not_the_boosters(service):
    train, rows = TRAIN[NUMBERS], HOLDOUT[NUMBERS]
    model = xgb("Regressor", n_estimators=99, early_stopping_rounds=5)
    model.fit(train[:300], RISK[:300], eval_set=[(train[300:], RISK[300:])], verbose=False)
    wrapped = service.check(model, service.publish(model), rows)
    whole = service.client.predict(service.publish(model.get_booster()), rows).prediction
    np.testing.assert_allclose(whole, model.get_booster().inplace_predict(rows), atol=1e-5)
    assert abs(whole - wrapped.prediction).max() > 0.01


@pytest.mark.parametrize("threshold", [None, 0.35])
def test_a_forests_tied_votes(check_on_both, threshold):
    model = ensemble.RandomForestClassifier(random_state=0)
    model = FixedThresholdClassifier(model, threshold=threshold) if threshold else model
    model.fit(TRAIN[NUMBERS], labels_of("binary", RISK))
    assert (model.predict_proba(HOLDOUT[NUMBERS])[:, 1] == (threshold or 0.5)).sum() > 3
    check_on_both(model, HOLDOUT[NUMBERS])


@pytest.mark.filterwarnings("ignore:.*logitraw")
def test_a_raw_logit_is_a_probability_to_the_wrapper_alone(service):
    model, rows = xgb(objective="binary:logitraw").fit(TRAIN[NUMBERS], RISK > 1), HOLDOUT[NUMBERS]
    margins = service.check(model, service.publish(model), rows).margin
    assert ((margins > 0) & (margins < 0.5)).any()  # The wrapper decides from 0.5.
    served = service.client.predict(service.publish(model.get_booster()), rows)
    np.testing.assert_allclose(served.prediction, margins, atol=1e-5)
    with pytest.raises(ValueError, match="does not give classes' probabilities"):
        _ = served.probabilities


def test_an_isolation_forest(service):
    model = ensemble.IsolationForest(n_estimators=7, max_features=3, random_state=0)
    name = service.publish(model.fit(TRAIN[NUMBERS]), sample=TRAIN)
    served = service.client.predict(name, HOLDOUT).prediction
    np.testing.assert_allclose(served, -model.score_samples(HOLDOUT[NUMBERS]), atol=1e-6)


def test_missing_directions_are_restored_where_treelite_drops_them(service, monkeypatch):
    import_model = treelite.sklearn.import_model

    def as_before(model):
        checkpoint = import_model(model)
        for accessor in map(checkpoint.get_tree_accessor, range(checkpoint.num_tree)):
            accessor.set_field("default_left", np.ones_like(accessor.get_field("default_left")))
        return checkpoint

    monkeypatch.setattr(treelite.sklearn, "import_model", as_before)
    model = ensemble.RandomForestRegressor(**FOREST).fit(TRAIN[NUMBERS], RISK)
    service.check(model, service.publish(model), HOLDOUT[NUMBERS])


def test_what_the_model_refuses_is_refused(service):
    model = boosting("Regressor").fit(TRAIN[["age", "debt"]], RISK)
    with pytest.raises(understory.InvalidArgumentError, match=r'row 1, column "debt".*missing'):
        service.client.predict(service.publish(model), {"age": 30, "debt": None})


def test_category_dtypes_are_refused_where_the_model_has_only_codes(service):
    train = TRAIN[["age", "branch"]]
    name = service.publish(lgb("Regressor").fit(train, RISK, categorical_feature=["branch"]))
    with pytest.raises(understory.InvalidArgumentError, match="stores only their codes"):
        service.client.predict(name, as_categories(train, ["branch"]))


def test_probes_cover_gaps_zeros_unseen_categories_and_thresholds(service, credit):
    model, table = credit
    serving = json.loads((service.folder / "credit/1/serving.json").read_text())
    probes = pd.DataFrame([probe["record"] for probe in serving["probes"]])
    assert probes.isna().any().all()
    assert (probes[NUMBERS] == 0).any().all()
    assert all(set(probes[name].dropna()) - set(table[name]) for name in ("city", "job", "branch"))
    splits = model.get_booster().trees_to_dataframe()
    for name in ("income", "debt"):
        cells, cuts = (
            np.float32(probes[name]),
            np.float32(splits["Split"][splits["Feature"] == name]),
        )
        assert (np.isin(cuts, cells) & np.isin(np.nextafter(cuts, np.float32(0)), cells)).sum() >= 5


@pytest.mark.parametrize("damage", ["comparison", "missing direction", "lost setting"])
def test_the_server_refuses_a_bundle_that_it_would_score_differently(service, damage):
    train = TRAIN[NUMBERS].fillna(999)
    model = xgb("Regressor", missing=999).fit(train, RISK)
    name = damage.replace(" ", "-")
    understory.export(model, service.folder / name, sample=train)
    path = (
        service.folder / name / "1" / ("serving.json" if damage == "lost setting" else "model.json")
    )
    document = json.loads(path.read_text())
    if damage == "lost setting":
        del document["missing"]
    else:
        for each in document["learner"]["gradient_booster"]["model"]["trees"]:
            if damage == "comparison":
                each["split_conditions"] = np.nextafter(
                    np.float32(each["split_conditions"]), np.inf
                ).tolist()
            else:
                each["default_left"] = [1] * len(each["default_left"])
    path.write_text(json.dumps(document))
    serving = json.loads(path.with_name("serving.json").read_text())
    path.with_name("serving.json").write_text(json.dumps(serving | {"files": {"model.json": ""}}))
    with pytest.raises(understory.FailedPreconditionError, match="probe"):
        service.client.load_model(name)


def test_verify_reports_differences(service):
    train, rows = TRAIN[NUMBERS], HOLDOUT[NUMBERS]
    model, other = (xgb(n_estimators=count).fit(train, RISK > 0) for count in (12, 6))
    name = service.publish(model, serving={"rules": {"late": {"missing": "POLICY_REJECT"}}})
    parity = understory.verify(other, rows, service.client, name, tolerance=0.05)
    answered = rows["late"].notna()
    gaps = abs(model.predict_proba(rows) - other.predict_proba(rows))[:, 1] * answered
    changed = (model.predict(rows) != other.predict(rows)) & answered
    assert not parity
    assert parity.largest_difference == pytest.approx(gaps.max(), abs=1e-6)
    assert list(parity.differing) == list(np.flatnonzero(gaps > 0.05)) != []
    assert list(parity.decisions_changed) == list(np.flatnonzero(changed)) != []
    assert list(parity.rejected) == list(np.flatnonzero(~answered))
    assert f"{name}:1 DIFFERS from the original on 600 rows" in repr(parity)


def test_verify_decides_at_the_bundles_threshold(service):
    model, rows = xgb().fit(TRAIN[NUMBERS], RISK > 0), HOLDOUT[NUMBERS]
    name = service.publish(model, threshold=0.2)
    assert (service.client.predict(name, rows).class_index != model.predict(rows)).any()
    assert understory.verify(model, rows, service.client, name)
    strict = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.8).fit(rows, RISK > 0)
    assert len(understory.verify(strict, rows, service.client, name).decisions_changed) > 0


def test_a_background_is_the_default_and_a_sample_is_not(service):
    train = make_loans(80, gaps=False)[0][NUMBERS] + 0.25  # shap misplaces a cell on a threshold.
    model, rows = xgb("Regressor").fit(TRAIN[NUMBERS], RISK), train[:9]
    theirs = shap.TreeExplainer(model, train)(rows)
    for background in (train, {"all": train, "few": train[:3]}):
        ours = service.client.explain(service.publish(model, background=background), rows)
        assert ours.method == "interventional"
        np.testing.assert_allclose(ours.contributions, theirs.values, atol=2e-5)
    assert service.client.explain(service.publish(model, sample=train), rows).method == "path"


@pytest.mark.parametrize("make", [xgb, lgb, cat, hist])
def test_no_part_of_a_bundle_loads_without_the_rest(make, tmp_path):
    model = make_pipeline(StandardScaler(), make()).fit(TRAIN[NUMBERS], RISK > 0)
    understory.export(model, tmp_path, sample=TRAIN)
    [trees] = (tmp_path / "1").glob("model.*")
    for size in (0, 1):
        for others in itertools.combinations(["preprocessing.json", "serving.json"], size):
            (part := tmp_path / f"with {others}").mkdir()
            for name in (trees.name, *others):
                shutil.copy(tmp_path / "1" / name, part)
            assert "copy all of the version's files" in refusal("describe", part)
    with trees.with_name("serving.json").open("a") as serving:
        serving.write("\n")
    assert "columns" in output("describe", trees)
    with trees.with_name("preprocessing.json").open("a") as preprocessing:
        preprocessing.write("\n")
    assert "it is not the file that serving.json lists" in refusal("describe", trees)


@pytest.mark.parametrize("rows", [1, 600])
def test_the_example_resembles_no_row_of_the_sample(service, rows):
    train = pd.DataFrame(np.random.default_rng(0).integers(10, 99, (600, 6))).add_prefix("c")
    name = service.publish(xgb("Regressor").fit(train, train.sum(axis=1)), sample=train[:rows])
    example = pd.Series(dict(service.client.get_model(name).example_request.records[0]))
    assert (train[:rows] == example[train.columns]).sum(axis=1).max() <= 2


def test_versions_count_up_even_when_exports_race(service, grades):
    folder = service.folder / "raced"
    (folder / "9").mkdir(parents=True)
    (folder / "9/model.json").write_text("{}")
    files = {"model.json": bytes(grades[0].get_booster().save_raw("json"))}
    first = understory.export(grades[0], folder)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        write = understory.exporting.writing.write_version
        versions = list(pool.map(lambda _: write(folder, files).version, range(16)))
    assert sorted([first.version, *versions]) == list(range(10, 27))
    assert {each.name for each in folder.iterdir()} == {*map(str, range(9, 27)), ".used-26"}
    service.client.load_model("raced")
    assert service.client.predict(str(first), grades[1]).model == first


def test_a_version_appears_whole_or_not_at_all(grades, tmp_path, monkeypatch):
    write, visible = pathlib.Path.write_bytes, []

    def fill_the_disk(path, content):
        visible.extend(each for each in tmp_path.iterdir() if not each.name.startswith("."))
        if path.name == "serving.json":
            raise OSError("no space left")
        write(path, content)

    monkeypatch.setattr(pathlib.Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="no space left"):
        understory.export(grades[0], tmp_path)
    assert visible == list(tmp_path.iterdir()) == []
