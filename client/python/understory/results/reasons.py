"""What reasons returns."""

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from understory.inputs.cells import Array, Text
from understory.results.common import Explained, frame_of
from understory.results.display import SHOWN_ROWS
from understory.results.flat import Columns, for_pandas, words
from understory.results.predictions import Predictions
from understory.results.reason_table import ReasonTable
from understory.v1 import explanation_pb2

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reasons(Explained, Predictions):
    baseline: Array
    _reasons: ReasonTable

    @functools.cached_property
    def reasons(self) -> list[explanation_pb2.Reasons]:
        """One for each row. For many rows, a table is far quicker."""
        return list(map(self._reasons.arrays.message, range(len(self))))

    def _meaning(self) -> str:
        return self._manner(" of the outcome" if self.classes else "")

    def _head(self, rows: int = SHOWN_ROWS) -> Self:
        return replace(super()._head(rows), _reasons=self._reasons.head(rows))

    def _explanation_columns(self) -> Columns:
        arrays = self._reasons.arrays
        cells, count = arrays.cells_text(as_json=False), self._reasons.count
        columns = self._baseline_columns(self.baseline)
        columns["outcome"] = words(arrays.outcomes, arrays.outcome)
        for rank in range(count):
            name, code, text = (
                words([getattr(each, part) for each in arrays.headings], arrays.reasons[:, rank])
                for part in ("name", "code", "text")
            )
            size = arrays.contributions[:, rank].astype(np.float32)
            parts: Columns = {
                "name": name,
                "values": cells.pick(np.arange(rank, len(cells), count)),
            }
            parts |= {"contribution": size, "code": code, "text": text}
            columns |= {f"reason{rank + 1}:{part}": column for part, column in parts.items()}
        return columns | {"withheld": arrays.withheld_text()}

    def to_pandas(self, *, wide: bool = False) -> "pandas.DataFrame":
        """A line for each reason, the strongest first, under its row's index.

        `value` is the cell behind it as text, or JSON if there are several, and `number` the same
        if it is a number. A row with a problem and no reason has one line, of rank 0.

        With `wide`, it is to_arrow's table: a line for each row, with its score and decision.
        """
        if wide:
            table = {name: for_pandas(column) for name, column in self._columns().items()}
            typed = {} if self.class_index is None else {"predicted_class": self.predicted_class}
            return frame_of(table | typed, self.index)
        arrays = self._reasons.arrays
        has_line = arrays.reasons >= 0
        has_line[[problem.row for problem in self.problems], 0] = True
        rows, ranks = np.nonzero(has_line)
        places = arrays.reasons[has_line]

        def texts(dictionary: list[str], indices: Array) -> Any:
            return for_pandas(Text.of([*dictionary, ""], indices % (len(dictionary) + 1)))

        def of_headings(part: str) -> Any:
            return texts([getattr(each, part) for each in arrays.headings], places)

        cells = arrays.cells_text(as_json=True).pick(has_line.ravel())
        cells.indices[places < 0] = len(arrays.kinds)  # The entry for a missing cell.
        numbers = np.where(arrays.widths == 1, arrays.numbers[arrays.first_cell], np.nan)
        columns = {
            "outcome": texts(arrays.outcomes, np.where(places < 0, -1, arrays.outcome[rows])),
            "rank": np.where(places < 0, 0, ranks + 1),
            "name": of_headings("name"),
            "value": for_pandas(cells),
            "number": numbers[has_line],
            "contribution": arrays.contributions[has_line],
            "code": of_headings("code"),
            "text": of_headings("text"),
        }
        if self._expects_problems or self.problems:
            columns["problems"] = self._problem_texts(len(self))[rows]
        return frame_of(columns, rows if self.index is None else self.index[rows])
