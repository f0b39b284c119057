"""What recourse returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from understory.inputs.cells import Array
from understory.results.common import RowResults, Version, count_of, frame_of
from understory.results.curves import CurveReader
from understory.results.display import SHOWN_ROWS
from understory.results.flat import by_output
from understory.v1 import what_if_pb2
from understory.v1.inference_pb2 import RecourseResponse

if TYPE_CHECKING:
    import pandas


class Change(NamedTuple):
    """One way for a row to reach the goal, and what the model says of the changed row."""

    changes: dict[str, Any]  # The new values, by column. Empty if the row is at the goal already.
    before: dict[str, Any]
    cost: float
    proven: bool
    prediction: Any  # An array if there are several outputs.
    predicted_class: Any
    score: float | None

    @classmethod
    def of(cls, way: what_if_pb2.Recourse, reader: CurveReader) -> Self:
        names = [name for name in reader.columns if name in way.changes.fields]
        return cls(
            {name: reader.cell(name, way.changes.fields[name]) for name in names},
            {name: reader.cell(name, way.before.fields[name]) for name in names},
            way.cost,
            way.proven,
            way.prediction[0] if reader.outputs == 1 else np.array(way.prediction),
            reader.labels.get(way.predicted_class),
            way.score if reader.has_points else None,
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recourse(RowResults):
    """What would take each row to the goal. It describes the model, and not the world."""

    model: Version
    ways: list[list[Change]]  # For each row: the cheapest and then its alternatives, or none.
    # For each row, whether nothing cheaper is allowed or, with no way, that none is.
    proven: Array
    limits: dict[str, what_if_pb2.Variation]  # With the owner's policy and the defaults filled in.
    _outputs: int

    @classmethod
    def of(cls, replies: list[RecourseResponse], reader: CurveReader, fields: Any) -> Self:
        rows = [row for reply in replies for row in reply.results]
        ways = [[row, *row.alternatives] if row.HasField("changes") else [] for row in rows]
        return cls(
            **fields,
            ways=[[Change.of(way, reader) for way in row] for row in ways],
            proven=np.array([row.proven for row in rows], bool),
            limits=dict(replies[0].limits),
            _outputs=reader.outputs,
        )

    def __len__(self) -> int:
        return len(self.ways)

    @property
    def changes(self) -> list[dict[str, Any] | None]:
        """Each row's cheapest change, or None if none was found."""
        return [ways[0].changes if ways else None for ways in self.ways]

    @property
    def cost(self) -> Array:
        """NaN where no change was found."""
        return np.array([ways[0].cost if ways else np.nan for ways in self.ways])

    def _head(self, rows: int = SHOWN_ROWS) -> Self:
        return replace(super()._head(rows), ways=self.ways[:rows])

    def _caption(self) -> str:
        return (
            f"Recourse for {count_of(len(self), 'row')}, by {self.model}: found for "
            f"{sum(map(bool, self.ways)):,}, and proven for {self.proven.sum():,}."
        )

    def _table(self) -> "pandas.DataFrame":
        return super()._table().filter(["changes", "cost", "proven", "problems"])

    def to_pandas(self) -> "pandas.DataFrame":
        """A line for each way, under its row's index. A row with none has one line, of rank 0."""
        nothing = np.nan if self._outputs == 1 else np.full(self._outputs, np.nan)
        lines: list[tuple[Any, ...]] = []
        for row, ways in enumerate(self.ways):
            none = [(row, 0, None, None, np.nan, self.proven[row], nothing, None, None)]
            lines += [(row, rank, *way) for rank, way in enumerate(ways, 1)] or none
        names = ("row", "rank", *Change._fields)
        parts = {name: [line[i] for line in lines] for i, name in enumerate(names)}
        rows = parts.pop("row")
        last = {name: parts.pop(name) for name in ("prediction", "predicted_class", "score")}
        shape = (-1,) if self._outputs == 1 else (-1, self._outputs)
        columns: dict[str, Any] = dict(parts)
        columns |= by_output("prediction", np.reshape(last.pop("prediction"), shape))
        columns |= {name: each for name, each in last.items() if set(each) - {None}}
        if self.problems:
            columns["problems"] = self._problem_texts(len(self))[rows]
        return frame_of(columns, rows if self.index is None else self.index[rows])
