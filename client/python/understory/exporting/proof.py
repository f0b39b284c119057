"""Loads a new bundle in the real engine, and compares it with the original on every sample row."""

import numpy as np

from understory.errors import ExportError, InvalidArgumentError
from understory.exporting.checks import TOLERANCE, Checker
from understory.exporting.serving_keys import as_json
from understory.inputs.cells import Array
from understory.model import Model
from understory.v1.bundle_pb2 import Serving

MOST_DOUBTFUL_ROWS = 512


def prove(model: Model, serving: Serving, checker: Checker) -> None:
    model.load_model()  # The engine checks the probes, and all of serving.json.
    pieces = checker.sample.pieces(checker.piece_rows)
    for (rows, cells), theirs in zip(pieces, checker.answers, strict=True):
        served = model.predict(rows, keep_going=True, reproducible=True, progress=False)
        errors = {problem.row: problem for problem in served.problems if problem.error}
        rejected = np.array(list(errors), int)
        if errors and (is_allowed := checker.served(cells[rejected], serving)).any():
            problem = errors[rejected[is_allowed][0]]
            raise ExportError(
                f'the engine rejects a row of the sample, for "{problem.column}": {problem.error}'
            )
        is_finite = np.isfinite(theirs)
        scale = 1 if served.classes else np.abs(theirs[is_finite]).max(initial=0)
        ours = served.prediction.reshape(theirs.shape)
        gaps = np.where(is_finite.all(axis=1), np.abs(ours - theirs).max(axis=1), 0)
        gaps[rejected] = 0
        doubtful = np.flatnonzero(~(gaps <= TOLERANCE * scale))
        if len(doubtful):
            worst = doubtful[np.argsort(gaps[doubtful])[-MOST_DOUBTFUL_ROWS:]]
            _try_as_probes(model, serving, checker, cells[worst], theirs[worst])


def _try_as_probes(
    model: Model, serving: Serving, checker: Checker, cells: Array, answers: Array
) -> None:
    """A steep calibrator magnifies a margin's rounding, which the check of probes allows for."""
    trial = Serving()
    trial.CopyFrom(serving)
    trial.ClearField("probes")
    checker.record_probes(trial, cells, answers)
    try:
        Model(model._bundle.with_serving(as_json(trial)), "cpu", None).load_model()
    except InvalidArgumentError as error:
        raise ExportError(
            f"the engine does not give the original's answers on the sample: {error}"
        ) from None
