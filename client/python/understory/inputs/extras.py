"""Reads what goes with each row besides its cells: base margins, weights, labels and so on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from understory.errors import InvalidArgumentError
from understory.inputs.cells import Array, Cells, Lent, Numbers, as_bytes, write_column
from understory.inputs.columns import cells_of, is_column
from understory.inputs.devices import is_foreign, to_host
from understory.inputs.tables import Table, column_name, table_of
from understory.libraries import is_a
from understory.v1 import batch_pb2

# The options that have an entry for each row or name a column, and whether those must be numbers.
PER_ROW = {"base_margins": True, "weights": True, "labels": False, "by": False}
PER_ROW |= {"sequences": False, "subsequences": False}


def _read(value: Any, table: Table) -> Cells:
    if isinstance(value, str):
        names = list(map(column_name, table.labels))
        if value not in names:
            raise InvalidArgumentError(f'the rows have no column "{value}"')
        return table.cells(names.index(value))
    if isinstance(value, Lent):
        value = value.on_host().to_numpy()
    if not is_column(value):
        raise InvalidArgumentError("give one value for each row, or the name of a column")
    is_labelled = is_a(value, "pandas", "Series", "DataFrame") and table.index is not None
    if is_labelled and len(value) == table.rows and not value.index.equals(table.index):
        raise InvalidArgumentError(
            "its index differs from the rows'; align it, or pass .to_numpy() to match by position"
        )
    if is_a(value, "cudf", "Series"):
        value = value.to_arrow()
    if is_foreign(value) and not is_a(value, "pyarrow", "Array", "ChunkedArray"):
        value = to_host(value)
    nested = isinstance(value, list | tuple) and len(value) > 0 and is_column(value[0])
    if not nested and len(getattr(value, "shape", ())) != 2:
        return cells_of(value)
    matrix = table_of(value)
    columns = [matrix.cells(i) for i in range(len(matrix.labels))]
    if len(columns) == 1:
        return columns[0]
    if not all(isinstance(column, Numbers) for column in columns):
        raise InvalidArgumentError("a matrix must hold numbers")
    return Numbers(np.column_stack([column.to_numpy() for column in columns]))


def per_row(name: str, value: Any, table: Table) -> Cells:
    """Reads an array of any library, or the table's column of that name."""
    try:
        cells = _read(value, table)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{name}: {error}") from None
    if len(cells) != table.rows:
        raise InvalidArgumentError(f"{name}: there are {len(cells)} for {table.rows} rows")
    return cells


def numbers_per_row(name: str, value: Any, table: Table) -> Numbers:
    cells = per_row(name, value, table)
    if not isinstance(cells, Numbers) or cells.dates:
        raise InvalidArgumentError(f"{name}: they must be numbers")
    return cells


def _groups_of(value: Any, table: Table) -> Cells:
    """Bands, booleans and float32s go as text, so that groups are named as Python prints them."""
    if is_a(getattr(value, "dtype", None), "pandas", "CategoricalDtype"):
        value = value.map(str, na_action="ignore")
    cells = per_row("by", value, table)
    if isinstance(cells, Numbers) and cells.dates:
        raise InvalidArgumentError("by: give dates as text, such as their months")
    keys = cells.to_numpy() if isinstance(cells, Numbers) else None
    if keys is None or keys.dtype not in (bool, np.float32):
        return cells
    return cells_of(np.where(keys == keys, keys.astype(str), ""))


@dataclass(frozen=True)
class Sequences:
    starts: Array  # The first row of each sequence: a run of consecutive rows with the same key.
    keys: Array

    @staticmethod
    def read(name: str, value: Any, table: Table, within: "Sequences | None") -> "Sequences":
        keys = per_row(name, value, table).to_numpy()
        if keys.ndim != 1:
            raise InvalidArgumentError(f"{name}: give one key for each row")
        absent = np.equal(keys, None) if keys.dtype == object else keys != keys  # type: ignore[call-overload]
        if absent.any():
            raise InvalidArgumentError(f"{name}: row {absent.argmax() + 1} has no key")
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        owners = np.zeros(len(starts), int)
        if within is not None:
            starts = np.union1d(starts, within.starts)
            owners = np.searchsorted(within.starts, starts, "right")
        codes = owners * len(starts) + np.unique(keys[starts], return_inverse=True)[1]
        repeats = np.delete(starts, np.unique(codes, return_index=True)[1])
        if len(repeats):
            raise InvalidArgumentError(
                f"{name}: row {repeats[0] + 1} goes back to {keys[repeats[0]]}; "
                "sort the rows so that each sequence's are together"
            )
        return Sequences(starts, keys[starts])

    def between(self, start: int, stop: int) -> bytes:
        inside = self.starts[slice(*np.searchsorted(self.starts, [start + 1, stop]))]
        return as_bytes(np.append(0, inside - start), "<u4")


@dataclass
class Extras:
    """The per-row options of one call, for all of its rows."""

    numbers: dict[str, Numbers | Lent] = field(default_factory=dict)  # By their field of Batch.
    labels: Cells | None = None
    groups: Cells | None = None
    sequences: Sequences | None = None
    subsequences: Sequences | None = None

    @staticmethod
    def read(table: Table, options: Any) -> "Extras":
        given = {name: value for name, value in options.items() if value is not None}
        extras = Extras()
        for name in ("base_margins", "weights"):
            value = given.get(name)
            if name == "base_margins" and isinstance(value, Lent) and len(value) == table.rows:
                extras.numbers[name] = value
            elif name in given:
                extras.numbers[name] = numbers_per_row(name, given[name], table)
        if "labels" in given:
            extras.labels = per_row("labels", given["labels"], table)
        if "by" in given:
            extras.groups = _groups_of(given["by"], table)
        if "sequences" in given:
            extras.sequences = Sequences.read("sequences", given["sequences"], table, None)
        if "subsequences" in given:
            if extras.sequences is None:
                raise InvalidArgumentError("subsequences need sequences")
            extras.subsequences = Sequences.read(
                "subsequences", given["subsequences"], table, extras.sequences
            )
        return extras

    def write(self, start: int, stop: int, batch: batch_pb2.Batch) -> None:
        for name, cells in self.numbers.items():
            cells.write(start, stop, getattr(batch, name))
        if self.labels is not None:
            write_column(self.labels, start, stop, batch.labels)
        if self.groups is not None:
            write_column(self.groups, start, stop, batch.groups)
        if self.sequences is not None:
            batch.sequence_starts = self.sequences.between(start, stop)
        if self.subsequences is not None:
            batch.subsequence_starts = self.subsequences.between(start, stop)
