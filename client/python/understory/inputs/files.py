"""Finds files of rows, and reads those that are Parquet or Arrow, as the command line does."""

import contextlib
import glob
import itertools
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from understory.errors import InvalidArgumentError
from understory.libraries import need

PathName = str | os.PathLike[str]

COLUMNAR_SUFFIXES = (".parquet", ".arrow", ".feather")
TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".libsvm", ".gz")
ARROW_STREAM = b"\xff\xff\xff\xff"


@dataclass(frozen=True)
class Files:
    """Rows in files, with the settings that a text file may need in order to be read.

    `paths` are files, folders or patterns such as "day/*.csv". The keywords are the command line's
    flags of the same names. Where none is needed, give the paths alone as the rows.
    """

    paths: PathName | Sequence[PathName]
    _: KW_ONLY
    rows_format: Literal["csv", "jsonl", "libsvm"] | None = None
    encoding: str | None = None
    delimiter: Literal[",", ";", "|", "\t", " "] | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    columns: Sequence[str] = ()
    spaces: Literal["keep", "drop"] | None = None
    keep_empty_rows: bool = False


def files_in(rows: Any) -> Files | None:
    """The files that `rows` names, if it is a path or a list of them."""
    if isinstance(rows, Files):
        return rows
    first = rows[0] if isinstance(rows, list | tuple) and rows else rows
    return Files(rows) if isinstance(first, str | os.PathLike) else None


def is_path(text: str) -> bool:
    """Whether text that might also be a name or a cell is the path of rows."""
    return text.endswith(COLUMNAR_SUFFIXES + TEXT_SUFFIXES) or (text != "" and Path(text).is_dir())


def given_paths(files: Files) -> list[Path]:
    """The files and folders, with patterns filled in."""
    paths = []
    for given in [files.paths] if isinstance(files.paths, str | os.PathLike) else files.paths:
        path = Path(given).expanduser()
        if path.is_dir() and next(path.glob("decisions-*.jsonl"), None):
            raise InvalidArgumentError(
                f"{path} is a decision log; for its rows, pass understory.read_decisions of it"
            )
        found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not found:
            raise InvalidArgumentError(f"{given} cannot be read: it does not exist")
        paths += found
    return paths


