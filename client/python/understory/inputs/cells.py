"""Holds whole columns and matrices in batch.proto's layouts, and writes any range of their rows.

Nothing changes them once they are made. They are not frozen only because that is slow to make.
"""

import abc
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from understory.v1 import batch_pb2

Array = NDArray[Any]
# The caller's own marks for a missing value.
Sentinels = Sequence[float | str]

# A dictionary of more bytes than this is cut down to the strings that a request uses.
SMALL_DICTIONARY = 4096


def as_bytes(values: ArrayLike, dtype: DTypeLike) -> bytes:
    return np.asarray(values, dtype).tobytes()


@functools.cache
def on_wire(dtype: np.dtype[Any]) -> tuple[batch_pb2.DataType, np.dtype[Any]]:
    if dtype.kind == "f" and dtype.itemsize != 8:
        dtype = np.dtype(np.float32 if dtype.itemsize < 8 else np.float64)
    return getattr(batch_pb2, f"DATA_TYPE_{dtype.name.upper()}"), dtype.newbyteorder("<")


@dataclass(slots=True)
class Numbers:
    """A column, or with two dimensions a dense block."""

    values: Array
    present: Array | None = None
    dates: bool = False  # The values are seconds since 1970.
    categorical: bool = False  # Its library held it as categories.
    order: "Cells | None" = None  # Those categories from least to greatest, if they are ordered.
    zoned: bool = False  # The dates were in a time zone other than UTC.
    codes: bool = False  # As in the message: categories are given by their positions.

    @classmethod
    def read(cls, message: batch_pb2.Numbers) -> Self:
        name = batch_pb2.DataType.Name(message.type).removeprefix("DATA_TYPE_").lower()
        values = np.frombuffer(message.values, np.dtype(name).newbyteorder("<"))
        present = None
        if message.validity:
            bits = np.frombuffer(message.validity, np.uint8)
            present = np.unpackbits(bits, count=len(values), bitorder="little").view(bool)
        return cls(values, present, codes=message.codes)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def copy(self) -> "Numbers":
        """The same cells, safe from later changes to the caller's array."""
        return Numbers(self.values.copy(), self.present, self.dates, self.categorical, self.order)

    def without(self, sentinels: Sentinels) -> Self:
        present = self.present
        for sentinel in sentinels:
            if not isinstance(sentinel, str) and not self.dates:
                # A Python number is compared in the column's own width.
                differs = self.values != np.asarray(sentinel).item()
                present = differs if present is None else present & differs
        return replace(self, present=present)

    def pick(self, index: Any) -> Self:
        present = None if self.present is None else self.present[index]
        return replace(self, values=self.values[index], present=present)

    def take(self, codes: Array, ordered: bool) -> "Numbers":
        """Reads this as a list of categories. A negative code is missing."""
        if len(self) == 0:
            return Numbers(np.full(len(codes), np.nan), None, self.dates, True)
        present = codes >= 0 if self.present is None else (codes >= 0) & self.present[codes]
        return Numbers(self.values[codes], present, self.dates, True, self if ordered else None)

    def write(self, start: int, stop: int, message: batch_pb2.Numbers) -> None:
        message.type, dtype = on_wire(self.values.dtype)
        message.values = as_bytes(self.values[start:stop], dtype)
        if self.codes:
            message.codes = True
        if self.present is not None and not self.present[start:stop].all():
            message.validity = np.packbits(self.present[start:stop], bitorder="little").tobytes()

    def to_numpy(self) -> Array:
        """Returns the values, with NaN for missing."""
        if self.present is None or self.present.all():
            return self.values
        return np.where(self.present, self.values, np.nan)


@dataclass(slots=True)
class Text:
    """A column of text: a dictionary of UTF-8 strings, and each row's position in it or -1."""

    values: bytes
    offsets: Array
    indices: Array
    categorical: bool = False
    order: "Cells | None" = None
    first_number: int | None = None  # If some cells were numbers, the row of the first.

    @classmethod
    def of(cls, strings: Sequence[str], indices: Array) -> Self:
        encoded = list(map(str.encode, strings))
        offsets = np.array([0, *itertools.accumulate(map(len, encoded))])
        return cls(b"".join(encoded), offsets, indices)

    @classmethod
    def read(cls, message: batch_pb2.Text) -> Self:
        offsets = np.frombuffer(message.offsets, "<u4")
        indices = np.frombuffer(message.indices, "<i4")
        indices = indices if len(indices) else np.arange(len(offsets) - 1)
        return cls(message.values, offsets, indices)

    @property
    def nbytes(self) -> int:
        return len(self.values) + 4 * (len(self.offsets) + len(self))

    def __len__(self) -> int:
        return len(self.indices)

    def copy(self) -> Self:
        return self  # It shares nothing that its caller could change.

    def strings(self) -> list[str]:
        pieces = map(self.values.__getitem__, map(slice, self.offsets[:-1], self.offsets[1:]))
        return list(map(bytes.decode, pieces))

    def without(self, sentinels: Sentinels) -> Self:
        marks = {mark for mark in sentinels if isinstance(mark, str)}
        if self.first_number is not None:
            marks |= {str(form) for mark in sentinels for form in _forms(mark)}
        if not marks:
            return self
        marked = np.array([*map(marks.__contains__, self.strings()), True])
        return replace(self, indices=np.where(marked[self.indices], -1, self.indices))

    def pick(self, rows: Array) -> Self:
        return replace(self, indices=self.indices[rows])

    def take(self, codes: Array, ordered: bool) -> "Text":
        indices = np.concatenate([self.indices, [-1]])[codes]
        order = self if ordered else None
        return Text(self.values, self.offsets, indices, True, order, self.first_number)

    def write(self, start: int, stop: int, message: batch_pb2.Text) -> None:
        values, offsets, indices = self.values, self.offsets, self.indices[start:stop]
        if len(values) + 4 * len(offsets) > SMALL_DICTIONARY:
            used = np.unique(indices[indices >= 0])
            pieces = map(slice, offsets[used].tolist(), offsets[used + 1].tolist())
            values = b"".join(map(values.__getitem__, pieces))
            offsets = np.append(0, np.cumsum(offsets[used + 1] - offsets[used]))
            indices = np.where(indices < 0, -1, np.searchsorted(used, indices))
        message.values = values
        message.offsets = as_bytes(offsets, "<u4")
        message.indices = as_bytes(indices, "<i4")

    def to_numpy(self) -> Array:
        """Returns an object array of strings, with None for missing."""
        return np.array([*self.strings(), None], object)[self.indices]


