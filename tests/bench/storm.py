"""One well-behaved caller beside careless ones, reloads and broken versions, under a memory cap."""

import functools
import json
import queue
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import xgboost

from tests.bench.careless import SERVICE, batch_of, rows_of
from tests.bench.programs import UNDERSTORY, print_heading, print_row
from tests.bench.serving import started
from understory.v1.inference_pb2 import ExplainRequest, ExplainResponse

CAP_MIB = 1280  # On the data segment. The server sets 256 of that aside for stacks.
CALLS_PER_SECOND = 100
SETTLING_SECONDS = 40
SETTLED_MIB = 32  # Within this of where it began, memory counts as having returned.
ROWS = rows_of(200, seed=1)


@dataclass
class Outcome:
    milliseconds: list[float] = field(default_factory=list)
    lost: Counter[str] = field(default_factory=Counter)
    wrong: int = 0
    versions: set[int] = field(default_factory=set)
    # In MiB. `allowed` is the server's whole bound, less the models' share, which they barely use.
    memory: dict[str, int] = field(default_factory=dict)
    careless: dict[str, int] = field(default_factory=dict)
    events: Counter[str] = field(default_factory=Counter)

    def judge(self, expected: list[Any], row: int, seconds: float, call: Any) -> None:
        if call.code() != grpc.StatusCode.OK:
            self.lost[f"{call.code().name}: {call.details()}"] += 1
            return
        version = call.result().model.version
        self.milliseconds.append(1e3 * seconds)
        self.versions.add(version)
        contributions = np.frombuffer(call.result().batch.contributions, "<f4")
        right = expected[version % 2][row, :-1]
        self.wrong += not np.allclose(contributions, right, rtol=0, atol=1e-4)


def train(seed: int) -> xgboost.Booster:
    rows = rows_of(5000, seed)
    matrix = xgboost.DMatrix(rows, np.sin(rows).sum(axis=1) + rows[:, 0] * rows[:, 1])
    return xgboost.train({"max_depth": 6, "nthread": 1}, matrix, 200)


def publish(models: Path, version: int, contents: bytes) -> None:
    (models / "m/.new").mkdir(parents=True)
    (models / "m/.new/model.ubj").write_bytes(contents)
    (models / "m/.new").rename(models / f"m/{version}")
    shutil.rmtree(models / f"m/{version - 3}", ignore_errors=True)


def churn(models: Path, files: list[bytes], server: Any, seed: int, done: threading.Event) -> None:
    """Publishes the two models by turns, each second, and cuts about a third of them short."""
    draw, version = random.Random(seed), 1
    while not done.wait(1):
        version += 1
        whole = files[version % 2]
        publish(models, version, whole[: len(whole) // 2] if draw.random() < 1 / 3 else whole)
        server.send_signal(signal.SIGHUP)


def behave(address: str, seconds: float, expected: list[Any], outcome: Outcome) -> None:
    """Explains single rows at a fixed rate, with no retries. Each is timed from when it was due."""
    ended: queue.Queue[tuple[int, float, Any]] = queue.Queue()

    def note(row: int, due: float, call: Any) -> None:
        ended.put((row, time.monotonic() - due, call))

    with grpc.insecure_channel(address, [("grpc.enable_retries", 0)]) as channel:
        explain = channel.unary_unary(
            SERVICE + "Explain", ExplainRequest.SerializeToString, ExplainResponse.FromString
        )
        start, count = time.monotonic(), int(seconds * CALLS_PER_SECOND)
        unjudged = 0
        for sent in range(count):
            due, row = start + sent / CALLS_PER_SECOND, sent % len(ROWS)
            time.sleep(max(due - time.monotonic(), 0))
            call = explain.future(
                ExplainRequest(model="m", batch=batch_of(ROWS[[row]])), timeout=30
            )
            call.add_done_callback(functools.partial(note, row, due))
            unjudged += 1
            while not ended.empty() or (unjudged and sent == count - 1):
                outcome.judge(expected, *ended.get())
                unjudged -= 1


def mebibytes(pid: int, key: str) -> int:
    return int(re.findall(key + r":\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) >> 10


def await_event(log: Path, name: str) -> dict[str, str]:
    for _ in range(600):
        for line in map(json.loads, log.read_text().split("\n")[:-1]):
            if line["event"] == name:
                return dict(line)
        time.sleep(0.1)
    raise TimeoutError(log.read_text())


def weather(binary: Path, folder: Path, seconds: float, seed: int) -> Outcome:
    boosters = [train(0), train(1)]
    files = [bytes(booster.save_raw("ubj")) for booster in boosters]
    expected = [booster.predict(xgboost.DMatrix(ROWS), pred_contribs=True) for booster in boosters]
    models, log, outcome, done = (
        folder / "storm",
        folder / "storm.log",
        Outcome(),
        threading.Event(),
    )
    publish(models, 1, files[1])
    command = ["serve", "--models", str(models), "--device", "cpu", "--threads", "2"]
    command += ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_MIB << 20, CAP_MIB << 20))

    with (
        log.open("w") as errors,
        started(binary, *command, stderr=errors, preexec_fn=cap) as server,
    ):
        address = await_event(log, "serving")["listen"]
        total, for_models = map(int, re.findall(r"\d+", await_event(log, "memory")["message"])[:2])
        behave(address, 1, expected, Outcome())
        memory = outcome.memory = {
            "allowed": total - for_models,
            "before": mebibytes(server.pid, "VmRSS"),
        }
        reloader = threading.Thread(target=churn, args=[models, files, server, seed, done])
        reloader.start()
        careless = [sys.executable, "-m", "tests.bench.careless", address, str(seconds), str(seed)]
        try:
            with started(
                *careless, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
            ) as others:
                behave(address, seconds, expected, outcome)
                outcome.careless = json.loads(others.communicate(timeout=60)[0])
        finally:
            done.set()
            reloader.join()
        for _ in range(SETTLING_SECONDS):
            time.sleep(1)
            memory |= {
                "peak": mebibytes(server.pid, "VmHWM"),
                "after": mebibytes(server.pid, "VmRSS"),
            }
            if memory["after"] <= memory["before"] + SETTLED_MIB:
                break
    outcome.events.update(json.loads(line)["event"] for line in log.read_text().splitlines())
    return outcome


def run(folder: Path, seconds: float = 600, seed: int = 0) -> None:
    outcome = weather(UNDERSTORY, folder, seconds, seed)
    latencies = np.percentile(outcome.milliseconds, [50, 99, 100])
    print_heading(f"A storm of {seconds} s, with seed {seed}:", ["Figure", "Value"])
    print_row(
        ["Calls answered", f"{len(outcome.milliseconds):,}, by {len(outcome.versions)} versions"]
    )
    print_row(["Calls lost", dict(outcome.lost) or 0])
    print_row(["Wrong answers", outcome.wrong])
    print_row(["Median, p99 and slowest, ms", ", ".join(f"{each:.1f}" for each in latencies)])
    print_row(["Resident MiB", outcome.memory])
    print_row(["How the careless calls ended", outcome.careless])
    print_row(["Lines in the log", dict(outcome.events)])
