"""Computes the original model's own answers, which verify compares with the server's."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from understory.exporting.from_lightgbm import assign_categories, is_lightgbm
from understory.exporting.offsets import with_offsets
from understory.exporting.prefitted import attach
from understory.exporting.sample import in_memory, select
from understory.inputs.cells import Array
from understory.libraries import is_a
from understory.v1.models_pb2 import Model


def own_answers(
    model: Any,
    rows: Any,
    info: Model,
    preprocessing: Any,
    base_margin: bool | Sequence[bool] | None,
) -> tuple[Array, Array | None]:
    """Returns predictions, and a classifier's decisions. Ignores columns not seen in training."""
    rows = in_memory(rows)
    original = with_offsets(model, rows, info.exposure, info.offset, base_margin)
    is_bare = not original.steps and not original.members
    if preprocessing is not None:
        attach(original, preprocessing)
    if is_bare and is_a(rows, "polars", "DataFrame") and not original.trees.encode:
        rows = rows.to_pandas()
    if preprocessing is None and isinstance(rows, pd.DataFrame):
        names = None if original.take or original.is_average_or_product else original.names
        # A ColumnTransformer needs none of the columns that it drops.
        if names is not None and (is_bare or set(names) <= set(rows.columns)):
            rows = select(rows, names)
        takes_raw_rows = is_bare or original.is_average_or_product
        for leaf in original.leaves:
            if takes_raw_rows and not leaf.steps and is_lightgbm(leaf.estimator):
                own = leaf.take(rows)[0] if leaf.take else rows
                assign_categories(leaf.trees, leaf.estimator, own)
    threshold = info.threshold if info.bundle_sets_threshold else None
    predictions = original.predictions(rows)
    if threshold is not None and original.threshold is None:
        return predictions, (predictions[:, -1] >= threshold).astype(int)
    return predictions, original.decisions(rows)
