# The functions of the module's .cc files. They release the GIL while they work.

class Handle:
    """A host, a loaded model, a call, a loan or GPU memory. Dropping it unloads, stops or frees."""

class Error(Exception):
    """Its arguments are gRPC's code, the message's bytes, and those of a google.rpc.Status."""

# The folder, the model files by name, and then preprocessing.json and serving.json.
Files = tuple[bytes, dict[bytes, bytes], bytes | None, bytes | None]

def open(wants_gpu: bool, needs_gpu: bool, threads: int, /) -> Handle:
    """Starts a host, which lasts as long as the process."""

def read(path: bytes, /) -> Files: ...
def load(host: Handle, key: str, name: str, version: int, files: Files, /) -> tuple[Handle, bytes]:
    """Returns the model, and its Model message. Requests name it by `key`."""

def start(model_or_loan: Handle, method: str, /) -> Handle: ...
def step(call: Handle, request: bytes | None, /) -> bytes | bool | None:
    """Takes a request at the start, and when it has asked for one. An empty one ends them.

    Returns the next reply, True to ask for a request, False if it is still at work, or None once
    the call has ended. A unary call ends with its reply.
    """

# The fields of FileOptions in client/files/options.h, in order. Each name in a list ends in a NUL.
FileOptions = tuple[int, str, str | None, str | None, int, int, bool, bool, bytes, bytes, int]
Texts = list[str | None]

def open_rows(path: bytes, model: bytes, options: FileOptions, /) -> object:
    """Starts to read a text file for a Model message."""

def read_rows(reader: object, /) -> tuple[bytes, list[tuple[Texts, Texts]], list[str]]:
    """Returns a Batch, or no bytes at the end; each kept column as text and as JSON; and notes."""

# An address on the GPU, and the bytes from row to row and from column to column.
Strided = tuple[int, int, int]

def lend(model: Handle, /) -> Handle | None:
    """Starts a loan of device arrays, unless there is no GPU. See models/batch/loan.h."""

def wait_for(loan: Handle, stream: int, /) -> None: ...
def add(
    loan: Handle,
    shape: tuple[int, int],
    kind: int,
    values: Strided,
    present: Strided,
    mark: tuple[float, int],
    /,
) -> int:
    """Returns the array's number. `kind` is a DataType of cells.h, and a mark of NaN is none."""

def is_finite(loan: Handle, reference: bytes, shape: tuple[int, int], /) -> bool: ...
def allocate(loan: Handle, size: int, /) -> tuple[Handle, int]: ...
def keep(
    loan: Handle, features: int, margins: int, predictions: int, contributions: int, /
) -> None:
    """Gives the addresses at which the loan's calls may leave their answers."""

def copy(loan_or_memory: Handle, to: int, source: int, size: int, /) -> None: ...
def to_dlpack(
    memory: Handle, bits: int, shape: list[int], strides: list[int], versioned: bool, /
) -> object:
    """A capsule of floats, which keeps the memory alive. Strides count elements."""
