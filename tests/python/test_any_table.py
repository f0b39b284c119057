"""Export reproduces a model on whatever table it was trained on, or says truly why it cannot.

Each seed draws the columns' dtypes, their kind of null, their labels, the classes and the library.
"""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_transformer as by_column
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import understory
from tests.python.loans import cat, lgb, xgb

ROWS = 160
LONG = 1_700_000_000_000_000_001
# Each makes a column from levels 0 to 3.
NUMBERS = {
    "float64": lambda level: level + 0.1,
    "float32": lambda level: (level / 3).astype("float32"),
    "int8": lambda level: level.astype("int8"),
    "uint64": lambda level: level.astype("uint64"),
    "nanoseconds": lambda level: LONG + level * 10**15,
    "bool": lambda level: level > 1,
    "Int64": lambda level: level.astype("Int64"),
    "Float32": lambda level: (level / 3).astype("Float32"),
    "boolean": lambda level: (level > 1).astype("boolean"),
    "arrow": lambda level: (level / 3).astype("double[pyarrow]"),
    "sparse": lambda level: (level / 2).astype(pd.SparseDtype(float, 0)),
    "sparse NaN": lambda level: (level / 2).astype(pd.SparseDtype(float)),
    "sparse int": lambda level: level.astype(pd.SparseDtype(int, 0)),
}
WORDS = dict(enumerate(["b", "Zürich", "7", "a b"]))
CATEGORIES = {
    "object": lambda level: level.map(WORDS).astype(object),
    "str": lambda level: level.map(WORDS).astype("str"),
    "string": lambda level: level.map(WORDS).astype("string"),
    "text": lambda level: level.map(WORDS).astype("category"),
    "ordered": lambda level: level.map(WORDS).astype(pd.CategoricalDtype([*WORDS.values()], True)),
    "integers": lambda level: (40 - 9 * level).astype("category"),
    "plain integers": lambda level: 40 - 9 * level,
    "long integers": lambda level: (LONG + level).astype("category"),
    "plain long integers": lambda level: LONG + level,
    "reals": lambda level: (level / 4).astype("category"),
    "booleans": lambda level: (level > 1).astype("category"),
    "plain booleans": lambda level: level > 1,
    "intervals": lambda level: pd.cut(level, 4),
    "dates": lambda level: pd.to_datetime(level, unit="D").astype("category"),
}
NULLS = {"none": [], "NaN": [np.nan], "None": [None], "empty": [""], "both": [None, np.nan]}
LABELS = {
    "text": ["x", "y y", "z"],
    "positions": pd.RangeIndex(3),
    "shuffled positions": [2, 0, 1],
    "integers": [30, 10, 20],
    "mixed": ["x", 1, 2.5],
    "two levels": pd.MultiIndex.from_tuples([("x", "mean"), ("x", "max"), ("y", 1)]),
}
CLASSES = [[0, 1], [False, True], ["no", "yes"], [-1, 1], [0.0, 1.0], [0, 1, 2], ["c", "a", "b"]]
FOREST = {"n_estimators": 3, "max_depth": 4, "random_state": 0}


def encoded(encoder, trees, numbers="passthrough"):
    return make_pipeline(by_column((encoder, [2]), (numbers, [0, 1])), trees)


MODELS = {
    "xgboost": lambda: xgb(n_estimators=4, enable_categorical=True),
    "lightgbm": lambda: lgb(n_estimators=4),
    "catboost": lambda: cat(cat_features=[2]),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(
        max_iter=4, categorical_features=[2]
    ),
    "forest": lambda: ensemble.RandomForestClassifier(**FOREST),
    "one-hot forest": lambda: encoded(
        OneHotEncoder(handle_unknown="ignore"), ensemble.RandomForestClassifier(**FOREST)
    ),
    "scaled xgboost": lambda: encoded(OneHotEncoder(), xgb(n_estimators=4), StandardScaler()),
    "ordinal lightgbm": lambda: encoded(OrdinalEncoder(), lgb(n_estimators=4), SimpleImputer()),
    "imputed catboost": lambda: encoded(
        make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), cat()
    ),
}


