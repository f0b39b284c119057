"""What compare returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from understory.inputs.cells import Array
from understory.results.common import Version, count_of, frame_of
from understory.results.display import Shown
from understory.results.flat import by_output
from understory.results.quality import Quality
from understory.v1 import quality_pb2

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Shown):
    """How two versions differ on the rows that both accept. A difference is after less before.

    Arrays are [name], or [name, output] with several outputs, and the largest comes first. `mean`
    and `baseline_difference` add up to the mean change of the answer, in `unit`.
    """

    models: tuple[Version, Version]
    rows: int
    rejected: tuple[int, int]
    decisions_changed: int
    moves: dict[tuple[str, str], int]  # By the names of the class before and the class after.
    mean_absolute_difference: float  # Of the predictions.
    largest_difference: float
    before: Quality
    after: Quality
    unit: str
    rescaled: bool
    names: list[str]  # Empty if either version cannot be explained.
    mean: Array
    mean_absolute: Array
    baseline_difference: Array
    groups: dict[str, "Comparison"] = field(default_factory=dict)
    # These are not kept for a group.
    _changed: list[quality_pb2.ChangedRow] = field(default_factory=list)
    _index: Any = None

    @classmethod
    def of(cls, message: quality_pb2.Comparison, classes: list[str], **fields: Any) -> Self:
        outputs = len(message.baseline_difference)
        shape = (-1, outputs) if outputs > 1 else (-1,)
        return cls(
            rows=message.rows,
            rejected=(message.rejected_before, message.rejected_after),
            decisions_changed=message.decisions_changed,
            moves={(each.before, each.after): each.rows for each in message.moves},
            mean_absolute_difference=message.mean_absolute_difference,
            largest_difference=message.largest_difference,
            before=Quality.of(message.before, classes),
            after=Quality.of(message.after, classes),
            names=[each.name for each in message.columns],
            mean=np.reshape([list(each.mean) for each in message.columns], shape),
            mean_absolute=np.reshape([list(each.mean_absolute) for each in message.columns], shape),
            baseline_difference=np.squeeze(message.baseline_difference),
            **fields,
        )

    def _caption(self) -> str:
        moves = ", ".join(f"{a} → {b}: {rows:,}" for (a, b), rows in list(self.moves.items())[:6])
        before, after = self.models
        if str(before) == str(after):  # Only their digests tell them apart.
            names = [f"{each} ({each.sha256[:8]})" for each in self.models]
        else:
            names = [str(before), str(after)]
        return (
            f"From {names[0]} to {names[1]}, over {count_of(self.rows, 'row')}: "
            f"{count_of(self.decisions_changed, 'decision')} changed{moves and f' ({moves})'}. "
            f"{self.unit and f'The change in each contribution to the {self.unit}:'}"
        )

    def to_pandas(self) -> "pandas.DataFrame":
        """A line for each column."""
        arrays = by_output("mean", self.mean) | by_output("mean_absolute", self.mean_absolute)
        return frame_of(arrays, self.names)

    def figures(self) -> "pandas.DataFrame":
        """Each version's approval rates, AUC and so on, side by side."""
        return frame_of({"before": self.before.figures(), "after": self.after.figures()})

    def changed(self) -> "pandas.DataFrame":
        """The rows whose decision changed, by their own index, with the columns that did most."""
        rows = self._changed
        columns: dict[str, Any] = {}
        for when in ("before", "after"):
            columns[when] = [getattr(row, when) for row in rows]
            values = np.array([list(getattr(row, f"prediction_{when}")) for row in rows])
            columns |= by_output(
                f"prediction_{when}", values[:, 0] if values.shape[1:] == (1,) else values
            )
        columns["causes"] = [{each.name: each.difference for each in row.causes} for row in rows]
        places = [row.row for row in rows]
        return frame_of(columns, places if self._index is None else self._index[places])
