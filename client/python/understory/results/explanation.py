"""What explain returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from understory.inputs.cells import Array
from understory.libraries import need
from understory.results.common import Explained, frame_of
from understory.results.flat import Columns, words
from understory.results.plots import PlotData
from understory.results.predictions import Predictions

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class TopPairs:
    columns: Array  # [row, pair output, rank, 2]: positions among the names, or -1 past the last.
    values: Array  # [row, pair output, rank].


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation(Explained, Predictions):
    """Arrays are shaped as in shap: the output is the last axis, and only if there are several."""

    names: list[str]  # The contributors: columns, features or groups.
    baseline: Array
    contributions: Array  # [row, name].
    interactions: Array | None  # [row, name, name], over `pair_outputs`.
    top_pairs: TopPairs | None
    pair_outputs: list[int]
    _plot_data: PlotData
    _keeps_going: bool
    _owner_flags_rows: bool

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_plot_data": PlotData([], [], {})}

    def _meaning(self) -> str:
        baselines = np.unique(self.baseline).tolist() if self.baseline.ndim == 1 else []
        shared = f" The baseline is {baselines[0]:.4g}." if len(baselines) == 1 else ""
        return self._manner(self._of_classes()) + shared

    def _explanation_columns(self) -> Columns:
        columns, several = self._baseline_columns(self.baseline), self.margin.ndim == 2
        for output in range(len(self.outputs)):
            parts = self.contributions[..., output] if several else self.contributions
            end = f"[{output}]" * several
            columns |= {
                f"contribution:{name}{end}": parts[:, i] for i, name in enumerate(self.names)
            }
        for place, output in enumerate(self.pair_outputs):
            end = f"[{output}]" * several
            columns |= {name + end: pair for name, pair in self._pair_columns(place)}
        return columns

    def _pair_columns(self, place: int) -> Iterator[tuple[str, Any]]:
        if self.interactions is not None:
            matrix = self.interactions[..., place] if self.margin.ndim == 2 else self.interactions
            for i, j in zip(*np.triu_indices(len(self.names)), strict=True):
                yield f"interaction:{self.names[i]}:{self.names[j]}", matrix[:, i, j]
        elif (top := self.top_pairs) is not None:
            for rank in range(top.values.shape[2]):
                first, second = top.columns[:, place, rank].T
                yield f"pair{rank + 1}:first", words(self.names, first)
                yield f"pair{rank + 1}:second", words(self.names, second)
                yield (
                    f"pair{rank + 1}:value",
                    np.where(first < 0, np.nan, top.values[:, place, rank]),
                )

    def to_pandas(self) -> "pandas.DataFrame":
        """The contributions. With several outputs, the columns have two levels: output, name.

        With keep_going, or if the bundle has a rule that flags and a row was flagged, the last
        column gives each row's problems. Otherwise it is all numbers, and `problems` has any flags.
        """
        return self._frame(self._keeps_going or (self._owner_flags_rows and bool(self.problems)))

    def _table(self) -> "pandas.DataFrame":
        return self._head()._frame(self._keeps_going or bool(self.problems))

    def _frame(self, with_problems: bool) -> "pandas.DataFrame":
        if self.contributions.ndim == 2:
            table = frame_of(self.contributions, self.index, self.names)
        else:
            library = need("pandas", "A DataFrame")
            levels = library.MultiIndex.from_product([self.outputs, self.names])
            values = self.contributions.transpose(0, 2, 1).reshape(len(self), len(levels))
            table = frame_of(values, self.index, levels)
        if with_problems:
            title = "problems"
            while title in table:
                title += "_"
            table[title if self.contributions.ndim == 2 else (title, "")] = self._problem_texts(
                len(self)
            )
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

        Plots show columns' cells and derived features' values. `values` gives others, by name.
        shap's plots add, so they get the logarithms of factors.
        """
        need("shap", "to_shap")
        from understory.results import shap_explanation

        if interactions and self.interactions is None:
            raise ValueError('there are no interactions; call explain with interactions="shapley"')
        data, shown = self._plot_data.arrays(self.names, len(self), values or {})
        parts = np.array(self.interactions if interactions else self.contributions, np.float64)
        result = shap_explanation.Explanation(
            np.log(parts) if self.unit == "factor" else parts,
            base_values=np.log(self.baseline) if self.unit == "factor" else self.baseline,
            data=data,
            display_data=shown,
            feature_names=self.names,
        )
        if self.margin.ndim == 2 and not interactions:
            result.output_names = self.outputs
        return result
