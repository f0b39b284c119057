"""The values that shap's plots set contributions against.

shap places and colours a point by its `data`, and prints its `display_data`. Unordered
categories have no place from low to high, so their data is NaN; see shap_explanation.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from understory.inputs.cells import Array, Cells, Lent, Numbers, Sparse, Text
from understory.inputs.columns import cells_of
from understory.v1.models_pb2 import ColumnInfo

MISSING = "missing"


@dataclass
class PlotData:
    columns: Sequence[ColumnInfo]
    # Each run of rows: one matrix, or for each column a part or, in a lone row, its cell.
    sent: list[list[Any]]
    derived: dict[str, Array]

    def arrays(self, names: list[str], rows: int, given: Mapping[str, Any]) -> tuple[Array, Array]:
        """Returns data and display_data. What has no value, such as a group, is NaN and blank."""
        known = {name: plotted(Numbers(values)) for name, values in self.derived.items()}
        wanted = set(names) if self.sent else ()
        for position, info in enumerate(self.columns):
            if info.name in wanted:
                known[info.name] = plotted(self._cells(position), info.kind)
        for name, column in given.items():
            known[name] = plotted(cells_of(column))
            if name not in names or len(known[name][0]) != rows:
                raise ValueError(
                    f'values["{name}"] needs one of the names, and a cell for each row'
                )
        data = np.full((rows, len(names)), np.nan)
        shown = np.full(data.shape, "", object)
        for i, name in enumerate(names):
            if name in known:
                data[:, i], shown[:, i] = known[name]
        return data, shown

    def _cells(self, position: int) -> Cells:
        runs = [_column_in(run, position) for run in self.sent]
        if len(runs) == 1:
            return runs[0]
        cells = cells_of(np.concatenate([run.to_numpy() for run in runs]))
        cells = replace(cells, categorical=runs[0].categorical, order=runs[0].order)
        dates = any(isinstance(run, Numbers) and run.dates for run in runs)
        return replace(cells, dates=dates) if isinstance(cells, Numbers) else cells


def _column_in(run: list[Any], position: int) -> Cells:
    part = run[position if len(run) > 1 else 0]
    if isinstance(part, Lent):
        part = part.on_host()
    if isinstance(part, Sparse):
        return part.column(position)
    if isinstance(part, Numbers) and part.values.ndim == 2:
        return part.pick((slice(None), position))
    return part if isinstance(part, Numbers | Text) else cells_of([part])


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _distinct(cells: Cells) -> tuple[list[str], Array]:
    """The cells as a list of labels, and each one's position there, or -1 if it is missing."""
    if isinstance(cells, Text):
        return cells.strings(), cells.indices
    values, indices = np.unique(cells.values, return_inverse=True)
    labels = [str(each).removesuffix(".0") for each in values]
    return labels, np.where(np.isnan(cells.to_numpy()), -1, indices)


def plotted(cells: Cells, kind: int = ColumnInfo.KIND_UNSPECIFIED) -> tuple[Array, Array]:
    """One column of data, and of display_data."""
    is_category = cells.categorical or kind in (ColumnInfo.KIND_CATEGORY, ColumnInfo.KIND_CODE)
    if isinstance(cells, Numbers) and (not is_category or cells.values.dtype == bool):
        numbers = cells.to_numpy().astype(np.float64)
        if cells.dates:
            return numbers, np.datetime_as_string(numbers.astype("datetime64[s]"), unit="auto")
        return numbers, numbers
    labels, indices = _distinct(cells)
    shown = np.array([*labels, MISSING], object)[indices]
    if cells.order is not None:
        ordered, positions = _distinct(cells.order)
        ranks = {ordered[position]: rank for rank, position in enumerate(positions)}
        return np.array([*(ranks.get(each, np.nan) for each in labels), np.nan])[indices], shown
    if kind == ColumnInfo.KIND_NUMBER:
        numbers = np.array([*map(_number, labels), np.nan])[indices]
        return numbers, numbers
    if kind == ColumnInfo.KIND_DATE:  # As ISO 8601 text, which sorts by time.
        return np.append(np.argsort(np.argsort(labels)), np.nan)[indices], shown
    return np.full(len(shown), np.nan), shown
