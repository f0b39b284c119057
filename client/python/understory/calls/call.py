"""A method's logic is an *operation*: a generator that yields calls and is sent their replies.

An operation does no network I/O itself, so Client and AsyncClient can share it; transport.py runs
it. When a call fails, the exception is raised inside the generator, at the `yield`.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf import message_factory

from understory.v1 import inference_pb2, models_pb2, training_pb2

T = TypeVar("T")

METHODS = {
    method.name: method
    for module in (inference_pb2, models_pb2, training_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


@dataclass
class Call:
    method: str
    requests: Callable[[], Iterator[Any]]  # Makes the requests afresh for each attempt.
    receive: Callable[[Any], bool] | None = None  # Takes each streamed reply; True on progress.
    pinned: Callable[[], bool] = lambda: False  # Whether it resumes on a version.

    @staticmethod
    def unary(method: str, request: object) -> "Call":
        return Call(method, lambda: iter([request]))

    @property
    def streams_requests(self) -> bool:
        return bool(METHODS[self.method].client_streaming)

    def bind(self, channel: Any) -> Any:
        method = METHODS[self.method]
        sides = (method.client_streaming, method.server_streaming)
        return getattr(channel, "_".join("stream" if side else "unary" for side in sides))(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=lambda request: request.SerializeToString(),
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )


Operation = Generator[Call, Any, T]


@dataclass
class Finished:
    result: Any


def advance(operation: Operation[Any], outcome: object) -> Call | Finished:
    """Resumes an operation with its last call's reply or exception, and returns what comes next."""
    try:
        if isinstance(outcome, Exception):
            return operation.throw(outcome)
        return operation.send(outcome)
    except StopIteration as stop:
        return Finished(stop.value)
