"""Repeats a call with a fraction of the Python, which otherwise outweighs the kernels on few rows.

The first call takes the general path, and leaves its request and its result as patterns. Later ones
fill those in, if they bring one plain row or a small matrix of floats. Any other rows take the
general path, which has the conversions and the messages for them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from understory.calls.call import serialize
from understory.calls.gathering import problems_and_counts, reason_table_of
from understory.inputs import batches
from understory.inputs.cells import Array, Numbers, on_wire
from understory.inputs.one_row import write_one_row
from understory.results.plots import PlotData
from understory.results.reason_table import ReasonTable
from understory.v1 import batch_pb2
from understory.v1.models_pb2 import ColumnInfo

# The options that a shortcut can stand for, and those that do not reach the request.
PATTERNED = {"method", "unit", "grouping", "reproducible", "count", "outcome", "direction"}
UNSENT = {"timeout", "metadata"}
MOST_SHORTCUTS = 16  # For each version.

# From each of a result's arrays to its field of ResultBatch.
ARRAYS = {
    "margin": "margins",
    "prediction": "predictions",
    "class_index": "classes",
    "score": "scores",
    "baseline": "baselines",
    "contributions": "contributions",
}
OF_THE_ROW = ("index", "problems", "counts", "_reasons", "_plot_data")
LISTS = ("classes", "names", "pair_outputs")  # Each result has its own, in case it is changed.
FLOATS = (np.dtype("<f4"), np.dtype("<f8"))


def key_of(kind: type, options: Mapping[str, Any]) -> object:
    """Calls with equal keys can share a shortcut. None if there can be none."""
    key: list[object] = [kind]
    for name, value in options.items():
        if name in PATTERNED and type(value) in (str, int, bool):
            key += name, value, type(value)
        elif name not in UNSENT:
            return None
    return tuple(key)


class Shortcut:
    """A request and a result with their rows taken out, to be filled in for other rows."""

    def __init__(
        self, method: str, request: Any, result: Any, columns: list[ColumnInfo], valued: list[str]
    ) -> None:
        """`request` got `result`. `valued` names the features whose values came with it."""
        request.ClearField("batch")
        self.method, self._request, self._kind = method, request, type(result)
        self._columns, self._valued = columns, valued
        self._names = [column.name for column in columns]
        self._plotted = result._plot_data.columns if hasattr(result, "_plot_data") else None
        own = vars(result)
        self._lists = [name for name in LISTS if name in own]
        self._fields: dict[str, Any] = own | {name: own[name].copy() for name in self._lists}
        self._fields |= dict.fromkeys(own.keys() & {*ARRAYS, *OF_THE_ROW})
        self._arrays = [
            (name, field, array.shape[1:], array.dtype, (array[0].nbytes, *array.strides[1:]))
            for name, field in ARRAYS.items()
            if (array := getattr(result, name, None)) is not None
        ]
        self._head: tuple[bytes, object, object] = b"", None, None  # Of the latest matrix.

    def request(self, rows: Any) -> tuple[bytes, list[Any], Any] | None:
        """Returns its bytes, a copy of the cells and the rows' index; None if it cannot be used."""
        if type(rows) is np.ndarray:
            return self._of_matrix(rows)
        request = type(self._request)()
        request.CopyFrom(self._request)
        written = write_one_row(rows, self._names, self._columns, request.batch)
        return None if written is None else (serialize(request), *written)

    def _of_matrix(self, rows: Array) -> tuple[bytes, list[Any], None] | None:
        head, shape, dtype = self._head  # The bytes of its request, up to those of its cells.
        if rows.shape != shape or rows.dtype != dtype:
            is_small = 0 < rows.nbytes <= batches.USUAL_BYTES
            if rows.shape[1:] != (len(self._names),) or rows.dtype not in FLOATS or not is_small:
                return None
            cells = batch_pb2.Numbers(type=on_wire(rows.dtype)[0], values=bytes(rows.nbytes))
            batch = {"rows": len(rows), "blocks": [{"width": rows.shape[1], "dense": cells}]}
            # Two messages end to end are one, and fields are written in the order of their numbers.
            messages = self._request, type(self._request)(batch=batch)
            head = b"".join(map(serialize, messages))[: -rows.nbytes]
            self._head = head, rows.shape, rows.dtype
        return head + rows.tobytes(), [Numbers(rows.copy())], None

    def result(self, reply: Any, cells: list[Any], index: Any) -> Any:
        result: Any = object.__new__(self._kind)
        fields, batch, rows = result.__dict__, reply.batch, (reply.rows.count,)
        fields.update(self._fields, index=index)
        fields["problems"], fields["counts"] = problems_and_counts(reply, 0)
        for name in self._lists:
            fields[name] = fields[name].copy()
        for name, field, shape, dtype, strides in self._arrays:
            buffer = bytearray(getattr(batch, field))
            fields[name] = np.ndarray(rows + shape, dtype, buffer, 0, strides)
        if self._plotted is not None:
            derived = {}
            if self._valued and batch.feature_values:  # An older server sends none.
                values = np.frombuffer(batch.feature_values, "<f8").reshape(*rows, -1).T
                derived = dict(zip(self._valued, values, strict=True))
            fields["_plot_data"] = PlotData(self._plotted, [cells], derived)
        elif "_reasons" in fields:
            table = reason_table_of(reply)
            fields["_reasons"] = ReasonTable([table], table.count, *rows)
        return result
