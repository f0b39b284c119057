"""Defines export and verify, which import exporting/ only when called because it needs pandas."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from understory.calls.models import ModelName
from understory.client import Client
from understory.errors import ExportError, InvalidArgumentError
from understory.exporting.settings import Points, Settings
from understory.exporting.writing import write_version
from understory.inputs.cells import Array
from understory.libraries import need
from understory.loading import make_model
from understory.model import Model
from understory.results.common import Version


def export(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    background: Any = None,
    background_sample: int | None = 200,
    sample: Any = None,
    preprocessing: Any = None,
    expressions: Mapping[Any, str | Sequence[str] | Mapping[str, str]] | None = None,
    credit: Mapping[str, str] | None = None,
    classes: Sequence[Any] | None = None,
    threshold: float | None = None,
    points: Points | None = None,
    exposure: str | None = None,
    offset: str | None = None,
    base_margin: bool | Sequence[bool] | None = None,
    serving: Mapping[str, Any] | None = None,
) -> Version:
    """Writes a model as the next version in a folder that a server reads, and returns that version.

    Args:
        model: A fitted model or pipeline, an Average or a Product, or the result of load.
        folder: The model's folder, such as "models/credit". The version becomes a folder in it.
        background: Raw rows, kept as the background "reference"; or a dict of tables by name.
            Explanations are against "reference", or else the first, unless they say otherwise.
        background_sample: How many of each are drawn and kept. None keeps all.
        sample: Raw rows with the types of training; by default a TabularPandas's own, or else the
            background. The probes, test rows that the server checks on loading, come from it.
        preprocessing: The TabularPandas, or result of Client.fit, that made the model's features.
        expressions: What code that cannot be traced computes, by the step's name or the function.
        credit: Gives the contribution of a derived feature to a column or to another name.
        classes: Names in place of the model's own, in the same order.
        threshold: The probability from which a binary classifier decides for its second class.
        points: Asks for a score.
        exposure: The column that multiplies the prediction of a model with a log link.
        offset: The column that is added to the margin.
        base_margin: Whether XGBoost was trained with that column, or its logarithm, as base
            margins. It is needed only where the model does not show that, and export then says so.
            For a Product it is a list, with one for each model.
        serving: Further keys of serving.json, such as rules, groupings and reasons.

    Raises:
        ExportError: The server could not reproduce the object. Nothing is written.
    """
    path = Path(folder).expanduser()
    if path.name.isdecimal():
        raise ExportError(
            f"{path} is a version's folder; give the model's, and export picks the next"
        )
    settings = Settings(
        background=background,
        background_sample=background_sample,
        sample=sample,
        preprocessing=preprocessing,
        expressions=expressions,
        credit=credit,
        classes=classes,
        threshold=threshold,
        points=points,
        exposure=exposure,
        offset=offset,
        base_margin=base_margin,
        serving=serving,
    )
    if isinstance(model, str | os.PathLike):
        raise ExportError(
            "a path cannot be exported; pass understory.load(path), or a fitted model"
        )
    try:
        made = make_model(model, settings, "cpu", None)
    except InvalidArgumentError as error:
        raise ExportError(str(error)) from None
    return write_version(path, dict(made._bundle.files))


@dataclass(frozen=True, eq=False)
class Parity:
    """How a served model compares with the original. It is true if they agree on every row.

    `differing`, `decisions_changed` and `rejected` hold the positions of the rows that fail.
    """

    model: Version
    rows: int
    tolerance: float
    largest_difference: float
    differing: Array  # Their predictions differ by more than the tolerance.
    decisions_changed: Array
    rejected: Array  # By the server.

    def __bool__(self) -> bool:
        return not (len(self.differing) or len(self.decisions_changed) or len(self.rejected))

    def __repr__(self) -> str:
        return (
            f"{self.model} {'agrees with' if self else 'DIFFERS from'} the original on "
            f"{self.rows:,} rows: {len(self.differing):,} predictions beyond {self.tolerance:g} "
            f"(largest difference {self.largest_difference:.2g}), "
            f"{len(self.decisions_changed):,} decisions changed, {len(self.rejected):,} rejected"
        )


def verify(
    original: Any,
    rows: Any,
    client: Client | Model,
    model: ModelName | None = None,
    *,
    preprocessing: Any = None,
    base_margin: bool | Sequence[bool] | None = None,
    tolerance: float = 1e-5,
) -> Parity:
    """Compares the served model with the original's own answers, on every row.

    Unless the original has a threshold of its own, its decisions are taken at the bundle's. Any
    exposure or offset is the bundle's too.

    Args:
        original: The fitted object that was exported.
        rows: The raw rows to compare the two on.
        client: A Client, or the result of load.
        model: With a Client, the model's name.
        preprocessing: As it was given to export.
        base_margin: As it was given to export.
        tolerance: The largest difference allowed: in probability for a classifier, and otherwise
            as a share of the largest answer.
    """
    need("pandas", "verify")
    from understory.exporting.comparing import own_answers

    if isinstance(client, Model):
        served, info = client.predict(rows, keep_going=True), client.get_model()
    elif model is None:
        raise TypeError("with a client, verify needs the model's name")
    else:
        served = client.predict(model, rows, keep_going=True)
        info = client.get_model(served.model)
    if len(served) == 0:
        raise ValueError("there are no rows to verify with")
    expected, decisions = own_answers(original, rows, info, preprocessing, base_margin)
    ours = served.prediction.reshape(len(served), -1)
    if ours.shape != expected.shape:
        raise ValueError(
            f"{served.model} has {ours.shape[1]} outputs, and the original {expected.shape[1]}"
        )
    answered = np.ones(len(served), bool)
    answered[[problem.row for problem in served.problems if problem.error]] = False
    scale = 1 if served.classes else np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1
    differences = np.where(ours == expected, 0, np.abs(ours - expected) / scale).max(axis=1)
    decides = decisions is not None and served.class_index is not None
    return Parity(
        model=served.model,
        rows=len(served),
        tolerance=tolerance,
        largest_difference=float(differences[answered].max(initial=0)),
        differing=np.flatnonzero(answered & ~(differences <= tolerance)),
        decisions_changed=np.flatnonzero(answered & decides & (served.class_index != decisions)),
        rejected=np.flatnonzero(~answered),
    )
