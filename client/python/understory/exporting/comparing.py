"""Computes the original model's own answers, which verify compares with the server's."""

from typing import Any

import pandas as pd

from understory.exporting.from_lightgbm import assign_categories, is_lightgbm
from understory.exporting.original import Original
from understory.exporting.prefitted import attach
from understory.exporting.sample import in_memory, select
from understory.inputs.cells import Array
from understory.libraries import is_a


def own_answers(
    model: Any, rows: Any, preprocessing: Any, threshold: float | None
) -> tuple[Array, Array | None]:
    """Returns predictions, and a classifier's decisions. Ignores columns not seen in training."""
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
        if not original.steps and is_lightgbm(original.estimator):
            assign_categories(original.trees, original.estimator, rows)
    predictions = original.predictions(rows)
    if threshold is not None and original.threshold is None:
        return predictions, (predictions[:, -1] >= threshold).astype(int)
    return predictions, original.decisions(rows)
