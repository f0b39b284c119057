"""Serves a step whose outputs each depend on one input, by running the step itself.

All that is needed from the fitted object is what it knows of each input: its categories, or where
its bins end, or that it is smooth. columnwise.py reads that for each library.
"""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.bisection import LADDER, around, find_edges, last_accepted
from understory.exporting.encoders import unseen_among, verdicts
from understory.exporting.graph import Curve, Lookup, Value
from understory.exporting.refusals import attempt
from understory.exporting.sample import Sample, cells_in
from understory.exporting.thresholds import stairs_through
from understory.exporting.traced import Context, Traced, as_floats, as_frame
from understory.inputs.cells import Array

# Tried in turn as the largest number that a step takes, before bisection is needed.
LIMITS = (math.inf, np.finfo(np.float64).max, 1e30)


@dataclass
class Columnwise:
    """What a step knows, by the position of its input. Any other input passes through it."""

    owners: list[int]  # The input behind each output.
    names: list[str] | None = None  # Of the outputs, where they are not their inputs'.
    categories: dict[int, list[Any]] = field(default_factory=dict)
    bins: dict[int, list[float]] = field(default_factory=dict)  # It is constant between these.
    smooth: list[int] = field(default_factory=list)  # It is monotone on each side of zero.


class _Trial:
    """Runs the step on chosen cells. Its other inputs are held at a row of the sample."""

    def __init__(self, step: Any, traced: Traced, known: Columnwise) -> None:
        self.step, self.is_flat = step, np.ndim(traced.data) == 1
        self.sample = Sample.read(as_frame(traced.data) if self.is_flat else traced.data, None)
        self.outputs: dict[int, list[int]] = {i: [] for i in range(len(traced.values))}
        for output, owner in enumerate(known.owners):
            self.outputs[owner].append(output)
        for i, column in enumerate(self.sample.columns):
            if i in known.bins or i in known.smooth:
                column.dtype = np.dtype(np.float32 if column.float32 else np.float64)
            column.null = traced.values[i].null

    def run(self, cells: Mapping[int, Any]) -> dict[int, Array]:
        """Returns each input's results, as objects [cell, output]."""
        rows = np.repeat(self.sample.cells[:1], max(map(len, cells.values())), axis=0)
        for i, each in cells.items():
            rows[: len(each), i] = each
        data = self.sample.input(rows)
        frame = as_frame(self.step.transform(data.iloc[:, 0] if self.is_flat else data))
        return {i: cells_in(frame.iloc[: len(each), self.outputs[i]]) for i, each in cells.items()}

    def run_curves(self, cells: Mapping[int, Any]) -> dict[int, Array]:
        return {i: each[:, 0].astype(np.float64) for i, each in self.run(cells).items()}

    def try_each(self, cells: Mapping[int, Any]) -> dict[int, Array | None]:
        """Gives each input one cell. Returns its results, or None where the step raises."""
        results = attempt(self.run, {i: [cell] for i, cell in cells.items()}) if cells else {}
        if results is not None:
            return {i: each[0] for i, each in results.items()}
        items, half = list(cells.items()), len(cells) // 2
        if not half:
            return dict.fromkeys(cells)
        return self.try_each(dict(items[:half])) | self.try_each(dict(items[half:]))

    def limits(self, inputs: Sequence[int], sign: int) -> dict[int, float]:
        """The largest number that the step takes in each input, or for a sign of -1 the least."""
        limits: dict[int, float] = {}
        for limit in LIMITS:
            results = self.try_each({i: sign * limit for i in inputs if i not in limits})
            limits |= {i: sign * limit for i, each in results.items() if each is not None}
        for i in set(inputs) - set(limits):
            usual = next(cell for cell in self.sample.cells[:, i] if cell is not None)
            limits[i] = last_accepted(
                lambda x, i=i: self.try_each({i: x})[i] is not None,  # type: ignore[misc]
                usual,
                sign * LIMITS[-1],
            )
        return limits


def _tables(keys: Sequence[Any], results: Array, *odd: Array | None) -> list[Lookup]:
    """A lookup for each output. `odd` holds the results for any other key, and for missing."""
    rows = [[None] * results.shape[1] if each is None else each for each in odd]
    cells = np.concatenate([results, np.array(rows, object)])
    cells[pd.isna(cells)] = math.nan
    return [Lookup(dict(zip(keys, each[:-2], strict=True)), *each[-2:]) for each in cells.T]


