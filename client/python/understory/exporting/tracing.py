"""Traces a fitted pipeline: runs each step on the sample, and records its operations as Values.

numeric.py, encoders.py, tabulating.py and functions.py trace single steps. This module picks among
them, and handles the steps' composition.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from understory.errors import ExportError, InvalidArgumentError
from understory.exporting import encoders, numeric
from understory.exporting.columnwise import read_columnwise
from understory.exporting.functions import (
    apply_declaration,
    find_declaration,
    recognise,
    trace_code,
)
from understory.exporting.graph import Value
from understory.exporting.own_code.sandbox import Sandbox
from understory.exporting.refusals import add_checks
from understory.exporting.tabulating import tabulate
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
    "PolynomialFeatures": numeric.multiply_out,
    "KBinsDiscretizer": numeric.discretize,
    "OneHotEncoder": encoders.encode,
    "OrdinalEncoder": encoders.encode,
    "TargetEncoder": encoders.encode,
}

MIXES_COLUMNS = (
    "it mixes columns, so no reason could name one; trees need no such step, so remove it"
)
REMEDIES = {
    **dict.fromkeys(
        ("KNNImputer", "IterativeImputer"),
        "use SimpleImputer, or let the trees take missing values",
    ),
    **dict.fromkeys(("PCA", "TruncatedSVD", "KernelPCA", "Normalizer"), MIXES_COLUMNS),
    **dict.fromkeys(("CountVectorizer", "TfidfVectorizer"), "apply it before the pipeline"),
    "RandomSampleImputer": "its answers are random; use MeanMedianImputer",
    "OutlierTrimmer": "it drops rows; use Winsorizer",
    "DropMissingData": "it drops rows; drop them before training, or use an imputer",
}


def sklearn_kind(step: object) -> str:
    """Returns the name of a scikit-learn class, or "" for any other, even a subclass of one."""
    name, library = type(step).__name__, type(step).__module__.partition(".")[0]
    if library == "imblearn" and name.startswith("Balanced"):  # They differ only in how they fit.
        return name.removeprefix("Balanced")
    return name if library == "sklearn" else ""


def describe(path: StepPath, step: object) -> str:
    function = getattr(step, "func", None)
    detail = f" of {getattr(function, '__name__', function)}" if function else ""
    return f'step "{"__".join(path)}" ({type(step).__name__}{detail})'


def is_skipped(step: object) -> bool:
    """As imbalanced-learn does when it predicts, this skips a sampler."""
    is_passthrough = isinstance(step, str) and step == "passthrough"
    return step is None or is_passthrough or hasattr(step, "fit_resample")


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
    if sklearn_kind(step) == "FrozenEstimator":
        return _trace(context, path, step.estimator, traced)
    try:
        output = transform([(path, step)], traced.data)
    except Exception as error:
        raise ExportError(f"{describe(path, step)} fails on the sample: {error}") from error
    if sklearn_kind(step) in ("ColumnTransformer", "FeatureUnion"):
        values = _side_by_side(context, path, step, traced)
    else:
        try:
            context.place = describe(path, step)
            values = _leaf(context, path, step, traced, output)
        except (ExportError, InvalidArgumentError) as error:
            raise ExportError(f"{describe(path, step)}: {error}") from None
    widths = widths_of(output)
    if len(widths) != len(values):
        raise ExportError(
            f"{describe(path, step)} gives {len(widths)} columns and not {len(values)}, "
            "so these settings of it are not supported"
        )
    pairs = zip(values, widths, strict=True)
    return Traced(output, [x if float32 is None else x.cast(float32) for x, float32 in pairs])


def _branches(step: Any, traced: Traced) -> list[tuple[str, Any, Traced]]:
    if sklearn_kind(step) == "FeatureUnion":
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


def sandbox_for(context: Context, path: StepPath) -> Sandbox:
    return Sandbox(
        context, lambda step, part: _trace(context, (*path, type(step).__name__), step, part)
    )


def _leaf(context: Context, path: StepPath, step: Any, traced: Traced, output: Any) -> list[Value]:
    kind = sklearn_kind(step)
    if LEAVES.get(kind) is encoders.encode:
        return encoders.encode(context, step, traced, output)
    function = step.func if kind == "FunctionTransformer" else step
    known = recognise(function, step.kw_args) if kind == "FunctionTransformer" else None
    keys = ["__".join(path), function, *reversed(path)]
    if kind in LEAVES:
        values = LEAVES[kind](context, step, traced, output)
    elif kind and hasattr(step, "get_support"):
        values = [traced.values[i] for i in step.get_support(indices=True)]
    elif known is not None:
        pairs = zip(traced.values, widths_of(output), strict=True)
        values = [known(x if float32 is None else x.cast(float32)) for x, float32 in pairs]
    elif (declaration := find_declaration(context, keys)) is not None:
        values = apply_declaration(context, declaration, traced, output)
    elif (columnwise := read_columnwise(step, traced, output)) is not None:
        return tabulate(context, step, traced, columnwise)
    else:
        values = _own_code(context, path, step, traced, output)
    alike = kind not in ("", "FunctionTransformer")
    add_checks(context, functools.partial(transform, [(path, step)]), traced, values, alike)
    return values


def _own_code(
    context: Context, path: StepPath, step: Any, traced: Traced, output: Any
) -> list[Value]:
    kind, sandbox = sklearn_kind(step), sandbox_for(context, path)
    declare = f'declare what it computes, as in expressions={{"{path[-1]}": "debt / income"}}'
    if type(step).__name__ in REMEDIES or kind not in ("", "FunctionTransformer"):
        remedy = REMEDIES.get(
            type(step).__name__,
            f"if it is arithmetic, {declare}; otherwise apply it before the pipeline",
        )
        raise ExportError(f"the server cannot reproduce it; {remedy}")
    if is_a(step, "feature_engine.transformation", "ReciprocalTransformer"):  # Its code branches.
        reciprocals = {name: f"1 / `{name}`" for name in step.variables_}
        return apply_declaration(context, reciprocals, traced, output)
    try:
        if not kind:
            return trace_code(sandbox, copy.deepcopy(step).transform, traced, output)
        table = Traced(np.asarray(traced.data), traced.values) if step.validate else traced
        return trace_code(sandbox, step.func, table, output, **step.kw_args or {})
    except ExportError as error:
        if any(words in str(error) for words in ("other rows", "; use ", "the clock")):
            raise  # It has a remedy of its own.
        raise ExportError(
            f"{error}. Rewrite that or apply it before the pipeline; if it is arithmetic, {declare}"
        ) from None
