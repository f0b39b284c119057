"""What it costs to load very large models, beside XGBoost loading the same files."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from tests.bench.programs import print_heading, print_row, time_engine

DEPTH = 16
FEATURES = 24
SPLITS = 2**DEPTH - 1


def full_tree(random: np.random.Generator) -> dict[str, Any]:
    """A random tree with every leaf at the bottom, as XGBoost's JSON has it."""
    nodes = np.arange(2 * SPLITS + 1)
    is_split = nodes < SPLITS
    covers = random.integers(1, 99, len(nodes))
    for level in reversed(range(DEPTH)):
        at = np.arange(2**level - 1, 2 ** (level + 1) - 1)
        covers[at] = covers[2 * at + 1] + covers[2 * at + 2]
    values = random.normal(size=len(nodes)).round(7)
    arrays = {
        "base_weights": values,
        "default_left": random.integers(0, 2, len(nodes)),
        "left_children": np.where(is_split, 2 * nodes + 1, -1),
        "loss_changes": np.where(is_split, abs(values), 0),
        "parents": np.where(nodes > 0, (nodes - 1) // 2, 2**31 - 1),
        "right_children": np.where(is_split, 2 * nodes + 2, -1),
        "split_conditions": np.where(is_split, values.round(2), values),
        "split_indices": random.integers(0, FEATURES, len(nodes)) * is_split,
        "sum_hessian": covers.astype(float),
    }
    sizes = {
        "num_deleted": 0,
        "num_feature": FEATURES,
        "num_nodes": len(nodes),
        "size_leaf_vector": 1,
    }
    tree: dict[str, Any] = {name: array.tolist() for name, array in arrays.items()}
    return tree | {"tree_param": {name: str(size) for name, size in sizes.items()}}


def write_model(path: Path, trees: list[dict[str, Any]]) -> None:
    rows = xgboost.DMatrix(np.zeros((2, FEATURES)), np.zeros(2))
    document = json.loads(xgboost.train({}, rows, len(trees)).save_raw("json"))
    numbered = [tree | {"id": i} for i, tree in enumerate(trees)]
    document["learner"]["gradient_booster"]["model"]["trees"] = numbered
    path.write_text(json.dumps(document, separators=(",", ":")))


def run(folder: Path) -> None:
    print_heading(
        f"Loading XGBoost JSON of full trees, {DEPTH} levels deep:",
        ["Splits", "File", "Ready in", "XGBoost's own load", "Plan, bytes a split", "Peak memory"],
    )
    random = np.random.default_rng(0)
    million = [full_tree(random) for _ in range(16)]
    path = folder / "large.json"
    for trees in (million, million * 10):
        write_model(path, trees)
        (load,) = time_engine(path, path)
        start = time.perf_counter()
        xgboost.Booster({"nthread": 1}, model_file=path)
        peer = time.perf_counter() - start
        print_row(
            [
                f"{load['splits']:,}",
                f"{path.stat().st_size / 1e6:,.0f} MB",
                f"{load['seconds']:.1f} s",
                f"{peer:.1f} s",
                f"{load['plan_bytes'] / load['splits']:.0f}",
                f"{load['peak_bytes'] / 1e6:,.0f} MB",
            ]
        )
