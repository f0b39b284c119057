"""Holds the arguments of export. Importing this module needs none of the optional libraries."""

import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from understory.errors import ExportError
from understory.inputs.files import Files, is_path

# Says what a custom function computes: one expression, or one for each output in order or by name.
Declaration = str | Sequence[str] | Mapping[str, str]
Declarations = Mapping[Any, Declaration]


@dataclass(frozen=True)
class Points:
    """A scorecard's scale: base_score + points_to_double * log2(odds / base_odds).

    The odds are those of the class `good` against the other, so a better row scores higher. Name it
    by its label, or by its name in `classes`. With labels of 0 and 1, or booleans, it may be left
    out, and is then 0 or False.

    Points(600, 50, 20) scores odds of 50 to 1 as 600, and adds 20 each time that they double.
    """

    base_score: float
    base_odds: float
    points_to_double: float
    good: Any = None

    def __post_init__(self) -> None:
        finite = all(map(math.isfinite, (self.base_score, self.base_odds, self.points_to_double)))
        if not finite or self.base_odds <= 0 or self.points_to_double == 0:
            raise ValueError(f"{self} needs odds above 0, and points_to_double other than 0")
        if self.good is not None and self.points_to_double < 0:
            raise ValueError(f"{self} would score the good class lower; make its points positive")


@dataclass(frozen=True)
class Average:
    """The weighted mean of fitted models' predictions or probabilities, such as those of folds.

    Each model may be a pipeline, and takes the columns that it was trained on. Pass the Average to
    understory.export or understory.load; it has no predict method of its own.
    """

    models: Sequence[Any]
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        _check_models(self)
        weights = [1] * len(self.models) if self.weights is None else list(self.weights)
        if len(weights) != len(self.models) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
            raise ValueError(
                f"the weights are {weights}; give one for each of the {len(self.models)} models, "
                "none below 0 and not all 0"
            )
        object.__setattr__(self, "weights", tuple(each / sum(weights) for each in weights))


@dataclass(frozen=True)
class Product:
    """The product of fitted models' predictions, such as claims' frequency times their severity.

    Each model must have a log link. Like an Average, it is for understory.export or load.
    """

    models: Sequence[Any]

    def __post_init__(self) -> None:
        _check_models(self)


def _check_models(ensemble: Average | Product) -> None:
    models = ensemble.models
    is_list = (
        isinstance(models, Iterable)
        and not isinstance(models, str | Mapping)
        and not hasattr(models, "fit")
    )
    object.__setattr__(ensemble, "models", tuple(models) if is_list else ())
    if not ensemble.models:
        raise ValueError(f"{type(ensemble).__name__} takes a list of fitted models")


REQUIREMENTS: dict[str, tuple[type, str]] = {
    "background_sample": (numbers.Integral, "a whole number"),
    "classes": (Collection, "a list of names"),
    "threshold": (numbers.Real, "a probability"),
    "exposure": (str, "a column's name"),
    "offset": (str, "a column's name"),
    "points": (Points, "an understory.Points"),
    **dict.fromkeys(("expressions", "credit", "serving"), (Mapping, "a dict")),
}


@dataclass(frozen=True)
class Settings:
    """See understory.export."""

    background: Any = None
    background_sample: int | None = 200
    sample: Any = None
    preprocessing: Any = None
    expressions: Declarations | None = None
    credit: Mapping[str, str] | None = None
    classes: Sequence[Any] | None = None
    threshold: float | None = None
    points: Points | None = None
    exposure: str | None = None
    offset: str | None = None
    base_margin: bool | Sequence[bool] | None = None
    serving: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, (kind, words) in REQUIREMENTS.items():
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise ExportError(f"{name} is {value!r}, but must be {words}")
        if self.background_sample is not None and self.background_sample < 1:
            raise ExportError(
                f"background_sample is {self.background_sample}, but must be at least 1 or None"
            )

    @property
    def asks_anything(self) -> bool:
        """Whether it would change a bundle that is already made."""
        ignored = ("background_sample", "sample")
        return any(value is not None for name, value in vars(self).items() if name not in ignored)

    @property
    def backgrounds(self) -> Mapping[str, Any]:
        if isinstance(self.background, Mapping) and all(map(_is_table, self.background.values())):
            return self.background
        return {} if self.background is None else {"reference": self.background}


def _is_file(value: Any) -> bool:
    return isinstance(value, os.PathLike | Files) or (isinstance(value, str) and is_path(value))


def _is_table(value: Any) -> bool:
    """Tells a named background from a column or a cell, which a dict may also hold."""
    if isinstance(value, list):
        return all(isinstance(row, Mapping) for row in value) or all(map(_is_file, value))
    return _is_file(value) or len(getattr(value, "shape", ())) == 2
