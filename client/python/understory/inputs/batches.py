"""Picks the columns that a model takes from a table, and cuts its rows into batches by bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from understory.errors import InvalidArgumentError
from understory.inputs.cells import Array, Cells, Lent, Numbers, Part, Sentinels, Text, write_part
from understory.inputs.extras import Extras
from understory.inputs.tables import Table, column_name
from understory.v1.batch_pb2 import Batch
from understory.v1.models_pb2 import ColumnInfo
from understory.v1.preprocessing_pb2 import Preprocessing

# Both are under 1 MiB, the lowest limit that a server can be given.
USUAL_BYTES = 1 << 19
MOST_BYTES = 15 << 16
MOST_ROWS = 1 << 20

NamedParts = list[tuple[str, Part]]


def sentinels_of(missing: Any) -> Sentinels:
    if missing is None:
        return []
    marks = list(missing) if isinstance(missing, list | tuple | set) else [missing]
    if not all(isinstance(mark, str | int | float | np.number) for mark in marks):
        raise InvalidArgumentError(f"missing is {missing!r}; give a number, text or a list of them")
    return marks


def columns_of(state: Preprocessing) -> list[ColumnInfo]:
    """Describes the columns of fitted preprocessing as GetModel would."""
    return [
        ColumnInfo(name=column.name, kind=ColumnInfo.KIND_CATEGORY, vocabulary=column.vocabulary)
        if column.HasField("vocabulary")
        else ColumnInfo(
            name=column.name,
            kind="KIND_DATE" if column.date else "KIND_NUMBER",
            clock_time=column.clock_time,
        )
        for column in state.columns
    ]


class ColumnMatch(NamedTuple):
    """Pairs a column of the caller's table with the model's column that it supplies."""

    position: int
    name: str  # Empty if columns match by position.
    info: ColumnInfo


def _places(table: Table, model_is_named: bool) -> dict[str, list[int]]:
    """Maps every name that a model may use for the table's columns to their positions."""
    places: dict[str, list[int]] = {}
    for position, label in enumerate(() if isinstance(table.labels, range) else table.labels):
        places.setdefault(column_name(label), []).append(position)
    for name, positions in list(places.items()):
        places.setdefault(name.replace(" ", "_"), positions)  # As in LightGBM's files.
        places.setdefault(str(table.labels[positions[0]]), positions)  # As in CatBoost's.
    if not model_is_named and set(table.labels) == set(range(len(table.labels))):
        return {f"f{label}": [position] for position, label in enumerate(table.labels)}
    return places


def match_columns(table: Table, wanted: Sequence[ColumnInfo]) -> list[ColumnMatch]:
    """Matches by name if both sides have names, and otherwise by position."""
    model_is_named = any(info.name != f"f{i}" for i, info in enumerate(wanted))
    places = _places(table, model_is_named) if model_is_named or table.is_named else {}
    absent = [info.name for info in wanted if info.name not in places]
    if not absent:
        # A name that appears twice is sent twice, for the server to refuse.
        return [ColumnMatch(i, info.name, info) for info in wanted for i in places[info.name]]
    some_match = len(absent) < len(wanted)
    if not table.ordered or some_match or (table.is_named and model_is_named):
        listed = ", ".join(f'"{name}"' for name in absent[:5]) + (", ..." * (len(absent) > 5))
        message = f"the rows lack columns that are needed: {listed}"
        raise InvalidArgumentError(message).at("absent", column=absent[0])
    if len(table.labels) != len(wanted):
        raise InvalidArgumentError(
            f"the rows have {len(table.labels)} columns but the model takes {len(wanted)}; "
            "without names on both sides, columns match by position"
        )
    return [ColumnMatch(i, "", info) for i, info in enumerate(wanted)]


