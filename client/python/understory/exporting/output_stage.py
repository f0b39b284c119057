"""Exports what follows the trees: calibration, a threshold, or a target transform's inverse."""

from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting import numeric
from understory.exporting.functions import apply_declaration, find_declaration, recognise
from understory.exporting.graph import Column, Value
from understory.exporting.original import Original, Wrapper
from understory.exporting.program import write_program
from understory.exporting.settings import Declarations
from understory.exporting.traced import Context, Traced
from understory.exporting.tracing import LEAVES, is_skipped, own_kind
from understory.inputs.cells import Array
from understory.v1.bundle_pb2 import OutputStage

INVERSES = {"add": "subtract", "subtract": "add", "multiply": "divide", "divide": "multiply"}


def _calibrator(fitted: Any) -> OutputStage.Calibrator:
    if hasattr(fitted, "a_"):
        return OutputStage.Calibrator(sigmoid={"a": float(fitted.a_), "b": float(fitted.b_)})
    points = {"x": fitted.X_thresholds_.tolist(), "y": fitted.y_thresholds_.clip(0, 1).tolist()}
    return OutputStage.Calibrator(isotonic=points)


def _calibrated(calibrators: list[Any], inputs: Array) -> Array:
    columns = [each.predict(x) for each, x in zip(calibrators, inputs.T, strict=True)]
    values = np.stack(columns, axis=1, dtype=np.float64)
    if len(calibrators) == 1:
        return values
    totals = values.sum(axis=1, keepdims=True)
    even = np.full_like(values, 1 / len(calibrators))
    return np.asarray(np.divide(values, totals, out=even, where=totals != 0))


def add_calibration(stage: OutputStage, original: Original, wrapper: Wrapper, rows: Any) -> None:
    """Adds the calibrators, and whether their input is the margin, probability or log-odds.

    That varies with the estimator and scikit-learn's version, so each is tried on the sample.
    """
    calibrators = wrapper.model.calibrated_classifiers_[0].calibrators
    data, outputs = original.input_at(rows), original.trees.outputs
    real = wrapper.model.predict_proba(original.input_at(rows, wrapper.depth))[:, -outputs:]
    probabilities = original.estimator.predict_proba(data)[:, -outputs:]
    clip = np.finfo(probabilities.dtype).eps
    kept = probabilities.clip(clip, 1 - clip)
    inputs = {"INPUT_PREDICTION": probabilities, "INPUT_LOG_ODDS": np.log(kept / (1 - kept))}
    if original.trees.margins is not None:
        margins = {"INPUT_MARGIN": original.trees.margins(data).reshape(-1, outputs)}
        # Margins may equal log-odds on the sample. They win the tie only given decision_function.
        offered = hasattr(original.estimator, "decision_function")
        inputs = margins | inputs if offered else inputs | margins
    errors = {name: np.abs(_calibrated(calibrators, x) - real).max() for name, x in inputs.items()}
    matching = [name for name, error in errors.items() if error <= 1e-6]
    if not matching:
        raise ExportError(
            "this CalibratedClassifierCV takes neither the trees' margin, their probability nor "
            "its log-odds; calibrate an estimator whose margin is the sum of its trees"
        )
    name = min(matching, key=lambda each: max(errors[each], 1e-12))
    stage.calibrators.extend(map(_calibrator, calibrators))
    stage.calibrator_input = getattr(OutputStage, name)
    if name == "INPUT_LOG_ODDS":
        stage.log_odds_clip = float(clip)


def add_threshold(stage: OutputStage, original: Original, wrapper: Wrapper, rows: Any) -> None:
    model, classes = wrapper.model, original.classes or []
    method = model.response_method
    by_margin = method == "decision_function" or not hasattr(model, "predict_proba")
    if hasattr(model, "best_threshold_"):
        cut, positive = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        cut = (0.0 if by_margin else 0.5) if model.threshold == "auto" else model.threshold
        positive = model.pos_label
    if by_margin:
        cut = 1 / (1 + np.exp(-cut))
    if positive is not None and positive == classes[0]:
        # At the threshold itself, the first class wins.
        cut = np.nextafter(1 - float(cut) + original.trees.tie, 2)
    else:
        cut = float(cut) - original.trees.tie
    stage.threshold = min(max(cut, 0), 1)
    probabilities = original.predictions(rows)[:, 0]
    clear = np.abs(probabilities - cut) > 1e-6
    if ((probabilities >= cut) != original.decisions(rows))[clear].any():
        raise ExportError(
            f"the decisions of this {type(model).__name__} are not a threshold on its probability; "
            'fit it with response_method="predict_proba"'
        )


def _undo(context: Context, step: Any, traced: Traced) -> Traced:
    kind = own_kind(step)
    if kind == "Pipeline":
        for _, inner in reversed(step.steps):
            traced = traced if is_skipped(inner) else _undo(context, inner, traced)
        return traced
    output = np.asarray(step.inverse_transform(traced.data.copy()))
    if LEAVES.get(kind) is numeric.scale:
        inverse = [(INVERSES[op], each) for op, each in reversed(numeric.scaling_of(step))]
        return Traced(output, numeric.apply_scaling(inverse, traced.values))
    is_function = kind == "FunctionTransformer"
    if is_function and (known := recognise(step.inverse_func, step.inv_kw_args)):
        return Traced(output, list(map(known, traced.values)))
    declaration = find_declaration(context, [step.inverse_func if is_function else step, "target"])
    if declaration is None:
        raise ExportError(
            f"the server cannot undo this {type(step).__name__}; use a scaler or np.log1p and "
            'np.expm1, or declare the inverse, as in expressions={"target": "1000 * exp(x)"}'
        )
    return Traced(output, apply_declaration(context, declaration, traced, output))


def add_target_steps(
    stage: OutputStage, original: Original, rows: Any, declarations: Declarations, unused: set[Any]
) -> None:
    inner = np.asarray(original.estimator.predict(original.input_at(rows)), np.float64)
    inner = inner.reshape(len(inner), -1)
    columns = [Column(f"output {i}", inner.dtype, is_text=False) for i in range(inner.shape[1])]
    cells = {column.name: inner[:, i] for i, column in enumerate(columns)}
    context = Context(columns, cells, declarations, unused)
    traced = Traced(inner, list(map(Value.of, columns)))
    try:
        for step in original.targets:
            traced = _undo(context, step, traced)
        state = write_program(columns, traced.values)
        steps = [list(feature.steps) for feature in state.features]
        if state.derived or any('column: "' in str(step) for step in steps[0]):
            raise ExportError("its inverse must use x once")
        if any(each != steps[0] for each in steps):
            raise ExportError("it differs between the targets; use one function for all of them")
    except ExportError as error:
        raise ExportError(f"the transform of TransformedTargetRegressor: {error}") from None
    stage.target_steps.extend(steps[0])
