"""Reads where an array lies on a GPU, from DLPack or from CUDA's array interface."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from understory.errors import InvalidArgumentError
from understory.inputs.cells import Array
from understory.libraries import is_a

DLPACK_CUDA, DLPACK_MANAGED = 2, 13
DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "u", 6: "b"}  # By type code.
DLPACK_BFLOAT = 4
LEGACY_STREAM = 1  # Both protocols' number for CUDA's default stream.

# Fills an array on the host from an address on the GPU.
ReadMemory = Callable[[int, Array], None]


@dataclass(frozen=True)
class View:
    """Where an array's cells lie in the GPU's memory."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    dtype: np.dtype[Any]
    owner: object  # It keeps the memory alive.
    stream: int = LEGACY_STREAM  # The array is ready once this stream's work is done.
    present: "View | None" = None  # Of the same shape, and false where a cell is missing.
    is_bfloat: bool = False  # NumPy has no such type, so `dtype` gives only the size.

    def span(self) -> tuple[int, int]:
        """Its lowest address, and the bytes from there to its end. It must not be empty."""
        reaches = [step * (size - 1) for step, size in zip(self.strides, self.shape, strict=True)]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return start, sum(map(abs, reaches)) + self.dtype.itemsize

    def to_numpy(self, read: ReadMemory) -> Array:
        if math.prod(self.shape) == 0:
            return np.empty(self.shape, self.dtype)
        start, size = self.span()
        read(start, span := np.empty(size, np.uint8))
        array: Array = np.ndarray(
            self.shape, self.dtype, span.data, self.address - start, self.strides
        )
        if self.is_bfloat:
            array = (array.astype(np.uint32) << 16).view(np.float32)
        if self.present is None:
            return array
        return np.ma.array(array, mask=self.present.to_numpy(read) == 0)


def _packed(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def view_of_interface(value: Any) -> View:
    """An interface that names no stream may still be at work on the default one, as cuDF is."""
    about = value.__cuda_array_interface__
    shape, dtype, stream = tuple(about["shape"]), np.dtype(about["typestr"]), about.get("stream")
    if stream == 0:
        raise InvalidArgumentError("its stream is 0, which CUDA's array interface forbids")
    strides = tuple(about.get("strides") or _packed(shape, dtype.itemsize))
    view = View(about["data"][0], shape, strides, dtype, (value, about), stream or LEGACY_STREAM)
    if about.get("mask") is None:
        return view
    # cuDF's own mask has a bit for each cell, though the specification asks for an element.
    mask = view_of_interface(value.notna() if is_a(value, "cudf", "Series") else about["mask"])
    sizes = (1,) * (len(shape) - len(mask.shape)) + mask.shape
    fits = len(sizes) == len(shape) and all(a in (1, b) for a, b in zip(sizes, shape, strict=True))
    if mask.dtype.itemsize != 1 or not fits:
        raise InvalidArgumentError(
            f"its mask is {mask.dtype} of shape {mask.shape}; give booleans of shape {shape}"
        )
    steps = (0,) * (len(shape) - len(mask.shape)) + mask.strides
    spread = tuple(step * (size > 1) for step, size in zip(steps, sizes, strict=True))
    return replace(view, present=replace(mask, shape=shape, strides=spread))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("dimensions", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: object) -> _Tensor:
    text, anything = ctypes.c_char_p, ctypes.py_object
    name = ctypes.PYFUNCTYPE(text, anything)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    kind = ctypes.PYFUNCTYPE(ctypes.c_size_t, anything, text)
    address = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address)
    if name == b"dltensor_versioned" and ctypes.c_uint32.from_address(address).value == 1:
        return _Tensor.from_address(address + 32)  # After the version, context, deleter and flags.
    raise InvalidArgumentError("it offers a DLPack later than version 1, or a used capsule")


def _view_of_dlpack(value: Any) -> View:
    """The capsule is kept unconsumed, so that it calls the producer's deleter when it goes."""
    try:
        try:
            capsule = value.__dlpack__(stream=LEGACY_STREAM, max_version=(1, 0))
        except TypeError:  # The producer is from before there were versions.
            capsule = value.__dlpack__(stream=LEGACY_STREAM)
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"its library would not share it: {error}") from None
    tensor = _tensor_in(capsule)
    if tensor.code not in DLPACK_KINDS or tensor.lanes != 1 or tensor.bits not in (8, 16, 32, 64):
        raise InvalidArgumentError(
            f"its type is {getattr(value, 'dtype', tensor.code)}; convert it to real numbers"
        )
    size, shape = tensor.bits // 8, tuple(tensor.shape[: tensor.dimensions])
    steps = tensor.strides[: tensor.dimensions] if tensor.strides else _packed(shape, 1)
    return View(
        tensor.data + tensor.byte_offset,
        shape,
        tuple(size * step for step in steps),
        np.dtype(f"{DLPACK_KINDS[tensor.code]}{size}"),
        capsule,
        is_bfloat=tensor.code == DLPACK_BFLOAT,
    )


def _has_cuda_dlpack(value: Any) -> bool:
    if not hasattr(value, "__dlpack_device__") or is_a(value, "pyarrow", "Array"):
        return False
    return value.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED)


def is_on_gpu(value: Any) -> bool:
    if is_a(value, "cudf", "Series"):
        return value.dtype.kind in "biuf" and hasattr(value, "__cuda_array_interface__")
    return _has_cuda_dlpack(value) or hasattr(value, "__cuda_array_interface__")


def view_of(value: Any) -> View:
    """For an array that is_on_gpu. Its stream has not been waited for."""
    if not _has_cuda_dlpack(value):
        return view_of_interface(value)
    if (number := value.__dlpack_device__()[1]) != 0:
        raise InvalidArgumentError(
            f"it is on GPU {number} and the model is on GPU 0; move it, or put that GPU first in "
            "CUDA_VISIBLE_DEVICES"
        )
    is_tensor = is_a(value, "torch", "Tensor")
    return _view_of_dlpack(value.detach().resolve_neg() if is_tensor else value)
