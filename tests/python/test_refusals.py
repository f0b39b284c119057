"""What cannot be reproduced is refused by name, with a way forward, and nothing is written."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.compose import make_column_transformer as by_column
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline

import understory
from tests.python.loans import NUMBERS, lgb, make_loans, xgb

TABLE, RISK = make_loans(300, gaps=False)
TRAIN, LABELS = TABLE[NUMBERS], (RISK > 0).astype(int)


class Doubling(pre.StandardScaler):
    def transform(self, table):
        return 2 * super().transform(table)


def ratio(table):
    return (table["debt"] / table["income"]).to_frame()


def after(step, trees=None):
    return Pipeline([("front", step), ("trees", trees or xgb())])


def own(function):
    return after(pre.FunctionTransformer(function))


@pytest.fixture
def refusal(tmp_path):
    def export(model, **options):
        with pytest.raises(understory.ExportError) as caught:
            understory.export(model, tmp_path / "model", **{"sample": TRAIN} | options)
        assert not (tmp_path / "model").exists()
        return str(caught.value)

    return export


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (after(KNNImputer()), ['step "front" (KNNImputer)', "use SimpleImputer"]),
        (
            after(by_column((make_pipeline(SimpleImputer(), PCA()), ["debt"]))),
            ['step "front__pipeline__pca"', "remove it"],
        ),
        (after(pre.SplineTransformer()), ["SplineTransformer", "expressions="]),
        (after(Doubling()), ["Doubling", "super().transform(table)", "cannot be traced"]),
        (own(np.spacing), ["spacing", "before the pipeline", 'expressions={"front"']),
        (GridSearchCV(xgb(), {"max_depth": [1]}, cv=2, refit=False), ["refit=True"]),
        (
            after(pre.StandardScaler(), LogisticRegression()),
            ["LogisticRegression", "must be XGBoost"],
        ),
        (ensemble.AdaBoostClassifier(n_estimators=2), ["AdaBoostClassifier cannot be served"]),
        (xgb(booster="gblinear", max_depth=None), ['booster="gbtree"']),
        (
            TransformedTargetRegressor(xgb("Regressor"), transformer=pre.PowerTransformer()),
            ["cannot undo this PowerTransformer", '"target"'],
        ),
    ],
)
def test_steps_models_and_wrappers(refusal, model, words):
    message = refusal(model.fit(TRAIN, LABELS))
    assert all(each in message for each in words), message


@pytest.mark.parametrize(
    "model",
    [
        xgb(),
        lgb(),
        catboost.CatBoostClassifier(),
        ensemble.RandomForestClassifier(),
        ensemble.HistGradientBoostingClassifier(),
        CalibratedClassifierCV(xgb()),
        after(SimpleImputer()),
    ],
)
def test_an_unfitted_model(refusal, model):
    assert "is not fitted" in refusal(model)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("income / debt", "but the function gives"),
        ("debt / income * 1.0001", "correct the expression"),
        ("debt / salary", '"salary" is not among its inputs: '),
        ("debt // income", '"debt // income" is not supported'),
        ("tanh(debt)", 'there is no function "tanh"'),
        ("clip(debt, 0, income)", "clip takes a column's value and 2 constant numbers"),
        ("debt /", "cannot be read"),
        ("2 + 2", "uses no column"),
        ("days(debt - income)", "not a raw column of timestamps"),
        (["debt / income", "age"], "gives 1 columns, but there are expressions for 2"),
    ],
)
def test_wrong_expressions(refusal, expression, words):
    message = refusal(own(ratio).fit(TRAIN, LABELS), expressions={"front": expression})
    assert message.startswith('step "front"')
    assert words in message


def test_an_expression_that_is_wrong_only_on_rows_that_the_sample_lacks(refusal):
    model = own(lambda table: ratio(table).fillna(0)).fit(TRAIN, LABELS)
    message = refusal(model, expressions={"front": "debt / income"})
    assert "would be nan, but the original makes it 0.0" in message
    assert "= None" in message


def test_a_function_that_changes_text(refusal):
    steps = make_pipeline(pre.FunctionTransformer(lambda t: t.map(str.upper)), pre.OrdinalEncoder())
    model = after(steps).fit(TABLE[["job"]], LABELS)
    assert "leave the expression out" in refusal(
        model, sample=TABLE[["job"]], expressions={"front": "x"}
    )


def test_rounding_that_moves_rows_across_a_split(refusal):
    """A function that is off in the last bit, as NumPy's float32 logarithm can be."""
    train = TRAIN.astype(np.float32)
    model = own(lambda table: np.nextafter(np.sqrt(table), np.float32(np.inf))).fit(train, LABELS)
    assert "train on float64" in refusal(model, sample=train, expressions={"front": "sqrt(x)"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sample": None}, "pass them as sample= or background="),
        ({"sample": TRAIN[:0]}, "give a table with some rows"),
        ({"sample": TRAIN.drop(columns="age")}, 'lack columns that are needed: "age"'),
        ({"sample": TRAIN.assign(age="old")}, 'step "front" (SimpleImputer) fails on the sample'),
        ({"background": TRAIN[["age"]]}, 'the background "reference": the rows lack'),
        ({"expressions": {"frnot": "x"}}, "expressions has 'frnot'"),
        ({"credit": {"burden": "debt"}}, 'credit names "burden"'),
        ({"classes": ["a", "b", "c"]}, "classes names 3, but the model has 2"),
        ({"threshold": 30}, "must be a probability"),
        ({"serving": {"rulez": {}}}, "rulez"),
        ({"serving": {"rules": {"height": {"missing": "POLICY_FLAG"}}}}, '"height"'),
        ({"serving": {"rules": {"age": {"min": 18}}}}, 'needs "out_of_range"'),
        ({"serving": {"rules": {"age": {"unseen": "POLICY_FLAG"}}}}, "lists no categories"),
        ({"serving": {"groupings": {"g": {"groups": [{"columns": ["height"]}]}}}}, '"height"'),
        ({"serving": {"groupings": {"columns": {}}}}, "a name of their own"),
        ({"serving": {"reasons": {"wording": {"height": {"code": "R1"}}}}}, '"height"'),
        ({"serving": {"reasons": {"selection": {"outcome": "late"}}}}, '"late"'),
        ({"serving": {"reasons": {"options": {"unit": "UNIT_POINTS"}}}}, "points="),
        ({"serving": {"reasons": {"options": {"unit": "UNIT_PREDICTION"}}}}, "background="),
        ({"background": TRAIN.assign(debt=np.inf)}, "reject 200 of its rows"),
        ({"preprocessing": SimpleImputer()}, "put scikit-learn's steps in a Pipeline"),
    ],
)
def test_wrong_arguments(refusal, options, words):
    assert words in refusal(after(SimpleImputer()).fit(TRAIN, LABELS), **options)


