"""Answers as a table of one line for each row, with the columns of the command line's CSV.

A column is a NumPy array, in which NaN is missing, or Text. Nothing here loops over rows.
"""

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from understory.inputs.cells import Array, Text
from understory.libraries import need

if TYPE_CHECKING:
    import pyarrow

Columns = dict[str, Array | Text]


def words(dictionary: Sequence[str], indices: Array) -> Text:
    """Each row's entry in a short list. One that is empty, or at -1, is missing."""
    kept = np.array([*(i if word else -1 for i, word in enumerate(dictionary)), -1], np.int32)
    return Text.of(dictionary, kept[indices])


def texts_at(rows: int, texts: dict[int, str]) -> Text:
    """A column that is missing in all but a few rows."""
    indices = np.full(rows, -1, np.int32)
    indices[list(texts)] = np.arange(len(texts))
    return Text.of(list(texts.values()), indices)


def by_output(name: str, array: Array) -> Columns:
    """Splits [row, output], where there are several outputs."""
    if array.ndim == 1:
        return {name: array}
    return {f"{name}[{output}]": array[:, output] for output in range(array.shape[1])}


def _array(column: Array | Text) -> Any:
    arrow = need("pyarrow", "An Arrow table")
    if not isinstance(column, Text):
        return arrow.array(column, from_pandas=True)
    buffers = map(arrow.py_buffer, (np.asarray(column.offsets, np.int64), column.values))
    strings = arrow.LargeStringArray.from_buffers(len(column.offsets) - 1, *buffers)
    return strings.take(arrow.array(column.indices, mask=column.indices < 0)).cast(arrow.string())


def arrow_table(columns: Columns, metadata: dict[str, str] | None = None) -> "pyarrow.Table":
    arrays = {name: _array(column) for name, column in columns.items()}
    return need("pyarrow", "An Arrow table").table(arrays, metadata=metadata)


def for_pandas(column: Array | Text) -> Any:
    """Arrow makes pandas' text several times as fast, where it is installed."""
    if not isinstance(column, Text):
        return column
    return (
        _array(column).to_pandas().array
        if importlib.util.find_spec("pyarrow")
        else column.to_numpy()
    )
