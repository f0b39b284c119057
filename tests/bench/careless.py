"""The storm's careless callers, all at once: python -m tests.bench.careless ADDRESS SECONDS SEED"""

import asyncio
import contextlib
import json
import os
import random
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import numpy as np

from understory.v1.batch_pb2 import Batch, Block, Numbers
from understory.v1.inference_pb2 import ExplainRequest

COLUMNS = 30
SERVICE = "/understory.v1.InferenceService/"


def rows_of(count: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal((count, COLUMNS), np.float32)


def batch_of(rows: Any) -> Batch:
    numbers = Numbers(type="DATA_TYPE_FLOAT32", values=rows.tobytes())
    return Batch(rows=len(rows), blocks=[Block(width=COLUMNS, dense=numbers)])


def request(rows: int, **fields: Any) -> bytes:
    return ExplainRequest(model="m", batch=batch_of(rows_of(rows)), **fields).SerializeToString()


class Caller:
    """One connection. Each method is one way of being careless; `ends` counts how calls end."""

    def __init__(self, channel: Any, draw: random.Random, ends: Counter[str]) -> None:
        self.unary = channel.unary_unary(SERVICE + "Explain")
        self.stream = channel.stream_stream(SERVICE + "ExplainStream")
        self.draw, self.ends = draw, ends

    async def _await(self, calls: list[Any]) -> None:
        self.ends.update([(await call.code()).name for call in calls])

    async def stall(self) -> None:
        """Sends without end, and reads nothing."""
        message = request(self.draw.choice([1, 50, 2000, 20_000]))
        seconds = self.draw.uniform(2, 15)
        calls = [self.stream(iter([message] * 5000), timeout=seconds) for _ in range(8)]
        await self._await(calls)

    async def idle(self) -> None:
        """Opens streams, and never uses them."""
        calls = []
        for _ in range(10):
            calls += [self.stream(timeout=15) for _ in range(100)]
            await asyncio.sleep(0.1)
        await self._await(calls)

    async def vanish(self) -> None:
        """Drops its connection with calls at any stage."""
        message = request(20_000)
        calls = [self.unary(message) for _ in range(4)]
        await asyncio.sleep(self.draw.uniform(0, 0.3))
        self.ends["vanished"] += len(calls)

    async def oversize(self) -> None:
        """Sends far too much in one message, or a message that swells when it is parsed."""
        megabytes = self.draw.choice([0, 50, 300])
        await self._await([self.unary(bytes(megabytes << 20) or b"\x12\0" * 5_000_000, timeout=10)])
        await asyncio.sleep(self.draw.uniform(1, 4))

    async def burst(self) -> None:
        """Sends many large batches at the same moment."""
        message = request(60_000)
        await self._await([self.stream(iter([message]), timeout=3) for _ in range(30)])
        await asyncio.sleep(self.draw.uniform(1, 4))

    async def prepare(self) -> None:
        """Brings a large background or asks for pairs, and often gives up."""
        background = {"batch": batch_of(rows_of(self.draw.choice([100, 5000, 200_000])))}
        choices: list[dict[str, Any]] = [{"options": {"background": background}}, {"pairs": {}}]
        message = request(20, **self.draw.choice(choices))
        await self._await([self.unary(message, timeout=self.draw.uniform(0.1, 3))])


async def misbehave(address: str, seconds: float, seed: int) -> Counter[str]:
    ends: Counter[str] = Counter()

    async def repeat(way: Callable[[Caller], Awaitable[None]], draw: random.Random) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
        while True:
            async with grpc.aio.insecure_channel(address, options) as channel:
                await way(Caller(channel, draw, ends))
            await asyncio.sleep(draw.uniform(0, 0.5))

    ways = [Caller.stall, Caller.idle] * 3 + [Caller.prepare] * 2
    ways += [Caller.vanish, Caller.oversize, Caller.burst]
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.gather(
                *(repeat(way, random.Random(f"{seed} {i}")) for i, way in enumerate(ways))
            )
    return ends


if __name__ == "__main__":
    os.nice(10)  # They stand for callers on other machines.
    print(json.dumps(asyncio.run(misbehave(sys.argv[1], float(sys.argv[2]), int(sys.argv[3])))))