def with_gaps(column, nulls, random):
    """Only a column of objects can hold any null; the others get their own."""
    gaps = random.random(ROWS) < 0.2
    if not nulls or isinstance(column.dtype, pd.SparseDtype):
        return column
    if column.dtype == object:
        return column.mask(
            gaps, pd.Series(random.choice(np.array(nulls, object), ROWS), dtype=object)
        )
    return column.mask(gaps, "") if nulls == [""] and column.dtype == "str" else column.mask(gaps)


def draw_case(random):
    def pick(choices):
        return list(choices)[random.integers(len(choices))]

    case = {"model": pick(MODELS), "numbers": [pick(NUMBERS), pick(NUMBERS)]}
    case |= {"categories": pick([*CATEGORIES, *["object"] * 4]), "nulls": pick(NULLS)}
    case |= {"labels": pick(LABELS), "classes": pick(CLASSES)}
    levels = pd.DataFrame(random.integers(0, 4, (ROWS, 3)))
    makers = [*(NUMBERS[kind] for kind in case["numbers"]), CATEGORIES[case["categories"]]]
    columns = [
        with_gaps(make(levels[i]), NULLS[case["nulls"]], random) for i, make in enumerate(makers)
    ]
    table = pd.concat(columns, axis=1).set_axis(LABELS[case["labels"]], axis=1)
    gaps = columns[2].isna() | (columns[2].astype(object) == "")
    risk = levels[0] - levels[1] + 2 * (levels[2] % 2) + 4 * gaps + random.normal(size=ROWS)
    ranks = (risk.rank(method="first") - 1) * len(case["classes"]) // ROWS
    return case, table, np.array(case["classes"])[ranks.astype(int)]


def trained_case(seed):
    """Draws again for as long as the library itself refuses the table."""
    random = np.random.default_rng(seed)
    while True:
        case, table, labels = draw_case(random)
        try:
            with warnings.catch_warnings(action="ignore"):
                model = MODELS[case["model"]]().fit(table, labels)
                return case, table, model, model.predict_proba(table), model.predict(table)
        except Exception:
            continue


def fair_refusals(case):
    """What a bundle cannot hold, in the words that must then name it."""
    # These pass categories through floats, and so does pandas where there are gaps.
    rounds = case["model"] in ("histogram", "imputed catboost") or case["nulls"] != "none"
    causes = {
        "categories of Interval": case["categories"] == "intervals",
        "categories of Timestamp": case["categories"] == "dates",
        "one kind": case["nulls"] == "both" and case["categories"] == "object",
        "long integers": "long" in case["categories"] and rounds,
        # Asked for one array, pandas turns the gaps among integer categories into -2**63.
        "columns' dtypes": case["model"] == "forest" and "integers" in case["categories"],
    }
    return [words for words, applies in causes.items() if applies]


@pytest.mark.parametrize("seed", range(120))
def test_export_is_right_or_names_the_cause(service, seed):
    case, table, model, probabilities, decisions = trained_case(seed)
    try:
        name, refusal = service.publish(model, background=table, background_sample=10), None
    except understory.ExportError as error:
        refusal = str(error)
    if refusal is not None:
        assert any(words in refusal for words in fair_refusals(case)), (case, refusal)
        return
    # Columns with names may come in any order.
    for rows in [table] + [table.iloc[:, ::-1]] * (case["labels"] != "positions"):
        served = service.client.predict(name, rows)
        np.testing.assert_allclose(served.probabilities, probabilities, 0, 1e-5, err_msg=str(case))
    clear = np.diff(np.sort(probabilities)[:, -2:])[:, 0] > 1e-6
    assert served.predicted_class[clear].tolist() == np.ravel(decisions)[clear].tolist(), case
