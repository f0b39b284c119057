"""Works out the preprocessing that turns columns into features, for a pipeline or a bare model."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError, NeedsSampleError
from understory.exporting.encoders import learn_null
from understory.exporting.from_lightgbm import assign_categories, is_lightgbm
from understory.exporting.graph import ITSELF, Lookup, Value
from understory.exporting.original import Original
from understory.exporting.program import write_program
from understory.exporting.refusals import add_checks
from understory.exporting.sample import Sample, in_memory, is_sparse, positions_of
from understory.exporting.settings import Settings
from understory.exporting.thresholds import move_thresholds
from understory.exporting.ties import keeping_ties
from understory.exporting.traced import Context, Traced, as_frame
from understory.exporting.tracing import trace_all
from understory.exporting.trees import Trees
from understory.v1.preprocessing_pb2 import Preprocessing

INVENTED_ROWS = 64


@dataclass
class InputStage:
    sample: Sample
    state: Preprocessing
    features: dict[Original, list[int]]  # Those of the state that each set of trees takes.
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


def _names_in(original: Original, rows: Any, offsets: Sequence[str]) -> list[str] | None:
    """The columns to take from the sample, or None for all."""
    names = original.names
    if (
        names is None
        or not (original.is_average_or_product or offsets)
        or not hasattr(rows, "columns")
    ):
        return names
    if original.is_average_or_product:
        # Two members may spell one name differently, as LightGBM does with spaces.
        positions = {i for each in original.members for i in positions_of(rows, each.names or ())}
    else:
        positions = set(positions_of(rows, names))
    if offsets:
        positions.update(positions_of(rows, offsets))
    return [rows.columns[i] for i in sorted(positions)]


def _sample_for(original: Original, rows: Any, offsets: Sequence[str]) -> Sample:
    if original.steps or original.members or offsets:
        if rows is None:
            raise NeedsSampleError(
                f"{'an ensemble' if original.members else 'a pipeline'} needs some of its training "
                "rows, which show its columns' types; pass them as sample= or background="
            ).within(original.estimator)
        return Sample.read(rows, _names_in(original, in_memory(rows), offsets))
    trees = original.trees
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


def _trace_from(
    original: Original, context: Context, traced: Traced, after_steps: bool
) -> dict[Original, Traced]:
    """Returns what reaches each set of trees."""
    if original.take is not None:
        data, positions = original.take(traced.data)
        traced = Traced(data, [traced.values[i] for i in positions])
    try:
        traced = trace_all(context, original.steps, traced)
    except ExportError as error:
        raise ExportError(f"{original.place}{error}") from error.__cause__
    after_steps = after_steps or bool(original.steps)
    if original.members:
        parts = (_trace_from(each, context, traced, after_steps) for each in original.members)
        return {leaf: reached for part in parts for leaf, reached in part.items()}
    trees = original.trees
    if len(traced.values) != trees.width:
        raise ExportError(
            f"{original.place}the {'steps give' if after_steps else 'rows have'} "
            f"{len(traced.values)} features, and the model has {trees.width}"
        )
    for i, known in trees.categories.items():
        learn_null(context, traced.values[i], known or [])
    if after_steps:
        alike = not trees.categories and not trees.hashed
        add_checks(context, original.estimator_predictions, traced, [], alike)
    return {original: traced}


def _trace(original: Original, context: Context, sample: Sample) -> dict[Original, Traced]:
    context.retrace = True
    while context.retrace:
        context.retrace, context.checks = False, []
        start = Traced(sample.input(sample.cells), list(map(Value.of, sample.columns)))
        reached = _trace_from(original, context, start, after_steps=False)
    return reached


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


def _features(trees: Trees, traced: Traced, is_served: bool, is_member: bool) -> list[Value]:
    """Unless they are served, the features are only for choosing and checking probes."""
    values = list(traced.values)
    for i, known in trees.categories.items():
        if known is not None:
            codes = {each: float(code) for code, each in enumerate(known) if not pd.isna(each)}
            knows_null = values[i].null is None and None in known
            missing = known.index(None) if knows_null else math.nan
            values[i] = values[i].look_up(Lookup(codes, math.nan, missing), codes)
    for i in trees.hashed:
        seen = as_frame(traced.data).iloc[:, i].dropna().unique().tolist()
        if not is_served:
            values[i] = values[i].look_up(Lookup({}, math.nan, math.nan), seen)
            continue
        hashing = Lookup({}, ITSELF, "", hashed=True)
        values[i] = values[i].look_up(hashing, seen if values[i].is_text else ())
    if trees.is_xgboost and is_sparse(traced.data):
        values = [value.then(mark_missing={"value": 0}) for value in values]
    if is_member and trees.serving.HasField("missing"):
        values = [x.cast(True).then(mark_missing={"value": trees.serving.missing}) for x in values]
    if trees.names is not None and trees.file_has_names and not is_member:
        values = [value.named(name) for value, name in zip(values, trees.names, strict=True)]
    return [values[i] for i in trees.order] if trees.order else values


def _file_suffices(trees: Trees, sample: Sample) -> bool:
    names = [column.name for column in sample.columns]
    same_names = names == trees.names if trees.file_has_names and trees.names else sample.positional
    same_width = trees.float32 or not any(column.float32 for column in sample.columns)
    same_categories = trees.file_has_categories or not any(trees.categories.values())
    same_nulls = not any(sample.columns[i].null_is_empty_text for i in trees.categories)
    return same_names and same_width and same_categories and same_nulls


def _share(own: dict[Original, list[Value]]) -> tuple[list[Value], dict[Original, list[int]]]:
    """Lists once each feature that members have in common. One member's repeats are kept apart."""
    positions: dict[Any, int] = {}
    features: list[Value] = []
    taken: dict[Original, list[int]] = {leaf: [] for leaf in own}
    for leaf, values in own.items():
        repeats: Counter[Any] = Counter()
        for value in values:
            key = value.node, value.contributor, value.columns
            repeats[key] += 1
            position = positions.setdefault((key, repeats[key]), len(features))
            if position == len(features):
                features.append(value)
            taken[leaf].append(position)
    return features, taken


def trace_input_stage(
    original: Original, rows: Any, settings: Settings, unused: set[Any]
) -> InputStage:
    offsets = [name for name in (settings.exposure, settings.offset) if name]
    sample = _sample_for(original, rows, offsets)
    context = Context(
        sample.columns, sample.by_name(sample.cells), settings.expressions or {}, unused
    )
    reached = _trace(original, context, sample)
    for leaf, traced in reached.items():
        _settle_categories(leaf, traced)
    needed = bool(original.steps or original.members or offsets or settings.credit)
    needed = needed or not _file_suffices(original.trees, sample)
    own = {
        leaf: _features(leaf.trees, traced, needed, leaf is not original)
        for leaf, traced in reached.items()
    }
    tests = [(leaf.trees, values) for leaf, values in own.items()]
    move_thresholds(tests, context.checks)
    rewrite = keeping_ties(tests)
    features, taken = _share({leaf: list(map(rewrite, values)) for leaf, values in own.items()})
    added = [Value.of(column) for column in sample.columns if column.name in offsets]
    state = write_program(sample.columns, features, context.checks, sample.positional, added)
    if not needed and is_lightgbm(original.estimator):
        trees = original.trees
        trees.serving.category_columns.extend(sample.columns[i].name for i in trees.categories)
    return InputStage(sample, state, taken, needed)
