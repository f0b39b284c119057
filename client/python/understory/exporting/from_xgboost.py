"""Reads an XGBoost model, as a booster or in its scikit-learn wrapper."""

import itertools
import json
import math
import sys
from collections import defaultdict
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.trees import EXPORT_MARK, TrainingStart, Trees, compact_json, to_margin
from understory.inputs.cells import Array
from understory.libraries import is_a

LINKS = (
    dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "log")
    | dict.fromkeys(("binary:logistic", "reg:logistic"), "logit")
    | dict.fromkeys(
        ("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror"),
        "identity",
    )
)


def _categories(stored: dict[str, Any], version: list[int]) -> list[Any] | None:
    if "offsets" not in stored:
        return stored.get("values") or None
    text = bytes(byte & 0xFF for byte in stored.get("utf8_bytes") or stored.get("values", []))
    if version < [3, 4] and not text.isascii():
        return None  # These versions cut the bytes by character counts, so a sample must say.
    return [text[a:b].decode() for a, b in itertools.pairwise(stored["offsets"])] or None


def _thresholds(forest: dict[str, Any]) -> dict[int, list[float]]:
    thresholds = defaultdict(list)
    for tree in forest["trees"]:
        conditions = np.array(tree["split_conditions"], np.float32).tolist()
        for i, left in enumerate(tree["left_children"]):
            if left > 0 and tree["split_type"][i] == 0:
                thresholds[tree["split_indices"][i]].append(conditions[i])
    return dict(thresholds)


def _as_logistic(learner: dict[str, Any]) -> None:
    """Makes binary:logitraw logistic, since from XGBoost 3.5 the wrapper applies the sigmoid."""
    sizes = learner["learner_model_param"]
    margins = json.loads(sizes["base_score"])
    sizes["base_score"] = json.dumps([1 / (1 + math.exp(-margin)) for margin in margins])
    learner["objective"]["name"] = "binary:logistic"


def _start(document: dict[str, Any], forest: dict[str, Any], link: str) -> TrainingStart:
    learner = document["learner"]
    sizes, objective = learner["learner_model_param"], learner["objective"]
    [score] = np.ravel(json.loads(sizes["base_score"]))
    is_weighted = float(objective.get("reg_loss_param", {}).get("scale_pos_weight", 1)) != 1
    # Earlier versions took one step toward the best constant, which reaches it only for squares.
    is_best = objective["name"] == "reg:squarederror" or (
        document["version"] >= [3] and link != "identity"
    )
    neutral = {"log": "1", "logit": "0.5", "identity": "0"}[link]
    return TrainingStart(
        intercept=to_margin(link, score),
        is_fitted=sizes.get("boost_from_average") == "1" and is_best and not is_weighted,
        steps=[tree["base_weights"][0] for tree in forest["trees"]],
        drop_intercept=lambda: sizes.update(base_score=neutral),
    )


def read_xgboost(model: Any) -> Trees:
    wrapped = is_a(model, "xgboost", "XGBModel")
    booster = model.get_booster() if wrapped else model
    document = json.loads(booster.save_raw("json"))
    learner = document["learner"]
    if learner["gradient_booster"]["name"] == "gblinear":
        raise ExportError('a gblinear model has no trees; train with booster="gbtree"')
    learner["attributes"]["understory"] = EXPORT_MARK
    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
    stored = dict(enumerate(forest.get("cats", {}).get("enc", [])))
    sizes, objective = learner["learner_model_param"], learner["objective"]["name"]

    def save(as_codes: bool) -> bytes:
        categories = forest.pop("cats") if as_codes and stored else None
        saved = compact_json(document)
        forest.update({"cats": categories} if categories else {})
        return saved

    trees = Trees(
        file_name="model.json",
        save=save,
        width=booster.num_features(),
        outputs=max(int(sizes["num_class"]), int(sizes.get("num_target", 1)), 1),
        names=booster.feature_names,
        thresholds=_thresholds(forest),
        strict=True,
        categories={
            i: _categories(stored.get(i, {}), document["version"])
            for i, kind in enumerate(booster.feature_types or [])
            if kind == "c"
        },
        link=LINKS.get(objective, ""),
        is_xgboost=True,
        refuses_infinity=True,
        classifies=objective.startswith(("binary:", "multi:"))
        and int(sizes.get("num_target", 1)) < 2,
        raw=objective in ("binary:logitraw", "binary:hinge"),
    )
    if (best := booster.attr("best_iteration")) is not None:
        trees.serving.rounds = int(best) + 1 if wrapped else booster.num_boosted_rounds()
    if trees.link and trees.outputs == 1:
        trees.start = _start(document, forest, trees.link)
    if not wrapped:
        trees.margins = lambda data: _predict(booster, data, objective, margins=True)
        trees.predict = lambda data: _predict(booster, data, objective)
        return trees
    trees.margins = lambda data: model.predict(data, output_margin=True)
    if objective == "binary:logitraw" and hasattr(model, "predict_proba"):
        trees.threshold = 0.5  # The wrapper decides on the margin as on a probability.
        if document["version"] >= [3, 5]:
            _as_logistic(learner)
            trees.threshold, trees.raw = 1 / (1 + math.exp(-0.5)), False
    if model.missing is not None and not math.isnan(model.missing):
        trees.serving.missing = model.missing
    plain = sys.modules["xgboost"].Booster(model_file=bytearray(save(True)))
    plain = plain[: trees.serving.rounds] if trees.serving.rounds else plain
    trees.replay = lambda features: _predict(plain, features, objective, model.missing)
    return trees


def _predict(
    booster: Any, data: Any, objective: str, missing: float | None = None, margins: bool = False
) -> Array:
    matrix = sys.modules["xgboost"].DMatrix(data, missing=missing, enable_categorical=True)
    softmax = objective == "multi:softmax" and not margins  # Its own prediction is the class.
    answers: Array = booster.predict(
        matrix, output_margin=softmax or margins, validate_features=False
    )
    if softmax:
        answers = np.exp(answers - answers.max(axis=1, keepdims=True))
        answers /= answers.sum(axis=1, keepdims=True)
    return answers
