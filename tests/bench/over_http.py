"""One explained row over HTTP, beside gRPC and beside FastAPI, all on loopback."""

import json
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

from tests.bench.programs import BUILT, json_lines, print_heading, print_row
from tests.bench.serving import CALLERS, SECONDS, Figures, load, prepare, started, understory


def post(port: int, path: str, bodies: Path, callers: int) -> Figures:
    [figures] = json_lines(
        BUILT / "tests/bench/time_http", str(port), path, bodies, str(callers), str(SECONDS)
    )
    return figures


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def time_fastapi(model: Path, bodies: Path) -> list[Figures]:
    """With a worker for each core, and uvicorn's quickest parser and loop."""
    port, workers = free_port(), str(len(os.sched_getaffinity(0)))
    flags = ["--port", str(port), "--workers", workers, "--log-level", "error", "--no-access-log"]
    command = [sys.executable, "-m", "uvicorn", *flags, "tests.bench.fastapi_server:app"]
    with started(*command, env=os.environ | {"MODEL": str(model)}) as process:
        try:
            time.sleep(8)
            return [post(port, "/explain", bodies, callers) for callers in (1, CALLERS)]
        finally:
            process.terminate()  # It ends its workers, as it could not if it were killed.
            process.wait()


def run(data: Path | None, folder: Path) -> None:
    models, rows = prepare(data, folder)
    records = [
        {f"f{i}": x if x == x else None for i, x in enumerate(row)}
        for row in np.loadtxt(rows, delimiter=",").tolist()
    ]
    for key in ("records", "instances"):
        (folder / key).write_text("".join(json.dumps({key: [each]}) + "\n" for each in records))
    peer = time_fastapi(models / "m/1/model.ubj", folder / "records")
    print_heading(
        "One explained row in each call:",
        [
            "Server",
            "One caller: median, µs",
            "p99, µs",
            f"{CALLERS} callers: calls/s",
            "Times FastAPI's",
        ],
    )

    def show(name: str, alone: Figures, crowd: Figures) -> None:
        latencies = [f"{1e3 * alone[key]:,.0f}" for key in ("p50_ms", "p99_ms")]
        rate = crowd["calls_per_second"]
        print_row([name, *latencies, f"{rate:,.0f}", f"{rate / peer[1]['calls_per_second']:.1f}"])

    show("FastAPI around XGBoost", *peer)
    port = free_port()
    with understory(models, "--http", f"127.0.0.1:{port}") as (_, address):
        show("gRPC", *(load(address, rows, "--concurrency", each) for each in (1, CALLERS)))
        for name, path, key in [
            ("HTTP, our own API", "/understory/v1/models/m:explain", "records"),
            ("HTTP, KServe's V1", "/v1/models/m:explain", "instances"),
        ]:
            show(name, *(post(port, path, folder / key, each) for each in (1, CALLERS)))
