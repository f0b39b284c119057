"""understory.TreeExplainer, beside shap's own."""

import copy
import pickle

import catboost
import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import shap
import xgboost
from scipy.special import expit
from sklearn import compose, ensemble, impute, pipeline, preprocessing, tree

import understory
from tests.python.loans import NUMBERS, TEXTS, as_categories, cat, labels_of, lgb, make_loans, xgb

pytestmark = pytest.mark.filterwarnings("ignore:LightGBM binary", "ignore:.*feature names")

LOANS, RISK = make_loans(gaps=False)
# Whole numbers, since shap does not always round cells and thresholds as the libraries do.
X = LOANS[NUMBERS].round()
GAPS = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
FOREST = {"n_estimators": 5, "max_depth": 5, "random_state": 0}
MODELS = {
    "xgboost": xgb,
    "dart": lambda kind: xgb(kind, rate_drop=0.3),
    "lightgbm": lgb,
    "catboost": cat,
    "forest": lambda kind: getattr(ensemble, f"RandomForest{kind}")(**FOREST),
    "extra trees": lambda kind: getattr(ensemble, f"ExtraTrees{kind}")(**FOREST),
    "tree": lambda kind: getattr(tree, f"DecisionTree{kind}")(max_depth=5),
    "boosting": lambda kind: getattr(ensemble, f"GradientBoosting{kind}")(**FOREST),
    "histogram": lambda kind: getattr(ensemble, f"HistGradientBoosting{kind}")(max_iter=8),
}
CASES = [(name, task) for name in MODELS for task in ("real", "binary", "classes")]
CASES.remove(("boosting", "classes"))  # shap refuses it.
CASES += [("forest", "targets"), ("xgboost", "targets"), ("xgboost", "positive")]


def fit(name, task, rows=X):
    model = MODELS[name]("Classifier" if task in ("binary", "classes") else "Regressor")
    if task == "positive":
        model.set_params(objective="reg:tweedie")
    return model.fit(rows, labels_of(task, RISK))


def close(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)


def assert_as_shap(model, rows, *arguments, y=None, **options):
    ours, theirs = (kind.TreeExplainer(model, *arguments, **options) for kind in (understory, shap))
    close(ours.shap_values(rows, y), theirs.shap_values(rows, y))
    assert ours.feature_perturbation == theirs.feature_perturbation
    if y is None:
        close(ours.expected_value, theirs.expected_value)
    return ours, theirs


@pytest.mark.parametrize(("name", "task"), CASES)
def test_the_path_method(name, task):
    rows = X if name == "boosting" else GAPS
    ours, theirs = assert_as_shap(fit(name, task, rows), rows)
    close(ours.shap_values(rows.to_numpy()[:1]), theirs.shap_values(rows[:1]))
    a, b = ours(rows), theirs(rows)
    close(a.values, b.values)
    close(a.base_values, b.base_values)
    close(a.data, b.data)
    assert a.feature_names == b.feature_names
    pairs = theirs.shap_interaction_values(rows[:20])
    pairs = np.stack(pairs, axis=-1) if isinstance(pairs, list) else pairs
    close(ours.shap_interaction_values(rows[:20]), pairs)
    close(ours(rows[:20], interactions=True).values, pairs)


# Against a background, shap ignores DART's weights, and misreads CatBoost's several outputs.
@pytest.mark.parametrize(
    ("name", "task"),
    [each for each in CASES if each[0] != "dart" and each != ("catboost", "classes")],
)
def test_a_background_of_which_shap_draws_a_hundred(name, task):
    assert_as_shap(fit(name, task), X[:50], X)


def test_a_masker_keeps_all_of_its_rows():
    assert_as_shap(fit("xgboost", "real"), X[:9], shap.maskers.Independent(X, max_samples=300))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "histogram", "forest"])
def test_probabilities(name):
    model = fit(name, "binary")
    ours, _ = assert_as_shap(model, X[100:140], X[:30], "probability")
    total = ours.expected_value + ours.shap_values(X).sum(axis=1)
    close(total[:, 1] if name == "forest" else total, model.predict_proba(X)[:, 1])


def test_predict_proba_gives_both_classes():
    assert_as_shap(fit("xgboost", "binary"), X[100:140], X[:30], "predict_proba")


@pytest.mark.parametrize("task", ["binary", "real"])
def test_the_loss(task):
    labels = labels_of(task, RISK)[100:140]
    ours, theirs = assert_as_shap(fit("xgboost", task), X[100:140], X[:30], "log_loss", y=labels)
    close(ours.expected_value(1), np.squeeze(theirs.expected_value(1)))
    close(ours(X[100:140], labels).base_values, [ours.expected_value(each) for each in labels])


