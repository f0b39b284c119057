"""The ways in which a served pipeline silently departs from the notebook.

Each test shows first that the careless reading would change answers, and then that ours does not.
"""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer as by_column
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    OneHotEncoder,
    StandardScaler,
)

import understory
from tests.python.loans import NUMBERS, as_categories, cat, lgb, make_loans, xgb
from tests.support.binary import answers
from understory.exporting.refusals import attempt

TRAIN, RISK = make_loans()
HOLDOUT = make_loans(seed=1)[0]
LABELS = (RISK > 0).astype(int)


def differ(a, b):
    return np.abs(a - b).max() > 0.01


def test_sparse_output_makes_zeros_missing_to_xgboost_in_the_background_too(client, check_on_both):
    steps = by_column((OneHotEncoder(), ["job"]), ("passthrough", NUMBERS), sparse_threshold=1)
    model = make_pipeline(steps, xgb()).fit(TRAIN, LABELS)
    careless = model[-1].predict_proba(steps.transform(HOLDOUT).toarray())
    assert differ(careless, model.predict_proba(HOLDOUT))
    name = check_on_both(model, HOLDOUT, background=TRAIN[:40])
    margins = model.predict(TRAIN[:40], output_margin=True)
    for background in ("reference", TRAIN[:40]):
        baseline = client.explain(name, HOLDOUT[:1], background=background).baseline
        assert baseline == pytest.approx(margins.mean(), abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*parse")
@pytest.mark.parametrize(
    "model",
    [xgb(), lgb(), ensemble.RandomForestClassifier(3), make_pipeline(MaxAbsScaler(), xgb())],
)
@pytest.mark.parametrize("dummies", [False, True])
def test_frames_of_sparse_columns(check_on_both, model, dummies):
    train = TRAIN[NUMBERS].fillna(0).astype(float).astype(pd.SparseDtype(float, 0))
    train = pd.get_dummies(TRAIN[["age", "job"]], sparse=True) if dummies else train
    check_on_both(model.fit(train, LABELS), train, sample=train)


def test_sparse_zeros_stay_zeros_to_lightgbm(check_on_both):
    steps = by_column((OneHotEncoder(), ["job"]), ("passthrough", NUMBERS), sparse_threshold=1)
    check_on_both(make_pipeline(steps, lgb()).fit(TRAIN, LABELS), HOLDOUT, sample=TRAIN)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_the_wrappers_missing_value(check_on_both, in_pipeline):
    train, rows = (table[NUMBERS].fillna(999) for table in (TRAIN, HOLDOUT))
    trees = xgb(missing=999)
    model = make_pipeline(FunctionTransformer(np.abs), trees) if in_pipeline else trees
    model.fit(train, LABELS)
    assert differ(trees.get_booster().inplace_predict(rows), model.predict_proba(rows)[:, 1])
    check_on_both(model, rows, sample=train)


def test_a_scaler_computes_in_float32_when_given_float32(check_on_both):
    train = TRAIN[NUMBERS].astype(np.float32)
    model = make_pipeline(StandardScaler(), xgb()).fit(train, LABELS)
    assert differ(model.predict_proba(TRAIN[NUMBERS]), model.predict_proba(train))
    check_on_both(model, train, sent=TRAIN, sample=train)


def test_a_bare_model_keeps_the_width_of_its_input(check_on_both):
    """Rounded to float32, these cells fall on the other side of the threshold between them."""
    train = pd.DataFrame({"x": np.float32([1, 1 + 3 * 2**-23] * 50)})
    model = lgb("Regressor").fit(train, [0, 1] * 50)
    rows = pd.DataFrame({"x": [1 + 1.5 * 2**-23, 1]})
    assert differ(model.predict(rows), model.predict(rows.astype(np.float32)))
    check_on_both(model, rows.astype(np.float32), sent=rows, sample=train)


@pytest.mark.parametrize(
    ("make", "method", "stated"),
    [
        (xgb, "isotonic", "INPUT_PREDICTION"),
        (xgb, "sigmoid", "INPUT_LOG_ODDS"),
        (lgb, "isotonic", "INPUT_PREDICTION"),
        (lgb, "sigmoid", "INPUT_MARGIN"),
    ],
)
def test_calibration_states_its_input(service, check_on_both, make, method, stated):
    model = CalibratedClassifierCV(make(), method=method, cv=2, ensemble=False)
    rows = HOLDOUT[NUMBERS]
    name = check_on_both(model.fit(TRAIN[NUMBERS], LABELS), rows, sample=TRAIN)
    margins = service.client.predict(name, rows).margin
    other = margins if stated == "INPUT_PREDICTION" else expit(margins)
    careless = model.calibrated_classifiers_[0].calibrators[0].predict(other)
    assert differ(careless, model.predict_proba(rows)[:, 1])
    serving = json.loads((service.folder / name / "1/serving.json").read_text())
    assert serving["output"]["calibrator_input"] == stated


@pytest.mark.parametrize("make", [lgb, lambda: xgb(enable_categorical=True)])
def test_integer_categories_are_values_and_not_codes(check_on_both, make):
    train, rows = (
        as_categories(table[["age", "branch"]], ["branch"]) for table in (TRAIN, HOLDOUT)
    )
    model = make().fit(train, LABELS)
    assert differ(model.predict_proba(rows.to_numpy(float)), model.predict_proba(rows))
    check_on_both(model, rows, sent=HOLDOUT, sample=train)


@pytest.mark.parametrize("step", [OneHotEncoder(handle_unknown="ignore"), "passthrough"])
@pytest.mark.parametrize("texts", [("False", "True"), ("false", "true")])
def test_booleans_sent_as_text(check_on_both, step, texts):
    model = make_pipeline(by_column((step, ["owner"]), ("passthrough", ["age"])), xgb())
    model.fit(TRAIN, LABELS)
    assert differ(model.predict_proba(HOLDOUT.assign(owner=False)), model.predict_proba(HOLDOUT))
    check_on_both(
        model,
        HOLDOUT,
        sent=HOLDOUT.assign(owner=np.array(texts)[HOLDOUT["owner"] * 1]),
        sample=TRAIN,
    )


def test_a_null_that_lightgbm_reads_as_zero_is_scored_alike_and_flagged(client, check_on_both):
    model = lgb().fit(TRAIN[NUMBERS], LABELS)
    rows = HOLDOUT[NUMBERS].assign(age=HOLDOUT["age"].mask(HOLDOUT.index % 200 == 7))
    assert not differ(model.predict_proba(rows), model.predict_proba(rows.fillna({"age": 0})))
    name = check_on_both(model, rows, sample=TRAIN)
    assert client.predict(name, rows).problems == [(i, "age", "missing", "") for i in (7, 207, 407)]


def with_null(table, null):
    return table[["city"]].astype(object).where(table[["city"]].notna(), null)


@pytest.mark.parametrize(("null", "other"), [(None, np.nan), (np.nan, None)])
def test_simple_imputer_leaves_none_alone(check_on_both, null, other):
    imputer = SimpleImputer(strategy="constant", fill_value="Oslo")
    model = make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore"), xgb())
    train, rows = with_null(TRAIN, null), with_null(HOLDOUT, null)
    model.fit(train, LABELS)
    assert differ(model.predict_proba(rows), model.predict_proba(with_null(HOLDOUT, other)))
    check_on_both(model, rows, sent=with_null(HOLDOUT, other), sample=train)
    # Even a sample without gaps will do.
    check_on_both(model, rows, sent=with_null(HOLDOUT, ""), sample=train.dropna())


@pytest.mark.parametrize("null", [None, np.nan, ""])
@pytest.mark.parametrize("with_gaps", [True, False])
@pytest.mark.parametrize("histogram", [True, False])
def test_an_empty_cell_is_the_one_null_of_training(null, with_gaps, histogram, tmp_path):
    train = with_null(TRAIN, null).assign(age=TRAIN["age"])
    model = (
        ensemble.HistGradientBoostingClassifier(max_iter=9, categorical_features=["city"])
        if histogram
        else make_pipeline(by_column((OneHotEncoder(handle_unknown="ignore"), ["city"])), xgb())
    ).fit(train, LABELS)
    sample = train if with_gaps else train.dropna()
    with warnings.catch_warnings(action="error"):
        understory.export(model, tmp_path, sample=sample)
    ours = answers("predict", tmp_path / "1", "-", stdin=train.to_csv().encode())
    expected = model.predict_proba(train)[:, 1:]
    np.testing.assert_allclose([row["prediction"] for row in ours], expected, atol=1e-6)


def test_a_null_that_polars_holds_is_a_category_to_histogram_boosting(check_on_both):
    train = pl.from_pandas(as_categories(TRAIN[["city", "age"]], ["city"]))
    model = ensemble.HistGradientBoostingClassifier(max_iter=9).fit(train, LABELS)
    assert differ(model.predict_proba(train), model.predict_proba(train.to_pandas()))
    check_on_both(model, train, sample=train)


@pytest.mark.parametrize("dtype", [bool, "category", object, int, str])
def test_catboost_is_told_how_training_spelt_a_category(dtype, tmp_path):
    train = TRAIN[["owner", "branch", "age"]].astype({"owner": dtype})
    model = cat(cat_features=["owner", "branch"]).fit(train, LABELS)
    understory.export(model, tmp_path, sample=train)
    rows = train.astype({"branch": float}).to_csv()  # As a gap in the column would make it.
    ours = answers("predict", tmp_path / "1", "-", stdin=rows.encode())
    expected = model.predict_proba(train)[:, 1:]
    np.testing.assert_allclose([row["prediction"] for row in ours], expected, atol=1e-6)


def burden(table):
    return (table["debt"] / table["late"]).to_frame("burden")


@pytest.mark.parametrize(
    ("behind", "refused"),
    [
        ([ensemble.RandomForestClassifier(3, max_depth=3)], [0]),
        ([ensemble.GradientBoostingClassifier(n_estimators=3)], [0, 1]),
        ([StandardScaler(), lgb()], [0]),
        ([SimpleImputer(), xgb()], [0]),
        ([KBinsDiscretizer(3, encode="ordinal"), lgb()], [0, 1]),
        ([FunctionTransformer(np.floor), OneHotEncoder(), lgb()], [0, 1, 2]),
        ([lgb()], []),
    ],
)
def test_a_row_that_the_pipeline_raises_on_is_rejected(client, check_on_both, behind, refused):
    train = pd.DataFrame({"debt": TRAIN["age"] % 7 + 1.0, "late": TRAIN["age"] % 3 + 1.0})
    model = make_pipeline(FunctionTransformer(burden), *behind).fit(train, LABELS)
    name = check_on_both(model, train, sample=train, expressions={burden: "debt / late"})
    rows = pd.DataFrame({"debt": [5.0, 0, 99, 2], "late": [0.0, 0, 1, 1]})
    assert [i for i in rows.index if attempt(model.predict, rows[i : i + 1]) is None] == refused
    problems = client.predict(name, rows, keep_going=True).problems
    assert [(each.row, each.column) for each in problems] == [(i, "burden") for i in refused]
    assert all('"debt" is ' in each.error and '"late" is ' in each.error for each in problems)


def test_so_is_one_on_which_a_function_raises_by_itself(client, check_on_both):
    def by_row(table):
        return [[debt / late] for debt, late in table.to_numpy().tolist()]

    train = TRAIN[["debt", "age"]].rename(columns={"age": "late"})
    model = make_pipeline(FunctionTransformer(lambda t: np.array(by_row(t))), lgb()).fit(
        train, LABELS
    )
    name = check_on_both(
        model, train, sample=train, expressions={"functiontransformer": "debt / late"}
    )
    rows = pd.DataFrame({"debt": [5, 0, np.nan, 2], "late": [0, 0, 1, np.nan]})
    assert [attempt(model.predict, rows[i : i + 1]) is None for i in rows.index] == [1, 1, 0, 0]
    problems = client.predict(name, rows, keep_going=True).problems
    assert [each.row for each in problems if each.error] == [0, 1]


@pytest.mark.parametrize("with_sample", [False, True])
def test_lightgbm_stores_spaces_as_underscores(client, check_on_both, with_sample):
    train, rows = (t[NUMBERS].rename(columns={"late": "times paid late"}) for t in (TRAIN, HOLDOUT))
    model = lgb().fit(train, LABELS)
    assert "times_paid_late" in model.booster_.feature_name()
    name = check_on_both(model, rows, sample=train if with_sample else None)
    assert ("times paid late" if with_sample else "times_paid_late") in client.explain(
        name, rows
    ).names


@pytest.mark.parametrize("histogram", [False, True])
def test_only_histogram_boosting_compares_in_float64(check_on_both, histogram):
    model = getattr(ensemble, f"{'Hist' * histogram}GradientBoostingRegressor")()
    model.fit(np.array([[1.0], [2.0]] * 50), [0, 1] * 50)
    rows = np.array([[1.5], [1.5 + 1e-12]])
    assert differ(*model.predict(rows)) == histogram
    check_on_both(model, rows)
