"""Reads the sample rows to learn each column's type, and builds new rows in the same form."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.graph import Column
from understory.inputs.batches import match_columns
from understory.inputs.cells import Array
from understory.inputs.files import files_in
from understory.inputs.tables import column_name, read_frame, table_of
from understory.libraries import is_a, need
from understory.v1.models_pb2 import ColumnInfo

MOST_ROWS = 4000
MOST_CELLS = 2_000_000


def is_sparse(data: object) -> bool:
    return is_a(data, "scipy.sparse", "spmatrix", "sparray")


def to_dense(data: Any, absent: float = 0) -> Array:
    """A sparse matrix as floats."""
    entries = data.tocoo()
    entries.sum_duplicates()
    dense = np.full(data.shape, absent, np.result_type(data.dtype, np.float32))
    dense[entries.row, entries.col] = entries.data
    return dense


def in_memory(rows: Any) -> Any:
    """The rows as something that models take: a DataFrame, an array or a sparse matrix."""
    if isinstance(rows, pd.DataFrame | np.ndarray) or is_a(rows, "polars", "DataFrame"):
        return rows
    if is_sparse(rows):
        return rows.tocsr()
    if (files := files_in(rows)) is not None:
        return read_frame(files)
    if is_a(rows, "pyarrow", "Table", "RecordBatch"):
        return rows.to_pandas()
    table = table_of(rows)
    columns = {label: table.cells(i).to_numpy() for i, label in enumerate(table.labels)}
    frame = pd.DataFrame(columns)
    return frame.to_numpy() if isinstance(table.labels, range) else frame


def rows_at(rows: Any, positions: Any) -> Any:
    """Picks rows of in_memory's result by a slice or an array of positions."""
    return getattr(rows, "iloc", rows)[positions]


def columns_at(rows: Any, positions: Sequence[int]) -> Any:
    return getattr(rows, "iloc", rows)[:, positions]


def draw(rows: Any, count: int) -> Any:
    """Samples at most `count` rows of in_memory's result, in order and with a fixed seed."""
    if rows.shape[0] <= count:
        return rows
    chosen = np.sort(np.random.default_rng(0).choice(rows.shape[0], count, replace=False))
    return rows_at(rows, chosen)


def codes_among(known: Iterable[Any], cells: Iterable[Any]) -> Array:
    """Each cell's position, or -1. Unlike pandas, it never rounds an integer to compare it."""
    codes = {category: code for code, category in enumerate(known)}
    return np.array([codes.get(cell, -1) for cell in cells], int)


def cells_in(frame: pd.DataFrame) -> Array:
    """Returns the frame as an object array [row, column], with None for missing."""
    # Through floats, a column of categories with gaps would lose the last digits of its integers.
    columns = [
        np.append(cells.cat.categories.to_numpy(object), [None])[cells.cat.codes]
        if isinstance(cells.dtype, pd.CategoricalDtype)
        else cells.to_numpy(object)
        for _, cells in frame.items()
    ]
    cells = np.stack(columns, axis=1)
    cells[pd.isna(cells)] = None
    return cells


def _column_of(name: str, cells: "pd.Series[Any]") -> Column:
    dtype = cells.dtype
    values = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else cells
    is_text = pd.api.types.infer_dtype(values, skipna=True) in ("string", "mixed", "mixed-integer")
    column = Column(name, dtype, is_text, null_was_seen=bool(cells.isna().any()))
    column.seen = [each for each in pd.unique(values) if isinstance(each, str)] if is_text else []
    if is_text and not column.null_was_seen and (cells == "").any():
        column.null = ""
    elif pd.api.types.is_object_dtype(dtype) and column.null_was_seen:
        nulls = cells[cells.isna()].tolist()
        kinds = list(map(type, nulls))
        column.null = nulls[kinds.index(max(dict.fromkeys(kinds), key=kinds.count))]
    elif isinstance(dtype, pd.StringDtype):
        column.null = dtype.na_value
    return column


def _typed(column: Column, cells: Array, narrowest: type) -> Any:
    """The cells in the column's dtype or, if that cannot hold them, one that computes alike.

    Small integers compute in the narrowest floats beside them.
    """
    cells = np.where(pd.isna(cells), "", cells) if column.null_is_empty_text else cells
    dtype, missing = column.dtype, pd.isna(cells)
    if isinstance(dtype, pd.CategoricalDtype):
        new = [each for each in dict.fromkeys(cells[~missing]) if each not in dtype.categories]
        known = dtype.categories if column.closed or not new else [*dtype.categories, *new]
        return pd.Categorical.from_codes(codes_among(known, cells), pd.Index(known), dtype.ordered)
    if pd.api.types.is_object_dtype(dtype):
        return pd.Series(np.where(missing, column.null, cells), dtype=object)
    if dtype.kind in "biu":
        whole = all(cell == int(cell) for cell in cells[~missing])
        if whole and not (isinstance(dtype, np.dtype | pd.SparseDtype) and missing.any()):
            try:
                typed = pd.Series(cells).astype(dtype)
                if (typed.to_numpy(object)[~missing] == cells[~missing]).all():
                    return typed
            except (OverflowError, TypeError, ValueError):
                pass  # Out of the dtype's range.
        if column.categories and any(abs(cell) > 2**53 for cell in cells[~missing]):
            return pd.Series(np.where(missing, math.nan, cells), dtype=object)
        plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        dtype = np.result_type(plain, narrowest)
    if isinstance(dtype, pd.SparseDtype):  # From objects, a zero could be stored and not left out.
        return pd.Series(cells).astype(dtype.subtype).astype(dtype)
    return pd.Series(cells, dtype=object).astype(dtype)


