"""Smooth steps, whose thresholds are moved back to the raw values, on and beside each of those."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer as by_column
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import understory
from tests.python.loans import NUMBERS, beside_edges, cat, lgb, make_loans, xgb
from understory.exporting.bisection import edges_of

TABLE, RISK = make_loans()
TRAIN = TABLE[NUMBERS].assign(age=TABLE["age"] - 40.0)
Function = pre.FunctionTransformer
TREES = {
    "xgboost": lambda: xgb("Regressor"),
    "lightgbm": lambda: lgb("Regressor"),
    "catboost": lambda: cat("Regressor"),
    "forest": lambda: ensemble.RandomForestRegressor(3, max_depth=5, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=5),
}


def quantiles(**settings):
    return pre.QuantileTransformer(n_quantiles=50, **settings)


STEPS = {
    "power": lambda: [pre.PowerTransformer()],
    "uniform quantiles": lambda: [quantiles()],
    "normal quantiles": lambda: [SimpleImputer(), quantiles(output_distribution="normal")],
    "two curves and a scaler": lambda: [
        quantiles(),
        pre.MinMaxScaler((-3, 3)),
        pre.PowerTransformer(standardize=False),
        SimpleImputer(add_indicator=True),
    ],
    "folded at zero": lambda: [pre.PowerTransformer(), Function(np.abs)],
    "binned": lambda: [
        SimpleImputer(),
        pre.PowerTransformer(),
        pre.KBinsDiscretizer(4, encode="onehot-dense"),
    ],
    "NumPy's": lambda: [Function(lambda t: np.tanh(np.cbrt(t) / 20).fillna(2))],
    "binarizer": lambda: [SimpleImputer(), pre.Binarizer(threshold=0.5)],
}


@pytest.mark.parametrize(
    ("steps", "trees"),
    [*((steps, "xgboost") for steps in STEPS), *(("power", trees) for trees in list(TREES)[1:])],
)
@pytest.mark.parametrize("width", [np.float64, np.float32])
def test_on_and_beside_each_moved_threshold(service, check_on_both, steps, trees, width):
    train = TRAIN.astype(width)
    model = make_pipeline(*STEPS[steps](), TREES[trees]()).fit(train, RISK)
    name = service.publish(model, sample=train)
    rows = beside_edges(service.folder / name / "1", train)
    assert len(rows) > 10
    check_on_both(model, pd.concat([rows, train * 1.01]), sample=train)


def test_the_edges_are_the_very_floats_at_which_the_trees_change(service):
    train = TRAIN[["debt"]]
    model = make_pipeline(pre.PowerTransformer(), lgb("Regressor", n_estimators=1, num_leaves=2))
    name = service.publish(model.fit(train, RISK), sample=train)
    state = json.loads((service.folder / name / "1/preprocessing.json").read_text())
    assert state["format_version"] == 2
    [stairs] = (step["bin"] for step in state["features"][0]["steps"] if "bin" in step)
    edges = pd.DataFrame({"debt": [each for each in stairs["edges"] if 1 < float(each) < 1e9]})
    assert (model.predict(edges) != model.predict(np.nextafter(edges, 0))).sum() == 1


def test_after_a_ratio_and_an_encoder(check_on_both):
    steps = by_column(
        (Function(lambda t: (t.debt / t.income).to_frame("burden")), ["debt", "income"]),
        (pre.TargetEncoder(), ["city", "job"]),
    )
    model = make_pipeline(steps, quantiles(), xgb("Regressor")).fit(TABLE, RISK)
    check_on_both(model, make_loans(seed=1)[0], sample=TABLE)


def test_what_the_step_raises_on_is_rejected(service):
    train = TRAIN[["debt"]]
    model = make_pipeline(pre.PowerTransformer("box-cox"), xgb("Regressor")).fit(train, RISK)
    rows = pd.DataFrame({"debt": [1e-9, 0, -1, np.inf, 1e20, np.nan]})
    result = service.client.predict(service.publish(model, sample=train), rows, keep_going=True)
    assert [problem.row for problem in result.problems] == [1, 2, 3]
    np.testing.assert_allclose(
        result.prediction[[0, 4, 5]], model.predict(rows.iloc[[0, 4, 5]]), 1e-5
    )


def test_it_gives_no_features_that_are_not_the_pipelines(service):
    name = service.publish(
        make_pipeline(quantiles(), xgb("Regressor")).fit(TRAIN, RISK), sample=TRAIN
    )
    with pytest.raises(understory.FailedPreconditionError, match="only as finely as its trees"):
        service.client.transform(name, TRAIN)


@pytest.mark.parametrize(
    ("later", "trees", "words"),
    [
        (Function(lambda x: x[:, [0]] * x[:, [2]]), xgb("Regressor"), "move it after that step"),
        (Function(np.sin), xgb("Regressor"), "move it after that step"),
        ("passthrough", lgb("Regressor", linear_tree=True), "linear trees need exact features"),
    ],
)
def test_steps_that_need_the_exact_values(tmp_path, later, trees, words):
    model = make_pipeline(pre.PowerTransformer(), later, trees).fit(TRAIN, RISK)
    with pytest.raises(understory.ExportError, match=words) as caught:
        understory.export(model, tmp_path, sample=TRAIN)
    assert 'step "powertransformer"' in str(caught.value)


@pytest.mark.parametrize("width", [np.float64, np.float32])
def test_a_function_that_wavers_beside_a_change_has_all_its_edges_found(width):
    dip = width(3) + 5 * np.spacing(width(3))

    def classify(numbers):
        return (numbers.astype(width) >= 3) & (numbers.astype(width) != dip)

    edges = edges_of(classify, [0, 10])
    assert edges.astype(width).tolist() == [3, dip, np.nextafter(dip, width(4))]
    assert (classify(edges) != classify(np.nextafter(edges, 0))).all()


TIED = {
    "log1p": np.log1p,
    "log10": lambda t: np.log10(t / 8 + 1),
    "exp": lambda t: np.exp(t / 3000),
    "expm1": lambda t: np.expm1(t / 3000),
    "power": lambda t: t**0.3,
}


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("function", TIED)
def test_a_value_on_a_threshold_goes_where_numpy_sends_it(service, function, binned):
    """Each amount repeats, so the quantiles are amounts. Few of them are in the sample."""
    random = np.random.default_rng(0)
    amounts = pd.DataFrame({"amount": np.arange(1, 1500) * 2.5})
    train = pd.concat([amounts] * 20)
    bins = [pre.KBinsDiscretizer(200, encode="ordinal")] if binned else [pre.StandardScaler()]
    trees = ensemble.HistGradientBoostingRegressor(max_iter=3, max_leaf_nodes=255)
    model = make_pipeline(Function(TIED[function]), *bins, trees)
    model.fit(train, np.tile(random.normal(size=len(amounts)), 20))
    service.check(model, service.publish(model, sample=amounts[:5]), amounts)
