"""The keyword arguments of the client's methods. option_help.py says what each means."""

import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from understory.errors import InvalidArgumentError
from understory.inputs.tables import column_name
from understory.results.common import word_of

# A table or matrix of any supported library, a list of dicts, or the paths of files.
Rows = Any
# An array of any supported library with an entry for each row, or the name of a column.
PerRow = Any


class CallOptions(TypedDict, total=False):
    timeout: float | None
    metadata: Mapping[str, str]


class RowOptions(CallOptions, total=False):
    missing: float | str | Sequence[float | str] | None
    progress: bool | Callable[[int, int], object] | None


class ScoringOptions(RowOptions, total=False):
    keep_going: bool
    reproducible: bool
    base_margins: PerRow
    weights: PerRow


class PredictOptions(ScoringOptions, total=False):
    sequences: PerRow
    subsequences: PerRow
    ranks: bool
    totals: Literal["sum", "mean"] | None


class MethodOptions(TypedDict, total=False):
    method: Literal["path", "interventional"] | None
    background: Rows
    background_weights: PerRow
    background_sample: int
    seed: int
    unit: Literal["margin", "prediction", "log_loss", "points", "factor"] | None
    grouping: str
    labels: PerRow


class PairOptions(TypedDict, total=False):
    interactions: Literal["shapley", "taylor"] | None
    top_pairs: int
    pair_outputs: Sequence[int]


class ExplainOptions(PredictOptions, MethodOptions, PairOptions, total=False):
    sparse: bool


class ReasonOptions(ScoringOptions, MethodOptions, total=False):
    count: int
    outcome: str | int | None
    direction: Literal["toward", "away"] | None
    min_size: float | None
    exclude: Sequence[str]


class Limits(TypedDict, total=False):
    """How one column may vary. Curves take only min, max and categories."""

    direction: Literal["up", "down"] | None
    min: Any
    max: Any
    categories: Sequence[Any]
    cost: float
    spread: float | timedelta
    step: float | timedelta


# A column's name, several, or each one's limits by its name.
Vary = str | Sequence[str] | Mapping[str, Limits | None] | None


class SummarizeOptions(ScoringOptions, MethodOptions, PairOptions, total=False):
    sparse: bool
    vary: Vary
    by: PerRow


class TallyOptions(RowOptions, total=False):
    keep_going: bool
    labels: PerRow
    weights: PerRow
    by: PerRow
    background: Rows
    background_weights: PerRow
    background_sample: int
    seed: int


class CompareOptions(TallyOptions, total=False):
    unit: Literal["margin", "prediction", "log_loss", "points"] | None


class WhatIfOptions(RowOptions, total=False):
    keep_going: bool
    vary: Vary


class RecourseOptions(WhatIfOptions, total=False):
    to: Any
    min_score: float | None
    max_score: float | None
    min_prediction: float | None
    max_prediction: float | None
    output: int | None
    alternatives: int | None
    seconds: float | None


class DeviceOptions(RowOptions, total=False):
    keep_going: bool


class DevicePredictOptions(DeviceOptions, total=False):
    base_margins: PerRow


class DeviceExplainOptions(DevicePredictOptions, MethodOptions, total=False):
    pass


class FitOptions(RowOptions, total=False):
    categorical: Sequence[str]
    continuous: Sequence[str]
    label: str
    label_is_class: bool
    training: PerRow
    fill: Literal["median", "mode", "mean", "constant"]
    constants: Mapping[str, float]
    flags: bool
    normalize: bool
    pass_missing: bool
    min_count: int
    orders: Mapping[str, Sequence[Any]]
    untyped: bool


class DecodeOptions(RowOptions, total=False):
    targets: bool


class TransformOptions(DecodeOptions, total=False):
    keep_going: bool


def _is_count(value: object, bits: int = 32) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) < 2**bits


# What some options must be, unless they are None. Protobuf's own errors would not name the option.
REQUIREMENTS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ("count", "top_pairs", "background_sample", "min_count", "output", "alternatives"),
        (_is_count, "a whole number of zero or more"),
    ),
    "seed": (lambda value: _is_count(value, 64), "a whole number of zero or more"),
    **dict.fromkeys(
        (
            "timeout",
            "min_size",
            "seconds",
            "cost",
            *(f"{end}_{goal}" for end in ("min", "max") for goal in ("score", "prediction")),
        ),
        (lambda value: isinstance(value, numbers.Real), "a number"),
    ),
    **dict.fromkeys(
        ("spread", "step"), (lambda value: isinstance(value, numbers.Real | timedelta), "a number")
    ),
    "grouping": (lambda value: isinstance(value, str), "a name"),
}


def check_keywords(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            choices = ", ".join(sorted(known))
            raise TypeError(f"unexpected keyword argument {name!r}; the choices are {choices}")


def check_options(options: Mapping[str, object], kind: Any) -> None:
    """`kind` is the TypedDict that lists the method's options."""
    check_keywords(options, kind.__optional_keys__)
    for name, value in options.items():
        if name in REQUIREMENTS and value is not None and not REQUIREMENTS[name][0](value):
            raise InvalidArgumentError(f"{name} is {value!r}, but must be {REQUIREMENTS[name][1]}")


def enum_of(option: str, word: object, enum: Any) -> Any:
    """The value of a proto enum whose name ends in the word. None is the default."""
    if word is None:
        return 0
    values = {word_of(enum, value): value for value in enum.values() if value}
    if not (isinstance(word, str) and word in values):
        raise InvalidArgumentError(f"{option} is {word!r}; the choices are {', '.join(values)}")
    return values[word]


def names_in(option: str | Sequence[str]) -> list[str]:
    return [option] if isinstance(option, str) else list(map(column_name, option))
