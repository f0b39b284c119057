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

from understory.calls.call import Call, Finished, Operation, T, advance
from understory.calls.connection import Attempts
from understory.errors import CallError


def run(operation: Operation[T], channel: grpc.Channel, attempts: Attempts) -> T:
    with contextlib.closing(operation):
        outcome = None
        while not isinstance(call := advance(operation, outcome), Finished):
            try:
                outcome = _retry(call, channel, attempts)
            except CallError as error:
                outcome = error
        return cast(T, call.result)


def _retry(call: Call, channel: grpc.Channel, attempts: Attempts) -> Any:
    while True:
        try:
            return _try(call, channel, attempts)
        except grpc.RpcError as failure:
            time.sleep(attempts.wait_after(failure, call.pinned()))


def _try(call: Call, channel: grpc.Channel, attempts: Attempts) -> Any:
    if not call.streams_requests:
        return call.bind(channel)(next(call.requests()), **attempts.settings())
    with _started(call, channel, attempts) as rpc:
        if call.receive is None:
            return rpc.result()
        for reply in rpc:
            if call.receive(reply):
                attempts.advanced()


@contextlib.contextmanager
def _started(call: Call, channel: grpc.Channel, attempts: Attempts) -> Iterator[Any]:
    """Starts the RPC and yields its future or its stream of replies. Cancels it on exit."""
    method, requests = call.bind(channel), call.requests()
    failures: list[Exception] = []

    def sent() -> Iterator[Any]:
        try:
            yield from requests
        except Exception as error:  # gRPC would replace it with a generic error.
            failures.append(error)

    start = method if call.receive else method.future
    rpc = start(sent() if call.streams_requests else next(requests), **attempts.settings())
    try:
        yield rpc
    finally:
        rpc.cancel()
        if failures:
            raise failures[0]


async def run_async(operation: Operation[T], channel: grpc.Channel, attempts: Attempts) -> T:
    """Rows are converted on other threads, so that a large table does not hold up the loop."""
    outcome = None
    while not isinstance(call := await asyncio.to_thread(advance, operation, outcome), Finished):
        try:
            outcome = await _retry_async(call, channel, attempts)
        except CallError as error:
            outcome = error
        except BaseException:
            operation.close()
            raise
    return cast(T, call.result)


async def _retry_async(call: Call, channel: grpc.Channel, attempts: Attempts) -> Any:
    while True:
        try:
            return await _try_async(call, channel, attempts)
        except grpc.RpcError as failure:
            await asyncio.sleep(attempts.wait_after(failure, call.pinned()))


async def _try_async(call: Call, channel: grpc.Channel, attempts: Attempts) -> Any:
    loop = asyncio.get_running_loop()
    with _started(call, channel, attempts) as rpc:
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
