"""Converts scikit-learn's ensembles to Treelite checkpoints, and restores what Treelite drops."""

import copy
import json
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.tracing import sklearn_kind
from understory.exporting.trees import EXPORT_MARK, Trees
from understory.libraries import need
from understory.v1.bundle_pb2 import Serving

FORESTS = ("RandomForest", "ExtraTrees", "DecisionTree", "ExtraTree")
SKLEARN_KINDS = {"IsolationForest"} | {
    family + task
    for family in (*FORESTS, "GradientBoosting", "HistGradientBoosting")
    for task in ("Classifier", "Regressor")
}
# A forest's votes often tie exactly, and the order in which they are added must not decide.
TIE = 1e-12
MOST_DEPTH = 256
BINARY_TASK = 0
NUMERICAL_SPLIT = 1
TREE_FIELDS = (
    "node_count children_left children_right feature threshold n_node_samples "
    "weighted_n_node_samples impurity missing_go_to_left"
)


def _import(model: Any) -> Any:
    treelite = need("treelite", "Exporting scikit-learn's trees")
    try:
        return treelite.sklearn.import_model(model)
    except (treelite.TreeliteError, NotImplementedError) as error:
        raise ExportError(f"Treelite cannot convert this {type(model).__name__}: {error}") from None


def _restore_missing_directions(checkpoint: Any, members: list[Any]) -> None:
    """Before 4.8, Treelite sends every missing value left. It also numbers the nodes anew."""
    for number, member in enumerate(members):
        ours, theirs = checkpoint.get_tree_accessor(number), member.tree_
        left, right = ours.get_field("cleft"), ours.get_field("cright")
        directions = np.zeros(len(left), np.uint8)
        here = there = np.zeros(1, int)
        while len(here):
            directions[here] = theirs.missing_go_to_left[there]
            here, there = here[left[here] >= 0], there[left[here] >= 0]
            here = np.concatenate([left[here], right[here]])
            there = np.concatenate([theirs.children_left[there], theirs.children_right[there]])
        ours.set_field("default_left", directions)


def _forest(model: Any) -> Any:
    """Converts a forest or a tree. A binary classifier gets one output, for its second class."""
    members = getattr(model, "estimators_", [model])
    classes = getattr(model, "n_classes_", 0)
    if model.n_outputs_ > 1 and hasattr(model, "classes_"):
        raise ExportError("a classifier of several targets cannot be served; fit one for each")
    ensemble = need("sklearn.ensemble", "Export")
    forest = ensemble.RandomForestClassifier() if classes > 2 else ensemble.RandomForestRegressor()
    forest.n_estimators, forest.n_classes_ = len(members), classes
    forest.n_features_in_, forest.n_outputs_ = model.n_features_in_, model.n_outputs_
    forest.estimators_ = []
    for member in members:
        fields = {name: getattr(member.tree_, name) for name in TREE_FIELDS.split()}
        value = member.tree_.value
        if classes == 2:
            value = value[:, :, 1:] / value.sum(axis=2, keepdims=True)
        forest.estimators_.append(SimpleNamespace(tree_=SimpleNamespace(**fields, value=value)))
    checkpoint = _import(forest)
    if classes == 2:
        checkpoint.get_header_accessor().set_field("task_type", np.array([BINARY_TASK], np.uint8))
    _restore_missing_directions(checkpoint, members)
    return checkpoint


def _checkpoint(model: Any) -> Any:
    kind = sklearn_kind(model)
    for member in np.ravel(getattr(model, "estimators_", [model])):
        if hasattr(member, "tree_") and member.tree_.max_depth > MOST_DEPTH:
            raise ExportError(
                f"a tree is {member.tree_.max_depth} levels deep; set max_depth={MOST_DEPTH}"
            )
    if kind.startswith(FORESTS):
        return _forest(model)
    model = copy.copy(model)
    if kind.startswith("Hist"):
        model._preprocessor = None  # Its encoding of categories goes into preprocessing.json.
        return _import(model)
    model.n_estimators = len(model.estimators_)  # Fewer, if it stopped early.
    checkpoint = _import(model)
    if kind == "IsolationForest":
        _restore_missing_directions(checkpoint, model.estimators_)
    elif model.loss == "exponential":
        checkpoint.get_header_accessor().set_field("sigmoid_alpha", np.array([2], np.float32))
    return checkpoint


def _thresholds(checkpoint: Any) -> dict[int, list[float]]:
    thresholds: dict[int, list[float]] = defaultdict(list)
    for number in range(checkpoint.num_tree):
        tree = checkpoint.get_tree_accessor(number)
        splits = tree.get_field("node_type") == NUMERICAL_SPLIT
        features = tree.get_field("split_index")[splits]
        values = tree.get_field("threshold")[splits]
        for feature in np.unique(features).tolist():
            thresholds[feature] += values[features == feature].tolist()
    return dict(thresholds)


def _link_of(model: Any) -> str:
    loss = getattr(model, "loss", "")
    if not type(model).__name__.endswith("Regressor"):
        return "logit" if loss == "log_loss" else ""
    return "log" if loss in ("poisson", "gamma") else "identity"


def read_sklearn(model: Any) -> Trees:
    checkpoint = _checkpoint(model)
    histogram = type(model).__name__.startswith("Hist")
    names = getattr(model, "feature_names_in_", None)
    header = checkpoint.get_header_accessor()
    header.set_field("attributes", json.dumps({"understory": EXPORT_MARK}))
    reader = need("treelite.gtil", "Export")
    trees: Trees = Trees(
        file_name="model.tl",
        save=lambda as_codes: checkpoint.serialize_bytes(),
        width=model.n_features_in_,
        outputs=len(header.get_field("base_scores")),
        names=None if names is None else list(names),
        link=_link_of(model),
        file_has_names=False,
        thresholds=_thresholds(checkpoint),
        float32=not histogram,
        file_has_categories=False,
        serving=Serving(feature_width="WIDTH_FLOAT64" if histogram else "WIDTH_FLOAT32"),
        margins=getattr(model, "decision_function", None),
        refuses_infinity=not histogram and type(model).__name__ != "IsolationForest",
        classifies=hasattr(model, "classes_"),
        replay=lambda features: reader.predict(checkpoint, trees.rounded(features)),
    )
    if histogram and model._preprocessor is not None:
        # HistGradientBoosting encodes its categorical columns itself, and puts them first.
        lists = model._preprocessor.named_transformers_["encoder"].categories_
        positions = np.flatnonzero(model.is_categorical_).tolist()
        trees.categories = {
            i: pd.Series(known, dtype=known.dtype).tolist()
            for i, known in zip(positions, lists, strict=True)
        }
        trees.encode = model._preprocessor.transform
        trees.order = positions + np.flatnonzero(~model.is_categorical_).tolist()
    if sklearn_kind(model).startswith(FORESTS) and getattr(model, "n_classes_", 0) == 2:
        trees.threshold, trees.tie = 0.5 + TIE, TIE
    if type(model).__name__ == "IsolationForest":
        trees.predict = lambda data: -model.score_samples(data)
    return trees
