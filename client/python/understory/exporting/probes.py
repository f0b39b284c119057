"""Chooses *probes*: rows that would expose a wrong bundle, such as those on either side of a split.

checks.py stores them with the original's predictions, which the server must reproduce on loading.
"""

import datetime
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from understory.exporting.encoders import unseen_among
from understory.exporting.evaluate import COMPARISONS, evaluate
from understory.exporting.input_stage import InputStage
from understory.exporting.lineage import coarse_features, columns_behind
from understory.exporting.refusals import attempt
from understory.exporting.trees import Trees
from understory.inputs.cells import Array
from understory.inputs.vocabularies import categories_in
from understory.v1.preprocessing_pb2 import Step

TYPICAL_ROWS = 8
MOST_THRESHOLDS = 64
MOST_PROBES = 512
MOST_CELLS = 100_000
# Libraries differ in the last bit of these, so no probe may rest on it.
INEXACT = {
    function
    for name, function in Step.Function.items()
    if name.removeprefix("FUNCTION_").startswith(("LOG", "EXP", "SIN", "COS"))
}
MOST_MEMBERS = 8  # How many of an ensemble's members get probes beside their thresholds.


def accepted(function: Callable[[Array], Any], cells: Array) -> list[tuple[Array, Array]]:
    """Bisects the rows to drop those that `function` raises on. Returns (rows, answers) pairs."""
    answers = attempt(function, cells) if len(cells) else None
    if answers is not None:
        return [(cells, answers)]
    halves = np.array_split(cells, 2) if len(cells) > 1 else []
    return [run for half in halves for run in accepted(function, half)]


def changed(row: Array, cells: dict[int, Any]) -> Array:
    """Returns a matrix of the one row, with the cells at the given positions replaced."""
    rows = row[None].copy()
    for position, cell in cells.items():
        rows[0, position] = cell
    return rows


