"""What predict returns."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from understory.inputs.cells import Array
from understory.results.common import (
    Explained,
    RowResults,
    Version,
    count_of,
    frame_of,
    of_classes,
    output_names,
)
from understory.results.flat import Columns, arrow_table, by_output, texts_at, words
from understory.v1 import batch_pb2

if TYPE_CHECKING:
    import pandas
    import pyarrow

LABELS_FROM_NAMES: dict[int, Callable[[str], Any]] = {
    batch_pb2.VALUE_TYPE_INTEGER: lambda name: int(Decimal(name)),
    batch_pb2.VALUE_TYPE_REAL: float,
    batch_pb2.VALUE_TYPE_BOOLEAN: lambda name: name.lower() == "true",
}


def labels_of(classes: list[str], class_type: int) -> list[Any]:
    """The classes, with the type that they had in training."""
    return list(map(LABELS_FROM_NAMES.get(class_type, str), classes))


@dataclass(frozen=True, eq=False)
class Totals:
    """Weighted sums or means, with a row for each sequence, shaped as the rows' own arrays."""

    keys: Array
    weight: Array
    margin: Array
    baseline: Array | None
    contributions: Array | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Predictions(RowResults):
    """Arrays are [row], or [row, output] if there are several outputs. A rejected row has NaN."""

    model: Version
    classes: list[str]
    gives_probabilities: bool
    margin: Array
    margin_scale: str  # What the margin is, such as "log-odds" or "probability".
    prediction: Array  # After the link and the bundle's output stage.
    class_index: Array | None  # A classifier's decision among `classes`; -1 for a rejected row.
    score: Array | None  # If the bundle has a scale of points.
    ranks: Array | None
    totals: Totals | None
    _class_type: int
    _expects_problems: bool  # The call or the model's rules allow for them.

    def __len__(self) -> int:
        return len(self.margin)

    def _of_classes(self) -> str:
        return of_classes(self.classes, len(self.outputs))

    def _caption(self) -> str:
        flagged = len({problem.row for problem in self.problems})
        return (
            f"{type(self).__name__} for {count_of(len(self), 'row')}, by {self.model}"
            f"{f' ({flagged:,} flagged or rejected)' if flagged else ''}. {self._meaning()}"
        )

    def _meaning(self) -> str:
        return f"The margin is the {self.margin_scale}{self._of_classes()}."

    @property
    def outputs(self) -> list[str]:
        """Each output's class, or its number."""
        return output_names(self.classes, 1 if self.margin.ndim == 1 else self.margin.shape[1])

    @property
    def predicted_class(self) -> Array | None:
        """Each row's decision, with the type of the training labels. A rejected row has None."""
        if self.class_index is None:
            return None
        labels = labels_of(self.classes, self._class_type)
        is_plain = self._class_type in LABELS_FROM_NAMES and (self.class_index >= 0).all()
        choices = np.array(labels) if is_plain else np.array([*labels, None], object)
        decided: Array = choices[self.class_index]
        return decided

    @property
    def probabilities(self) -> Array:
        """[row, class], as predict_proba gives them."""
        if not self.gives_probabilities:
            raise ValueError(f"{self.model} does not give classes' probabilities; use .prediction")
        if self.prediction.ndim == 2:
            return self.prediction
        return np.column_stack([1 - self.prediction, self.prediction])

    def _baseline_columns(self, baseline: Array) -> Columns:
        return by_output("baseline", np.where(np.isnan(self.margin), np.nan, baseline))

    def _explanation_columns(self) -> Columns:
        return {}

    def _columns(self) -> Columns:
        columns: Columns = {}
        if self.class_index is not None:
            columns["predicted_class"] = words(self.classes, self.class_index)
        for name in ("score", "prediction", "margin"):
            columns |= {} if (array := getattr(self, name)) is None else by_output(name, array)
        columns |= {} if self.ranks is None else by_output("rank", self.ranks)
        columns |= self._explanation_columns()
        if self._expects_problems or self.problems:
            texts: dict[int, str] = {}
            for row, column, kind, error in self.problems:
                texts[row] = f"{texts[row] + '; ' if row in texts else ''}{column}: {error or kind}"
            columns["problems"] = texts_at(len(self), texts)
        return columns

    def to_arrow(self) -> "pyarrow.Table":
        """A line for each row, with the columns of the command line's CSV and Parquet.

        A rejected row's answers are null. The metadata has the model's name, version and digest.
        """
        about = dict(zip(("model_name", "model_version", "model_sha256"), self.model, strict=True))
        if isinstance(self, Explained):
            about |= {"unit": self.unit, "rescaled": str(self.rescaled).lower()}
        return arrow_table(self._columns(), {f"understory.{k}": str(v) for k, v in about.items()})

    def to_pandas(self) -> "pandas.DataFrame":
        """Margin and prediction, and any rank, score, predicted class and problems."""
        columns: dict[str, Any] = {}
        arrays = {"margin": self.margin, "prediction": self.prediction, "rank": self.ranks}
        arrays |= {"score": self.score, "predicted_class": self.predicted_class}
        for name, array in arrays.items():
            if array is not None and array.ndim == 1:
                columns[name] = array
            elif array is not None:
                columns |= {f"{name}_{each}": array[:, i] for i, each in enumerate(self.outputs)}
        if self._expects_problems or self.problems:
            columns["problems"] = self._problem_texts(len(self))
        return frame_of(columns, self.index)
