"""Writes one plain row as a batch, several times as fast as the general path does."""

import itertools
import math
import struct
from typing import Any

import numpy as np

from understory.inputs.tables import column_reader
from understory.libraries import is_a
from understory.v1 import batch_pb2
from understory.v1.models_pb2 import ColumnInfo

INTEGERS = (int, np.int64, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8)
# For each type of cell, its type on the wire and what writes it.
PACKERS: dict[type, Any] = {
    **dict.fromkeys((float, np.float64), (batch_pb2.DATA_TYPE_FLOAT64, struct.Struct("<d").pack)),
    np.float32: (batch_pb2.DATA_TYPE_FLOAT32, struct.Struct("<f").pack),
    **dict.fromkeys((bool, np.bool_), (batch_pb2.DATA_TYPE_BOOL, struct.Struct("<?").pack)),
    **dict.fromkeys(INTEGERS, (batch_pb2.DATA_TYPE_INT64, struct.Struct("<q").pack)),
}
PLAIN_TYPES = {*PACKERS, str, type(None)}
pack_offsets = struct.Struct("<II").pack


def _tells_all(cell: Any, dtype: Any, info: ColumnInfo) -> bool:
    """Whether a cell of one of pandas' own array types means what it would by itself."""
    if (categories := getattr(dtype, "categories", None)) is not None:
        is_one_type = categories.dtype != object or categories.inferred_type == "string"
        return is_one_type and not dtype.ordered and info.kind != ColumnInfo.KIND_CODE
    return dtype.name in ("str", "string") or isinstance(cell, np.generic)


def _cells_of(frame: Any, names: list[str], columns: list[ColumnInfo]) -> list[Any]:
    labels, read = frame.columns.tolist(), column_reader(frame)
    positions = dict(zip(labels, itertools.count(), strict=False))
    if len(positions) < len(labels):
        raise LookupError("a name is repeated")
    cells = []
    for name, info in zip(names, columns, strict=True):
        column = read(positions[name])
        cells.append(cell := column[0])
        if type(column) is not np.ndarray and not _tells_all(cell, column.dtype, info):
            raise LookupError("the column's type has a say")
    return cells


def _write(cells: list[Any], names: list[str], batch: batch_pb2.Batch) -> None:
    batch.rows = 1
    add = batch.columns.add
    for name, cell in zip(names, cells, strict=True):
        if type(cell) is str:
            text, encoded = add(name=name).text, cell.encode()
            text.values, text.offsets = encoded, pack_offsets(0, len(encoded))
        else:
            cell, numbers = math.nan if cell is None else cell, add(name=name).numbers
            numbers.type, pack = PACKERS[type(cell)]
            numbers.values = pack(cell)


def write_one_row(
    rows: Any, names: list[str], columns: list[ColumnInfo], batch: batch_pb2.Batch
) -> tuple[list[Any], Any] | None:
    """Returns the cells and the row's index, or None if the general path must take the rows."""
    try:
        if type(rows) is list and len(rows) == 1:
            rows = rows[0] if type(rows[0]) is dict else None
        if type(rows) is dict and PLAIN_TYPES.issuperset(map(type, rows.values())):
            cells, index = list(map(rows.__getitem__, names)), None
        elif is_a(rows, "pandas", "DataFrame") and len(rows.index) == 1:
            cells, index = _cells_of(rows, names, columns), rows.index
        else:
            return None
        _write(cells, names, batch)
    except (LookupError, struct.error, UnicodeError):
        batch.Clear()
        return None
    return cells, index
