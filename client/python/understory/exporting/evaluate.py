"""Runs a Preprocessing message in NumPy as the server will, for comparison with the original."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.cleaning import clean
from understory.inputs.arrays import seconds_of
from understory.inputs.cells import Array
from understory.inputs.vocabularies import categories_in
from understory.v1.preprocessing_pb2 import WIDTH_FLOAT32, Preprocessing, Step

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")
ARITHMETIC = ("add", "subtract", "multiply", "divide")  # Step and NumPy use the same names.
COMPARISONS = ("less", "less_equal", "equal")
BINARY: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(np, name)
    for name in (
        *ARITHMETIC,
        *COMPARISONS,
        "maximum",
        "minimum",
        "power",
        "remainder",
        "floor_divide",
    )
} | {
    "or_else": lambda x, y: np.where(np.isnan(x), y, x),
    "only_if": lambda x, y: np.where(y == 1, x, np.nan),
}
DATE_PARTS = ("year", "month", "day", "day_of_year")


def parse_dates(place: str, cells: Array) -> Array:
    for cell in cells:
        if isinstance(cell, str) and not ISO_DATE.fullmatch(cell):
            raise ExportError(
                f'{place} holds the date "{cell}", which is not ISO 8601 and so may be '
                "ambiguous; write dates as 2024-03-01, or convert the column to timestamps"
            )
    try:
        times = pd.to_datetime(pd.Series(cells), format="ISO8601", utc=True)
    except ValueError as error:
        raise ExportError(f"{place} holds what is not a date: {error}") from None
    return seconds_of(times.dt.tz_localize(None).to_numpy())


def _read(column: Preprocessing.Column, cells: Array) -> Array:
    """`cells` are objects, with None for missing. The result's dtype is the column's width."""
    if column.date:
        return parse_dates(f'column "{column.name}"', cells)
    if column.HasField("vocabulary"):
        codes: dict[Any, float] = {key: i for i, key in enumerate(categories_in(column.vocabulary))}
        unseen = len(codes) if column.unseen_is_last else np.nan
        codes.setdefault("", np.nan)
        cells = np.array(
            [np.nan if cell is None else codes.get(cell, unseen) for cell in clean(column, cells)]
        )
    try:
        if pd.api.types.infer_dtype(cells) == "string":  # Blanks are missing.
            cells = np.array([(cell or "").strip() or None for cell in cells], object)
        return cells.astype(np.float32 if column.width == WIDTH_FLOAT32 else np.float64)
    except (TypeError, ValueError) as error:
        raise ExportError(
            f'column "{column.name}" is used as a number, but {error}; encode it, or if it holds '
            "dates, subtract them inside days() or seconds()"
        ) from None


def _look_up(lookup: Step.Lookup, x: Array) -> Array:
    keys = np.array(lookup.keys or range(len(lookup.values)), np.float64)
    values = np.array(
        [*lookup.values, lookup.otherwise if lookup.HasField("otherwise") else np.nan]
    )
    return np.where(np.isnan(x), np.nan, values[pd.Index(keys).get_indexer(pd.Index(x))])


def _apply(function: int, x: Array) -> Any:
    name = Step.Function.Name(function).partition("_")[2].lower()
    if name not in DATE_PARTS:
        return getattr(np, name)(x)
    times = pd.DatetimeIndex(np.floor(x).astype("datetime64[s]"))
    return getattr(times, name)


def _bin(setting: Step.Bin, x: Array) -> Array:
    bins = np.searchsorted(setting.edges, x, "right")
    return np.where(np.isnan(x), np.nan, np.array(setting.values)[bins] if setting.values else bins)


def _compute(step: Step, x: Array, value_of: Callable[[str], Array]) -> Array:
    kind = str(step.WhichOneof("kind"))
    setting, narrow = getattr(step, kind), x.dtype.type
    if kind in BINARY:
        other = value_of(setting.column) if setting.column else narrow(setting.value)
        result = BINARY[kind](*((other, x) if setting.reversed else (x, other)))
        return np.asarray(result, np.result_type(x, other))
    if kind == "cast":
        return x.astype(np.float32 if setting == WIDTH_FLOAT32 else np.float64)
    missing, wide = np.isnan(x), x.astype(np.float64)
    cases: dict[str, Callable[[], Any]] = {
        "fill": lambda: np.where(missing, setting.value, wide),
        "flag_missing": lambda: missing + 1,
        "categorify": lambda: np.where(missing, 0, x + 1),
        "normalize": lambda: (x - narrow(setting.mean)) / (narrow(setting.std) + narrow(1e-7)),
        "is_missing": lambda: missing,
        "mark_missing": lambda: np.where(x == narrow(setting.value), np.nan, x),
        "equals": lambda: x == narrow(setting.value),
        "lookup": lambda: _look_up(setting, wide),
        "apply": lambda: _apply(setting, wide),
        "clip": lambda: np.clip(
            wide,
            setting.min if setting.HasField("min") else -np.inf,
            setting.max if setting.HasField("max") else np.inf,
        ),
        "bin": lambda: _bin(setting, wide),
        "hash": lambda: np.full(len(x), np.nan),
    }
    return np.asarray(cases[kind](), x.dtype)


def compute_all(
    steps: Iterable[Step], x: Array, value_of: Callable[[str], Array] = NotImplemented
) -> Array:
    """Applies the steps in turn. A hash is left as NaN.

    `value_of` gives a column or a derived value by name, and is needed if a step reads one.
    """
    for step in steps:
        x = _compute(step, x, value_of)
    return x


def evaluate(
    state: Preprocessing,
    cells: Mapping[str, Array],
    features: Sequence[Preprocessing.Feature] | None = None,
) -> Array:
    """Returns float64 [row, feature], for the state's features unless others are given."""
    definitions: dict[str, Any] = {each.name: each for each in state.columns}
    definitions |= {each.name: each for each in state.derived}
    known: dict[str, Array] = {}

    def value_of(name: str) -> Array:
        if name not in known:
            definition = definitions[name]
            is_column = isinstance(definition, Preprocessing.Column)
            known[name] = _read(definition, cells[name]) if is_column else run(definition)
        return known[name]

    def run(feature: Preprocessing.Feature) -> Array:
        return compute_all(feature.steps, value_of(feature.column), value_of)

    with np.errstate(all="ignore"):
        return np.stack(list(map(run, features or state.features)), axis=1, dtype=np.float64)