def _check(cells: Cells, info: ColumnInfo) -> None:
    """Refuses cells that the server would misread, such as dates that arrive as plain numbers."""
    if isinstance(cells, Numbers) and not (cells.dates or cells.categorical):
        return
    where = f'column "{info.name}"'
    if isinstance(cells, Numbers) and cells.dates and info.kind != ColumnInfo.KIND_DATE:
        raise InvalidArgumentError(
            f"{where} holds dates, but is not a date column; convert it as it was in training"
        ).at("unreadable", column=info.name)
    if isinstance(cells, Numbers) and cells.zoned and info.clock_time:
        raise InvalidArgumentError(
            f"{where} has a time zone, but the model takes times as a clock shows them; drop the "
            "zone, as with .dt.tz_localize(None)"
        ).at("unreadable", column=info.name)
    if cells.categorical and info.kind == ColumnInfo.KIND_CODE:
        raise InvalidArgumentError(
            f"{where} holds categories, but the model stores only their codes; send the codes "
            "that training used, or export the model with sample rows"
        ).at("unreadable", column=info.name)
    takes_text = info.kind != ColumnInfo.KIND_NUMBER and info.kind != ColumnInfo.KIND_DATE
    if isinstance(cells, Text) and cells.first_number is not None and takes_text:
        raise InvalidArgumentError(
            f"row {cells.first_number + 1}, {where}: it is not text, but other cells are; "
            "give the column one type"
        ).at("unreadable", cells.first_number, info.name)


@dataclass
class Batches:
    """A table's rows as Batch messages. They can be made again from any row, to resume a stream."""

    table: Table
    wanted: Sequence[ColumnInfo]
    sentinels: Sentinels = ()
    extras: Extras = field(default_factory=Extras)
    # If set, receives a copy of each run of rows sent, keyed by its first row, for to_shap's plots.
    sent: dict[int, list[Part]] | None = None

    def cut(self, start: int = 0) -> Iterator[tuple[int, Batch]]:
        """Gives each batch with its first row. A sequence is never cut."""
        for first, end, parts in self._runs(start):
            if self.sent is not None:
                self.sent[first] = [part.copy() for _, part in parts]
            size = sum([part.nbytes for _, part in parts]) / (end - first)
            step = min(int(USUAL_BYTES // max(size, 1)) or 1, MOST_ROWS)
            while start < end:
                stop = self._boundary(start, min(start + step, end))
                batch = self._write(parts, first, start, stop)
                while stop - start > 1 and batch.ByteSize() > MOST_BYTES:
                    half = self._boundary(start, (start + stop + 1) // 2)
                    if half == stop:
                        break
                    stop, batch = half, self._write(parts, first, start, half)
                yield start, batch
                start = stop

    def whole(self, rows: Array | None = None) -> Batch:
        """Returns all rows as one batch, or only `rows`, which lose their labels and sequences."""
        if self.table.rows == 0:
            raise InvalidArgumentError("there are no rows")
        if rows is None:
            return self._write(self._parts(), 0, 0, self.table.rows)
        extras = Extras({name: cells.pick(rows) for name, cells in self.extras.numbers.items()})
        parts: NamedParts = [(name, part.pick(rows)) for name, part in self._parts()]
        return replace(self, extras=extras)._write(parts, 0, 0, len(rows))

    def _boundary(self, start: int, stop: int) -> int:
        """The last row up to `stop` at which a sequence starts, or failing that the next."""
        if self.extras.sequences is None or stop == self.table.rows:
            return stop
        starts = self.extras.sequences.starts
        after = int(np.searchsorted(starts, stop, "right"))
        if starts[after - 1] > start:
            return int(starts[after - 1])
        return int(starts[after]) if after < len(starts) else self.table.rows

    def _write(self, parts: NamedParts, first: int, start: int, stop: int) -> Batch:
        batch = Batch(rows=stop - start)
        for name, part in parts:
            write_part(name, part, start - first, stop - first, batch)
        self.extras.write(start, stop, batch)
        return batch

    def _unmarked(self, part: Part) -> Part:
        return part.without(self.sentinels) if self.sentinels else part

    def _convert(self, cells: Cells | Lent, match: ColumnMatch) -> tuple[str, Part]:
        if not isinstance(cells, Lent):
            _check(cells, match.info)
        return match.name, self._unmarked(cells)

    def _parts(self) -> NamedParts:
        if self.table.matrix is not None:
            return [("", self._unmarked(self.table.matrix))]
        matches = match_columns(self.table, self.wanted)
        return [self._convert(self.table.part(match.position), match) for match in matches]

    def _runs(self, start: int) -> Iterator[tuple[int, int, NamedParts]]:
        """The cells of the rows from `start` on, in as many runs as the table is read in."""
        if start == self.table.rows:
            return
        if self.table.stream is None or self.extras.sequences is not None:
            yield 0, self.table.rows, self._parts()
            return
        matches = match_columns(self.table, self.wanted)
        first = 0
        for run in self.table.stream([match.position for match in matches]):
            if run.rows and first + run.rows > start:
                yield first, first + run.rows, replace(self, table=run)._parts()
            first += run.rows