def _forms(mark: float | str) -> list[float | str]:
    if isinstance(mark, str):
        return [mark]
    return [float(mark), int(mark)] if float(mark).is_integer() else [mark]


@dataclass(slots=True)
class Sparse:
    """A matrix in compressed sparse row form, with rising indices."""

    offsets: Array
    indices: Array
    entries: Numbers
    width: int

    @classmethod
    def read(cls, block: batch_pb2.Block) -> Self:
        buffers = (
            np.frombuffer(each, "<u4") for each in (block.sparse.offsets, block.sparse.indices)
        )
        offsets, indices = (each.astype(np.int64) for each in buffers)
        return cls(offsets, indices, Numbers.read(block.sparse.values), block.width)

    @property
    def nbytes(self) -> int:
        return 4 * (len(self.offsets) + len(self.indices)) + self.entries.nbytes

    def copy(self) -> "Sparse":
        return Sparse(self.offsets.copy(), self.indices.copy(), self.entries.copy(), self.width)

    def without(self, sentinels: Sentinels) -> Self:
        return replace(self, entries=self.entries.without(sentinels))

    def pick(self, rows: Array) -> Self:
        """Selects rows, whose positions must be in increasing order."""
        sizes = np.diff(self.offsets)
        kept = np.repeat(np.isin(np.arange(len(sizes)), rows), sizes)
        offsets = np.append(0, np.cumsum(sizes[rows]))
        return type(self)(offsets, self.indices[kept], self.entries.pick(kept), self.width)

    def column(self, position: int) -> Numbers:
        """Returns one column as dense numbers, with zeros for absent cells."""
        places = np.flatnonzero(self.indices == position)
        values = np.zeros(len(self.offsets) - 1)
        rows = self.offsets.searchsorted(places, "right") - 1
        values[rows] = self.entries.pick(places).to_numpy()
        return Numbers(values)

    def write(self, start: int, stop: int, message: batch_pb2.Sparse) -> None:
        first, end = int(self.offsets[start]), int(self.offsets[stop])
        message.offsets = as_bytes(self.offsets[start : stop + 1] - first, "<u4")
        message.indices = as_bytes(self.indices[first:end], "<u4")
        self.entries.write(first, end, message.values)


class Lent(abc.ABC):
    """A column or matrix of numbers that stays on the GPU. See understory.lending."""

    shape: tuple[int, ...]
    nbytes = 0  # Next to none go into a request.

    def __len__(self) -> int:
        return self.shape[0]

    @abc.abstractmethod
    def copy(self) -> "Lent | Numbers": ...
    @abc.abstractmethod
    def on_host(self) -> Numbers: ...
    @abc.abstractmethod
    def without(self, sentinels: Sentinels) -> "Lent | Numbers": ...
    @abc.abstractmethod
    def write(self, start: int, stop: int, message: batch_pb2.Numbers) -> None: ...

    def pick(self, index: Any) -> Numbers:
        return self.on_host().pick(index)


Cells = Numbers | Text
Part = Numbers | Text | Sparse | Lent


def read_column(message: batch_pb2.Column) -> Cells:
    return Text.read(message.text) if message.HasField("text") else Numbers.read(message.numbers)


def write_column(cells: Cells | Lent, start: int, stop: int, message: batch_pb2.Column) -> None:
    if isinstance(cells, Text):
        cells.write(start, stop, message.text)
    else:
        cells.write(start, stop, message.numbers)


def write_part(name: str, part: Part, start: int, stop: int, batch: batch_pb2.Batch) -> None:
    if isinstance(part, Sparse):
        part.write(start, stop, batch.blocks.add(width=part.width).sparse)
    elif not isinstance(part, Text) and len(part.shape) == 2:
        part.write(start, stop, batch.blocks.add(width=part.shape[1]).dense)
    else:
        write_column(part, start, stop, batch.columns.add(name=name))
