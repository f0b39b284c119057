"""Sends a table of any size to one version of a model, and resumes the stream if it breaks."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from understory.calls.call import Call, Operation, T
from understory.calls.progress import progress_of
from understory.errors import CallError, InvalidArgumentError, ModelChangedError, OutOfRangeError
from understory.inputs.batches import Batches
from understory.v1.batch_pb2 import Batch
from understory.v1.inference_pb2 import ModelVersion
from understory.v1.models_pb2 import GetModelRequest, Model

# Caches GetModel's descriptions by the name that the caller used. Replies show when one is stale.
Catalog = dict[str, Model]


def exact_name(version: ModelVersion) -> str:
    return f"{version.name}:{version.version}"


class OtherVersionError(ModelChangedError):
    """The first reply came from another version than was described, so the work can restart."""

    def __init__(self, version: ModelVersion) -> None:
        super().__init__(f"the files of {exact_name(version)} changed during the call")
        self.version = version


@dataclass(frozen=True)
class ModelRef:
    """A model's description, and the name by which the first request asks for that model."""

    name: str
    info: Model
    pinned: bool = False  # The name includes a version that a server has answered with.

    def check(self, version: ModelVersion) -> None:
        if version != self.info.id:
            raise OtherVersionError(version)


def describe(model: str, pinned: bool = False) -> Operation[Model]:
    reply = yield Call.unary("GetModel", GetModelRequest(model=model), pinned)
    info: Model = reply.model
    return info


def with_model(
    catalog: Catalog, model: str, work: Callable[[ModelRef], Operation[T]]
) -> Operation[T]:
    """Runs `work` with the model's cached description, and once more if that proves stale."""
    known = catalog.get(model)
    info = catalog[model] = known if known is not None else (yield from describe(model))
    try:
        return (yield from work(ModelRef(model, info)))
    except OtherVersionError as other:
        info = yield from describe(exact_name(other.version), pinned=True)
    except InvalidArgumentError:
        if known is None or (info := (yield from describe(model))).id == known.id:
            raise
    catalog[model] = info
    try:
        return (yield from work(ModelRef(exact_name(info.id), info, pinned=True)))
    except OtherVersionError as other:
        raise ModelChangedError(str(other)) from None


def requests_for(first: Any, batches: Iterator[tuple[int, Batch]]) -> Iterator[Any]:
    """Yields a request for each batch. Only the first names the model and has all the options."""
    for i, (_, batch) in enumerate(batches):
        request = type(first)()
        if i == 0:
            request.CopyFrom(first)
        for name in ("reproducible", "keep_going", "targets", "decode"):
            if getattr(first, name, False):
                setattr(request, name, True)
        if hasattr(first, "sequences") and first.HasField("sequences"):
            request.sequences.CopyFrom(first.sequences)
        request.batch.CopyFrom(batch)
        yield request


@dataclass
class BulkCall:
    """Runs Predict, Explain or Transform as a unary call if the rows fit, or else as a stream."""

    method: str
    ref: ModelRef | None  # None if the request brings its own preprocessing.
    request: Any  # Without its model and its rows.
    batches: Batches
    # Stores a reply, given it and `origin`. Returns False if more outputs of its rows will follow.
    keep: Callable[[Any, int], bool]
    done: int = 0  # The rows before this one have been answered.
    origin: int = 0  # The row at which the latest stream started.

    def run(self, progress: Any) -> Operation[None]:
        rows = self.batches.table.rows
        batches = self.batches.cut()
        head = list(itertools.islice(batches, 1))
        if head and head[0][1].rows == rows:
            request = next(self._requests(iter(head)))
            # A reply too large for one message needs the stream, which reports any other limit.
            with contextlib.suppress(OutOfRangeError):
                self._receive((yield Call.unary(self.method, request, self._pinned())))
        if self.done == rows and not progress:
            return
        with progress_of(progress, rows) as report:
            report(self.done)
            if self.done < rows:
                yield from self._stream(itertools.chain(head, batches), report)

    def _stream(
        self, batches: Iterator[tuple[int, Batch]], report: Callable[[int], object]
    ) -> Operation[None]:
        unsent = [batches]

        def requests() -> Iterator[Any]:
            self.origin = self.done
            return self._requests(unsent.pop() if unsent else self.batches.cut(self.done))

        def receive(reply: Any) -> bool:
            whole = self._receive(reply)
            report(self.done)
            return whole

        try:
            yield Call(f"{self.method}Stream", requests, receive, self._pinned)
        except InvalidArgumentError as error:
            if error.row is not None:  # The server counts from the start of the latest stream.
                in_stream, error.row = error.row, self.origin + error.row
                message = str(error).replace(f"row {in_stream + 1}", f"row {error.row + 1}", 1)
                error.args = (message,)
            raise
        if self.done != self.batches.table.rows:
            raise CallError(f"the server answered {self.done} of {self.batches.table.rows} rows")

    def _pinned(self) -> bool:
        return self.ref is not None and (self.ref.pinned or self.done > 0)

    def _requests(self, batches: Iterator[tuple[int, Batch]]) -> Iterator[Any]:
        if self.ref is not None:
            pinned = self._pinned()
            self.request.model = exact_name(self.ref.info.id) if pinned else self.ref.name
        return requests_for(self.request, batches)

    def _receive(self, reply: Any) -> bool:
        if self.ref is not None:
            if self.done > 0 and reply.model != self.ref.info.id:
                raise ModelChangedError(
                    f"the stream broke after {self.done} rows, and {exact_name(reply.model)} now "
                    "has other files than those that answered them; call again"
                )
            self.ref.check(reply.model)
        if self.origin + reply.rows.first != self.done:
            raise CallError(
                f"a reply starts at row {self.origin + reply.rows.first}, not {self.done}"
            )
        whole = self.keep(reply, self.origin)
        self.done += reply.rows.count if whole else 0
        return whole