def test_an_isolation_forest():
    model = ensemble.IsolationForest(n_estimators=5, max_features=0.75, random_state=0).fit(X)
    assert_as_shap(model, X)


def test_boosters_their_matrices_and_early_stopping():
    labels, late = labels_of("binary", RISK), xgboost.DMatrix(X[400:], np.arange(200) % 2)
    matrix = xgboost.DMatrix(GAPS, labels)
    settings = {"objective": "binary:logistic", "nthread": 1}
    booster = xgboost.train(
        settings, matrix, 30, evals=[(late, "late")], early_stopping_rounds=5, verbose_eval=False
    )
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    assert_as_shap(booster, matrix)
    for rows in (X, as_categories(LOANS)):
        stopping = xgb(early_stopping_rounds=3)
        stopping.fit(rows, labels, eval_set=[(rows[400:], late.get_label())], verbose=False)
        assert stopping.best_iteration + 1 < stopping.get_booster().num_boosted_rounds()
        assert_as_shap(stopping, rows)
    assert_as_shap(lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, RISK), 5), X)
    assert_as_shap(fit("catboost", "real"), catboost.Pool(X))
    assert_as_shap(xgb("Ranker").fit(X, labels, qid=np.arange(600) // 10), X)
    assert_as_shap(xgb(missing=0).fit(X, labels), X)
    assert_as_shap(fit("xgboost", "real", X.to_numpy()), scipy.sparse.csr_matrix(X))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost"])
def test_categories(name):
    table = as_categories(LOANS)
    options = {"cat_features": [*TEXTS, "branch"]} if name == "catboost" else {}
    model = MODELS[name]("Regressor").fit(table, RISK, **options)
    ours, theirs = assert_as_shap(model, table)
    assert (ours(table).data == theirs(table).data).all()


def test_one_flat_row_and_nullable_columns():
    model = fit("forest", "binary")
    for rows in (X.iloc[3], X.to_numpy()[3], GAPS.astype("Int64")):
        assert_as_shap(model, rows)
    assert understory.TreeExplainer(model)(X.iloc[3]).shape == (4, 2)


def test_feature_names_label_a_matrix():
    explainer = understory.TreeExplainer(
        fit("forest", "real", X.to_numpy()), feature_names=X.columns
    )
    assert explainer(X.to_numpy()).feature_names == NUMBERS


def test_values_follow_the_callers_columns():
    explainer = understory.TreeExplainer(fit("xgboost", "classes"))
    rows = X.assign(note=[[]] * len(X))[["late", "note", "debt", "age", "income"]]
    order = [3, 4, 2, 0]
    close(explainer.shap_values(rows)[:, order], explainer.shap_values(X))
    close(
        explainer.shap_interaction_values(rows)[:, order][:, :, order],
        explainer.shap_interaction_values(X),
    )
    assert not explainer(rows)[:, "note"].values.any()


@pytest.mark.parametrize("data", [None, make_loans(40)[0]], ids=["path", "background"])
def test_a_pipeline_is_explained_by_its_raw_columns(data):
    table, risk = make_loans()
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), TEXTS),
        (impute.SimpleImputer(), NUMBERS),
    )
    model = pipeline.make_pipeline(steps, lgb()).fit(table, risk > 0)
    explainer = understory.TreeExplainer(model, data)
    inner = shap.TreeExplainer(model[-1], None if data is None else steps.transform(data))
    close(explainer.expected_value, np.squeeze(inner.expected_value))
    for rows in (table[:1], table):
        values = pickle.loads(pickle.dumps(explainer)).shap_values(rows)
        close(explainer.shap_values(rows), values)
        close(expit(explainer.expected_value + values.sum(axis=1)), model.predict_proba(rows)[:, 1])
    theirs = inner.shap_values(steps.transform(table))
    close(values[:, :4], theirs[:, -4:])
    close(values[:, 4], theirs[:, :6].sum(axis=1))
    explanation = explainer(table)
    shap.plots.scatter(explanation[:, "city"], color=explanation, show=False)
    shap.plots.beeswarm(explanation, show=False)
    plt.close("all")


def test_a_pipeline_without_data_follows_the_rows_that_it_is_given():
    rows = (X / 7000).round(1).to_numpy()
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), xgb("Regressor")).fit(rows, RISK)
    explainer, original = understory.TreeExplainer(model), copy.deepcopy(model)
    model.fit(rows, -RISK)
    frame = pd.DataFrame(rows, columns=NUMBERS)
    for each in (rows.astype(np.float32), rows[:99], frame.iloc[:, ::-1], frame, frame.astype("f")):
        close(explainer.expected_value + explainer.shap_values(each).sum(1), original.predict(each))


