"""Sends a table of any size to one version of a model, and resumes the stream if it breaks."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from understory.calls.call import Call, Operation
from understory.calls.gathering import Diagnostics
from understory.calls.models import name_of
from understory.calls.progress import progress_of
from understory.calls.versions import ModelRef
from understory.errors import CallError, InvalidArgumentError, ModelChangedError, OutOfRangeError
from understory.inputs.batches import Batches
from understory.v1.batch_pb2 import Batch
from understory.v1.inference_pb2 import RecourseRequest, WhatIfRequest

# The fields that a stream's later requests repeat.
EACH_REQUEST = (
    "reproducible",
    "keep_going",
    "targets",
    "decode",
    "feature_values",
    "sequences",
    "reason_table",
)
# The kinds of request that repeat every field.
REPEATING = (WhatIfRequest, RecourseRequest)


def requests_for(first: Any, batches: Iterator[tuple[int, Batch]]) -> Iterator[Any]:
    """Yields a request for each batch. Only the first names the model and has all the options."""
    fields = {field.name: value for field, value in first.ListFields()}
    for _, batch in batches:
        yield type(first)(**fields, batch=batch)
        if not isinstance(first, REPEATING):
            fields = {name: value for name, value in fields.items() if name in EACH_REQUEST}


class Replies:
    """Keeps a call's replies as they are, for a result that is made once all have come."""

    def __init__(self) -> None:
        self.messages: list[Any] = []
        self.diagnostics = Diagnostics()

    def keep(self, reply: Any, origin: int) -> bool:
        self.messages.append(reply)
        self.diagnostics.add(reply, origin)
        return True


@dataclass
class BulkCall:
    """Runs a method as a unary call if the rows fit, or else as a stream."""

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
        head = next(batches, None)
        if head is not None and head[1].rows == rows:
            self.request.batch.CopyFrom(head[1])
            # If it is too much for one reply, it is streamed, which reports any other limit.
            with contextlib.suppress(OutOfRangeError):
                reply = yield Call.unary(self.method, self._named())
                if not getattr(reply, "unlisted_flags", 0):
                    self._receive(reply)
            self.request.ClearField("batch")
        if self.done == rows and not progress:
            return
        with progress_of(progress, rows) as report:
            report(self.done)
            if head is not None and self.done < rows:
                yield from self._stream(itertools.chain([head], batches), report)

    def _stream(
        self, batches: Iterator[tuple[int, Batch]], report: Callable[[int], object]
    ) -> Operation[None]:
        unsent = [batches]

        def requests() -> Iterator[Any]:
            """The first attempt takes the batches already begun. A later one cuts them afresh."""
            self.origin = self.done
            rest = unsent.pop() if unsent else self.batches.cut(self.done)
            return requests_for(self._named(), rest)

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
        """Whether a version has answered some rows, and so must answer the rest."""
        return self.ref is not None and self.done > 0

    def _named(self) -> Any:
        if self.ref is not None:
            self.request.model = name_of(self.ref.info.id) if self._pinned() else self.ref.name
        return self.request

    def _receive(self, reply: Any) -> bool:
        if self.ref is not None:
            if self.done > 0 and reply.model != self.ref.info.id:
                raise ModelChangedError(
                    f"the stream broke after {self.done} rows, and {name_of(reply.model)} now "
                    "has other files than those that answered them; call again"
                )
            self.ref.adopt(reply.model)
        if self.origin + reply.rows.first != self.done:
            raise CallError(
                f"a reply starts at row {self.origin + reply.rows.first}, not {self.done}"
            )
        whole = self.keep(reply, self.origin)
        self.done += reply.rows.count if whole else 0
        return whole
