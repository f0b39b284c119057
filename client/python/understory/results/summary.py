"""What summarize returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from understory.inputs.cells import Array
from understory.results.common import (
    Counts,
    Explained,
    Version,
    count_of,
    frame_of,
    of_classes,
    output_names,
)
from understory.results.curves import Curve, CurveReader
from understory.results.display import MOST_LINES, Shown
from understory.results.flat import arrow_table
from understory.results.quality import Quality
from understory.v1.explanation_pb2 import Pair
from understory.v1.inference_pb2 import SummarizeResponse
from understory.v1.models_pb2 import Model

if TYPE_CHECKING:
    import pandas
    import pyarrow


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary(Explained, Shown):
    """Weighted means over all rows. Arrays are [name], or [name, output] with several outputs."""

    model: Version
    rows: int
    rejected: int
    weight: float
    outputs: list[str]
    names: list[str]
    baseline: Array
    mean: Array
    mean_absolute: Array
    pairs: list[Pair]
    curves: dict[str, Curve]  # The partial dependence of each column of `vary`.
    counts: dict[str, Counts]
    rmse: float | None
    log_loss: float | None
    accuracy: float | None
    quality: Quality
    groups: dict[str, "Summary"]  # For each value of `by`, as text.
    _classes: list[str]

    @classmethod
    def of(cls, reply: SummarizeResponse, model: Model, manner: dict[str, Any]) -> Self:
        outputs, classes = model.outputs, list(model.classes)
        shape = (-1,) if outputs == 1 else (-1, outputs)
        return cls(
            model=Version.of(model.id),
            rows=reply.rows,
            rejected=reply.rejected,
            weight=reply.weight,
            **manner,
            _classes=classes,
            outputs=output_names(classes, outputs),
            names=[each.name for each in reply.importances],
            baseline=np.reshape(reply.baseline or [np.nan] * outputs, shape)[0],
            mean=np.reshape([list(each.mean) for each in reply.importances], shape),
            mean_absolute=np.reshape([list(i.mean_absolute) for i in reply.importances], shape),
            pairs=list(reply.pairs),
            curves=CurveReader(model).read(reply.curves),
            counts={each.column: Counts(each.missing, each.unseen) for each in reply.counts},
            rmse=reply.rmse if reply.HasField("rmse") else None,
            log_loss=reply.log_loss if reply.HasField("log_loss") else None,
            accuracy=reply.accuracy if reply.HasField("accuracy") else None,
            quality=Quality.of(reply.quality, classes),
            groups={each.group: cls.of(each, model, manner) for each in reply.groups},
        )

    def _caption(self) -> str:
        manner = self._manner(of_classes(self._classes, len(self.outputs)))
        return (
            f"Summary of {count_of(self.rows, 'row')}, by {self.model}, strongest first. {manner}"
        )

    def _table(self) -> "pandas.DataFrame":
        strength = self.mean_absolute.reshape(len(self.names), len(self.outputs)).sum(axis=1)
        return self.to_pandas().iloc[np.argsort(-strength, kind="stable")[:MOST_LINES]]

    def _arrays(self) -> dict[str, Array]:
        arrays = {"mean": self.mean, "mean_absolute": self.mean_absolute}
        if self.mean.ndim == 2:
            arrays = {
                f"{name}_{output}": array[:, i]
                for name, array in arrays.items()
                for i, output in enumerate(self.outputs)
            }
        return arrays

    def to_pandas(self) -> "pandas.DataFrame":
        """A line for each name, in the model's order."""
        return frame_of(self._arrays(), self.names)

    def to_arrow(self) -> "pyarrow.Table":
        """The same, with the names in a column."""
        return arrow_table({"name": np.array(self.names), **self._arrays()})
