"""scikit-learn's ensembles, through Treelite checkpoints."""

import struct

import numpy as np
import pytest
import shap
import treelite
import xgboost
from sklearn import ensemble

from tests.parity.compare import check, labels_for, make_table, probe_rows
from tests.support.binary import output, refusal

FORESTS = {
    "forest": ("real", ensemble.RandomForestRegressor),
    "forest-of-targets": ("targets", ensemble.RandomForestRegressor),
    "forest-binary": ("binary", ensemble.RandomForestClassifier),
    "forest-of-classes": ("classes", ensemble.RandomForestClassifier),
    "extra-trees": ("real", ensemble.ExtraTreesRegressor),
    "extra-trees-of-classes": ("classes", ensemble.ExtraTreesClassifier),
}


def save(model, table, folder, **options):
    """Returns the checkpoint's path, and rows on and beside its thresholds."""
    checkpoint = treelite.sklearn.import_model(model)
    checkpoint.serialize(folder / "model.tl")
    thresholds = []
    for i in range(checkpoint.num_tree):
        tree = checkpoint.get_tree_accessor(i)
        numeric = tree.get_field("node_type") == 1
        thresholds += zip(
            tree.get_field("split_index")[numeric],
            tree.get_field("threshold")[numeric],
            strict=True,
        )
    return folder / "model.tl", probe_rows(table, thresholds, **options)


def shap_of(model, rows):
    explainer = shap.TreeExplainer(model)
    values = np.reshape(explainer.shap_values(rows), (*rows.shape, -1)).transpose(0, 2, 1)
    baseline = np.broadcast_to(
        np.reshape(explainer.expected_value, (1, -1, 1)), (*values.shape[:2], 1)
    )
    return np.concatenate([values, baseline], axis=2)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(FORESTS)))
def test_forest(seed, name, tmp_path):
    kind, estimator = FORESTS[name]
    table, score = make_table(seed, gaps=False)
    model = estimator(5, max_depth=None if seed % 2 else 8, random_state=seed).fit(
        table, labels_for(kind, score)
    )
    path, rows = save(model, table, tmp_path, gaps=False)
    margin = getattr(model, "predict_proba", model.predict)(rows)
    check(path, rows, margin=margin, prediction=margin, shap=shap_of(model, rows))


@pytest.mark.parametrize("kind", ["real", "binary", "classes"])
@pytest.mark.parametrize("histogram", [False, True])
def test_boosting(kind, histogram, tmp_path):
    table, score = make_table(1, gaps=histogram)
    name = f"{'Hist' * histogram}GradientBoosting{'Regressor' if kind == 'real' else 'Classifier'}"
    model = getattr(ensemble, name)(
        **{"max_iter" if histogram else "n_estimators": 8}, random_state=0
    )
    model.fit(table, labels_for(kind, score))
    path, rows = save(model, table, tmp_path, gaps=histogram)
    prediction = getattr(model, "predict_proba", model.predict)(rows)
    check(
        path,
        rows,
        margin=getattr(model, "decision_function", model.predict)(rows),
        prediction=prediction[:, 1] if kind == "binary" else prediction,
        # shap does not take GradientBoostingClassifier with several classes.
        shap=None if (kind, histogram) == ("classes", False) else shap_of(model, rows),
    )
    assert f"as float{64 if histogram else 32} by default" in output("describe", path)


def test_histogram_categories(tmp_path):
    table, score = make_table(0, categories=True)
    table = table.assign(city=table["city"].cat.codes * 1.0).drop(columns="branch")
    model = ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features=[5]).fit(
        table.to_numpy(), score
    )
    path, _ = save(model, table, tmp_path)
    margin = model.predict(table.to_numpy())
    check(path, table, margin=margin, prediction=margin)


def test_isolation_forest(tmp_path):
    table, _ = make_table(0, gaps=False)
    model = ensemble.IsolationForest(n_estimators=8, random_state=0).fit(table)
    path, rows = save(model, table, tmp_path, gaps=False)
    depths = shap_of(model, rows.astype(np.float32))  # Here shap does not round as the forest does.
    check(path, rows, margin=depths.sum(axis=2), prediction=-model.score_samples(rows), shap=depths)


def test_serving_json_sets_the_width(tmp_path):
    table, score = make_table(0, gaps=False)
    model = ensemble.RandomForestRegressor(3, max_depth=3, random_state=0).fit(table, score)
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    path, rows = save(model, table, bundle, gaps=False)
    (bundle / "serving.json").write_text('{"format_version": 1, "feature_width": "WIDTH_FLOAT64"}')
    unrounded = treelite.gtil.predict(treelite.Model.deserialize(path), rows.to_numpy()).ravel()
    assert not np.allclose(unrounded, model.predict(rows))
    check(bundle, rows, margin=unrounded, prediction=unrounded)


def test_a_checkpoint_made_from_xgboost(tmp_path):
    table, score = make_table(0)
    data = xgboost.DMatrix(table, labels_for("classes", score))
    booster = xgboost.train({"objective": "multi:softprob", "num_class": 3}, data, 4)
    treelite.frontend.from_xgboost(booster).serialize(tmp_path / "model.tl")
    check(
        tmp_path / "model.tl",
        table,
        margin=booster.predict(data, output_margin=True),
        prediction=booster.predict(data),
        shap=booster.predict(data, pred_contribs=True),
    )


def test_a_checkpoint_of_raw_log_odds_decides_at_zero(tmp_path):
    table, score = make_table(0)
    data = xgboost.DMatrix(table, labels_for("binary", score))
    booster = xgboost.train({"objective": "binary:logitraw"}, data, 5)
    treelite.frontend.from_xgboost(booster).serialize(tmp_path / "model.tl")
    margin = booster.predict(data)
    ours = check(tmp_path / "model.tl", table, margin=margin, prediction=margin)
    assert ((margin > 0) & (margin < 0.5)).any()
    assert [row["predicted_class"] == "1" for row in ours] == list(margin > 0)
    assert "probability" not in output("predict", tmp_path / "model.tl", tmp_path / "rows.csv")


def test_a_forest_whose_missing_directions_were_lost_rejects_missing_values(tmp_path):
    table, score = make_table(0)
    model = ensemble.RandomForestRegressor(3, max_depth=5, random_state=0).fit(table, score)
    checkpoint = treelite.sklearn.import_model(model)
    for tree in map(checkpoint.get_tree_accessor, range(checkpoint.num_tree)):
        tree.set_field("default_left", np.ones_like(tree.get_field("default_left")))
    (path := tmp_path / "model.tl").write_bytes(
        struct.pack("<2i", 4, 7) + checkpoint.serialize_bytes()[8:]
    )
    whole = table.dropna()
    check(path, whole, margin=model.predict(whole), prediction=model.predict(whole))
    assert "the value is missing" in refusal("predict", path, "-", stdin=b"1,,3,4,5")
    assert "infinite in float32" in refusal("predict", path, "-", stdin=b"1,inf,3,4,5")