def _as_pandas(rows: Any, absent: float) -> pd.DataFrame:
    if is_a(rows, "polars", "DataFrame"):
        return pd.DataFrame(rows.to_pandas())
    if is_sparse(rows):
        return pd.DataFrame(to_dense(rows, absent))
    if isinstance(rows, pd.DataFrame):
        return rows
    return pd.DataFrame(rows, dtype=object if rows.dtype.kind in "OU" else None)


def _form_of(rows: Any, named: bool) -> str:
    if is_a(rows, "polars", "DataFrame"):
        return "polars"
    if named or isinstance(rows, pd.DataFrame):
        return "pandas"
    return "sparse" if is_sparse(rows) else "array"


@dataclass
class Sample:
    """The sample rows. Throughout, `cells` is an object array [row, column]; None is missing."""

    columns: list[Column]
    cells: Array  # Of at most MOST_ROWS of the rows.
    labels: "pd.Index[Any]"  # As the original knows the columns.
    form: str  # "pandas", "polars", "array" or "sparse".
    # Yields all of the rows in chunks of a given size, each in the caller's form and as cells.
    pieces: Callable[[int], Iterator[tuple[Any, Array]]]

    @staticmethod
    def read(rows: Any, names: Sequence[str] | None, absent: float = 0) -> "Sample":
        """Takes only the named columns, if names are known. `absent` is for sparse rows."""
        rows = in_memory(rows)
        if len(rows.shape) != 2 or 0 in rows.shape:
            raise ExportError(f"the sample has the shape {rows.shape}; give a table with some rows")
        form = _form_of(rows, names is not None)

        def framed(some: Any) -> pd.DataFrame:
            frame = _as_pandas(some, absent)
            return frame if names is None else select(frame, names)

        def pieces(size: int) -> Iterator[tuple[Any, Array]]:
            for start in range(0, rows.shape[0], size):
                some = rows_at(rows, slice(start, start + size))
                frame = framed(some)
                some = some.select(frame.columns) if form == "polars" else some
                yield frame if form == "pandas" else some, cells_in(frame)

        count = int(np.clip(MOST_CELLS // rows.shape[1], 8, MOST_ROWS))
        frame = framed(draw(rows, count) if is_sparse(rows) else rows)
        columns = _columns_of(frame, names)
        for column in columns:
            if form == "polars" and column.is_text and not column.null_is_empty_text:
                column.null = None
        return Sample(columns, cells_in(draw(frame, count)), frame.columns, form, pieces)

    @property
    def positional(self) -> bool:
        return all(column.name == f"f{i}" for i, column in enumerate(self.columns))

    @property
    def float_dtype(self) -> str | None:
        """NumPy's float32 or float64, if all of the columns have the same one."""
        dtypes = {str(column.dtype) for column in self.columns}
        return dtypes.pop() if dtypes in ({"float32"}, {"float64"}) else None

    def by_name(self, cells: Array) -> dict[str, Array]:
        return {column.name: cells[:, i] for i, column in enumerate(self.columns)}

    def input(self, cells: Array) -> Any:
        """The rows as the original takes them."""
        if self.form == "array" and self.float_dtype:
            return cells.astype(self.float_dtype)  # Much faster for a wide model.
        narrowest = np.float32 if any(column.float32 for column in self.columns) else np.float64
        typed = [_typed(column, cells[:, i], narrowest) for i, column in enumerate(self.columns)]
        frame = pd.DataFrame(dict(enumerate(typed))).set_axis(self.labels, axis=1)
        if self.form == "polars":
            return need("polars", "A Polars sample").from_pandas(frame)
        if self.form == "sparse":
            return need("scipy.sparse", "A sparse sample").csr_matrix(frame.to_numpy())
        return frame if self.form == "pandas" else frame.to_numpy(copy=True)


def _columns_of(frame: pd.DataFrame, known: Sequence[str] | None) -> list[Column]:
    """Describes the columns. Text labels win over `known`, where LightGBM has replaced spaces."""
    named = table_of(frame).is_named
    known = known or [column_name(each) if named else f"f{each}" for each in frame.columns]
    names = [a if isinstance(a, str) else b for a, b in zip(frame.columns, known, strict=False)]
    if len(set(names)) < frame.shape[1]:
        raise ExportError("the sample has two columns of one name")
    return [_column_of(name, frame.iloc[:, i]) for i, name in enumerate(names)]


def select(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns in that order. A frame without names is given them."""
    chosen = frame.iloc[:, positions_of(frame, names)]
    return chosen if table_of(frame).is_named else chosen.set_axis(list(names), axis=1)


def positions_of(rows: Any, names: Sequence[str]) -> list[int]:
    matches = match_columns(table_of(rows), [ColumnInfo(name=name) for name in names])
    return [match.position for match in matches]
