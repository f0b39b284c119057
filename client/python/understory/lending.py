"""Lends the engine arrays that lie on its GPU, so that their cells never cross to the host."""

import functools
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from understory.engine import Resident, call_native
from understory.errors import InvalidArgumentError, ResourceExhaustedError
from understory.inputs.arrays import from_numpy
from understory.inputs.cells import Array, Lent, Numbers, Sentinels, on_wire
from understory.inputs.device_views import View, is_on_gpu, view_of
from understory.inputs.extras import PER_ROW
from understory.inputs.tables import Table, check_matrix, table_of
from understory.libraries import is_a
from understory.v1 import batch_pb2

if TYPE_CHECKING:
    from understory_engine.native import Handle

FLOAT16, BFLOAT16 = 12, 13  # As in models/batch/cells.h, where they follow the wire's types.


def _strided(view: View | None) -> tuple[int, ...]:
    return (0, 0, 0) if view is None else (view.address, *view.strides, 0)[:3]


@dataclass(frozen=True)
class LentArray(Lent):
    loan: "Loan"
    view: View
    mark: float | None = None  # The caller's own for a missing value.

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.view.shape

    def _sentinel(self) -> tuple[float, int]:
        """The mark as the engine would read it from a cell: its value, and that if it is whole."""
        mark, dtype = self.mark, self.view.dtype
        if mark is None:
            return math.nan, 0
        if dtype.kind == "f" or self.view.is_bfloat:
            with np.errstate(over="ignore"):
                mark = float(np.float32(mark) if self.view.is_bfloat else dtype.type(mark))
            return mark, int(mark) if mark.is_integer() and -(2**63) <= mark < 2**63 else 0
        return (float(mark), int(mark)) if float(mark).is_integer() else (math.nan, 0)

    @functools.cached_property
    def _number(self) -> int:
        view = self.view
        is_half = view.dtype == np.float16
        kind = BFLOAT16 if view.is_bfloat else FLOAT16 if is_half else on_wire(view.dtype)[0]
        places = _strided(view), _strided(view.present)
        shape = (*view.shape, 1)[:2]
        number: int = call_native("add", self.loan.handle, shape, kind, *places, self._sentinel())
        return number

    def _reference(self, start: int) -> bytes:
        return struct.pack("<qq", self._number, start)

    def is_finite(self) -> bool:
        shape = (*self.shape, 1)[:2]
        return bool(call_native("is_finite", self.loan.handle, self._reference(0), shape))

    def copy(self) -> Lent | Numbers:
        """For a result's plots, since the caller may fill the array again. It stays on the GPU."""
        try:
            return replace(self, view=self.loan.copy(self.view))
        except ResourceExhaustedError:
            return self.on_host()

    def on_host(self) -> Numbers:
        cells = from_numpy(self.view.to_numpy(self.loan.read))
        assert isinstance(cells, Numbers)
        return cells.without([] if self.mark is None else [self.mark])

    def without(self, sentinels: Sentinels) -> Lent | Numbers:
        marks = [np.asarray(each).item() for each in sentinels if not isinstance(each, str)]
        marks = [each for each in marks if each == each]  # NaN is missing anyway.
        if len(marks) > 1:
            return self.on_host().without(marks)
        return replace(self, mark=marks[0]) if marks else self

    def write(self, start: int, stop: int, message: batch_pb2.Numbers) -> None:
        message.values = self._reference(start)


class Loan:
    """The arrays that the engine may read in place, during one call of a Model's method.

    A request names such an array by number, in place of its cells. What `take` returns keeps the
    caller's array alive.
    """

    def __init__(self, handle: "Handle") -> None:
        self.handle = handle

    @classmethod
    def for_any(cls, resident: Resident, rows: Any, options: Mapping[str, Any]) -> Self | None:
        """None unless the model is on a GPU, and some of the input too."""
        if not resident.is_on_gpu:
            return None
        arrays = [*(rows.values() if isinstance(rows, Mapping) else [rows])]
        arrays += [options[name] for name in PER_ROW if name in options]
        if not (is_a(rows, "cudf", "DataFrame") or any(map(is_on_gpu, arrays))):
            return None
        return None if (handle := resident.lend()) is None else cls(handle)

    def read(self, address: int, into: Array) -> None:
        call_native("copy", self.handle, into.ctypes.data, address, into.nbytes)

    def copy(self, view: View) -> View:
        start, size = view.span()
        memory, to = call_native("allocate", self.handle, size)
        call_native("copy", self.handle, to, start, size)
        present = view.present and self.copy(view.present)
        return replace(view, address=to + view.address - start, owner=memory, present=present)

    def take(self, value: Any, dimensions: tuple[int, ...]) -> Any:
        """Returns what is not on the GPU as it is."""
        if not is_on_gpu(value):
            return value
        view = view_of(value)
        if len(view.shape) not in dimensions:
            if dimensions == (2,):
                check_matrix(view.shape)
            raise InvalidArgumentError(f"its shape is {view.shape}; give one value for each row")
        if view.dtype.kind not in "biuf" or not view.dtype.isnative or view.dtype.itemsize > 8:
            raise InvalidArgumentError(f"its type is {view.dtype}; convert it to real numbers")
        if math.prod(view.shape) == 0:
            return np.empty(view.shape, view.dtype)
        for each in filter(None, (view, view.present)):
            call_native("wait_for", self.handle, each.stream)
        lent = LentArray(self, view)
        lent._reference(0)  # The engine checks where it lies, while errors can still name it.
        return lent

    def _named(self, name: str, value: Any, dimensions: tuple[int, ...]) -> Any:
        try:
            return self.take(value, dimensions)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{name}: {error}") from None

    def table_of(self, rows: Any) -> Any:
        if is_a(rows, "cudf", "DataFrame"):
            frame = table_of(rows)
            return replace(frame, fetch=lambda i: self.take(frame.fetch(i), (1,)))
        if isinstance(rows, Mapping):
            return {key: self._named(f'column "{key}"', rows[key], (1,)) for key in rows}
        matrix = self._named("the array of rows", rows, (2,))
        if not isinstance(matrix, Lent):
            return matrix
        count, width = matrix.shape
        return Table(count, range(width), lambda i: matrix.pick((..., i)).to_numpy(), matrix=matrix)

    def options_of(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Base margins that are not all finite go to the host, for an error that names the row."""
        lent = {
            name: self._named(name, options[name], (1, 2)) for name in PER_ROW if name in options
        }
        if isinstance(base := lent.get("base_margins"), LentArray) and not base.is_finite():
            lent["base_margins"] = base.on_host().to_numpy()
        return {**options, **lent}
