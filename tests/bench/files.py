"""Ten million rows of CSV through the command line, beside pandas only reading them."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.bench.programs import print_heading, print_row, time_command, time_reading
from tests.bench.suite import ADULT

DEMO = Path(__file__).parents[2] / "models/demo"
CENSUS = DEMO / "repository/census/1"


def census_rows(data: Path | None) -> pd.DataFrame:
    if data:
        return pd.read_csv(data / ADULT.file)
    table = pd.read_json(DEMO / "examples.jsonl", lines=True).convert_dtypes()
    table = table.sample(ADULT.rows, replace=True, random_state=0)
    return table.assign(fnlwgt=np.random.default_rng(0).integers(10**4, 10**6, ADULT.rows))


def run(data: Path | None, folder: Path) -> None:
    print_heading(
        f"Census rows in CSV through the demo model, with {len(os.sched_getaffinity(0))} cores:",
        [
            "Rows",
            "File",
            "Reading, one core",
            "pandas.read_csv",
            "understory predict",
            "Peak memory",
        ],
    )
    table = census_rows(data)
    header, body = table.to_csv(index=False).split("\n", 1)
    path = folder / "rows.csv"
    for wanted in (10**6, 10**7):
        repeats = -(-wanted // len(table))
        with path.open("w") as file:
            file.writelines([header, "\n", *[body] * repeats])
        megabytes = path.stat().st_size / 1e6
        ours = time_reading(CENSUS, path)
        start = time.perf_counter()
        rows = sum(len(chunk) for chunk in pd.read_csv(path, chunksize=100_000))
        peer = time.perf_counter() - start
        seconds, peak = time_command("predict", CENSUS, path, "--format", "csv")
        reading = [f"{megabytes / each:.0f} MB/s" for each in (ours, peer)]
        print_row(
            [
                f"{rows:,}",
                f"{megabytes:,.0f} MB",
                *reading,
                f"{seconds:.1f} s",
                f"{peak / 1e6:.0f} MB",
            ]
        )
