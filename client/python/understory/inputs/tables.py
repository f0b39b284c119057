"""Wraps every supported kind of table in one interface, which converts columns only on demand."""

import importlib.util
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from understory.errors import InvalidArgumentError
from understory.inputs.arrays import from_numpy, is_masked
from understory.inputs.cells import Array, Cells, Lent, Numbers, Part, Sparse
from understory.inputs.columns import cells_of, is_column
from understory.inputs.devices import is_foreign, to_host
from understory.inputs.files import (
    ColumnarFile,
    Files,
    files_in,
    given_paths,
    is_columnar,
    list_files,
)
from understory.libraries import is_a, need

PARQUET_ROWS = 1 << 16


@dataclass
class Table:
    """The caller's rows, whatever their library."""

    rows: int
    labels: Sequence[Any]  # Each column's name, or its position if it has none.
    fetch: Callable[[int], Any]  # Gives a column in its library's own form.
    index: Any = None  # pandas' row labels.
    matrix: Part | None = None  # All of the columns at once, if they share a buffer.
    ordered: bool = True  # Whether its columns may match by position.
    stream: Callable[[list[int]], Iterator["Table"]] | None = None  # Reads some columns in runs.

    @property
    def is_named(self) -> bool:
        """Labels that count from 0 are what a library gives to columns without names."""
        return list(self.labels) != list(range(len(self.labels)))

    def cells(self, position: int) -> Cells:
        part = self.part(position)
        return part.on_host() if isinstance(part, Lent) else part

    def part(self, position: int) -> Cells | Lent:
        try:
            column = self.fetch(position)
            return column if isinstance(column, Lent) else cells_of(column)
        except InvalidArgumentError as error:
            name = column_name(self.labels[position]) if self.is_named else None
            where = f"column {position + 1}" if name is None else f'column "{name}"'
            located = InvalidArgumentError(f"{where}: {error}")
            raise located.at(error.kind or "unreadable", error.row, name) from None


def column_name(label: Any) -> str:
    """The levels of a label are joined by spaces, as XGBoost joins them."""
    return " ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def column_reader(frame: Any) -> Callable[[int], Any]:
    """Gives a frame's columns as arrays. pandas' private way takes 1 µs, and its public one 30."""
    return getattr(frame, "_get_column_array", lambda i: frame.iloc[:, i].array)


def table_of(rows: Any) -> Table:
    if type(rows) is np.ndarray:
        return _from_array(rows)
    if isinstance(rows, dict):
        return _from_mapping(rows)
    if is_a(rows, "pandas", "DataFrame"):
        return Table(len(rows), rows.columns.tolist(), column_reader(rows), rows.index)
    if isinstance(rows, Table):
        return rows
    if is_a(rows, "cudf", "DataFrame"):
        names = rows.columns.tolist()
        return Table(len(rows), names, lambda i: rows.iloc[:, i], rows.index.to_pandas())
    if is_a(rows, "polars", "LazyFrame"):
        rows = rows.collect()
    if is_a(rows, "polars", "DataFrame"):
        return Table(rows.height, rows.columns, rows.to_series)
    if is_a(rows, "pyarrow", "Table", "RecordBatch"):
        return Table(rows.num_rows, rows.schema.names, rows.column)
    if is_a(rows, "scipy.sparse", "spmatrix", "sparray"):
        return _from_sparse(rows)
    if (files := files_in(rows)) is not None:
        return _from_files(files)
    if isinstance(rows, Mapping):
        return _from_mapping(rows)
    if isinstance(rows, Sequence) and not isinstance(rows, bytes):
        return _from_list(rows)
    if hasattr(rows, "to_table"):  # Features.
        return table_of(rows.to_table())
    if is_column(rows):
        return _from_array(to_host(rows) if is_foreign(rows) else np.asanyarray(rows))
    raise InvalidArgumentError(
        f"rows cannot be a {type(rows).__name__}; pass a table of pandas, Polars or Arrow, an "
        "array, a sparse matrix, a list of dicts or the path of a file"
    )


def check_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InvalidArgumentError(
            f"the rows have the shape {shape}, but need two dimensions; "
            "for one row, use array[None] or frame.iloc[[i]]"
        )


