"""Converts arrays that offer DLPack or CUDA's array interface to NumPy arrays on the host."""

import ctypes
from typing import Any

import numpy as np

from understory.errors import InvalidArgumentError
from understory.inputs.cells import Array
from understory.inputs.device_views import view_of_interface
from understory.libraries import is_a

DLPACK_CPU = 1
POINTER_DEVICE_ORDINAL = 9


def is_foreign(value: object) -> bool:
    protocols = ("__dlpack__", "__cuda_array_interface__")
    return not isinstance(value, np.ndarray) and any(
        hasattr(type(value), name) or hasattr(value, name) for name in protocols
    )


def to_host(value: Any) -> Array:
    if is_a(value, "torch", "Tensor"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16.
    if hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] == DLPACK_CPU:
        return np.from_dlpack(value)
    if hasattr(value, "__cuda_array_interface__"):
        return view_of_interface(value).to_numpy(_read_device_memory)
    try:
        return np.from_dlpack(value, device="cpu")
    except (TypeError, BufferError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"this {type(value).__name__} could not be copied to the host ({error}); "
            "convert it to a NumPy array"
        ) from error


def _read_device_memory(address: int, into: Array) -> None:
    """Waits for the device's queued work, on any stream, and then copies."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise InvalidArgumentError(f"a CUDA array needs the CUDA driver: {error}") from None

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise InvalidArgumentError(f"the CUDA array was not copied: {name} gave error {status}")

    pointer = ctypes.c_uint64(address)
    ordinal, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuPointerGetAttribute", ctypes.byref(ordinal), POINTER_DEVICE_ORDINAL, pointer)
    call("cuDeviceGet", ctypes.byref(device), ordinal)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    try:
        call("cuCtxPushCurrent_v2", context)
        try:
            call("cuCtxSynchronize")
            target = ctypes.c_void_p(into.ctypes.data)
            call("cuMemcpyDtoH_v2", target, pointer, ctypes.c_size_t(into.nbytes))
        finally:
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    finally:
        driver.cuDevicePrimaryCtxRelease_v2(device)
