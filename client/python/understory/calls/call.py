"""A method's logic is an *operation*: a generator that yields calls and is sent their replies.

An operation does no I/O itself, so Client, AsyncClient and Model can share it. When a call fails,
the exception is raised inside the generator, at the `yield`.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from google.protobuf import message_factory

from understory.errors import CallError
from understory.v1 import inference_pb2, models_pb2, training_pb2
from understory.v1.inference_pb2 import ModelVersion

T = TypeVar("T")


class Method(NamedTuple):
    path: str
    streams_requests: bool
    streams_replies: bool
    parse_reply: Callable[[bytes], Any]


METHODS = {
    method.name: Method(
        f"/{service.full_name}/{method.name}",
        method.client_streaming,
        method.server_streaming,
        message_factory.GetMessageClass(method.output_type).FromString,
    )
    for module in (inference_pb2, models_pb2, training_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def serialize(request: Any) -> bytes:
    serialized: bytes = request if type(request) is bytes else request.SerializeToString()
    return serialized


@dataclass
class Call:
    """One RPC that an operation asks its caller to make."""

    method: str
    requests: Callable[[], Iterator[Any]]  # Makes the requests afresh for each attempt.
    receive: Callable[[Any], bool] | None = None  # Takes each streamed reply; True on progress.
    pinned: Callable[[], bool] = lambda: False  # Whether a retry must reach the same version.

    @staticmethod
    def unary(method: str, request: object) -> "Call":
        return Call(method, lambda: iter([request]))


Operation = Generator[Call, Any, T]


@dataclass
class Finished:
    result: Any


class OtherVersionError(Exception):
    """The first reply came from a version that the rows were not encoded for."""

    def __init__(self, version: ModelVersion) -> None:
        self.version = version


def advance(operation: Operation[Any], outcome: object) -> Call | Finished:
    """Resumes an operation with its last call's reply or exception, and returns what comes next."""
    try:
        if isinstance(outcome, Exception):
            return operation.throw(outcome)
        return operation.send(outcome)
    except StopIteration as stop:
        return Finished(stop.value)


def run(operation: Operation[T], perform: Callable[[Call], Any]) -> T:
    """Runs an operation to its end. `perform` makes a call, and returns its reply if it has one."""
    try:
        outcome = None
        while isinstance(call := advance(operation, outcome), Call):
            try:
                outcome = perform(call)
            except (CallError, OtherVersionError) as error:
                outcome = error
        result: T = call.result
        return result
    finally:
        operation.close()
