"""Works out the preprocessing that turns columns into features, for a pipeline or a bare model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError, NeedsSampleError
from understory.exporting.encoders import learn_null
from understory.exporting.from_lightgbm import assign_categories, is_lightgbm
from understory.exporting.graph import Lookup, Value
from understory.exporting.original import Original
from understory.exporting.program import write_program
from understory.exporting.refusals import add_checks
from understory.exporting.sample import Sample, is_sparse
from understory.exporting.settings import Declarations
from understory.exporting.traced import Context, Traced, as_frame
from understory.exporting.tracing import trace_all
from understory.exporting.trees import Trees
from understory.v1.preprocessing_pb2 import Preprocessing

INVENTED_ROWS = 64


@dataclass
class InputStage:
    sample: Sample
    state: Preprocessing
    needed: bool = True  # False if the model file suffices, and no preprocessing.json is written.


def invent_rows(trees: Trees) -> pd.DataFrame:
    """Makes rows on both sides of a bare model's thresholds, for when no sample is given."""
    random = np.random.default_rng(0)
    columns: list[Any] = []
    for i in range(trees.width):
        feature = trees.order.index(i) if trees.order else i
        if known := [each for each in trees.categories.get(i) or () if not pd.isna(each)]:
            codes = random.choice(len(known), INVENTED_ROWS)
            columns.append(pd.Categorical.from_codes(codes, pd.Index(known)))
        elif i in trees.hashed:
            columns.append(pd.Series(random.choice(["0", "1", "2"], INVENTED_ROWS), dtype=object))
        elif edges := [each for each in trees.thresholds.get(feature, []) if abs(each) < 1e30]:
            ends = [min(edges) - 1 - abs(min(edges)), max(edges) + 1 + abs(max(edges))]
            columns.append(random.choice([*np.unique(edges), *ends], INVENTED_ROWS))
        else:
            columns.append(random.choice(4, INVENTED_ROWS).astype(float))
    return pd.DataFrame(dict(enumerate(columns)))


def _sample_for(original: Original, rows: Any) -> Sample:
    trees = original.trees
    if original.steps:
        if rows is None:
            raise NeedsSampleError(
                "a pipeline needs some of its training rows, which show its columns' types; pass "
                "them as sample= or background="
            ).within(original.estimator)
        names = getattr(original.steps[0][1], "feature_names_in_", None)
        return Sample.read(rows, None if names is None else list(names))
    if rows is None:
        rows = invent_rows(trees).set_axis(trees.names or range(trees.width), axis=1)
    sample = Sample.read(rows, trees.names, absent=math.nan if trees.is_xgboost else 0)
    if len(sample.columns) != trees.width:
        raise ExportError(
            f"the rows have {len(sample.columns)} columns, and the model {trees.width}"
        )
    # scikit-learn remembers only labels that are text, so any others are taken from the sample.
    forgot_names = not trees.file_has_names and not isinstance(sample.labels[0], str)
    if trees.names is None:
        for i, column in enumerate(() if forgot_names else sample.columns):
            column.name = f"f{i}"
        sample.labels = pd.RangeIndex(trees.width)
    numeric = trees.names is None and not any(trees.categories.values()) and not trees.hashed
    if sample.form != "polars" or trees.encode is None:
        sample.form = "array" if numeric and sample.float_dtype else "pandas"
    return sample


def _trace(original: Original, context: Context, sample: Sample) -> Traced:
    trees, context.retrace = original.trees, True
    while context.retrace:
        context.retrace, context.checks = False, []
        start = Traced(sample.input(sample.cells), list(map(Value.of, sample.columns)))
        traced = trace_all(context, original.steps, start)
        if len(traced.values) != trees.width:
            raise ExportError(
                f"the steps give {len(traced.values)} features, and the model has {trees.width}"
            )
        for i, known in trees.categories.items():
            learn_null(context, traced.values[i], known or [])
    if original.steps:
        add_checks(context, original.estimator_predictions, traced, [], alike=not trees.categories)
    return traced


def _settle_categories(original: Original, traced: Traced) -> None:
    """Reads the categories that the fitted model does not store from the dtypes of its input."""
    trees = original.trees
    if is_lightgbm(original.estimator):
        assign_categories(trees, original.estimator, traced.data)
    for i in [i for i, known in trees.categories.items() if known is None]:
        dtype = None if is_sparse(traced.data) else as_frame(traced.data).dtypes.iloc[i]
        if isinstance(dtype, pd.CategoricalDtype):
            trees.categories[i], trees.file_has_categories = dtype.categories.tolist(), False
            for column in traced.values[i].columns:
                column.closed = True


def _features(trees: Trees, traced: Traced) -> list[Value]:
    values = list(traced.values)
    for i, known in trees.categories.items():
        if known is not None:
            codes = {each: float(code) for code, each in enumerate(known) if not pd.isna(each)}
            knows_null = values[i].null is None and None in known
            missing = known.index(None) if knows_null else math.nan
            values[i] = values[i].look_up(Lookup(codes, math.nan, missing), codes)
    for i in trees.hashed:
        seen = as_frame(traced.data).iloc[:, i].dropna().unique().tolist()
        values[i] = values[i].look_up(Lookup({}, math.nan, math.nan), seen)
    if trees.is_xgboost and is_sparse(traced.data):
        values = [value.then(mark_missing={"value": 0}) for value in values]
    if trees.names is not None and trees.file_has_names:
        values = [value.named(name) for value, name in zip(values, trees.names, strict=True)]
    return [values[i] for i in trees.order] if trees.order else values


def _file_suffices(trees: Trees, sample: Sample) -> bool:
    names = [column.name for column in sample.columns]
    same_names = names == trees.names if trees.file_has_names and trees.names else sample.positional
    same_width = trees.float32 or not any(column.float32 for column in sample.columns)
    same_categories = trees.file_has_categories or not any(trees.categories.values())
    same_nulls = not any(sample.columns[i].null_is_empty_text for i in trees.categories)
    return same_names and same_width and same_categories and same_nulls


def trace_input_stage(
    original: Original, rows: Any, declarations: Declarations, unused: set[Any]
) -> InputStage:
    trees, sample = original.trees, _sample_for(original, rows)
    if original.steps and trees.hashed:
        raise ExportError(
            "CatBoost's cat_features cannot follow other steps; export the CatBoost model alone, "
            "or encode those columns in the pipeline, as with TargetEncoder"
        )
    context = Context(sample.columns, sample.by_name(sample.cells), declarations, unused)
    traced = _trace(original, context, sample)
    _settle_categories(original, traced)
    features = _features(trees, traced)
    state = write_program(sample.columns, features, context.checks, keep_unused=sample.positional)
    needed = bool(original.steps) or not _file_suffices(trees, sample)
    if not needed and is_lightgbm(original.estimator):
        trees.serving.category_columns.extend(sample.columns[i].name for i in trees.categories)
    return InputStage(sample, state, needed)
