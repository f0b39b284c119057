"""Describes a tree ensemble to the rest of export. Each from_*.py module fills in a Trees."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting.sample import cells_in, codes_among, is_sparse, to_dense
from understory.exporting.traced import as_floats, as_frame
from understory.inputs.cells import Array
from understory.libraries import is_a
from understory.v1.bundle_pb2 import Serving

# Export stores this among the model file's attributes. The server refuses a marked file with no
# serving.json beside it, so a half-copied version is never served.
EXPORT_MARK = "understory:needs-serving.json"


@dataclass(kw_only=True)
class Head:
    """What a model gives, whether it is one set of trees or an ensemble of several."""

    outputs: int
    link: str = ""  # "identity", "log" or "logit", if the prediction is that of the margin.
    classifies: bool = False  # The model file itself says that this is a classifier.
    raw: bool = False  # A classifier's prediction is a margin or a decision, and no probability.
    threshold: float | None = None  # Where the second class starts, if that is not 0.5.
    tie: float = 0  # A prediction this close to a threshold is on it.
    margins: Callable[[Any], Array] | None = None
    # Its predictions, if the object's own method gives something else.
    predict: Callable[[Any], Array] | None = None


@dataclass(frozen=True)
class TrainingStart:
    """How XGBoost's training began. offsets.py tells from it whether base margins were used."""

    intercept: float
    is_fitted: bool  # The intercept is the best constant for the training labels.
    steps: list[float]  # What each tree would have added if it had not split.
    drop_intercept: Callable[[], None]  # From the saved file.


@dataclass(kw_only=True)
class Trees(Head):
    file_name: str
    # Returns the file's bytes. Given True, it omits stored categories, so the model takes codes.
    save: Callable[[bool], bytes]
    width: int
    names: list[str] | None  # Of its inputs, as the fitted object knows them.
    file_has_names: bool = True
    thresholds: dict[int, list[float]]  # By feature, once for each split.
    float32: bool = True  # It rounds features before it compares them.
    strict: bool = False  # It compares with <, and not <=.
    # Each categorical input's categories, in the order of their codes and with any nulls last.
    # The list is None if the model does not store it, and so relies on pandas' codes.
    categories: dict[int, list[Any] | None] = field(default_factory=dict)
    file_has_categories: bool = True
    hashed: set[int] = field(default_factory=set)  # CatBoost's categorical inputs.
    order: list[int] | None = None  # Each feature's input, if they are not in the same order.
    # Makes the features from its input, if the model does that itself.
    encode: Callable[[Any], Array] | None = None
    is_xgboost: bool = False  # Absent sparse cells are missing.
    refuses_infinity: bool = False
    zero_when_missing: set[int] = field(default_factory=set)
    is_linear: bool = False  # Its leaves are linear models, so it cannot be explained.
    start: TrainingStart | None = None
    serving: Serving = field(default_factory=Serving)
    # What the saved file predicts for features, by its library's own reader.
    replay: Callable[[Array], Array] | None = None

    def prepare(self, data: Any) -> Any:
        """Reads categorical columns as the server does, into the form that the library needs."""
        if self.encode is not None:
            return data
        data = as_frame(data) if is_a(data, "polars", "DataFrame") else data
        stored = {i: known for i, known in self.categories.items() if known is not None}
        if not isinstance(data, pd.DataFrame) or not (stored or self.hashed):
            return data
        data = data.copy()
        for i, known in stored.items():
            codes = codes_among(known, cells_in(data.iloc[:, [i]])[:, 0])
            data.isetitem(i, pd.Categorical.from_codes(codes, pd.Index(known)))
        for i in self.hashed:
            cells = cells_in(data.iloc[:, [i]])[:, 0]
            data.isetitem(i, np.array(list(map(_as_hashed, cells)), object))
        return data

    def features(self, data: Any) -> Array:
        """What the trees test for this input, as float64."""
        if self.encode is not None:
            return self.encode(data)
        if is_sparse(data):
            data = to_dense(data, np.nan if self.is_xgboost else 0)
        frame = as_frame(data).copy()
        for i, known in self.categories.items():
            if known is not None:
                codes = codes_among(known, cells_in(frame.iloc[:, [i]])[:, 0])
                frame.isetitem(i, np.where(codes < 0, np.nan, codes))
        for i in self.hashed:
            frame.isetitem(i, np.full(len(frame), np.nan))
        return as_floats(frame)

    def unmarked(self, features: Array) -> Array:
        """With NaN in place of the number that XGBoost was told is missing."""
        if not self.serving.HasField("missing"):
            return features
        return np.where(
            self.rounded(features) == np.float32(self.serving.missing), np.nan, features
        )

    def rounded(self, features: Array) -> Array:
        with np.errstate(over="ignore"):
            return features.astype(np.float32).astype(np.float64) if self.float32 else features

    def goes_left(self, features: Array, thresholds: Array) -> Array:
        rounded = self.rounded(features)
        return rounded < thresholds if self.strict else rounded <= thresholds

    def bins(self, feature: int, values: Array) -> Array:
        """Values in one bin take the same side of every split."""
        edges = np.unique(self.thresholds.get(feature, []))
        return np.searchsorted(edges, self.rounded(values), "right" if self.strict else "left")


def to_margin(link: str, prediction: Any) -> Any:
    if link == "identity":
        return prediction
    return np.log(prediction if link == "log" else prediction / (1 - prediction))


def from_margin(link: str, margin: Any) -> Any:
    if link == "identity":
        return margin
    return np.exp(margin) if link == "log" else 1 / (1 + np.exp(-margin))


def compact_json(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _as_hashed(cell: Any) -> Any:
    if cell is None:
        return ""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
