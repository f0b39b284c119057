#!/usr/bin/env python3
"""Checks and times Understory on this host's GPU, in under nine minutes.

It runs from the folder that `./dev gpu-bundle` packs, and needs the driver and Python 3.10. Each
figure is printed as it comes. At the end it writes the manual's table to results.md, or to the
file that is named, and exits with 1 if any step failed.
"""

import array
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
UNDERSTORY, TESTS, TIME_ENGINE = (
    HERE / "bin" / n for n in ("understory", "gpu_test", "time_engine")
)
DEADLINE = time.monotonic() + 520
STREAMS = 6
# Warps in a block, rows in a pass, and the bytes from which answers skip pinned memory. The best
# belong in kernels/cuda/cuda.h.
SETTINGS = (
    "1:65536:1048576",
    "4:65536:1048576",
    "2:16384:1048576",
    "2:65536:0",
    "2:65536:999999999",
)

failures: list[str] = []


def say(*words: object) -> None:
    print(*words, flush=True)


def step(title: str, seconds: float, *command: object, may_fail: bool = False) -> str:
    """Shows the command's output line by line, and returns it."""
    say("\n==", title)
    lines, words = [], [str(word) for word in command]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        timer = threading.Timer(min(seconds, DEADLINE - time.monotonic()), process.kill)
        timer.start()
        for line in process.stdout or []:
            say(line.rstrip())
            lines.append(line)
        timer.cancel()
    if process.returncode != 0 and not may_fail:
        hint = ", as at the time limit" if process.returncode == -signal.SIGKILL else ""
        say(f"FAILED with status {process.returncode}{hint}: {title}")
        failures.append(title)
    return "".join(lines)


