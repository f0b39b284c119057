"""What a job over files and one in Spark share: what to ask, of which version, and the table."""

import warnings
from collections.abc import Callable, Collection
from typing import Any, Literal

from understory.calls import options as o
from understory.errors import InvalidArgumentError, ModelChangedError
from understory.libraries import need
from understory.results.common import Version
from understory.results.predictions import Predictions

Answer = Literal["predict", "explain", "reasons"]
OPTIONS: dict[str, type] = {
    "predict": o.PredictOptions,
    "explain": o.ExplainOptions,
    "reasons": o.ReasonOptions,
}


def check_job(answer: str, options: Any) -> None:
    if answer not in OPTIONS:
        raise InvalidArgumentError(f"answer is {answer!r}; the choices are {', '.join(OPTIONS)}")
    o.check_options(options, OPTIONS[answer])
    o.check_options(options, o.ReasonOptions)  # It lacks those whose answers are not flat.
    for name in ("base_margins", "labels", "weights"):
        if not isinstance(options.get(name), str | None):
            raise InvalidArgumentError(f"in a job, {name} must be the name of a column")


def check_version(result: Predictions, version: Version) -> None:
    if result.model != version:
        raise ModelChangedError(f"{version} now has other files than at the start; run this again")


def model_fields(version: Version) -> dict[str, Any]:
    return dict(zip(("model_name", "model_version", "model_sha256"), version, strict=True))


def kept_names(keep: Collection[str], is_taken: Callable[[str], bool]) -> list[str]:
    """The kept columns' names in the output, where "input:" goes before one that is taken."""
    names = []
    for name in keep:
        other = name
        while is_taken(other) or (other != name and other in keep):
            other = f"input:{other}"
        if other != name:
            message = f'the answers have a column "{name}", so the kept one is "{other}"'
            warnings.warn(message, stacklevel=2)
        names.append(other)
    return names


def table_with_model(result: Predictions) -> Any:
    arrow, table = need("pyarrow", "A job"), result.to_arrow()
    for name, value in model_fields(result.model).items():
        table = table.append_column(name, arrow.repeat(value, len(result)))
    return table
