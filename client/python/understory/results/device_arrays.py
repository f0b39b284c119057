"""Answers that stay on the GPU, for CuPy, PyTorch, cuDF and others to take without a copy."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from understory.engine import call_native
from understory.inputs.cells import Array
from understory.inputs.device_views import DLPACK_CUDA, view_of_interface
from understory.results.common import Counts, Problem, Version

if TYPE_CHECKING:
    from understory_engine.native import Handle


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Floats on GPU 0. They are complete when it is returned, so any stream may use them at once.

    Pass it to torch.from_dlpack, cupy.from_dlpack or cupy.asarray. The memory is freed once neither
    this nor any such view of it is left.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    _memory: "Handle" = field(repr=False)
    _address: int = field(repr=False)

    @classmethod
    def empty(cls, owner: "Handle", shape: tuple[int, ...], dtype: str) -> Self:
        size = np.dtype(dtype).itemsize
        strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        memory, address = call_native("allocate", owner, size * math.prod(shape))
        return cls(shape, np.dtype(dtype), strides, memory, address)

    def __len__(self) -> int:
        return self.shape[0]

    def _store(self, first: int, values: bytes) -> None:
        """Copies from the host, to element `first` on."""
        source, to = np.frombuffer(values, np.uint8), self._address + first * self.dtype.itemsize
        call_native("copy", self._memory, to, source.ctypes.data, len(values))

    def _outputs_last(self) -> Self:
        """From [row, output, ...] to [row, ..., output], without that axis if it has one entry."""
        axes = [0, *range(2, len(self.shape)), *([1] if self.shape[1] > 1 else [])]
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def to_numpy(self) -> Array:
        """A copy on the host."""

        def read(address: int, into: Array) -> None:
            call_native("copy", self._memory, into.ctypes.data, address, into.nbytes)

        return view_of_interface(self).to_numpy(read)

    def __array__(self, *arguments: object, **options: object) -> Array:
        raise TypeError("this array is on the GPU; call its to_numpy() for a copy on the host")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        about = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return about | {"data": (self._address, False), "stream": None, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if stream == 0:
            raise ValueError("DLPack forbids stream 0 on CUDA; pass 1 for the default stream")
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is shared only where it lies; to_numpy() makes a copy")
        size, versioned = self.dtype.itemsize, max_version is not None and max_version[0] >= 1
        steps = [stride // size for stride in self.strides]
        return call_native("to_dlpack", self._memory, 8 * size, list(self.shape), steps, versioned)


@dataclass(frozen=True, kw_only=True, eq=False)
class DeviceResult:
    """The arrays have the shapes of those in Predictions and Explanation. Some may be None."""

    model: Version
    problems: list[Problem]
    counts: dict[str, Counts]
    names: list[str] | None = None  # Of the contributions, or of the features.
    margin: DeviceArray | None = None
    prediction: DeviceArray | None = None
    baseline: DeviceArray | None = None
    contributions: DeviceArray | None = None
    features: DeviceArray | None = None  # float64 [row, feature], as the trees take them.