def _of_categories(
    context: Context, trial: _Trial, values: list[Value], known: Mapping[int, list[Any]]
) -> dict[int, list[Value]]:
    known = {
        i: [each for each in dict.fromkeys(own) if not pd.isna(each)] for i, own in known.items()
    }
    results = trial.run(known)
    unseen = trial.try_each({i: unseen_among(own) for i, own in known.items()})
    missing = trial.try_each(dict.fromkeys(known))
    outputs = {}
    for i, categories in known.items():
        if unseen[i] is None or missing[i] is None:
            check = Lookup(dict.fromkeys(categories, 0), *verdicts(unseen[i], missing[i]))
            context.checks.append(values[i].look_up(check))
        tables = _tables(categories, results[i], unseen[i], missing[i])
        outputs[i] = [values[i].look_up(table, categories) for table in tables]
    return outputs


def _number_classes(trial: _Trial) -> Callable[[Mapping[int, Array]], Mapping[int, Array]]:
    def classify(numbers: Mapping[int, Array]) -> Mapping[int, Array]:
        results = trial.run(numbers)
        return {i: pd.factorize(each[:, 0])[0] for i, each in results.items()}

    return classify


def _of_numbers(
    context: Context, trial: _Trial, traced: Traced, known: Columnwise
) -> dict[int, list[Value]]:
    inputs, values = [*known.bins, *known.smooth], traced.values
    lows, highs = trial.limits(inputs, -1), trial.limits(inputs, 1)
    missing, points = trial.try_each(dict.fromkeys(inputs)), {}
    for i in inputs:
        marks = np.array([*LADDER, *around(known.bins.get(i, [0]))])
        points[i] = marks.clip(lows[i], highs[i])
        ends = [lows[i], *[np.nextafter(highs[i], np.inf)] * math.isfinite(highs[i])]
        if len(ends) > 1 or math.isfinite(lows[i]) or missing[i] is None:
            within = values[i].cast(False).then(bin={"edges": ends})
            context.checks.append(within.look_up(Lookup({1: 0}, math.nan, *verdicts(missing[i]))))

    outputs, run = {}, trial.run_curves
    if known.bins:
        edges = find_edges(_number_classes(trial), {i: points[i] for i in known.bins})
        for i, results in trial.run({i: [lows[i], *edges[i]] for i in edges}).items():
            bins = values[i].cast(False).then(bin={"edges": edges[i]})
            tables = _tables(range(len(results)), results, None, missing[i])
            outputs[i] = [bins.look_up(table) for table in tables]
    if known.smooth:
        cells = dict(
            zip(known.smooth, as_floats(as_frame(traced.data).iloc[:, known.smooth]).T, strict=True)
        )
        seen = {i: np.unique([lows[i], *x[~np.isnan(x)]]) for i, x in cells.items()}
        for i, results in run(seen).items():
            curve = Curve(run, i, points[i], stairs_through(seen[i], results), context.place)
            outputs[i] = [replace(values[i].cast(False).after(curve), null=math.nan)]
    return outputs


def tabulate(context: Context, step: Any, traced: Traced, known: Columnwise) -> list[Value]:
    used = set(known.owners)
    known = replace(
        known,
        categories={i: each for i, each in known.categories.items() if i in used},
        bins={i: each for i, each in known.bins.items() if i in used},
    )
    trial = _Trial(copy.deepcopy(step), traced, known)
    outputs: dict[int, list[Value]] = {}
    try:
        if known.categories:
            outputs |= _of_categories(context, trial, traced.values, known.categories)
        if known.bins or known.smooth:
            outputs |= _of_numbers(context, trial, traced, known)
    except (ValueError, TypeError) as error:
        raise ExportError(f"it fails on values that it should know: {error}") from None
    values = [outputs[i].pop(0) if i in outputs else traced.values[i] for i in known.owners]
    for k, name in enumerate(known.names or ()):
        values[k] = values[k].named(name) if known.owners.count(known.owners[k]) > 1 else values[k]
    return values
