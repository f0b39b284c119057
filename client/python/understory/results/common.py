"""What several kinds of result have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from understory.inputs.cells import Array
from understory.libraries import need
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


@dataclass(frozen=True, kw_only=True, eq=False)
class RowResults:
    index: Any = field(repr=False)  # The caller's, if the rows had one.
    problems: list[Problem] = field(repr=False)
    counts: dict[str, Counts] = field(repr=False)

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
