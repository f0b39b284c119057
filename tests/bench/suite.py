"""The six benchmark models, and the tables that they are trained on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

BATCH_ROWS = 1024


@dataclass(frozen=True)
class Table:
    file: str
    has_header: bool
    label: str | int
    rows: int
    columns: int
    classes: int  # 0 for regression.


@dataclass(frozen=True)
class Spec:
    name: str
    table: Table
    rounds: int
    depth: int
    eta: float


ADULT = Table("adult.csv", True, "income", 32_561, 14, 2)
HOUSING = Table("california_housing.csv", True, "median_house_value", 20_640, 9, 0)
COVTYPE = Table("covtype_20k.csv", False, 54, 20_000, 54, 7)
MNIST = Table("mnist_5k.csv.gz", False, 784, 5_000, 784, 10)

SUITE = [
    Spec("adult-d6", ADULT, 500, 6, 0.05),
    Spec("adult-med", ADULT, 100, 8, 0.01),
    Spec("adult-deep", ADULT, 100, 16, 0.01),
    Spec("housing-med", HOUSING, 100, 8, 0.01),
    Spec("covtype-med", COVTYPE, 100, 8, 0.01),
    Spec("mnist-d6", MNIST, 20, 6, 0.1),
]


def read_table(table: Table, folder: Path) -> tuple[Matrix, Matrix]:
    """Features, with text as ordinal codes, and labels."""
    frame = pd.read_csv(folder / table.file, header=0 if table.has_header else None)
    label = frame[table.label]
    frame = frame.drop(columns=[table.label])
    for name in frame.select_dtypes(exclude="number"):
        codes = frame[name].astype("category").cat.codes
        frame[name] = codes.where(codes >= 0)
    labels = label.astype("category").cat.codes if table.classes else label / 1e5
    return np.asarray(frame, np.float32), np.asarray(labels, np.float32)


def generate_table(table: Table) -> tuple[Matrix, Matrix]:
    """A table of the same shape, whose columns matter less and less."""
    random = np.random.default_rng(0)
    levels = random.choice([2, 6, 16, 100], table.columns)
    features = np.floor(random.random((table.rows, table.columns)) * levels)
    weights = random.normal(size=(table.columns, max(table.classes, 1)))
    weights /= np.arange(1, table.columns + 1)[:, None]
    scores = np.sin(4 * features / levels) @ weights
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    scores += random.normal(scale=0.3, size=scores.shape)
    labels = scores.argmax(axis=1) if table.classes else scores[:, 0]
    return features.astype(np.float32), labels.astype(np.float32)


def train(spec: Spec, data: Path | None, folder: Path) -> tuple[xgboost.Booster, Matrix]:
    """Returns the model and rows drawn from its table, and saves them as NAME.ubj and NAME.rows."""
    features, labels = read_table(spec.table, data) if data else generate_table(spec.table)
    parameters: dict[str, object] = {
        "tree_method": "hist",
        "max_depth": spec.depth,
        "eta": spec.eta,
    }
    if spec.table.classes == 2:
        parameters["objective"] = "binary:logistic"
    elif spec.table.classes > 2:
        parameters |= {"objective": "multi:softprob", "num_class": spec.table.classes}
    booster = xgboost.train(parameters, xgboost.DMatrix(features, labels), spec.rounds)
    rows = features[np.random.default_rng(0).choice(len(features), BATCH_ROWS, replace=False)]
    booster.save_model(folder / f"{spec.name}.ubj")
    rows.tofile(folder / f"{spec.name}.rows")
    return booster, rows
