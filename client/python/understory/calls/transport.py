"""Runs an operation (see call.py) over a gRPC channel, either blocking or under asyncio.

grpc.aio is not used, because it replaces a stream's status with INTERNAL if a write meets the
stream's end. That would hide both the server's error and whether the stream may be resumed.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import grpc

from understory.calls.call import (
    METHODS,
    Call,
    Finished,
    Operation,
    OtherVersionError,
    T,
    advance,
    serialize,
)
from understory.calls.connection import Attempts
from understory.errors import CallError


class Stubs(dict[str, Any]):
    """A channel's callable for each method, by name. Making one takes a while, so each is kept."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel

    def __missing__(self, name: str) -> Any:
        path, *sides, parse_reply = METHODS[name]
        make = getattr(self.channel, "_".join("stream" if side else "unary" for side in sides))
        return self.setdefault(name, make(path, serialize, parse_reply))


def perform(stubs: Stubs, attempts: Attempts, call: Call) -> Any:
    while True:
        try:
            return _try(call, stubs, attempts)
        except grpc.RpcError as failure:
            time.sleep(attempts.wait_after(failure, call.pinned()))


def _try(call: Call, stubs: Stubs, attempts: Attempts) -> Any:
    if not METHODS[call.method].streams_requests:
        return stubs[call.method](next(call.requests()), **attempts.settings())
    with _started(call, stubs, attempts) as rpc:
        if call.receive is None:
            return rpc.result()
        for reply in rpc:
            if call.receive(reply):
                attempts.advanced()


@contextlib.contextmanager
def _started(call: Call, stubs: Stubs, attempts: Attempts) -> Iterator[Any]:
    """Starts the RPC and yields its future or its stream of replies. Cancels it on exit."""
    method, requests = stubs[call.method], call.requests()
    failures: list[Exception] = []

    def sent() -> Iterator[Any]:
        try:
            yield from requests
        except Exception as error:  # gRPC would replace it with a generic error.
            failures.append(error)

    start = method if call.receive else method.future
    streams = METHODS[call.method].streams_requests
    rpc = start(sent() if streams else next(requests), **attempts.settings())
    try:
        yield rpc
    finally:
        rpc.cancel()
        if failures:
            raise failures[0]


async def run_async(operation: Operation[T], stubs: Stubs, attempts: Attempts) -> T:
    """Rows are converted on other threads, so that a large table does not hold up the loop."""
    outcome = None
    while not isinstance(call := await asyncio.to_thread(advance, operation, outcome), Finished):
        try:
            outcome = await _retry_async(call, stubs, attempts)
        except (CallError, OtherVersionError) as error:
            outcome = error
        except BaseException:
            operation.close()
            raise
    return cast(T, call.result)


async def _retry_async(call: Call, stubs: Stubs, attempts: Attempts) -> Any:
    while True:
        try:
            return await _try_async(call, stubs, attempts)
        except grpc.RpcError as failure:
            await asyncio.sleep(attempts.wait_after(failure, call.pinned()))


async def _try_async(call: Call, stubs: Stubs, attempts: Attempts) -> Any:
    loop = asyncio.get_running_loop()
    with _started(call, stubs, attempts) as rpc:
        if call.receive is None:
            ended = asyncio.Event()
            rpc.add_done_callback(lambda _: rpc.cancelled() or loop.call_soon_threadsafe(ended.set))
            await ended.wait()
            return rpc.result()
        reader = ThreadPoolExecutor(1)  # A long stream must not hold one of the loop's own threads.
        try:
            while (reply := await loop.run_in_executor(reader, next, rpc, None)) is not None:
                if call.receive(reply):
                    attempts.advanced()
        finally:
            reader.shutdown(wait=False)
