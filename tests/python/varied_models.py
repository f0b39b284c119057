"""Real pipelines of every shape that what-if and recourse must see through."""

import functools

import numpy as np
import pandas as pd
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.pipeline import make_pipeline

from tests.python.loans import as_categories, cat, labels_of, lgb, make_loans, xgb

TABLE, RISK = make_loans(gaps=False)
TABLE["opened"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(len(TABLE)), "D")
TABLE["years"] = np.random.default_rng(0).integers(1, 20, len(TABLE)) / 10
PLAIN = TABLE.drop(columns=["opened", "years"])
GAPS = make_loans()[0]
BINARY = labels_of("binary", RISK)


def encoded(*steps, numbers=None):
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city", "job", "branch"]),
        remainder=numbers or preprocessing.StandardScaler(),
        sparse_threshold=0,
    )
    return make_pipeline(*steps[:-1], columns, steps[-1])


def with_ratio(table):
    return table.assign(burden=table["debt"] / table["income"], income=np.log1p(table["income"]))


def with_seasons(table):
    month = table["opened"].dt.month
    return table.assign(opened=month, wave=np.sin(table["age"] / 5))


def function(code):
    return preprocessing.FunctionTransformer(code)


def forest():
    return ensemble.RandomForestClassifier(8, max_depth=5, random_state=0)


# Each is a model, its table and labels, and any further arguments of export.
RECIPES = {
    "xgboost": lambda: (xgb(enable_categorical=True), as_categories(GAPS), BINARY),
    "lightgbm": lambda: (lgb(), as_categories(GAPS), BINARY),
    "catboost": lambda: (
        cat(cat_features=["city", "job", "branch"]).set_params(iterations=30),
        PLAIN,
        BINARY,
    ),
    "forest": lambda: (encoded(forest()), PLAIN, BINARY),
    "binned": lambda: (
        encoded(xgb(), numbers=preprocessing.QuantileTransformer(n_quantiles=50)),
        PLAIN,
        BINARY,
    ),
    "ratio": lambda: (encoded(function(with_ratio), xgb()), PLAIN, BINARY),
    "seasons": lambda: (
        encoded(function(with_seasons), xgb(max_depth=6)),
        TABLE.drop(columns="years"),
        labels_of("binary", RISK - 9 * (TABLE["opened"].dt.month.to_numpy() > 9)),
    ),
    "calibrated": lambda: (
        CalibratedClassifierCV(encoded(lgb()), method="isotonic", cv=2),
        PLAIN,
        BINARY,
    ),
    "classes": lambda: (encoded(xgb()), PLAIN, labels_of("classes", RISK)),
    "stacked": lambda: (
        encoded(ensemble.StackingClassifier([("a", lgb()), ("b", forest())], cv=2)),
        PLAIN,
        labels_of("classes", RISK),
    ),
    "linear": lambda: (encoded(lgb(linear_tree=True)), PLAIN, BINARY),
    "target": lambda: (
        TransformedTargetRegressor(encoded(xgb("Regressor")), func=np.log, inverse_func=np.exp),
        PLAIN,
        labels_of("positive", RISK),
    ),
}
CATEGORIES = {name: sorted(TABLE[name].unique().tolist()) for name in ("city", "job", "branch")}


@functools.cache
def fitted(name):
    """The model, and its table."""
    model, table, labels = RECIPES[name]()
    return model.fit(table, labels), table


def own_answers(model, rows):
    """The fitted object's predictions, shaped as ours are."""
    if not hasattr(model, "predict_proba"):
        return model.predict(rows)
    probabilities = model.predict_proba(rows)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def changed(row, **columns):
    """Copies of a table's one row, with these columns' cells in place of its own."""
    rows = row.loc[row.index.repeat(len(next(iter(columns.values()))))].reset_index(drop=True)
    for name, cells in columns.items():
        dtype = row[name].dtype
        keeps = isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "MO" or dtype == "str"
        is_whole = dtype.kind in "ib" and all(
            each is not None and each == int(each) for each in cells
        )
        rows[name] = pd.Series(list(cells), dtype=dtype if keeps or is_whole else float)
    return rows
