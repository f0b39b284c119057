"""Trains the demo bundle on the UCI Adult table: ./dev python models/demo/train.py adult.csv"""

import argparse
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

HERE = Path(__file__).parent
UNDERSTORY = HERE.parents[1] / "bazel-bin" / "understory"
BUNDLE = HERE / "repository" / "census" / "1"
LABEL = "income"


def understory(*arguments: str | Path, rows: str) -> str:
    return subprocess.check_output([UNDERSTORY, *arguments], input=rows, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="Adult as CSV, with a header and empty gaps")
    table = pd.read_csv(parser.parse_args().table)
    # No numeric column of Adult has gaps. Making some shows fill and its flag at work.
    gaps = np.random.default_rng(0).random(len(table)) < 0.02
    rows = table.assign(hours_per_week=table["hours_per_week"].mask(gaps)).to_csv(index=False)

    BUNDLE.mkdir(parents=True, exist_ok=True)
    state = BUNDLE / "preprocessing.json"
    continuous = table.select_dtypes("number").columns
    categorical = table.columns.drop([*continuous, LABEL])
    columns = ["--categorical", ",".join(categorical), "--continuous", ",".join(continuous)]
    print(understory("fit", "-", *columns, "--label", LABEL, "--force", "--out", state, rows=rows))
    matrix = understory("transform", state, "-", "--targets", "--format", "csv", rows=rows)
    features = pd.read_csv(io.StringIO(matrix))
    targets = features.pop(LABEL)
    booster = xgboost.train(
        {"objective": "binary:logistic", "max_depth": 4, "eta": 0.2},
        xgboost.DMatrix(features, targets),
        num_boost_round=60,
    )
    booster.save_model(BUNDLE / "model.json")

    examples = (HERE / "examples.jsonl").read_text(encoding="utf-8").splitlines()
    serving = {"format_version": 1, "examples": [json.loads(line) for line in examples]}
    (BUNDLE / "serving.json").write_text(json.dumps(serving, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
