"""The exceptions and warnings. Those of a call carry the server's message as it was sent."""

import contextlib
from typing import Self

from google.protobuf.message import DecodeError
from grpc import StatusCode

from understory.v1.errors_pb2 import ErrorInfo, RpcStatus


class UnderstoryError(Exception):
    """The base class of this package's exceptions."""


class CallError(UnderstoryError):
    """A call failed. The usual gRPC codes have a subclass each.

    Where the rows are at fault, these attributes say how. Each is None if it is not known.

    Attributes:
        row: The row's position in the caller's table, from 0. The message counts from 1.
        column: The column's name.
        kind: "missing", "unseen", "out_of_range", "infinite" or "unreadable" for a cell, as in
            a Problem; "absent" for a column that was not sent, or "repeated" for one sent twice.
        version: The version of the model that the call reached, whatever was at fault.
    """

    code: StatusCode = StatusCode.UNKNOWN
    row: int | None = None
    column: str | None = None
    kind: str | None = None
    version: int | None = None

    def at(self, kind: str | None, row: int | None = None, column: str | None = None) -> Self:
        """Sets the attributes, and returns the error to be raised."""
        self.kind, self.row, self.column = kind, row, column
        return self


class InvalidArgumentError(CallError, ValueError):
    """The rows or options are wrong, as found by the server or before sending."""

    code = StatusCode.INVALID_ARGUMENT


class NotFoundError(CallError, LookupError):
    """There is no such model or version."""

    code = StatusCode.NOT_FOUND


class FailedPreconditionError(CallError):
    """The model failed to load, or cannot do what was asked."""

    code = StatusCode.FAILED_PRECONDITION


class ModelChangedError(FailedPreconditionError):
    """A broken stream could not resume, because its version now holds other files."""


class OutOfRangeError(CallError):
    """The work or the reply would pass one of the server's limits."""

    code = StatusCode.OUT_OF_RANGE


class ResourceExhaustedError(CallError):
    """A request is larger than the server takes."""

    code = StatusCode.RESOURCE_EXHAUSTED


class UnauthenticatedError(CallError):
    """The call had no token, or one that the server does not know."""

    code = StatusCode.UNAUTHENTICATED


class PermissionDeniedError(CallError):
    """The token does not allow this call."""

    code = StatusCode.PERMISSION_DENIED


class UnavailableError(CallError, ConnectionError):
    """No server answered, or it stayed overloaded, through every retry."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceededError(CallError, TimeoutError):
    """The timeout passed."""

    code = StatusCode.DEADLINE_EXCEEDED


def error_of(code: StatusCode, message: str, details: bytes) -> CallError:
    """Our exception for a failed call. `details` is a google.rpc.Status, which may name a cell."""
    known = next((each for each in CallError.__subclasses__() if each.code == code), None)
    error = known(message) if known else CallError(f"{code.name}: {message}")
    error.code = code
    with contextlib.suppress(DecodeError):  # A proxy may put anything there.
        for detail in RpcStatus.FromString(details).details:
            if not detail.type_url.endswith("/google.rpc.ErrorInfo"):
                continue
            info = ErrorInfo.FromString(detail.value)
            if info.domain == "understory":
                row = int(info.metadata["row"]) if "row" in info.metadata else None
                error.at(info.reason.lower(), row, info.metadata.get("column"))
    return error


class ExportError(UnderstoryError, ValueError):
    """The object cannot be served exactly, or an argument is wrong. Nothing was written."""


class NeedsSampleError(ExportError):
    """Export needs sample rows to learn the columns' types. `estimator` is the model's trees."""

    estimator: object = None

    def within(self, estimator: object) -> Self:
        self.estimator = estimator
        return self


class ExportWarning(UserWarning):
    """The category of export's warnings. Anything that would change an answer is an ExportError."""
