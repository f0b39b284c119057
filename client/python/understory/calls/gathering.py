"""Joins the replies to a bulk call into NumPy arrays that cover all of the caller's rows."""

from typing import Any

import numpy as np

from understory.inputs.cells import Array
from understory.results.common import Counts, Problem
from understory.v1.inference_pb2 import ExplainResponse, RowProblem
from understory.v1.models_pb2 import Model


class Diagnostics:
    """Collects the flagged or rejected cells, and each column's missing and unseen counts."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.counts: dict[str, Counts] = {}

    def add(self, reply: Any, origin: int) -> None:
        for problem in reply.problems:
            kind = RowProblem.Kind.Name(problem.kind).removeprefix("KIND_").lower()
            self.problems.append(Problem(origin + problem.row, problem.column, kind, problem.error))
        for entry in reply.counts:
            missing, unseen = self.counts.get(entry.column, (0, 0))
            self.counts[entry.column] = Counts(missing + entry.missing, unseen + entry.unseen)


class Answers:
    """Holds an array over all rows for each field of ResultBatch, allocated on first use."""

    def __init__(self, info: Model, rows: int, pair_outputs: list[int]) -> None:
        self.rows, self.outputs, self.pair_outputs = rows, info.outputs, pair_outputs
        self.arrays: dict[str, Array] = {}
        self.totals: list[Any] = []
        self.reasons: list[Any] = []
        self.diagnostics = Diagnostics()
        self.first_piece: Any = None  # The first of the replies that cover the latest rows.

    def keep(self, reply: Any, origin: int) -> bool:
        first = origin + reply.rows.first
        rows, batch = slice(first, first + reply.rows.count), reply.batch
        explains = isinstance(reply, ExplainResponse)
        if not explains or reply.outputs.first == 0:
            self.first_piece = reply
            for name in ("margins", "predictions", "baselines", "scores"):
                self._put(batch, name, "<f8", rows)
            for name in ("classes", "ranks"):
                self._put(batch, name, "<u4", rows)
        if explains:
            run = range(reply.outputs.first, reply.outputs.first + reply.outputs.count)
            self._put(batch, "contributions", "<f4", rows, run, self.outputs)
            self._put_pairs(reply, rows)
            if run and run.stop < self.outputs and not batch.reasons:
                return False
        self.diagnostics.add(self.first_piece, origin)
        self.reasons += batch.reasons
        if batch.HasField("totals"):
            self.totals.append(batch.totals)
        return True

    def _put_pairs(self, reply: ExplainResponse, rows: slice) -> None:
        if reply.pair_outputs:
            first = self.pair_outputs.index(reply.pair_outputs[0])
            run = range(first, first + len(reply.pair_outputs))
            kinds = {"interactions": "<f4", "pair_columns": "<u4", "pair_values": "<f4"}
            for name, dtype in kinds.items():
                self._put(reply.batch, name, dtype, rows, run, len(self.pair_outputs))

    def _put(
        self, batch: Any, name: str, dtype: str, rows: slice, run: range = range(1), runs: int = 1
    ) -> None:
        """Copies a field into [rows, run] of its array, whose middle axis has `runs` outputs."""
        if buffer := getattr(batch, name):
            values = np.frombuffer(buffer, dtype).reshape(rows.stop - rows.start, len(run), -1)
            if name not in self.arrays:
                self.arrays[name] = np.empty((self.rows, runs, values.shape[2]), dtype)
            self.arrays[name][rows, run.start : run.stop] = values

    def get(self, name: str, *shape: int) -> Array:
        """Returns a field as [row, *shape]. It is empty if no reply had that field."""
        return self.arrays.get(name, np.empty(0)).reshape(self.rows, *shape)

    def total(self, name: str, dtype: str, *shape: int) -> Array:
        groups = sum(len(totals.weights) for totals in self.totals) // 8
        buffer = bytearray().join(getattr(totals, name) for totals in self.totals)
        return np.frombuffer(buffer, dtype).reshape(groups, *shape)