@pytest.mark.parametrize("name", ["pipeline", "lightgbm", "histogram"])
@pytest.mark.parametrize("widths", [("f4", "f8"), ("f8", "f4")], ids=["narrow data", "narrow rows"])
def test_rows_of_another_width_than_data_are_right_or_refused(name, widths):
    table = (X / 7000).round(1)
    scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), xgb("Regressor"))
    model = scaled.fit(table, RISK) if name == "pipeline" else fit(name, "real", table)
    # The cells of training, and those on LightGBM's and histogram boosting's thresholds.
    rows = pd.concat([table, (table + (table + 0.1).round(1)) / 2])
    explainer = understory.TreeExplainer(model, table[:30].astype(widths[0]))
    answered = [rows.astype(widths[0]), rows.astype(widths[1])]
    if name == "pipeline" or widths[0] == "f4":
        for other in (answered.pop(), rows.to_numpy(widths[1])):
            with pytest.raises(understory.InvalidArgumentError, match="float32 in only one"):
                explainer.shap_values(other)
    for each in answered:
        total = explainer.shap_values(each).sum(axis=1) + explainer.expected_value
        close(total, model.predict(each))


def test_a_background_in_another_order():
    model, turned = fit("xgboost", "real"), X.iloc[:, ::-1]
    explanation = understory.TreeExplainer(model, turned)(X.to_numpy())
    assert explanation.feature_names == NUMBERS
    close(explanation.values, shap.TreeExplainer(model, X).shap_values(X))
    with pytest.raises(understory.InvalidArgumentError, match="the columns are"):
        understory.TreeExplainer(model, xgboost.DMatrix(turned))


def test_base_margins_are_in_the_base_values():
    model, matrix = fit("xgboost", "real"), xgboost.DMatrix(X, base_margin=RISK)
    ours = understory.TreeExplainer(model)(matrix)
    close(ours.base_values + ours.values.sum(axis=1), model.get_booster().predict(matrix))
    model, pool = fit("catboost", "real"), catboost.Pool(X, baseline=RISK)
    ours = understory.TreeExplainer(model)(pool)
    close(ours.base_values + ours.values.sum(axis=1), model.predict(pool))


def test_a_derived_feature_comes_after_the_columns():
    derive = preprocessing.FunctionTransformer(lambda x: (x["debt"] / x["income"]).to_frame())
    model = pipeline.Pipeline([("ratio", derive), ("trees", xgb("Regressor"))]).fit(X, RISK)
    explanation = understory.TreeExplainer(model, expressions={"ratio": {"load": "debt / income"}})(
        X
    )
    assert explanation.feature_names == [*NUMBERS, "load"]
    close(explanation[:, "load"].data, X["debt"] / X["income"])
    close(explanation.base_values + explanation[:, "load"].values, model.predict(X))


def test_a_model_file(tmp_path):
    model = fit("lightgbm", "binary")
    model.booster_.save_model(tmp_path / "model.txt")
    for data in (None, X):
        ours = understory.TreeExplainer(tmp_path / "model.txt", data)
        close(ours.shap_values(X), shap.TreeExplainer(model, data).shap_values(X))


@pytest.mark.parametrize(
    ("making", "calling", "words"),
    [
        ({}, {"approximate": True}, "approximate"),
        ({}, {"tree_limit": 3}, "tree_limit"),
        ({"link": shap.links.logit}, {}, "link"),
        ({"model_output": "predict"}, {}, "model_output is 'predict'"),
        ({"model_output": "probability"}, {}, "needs a background"),
        ({"model_output": "probability", "data": X}, {}, "softmax"),
        ({"feature_perturbation": "interventional"}, {}, "needs a background"),
        ({"feature_perturbation": "tree_path_dependent", "data": X}, {}, "tree_path_dependent"),
        ({"data": shap.maskers.Partition(X)}, {}, "Partition"),
        ({"data": shap.kmeans(X, 3)}, {}, "DenseData"),
        ({}, {"X": xgboost.DMatrix(X.iloc[:, ::-1])}, "the columns are"),
        ({}, {"X": X.rename(columns={"age": "years"})}, '"age"'),
        ({}, {"X": pd.DataFrame(X.to_numpy()[:, :3])}, "3 columns"),
    ],
)
def test_what_is_refused_is_named(making, calling, words):
    model = fit("xgboost", "classes")
    with pytest.raises(understory.UnderstoryError, match=words):
        understory.TreeExplainer(model, **making).shap_values(**{"X": X} | calling)
