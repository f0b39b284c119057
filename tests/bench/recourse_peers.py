"""Runs DiCE and OCEAN on the task that recourse.py wrote, and prints a line of JSON for each."""

import contextlib
import io
import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from ocean import ConstraintProgrammingExplainer
from ocean.feature import parse_features
from raiutils.exceptions import UserConfigValidationException
from xgboost.sklearn import XGBClassifier

TASK = Path(sys.argv[1])
ROWS, SPREADS = json.loads(TASK.read_text()).values()  # A category's spread is 0.
LABELLED = pd.read_csv(TASK.with_name("adult.csv"))
TABLE = LABELLED.drop(columns="label")
NUMBERS = list(TABLE.select_dtypes("number"))
CATEGORIES = {name: np.unique(TABLE[name]) for name in TABLE if name not in NUMBERS}

Ways = list[dict[str, Any]]


def load_trees() -> Any:
    trees = XGBClassifier(n_jobs=1)
    trees.load_model(TASK.with_name("adult.json"))
    return trees


class OnRawRows:
    """The same pipeline, with less overhead than scikit-learn's."""

    def __init__(self) -> None:
        self.trees = load_trees()

    def predict_proba(self, rows: pd.DataFrame) -> Any:
        parts = [
            rows[name].to_numpy(float)[:, None]
            if name in NUMBERS
            else rows[name].to_numpy(object)[:, None] == CATEGORIES[name]
            for name in TABLE
        ]
        return self.trees.predict_proba(np.hstack(parts))

    def predict(self, rows: pd.DataFrame) -> Any:
        return self.predict_proba(rows).argmax(axis=1)


def by_dice(method: str, ways: int) -> Callable[[int], Ways]:
    plain = LABELLED.astype(dict.fromkeys(CATEGORIES, object))
    data = dice_ml.Data(dataframe=plain, continuous_features=NUMBERS, outcome_name="label")
    dice = dice_ml.Dice(data, dice_ml.Model(model=OnRawRows(), backend="sklearn"), method=method)

    def search(row: int) -> Ways:
        with contextlib.suppress(UserConfigValidationException):  # It found none.
            query = plain.drop(columns="label").loc[[row]]
            found = dice.generate_counterfactuals(query, ways, 1, features_to_vary=list(SPREADS))
            [example] = found.cf_examples_list
            sparser = example.final_cfs_df_sparse
            table = example.final_cfs_df if sparser is None else sparser
            # Only the columns that may vary are taken, since it can change others.
            numbers = {name: float for name in SPREADS if name in NUMBERS}
            return list(table[list(SPREADS)].astype(numbers).to_dict("records"))
        return []

    return search


class Weighted(ConstraintProgrammingExplainer):  # type: ignore[misc]
    """OCEAN with our costs, and with the other columns held still."""

    def Lp(self, x: Any, v: Any, code: Any = None, *, norm: int = 1) -> Any:  # noqa: N802
        self._obj_scale = 2
        distance = super().Lp(x, v, code, norm=norm)
        name = next(name for name, each in self.mapper.items() if each is v)
        if name not in SPREADS:
            self.add_garbage(self.Add(distance == 0))
        return distance * round(1e8 / (SPREADS.get(name) or 1))


def by_ocean() -> Callable[[int], Ways]:
    matrix, mapper = parse_features(
        TABLE, discretes=tuple(NUMBERS), encoded=tuple(CATEGORIES), scale=False
    )
    trees = load_trees()
    trees.get_booster().feature_names = [" ".join(each) for each in matrix.columns]
    explainer = Weighted(trees, mapper=mapper)

    def search(row: int) -> Ways:
        found = explainer.explain(matrix.loc[row].to_numpy(float), y=1, norm=1, num_workers=1)
        return [] if found is None else [{name: found.value[name] for name in SPREADS}]

    return search


def main() -> None:
    warnings.simplefilter("ignore")
    peers: list[tuple[str, int, Callable[[], Callable[[int], Ways]]]] = [
        (f"DiCE, {method}", ways, partial(by_dice, method, ways))
        for method in ("random", "genetic")
        for ways in (1, 3)
    ]
    peers.append(("OCEAN, CP-SAT", 1, by_ocean))
    for name, ways, prepare in peers:
        seconds, found = [], []
        with contextlib.redirect_stdout(None), contextlib.redirect_stderr(io.StringIO()):
            search = prepare()
            for row in ROWS:
                start = time.perf_counter()
                found.append(search(row))
                seconds.append(time.perf_counter() - start)
        line = {"name": name, "ways": ways, "seconds": seconds, "found": found}
        print(json.dumps(line, default=float), flush=True)


main()