def records_in(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def timed(title: str, seconds: float, *command: object) -> dict[str, dict[str, Any]]:
    """The command's timings, under names such as "explain:64"."""
    records = records_in(step(title, seconds, *command))
    return {f"{each['task']}:{each['rows']}": each for each in records if "task" in each}


def time_engine(device: str, model: Path, *timings: str) -> dict[str, dict[str, Any]]:
    rows = model.with_suffix(".rows")
    return timed(f"{model.stem} on {device}", 30, TIME_ENGINE, device, model, rows, *timings)


def sanitize() -> None:
    tool = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
    if tool is None:
        return say("\n== Skipped compute-sanitizer, which is not on PATH")
    trial = step(
        "Trying compute-sanitizer", 20, tool, TESTS, "--gtest_filter=*Infinity*", may_fail=True
    )
    if "Device not supported" in trial:
        return say("Skipped compute-sanitizer, which refuses this device")
    for name in ("memcheck", "racecheck"):
        flags = ["--tool", name, "--error-exitcode", 1, TESTS, "--gtest_brief=1"]
        step(f"Engine tests under {name}", 80, tool, *flags, "--gtest_filter=*/SmallPasses")
    return None


@contextlib.contextmanager
def server(models: Path, device: str) -> Iterator[str]:
    ports = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
    command = [str(UNDERSTORY), "serve", f"--models={models}", f"--device={device}", *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = (json.loads(line) for line in process.stderr or [] if line.startswith("{"))
            yield next((line["listen"] for line in lines if line["event"] == "serving"), "")
        finally:
            process.kill()


def contributions(address: str, rows: Path) -> list[float]:
    flags = ["--server", address, "--no-header", "--format=jsonl"]
    command = [str(UNDERSTORY), "explain", "m", str(rows), *flags]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=30, check=True)
    rows_out = records_in(output.stdout)
    return [x for row in rows_out for outputs in row["contributions"].values() for x in outputs]


def serve(model: Path, columns: int, folder: Path) -> list[list[str]]:
    """Holds several streams at once against the CPU's answers, and then loads each server."""
    (folder / "models/m/1").mkdir(parents=True)
    shutil.copy(model, folder / "models/m/1/model.ubj")
    cells, rows = array.array("f", model.with_suffix(".rows").read_bytes()), folder / "rows.csv"
    lines = (",".join(map(str, cells[i : i + columns])) for i in range(0, len(cells), columns))
    rows.write_text("".join(f"{line}\n" for line in lines) * 8)
    table, expected = [], None
    for device in ("cpu", "cuda"):
        with server(folder / "models", device) as address, ThreadPoolExecutor(STREAMS) as pool:
            answers = list(pool.map(contributions, [address] * STREAMS, [rows] * STREAMS))
            expected = expected or answers[0]
            gaps = [abs(each[i] - x) for each in answers for i, x in enumerate(expected)]
            say(f"\n== {STREAMS} streams at once on {device} are within {max(gaps):.1e} of the CPU")
            if not all(gap < 1e-5 for gap in gaps):
                failures.append(f"{STREAMS} streams on {device}")
            for batch, callers in ((64, 1), (4096, STREAMS)):
                flags = ["--batch", batch, "--concurrency", callers, "--seconds", 2, "--no-header"]
                command = [UNDERSTORY, "load", "m", rows, "--server", address, "--format=jsonl"]
                title = f"{callers} of {batch:,} rows"
                for run in records_in(step(f"{title} on {device}", 20, *command, *flags)):
                    rate = f"{run['calls_per_second'] * batch:,.0f}"
                    table.append([device, title, rate, f"{run['p50_ms']:.2f}"])
    return table


def markdown(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def time_model(model: Path) -> tuple[list[str], float]:
    """Returns the model's line of the table, and its rate in a large batch."""
    against = f"against:1024:{model.with_suffix('.rows')}"
    small = ["explain:1", "explain:64", "explain:1024"]
    gpu = time_engine(
        "cuda", model, "explain:65536", *small, "predict:65536", "pairs:1024", against
    )
    cpu = time_engine("cpu", model, *small)
    peer = timed(f"{model.stem} in XGBoost", 20, sys.executable, HERE / "libraries.py", model)

    def times(task: str, scale: float, *runs: dict[str, dict[str, Any]]) -> str:
        return " / ".join(
            f"{run[task]['seconds'] * scale:,.1f}" if task in run else "n/a" for run in runs
        )

    rate = gpu.get("explain:65536", {}).get("split_rows_per_second", 0) / 1e9
    line = [times("explain:1", 1e6, gpu, cpu), times("explain:64", 1e6, gpu, cpu)]
    line += [times("explain:1024", 1e3, gpu, cpu), times("explain:65536", 1e3, gpu, peer)]
    return [model.stem, *line, f"{rate:.1f}"], rate


def main() -> int:
    results = Path(sys.argv[1] if len(sys.argv) > 1 else HERE / "results.md")
    driver = [os.environ.get("LD_LIBRARY_PATH"), "/usr/local/nvidia/lib64"]
    os.environ.update(
        LD_LIBRARY_PATH=":".join(filter(None, driver)), PYTHONPATH=str(HERE / "python")
    )
    models = sorted(HERE.glob("suite/*.ubj"))
    usual = next((each for each in models if each.stem == "adult-med"), models[0])
    if shutil.which("nvidia-smi"):
        step("The card", 10, "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv")
    # The engine tests would skip themselves without a GPU, which must not look like a pass.
    opened = step("Opening the GPU", 30, TIME_ENGINE, "cuda", usual, usual.with_suffix(".rows"))
    if failures:
        return 1
    [loaded] = records_in(opened)
    step("Engine tests", 60, TESTS, "--gtest_brief=1")
    step("CuPy and PyTorch", 60, sys.executable, HERE / "libraries.py", usual, "arrays")
    lines, rates = zip(*(time_model(model) for model in models), strict=True)
    served = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            served = serve(usual, loaded["columns"], Path(folder))
    except (subprocess.SubprocessError, IndexError) as error:
        failures.append(f"The server: {error}")
    for setting in SETTINGS:
        time_engine(f"cuda:{setting}", usual, "explain:1024", "explain:65536")
    sanitize()
    heading = ["Model", "1 row, µs: GPU / a core", "64 rows, µs", "1,024 rows, ms"]
    heading += ["65,536 rows, ms: GPU / XGBoost's", "Billion split-rows a second"]
    results.write_text(
        f"Explanations on {loaded['device']}, transfers included. The suite's mean is "
        f"{sum(rates) / len(rates):.1f} billion split-rows a second.\n\n"
        f"{markdown(heading, lines)}\n"
        f"Through a server on {os.cpu_count()} cores, with {usual.stem}:\n\n"
        + markdown(["Device", "Callers and their batch", "Rows a second", "Median, ms"], served)
        + "".join(f"\nFAILED: {title}\n" for title in failures),
        "utf-8",
    )
    say(f"\n== {results}\n\n{results.read_text('utf-8')}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