class Prober:
    """Makes probe rows from the sample. A column is known by its position in the sample."""

    def __init__(self, inputs: InputStage) -> None:
        self.state, self.sample = inputs.state, inputs.sample
        # Each set of trees, with the features that it takes.
        self.models = [(leaf.trees, features) for leaf, features in inputs.features.items()]
        positions = {column.name: i for i, column in enumerate(self.sample.columns)}
        self.columns = {positions[column.name]: column for column in self.state.columns}
        # For each feature, the positions in the sample of the columns that it is computed from.
        self.behind = [[positions[name] for name in each] for each in columns_behind(self.state)]
        self.coarse = coarse_features(self.state)
        categories = {i: categories_in(column.vocabulary) for i, column in self.columns.items()}
        self.categories = {i: known for i, known in categories.items() if known}
        # The columns with categories that a float cannot tell apart.
        self.long = {
            i
            for i, known in self.categories.items()
            if any(isinstance(each, int) and abs(each) > 2**53 for each in known)
        }
        # The columns that are, or lead to, categories of CatBoost's.
        self.hashed = {
            i for trees, own in self.models for k in trees.hashed for i in self.behind[own[k]]
        }
        unseen = {i: unseen_among(set(known)) for i, known in self.categories.items()}
        self.unseen = {i: cell for i, cell in unseen.items() if cell is not None}
        dates = {i for i, column in self.columns.items() if column.date}
        self.numeric = self.columns.keys() - self.categories.keys() - dates

    def features(self, cells: Array, only: list[int] | None = None) -> Array:
        features = None if only is None else [self.state.features[i] for i in only]
        return evaluate(self.state, self.sample.by_name(cells), features)

    def pass_checks(self, cells: Array) -> Array:
        """For each row, whether the server would find nothing infinite or undefined to reject."""
        passes = np.ones(len(cells), bool)
        if self.state.checks:
            checked = evaluate(self.state, self.sample.by_name(cells), self.state.checks)
            passes &= np.isfinite(checked).all(axis=1)
        strict = [(trees, own) for trees, own in self.models if trees.refuses_infinity]
        features = self.features(cells) if strict else cells
        for trees, own in strict:
            passes &= ~np.isinf(trees.rounded(features[:, own])).any(axis=1)
        return passes

    def odd_cells(self) -> list[tuple[int, Any]]:
        """Lists (column, cell) edge cases: None, unseen and known categories, 0, and `missing`."""
        marks = {0, *(trees.serving.missing for trees, _ in self.models)}
        cells: list[tuple[int, Any]] = [(i, None) for i in self.columns]
        cells += self.unseen.items()
        cells += [
            (i, mark) for i in sorted(self.numeric) for mark in sorted(marks) if math.isfinite(mark)
        ]
        cells += self._marks()
        return cells + [(i, known[end]) for i, known in self.categories.items() for end in (0, -1)]

    def _marks(self) -> list[tuple[int, Any]]:
        """The numbers that the steps compare a column with, such as a code for missing."""
        positions = {self.columns[i].name: i for i in self.numeric}
        marks: dict[tuple[int, Any], None] = {}
        for value in (*self.state.derived, *self.state.features):
            if (i := positions.get(value.column)) is None:
                continue
            is_whole = self.sample.columns[i].dtype.kind in "biu"
            for step in value.steps:
                kind = str(step.WhichOneof("kind"))
                own = (
                    [getattr(step, kind).value]
                    if kind in (*COMPARISONS, "equals")
                    else step.lookup.keys[:4]
                )
                marks |= {
                    (i, x): None for x in own if abs(x) < 1e15 and (x == int(x) or not is_whole)
                }
                if kind not in ("cast", "fill"):
                    break
        return list(marks)

    def rows(self, refused: set[tuple[int, Any]]) -> Array:
        """Returns typical rows, rows with one odd cell, and rows beside splits; fewer if wide."""
        cells = self.sample.cells
        room = int(np.clip(MOST_CELLS // len(self.columns), 2 * TYPICAL_ROWS, MOST_PROBES))
        models = self.models[:MOST_MEMBERS]
        count = min(MOST_THRESHOLDS, room // 8) // len(models)
        edges = np.concatenate([self._beside_thresholds(*model, count) for model in models])
        tested = {
            i for trees, own in self.models for k in trees.thresholds for i in self.behind[own[k]]
        }
        odd = [cell for cell in self.odd_cells() if cell not in refused]
        room -= len(edges) + TYPICAL_ROWS
        if len(odd) > room:
            odd = [cell for cell in odd if cell[0] in tested or cell[0] in self.categories]
        odd = odd[:: math.ceil(len(odd) / room) or 1]
        oddities = [changed(cells[k % len(cells)], {i: cell}) for k, (i, cell) in enumerate(odd)]
        return np.concatenate([cells[:TYPICAL_ROWS], *oddities, edges])

    def _busiest_splits(self, trees: Trees, own: list[int], count: int) -> list[tuple[int, float]]:
        """Lists every feature's most used threshold, then every feature's second, and so on."""
        ranked = [
            (rank, -uses, own[feature], threshold)
            for feature, thresholds in trees.thresholds.items()
            if self.numeric.issuperset(self.behind[own[feature]])
            for rank, (threshold, uses) in enumerate(Counter(thresholds).most_common(count))
        ]
        return [(feature, threshold) for *_, feature, threshold in sorted(ranked)[:count]]

    def _beside_thresholds(self, trees: Trees, own: list[int], count: int) -> Array:
        """For each of the most used splits, bisects to find a close row on either side of it."""
        splits, cells = self._busiest_splits(trees, own, count), self.sample.cells
        if not splits:
            return cells[:0]
        features, thresholds = [each for each, _ in splits], np.array([each for _, each in splits])
        values = self.features(cells, features)
        left = trees.goes_left(values, thresholds)
        sides = [left & np.isfinite(values), ~left & np.isfinite(values)]
        lows, highs = (cells[side.argmax(axis=0)] for side in sides)
        for k, feature in enumerate(features):
            others = np.delete(np.arange(cells.shape[1]), self.behind[feature])
            highs[k, others] = lows[k, others]
        inexact = self._inexact_columns()
        for halving in range(80):
            middles = lows.copy()
            for k, feature in enumerate(features):
                for i in self.behind[feature]:
                    middles[k, i] = _middle(lows[k, i], highs[k, i], i in inexact)
            tested = self.features(middles, features).diagonal()
            goes_left = trees.goes_left(tested, thresholds)
            if halving and (middles == np.where(goes_left[:, None], lows, highs)).all():
                break
            lows[goes_left], highs[~goes_left] = middles[goes_left], middles[~goes_left]
        parted = sides[0].any(axis=0) & sides[1].any(axis=0)
        return np.concatenate([lows[parted], highs[parted]])

    def _inexact_columns(self) -> set[int]:
        def is_inexact(feature: Any) -> bool:
            return any(step.apply in INEXACT or step.HasField("power") for step in feature.steps)

        if any(map(is_inexact, self.state.derived)):
            return set(self.columns)
        pairs = zip(self.state.features, self.behind, strict=True)
        return {i for feature, columns in pairs if is_inexact(feature) for i in columns}


def _middle(low: Any, high: Any, roughly: bool) -> Any:
    if low is None or high is None or isinstance(low, bool | np.bool_):
        return low
    if isinstance(low, int | np.integer):
        return (int(low) + int(high)) // 2
    middle = (float(low) + float(high)) / 2
    return float(f"{middle:.4g}") if roughly else middle


def record_value(cell: Any) -> Any:
    """Converts a cell to a form that JSON carries without loss."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    if cell is None or isinstance(cell, bool | str):
        return cell
    return float(cell) if abs(cell) < 2**53 else str(cell)
