"""What reasons returns."""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from google.protobuf import json_format

from understory.results.common import Explained, frame_of
from understory.results.predictions import Predictions
from understory.v1 import explanation_pb2

if TYPE_CHECKING:
    import pandas

COLUMNS = ["outcome", "rank", "name", "value", "number", "contribution", "code", "text"]
NO_REASON = ["", 0, "", "", math.nan, math.nan, "", ""]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reasons(Explained, Predictions):
    reasons: list[explanation_pb2.Reasons]  # One for each row.

    def _meaning(self) -> str:
        return self._manner(" of the outcome" if self.classes else "")

    def to_pandas(self) -> "pandas.DataFrame":
        """A line for each reason, the strongest first, under its row's index.

        `value` is the cell behind it as text, or JSON if there are several, and `number` the same
        if it is a number. A row with a problem and no reason has one line, of rank 0.
        """
        problems = self._problem_texts(len(self))
        rows: list[int] = []
        lines: list[list[Any]] = []
        for row, answer in enumerate(self.reasons):
            own = [
                [answer.outcome, rank, r.name, *_cell(r), r.contribution, r.code, r.text]
                for rank, r in enumerate(answer.reasons, 1)
            ]
            lines += own or [NO_REASON] * bool(problems[row])
            rows += [row] * (len(lines) - len(rows))
        table = frame_of(lines, rows if self.index is None else self.index[rows], COLUMNS)
        if self._expects_problems or self.problems:
            table["problems"] = problems[rows]
        return table


def _cell(reason: explanation_pb2.Reason) -> tuple[str, float]:
    """Returns the cell behind a reason as text, and as a number or NaN."""
    cells = json_format.MessageToDict(reason.values)
    if len(cells) != 1:
        return json.dumps(cells, ensure_ascii=False, sort_keys=True), math.nan
    [cell] = cells.values()
    if isinstance(cell, int | float):
        return str(cell).removesuffix(".0"), float(cell)
    return cell or "", math.nan
