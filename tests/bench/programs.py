"""Runs the programs that are being measured, and prints the figures."""

import json
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BUILT = Path(__file__).parents[2] / "bazel-bin"
UNDERSTORY = BUILT / "understory"


def json_lines(*command: str | Path) -> list[dict[str, Any]]:
    result = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def time_engine(model: Path, rows: Path, *timings: str) -> list[dict[str, Any]]:
    """What loading took, and then each timing. See time_engine.cc."""
    return json_lines(BUILT / "tests/bench/time_engine", "cpu", model, rows, *timings)


def time_reading(model: Path, rows: Path) -> float:
    return float(subprocess.check_output([BUILT / "tests/bench/time_reading", model, rows]))


def time_command(*arguments: str | Path) -> tuple[float, int]:
    """Seconds, and peak bytes. The peak is read from /proc, since rusage would count ours too."""
    command = [UNDERSTORY, *arguments, "--device", "cpu"]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
                peak = int(found[1]) * 1024
            time.sleep(0.02)
    if process.returncode != 0:
        raise SystemExit(f"understory {arguments[0]} failed")
    return time.perf_counter() - start, peak


def print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(title: str, cells: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(cells)
    print_row(["---"] + ["---:"] * (len(cells) - 1))