def _below(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name in ("_delta_log", ".hoodie"):
            raise InvalidArgumentError(
                f"{folder} is a Delta or Hudi table, whose files also hold deleted rows; read it "
                "with Spark, or save it as plain Parquet"
            )
        if not path.name.startswith(".") and (not path.name.startswith("_") or "=" in path.name):
            yield from _below(path) if path.is_dir() else [path]


def list_files(files: Files) -> list[Path]:
    listed = []
    for path in given_paths(files):
        found = list(_below(path)) if path.is_dir() else [path]
        if not found:
            raise InvalidArgumentError(f"{path}: the folder has no files of rows")
        listed += found
    return listed


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def is_columnar(path: Path) -> bool:
    """Whether it is a Parquet or Arrow file, or what is left of one. A pipe is neither."""
    if not path.is_file() or (start := _start_of(path)).startswith(b"\x1f\x8b"):
        return False
    if b"\0" in start and start.startswith((b"PAR1", b"ARROW1", ARROW_STREAM)):
        return True
    return (b"\0" in start or len(start) < 12) and path.suffix in COLUMNAR_SUFFIXES


class ColumnarFile:
    """A Parquet or Arrow file, which is open only while it is being read."""

    def __init__(self, path: Path) -> None:
        self.path, self._arrow = path, need("pyarrow", "Reading Parquet or Arrow")
        self._magic = _start_of(path)[:4]
        self.is_parquet = self._magic not in (b"ARRO", ARROW_STREAM)
        cause = "it is truncated, damaged, or not Parquet or Arrow"
        with self._failing_as(cause), self._open() as reader:
            self.schema = reader.schema_arrow if self.is_parquet else reader.schema
            self._rows: int | None = reader.metadata.num_rows if self.is_parquet else None
        saved = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self.index_names = [name for name in saved if isinstance(name, str)]
        self.names = [name for name in self.schema.names if name not in self.index_names]
        # Spark and Hive leave a column out of a file whose path has a folder NAME=VALUE.
        folders = (part.partition("=") for part in reversed(path.parent.parts) if "=" in part)
        found = {urllib.parse.unquote(name): value for name, _, value in folders}
        self.partitions = {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(value)
            for name, value in reversed(found.items())
            if name not in self.schema.names
        }

    @contextlib.contextmanager
    def _failing_as(self, cause: str) -> Iterator[None]:
        try:
            yield
        except (OSError, self._arrow.ArrowException) as error:
            raise InvalidArgumentError(f"{self.path}: {cause}: {error}") from None

    @contextlib.contextmanager
    def _open(self, fields: Sequence[int] = ()) -> Iterator[Any]:
        with self._arrow.OSFile(str(self.path)) as file:
            if self.is_parquet:
                yield need("pyarrow.parquet", "Reading Parquet").ParquetFile(
                    file,
                    buffer_size=1 << 16,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",  # Spark's year 9999 overflows nanoseconds.
                    page_checksum_verification=True,
                )
            else:
                ipc = self._arrow.ipc
                opener = ipc.open_stream if self._magic == ARROW_STREAM else ipc.open_file
                yield opener(file, options=ipc.IpcReadOptions(included_fields=list(fields)))

    def count_rows(self) -> int:
        if self._rows is None:
            self._rows = sum(map(len, self.read(self.schema.names[:1], 1 << 30)))
        return self._rows

    def _row_groups(self, reader: Any, names: list[str], most_rows: int) -> Iterator[Any]:
        for group in range(reader.num_row_groups):
            with self._failing_as(f"row group {group + 1} of {reader.num_row_groups} is damaged"):
                yield from reader.iter_batches(most_rows, [group], names)

    def _record_batches(self, reader: Any, most_rows: int) -> Iterator[Any]:
        is_stream = self._magic == ARROW_STREAM
        for number in itertools.count() if is_stream else range(reader.num_record_batches):
            with self._failing_as(f"record batch {number + 1} is damaged"):
                batch = next(iter(reader), None) if is_stream else reader.get_batch(number)
                if batch is None:
                    return
                batch.validate(full=True)
            yield from (batch.slice(i, most_rows) for i in range(0, len(batch), most_rows))

    def _stored(self, names: list[str], most_rows: int) -> Iterator[Any]:
        with self._open(sorted(map(self.schema.get_field_index, names))) as reader:
            if self.is_parquet:
                yield from self._row_groups(reader, names, most_rows)
            else:
                yield from self._record_batches(reader, most_rows)

    def _without_views(self, column: Any) -> Any:
        """Arrow can do little with the dictionaries of string views that Polars saves."""
        kind = column.type
        if not (self._arrow.types.is_dictionary(kind) and str(kind.value_type) == "string_view"):
            return column
        return column.cast(self._arrow.dictionary(kind.index_type, "string", kind.ordered))

    def read(self, names: Sequence[str], most_rows: int) -> Iterator[Any]:
        """Yields Arrow tables of these columns. A file of no rows gives one that is empty."""
        for name in names:
            if (count := self.schema.names.count(name) + (name in self.partitions)) != 1:
                error = InvalidArgumentError(
                    f'{self.path}: column "{name}" {"appears twice" if count else "is not there"}'
                )
                raise error.at("repeated" if count else "absent", column=name)
        stored = [name for name in dict.fromkeys(names) if name not in self.partitions]

        def table(batch: Any) -> Any:
            columns = [
                self._arrow.repeat(self._arrow.scalar(self.partitions[name], "string"), len(batch))
                if name in self.partitions
                else self._without_views(batch[name])
                for name in names
            ]
            return self._arrow.table(columns, list(names))

        is_empty = True
        for batch in self._stored(stored or self.schema.names[:1], most_rows):
            is_empty = False
            yield table(batch)
        if is_empty:
            yield table(self.schema.empty_table())
