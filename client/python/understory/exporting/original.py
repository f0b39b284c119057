"""Unwraps the object given to export into its preprocessing steps, its trees and their wrappers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.from_catboost import read_catboost
from understory.exporting.from_lightgbm import is_lightgbm, read_lightgbm
from understory.exporting.from_sklearn import SKLEARN_KINDS, read_sklearn
from understory.exporting.from_xgboost import read_xgboost
from understory.exporting.tracing import StepPath, is_skipped, own_kind, transform
from understory.exporting.trees import Trees
from understory.inputs.cells import Array
from understory.libraries import is_a

BOOSTERS = ("xgboost.", "lightgbm.", "catboost.")
THRESHOLD_KINDS = ("TunedThresholdClassifierCV", "FixedThresholdClassifier")
SUPPORTED = (
    "XGBoost, LightGBM, CatBoost, or scikit-learn's forests, single trees and gradient boosting"
)


@dataclass(frozen=True)
class Wrapper:
    model: Any
    depth: int  # How many of the steps are outside it.


@dataclass
class Original:
    outer: Any  # The object as it was given. `estimator` is the tree model inside it.
    steps: list[tuple[StepPath, Any]] = field(default_factory=list)
    calibration: Wrapper | None = None
    threshold: Wrapper | None = None
    targets: list[Any] = field(default_factory=list)  # Target transformers, the innermost first.
    estimator: Any = field(init=False)
    trees: Trees = field(init=False)
    # Makes the outer object's input from raw rows, if its preprocessing was fitted apart from it.
    before: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        model = self.outer
        try:
            while (inner := self._unwrap(model)) is not None:
                model = inner
            self.estimator, self.trees = model, _read_trees(model)
        except ExportError:
            raise
        except Exception as error:
            if _is_unfitted(model):
                raise ExportError(f"this {type(model).__name__} is not fitted") from error
            raise

    def _unwrap(self, model: Any) -> Any:
        """Records one wrapper and returns the model inside it, or None if `model` wraps nothing."""
        kind = own_kind(model)
        if is_a(model, "sklearn.pipeline", "Pipeline"):
            *steps, (_, last) = model.steps
            self.steps += [((name,), step) for name, step in steps if not is_skipped(step)]
            return last
        if kind == "FrozenEstimator":
            return model.estimator
        if is_a(model, "sklearn.model_selection._search", "BaseSearchCV"):
            if not model.refit:
                raise ExportError(f"this {type(model).__name__} kept no model; use refit=True")
            return model.best_estimator_
        if kind == "TransformedTargetRegressor":
            self.targets.insert(0, model.transformer_)
            return model.regressor_
        if kind in THRESHOLD_KINDS:
            # Only the outermost threshold counts, and a calibrator ignores any inside it.
            if self.threshold is None and self.calibration is None:
                self.threshold = Wrapper(model, len(self.steps))
            return getattr(model, "estimator_", model.estimator)
        return self._unwrap_calibration(model) if kind == "CalibratedClassifierCV" else None

    def _unwrap_calibration(self, model: Any) -> Any:
        members = model.calibrated_classifiers_
        if len(members) > 1:
            raise ExportError(
                f"this CalibratedClassifierCV averages {len(members)} models, whose contributions "
                "would add up to no one margin; fit it with ensemble=False"
            )
        if model.method not in ("sigmoid", "isotonic"):
            raise ExportError(
                f'CalibratedClassifierCV(method="{model.method}") cannot be served; '
                'use "sigmoid" or "isotonic"'
            )
        if self.calibration is not None:
            raise ExportError("one CalibratedClassifierCV is inside another; calibrate once")
        self.calibration = Wrapper(model, len(self.steps))
        return members[0].estimator

    def input_at(self, rows: Any, depth: int | None = None) -> Any:
        """Transforms raw rows by the first `depth` steps, or by all of them."""
        if self.before is not None:
            rows = self.before(rows)
        return transform(self.steps[:depth], rows) if self.steps else self.trees.prepare(rows)

    def predictions(self, rows: Any) -> Array:
        """The object's own answers, as the server's predictions: [row, output]."""
        if self.trees.predict is not None:
            return self.estimator_predictions(self.input_at(rows))
        return self._by_output(_predict(self.outer, self.input_at(rows, 0)))

    def estimator_predictions(self, data: Any) -> Array:
        """The innermost estimator's answers, [row, output], for already transformed data."""
        own = self.trees.predict
        return self._by_output(own(data) if own else _predict(self.estimator, data))

    def _by_output(self, answers: Any) -> Array:
        answers = np.asarray(answers, np.float64)
        return np.asarray(answers.reshape(len(answers), -1)[:, -self.trees.outputs :])

    @property
    def classes(self) -> list[Any] | None:
        """The class labels, if this is a classifier of one target and it stores them."""
        classes = getattr(self.estimator, "classes_", ())
        # With a custom objective, LightGBM's wrapper predicts margins.
        is_custom = callable(getattr(self.estimator, "_objective", None))
        if not len(classes) or is_custom or not (self.trees.classifies or self.trees.outputs == 1):
            return None
        if len(classes) != max(self.trees.outputs, 2):
            raise ExportError(
                f"this {type(self.estimator).__name__} scores {max(self.trees.outputs, 2)} "
                f"classes, but training had {len(classes)}; train it on rows of every class"
            )
        return list(np.asarray(classes).tolist())

    def decisions(self, rows: Any) -> Array | None:
        """Each row's class by the object's own predict, as a position among the classes."""
        if self.classes is None or self.trees.predict is not None:
            return None
        labels = np.asarray(self.outer.predict(self.input_at(rows, 0)))
        if labels.size > len(labels):  # XGBoost's two-class softmax predicts one-hot rows.
            return np.asarray(labels.argmax(axis=1))
        positions = {str(label): i for i, label in enumerate(self.classes)}
        return np.array([positions.get(str(each), each) for each in labels.ravel().tolist()], int)


def _predict(model: Any, data: Any) -> Any:
    return model.predict_proba(data) if hasattr(model, "predict_proba") else model.predict(data)


def _is_unfitted(model: Any) -> bool:
    if hasattr(model, "is_fitted"):
        return not model.is_fitted()
    if hasattr(model, "__sklearn_is_fitted__"):
        return not model.__sklearn_is_fitted__()
    return hasattr(model, "fit") and not any(name.endswith("_") for name in vars(model))


def _read_trees(model: Any) -> Trees:
    is_booster = any(kind.__module__.startswith(BOOSTERS) for kind in type(model).__mro__)
    for name in ("predict", "predict_proba") if is_booster else ():
        origin = getattr(getattr(model, name, None), "__module__", BOOSTERS[0])
        if not origin.startswith(BOOSTERS):
            raise ExportError(
                f"this {type(model).__name__} has a {name} of its own, which the server cannot "
                "run; export the library's own class, with threshold= if it only moves the decision"
            )
    if is_a(model, "xgboost", "XGBModel", "Booster"):
        return read_xgboost(model)
    if is_lightgbm(model):
        return read_lightgbm(model)
    if is_a(model, "catboost", "CatBoost"):
        return read_catboost(model)
    if own_kind(model) in SKLEARN_KINDS:
        return read_sklearn(model)
    raise ExportError(f"a {type(model).__name__} cannot be served; the model must be {SUPPORTED}")
