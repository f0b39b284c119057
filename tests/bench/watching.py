"""What drift metrics and the decision log cost, from two servers that take one load in turn."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tests.bench.files import CENSUS, census_rows
from tests.bench.programs import print_heading, print_row
from tests.bench.serving import load, understory

TURNS = 20
LOADS = {
    "Explain, one row, 64 callers": ("--concurrency", 64),
    "Predict, one row, 64 callers": ("--concurrency", 64, "--predict"),
    "Explain, one row, one caller": ("--concurrency", 1),
    "Predict, 1,024 rows, 4 callers": ("--concurrency", 4, "--batch", 1024, "--predict"),
}


def take_turns(
    data: Path | None, folder: Path, on: Sequence[str], off: Sequence[str], what: str
) -> None:
    models, rows = folder / "watched", folder / "census.csv"
    if not models.exists():
        (models / "m").mkdir(parents=True)
        (models / "m/1").symlink_to(CENSUS)
    census_rows(data).head(4096).to_csv(rows, index=False)
    print_heading(
        f"The demo's throughput with {what}, as a share of that without, over {TURNS} turns:",
        ["Load", "Calls/s", "Median share", "Middle half of the turns"],
    )
    with understory(models, *on) as (_, first), understory(models, *off) as (_, second):
        for name, flags in LOADS.items():
            rates = [
                load(address, rows, *flags, seconds=1, header=True)["calls_per_second"]
                for address in (first, second) * TURNS
            ]
            low, median, high = np.percentile(np.divide(rates[::2], rates[1::2]), [25, 50, 75])
            rate = f"{np.median(rates[::2]):,.0f}"
            print_row([name, rate, f"{median:.0%}", f"{low:.0%} to {high:.0%}"])


def run(data: Path | None, folder: Path) -> None:
    take_turns(data, folder, [], ["--watch-columns", "0"], "drift metrics")


def decisions(data: Path | None, folder: Path) -> None:
    take_turns(data, folder, ["--decisions", str(folder / "decisions")], [], "a decision log")
