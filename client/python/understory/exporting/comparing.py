"""The original's side of verify."""

from typing import Any

import pandas as pd

from understory.exporting.from_lightgbm import lightgbm_owners
from understory.exporting.original import Original
from understory.exporting.prefitted import attach
from understory.exporting.sample import in_memory, select
from understory.inputs.cells import Array
from understory.libraries import is_a


def own_answers(
    model: Any, rows: Any, preprocessing: Any, threshold: float | None
) -> tuple[Array, Array | None]:
    """Its predictions, and a classifier's decisions. Columns that it never saw are left out."""
    original, rows = Original(model), in_memory(rows)
    if preprocessing is not None:
        attach(original, preprocessing)
    if not original.steps and is_a(rows, "polars", "DataFrame") and not original.trees.encode:
        rows = rows.to_pandas()
    if preprocessing is None and isinstance(rows, pd.DataFrame):
        names = original.trees.names
        if original.steps:
            names = getattr(original.steps[0][1], "feature_names_in_", None)
        # A ColumnTransformer needs none of the columns that it drops.
        if names is not None and (not original.steps or set(names) <= set(rows.columns)):
            rows = select(rows, list(names))
        estimator = original.estimator
        if not original.steps and is_a(estimator, "lightgbm", "LGBMModel", "Booster"):
            lightgbm_owners(original.trees, getattr(estimator, "booster_", estimator), rows)
    predictions = original.predictions(rows)
    if threshold is not None and original.threshold is None:
        return predictions, (predictions[:, -1] >= threshold).astype(int)
    return predictions, original.decisions(rows)
