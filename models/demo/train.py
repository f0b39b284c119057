"""Trains the demo bundle on the UCI Adult table: ./dev python models/demo/train.py adult.csv"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

HERE = Path(__file__).parent
BUNDLE = HERE / "repository" / "census" / "1"
LABEL = "income"
STD_PADDING = 1e-7

Json = dict[str, Any]


def fit(table: pd.DataFrame) -> tuple[Json, pd.DataFrame]:
    """Fits fastai's three steps, and returns their state and the features in fastai's order."""
    columns: list[Json] = []
    categorical: list[tuple[Json, Any]] = []
    flags: list[tuple[Json, Any]] = []
    continuous: list[tuple[Json, Any]] = []
    for name in table.columns:
        cells = table[name]
        feature = {"name": name, "column": name}
        if not pd.api.types.is_numeric_dtype(cells):
            texts = sorted(cells.dropna().unique())
            columns.append({"name": name, "vocabulary": {"texts": texts}})
            codes = pd.Categorical(cells, texts).codes + 1
            categorical.append((feature | {"steps": [{"categorify": {}}]}, codes))
            continue
        steps: list[Json] = []
        if cells.isna().any():
            columns.append({"name": name})
            flag = {"name": f"{name}_na", "column": name, "steps": [{"flag_missing": {}}]}
            flags.append((flag, cells.isna() + 1))
            steps.append({"fill": {"value": cells.median()}})
            cells = cells.fillna(cells.median())
        else:
            columns.append({"name": name, "required": True})
        mean, std = cells.mean(), cells.std(ddof=0)
        steps.append({"normalize": {"mean": mean, "std": std}})
        continuous.append((feature | {"steps": steps}, (cells - mean) / (std + STD_PADDING)))
    features = categorical + flags + continuous
    state = {"format_version": 1, "columns": columns, "features": [spec for spec, _ in features]}
    return state, pd.DataFrame({spec["name"]: values for spec, values in features})


def write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="Adult as CSV, with a header and empty gaps")
    table = pd.read_csv(parser.parse_args().table)
    labels = table.pop(LABEL).astype("category")
    # No numeric column of Adult has gaps. Making some shows fill and its flag at work.
    gaps = np.random.default_rng(0).random(len(table)) < 0.02
    table["hours_per_week"] = table["hours_per_week"].mask(gaps)

    state, features = fit(table)
    booster = xgboost.train(
        {"objective": "binary:logistic", "max_depth": 4, "eta": 0.2},
        xgboost.DMatrix(features, labels.cat.codes),
        num_boost_round=60,
    )
    examples = (HERE / "examples.jsonl").read_text(encoding="utf-8").splitlines()
    BUNDLE.mkdir(parents=True, exist_ok=True)
    booster.save_model(BUNDLE / "model.json")
    write_json(BUNDLE / "preprocessing.json", state)
    write_json(
        BUNDLE / "serving.json",
        {
            "format_version": 1,
            "classes": list(labels.cat.categories),
            "examples": [json.loads(line) for line in examples],
        },
    )


if __name__ == "__main__":
    main()
