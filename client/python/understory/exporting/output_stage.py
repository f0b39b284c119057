"""Exports what follows the trees: calibration, a threshold, or a target transform's inverse."""

from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting import numeric
from understory.exporting.functions import (
    apply_declaration,
    find_declaration,
    recognise,
    trace_code,
)
from understory.exporting.graph import Column, Curve, Value
from understory.exporting.original import Original, Wrapper
from understory.exporting.program import readers_of, write_program
from understory.exporting.settings import Declarations
from understory.exporting.traced import Context, Traced
from understory.exporting.tracing import LEAVES, is_skipped, sandbox_for, sklearn_kind
from understory.exporting.trees import from_margin, to_margin
from understory.inputs.cells import Array
from understory.v1.bundle_pb2 import OutputStage

INVERSES = {"add": "subtract", "subtract": "add", "multiply": "divide", "divide": "multiply"}


def _calibrator(fitted: Any) -> OutputStage.Calibrator:
    if hasattr(fitted, "a_"):
        return OutputStage.Calibrator(sigmoid={"a": float(fitted.a_), "b": float(fitted.b_)})
    points = {"x": fitted.X_thresholds_.tolist(), "y": fitted.y_thresholds_.clip(0, 1).tolist()}
    return OutputStage.Calibrator(isotonic=points)


def _calibrated(stage: OutputStage, inputs: Array) -> Array:
    """What the server will make of the inputs, [row, output]."""
    if stage.HasField("inverse_temperature"):
        values = np.exp(stage.inverse_temperature * (inputs - inputs.max(axis=1, keepdims=True)))
    else:
        columns = [
            from_margin("logit", -(each.sigmoid.a * x + each.sigmoid.b))
            if each.HasField("sigmoid")
            else np.interp(x, each.isotonic.x, each.isotonic.y)
            for each, x in zip(stage.calibrators, inputs.T, strict=True)
        ]
        values = np.stack(columns, axis=1)
    if values.shape[1] == 1:
        return np.asarray(values)
    totals = values.sum(axis=1, keepdims=True)
    even = np.full_like(values, 1 / values.shape[1])
    return np.asarray(np.divide(values, totals, out=even, where=totals != 0))


def _calibrations(model: Any, outputs: int) -> list[OutputStage]:
    """The stages that it may amount to."""
    if model.method != "temperature":
        return [OutputStage(calibrators=map(_calibrator, model.calibrators))]
    beta = float(model.calibrators[0].beta_)
    if outputs > 1:
        return [OutputStage(inverse_temperature=beta)]
    # Two classes get the logits -x and x from a margin, and half of those from log-odds.
    return [OutputStage(calibrators=[{"sigmoid": {"a": -k * beta}}]) for k in (1, 2)]


def add_calibration(stage: OutputStage, original: Original, wrapper: Wrapper, rows: Any) -> None:
    """Adds the calibrators, and whether their input is the margin, the probability or its log.

    That varies with the estimator and scikit-learn's version, so each is tried on the sample.
    """
    data, outputs = original.input_at(rows), original.head.outputs
    real = wrapper.model.predict_proba(original.input_at(rows, wrapper.depth))[:, -outputs:]
    probabilities = original.estimator.predict_proba(data)[:, -outputs:]
    inputs = {("INPUT_PREDICTION", 0.0): probabilities}
    # Before 1.10, temperature scaling padded probabilities by 1e-12 and did not clip them.
    for clip in (float(np.finfo(probabilities.dtype).eps), 1e-12):
        kept = probabilities.astype(np.float64).clip(clip, 1 - clip)
        inputs["INPUT_LOG_ODDS", clip] = to_margin("logit", kept)
        inputs["INPUT_LOG", clip] = np.log(kept)
    if original.head.margins is not None:
        margins = {("INPUT_MARGIN", 0.0): original.head.margins(data).reshape(-1, outputs)}
        # Margins may equal log-odds on the sample. They win the tie only given decision_function.
        offered = hasattr(original.estimator, "decision_function")
        inputs = margins | inputs if offered else inputs | margins
    trials = [
        (max(np.abs(_calibrated(each, x.astype(np.float64)) - real).max(), 1e-6), each, key)
        for key, x in inputs.items()
        for each in _calibrations(wrapper.model, outputs)
    ]
    error, best, (name, clip) = min(trials, key=lambda trial: trial[0])
    if not error <= 1e-5:
        raise ExportError(
            f"{original.place}this CalibratedClassifierCV takes neither the trees' margin, their "
            "probability nor its log; calibrate an estimator whose margin is the sum of its trees"
        )
    stage.MergeFrom(best)
    stage.calibrator_input, stage.log_odds_clip = getattr(OutputStage, name), clip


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
        cut = from_margin("logit", cut)
    if positive is not None and positive == classes[0]:
        # At the threshold itself, the first class wins.
        cut = np.nextafter(1 - float(cut) + original.head.tie, 2)
    else:
        cut = float(cut) - original.head.tie
    stage.threshold = min(max(cut, 0), 1)
    probabilities = original.predictions(rows)[:, 0]
    clear = np.abs(probabilities - cut) > 1e-6
    if ((probabilities >= cut) != original.decisions(rows))[clear].any():
        raise ExportError(
            f"the decisions of this {type(model).__name__} are not a threshold on its probability; "
            'fit it with response_method="predict_proba"'
        )


def _undo(context: Context, step: Any, traced: Traced) -> Traced:
    kind = sklearn_kind(step)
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
    if declaration is None and is_function:
        sandbox, keywords = sandbox_for(context, ("target",)), step.inv_kw_args or {}
        return Traced(output, trace_code(sandbox, step.inverse_func, traced, output, **keywords))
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
        if any(isinstance(x.operation, Curve) for x in readers_of(traced.values)):
            raise ExportError(
                "the server lacks a function in its inverse; use np.log1p and np.expm1"
            )
        if any(each != steps[0] for each in steps):
            raise ExportError("it differs between the targets; use one function for all of them")
    except ExportError as error:
        raise ExportError(f"the transform of TransformedTargetRegressor: {error}") from None
    stage.target_steps.extend(steps[0])
