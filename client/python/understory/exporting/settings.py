"""Holds the arguments of export. Importing this module needs none of the optional libraries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# Says what a custom function computes: one expression, or one for each output in order or by name.
Declaration = str | Sequence[str] | Mapping[str, str]
Declarations = Mapping[Any, Declaration]


@dataclass(frozen=True)
class Points:
    """A scorecard's scale: base_score + points_to_double * log2(odds / base_odds).

    The odds are those of the class `good` against the other, so a better row scores higher. Name it
    by its label, or by its name in `classes`. With labels of 0 and 1, or booleans, it may be left
    out, and is then 0 or False.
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
class Settings:
    """See understory.export."""

    backgrounds: Mapping[str, Any]
    background_sample: int | None
    sample: Any
    preprocessing: Any
    expressions: Declarations
    credit: Mapping[str, str]
    classes: Sequence[Any] | None
    threshold: float | None
    points: Points | None
    serving: Mapping[str, Any]
