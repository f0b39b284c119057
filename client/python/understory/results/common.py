"""What several kinds of result have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from understory.inputs.cells import Array
from understory.libraries import need
from understory.results.display import SHOWN_ROWS, Shown
from understory.v1.inference_pb2 import ModelVersion

if TYPE_CHECKING:
    import pandas


class Version(NamedTuple):
    """The model version that answered. Its str(), "name:3", asks for the same version again."""

    name: str
    version: int
    sha256: str

    @classmethod
    def of(cls, message: ModelVersion) -> Self:
        return cls(message.name, message.version, message.sha256)

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


class Problem(NamedTuple):
    """A cell whose row was flagged or, if `error` says why, rejected. Rows count from 0."""

    row: int
    column: str
    kind: str
    error: str


class Counts(NamedTuple):
    """How many of a column's cells were missing, and how many were unseen categories."""

    missing: int
    unseen: int


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explained:
    """How contributions were worked out, and what they add up to."""

    method: str
    background: str | None  # Its name in the bundle, or how many rows were given.
    unit: str  # As it was asked for, such as "margin".
    scale: str  # What that is for this model, such as "log-odds" or "probability".
    # False for exact Shapley values. True if they were scaled to add up to what is no sum of trees.
    rescaled: bool

    def _manner(self, subject: str) -> str:
        against = "" if self.background is None else f', against the background "{self.background}"'
        verb = "multiply up to" if self.unit == "factor" else "are to"
        return (
            f'Contributions {verb} the {self.scale}{subject} (unit "{self.unit}"), '
            f"by the {self.method} method{against or ', with no background'}."
            + " They are rescaled to add up, and are not exact Shapley values."
            * self.rescaled
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RowResults(Shown):
    index: Any  # The caller's, if the rows had one.
    problems: list[Problem]
    counts: dict[str, Counts]

    def _head(self, rows: int = SHOWN_ROWS) -> Self:
        """The first rows, for a table."""
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__}
        cut: dict[str, Any] = {
            name: part[:rows]
            for name, part in parts.items()
            if isinstance(part, np.ndarray) or (name == "index" and part is not None)
        }
        return replace(self, **cut, problems=[each for each in self.problems if each.row < rows])

    def _problem_texts(self, rows: int) -> Array:
        """For a table: what is wrong with each row, or empty text."""
        texts = np.full(rows, "", object)
        for row, column, kind, error in self.problems:
            verdict = f"rejected, {column}: {error}" if error else f"flagged, {column}: {kind}"
            texts[row] += f"; {verdict}" if texts[row] else verdict
        return texts


def frame_of(data: Any, index: Any = None, columns: Any = None) -> "pandas.DataFrame":
    library = need("pandas", "A DataFrame")
    return cast("pandas.DataFrame", library.DataFrame(data, index=index, columns=columns))


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def of_classes(classes: Sequence[str], outputs: int) -> str:
    """Says, after the name of a scale, which classes it is about."""
    return "" if not classes else f' of "{classes[-1]}"' if outputs == 1 else " of each class"


def word_of(enum: Any, value: int) -> str:
    """Returns an enum value's short name, such as "log_loss" for UNIT_LOG_LOSS, or "" if unset."""
    return str(enum.Name(value)).partition("_")[2].lower() if value else ""


def class_name(label: Any) -> str:
    """What a bundle calls the class that a model calls `label`."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if is_whole else label)


def output_names(classes: Sequence[str], outputs: int) -> list[str]:
    """A binary classifier's one output is its second class's."""
    return list(classes[-outputs:]) if classes else list(map(str, range(outputs)))
