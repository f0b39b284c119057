"""The nightly job: Parquet to Parquet with an id and three reasons, beside the kernels alone."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from xgboost.sklearn import XGBClassifier

import understory
from tests.bench.files import census_rows
from tests.bench.programs import print_heading, print_row, time_command
from tests.bench.speed import time_ours
from tests.bench.suite import ADULT, BATCH_ROWS, generate_table, read_table

MODELS = [(100, 6), (100, 8), (500, 6)]  # Trees, and their depth.
CORES = len(os.sched_getaffinity(0))


def adult(data: Path | None) -> tuple[pd.DataFrame, pd.Series]:
    if data is None:
        features, labels = generate_table(ADULT)
        return pd.DataFrame(features).add_prefix("c"), pd.Series(labels)
    table = census_rows(data).drop(columns=ADULT.label)
    texts = table.select_dtypes(exclude="number")
    return table.astype(dict.fromkeys(texts, "category")), pd.Series(read_table(ADULT, data)[1])


def write_rows(table: pd.DataFrame, count: int, path: Path) -> None:
    """Draws rows, and gives each a 19-digit id. Text is plain, as Spark would save it."""
    rows = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    rows = rows.cast(
        pa.schema((f.name, getattr(f.type, "value_type", f.type)) for f in rows.schema)
    )
    random = np.random.default_rng(0)
    with pq.ParquetWriter(path, rows.schema.append(pa.field("id", pa.int64()))) as writer:
        for _ in range(count // 10**6):
            ids = pa.array(random.integers(10**18, 2**63, 10**6))
            writer.write_table(rows.take(random.choice(len(rows), 10**6)).append_column("id", ids))


def kernels_rate(model: Path) -> float:
    """Rows a second, from a copy of the bare kernels on each core at once."""
    with ThreadPoolExecutor(CORES) as pool:
        copies = pool.map(lambda _: time_ours(model, f"explain:{BATCH_ROWS}")[0], range(CORES))
        return sum(BATCH_ROWS / seconds for seconds in copies)


def seconds_of(work: Callable[[], object]) -> str:
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.2f}"


def run(data: Path | None, folder: Path) -> None:
    table, labels = adult(data)
    for count in (10**6, 10**7):
        write_rows(table, count, folder / f"{count}.parquet")
    codes = table.apply(lambda c: c.cat.codes.where(c.notna()) if c.dtype == "category" else c)
    heading = [
        "Trees, depth",
        "Kernels, rows/s",
        "10 million rows, s",
        "Share of the kernels' rate",
    ]
    print_heading(f"With {CORES} cores:", [*heading, "Peak MB", "The same for 1 million"])
    for trees, depth in MODELS:
        model = XGBClassifier(
            n_estimators=trees, max_depth=depth, learning_rate=0.05, enable_categorical=True
        ).fit(table, labels)
        saved = folder / f"nightly-{trees}-{depth}" / "model.ubj"
        saved.parent.mkdir()
        model.save_model(saved)
        sample = codes.sample(BATCH_ROWS, random_state=0).to_numpy(np.float32)
        np.ascontiguousarray(sample).tofile(saved.with_suffix(".rows"))
        job: list[str | Path] = [
            "--reasons",
            "--top=3",
            "--keep=id",
            "--out",
            folder / "out.parquet",
        ]
        before = kernels_rate(saved)
        (_, small), (seconds, large) = (
            time_command("explain", saved, folder / f"{count}.parquet", *job)
            for count in (10**6, 10**7)
        )
        rate = max(before, kernels_rate(saved))
        shares = [f"{rate:,.0f}", f"{seconds:.1f}", f"{10**7 / seconds / rate:.0%}"]
        print_row([f"{trees}, {depth}", *shares, round(large / 1e6), round(small / 1e6)])

    print_heading(
        "From Python, 500,000 rows with three reasons and the first model, in seconds:",
        [
            "reasons",
            "to_arrow",
            "to_pandas(wide=True)",
            "to_pandas",
            "score_files, for twice as many",
        ],
    )
    loaded = understory.load(folder / "nightly-100-6/model.ubj", device="cpu")
    rows = table.sample(500_000, replace=True, random_state=0)
    results: list[understory.Reasons] = []
    times = [seconds_of(lambda: results.append(loaded.reasons(rows, count=3))) for _ in range(3)]
    print_row(
        [
            min(times),
            seconds_of(results[0].to_arrow),
            seconds_of(lambda: results[1].to_pandas(wide=True)),
            seconds_of(results[2].to_pandas),
            seconds_of(
                lambda: loaded.score_files(
                    folder / f"{10**6}.parquet", folder / "out.parquet", keep=["id"], count=3
                )
            ),
        ]
    )
