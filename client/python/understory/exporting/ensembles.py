"""Reads how an ensemble, such as a VotingClassifier or an Average, joins its members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.settings import Average, Product
from understory.exporting.tracing import sklearn_kind
from understory.libraries import is_a


@dataclass
class Term:
    """One member's part in the ensemble's margins."""

    model: Any
    name: str  # For messages.
    weights: Any  # A number, or a matrix [output of the ensemble][output of the member].
    input: str = "INPUT_PREDICTION"
    # Picks its columns from the ensemble's input. None takes them all, as they are.
    take: Callable[[Any], tuple[Any, Sequence[int]]] | None = None


@dataclass
class Sum:
    """An ensemble as the server runs it: a link applied to a weighted sum of its members."""

    terms: list[Term]
    link: str = "LINK_UNSPECIFIED"
    intercepts: list[float] = field(default_factory=list)  # Zeros if it is empty.


def _mean(models: Sequence[Any], weights: Any = None, names: Any = None) -> Sum:
    weights = np.ones(len(models)) if weights is None else np.array(weights, float)
    names = [f'"{name}"' for name in names] if names else map(str, range(1, len(models) + 1))
    shares = (weights / weights.sum()).tolist()
    return Sum([Term(*each) for each in zip(models, names, shares, strict=True)])


def _names(model: Any) -> list[str]:
    return [name for name, member in model.estimators if member != "drop"]


def _voting(model: Any) -> Sum:
    if getattr(model, "voting", "soft") != "soft":
        raise ExportError(
            'a hard vote has no score to explain; set voting="soft", which needs no new fit'
        )
    return _mean(model.estimators_, model._weights_not_none, _names(model))


def _bagging(model: Any) -> Sum:
    result = _mean(model.estimators_)
    for term, features in zip(result.terms, model.estimators_features_, strict=True):

        def take(data: Any, features: Any = features) -> tuple[Any, Sequence[int]]:
            matrix = data.tocsr() if hasattr(data, "tocsr") else np.asarray(data)
            return matrix[:, features], features

        term.take = take
    return result


def _stacking(model: Any) -> Sum:
    final = model.final_estimator_
    is_logistic = sklearn_kind(final) in ("LogisticRegression", "LogisticRegressionCV")
    is_linear = (
        is_a(final, "sklearn.linear_model._base", "LinearModel")
        or sklearn_kind(final) == "SGDRegressor"
    )
    if not (is_logistic if hasattr(model, "classes_") else is_linear and sklearn_kind(final)):
        raise ExportError(
            f"the final_estimator is a {type(final).__name__}, and only a linear one can be "
            "served; use LogisticRegression, or for a regression RidgeCV"
        )
    if model.passthrough:
        raise ExportError("passthrough gives the final estimator columns of its own; turn it off")
    weights, terms = np.atleast_2d(final.coef_), []
    width = weights.shape[1] // len(model.estimators_)
    for i, (member, name) in enumerate(zip(model.estimators_, _names(model), strict=True)):
        method = model.stack_method_[i]
        if is_logistic and method == "predict":
            raise ExportError(
                f'the member "{name}" gives the stack its class; use stack_method="predict_proba"'
            )
        kind = "INPUT_MARGIN" if method == "decision_function" else "INPUT_PREDICTION"
        terms.append(Term(member, f'"{name}"', weights[:, i * width : (i + 1) * width], kind))
    link = "LINK_UNSPECIFIED"
    if is_logistic:
        link = "LINK_SOFTMAX" if len(weights) > 1 else "LINK_SIGMOID"
    return Sum(terms, link, np.broadcast_to(final.intercept_, len(weights)).tolist())


def sum_in(model: Any) -> Sum | None:
    """Returns None unless the model is such an ensemble."""
    kind = sklearn_kind(model)
    if isinstance(model, Average):
        return _mean(model.models, model.weights)
    if isinstance(model, Product):
        terms = [Term(each, str(i), 1.0, "INPUT_LOG") for i, each in enumerate(model.models, 1)]
        return Sum(terms, "LINK_EXP")
    if kind == "CalibratedClassifierCV":
        return _mean(model.calibrated_classifiers_)
    if kind in ("VotingClassifier", "VotingRegressor"):
        return _voting(model)
    if kind in ("BaggingClassifier", "BaggingRegressor"):
        return _bagging(model)
    return _stacking(model) if kind in ("StackingClassifier", "StackingRegressor") else None
