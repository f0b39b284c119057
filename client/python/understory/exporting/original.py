"""Unwraps the object given to export into its preprocessing steps, its trees and their wrappers.

In an ensemble, each member is unwrapped in the same way, so an Original may hold others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.ensembles import Sum, Term, sum_in
from understory.exporting.from_catboost import read_catboost
from understory.exporting.from_lightgbm import is_lightgbm, read_lightgbm
from understory.exporting.from_sklearn import SKLEARN_KINDS, TIE, read_sklearn
from understory.exporting.from_xgboost import read_xgboost
from understory.exporting.sample import columns_at, positions_of
from understory.exporting.settings import Average, Product
from understory.exporting.tracing import StepPath, is_skipped, sklearn_kind, transform
from understory.exporting.trees import Head, Trees, from_margin, to_margin
from understory.inputs.cells import Array
from understory.libraries import is_a

BOOSTERS = ("xgboost.", "lightgbm.", "catboost.")
THRESHOLD_KINDS = ("TunedThresholdClassifierCV", "FixedThresholdClassifier")
SUPPORTED = (
    "XGBoost, LightGBM, CatBoost, or scikit-learn's forests, single trees and gradient boosting"
)


@dataclass(frozen=True)
class Wrapper:
    """A calibrator or a threshold around the model."""

    model: Any
    depth: int  # How many of the steps are outside it.


@dataclass(eq=False)
class Original:
    """A fitted object, or one member of it, taken apart. It can still give its own answers."""

    outer: Any  # The object as it was given. `estimator` is the trees or the ensemble inside it.
    place: str = ""  # Starts a message about it, if it is a member.
    steps: list[tuple[StepPath, Any]] = field(default_factory=list)
    calibration: Wrapper | None = None
    threshold: Wrapper | None = None
    targets: list[Any] = field(default_factory=list)  # Target transformers, the innermost first.
    estimator: Any = field(init=False)
    head: Head = field(init=False)
    sum: Sum | None = None  # Of an ensemble, with a term for each of `members`.
    members: list["Original"] = field(default_factory=list)
    # These make the outer object's input from raw rows: first the steps that precede it, and then
    # a choice among their columns, as in Term.take.
    before: Callable[[Any], Any] | None = None
    take: Callable[[Any], tuple[Any, Sequence[int]]] | None = None
    # What is added to its margins, from raw rows. See offsets.py.
    shift: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        model = self.outer
        try:
            while (inner := self._unwrap(model)) is not None:
                model = inner
            self.estimator, self.sum = model, sum_in(model)
            self.head = _read_trees(model) if self.sum is None else self._read_members(self.sum)
        except Exception as error:
            if not isinstance(error, ExportError) and _is_unfitted(model):
                raise ExportError(
                    f"{self.place}this {type(model).__name__} is not fitted"
                ) from error
            if isinstance(error, ExportError) and not str(error).startswith(self.place):
                raise ExportError(f"{self.place}{error}") from None
            raise

    def _member(self, term: Term) -> "Original":
        place = f"{self.place}member {term.name} of the {type(self.estimator).__name__}: "
        member = Original(term.model, place, before=self.input_at, take=term.take)
        if self.is_average_or_product:
            member.take = member.own_columns
        return member

    def _read_members(self, joined: Sum) -> Head:
        first, *others = self.members = list(map(self._member, joined.terms))
        for member in self.members:
            if isinstance(self.estimator, Product) and member.link not in ("log", "positive"):
                raise ExportError(
                    f"{member.place}it has no log link; train it with a Poisson, gamma or "
                    "Tweedie objective"
                )
        for member in others:
            is_alike = (member.gives_classes, member.width) == (first.gives_classes, first.width)
            has_other_classes = member.classes and first.classes and member.classes != first.classes
            if not is_alike or has_other_classes:
                raise ExportError(
                    f"{member.place}its classes or outputs are not those of the first member"
                )
        for member in self.members:
            if member.head.raw and member.calibration is None:
                raise ExportError(
                    f"{member.place}it gives raw scores and not probabilities; calibrate it"
                )
        links = {member.link for member in self.members}
        head = Head(outputs=len(joined.intercepts) or first.width, classifies=first.gives_classes)
        if joined.link != "LINK_UNSPECIFIED":
            head.link = {"LINK_EXP": "log", "LINK_SIGMOID": "logit"}.get(joined.link, "")
            head.margins = getattr(self.estimator, "decision_function", None)
        elif not head.classifies:
            head.link = (
                "positive" if links <= {"log", "positive"} and not joined.intercepts else "identity"
            )
        elif head.outputs == 1:
            head.threshold, head.tie = 0.5 + TIE, TIE
        return head

    @property
    def is_average_or_product(self) -> bool:
        """Those two are this package's own ensembles, and have no predict method."""
        return isinstance(self.estimator, Average | Product)

    @property
    def trees(self) -> Trees:
        assert isinstance(self.head, Trees)
        return self.head

    @property
    def leaves(self) -> list["Original"]:
        """Those that are trees: itself, or else all such members."""
        return [leaf for member in self.members for leaf in member.leaves] or [self]

    @property
    def gives_classes(self) -> bool:
        return self.head.classifies or self.classes is not None

    @property
    def width(self) -> int:
        """Its outputs, where a binary classifier counts as having one."""
        return 1 if self.gives_classes and self.head.outputs == 2 else self.head.outputs

    @property
    def link(self) -> str:
        """As Head.link, with its wrappers. A mean of models with log links is "positive"."""
        if self.calibration is not None or self.head.outputs > 1:
            return ""
        if not self.targets:
            return self.head.link
        inverses = [getattr(target, "inverse_func", None) for target in self.targets]
        return "log" if inverses == [np.exp] and self.head.link == "identity" else ""

    @property
    def names(self) -> list[str] | None:
        """Of the columns that it was trained on, if it knows them."""
        if self.steps:
            names = getattr(self.steps[0][1], "feature_names_in_", None)
            return None if names is None or not isinstance(names[0], str) else list(names)
        if not self.members:
            return self.trees.names
        if not self.is_average_or_product and hasattr(self.estimator, "feature_names_in_"):
            return list(self.estimator.feature_names_in_)
        lists = [member.names for member in self.members]
        return None if None in lists else list({name: 0 for each in lists for name in each or ()})

    def own_columns(self, rows: Any) -> tuple[Any, Sequence[int]]:
        """A `take` for rows that may have more columns than it was trained on."""
        if self.names is None or not hasattr(rows, "columns") or self.is_average_or_product:
            return rows, range(rows.shape[1])
        positions = positions_of(rows, self.names)
        return columns_at(rows, positions), positions

    def _unwrap(self, model: Any) -> Any:
        """Records one wrapper and returns the model inside it, or None if `model` wraps nothing."""
        kind = sklearn_kind(model)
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
        if kind == "CalibratedClassifierCV" and len(model.calibrated_classifiers_) == 1:
            return model.calibrated_classifiers_[0]
        if kind != "_CalibratedClassifier":
            return None
        if self.calibration is not None:
            raise ExportError("one CalibratedClassifierCV is inside another; calibrate once")
        self.calibration = Wrapper(model, len(self.steps))
        return model.estimator

    def input_at(self, rows: Any, depth: int | None = None) -> Any:
        """Transforms raw rows by the first `depth` steps, or by all of them."""
        if self.before is not None:
            rows = self.before(rows)
        if self.take is not None:
            rows = self.take(rows)[0]
        if self.steps or self.members:
            return transform(self.steps[:depth], rows)
        return self.trees.prepare(rows)

    def predictions(self, rows: Any) -> Array:
        """The object's own answers, as the server's predictions: [row, output]."""
        if self.is_average_or_product and self.sum is not None:
            parts = [member.predictions(rows)[:, -self.head.outputs :] for member in self.members]
            weights = [term.weights for term in self.sum.terms]
            is_product = isinstance(self.estimator, Product)
            answers = np.prod(parts, axis=0) if is_product else np.average(parts, 0, weights)
        elif self.head.predict is not None:
            answers = self.estimator_predictions(self.input_at(rows))
        else:
            answers = self._by_output(_predict(self.outer, self.input_at(rows, 0)))
        if self.shift is None:
            return np.asarray(answers)
        margins = to_margin(self.link, answers)
        if self.link == "logit" and self.head.margins is not None:
            # A probability near 1 has lost most of its margin's digits.
            margins = self._by_output(self.head.margins(self.input_at(rows)))
        return np.asarray(from_margin(self.link, margins + np.reshape(self.shift(rows), (-1, 1))))

    def estimator_predictions(self, data: Any) -> Array:
        """The innermost estimator's answers, [row, output], for already transformed data."""
        own = self.head.predict
        return self._by_output(own(data) if own else _predict(self.estimator, data))

    def _by_output(self, answers: Any) -> Array:
        answers = np.asarray(answers, np.float64)
        return np.asarray(answers.reshape(len(answers), -1)[:, -self.head.outputs :])

    @property
    def classes(self) -> list[Any] | None:
        """The class labels, if this is a classifier of one target and it stores them."""
        if self.is_average_or_product:
            return next(filter(None, (member.classes for member in self.members)), None)
        classes, head = getattr(self.estimator, "classes_", ()), self.head
        if self.calibration is not None:  # It may have numbered the labels for the model inside.
            classes = getattr(self.outer, "classes_", classes)
        # With a custom objective, LightGBM's wrapper predicts margins.
        is_custom = callable(getattr(self.estimator, "_objective", None))
        if not len(classes) or is_custom or not (head.classifies or head.outputs == 1):
            return None
        if len(classes) != max(head.outputs, 2):
            raise ExportError(
                f"{self.place}this {type(self.estimator).__name__} scores {max(head.outputs, 2)} "
                f"classes, but training had {len(classes)}; train it on rows of every class"
            )
        return list(np.asarray(classes).tolist())

    def decisions(self, rows: Any) -> Array | None:
        """Each row's class by the object's own predict, as a position among the classes."""
        if self.classes is None or self.head.predict or self.is_average_or_product or self.shift:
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
    for name in ("predict", "predict_proba"):
        origin = getattr(getattr(model, name, None), "__module__", BOOSTERS[0])
        if is_booster and not origin.startswith(BOOSTERS):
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
    if sklearn_kind(model) in SKLEARN_KINDS:
        return read_sklearn(model)
    is_custom = not sklearn_kind(model) and hasattr(model, "predict")
    raise ExportError(
        f"a {type(model).__name__} cannot be served; the model must be {SUPPORTED}"
        + "; if it averages such models, export understory.Average of them" * is_custom
    )
