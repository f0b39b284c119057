"""Joins the replies to a bulk call into NumPy arrays that cover all of the caller's rows."""

from typing import Any

import numpy as np

from understory.errors import FailedPreconditionError
from understory.inputs.cells import Array
from understory.results.common import Counts, Problem, word_of
from understory.v1.inference_pb2 import ExplainResponse, RowProblem

# The fields of ResultBatch that are arrays, with their types.
BY_ROW = dict.fromkeys(["margins", "predictions", "baselines", "scores", "feature_values"], "<f8")
BY_ROW |= {"classes": "<i4", "ranks": "<u4"}
BY_PAIR_OUTPUT = {"interactions": "<f4", "pair_columns": "<i4", "pair_values": "<f4"}
ARRAYS = {
    name: np.dtype(text)
    for name, text in (BY_ROW | BY_PAIR_OUTPUT | {"contributions": "<f4"}).items()
}


def outputs_last(array: Array, outputs: int) -> Array:
    """From [row, output, ...] to [row, ..., output], without that axis if there is one output."""
    return array[:, 0] if outputs == 1 else array.transpose(0, *range(2, array.ndim), 1)


def problems_and_counts(reply: Any, origin: int) -> tuple[list[Problem], dict[str, Counts]]:
    problems, counts = [], {}
    for each in reply.problems[:]:
        kind = word_of(RowProblem.Kind, each.kind)
        problems.append(Problem(origin + each.row, each.column, kind, each.error))
    for each in reply.counts[:]:
        counts[each.column] = Counts(each.missing, each.unseen)
    return problems, counts


def reason_table_of(reply: Any) -> Any:
    if not reply.batch.HasField("reason_table"):
        raise FailedPreconditionError(
            "the server is too old to give this client reasons; upgrade it"
        )
    return reply.batch.reason_table


class Diagnostics:
    """Collects the flagged or rejected cells, and each column's missing and unseen counts."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.counts: dict[str, Counts] = {}

    def add(self, reply: Any, origin: int) -> None:
        problems, counts = problems_and_counts(reply, origin)
        self.problems += problems
        for column, more in counts.items():
            missing, unseen = self.counts.get(column, (0, 0))
            self.counts[column] = Counts(missing + more.missing, unseen + more.unseen)


class Answers:
    """Holds an array over all rows for each field of ResultBatch, allocated on first use."""

    def __init__(self, outputs: int, rows: int, pair_outputs: list[int]) -> None:
        self.rows, self.outputs, self.pair_outputs = rows, outputs, pair_outputs
        self.arrays: dict[str, Array] = {}
        self.totals: list[Any] = []
        self.reasons: list[Any] = []
        self.diagnostics = Diagnostics()
        self.first_piece: Any = None  # The first of the replies that cover the latest rows.

    def keep(self, reply: Any, origin: int) -> bool:
        # A row that is too large for one reply comes in several, each with a run of its outputs.
        run = reply.outputs if isinstance(reply, ExplainResponse) else None
        is_cut = run is not None and 0 < run.count < self.outputs
        is_whole = not is_cut and reply.rows.count == self.rows
        if run is None or run.first == 0:
            self.first_piece = reply
        for field, value in reply.batch.ListFields():
            name = field.name
            if is_whole and name in ARRAYS:
                self.arrays[name] = np.frombuffer(bytearray(value), ARRAYS[name])
            elif name in ARRAYS:
                self._put(reply, origin, name, np.frombuffer(value, ARRAYS[name]))
            elif name in ("reasons", "reason_table"):
                self.reasons.append(reason_table_of(reply))
            elif name == "totals":
                self.totals.append(value)
        if run is not None and is_cut and run.first + run.count < self.outputs:
            return False
        self.diagnostics.add(self.first_piece, origin)
        return True

    def _put(self, reply: Any, origin: int, name: str, values: Array) -> None:
        """Copies a reply's part of an array, whose axes are rows, outputs and all the rest."""
        start, count, outputs = 0, 1, 1
        if name == "contributions":
            start, count, outputs = reply.outputs.first, reply.outputs.count, self.outputs
        elif name in BY_PAIR_OUTPUT:
            start = self.pair_outputs.index(reply.pair_outputs[0])
            count, outputs = len(reply.pair_outputs), len(self.pair_outputs)
        values, first = values.reshape(reply.rows.count, count, -1), origin + reply.rows.first
        if name not in self.arrays:
            self.arrays[name] = np.empty((self.rows, outputs, values.shape[2]), values.dtype)
        self.arrays[name][first : first + len(values), start : start + count] = values

    def get(self, name: str, *shape: int) -> Array:
        """Returns a field as [row, *shape]. It is empty if no reply had that field."""
        if name not in self.arrays:
            return np.empty(0, ARRAYS[name]).reshape(self.rows, *shape)
        return self.arrays[name].reshape(self.rows, *shape)

    def by_output(self, name: str, *shape: int) -> Array:
        """The same as [row, *shape, output], without the last axis if there is one output."""
        if self.outputs == 1:
            return self.get(name, *shape)
        return outputs_last(self.get(name, self.outputs, *shape), self.outputs)

    def total(self, name: str, dtype: str, *shape: int) -> Array:
        groups = sum(len(totals.weights) for totals in self.totals) // 8
        buffer = bytearray().join(getattr(totals, name) for totals in self.totals)
        return np.frombuffer(buffer, dtype).reshape(groups, *shape)
