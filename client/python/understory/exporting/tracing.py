"""Traces a fitted pipeline: runs each step on the sample, and records its operations as Values.

numeric.py, encoders.py and functions.py trace single steps; this module handles their composition.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from understory.errors import ExportError, InvalidArgumentError
from understory.exporting import encoders, numeric
from understory.exporting.functions import apply_declaration, find_declaration, recognise
from understory.exporting.graph import Value
from understory.exporting.refusals import add_checks
from understory.exporting.traced import Context, Traced, widths_of
from understory.libraries import is_a, need

# Locates a step in nested pipelines: the names of the steps around it, and then its own.
StepPath = tuple[str, ...]
Steps = Sequence[tuple[StepPath, Any]]

LEAVES: dict[str, Callable[[Context, Any, Traced, Any], list[Value]]] = {
    "SimpleImputer": numeric.impute,
    "MissingIndicator": numeric.indicate,
    "StandardScaler": numeric.scale,
    "MinMaxScaler": numeric.scale,
    "MaxAbsScaler": numeric.scale,
    "RobustScaler": numeric.scale,
    "KBinsDiscretizer": numeric.discretize,
    "OneHotEncoder": encoders.encode,
    "OrdinalEncoder": encoders.encode,
    "TargetEncoder": encoders.encode,
}

REMEDIES = {
    "KNNImputer": "use SimpleImputer",
    "IterativeImputer": "use SimpleImputer",
    "PowerTransformer": "trees need no such scaling: remove it, or use np.log1p",
    "QuantileTransformer": "trees need no such scaling: remove it, or use KBinsDiscretizer",
}


def own_kind(step: object) -> str:
    """Returns the name of a scikit-learn class, or "" for any other, even a subclass of one."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else ""


def describe(path: StepPath, step: object) -> str:
    function = getattr(step, "func", None)
    detail = f" of {getattr(function, '__name__', function)}" if function else ""
    return f'step "{"__".join(path)}" ({type(step).__name__}{detail})'


def is_skipped(step: object) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def transform(steps: Steps, data: Any) -> Any:
    for _, step in steps:
        data = step.transform(copy.deepcopy(data))  # Some work in place.
    return data


def trace_all(context: Context, steps: Steps, traced: Traced) -> Traced:
    for path, step in steps:
        traced = _trace(context, path, step, traced)
    return traced


def _trace(context: Context, path: StepPath, step: Any, traced: Traced) -> Traced:
    if is_skipped(step):
        return traced
    if is_a(step, "sklearn.pipeline", "Pipeline"):
        return trace_all(context, [((*path, name), each) for name, each in step.steps], traced)
    if own_kind(step) == "FrozenEstimator":
        return _trace(context, path, step.estimator, traced)
    try:
        output = transform([(path, step)], traced.data)
    except Exception as error:
        raise ExportError(f"{describe(path, step)} fails on the sample: {error}") from error
    if own_kind(step) in ("ColumnTransformer", "FeatureUnion"):
        values = _side_by_side(context, path, step, traced)
    else:
        try:
            values = _leaf(context, path, step, traced, output)
        except (ExportError, InvalidArgumentError) as error:
            raise ExportError(f"{describe(path, step)}: {error}") from None
        if LEAVES.get(own_kind(step)) is not encoders.encode:
            alike = own_kind(step) not in ("", "FunctionTransformer")
            add_checks(context, functools.partial(transform, [(path, step)]), traced, values, alike)
    widths = widths_of(output)
    if len(widths) != len(values):
        raise ExportError(
            f"{describe(path, step)} gives {len(widths)} columns and not {len(values)}, "
            "so these settings of it are not supported"
        )
    pairs = zip(values, widths, strict=True)
    return Traced(output, [x if float32 is None else x.cast(float32) for x, float32 in pairs])


def _branches(step: Any, traced: Traced) -> list[tuple[str, Any, Traced]]:
    if own_kind(step) == "FeatureUnion":
        return [(name, branch, traced) for name, branch in step.transformer_list]
    take = need("sklearn.utils", "A pipeline")._safe_indexing
    branches = []
    for name, branch, selection in step.transformers_:
        if positions := list(step._transformer_to_input_indices[name]):
            data = take(traced.data, positions[0] if np.isscalar(selection) else positions, axis=1)
            branches.append((name, branch, Traced(data, [traced.values[i] for i in positions])))
    return branches


def _side_by_side(context: Context, path: StepPath, step: Any, traced: Traced) -> list[Value]:
    values = []
    for name, branch, part in _branches(step, traced):
        if not (isinstance(branch, str) and branch == "drop"):
            outputs = _trace(context, (*path, name), branch, part).values
            weight = (step.transformer_weights or {}).get(name)
            values += [x if weight is None else x.combine("multiply", weight) for x in outputs]
    return values


def _leaf(context: Context, path: StepPath, step: Any, traced: Traced, output: Any) -> list[Value]:
    kind = own_kind(step)
    if kind in LEAVES:
        return LEAVES[kind](context, step, traced, output)
    if kind and hasattr(step, "get_support"):
        return [traced.values[i] for i in step.get_support(indices=True)]
    function = step.func if kind == "FunctionTransformer" else step
    known = recognise(function, step.kw_args) if kind == "FunctionTransformer" else None
    if known is not None:
        pairs = zip(traced.values, widths_of(output), strict=True)
        return [known(x if float32 is None else x.cast(float32)) for x, float32 in pairs]
    declaration = find_declaration(context, ["__".join(path), function, *reversed(path)])
    if declaration is not None:
        return apply_declaration(context, declaration, traced, output)
    example = f'expressions={{"{path[-1]}": "debt / income"}}'
    declare = f"if it is arithmetic, declare it, as in {example}"
    remedy = REMEDIES.get(kind, f"{declare}; otherwise apply it before the pipeline")
    raise ExportError(f"the server cannot reproduce it; {remedy}")
