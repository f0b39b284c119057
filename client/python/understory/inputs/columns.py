"""Converts one column of pandas, Polars, Arrow or any other library to Cells."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from understory.errors import InvalidArgumentError
from understory.inputs.arrays import from_list, from_numpy, seconds_of
from understory.inputs.cells import Cells, Lent, Numbers, Text
from understory.inputs.devices import is_foreign, to_host
from understory.libraries import is_a

# Up to this many texts are quicker to read one by one than through Arrow's kernels.
FEW_TEXTS = 64
CELL_TYPES = (str, bytes, int, float, np.generic)


def is_column(value: object) -> bool:
    if value is None or isinstance(value, CELL_TYPES):
        return False
    return isinstance(value, Sequence | Lent) or hasattr(value, "__array__") or is_foreign(value)


def cells_of(column: Any) -> Cells:
    if isinstance(column, Numbers | Text):
        return column
    if isinstance(column, list):
        return from_list(column)
    if type(column) is np.ndarray and column.ndim == 1:
        return from_numpy(column)
    if is_a(column, "pandas", "Series", "Index"):
        return _from_pandas(column.array)
    if is_a(column, "pandas.api.extensions", "ExtensionArray"):
        return _from_pandas(column)
    if is_a(column, "polars", "Series"):
        return _from_polars(column)
    if is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(column)
    if is_a(column, "cudf", "Series"):
        return _from_arrow(column.to_arrow())
    if isinstance(column, Sequence):
        return from_list(column)
    array = to_host(column) if is_foreign(column) else np.asanyarray(column)
    if array.ndim != 1:
        raise InvalidArgumentError(f"its shape is {array.shape}, but a column has one dimension")
    return from_numpy(array)


def _unsupported(kind: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"its type is {kind}; convert it to numbers, text or dates")


def _in_zone(cells: Any, zone: object) -> Cells:
    return replace(cells, zoned=str(zone) not in ("None", "UTC", "+00:00"))  # type: ignore[no-any-return]


def _from_pandas(array: Any) -> Cells:
    if is_a(array, "pandas", "Categorical"):
        return cells_of(array.categories).take(array.codes, array.ordered)
    if is_a(array, "pandas.arrays", "ArrowExtensionArray"):
        return _from_arrow(array.__arrow_array__())
    if is_a(array, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        dtype = array.dtype.numpy_dtype
        return Numbers(array.to_numpy(dtype, na_value=dtype.type(0)), ~array.isna())
    if getattr(array, "tz", None) is not None:
        return _in_zone(from_numpy(np.asarray(array.tz_convert(None))), array.tz)
    return from_numpy(np.asarray(array))


def _from_arrow(array: Any) -> Cells:
    arrow = sys.modules["pyarrow"]
    kind, types = array.type, arrow.types
    is_text = str(kind) in ("string", "large_string", "string_view")
    if is_text and 0 < len(array) <= FEW_TEXTS:
        with contextlib.suppress(UnicodeError):
            return from_list(array.to_pylist())
    if is_text or str(kind) in ("binary", "large_binary", "binary_view"):
        try:
            array = array.cast(arrow.large_string())
        except arrow.ArrowInvalid as error:
            raise InvalidArgumentError(f"its text is not UTF-8: {error}") from None
    if isinstance(array, arrow.ChunkedArray):
        array = array.combine_chunks()
    if types.is_dictionary(kind):
        codes = array.indices.cast(arrow.int64()).fill_null(-1).to_numpy()
        return _from_arrow(array.dictionary).take(codes, kind.ordered)
    if types.is_large_string(array.type):
        return _arrow_text(array.dictionary_encode())
    if types.is_timestamp(kind) or types.is_date(kind):
        seconds = seconds_of(array.to_numpy(zero_copy_only=False))
        return _in_zone(Numbers(seconds, dates=True), getattr(kind, "tz", None))
    if types.is_decimal(kind) and kind.scale == 0:  # It may hold categories, which must be exact.
        with contextlib.suppress(arrow.ArrowInvalid):
            return _from_arrow(array.cast(arrow.int64()))
    if types.is_decimal(kind):  # Arrow's direct cast does not always give the nearest float.
        array = array.cast(arrow.large_string()).cast(arrow.float64())
    elif types.is_null(kind) or types.is_float16(kind):
        array = array.cast(arrow.float32())
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        raise _unsupported(kind)
    if array.null_count == 0:
        return Numbers(array.to_numpy(zero_copy_only=False))
    filled = array.fill_null(False if types.is_boolean(kind) else 0)
    present = array.is_valid().to_numpy(zero_copy_only=False)
    return Numbers(filled.to_numpy(zero_copy_only=False), present)


def _arrow_text(encoded: Any) -> Text:
    strings = encoded.dictionary
    indices = encoded.indices.fill_null(-1).to_numpy()
    if len(strings) == 0:
        return Text.of([], indices)
    _, offsets, values = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return Text(values.slice(0, offsets[-1]).to_pybytes(), offsets, indices)


def _from_polars(series: Any) -> Cells:
    polars = sys.modules["polars"]
    kind = series.dtype
    if kind in (polars.String, polars.Categorical, polars.Enum):
        series = series.cast(polars.String)
        strings = series.drop_nulls().unique(maintain_order=True)
        order = from_list(kind.categories.to_list()) if kind == polars.Enum else None
        codes = series.cast(polars.Enum(strings)).to_physical().cast(polars.Int32).fill_null(-1)
        return replace(Text.of(strings.to_list(), codes.to_numpy()), order=order)
    if kind == polars.Decimal:
        series = series.cast(polars.String).cast(polars.Float64)
    elif kind == polars.Null:
        series = series.cast(polars.Float64)
    elif kind == polars.Boolean or kind.is_integer():
        if str(kind).endswith("128"):
            return cells_of(series.to_list())
        present = series.is_not_null().to_numpy()
        return Numbers(series.fill_null(strategy="zero").to_numpy(), present)
    elif kind.is_nested():
        raise _unsupported(kind)
    elif kind == polars.Datetime:
        return _in_zone(from_numpy(series.to_numpy()), kind.time_zone)
    return from_numpy(series.to_numpy())
