"""Reads the arguments of shap.TreeExplainer as shap does, and refuses what we cannot honour."""

import math
from typing import Any, NamedTuple

import numpy as np

from understory.engine import Bundle
from understory.errors import ExportError, InvalidArgumentError
from understory.exporting.serving_keys import as_json
from understory.libraries import is_a
from understory.model import Model
from understory.results.common import frame_of
from understory.v1.bundle_pb2 import Serving

UNITS = {
    "raw": "margin",
    "probability": "prediction",
    "predict_proba": "prediction",
    "log_loss": "log_loss",
}
METHODS = ("auto", "interventional", "tree_path_dependent")
BACKGROUND_ROWS = 100
REMEDIES = {
    "approximate": "the exact values are quick, so leave it out",
    "tree_limit": "explain a model that has only those trees, such as XGBoost's booster[:n]",
    "link": "shap ignores it too; use model_output",
    "linearize_link": "shap ignores it too; use model_output",
}


def refuse(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value:
            raise InvalidArgumentError(f"{name} is not supported; {REMEDIES[name]}")


def method(asked: str, data: Any, model_output: str) -> str:
    """Resolves feature_perturbation."""
    choices = {"feature_perturbation": (asked, METHODS), "model_output": (model_output, [*UNITS])}
    for name, (word, words) in choices.items():
        if word not in words:
            raise InvalidArgumentError(f"{name} is {word!r}; the choices are {', '.join(words)}")
    if data is not None and asked == "tree_path_dependent":
        raise InvalidArgumentError(
            'data with feature_perturbation="tree_path_dependent" is not supported, as the weights '
            "are always those of training; leave one of the two out"
        )
    if data is None and (asked == "interventional" or model_output != "raw"):
        needy = f'model_output="{model_output}"' if model_output != "raw" else f'"{asked}"'
        raise InvalidArgumentError(f"{needy} needs a background; pass some training rows as data")
    return "tree_path_dependent" if data is None else "interventional"


def first_rows(rows: Any, count: int) -> Any:
    from understory.exporting.sample import in_memory, rows_at

    return rows_at(in_memory(rows), slice(count))


def background(data: Any) -> tuple[Any, list[str] | None]:
    """The rows that shap would use, which are a masker's or a draw of 100, and Input.names."""
    from understory.exporting.sample import in_memory, rows_at

    if type(data).__module__.startswith("shap."):
        if type(data).__name__ != "Independent":
            raise InvalidArgumentError(
                f"data as shap's {type(data).__name__} is not supported; give rows, or a "
                "shap.maskers.Independent"
            )
        if not data.output_dataframe:
            return data.data, None
        return frame_of(data.data, columns=data.feature_names).infer_objects(), None
    given = read(data)
    rows = in_memory(given.table)
    if rows.shape[0] > BACKGROUND_ROWS:
        rows = rows_at(rows, np.random.RandomState(0).permutation(rows.shape[0])[:BACKGROUND_ROWS])
    return rows, given.names


def source(model: Any, loading: dict[str, Any]) -> Any:
    """What to load for the model.

    XGBoost's own file says all that there is to know about a model of plain numbers, and reading it
    takes a fraction of the time of an export.
    """
    if not is_a(model, "xgboost", "XGBModel", "Booster"):
        return model
    is_wrapped = hasattr(model, "get_booster")
    try:
        booster = model.get_booster() if is_wrapped else model
        booster.num_features()
    except ValueError:
        raise ExportError(f"this {type(model).__name__} is not fitted") from None
    if (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]  # shap stops there, even for a bare booster.
        model = model if is_wrapped else booster
    plain = {"device", "threads", "background", "background_sample"}
    if "c" in (booster.feature_types or ()) or loading.keys() - plain:
        return model
    bundle = Bundle((("model.ubj", bytes(booster.save_raw("ubj"))),))
    if is_wrapped and model.missing is not None and not math.isnan(model.missing):
        bundle = bundle.with_serving(as_json(Serving(format_version=1, missing=model.missing)))
    return Model(bundle, "auto", None)


class Input(NamedTuple):
    table: Any
    is_flat: bool = False  # It was one row, in one dimension.
    names: list[str] | None = None  # Of a matrix's columns, if it came with any.
    options: dict[str, Any] = {}  # noqa: RUF012 - It is only read.


def _offsets(margins: Any, matrix: Any) -> dict[str, Any]:
    return {"base_margins": np.reshape(margins, (matrix.num_row(), -1))} if np.size(margins) else {}


def read(rows: Any) -> Input:
    """Takes what shap does and a Model does not: one flat row, a DMatrix or a Pool."""
    if isinstance(rows, np.ndarray):
        return Input(rows[None], True) if rows.ndim == 1 and not rows.dtype.names else Input(rows)
    if is_a(rows, "pandas", "Series"):
        return Input(rows.to_frame().T.infer_objects(), True)
    if is_a(rows, "xgboost", "DMatrix"):
        if "c" in (rows.feature_types or ()):
            raise InvalidArgumentError("a DMatrix with categories is not supported; pass its table")
        return Input(
            rows.get_data(), False, rows.feature_names, _offsets(rows.get_base_margin(), rows)
        )
    if is_a(rows, "catboost", "Pool"):
        if rows.get_cat_feature_indices() or rows.is_quantized():
            raise InvalidArgumentError(
                "a Pool that is quantized or has categories is not supported; pass its table"
            )
        names = rows.get_feature_names()
        return Input(
            rows.get_features(),
            False,
            names if any(names) else None,
            _offsets(rows.get_baseline(), rows),
        )
    return Input(rows)
