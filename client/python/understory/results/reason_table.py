"""Joins the ReasonTable messages of a call's replies into arrays over all of its rows."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from understory.inputs.cells import Array, Text
from understory.v1 import explanation_pb2 as api

MISSING, TEXT, NUMBER, BOOLEAN = range(4)  # See ReasonTable.cell_kinds.


def _joined(arrays: Sequence[Array], dtype: Any) -> Array:
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


def _extended(text: Text, strings: Sequence[str]) -> Text:
    more = Text.of(strings, text.indices)
    offsets = np.append(text.offsets, more.offsets[1:] + len(text.values))
    return Text(text.values + more.values, offsets, text.indices)


class ReasonArrays:
    """`reasons` and `withheld` are [row, rank]: positions among the headings, or -1."""

    def __init__(self, pieces: Sequence[api.ReasonTable], count: int, rows: int) -> None:
        headings: dict[str, tuple[int, api.ReasonTable.Heading]] = {}
        outcomes: dict[str, int] = {}
        reasons, withheld, outcome, offsets, start = [], [], [], [np.zeros(1, np.int64)], 0
        for piece in pieces:
            own = (headings.setdefault(h.name, (len(headings), h))[0] for h in piece.headings)
            places = np.array([*own, -1], np.int32)
            reasons.append(places[np.frombuffer(piece.reasons, "<i4")])
            held = places[np.frombuffer(piece.withheld, "<i4")]
            withheld.append(held if len(held) else np.full(len(reasons[-1]), -1))
            named = Text.read(piece.outcomes)
            own = (outcomes.setdefault(name, len(outcomes)) for name in named.strings())
            outcome.append(np.array([*own, -1])[named.indices])
            offsets.append(np.frombuffer(piece.cell_texts.offsets, "<u4")[1:] + np.int64(start))
            start = offsets[-1][-1] if len(offsets[-1]) else start
        self.headings = [heading for _, heading in headings.values()]
        self.outcomes, self.outcome = list(outcomes), _joined(outcome, np.int32)[:rows]
        self.reasons = _joined(reasons, np.int32).reshape(-1, count)[:rows]
        self.withheld = _joined(withheld, np.int32).reshape(-1, count)[:rows]

        def buffer(name: str, dtype: str) -> Array:
            return _joined([np.frombuffer(getattr(piece, name), dtype) for piece in pieces], dtype)

        self.contributions = buffer("contributions", "<f8").reshape(-1, count)[:rows]
        # One more cell, which is missing, stands for all those of no reason.
        self.kinds = np.append(buffer("cell_kinds", "u1"), np.uint8(MISSING))
        self.numbers = np.append(buffer("cell_numbers", "<f8"), np.nan)
        texts = b"".join(piece.cell_texts.values for piece in pieces)
        self.texts = Text(texts, np.concatenate([*offsets, [start]]), np.empty(0, np.int32))
        self.widths = np.array([*(len(each.columns) for each in self.headings), 0])[self.reasons]
        first = np.cumsum(self.widths).reshape(self.widths.shape) - self.widths
        self.first_cell = np.where(self.widths > 0, first, len(self.kinds) - 1)

    def _strings(self, cells: Array) -> Array:
        pieces = map(slice, *(self.texts.offsets[at].tolist() for at in (cells, cells + 1)))
        return np.fromiter(map(bytes.decode, map(self.texts.values.__getitem__, pieces)), object)

    def _spelt(self, cells: Array, as_json: bool) -> Array:
        strings, kinds = self._strings(cells), self.kinds[cells]
        if as_json:
            strings[kinds == TEXT] = list(
                map(json.encoder.encode_basestring, strings[kinds == TEXT])
            )
        strings[kinds == MISSING] = "null" if as_json else "(missing)"
        return strings

    def cells_text(self, as_json: bool) -> Text:
        """The cells behind each reason, [row * rank].

        Several are "a=1, b=2" or a JSON object. One that is missing is "(missing)" or empty text.
        """
        reasons, first = self.reasons.ravel(), self.first_cell.ravel()
        texts = _extended(self.texts, ["" if as_json else "(missing)", "False", "True"])
        indices = np.where(self.kinds[first] == MISSING, len(self.kinds), first)
        if as_json:
            flags = self.kinds[first] == BOOLEAN
            indices[flags] = len(self.kinds) + 1 + self.numbers[first[flags]]
        for place, heading in enumerate(self.headings):
            names = list(heading.columns)
            if names == [heading.name] or (as_json and len(names) == 1):
                continue
            slots = np.flatnonzero(reasons == place)
            joined: Any = np.full(len(slots), "{" * as_json, object)
            for i, name in enumerate(names):
                label = f"{json.dumps(name, ensure_ascii=False)}: " if as_json else f"{name}="
                joined += (", " * (i > 0) + label) + self._spelt(first[slots] + i, as_json)
            indices[slots] = len(texts.offsets) - 1 + np.arange(len(slots))
            texts = _extended(texts, joined + "}" * as_json)
        return replace(texts, indices=np.where(reasons < 0, -1, indices))

    def withheld_text(self) -> Text:
        rows = np.flatnonzero(self.withheld[:, 0] >= 0)
        lists, found = np.unique(self.withheld[rows], axis=0, return_inverse=True)
        indices = np.full(len(self.withheld), -1)
        indices[rows] = found.ravel()
        names = ["; ".join(self.headings[i].name for i in each if i >= 0) for each in lists]
        return Text.of(names, indices)

    def values_of(self, row: int, rank: int) -> dict[str, Any]:
        """One reason's cells by column, as Reason.values has them."""
        values = {}
        columns = self.headings[self.reasons[row, rank]].columns
        for cell, name in enumerate(columns, self.first_cell[row, rank]):
            text = self.texts.values[self.texts.offsets[cell] : self.texts.offsets[cell + 1]]
            number = float(self.numbers[cell])
            values[name] = (None, text.decode(), number, number != 0)[self.kinds[cell]]
        return values

    def message(self, row: int) -> api.Reasons:
        outcome = self.outcomes[self.outcome[row]] if self.outcome[row] >= 0 else ""
        withheld = [self.headings[place].name for place in self.withheld[row] if place >= 0]
        message = api.Reasons(outcome=outcome, withheld=withheld)
        for rank, place in enumerate(self.reasons[row][self.reasons[row] >= 0]):
            heading, size = self.headings[place], self.contributions[row, rank]
            reason = message.reasons.add(
                name=heading.name, contribution=size, code=heading.code, text=heading.text
            )
            reason.values.update(self.values_of(row, rank))
        return message


@dataclass(frozen=True)
class ReasonTable:
    """Holds the messages, and makes the arrays when they are first wanted."""

    pieces: list[api.ReasonTable]
    count: int
    rows: int

    @functools.cached_property
    def arrays(self) -> ReasonArrays:
        return ReasonArrays(self.pieces, self.count, self.rows)

    def head(self, rows: int) -> "ReasonTable":
        return ReasonTable(self.pieces[:rows], self.count, min(rows, self.rows))
