"""How a model does on some rows, for summaries and comparisons."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from understory.results.common import output_names
from understory.v1 import quality_pb2


class CalibrationBin(NamedTuple):
    """About a tenth of the rows, by their predictions."""

    share: float
    predicted: float
    observed: float


@dataclass(frozen=True)
class Quality:
    """Weighted means. Those that need labels, or that the model cannot give, are None or empty."""

    mean_prediction: dict[str, float]  # By output.
    decision_shares: dict[str, float]  # By class name: the approval rate is one of these.
    mean_score: float | None
    auc: float | None
    log_loss: float | None
    rmse: float | None
    accuracy: float | None
    calibration: list[CalibrationBin]

    @classmethod
    def of(cls, message: quality_pb2.Quality, classes: list[str]) -> Self:
        given = {field.name: value for field, value in message.ListFields()}
        outputs = output_names(classes, len(message.mean_prediction))
        return cls(
            mean_prediction=dict(zip(outputs, message.mean_prediction, strict=False)),
            decision_shares=dict(zip(classes, message.decision_shares, strict=False)),
            mean_score=given.get("mean_score"),
            auc=given.get("auc"),
            log_loss=given.get("log_loss"),
            rmse=given.get("rmse"),
            accuracy=given.get("accuracy"),
            calibration=[
                CalibrationBin(each.share, each.predicted, each.observed)
                for each in message.calibration
            ],
        )

    @property
    def calibration_error(self) -> float | None:
        """The mean distance between the bins' predictions and their labels."""
        gaps = [each.share * abs(each.predicted - each.observed) for each in self.calibration]
        return sum(gaps) if gaps else None

    def figures(self) -> dict[str, float]:
        """All that are known, by name."""
        figures = {f"share of {name}": share for name, share in self.decision_shares.items()}
        for name, mean in self.mean_prediction.items():
            figures["mean prediction" if len(self.mean_prediction) == 1 else f"mean of {name}"] = (
                mean
            )
        names = ("mean_score", "auc", "log_loss", "rmse", "accuracy", "calibration_error")
        known = [name for name in names if getattr(self, name) is not None]
        return figures | {name.replace("_", " "): getattr(self, name) for name in known}
