"""Makes and reads arrays in the emulator's memory, as CuPy does in a GPU's.

NumPy writes and reads the DLPack capsules, so their layout is not our own reading of it.
"""

import ctypes
import weakref

import numpy as np
from understory_engine import native

runtime = ctypes.CDLL(native.__file__)
Pointer = ctypes.c_void_p
DEFAULT_STREAM = Pointer(1)
CAPSULE_NAMES = (b"dltensor", b"dltensor_versioned")
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Counts(ctypes.Structure):
    """As in kernels/emulator/emulator.h. Its map of kernels leaks."""

    NUMBERS = (
        "allocations live device_bytes peak copies bytes_to_device bytes_to_host events stalls"
    )
    _fields_ = (("kernels", ctypes.c_char * 48), *((n, ctypes.c_int64) for n in NUMBERS.split()))


def counts():
    counted = runtime._ZN10understory8emulator7CountedEv
    counted.restype = Counts
    return counted()


def copy(to, source, size, stream):
    assert runtime.cudaMemcpyAsync(Pointer(to), Pointer(source), Pointer(size), 4, stream) == 0


class Stream(Pointer):
    """Its work is not done until it is waited for."""

    def __init__(self):
        assert runtime.cudaStreamCreateWithFlags(ctypes.byref(self), 1) == 0


class Memory:
    """A copy of just the bytes that an array spans."""

    def __init__(self, array, stream):
        low, high = np.lib.array_utils.byte_bounds(array)
        start = Pointer()
        assert runtime.cudaMalloc(ctypes.byref(start), Pointer(high - low)) == 0
        weakref.finalize(self, runtime.cudaFree, start)
        copy(start.value, low, high - low, stream or DEFAULT_STREAM)
        if stream is None:
            runtime.cudaStreamSynchronize(DEFAULT_STREAM)
        self.__array_interface__ = array.__array_interface__
        self.__array_interface__["data"] = (start.value + array.ctypes.data - low, False)


class ByInterface:
    def __init__(self, array, mask=None, stream=None):
        self.memory = Memory(array, stream)
        more = {"mask": mask, "stream": stream and stream.value}
        self.__cuda_array_interface__ = self.memory.__array_interface__ | more


def tensor_in(capsule, versioned):
    """The DLTensor's first words: two of its address, its device, its dimensions and its type."""
    address = pointer_in(capsule, CAPSULE_NAMES[versioned])
    return (ctypes.c_int32 * 6).from_address(address + 32 * versioned)


class ByDlpack:
    def __init__(self, array, stream=None, device=0, versioned=True, code=None):
        self.memory, self.stream, self.code = Memory(array, stream), stream, code
        self.device, self.versioned = (2, device), versioned

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream, **options):
        if options and not self.versioned:
            raise TypeError("max_version is unknown")
        if self.stream is not None and stream not in (-1, self.stream.value):
            runtime.cudaStreamSynchronize(self.stream)
        capsule = np.asarray(self.memory).__dlpack__(**options)
        tensor = tensor_in(capsule, bool(options))
        tensor[2:4] = self.device
        tensor[5] = tensor[5] if self.code is None else tensor[5] & ~0xFF | self.code
        return capsule


def from_dlpack(array, versioned=True):
    """Takes the array over. Returns a function that copies it to the host, once, and lets it go."""
    capsule = array.__dlpack__(stream=1, max_version=(1, 1) if versioned else None)
    tensor = tensor_in(capsule, versioned)
    assert tuple(tensor[2:4]) == array.__dlpack_device__() == (2, 0)
    tensor[2] = 1
    held = [np.from_dlpack(type("OnHost", (), {"__dlpack__": lambda *_, **__: capsule})())]

    def take():
        view = held.pop()
        own = np.empty(view.nbytes, np.uint8)
        copy(own.ctypes.data, view.ctypes.data, view.nbytes, DEFAULT_STREAM)
        return np.ndarray(view.shape, view.dtype, own.data, strides=view.strides)

    return take
