"""What explain returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from understory.inputs.cells import Array, Cells, Numbers, Part, Sparse, Text
from understory.inputs.columns import cells_of
from understory.libraries import need
from understory.results.common import frame_of
from understory.results.predictions import Predictions

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class TopPairs:
    columns: Array  # [row, pair output, rank, 2]: positions among the names, or -1 past the last.
    values: Array  # [row, pair output, rank].


@dataclass(frozen=True, kw_only=True, eq=False)
class Explanation(Predictions):
    """Arrays are shaped as in shap: the output is the last axis, and only if there are several."""

    names: list[str]  # The contributors: columns, features or groups.
    baseline: Array
    contributions: Array  # [row, name].
    method: str
    unit: str  # What the baseline and the contributions add up to.
    interactions: Array | None  # [row, name, name], over `pair_outputs`.
    top_pairs: TopPairs | None
    pair_outputs: list[int]
    # The rows that were sent, for to_shap. Each run of rows is one matrix, or a part per column.
    _sent: list[list[Part]] = field(repr=False)
    _columns: dict[str, int] = field(repr=False)  # Each column's position in a run, by name.
    _keeps_going: bool = field(repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sent": []}

    def to_pandas(self) -> "pandas.DataFrame":
        """The contributions. With several outputs, the columns have two levels: output, name.

        With keep_going, or if a row was flagged, the last column gives each row's problems.
        """
        if self.contributions.ndim == 2:
            table = frame_of(self.contributions, self.index, self.names)
        else:
            library = need("pandas", "A DataFrame")
            levels = library.MultiIndex.from_product([self.outputs, self.names])
            values = self.contributions.transpose(0, 2, 1).reshape(len(self), len(levels))
            table = frame_of(values, self.index, levels)
        if self._keeps_going or self.problems:
            title = "problems"
            while title in table:
                title += "_"
            table[title] = self._problem_texts(len(self))
        return table

    def pairs_to_pandas(self) -> "pandas.DataFrame":
        """The top pairs, one a line, under their rows' index."""
        if self.top_pairs is None:
            raise ValueError("there are no pairs; call explain with top_pairs=")
        row, output, rank = np.nonzero(self.top_pairs.columns[..., 0] >= 0)
        names = np.array(self.names, object)[self.top_pairs.columns[row, output, rank]]
        table = {
            "output": np.array(self.outputs, object)[self.pair_outputs][output],
            "first": names[:, 0],
            "second": names[:, 1],
            "value": self.top_pairs.values[row, output, rank],
        }
        return frame_of(table, row if self.index is None else self.index[row])

    def to_shap(self, values: Mapping[str, Any] | None = None, interactions: bool = False) -> Any:
        """A shap.Explanation of the contributions, or of the interactions.

        Plots show each column's cells. `values` gives those of other names, such as a ratio's.
        """
        shap = need("shap", "to_shap")
        if interactions and self.interactions is None:
            raise ValueError('there are no interactions; call explain with interactions="shapley"')
        named = self._columns.keys() & self.names if self._sent else ()
        cells = {name: self._cells(self._columns[name]) for name in named}
        for name, column in (values or {}).items():
            cells[name] = cells_of(column)
            if name not in self.names or len(cells[name]) != len(self):
                raise ValueError(
                    f'values["{name}"] needs one of the names, and a cell for each row'
                )
        data = np.full((len(self), len(self.names)), np.nan)
        shown = np.full(data.shape, "", object)
        for i, name in enumerate(self.names):
            if name in cells:
                data[:, i], shown[:, i] = _for_plots(cells[name])
        result = shap.Explanation(
            np.array(self.interactions if interactions else self.contributions, np.float64),
            base_values=self.baseline,
            data=data,
            display_data=shown,
            feature_names=self.names,
        )
        if self.margin.ndim == 2 and not interactions:
            result.output_names = self.outputs
        return result

    def _cells(self, position: int) -> Cells:
        runs = [_column_in(run, position) for run in self._sent]
        if len(runs) == 1:
            return runs[0]
        cells = cells_of(np.concatenate([run.to_numpy() for run in runs]))
        dates = any(isinstance(run, Numbers) and run.dates for run in runs)
        return replace(cells, dates=dates) if isinstance(cells, Numbers) else cells


def _column_in(run: list[Part], position: int) -> Cells:
    part = run[position if len(run) > 1 else 0]
    if isinstance(part, Sparse):
        return part.column(position)
    if isinstance(part, Numbers) and part.values.ndim == 2:
        return part.pick((slice(None), position))
    return part


def _for_plots(cells: Cells) -> tuple[Array, Array]:
    """Numbers by which to place and colour the cells, and what to print for them."""
    if isinstance(cells, Text):
        strings = np.array([*cells.strings(), "missing"], object)
        places = np.append(np.argsort(np.argsort(strings[:-1])), np.nan)
        return places[cells.indices], strings[cells.indices]
    numbers = cells.to_numpy().astype(np.float64)
    if cells.dates:
        return numbers, np.datetime_as_string(numbers.astype("datetime64[s]"), unit="auto")
    return numbers, numbers
