"""What predict returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from understory.inputs.cells import Array
from understory.results.common import RowResults, Version, frame_of, output_names
from understory.v1 import batch_pb2

if TYPE_CHECKING:
    import pandas

LABELS_FROM_NAMES: dict[int, Callable[[str], Any]] = {
    batch_pb2.VALUE_TYPE_INTEGER: lambda name: int(Decimal(name)),
    batch_pb2.VALUE_TYPE_REAL: float,
    batch_pb2.VALUE_TYPE_BOOLEAN: lambda name: name.lower() == "true",
}


@dataclass(frozen=True, eq=False)
class Totals:
    """Weighted sums or means, with a row for each sequence, shaped as the rows' own arrays."""

    keys: Array
    weight: Array
    margin: Array
    baseline: Array | None
    contributions: Array | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions(RowResults):
    """Arrays are [row], or [row, output] if there are several outputs. A rejected row has NaN."""

    model: Version
    classes: list[str]
    gives_probabilities: bool
    margin: Array
    prediction: Array  # After the link and the bundle's output stage.
    class_index: Array | None  # A classifier's decision among `classes`; -1 for a rejected row.
    score: Array | None  # If the bundle has a scale of points.
    ranks: Array | None
    totals: Totals | None
    _class_type: int = field(repr=False)
    _expects_problems: bool = field(repr=False)  # The call or the model's rules allow for them.

    def __len__(self) -> int:
        return len(self.margin)

    @property
    def outputs(self) -> list[str]:
        """Each output's class, or its number."""
        return output_names(self.classes, 1 if self.margin.ndim == 1 else self.margin.shape[1])

    @property
    def predicted_class(self) -> Array | None:
        """Each row's decision, with the type of the training labels. A rejected row has None."""
        if self.class_index is None:
            return None
        read = LABELS_FROM_NAMES.get(self._class_type)
        labels = list(map(read or str, self.classes))
        is_plain = read is not None and (self.class_index >= 0).all()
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
