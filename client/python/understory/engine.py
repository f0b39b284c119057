"""Runs calls on the engine within this process. Only the distribution understory-engine has one."""

import functools
import importlib.util
import itertools
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import grpc

from understory.calls.call import METHODS, Call, T, serialize
from understory.calls.description import Description
from understory.calls.shortcut import key_of
from understory.errors import (
    CallError,
    DeadlineExceededError,
    InvalidArgumentError,
    OutOfRangeError,
    error_of,
)
from understory.v1.models_pb2 import GetModelResponse, Model

if TYPE_CHECKING:
    from understory_engine.native import Handle

Device = Literal["auto", "cpu", "cuda"]

MOST_THREADS = 1024
OUR_FILES = ("preprocessing.json", "serving.json")
CODES = {code.value[0]: code for code in grpc.StatusCode}

_keys = map("local{}".format, itertools.count())
_loading = threading.Lock()
forks = 0  # How many forks lie between this process and the one that imported this module.


def is_installed() -> bool:
    return importlib.util.find_spec("understory_engine") is not None


def _native() -> Any:
    if not is_installed():
        raise ModuleNotFoundError(
            "this needs the engine, which understory-client leaves out; uninstall that, and "
            "install the understory_engine wheel or the root of Understory's repository"
        )
    return importlib.import_module("understory_engine.native")


def _error(failure: Exception, version: int | None = None) -> CallError:
    code, message, details = failure.args
    error = error_of(CODES[code], message.decode(errors="replace"), details)
    error.version = version
    return error


def call_native(name: str, *arguments: object) -> Any:
    native = _native()
    try:
        return getattr(native, name)(*arguments)
    except native.Error as failure:
        raise _error(failure) from None


@dataclass(frozen=True)
class Bundle:
    """One version of a model in memory."""

    files: tuple[tuple[str, bytes], ...]  # By name, with the model files first.
    name: str = "local"
    version: int = 1
    folder: str = ""  # Where it was read, for messages.

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a version's folder, or a model file with any of our files that are beside it."""
        native = _native()
        try:
            folder, models, *contents = native.read(os.fsencode(Path(path).expanduser()))
        except native.Error as failure:
            raise _error(failure) from None
        except (ValueError, RuntimeError) as error:
            raise InvalidArgumentError(f"{path!r} is not a path: {error}") from None
        ours = [each for each in zip(OUR_FILES, contents, strict=True) if each[1] is not None]
        files = (*((os.fsdecode(name), model) for name, model in models.items()), *ours)
        place = Path(os.fsdecode(folder))
        *_, name, number = "", *Path(os.path.abspath(place)).parts  # noqa: PTH100 - Links keep their names.
        if (
            number.isascii()
            and number.isdecimal()
            and 0 < int(number) < 2**32
            and name.isprintable()
        ):
            return cls(files, name, int(number), str(place))
        return cls(files, folder=str(place))

    def with_serving(self, serving: bytes) -> Self:
        """The same bundle with this as its serving.json."""
        return replace(self, files=tuple((dict(self.files) | {"serving.json": serving}).items()))


@functools.cache
def _host(device: Device, threads: int) -> "Handle":
    """Models with the same settings share their threads."""
    host: Handle = _native().open(device != "cpu", device == "cuda", threads)
    return host


def _usual_threads() -> int:
    """0 for every core, unless a library such as joblib or Dask has shared them among workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), MOST_THREADS) if limit.isdecimal() else 0


def check_settings(device: Device | None, threads: int | None) -> None:
    _native()
    if device not in (None, "auto", "cpu", "cuda"):
        raise InvalidArgumentError(f"device is {device!r}; the choices are auto, cpu, cuda")
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MOST_THREADS):
        raise InvalidArgumentError(f"threads is {threads!r}; give 1 to {MOST_THREADS}, or None")


def _interruptibly(work: Callable[[], T]) -> T:
    """Runs work that cannot be stopped on a thread of its own, so that Ctrl-C can end the wait."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        return work()  # No signal comes here, and no thread may start once the main one has ended.
    worker = ThreadPoolExecutor(1)
    try:
        return worker.submit(work).result()
    finally:
        worker.shutdown(wait=False)


class Resident:
    """A bundle loaded in the engine. It is freed with this object, and not valid after a fork."""

    def __init__(self, bundle: Bundle, device: Device, threads: int | None) -> None:
        self._native, self.key, self.forks = _native(), next(_keys), forks
        load = functools.partial(self._load, bundle, device, threads or _usual_threads())
        try:
            self._handle, described = _interruptibly(load)
        except self._native.Error as failure:
            raise _error(failure) from None
        self.description = Description(Model.FromString(described))
        self.is_on_gpu = self.description.message.device.startswith("cuda")

    def _load(self, bundle: Bundle, device: Device, threads: int) -> "tuple[Handle, bytes]":
        first, *others = bundle.files
        rest = dict(others)
        ours = [rest.pop(name, None) for name in OUR_FILES]
        models = {os.fsencode(name): model for name, model in (first, *rest.items())}
        files = (os.fsencode(bundle.folder), models, *ours)
        with _loading:
            host = _host(device, threads)
            loaded: tuple[Handle, bytes] = self._native.load(
                host, self.key, bundle.name, bundle.version, files
            )
        return loaded

    def by_shortcut(self, kind: type, rows: Any, options: Any) -> Any:
        """Answers as an operation would, without its layers, if a shortcut takes the rows."""
        shortcut = self.description.shortcuts.get(key_of(kind, options))
        if shortcut is None or "timeout" in options or (request := shortcut.request(rows)) is None:
            return None
        native, (serialized, cells, index) = self._native, request
        running = native.start(self._handle, shortcut.method)
        try:
            reply = native.step(running, serialized)
            while reply is False:
                reply = native.step(running, None)
        except native.Error as failure:
            if isinstance(error := _error(failure, self.description.id.version), OutOfRangeError):
                return None
            raise error from None
        finally:
            del running
        return shortcut.result(METHODS[shortcut.method].parse_reply(reply), cells, index)

    def lend(self) -> "Handle | None":
        """Starts a loan of device arrays, if the model is on a GPU."""
        return self._native.lend(self._handle) if self.is_on_gpu else None

    def perform(self, deadline: float | None, loan: "Handle | None", call: Call) -> Any:
        """Makes the call, and returns its reply if it has only one."""
        if call.method == "GetModel":
            return GetModelResponse(model=self.description.message)
        parse_reply, requests = METHODS[call.method].parse_reply, call.requests()
        step, running = self._native.step, self._native.start(loan or self._handle, call.method)
        try:
            event: bytes | bool | None = True
            while event is not None:
                if deadline is not None and time.monotonic() > deadline:
                    raise DeadlineExceededError("the timeout passed")
                event = step(running, serialize(next(requests, b"")) if event is True else None)
                if isinstance(event, bytes):
                    if call.receive is None:
                        return parse_reply(event)
                    call.receive(parse_reply(event))
        except self._native.Error as failure:
            raise _error(failure, self.description.version.version) from None
        finally:
            del running  # That stops its work, which a traceback would otherwise keep going.


# A worker is sent the same model with each of its tasks, so it keeps the last few loaded.
shared_resident = functools.lru_cache(maxsize=4)(Resident)


def _after_fork() -> None:
    """A child has none of the engine's threads, so it starts afresh."""
    global forks
    forks += 1
    _loading.release()
    _host.cache_clear()
    shared_resident.cache_clear()


if hasattr(os, "register_at_fork"):
    # A load takes locks within libraries, which a child would find held for ever.
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_after_fork
    )