def test_linear_trees_take_no_background(refusal):
    model = lgb("Regressor", linear_tree=True).fit(TRAIN, RISK)
    assert "pass sample=" in refusal(model, background=TRAIN)


def test_points_need_a_binary_classifier(refusal):
    model = xgb("Regressor").fit(TRAIN, RISK)
    assert "binary classifiers" in refusal(model, points=understory.Points(600, 50, 20))


class Cautious(lightgbm.LGBMClassifier):
    def predict(self, rows):
        return self.predict_proba(rows)[:, 1] > 0.9


class CautiousPipeline(Pipeline):
    def predict(self, rows):
        return (self.predict_proba(rows)[:, 1] > 0.9).astype(int)


@pytest.mark.parametrize(
    ("model", "labels", "words"),
    [
        (Cautious(n_estimators=2, verbose=-1), LABELS, "a predict of its own"),
        (CautiousPipeline([("trees", xgb())]), LABELS, "does not decide for its likeliest class"),
        (lgb(pred_early_stop=True), LABELS, "pred_early_stop"),
        (lgb(), np.ones(300), "training had 1"),
        (ensemble.RandomForestClassifier(2), np.ones(300), "training had 1"),
    ],
)
def test_what_would_change_the_answer_behind_the_trees(refusal, model, labels, words):
    assert words in refusal(model.fit(TRAIN, labels))


def test_a_second_kind_of_null_in_any_row_of_a_long_sample(refusal):
    train = pd.DataFrame({"job": pd.Series(["clerk", "nurse", np.nan] * 9000, dtype=object)})
    steps = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    )
    model = after(steps).fit(train, [0, 1, 1] * 9000)
    train.loc[12_345, "job"] = None
    assert "it tells None, NaN and other kinds of missing value apart" in refusal(
        model, sample=train
    )


def test_a_background_that_the_server_would_find_too_large(refusal):
    rows = np.random.default_rng(0).random((20_000, 1))
    model = ensemble.ExtraTreesRegressor(8, random_state=0).fit(rows, rows[:, 0])
    background = np.tile(rows, (8, 1))
    message = refusal(model, sample=rows[:99], background=background, background_sample=None)
    assert "lower background_sample" in message
