"""Reads a LightGBM model, as a booster or in its scikit-learn wrapper."""

import re
import sys
from collections import defaultdict
from typing import Any

import pandas as pd

from understory.errors import ExportError, NeedsSampleError
from understory.exporting.trees import EXPORT_MARK, Trees
from understory.libraries import is_a

# The bits of LightGBM's decision_type.
CATEGORICAL = 1
HAS_MISSING_DIRECTION = 12
LINKS = {
    "log": "poisson|gamma|tweedie",
    "logit": "binary sigmoid:1|cross_entropy",
    "identity": "regression|regression_l1|huber|fair|quantile|mape",
}


def _splits(text: str) -> tuple[dict[int, list[float]], set[int]]:
    """Returns the thresholds, and the features with a split that has no direction for missing."""

    def numbers(key: str) -> list[float]:
        return list(map(float, " ".join(re.findall(f"^{key}=(.*)$", text, re.MULTILINE)).split()))

    thresholds, gapless = defaultdict(list), set()
    fields = map(numbers, ("split_feature", "threshold", "decision_type"))
    for feature, threshold, decision in zip(*fields, strict=True):
        if not int(decision) & CATEGORICAL:
            thresholds[int(feature)].append(threshold)
            if not int(decision) & HAS_MISSING_DIRECTION:
                gapless.add(int(feature))
    return dict(thresholds), gapless


def _link_of(text: str) -> str:
    for link, objectives in LINKS.items():
        if re.search(f"^objective=({objectives})$", text, re.MULTILINE):
            return link
    return ""


def is_lightgbm(model: Any) -> bool:
    return is_a(model, "lightgbm", "LGBMModel", "Booster")


def assign_categories(trees: Trees, model: Any, data: Any) -> None:
    """LightGBM stores lists of categories without their columns, so finds those in `data`."""
    lists = getattr(model, "booster_", model).pandas_categorical or []
    dtypes = list(data.dtypes) if isinstance(data, pd.DataFrame) else []
    positions = [i for i, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]
    if len(positions) == len(lists):
        trees.categories = dict(zip(positions, lists, strict=True))
    elif len(trees.categories) != len(lists):
        raise NeedsSampleError(
            f"the model has {len(lists)} lists of categories, but does not say for which columns; "
            "pass sample= with the category dtypes of training"
        ).within(model)


def read_lightgbm(model: Any) -> Trees:
    booster = model.booster_ if is_a(model, "lightgbm", "LGBMModel") else model
    if getattr(model, "_other_params", {}).get("pred_early_stop") and hasattr(model, "classes_"):
        raise ExportError(
            "pred_early_stop makes predict leave out some trees; turn it off with set_params"
        )
    text = booster.model_to_string()
    text = text.replace("\npandas_categorical:", f"\n{EXPORT_MARK}\npandas_categorical:")
    names = booster.feature_name()
    thresholds, gapless = _splits(text)
    infos = re.findall("^feature_infos=(.*)$", text, re.MULTILINE)[0].split()
    coded = [i for i, info in enumerate(infos) if info != "none" and not info.startswith("[")]
    lists = booster.pandas_categorical or []
    bare = re.sub("^pandas_categorical:.*$", "pandas_categorical:null", text, flags=re.MULTILINE)
    averages = "\naverage_output\n" in text  # Its raw scores are then not the server's margins.
    return Trees(
        file_name="model.txt",
        save=lambda as_codes: (bare if as_codes else text).encode(),
        width=len(names),
        outputs=booster.num_model_per_iteration(),
        names=None if names == [f"Column_{i}" for i in range(len(names))] else names,
        thresholds=thresholds,
        float32=False,
        categories=dict(zip(coded, lists, strict=True)) if len(coded) == len(lists) else {},
        zero_when_missing=gapless,
        classifies=re.search("^objective=(binary|multiclass)", text, re.MULTILINE) is not None,
        replay=sys.modules["lightgbm"].Booster(model_str=bare).predict,
        is_linear="\nis_linear=1\n" in text,
        link=_link_of(text),
        margins=None if averages else lambda data: booster.predict(data, raw_score=True),
    )
