"""Imputers, scalers and binning, with scikit-learn's operations in its order and width."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.flow import Context, Flow, as_floats, widths_of
from understory.exporting.graph import Table, Value
from understory.exporting.sample import is_sparse

# Arithmetic with one constant for each column.
Recipe = list[tuple[str, Any]]


def _in_width_of(output: Any, values: Sequence[Value]) -> list[Value]:
    """A transformer converts all of its input to the width that it answers in."""
    widths = set(widths_of(output)[:1]) - {None}
    return [value.cast(bool(*widths)) for value in values] if widths else list(values)


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _sees_null(mark: Any, value: Value, holds_objects: bool) -> bool:
    """Among objects, None is not NaN."""
    if mark is pd.NA or (pd.isna(mark) and not holds_objects):
        return True
    return bool(pd.isna(mark)) and (mark is None) == (value.null is None)


def _indicator(mark: Any, value: Value, holds_objects: bool) -> Value:
    if pd.isna(mark):
        flag = value.look_up(Table({}, 0, float(_sees_null(mark, value, holds_objects))))
    else:
        flag = value.look_up(
            Table({_scalar(mark): 1}, 0, 0), [mark] if isinstance(mark, str) else []
        )
    return flag.named(f"{value.name}_missing")


def indicate(context: Context, step: Any, flow: Flow, output: Any) -> list[Value]:
    objects = not is_sparse(flow.data) and np.asarray(flow.data).dtype == object
    return [_indicator(step.missing_values, flow.values[i], objects) for i in step.features_]


def impute(context: Context, step: Any, flow: Flow, output: Any) -> list[Value]:
    mark, objects = step.missing_values, step._fit_dtype.kind == "O"
    inputs = flow.values if objects else _in_width_of(output, flow.values)
    values = []
    for value, filler in zip(inputs, step.statistics_.tolist(), strict=True):
        if filler != filler and not step.keep_empty_features:
            continue  # It was all missing in training.
        if filler is None or (pd.isna(mark) and not _sees_null(mark, value, objects)):
            values.append(value)
        else:
            values.append(value.swap(None if pd.isna(mark) else _scalar(mark), _scalar(filler)))
    flagged = step.indicator_.features_ if step.add_indicator else []
    return values + [_indicator(mark, inputs[i], objects) for i in flagged]


def recipe_of(scaler: Any, sparse: bool = False) -> Recipe:
    kind = type(scaler).__name__
    if kind == "MinMaxScaler":
        return [("multiply", scaler.scale_), ("add", scaler.min_)]
    recipe: Recipe = []
    if kind == "StandardScaler" and scaler.with_mean:
        recipe.append(("subtract", scaler.mean_))
    if kind == "RobustScaler" and scaler.with_centering:
        recipe.append(("subtract", scaler.center_))
    if scaler.scale_ is not None:
        recipe.append(("multiply", 1 / scaler.scale_) if sparse else ("divide", scaler.scale_))
    return recipe


def follow(recipe: Recipe, values: Sequence[Value], wide: bool = False) -> list[Value]:
    """If `wide`, each operation is in float64, and only its result is rounded."""
    results = []
    for i, value in enumerate(values):
        float32 = value.node.float32
        for kind, constants in recipe:
            value = value.cast(float32 and not wide).combine(kind, constants[i]).cast(float32)
        results.append(value)
    return results


def scale(context: Context, scaler: Any, flow: Flow, output: Any) -> list[Value]:
    recipe = recipe_of(scaler, is_sparse(output))
    # A column that was all missing in training has NaN for its constants, and stays missing.
    empty = np.isnan([constants for _, constants in recipe] or [[0] * len(flow.values)]).any(axis=0)
    recipe = [(kind, np.where(empty, 1, constants)) for kind, constants in recipe]
    inputs = _in_width_of(output, flow.values)
    candidates = [follow(recipe, inputs), follow(recipe, inputs, wide=True)]
    if getattr(scaler, "clip", False):
        low, high = getattr(scaler, "feature_range", (-1, 1))
        candidates = [[x.then(clip={"min": low, "max": high}) for x in each] for each in candidates]
    narrow = any(widths_of(output))
    values = context.closest(candidates, as_floats(output)) if narrow else candidates[0]
    nothing = Table({}, math.nan, math.nan)
    return [x.look_up(nothing) if gone else x for x, gone in zip(values, empty, strict=True)]


def discretize(context: Context, step: Any, flow: Flow, output: Any) -> list[Value]:
    values = []
    for value, edges in zip(_in_width_of(output, flow.values), step.bin_edges_, strict=True):
        inner = edges[1:-1].tolist()
        if len(set(inner)) < len(inner):
            raise ExportError(f'the bins of "{value.name}" have equal edges; use fewer bins')
        number = (
            value.cast(False).then(bin={"edges": inner})
            if inner
            else value.look_up(Table({}, otherwise=0, missing=math.nan))
        )
        if step.encode == "ordinal":
            values.append(number)
            continue
        for i in range(len(inner) + 1):
            values.append(number.then(equals={"value": i}).named(f"{value.name}_bin_{i}"))
    return values
