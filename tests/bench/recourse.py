"""Curves and recourse on Adult, beside DiCE and OCEAN with the same model, columns and costs."""

import json
import os
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.inspection import partial_dependence
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost.sklearn import XGBClassifier

import understory
from tests.bench.client import read_adult, timed
from tests.bench.programs import json_lines, print_heading, print_row

ROWS = 500
PEER_ROWS = 30
ADULT_COLUMNS = ["capital_gain", "hours_per_week", "education_num", "occupation"]
PEERS = Path(__file__).with_name("recourse_peers.py")


def train(table: pd.DataFrame, labels: Any) -> Any:
    """Its features are in the order in which OCEAN makes them."""
    numbers = table.select_dtypes("number")
    steps = [("passthrough" if name in numbers else OneHotEncoder(), [name]) for name in table]
    columns = make_column_transformer(*steps, sparse_threshold=0)
    return make_pipeline(columns, XGBClassifier(n_estimators=100, max_depth=6)).fit(table, labels)


def time_each(method: Any, records: list[Any]) -> tuple[list[float], list[Any]]:
    seconds, results = zip(*(timed(partial(method, [each])) for each in records), strict=True)
    return [1e3 * each for each in seconds], list(results)


def print_curves(model: Any, loaded: understory.Model, rows: pd.DataFrame, column: str) -> None:
    times, results = time_each(loaded.what_if, rows.to_dict("records"))
    steps = statistics.median(sum(map(len, each[0].values())) for each in results)
    print(f"\nAll of a row's curves, {steps:.0f} steps: median {statistics.median(times):.2f} ms")
    ours, summary = timed(lambda: loaded.summarize(rows, vary=column))
    values = {column: [each for each in summary.curves[column].values if each is not None]}
    brute = partial(partial_dependence, method="brute", custom_values=values)
    theirs, _ = timed(lambda: brute(model, rows.astype({column: float}), [column]))
    print(f"Partial dependence of {column}: {theirs / ours:.0f} times scikit-learn's speed")


def cost_of(row: Any, changes: dict[str, Any], spreads: dict[str, float]) -> float:
    moved = {name: value for name, value in changes.items() if value != row[name]}
    return sum(abs(v - row[k]) / spreads[k] if spreads.get(k) else 1 for k, v in moved.items())


def print_peers(model: Any, rows: pd.DataFrame, ours: dict[int, Any], task: Path) -> None:
    print_heading(
        f"Beside peers, on the first {PEER_ROWS} of those rows:",
        ["Peer", "Ways", "Median ms", "Our speed", "Answered", "Its cost ÷ ours", "Cheaper"],
    )
    spreads = json.loads(task.read_text())["spreads"]
    for peer in json_lines(os.environ["UNDERSTORY_RECOURSE_PYTHON"], PEERS, task):
        times, results = ours[peer["ways"]]
        ratios = []
        for row, ways, result in zip(rows.to_dict("records"), peer["found"], results, strict=False):
            valid = [way for way in ways if model.predict(pd.DataFrame([row | way]))[0] == 1]
            if valid:
                least = min(cost_of(row, way, spreads) for way in valid)
                ratios.append(least / np.nan_to_num(result.cost[0], nan=np.inf))
        theirs = 1e3 * statistics.median(peer["seconds"])
        speed = theirs / statistics.median(times[:PEER_ROWS])
        cells = [f"{theirs:,.0f}", f"{speed:,.0f}", len(ratios), f"{statistics.median(ratios):.2f}"]
        print_row([peer["name"], peer["ways"], *cells, sum(each < 1 - 1e-9 for each in ratios)])


def run(data: Path | None, folder: Path) -> None:
    table, labels = read_adult(data)
    table = table.fillna("unknown")  # Neither peer takes a missing value.
    numbers = list(map(str, table.select_dtypes("number")))
    usual = ADULT_COLUMNS if data else [*numbers[:3], table.columns.drop(numbers)[0]]
    model = train(table, labels)
    loaded = understory.load(model, sample=table, device="cpu", threads=1)
    rows = table[model.predict(table) == 0].sample(ROWS, random_state=0)
    print_curves(model, loaded, rows, numbers[0])

    print_heading(
        f"Recourse for {ROWS} declined rows, one at a time, on one thread:",
        ["Columns", "Ways", "Median ms", "95% ms", "Proven", "Found"],
    )
    ours: dict[int, Any] = {}
    for vary, ways in [(usual, 1), (usual, 3), (numbers[:4], 3), (list(map(str, table)), 3)]:
        search = partial(loaded.recourse, to=1, vary=vary, alternatives=ways - 1)
        times, results = time_each(search, rows.to_dict("records"))
        ours.setdefault(ways, (times, results))
        shares = [[each.proven[0] for each in results], [bool(each.ways[0]) for each in results]]
        figures = [f"{each:.1f}" for each in np.percentile(times, [50, 95])]
        names = ", ".join(vary) if len(vary) == len(usual) else f"all {len(vary)}"
        print_row([names, ways, *figures, *(f"{np.mean(each):.1%}" for each in shares)])

    table.assign(label=labels).to_csv(folder / "adult.csv", index=False)
    model[-1].save_model(folder / "adult.json")
    spreads = {name: each.spread for name, each in ours[1][1][0].limits.items()}
    task = {"rows": rows.index[:PEER_ROWS].tolist(), "spreads": spreads}
    (folder / "task.json").write_text(json.dumps(task))
    print_peers(model, rows, ours, folder / "task.json")
