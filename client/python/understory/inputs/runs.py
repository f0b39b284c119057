"""Reads files of any format for a model, a run of rows at a time.

Text files go through the command line's own reader, in the engine, so both read them alike.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from understory import engine
from understory.errors import InvalidArgumentError
from understory.inputs.batches import match_columns
from understory.inputs.cells import Sparse, read_column
from understory.inputs.extras import PER_ROW
from understory.inputs.files import ColumnarFile, Files, files_in, is_columnar, list_files
from understory.inputs.tables import Table, table_of
from understory.v1.batch_pb2 import Batch
from understory.v1.models_pb2 import Model

CELLS_IN_MEMORY = 1 << 23  # For each run, where all of them are held anyway.


@dataclass
class Run:
    path: Path
    first: int  # How many of the file's rows came before these.
    table: Table  # What the model and the options read.
    kept: dict[str, Any]  # Arrow's arrays, or from a text file lists of text.


@dataclass
class Reading:
    """Reads the columns that a model and a call's options need, and those to keep, from files."""

    model: Model
    options: Any
    cells: int  # About how many a run has.
    keep: Sequence[str] = ()
    kept_as_json: bool = False  # Whether a text file's kept cells are spelt as JSON.

    def runs(self, files: Files) -> Iterator[Run]:
        for path in list_files(files):
            first = 0
            for table, kept in (
                self._columnar(path) if is_columnar(path) else self._text(path, files)
            ):
                yield Run(path, first, table, kept)
                first += table.rows

    def extras(self) -> dict[str, bool]:
        """The columns that options name, and whether each holds numbers."""
        named = ((self.options.get(option), numeric) for option, numeric in PER_ROW.items())
        return {name: numeric for name, numeric in named if isinstance(name, str)}

    def names_for_model(self, names: list[str], by_name_only: Sequence[str] = ()) -> list[str]:
        """Picks the model's columns, in its order."""
        columns, every = self.model.columns, [*names, *by_name_only]
        if self.model.positional and not {column.name for column in columns} <= set(every):
            others = {*self.keep, *self.extras()} if len(names) > len(columns) else ()
            every = [name for name in names if name not in others]
        matches = match_columns(Table(0, every, every.__getitem__), columns)
        return [every[match.position] for match in matches]

    def table_for_model(self, rows: Any, names: list[str]) -> Table:
        """Gives those columns of an Arrow table the model's names, and adds the options' own."""
        sources = dict(zip((column.name for column in self.model.columns), names, strict=False))
        sources = {name: name for name in self.extras()} | sources
        labels = list(sources)
        return Table(len(rows), labels, lambda i: rows[sources[labels[i]]])

    def _columnar(self, path: Path) -> Iterator[tuple[Table, dict[str, Any]]]:
        file = ColumnarFile(path)
        try:
            names = self.names_for_model(file.names, [*file.index_names, *file.partitions])
        except InvalidArgumentError as error:
            error.args = (f"{path}: {error}",)
            raise
        wanted = list(dict.fromkeys([*names, *self.extras(), *self.keep]))
        for rows in file.read(wanted, max(1, self.cells // len(wanted))):
            yield self.table_for_model(rows, names), {name: rows[name] for name in self.keep}

    def _text(self, path: Path, files: Files) -> Iterator[tuple[Table, dict[str, Any]]]:
        if not engine.is_installed():
            raise InvalidArgumentError(
                f"{path} is not Parquet or Arrow, and only understory-engine reads text files; "
                "install that in place of understory-client, or read the file with pandas"
            )
        own = [column.name for column in self.model.columns]
        extras = {name: numeric for name, numeric in self.extras().items() if name not in own}
        model = Model(columns=self.model.columns, positional=self.model.positional)
        for name in [name for name in extras if extras[name] and not model.positional]:
            model.columns.add(name=name, kind="KIND_NUMBER")  # So that it may have a decimal comma.
            own.append(name)
            del extras[name]
        others = list(dict.fromkeys([*self.keep, *extras]))
        settings = (
            _choice("rows_format", files.rows_format, ("csv", "jsonl", "libsvm")),
            files.encoding or "",
            files.delimiter if _choice("delimiter", files.delimiter, tuple(",;|\t ")) else None,
            files.decimal if _choice("decimal", files.decimal, (".", ",")) else None,
            -1 if files.header is None else int(files.header),
            _choice("spaces", files.spaces, ("keep", "drop")),
            files.keep_empty_rows,
            bool(self.options.get("keep_going")),
            *("".join(f"{name}\0" for name in names).encode() for names in (files.columns, others)),
            8 * self.cells,
        )
        reader = engine.call_native("open_rows", bytes(path), model.SerializeToString(), settings)
        is_first = True
        while True:
            serialized, kept, notes = engine.call_native("read_rows", reader)
            for note in notes:
                warnings.warn(note, stacklevel=2)
            if not serialized and not is_first:
                return
            is_first, texts = False, dict(zip(others, kept, strict=True))
            spelt = {name: texts[name][self.kept_as_json] for name in self.keep}
            more = {name: _typed(name, texts[name][0], numeric) for name, numeric in extras.items()}
            yield _table_of(Batch.FromString(serialized), own, more), spelt
            if not serialized:
                return


def _choice(name: str, value: str | None, choices: tuple[str, ...]) -> int:
    """Counts from 1, with 0 for None."""
    if value is not None and value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}; the choices are {choices}")
    return (None, *choices).index(value)


def _typed(name: str, texts: list[str | None], numeric: bool) -> Any:
    try:
        return np.array(texts, np.float64) if numeric else texts
    except ValueError as error:
        raise InvalidArgumentError(f'column "{name}" must hold numbers: {error}') from None


def _table_of(batch: Batch, names: list[str], more: dict[str, Any]) -> Table:
    if batch.blocks:
        matrix = Sparse.read(batch.blocks[0])
        return Table(batch.rows, names, _no_columns, matrix=matrix)
    columns: list[Any] = [*(map(read_column, batch.columns) if batch.rows else [[]] * len(names))]
    return Table(batch.rows, [*names, *more], [*columns, *more.values()].__getitem__)


def _no_columns(position: int) -> Any:
    raise InvalidArgumentError("a large LIBSVM file cannot be read by column; use fewer rows")


def table_for(rows: Any, model: Model, options: Any) -> Table:
    """As table_of, and text files too, which can only be read for a model."""
    if (files := files_in(rows)) is None or all(map(is_columnar, list_files(files))):
        return table_of(rows)
    tables = [run.table for run in Reading(model, options, CELLS_IN_MEMORY).runs(files)]
    if len(tables) == 1:
        return tables[0]

    def fetch(position: int) -> Any:
        name = tables[0].labels[position]
        columns = (each.cells(each.labels.index(name)) for each in tables if each.rows)
        return np.concatenate([cells.to_numpy() for cells in columns])

    rows = sum(each.rows for each in tables)
    return replace(tables[0], rows=rows, fetch=fetch, matrix=None, stream=lambda _: iter(tables))