def _from_array(array: Array) -> Table:
    if (names := array.dtype.names) and array.ndim == 1:
        return Table(len(array), names, lambda i: array[names[i]])
    check_matrix(array.shape)
    plain = array if is_masked(array) else np.asarray(array)
    matrix = from_numpy(plain) if plain.dtype.kind in "biuf" else None
    return Table(len(plain), range(plain.shape[1]), lambda i: plain[:, i], matrix=matrix)


def _from_sparse(matrix: Any) -> Table:
    check_matrix(matrix.shape)
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    entries = from_numpy(rows.data)
    assert isinstance(entries, Numbers)
    count, width = rows.shape
    part = Sparse(rows.indptr, rows.indices, entries, width)
    return Table(count, range(width), lambda i: rows[:, [i]].toarray()[:, 0], matrix=part)


def _from_mapping(mapping: Mapping[Any, Any]) -> Table:
    """Reads a dict of columns, or a dict of cells as one row."""
    names = list(mapping)
    if not any(map(is_column, mapping.values())):
        return Table(1, names, lambda i: [mapping[names[i]]], ordered=False)
    columns = [
        to_host(column) if is_foreign(column) and not hasattr(column, "__len__") else column
        for column in mapping.values()
    ]
    sizes = [len(column) if is_column(column) else 1 for column in columns]
    for name, column, size in zip(names, columns, sizes, strict=True):
        if size != max(sizes) or not is_column(column):
            raise InvalidArgumentError(
                f'column "{name}" must be a list or array of {max(sizes)} cells, as the longest is'
            )
    return Table(sizes[0], names, columns.__getitem__)


def _from_list(rows: Sequence[Any]) -> Table:
    kinds = set(map(type, rows))
    if all(issubclass(kind, Mapping) for kind in kinds):
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        return Table(len(rows), names, lambda i: _values_at(rows, names[i]), ordered=False)
    if not all(map(is_column, rows)) or len(set(map(len, rows))) != 1:
        raise InvalidArgumentError("a list of rows must hold dicts, or lists that are equally long")
    return Table(len(rows), range(len(rows[0])), lambda i: _values_at(rows, i))


def _values_at(rows: Sequence[Any], key: object) -> list[Any]:
    if isinstance(rows[0], Mapping):
        has_key = list(map(operator.contains, rows, itertools.repeat(key)))
        if not all(has_key):
            row = has_key.index(False)
            message = f"row {row + 1} lacks it; give None if it is missing"
            raise InvalidArgumentError(message).at("absent", row)
    return list(map(operator.itemgetter(key), rows))


def _columnar(files: Files) -> list[ColumnarFile]:
    paths = list_files(files)
    for path in paths:
        if not is_columnar(path):
            raise InvalidArgumentError(
                f"{path} is not Parquet or Arrow, and text files are read only to be scored; "
                "read it with pandas"
            )
    return list(map(ColumnarFile, paths))


def _runs(parts: list[ColumnarFile], names: list[str]) -> Iterator[Any]:
    return (rows for part in parts for rows in part.read(names, PARQUET_ROWS))


def _whole(parts: list[ColumnarFile], names: list[str]) -> Any:
    """Those columns of all the files as one Arrow table, with the first file's pandas metadata."""
    arrow = need("pyarrow", "Reading Parquet or Arrow")
    table = arrow.concat_tables(_runs(parts, names), promote_options="permissive")
    return table.replace_schema_metadata(parts[0].schema.metadata)


def read_frame(files: Files) -> Any:
    """Reads Parquet or Arrow files into one pandas DataFrame, with the dtypes that were saved."""
    parts, paths = _columnar(files), given_paths(files)
    if len(paths) == 1 and all(part.is_parquet for part in parts):
        # pandas gives a folder's partition columns the types that a model will have trained on.
        return need("pandas", "A DataFrame").read_parquet(paths[0])
    return _whole(parts, [*parts[0].names, *parts[0].partitions]).to_pandas()


def _from_files(files: Files) -> Table:
    parts = _columnar(files)
    names = [*parts[0].names, *parts[0].partitions]

    def stream(positions: list[int]) -> Iterator[Table]:
        return map(table_of, _runs(parts, [names[i] for i in positions]))

    index = None
    if (saved := parts[0].index_names) and importlib.util.find_spec("pandas"):
        index = _whole(parts, saved).to_pandas().index
    rows = sum(part.count_rows() for part in parts)
    return Table(rows, names, lambda i: _whole(parts, [names[i]])[0], index, stream=stream)
