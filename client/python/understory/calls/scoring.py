"""The operations behind predict, explain, reasons and summarize, which call InferenceService."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from understory.calls.bulk import BulkCall, requests_for
from understory.calls.call import Call, Operation
from understory.calls.description import Description
from understory.calls.gathering import Answers, outputs_last
from understory.calls.models import ModelName
from understory.calls.options import Rows, enum_of, names_in
from understory.calls.progress import progress_of
from understory.calls.requests import batches_of, explain_fields, scoring_fields
from understory.calls.shortcut import MOST_SHORTCUTS, Shortcut, key_of
from understory.calls.variations import vary_fields
from understory.calls.versions import Catalog, ModelRef, with_model
from understory.errors import InvalidArgumentError, OutOfRangeError
from understory.inputs.batches import Batches
from understory.inputs.cells import Array
from understory.inputs.extras import Extras
from understory.results.common import class_name, count_of, word_of
from understory.results.explanation import Explanation, TopPairs
from understory.results.plots import PlotData
from understory.results.predictions import Predictions, Totals
from understory.results.reason_table import ReasonTable
from understory.results.reasons import Reasons
from understory.results.summary import Summary
from understory.v1 import explanation_pb2 as kinds
from understory.v1 import inference_pb2 as api

R = TypeVar("R", bound=Predictions)

USUAL_REASONS = 4
METHODS = {value: word_of(kinds.Method, value) or "path" for value in kinds.Method.values()}
UNITS = {value: word_of(kinds.Unit, value) or "margin" for value in kinds.Unit.values()}


def _send_rows(
    method: str, ref: ModelRef, request: Any, batches: Batches, options: Any
) -> Operation[Answers]:
    pair_outputs = list(options.get("pair_outputs") or range(ref.info.outputs))
    answers = Answers(ref.info.outputs, batches.table.rows, pair_outputs)
    yield from BulkCall(method, ref, request, batches, answers.keep).run(options.get("progress"))
    return answers


def _totals(answers: Answers, extras: Extras, names: list[str] | None) -> Totals:
    sequences, outputs = extras.subsequences or extras.sequences, answers.outputs
    assert sequences is not None

    def total(name: str, dtype: str, *shape: int) -> Array:
        return outputs_last(answers.total(name, dtype, outputs, *shape), outputs)

    return Totals(
        keys=sequences.keys,
        weight=answers.total("weights", "<f8"),
        margin=total("margins", "<f8"),
        baseline=None if names is None else total("baselines", "<f8"),
        contributions=None if names is None else total("contributions", "<f4", len(names)),
    )


def _predictions(
    info: Description,
    batches: Batches,
    answers: Answers,
    options: Any,
    names: list[str] | None = None,
) -> dict[str, Any]:
    message = info.message
    return {
        "model": info.version,
        "index": batches.table.index,
        "problems": answers.diagnostics.problems,
        "counts": answers.diagnostics.counts,
        "classes": info.classes.copy(),
        "_class_type": message.class_type,
        "_expects_problems": bool(options.get("keep_going")) or info.flags_rows,
        "gives_probabilities": message.probabilities,
        "margin": answers.by_output("margins"),
        "margin_scale": message.margin_scale or "margin",
        "prediction": answers.by_output("predictions"),
        "class_index": answers.get("classes") if info.classes else None,
        "score": answers.get("scores") if message.HasField("points") else None,
        "ranks": answers.by_output("ranks") if options.get("ranks") else None,
        "totals": _totals(answers, batches.extras, names) if options.get("totals") else None,
    }


def _manner(
    info: Description, request: Any, used: kinds.ExplainOptions, reply: Any
) -> dict[str, Any]:
    """The fields of results.common.Explained. There is no reply if there were no rows."""
    method, unit, background = METHODS[used.method], UNITS[used.unit], None
    scale = info.message.margin_scale or "margin"
    if unit in ("prediction", "factor"):
        scale = "probability" if info.message.probabilities else "predicted value"
    elif unit == "log_loss":
        scale = "log-loss" if info.message.link == "sigmoid" else "squared error"
    elif unit == "points":
        scale = "points"
    if used.HasField("background"):
        background = used.background.name or count_of(request.options.background.batch.rows, "row")
        if used.background.name and used.background.sample:
            background += f", sampled to {used.background.sample:,}"
    rescaled = reply is not None and reply.rescaled
    return {
        "method": method,
        "unit": unit,
        "scale": scale,
        "background": background,
        "rescaled": rescaled,
    }


def _keep_as_shortcut(
    method: str, ref: ModelRef, request: Any, options: Any, result: R, valued: list[str]
) -> R:
    """Keeps this request and result as the shortcut for later calls with the same options."""
    key, shortcuts = key_of(type(result), options), ref.info.shortcuts
    if len(result) > 0 and key is not None and key not in shortcuts:
        if len(shortcuts) >= MOST_SHORTCUTS:
            shortcuts.clear()
        request.model = ref.name
        shortcuts[key] = Shortcut(method, request, result, ref.info.columns, valued)
    return result


def _by_shortcut_or(
    kind: type[R],
    work: "Callable[[ModelRef], Operation[R]]",
    catalog: Catalog,
    model: ModelName,
    rows: Rows,
    options: Any,
) -> Operation[R]:
    key = key_of(kind, options)

    def either(ref: ModelRef) -> "Operation[R]":
        shortcut = ref.info.shortcuts.get(key)
        if shortcut is not None and (request := shortcut.request(rows)) is not None:
            with contextlib.suppress(OutOfRangeError):
                reply = yield Call.unary(shortcut.method, request[0])
                ref.adopt(reply.model)
                if (shortcut := ref.info.shortcuts.get(key)) is not None:
                    result: R = shortcut.result(reply, *request[1:])
                    return result
        return (yield from work(ref))

    return with_model(catalog, model, either)


def predict(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Predictions]:
    def work(ref: ModelRef) -> "Operation[Predictions]":
        batches = batches_of(rows, ref.info, options)
        request = api.PredictRequest(**scoring_fields(options))
        answers = yield from _send_rows("Predict", ref, request, batches, options)
        result = Predictions(**_predictions(ref.info, batches, answers, options))
        return _keep_as_shortcut("Predict", ref, request, options, result, [])

    return _by_shortcut_or(Predictions, work, catalog, model, rows, options)


def _names(info: Description, used: kinds.ExplainOptions, reply: Any) -> list[str]:
    names = info.names.get(used.grouping) or info.names["columns"]
    if used.sparse and reply is not None:
        return [names[i] for i in np.frombuffer(reply.batch.columns, "<u4")]
    return names.copy()


def _pairs(request: api.ExplainRequest, answers: Answers, width: int) -> dict[str, Any]:
    outputs, top = len(answers.pair_outputs), request.pairs.top
    fields: dict[str, Any] = {"interactions": None, "top_pairs": None, "pair_outputs": []}
    if not request.HasField("pairs"):
        return fields
    if top:
        columns = answers.get("pair_columns", outputs, -1 if answers.rows else top, 2)
        values = answers.get("pair_values", *columns.shape[1:3])
        fields["top_pairs"] = TopPairs(columns, values)
    else:
        matrices = answers.get("interactions", outputs, width, width)
        fields["interactions"] = outputs_last(matrices, answers.outputs)
    return fields | {"pair_outputs": answers.pair_outputs}


def _settled_options(
    info: Description, request: api.ExplainRequest, answers: Answers
) -> kinds.ExplainOptions:
    """The options as the server settled them, or would have if there had been any rows."""
    if answers.first_piece is not None:
        settled: kinds.ExplainOptions = answers.first_piece.options
        return settled
    options, usual = request.options, info.message.default_background
    if usual and options.method != kinds.METHOD_PATH and not options.background.batch.rows:
        options.background.name = options.background.name or usual
    if options.HasField("background"):
        options.method = kinds.METHOD_INTERVENTIONAL
    return options


def explain(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Explanation]:
    def work(ref: ModelRef) -> "Operation[Explanation]":
        batches = batches_of(rows, ref.info, options)
        batches.sent = {}
        request = api.ExplainRequest(**explain_fields(ref.info, options))
        request.feature_values = bool(ref.info.valued) and not options.get("sparse")
        answers = yield from _send_rows("Explain", ref, request, batches, options)
        info, used = ref.info, _settled_options(ref.info, request, answers)
        names = _names(info, used, answers.first_piece)
        valued = info.valued.get(used.grouping, []) if "feature_values" in answers.arrays else []
        of_columns = used.grouping != "features" or not info.message.features
        result = Explanation(
            **_predictions(info, batches, answers, options, names),
            **_manner(info, request, used, answers.first_piece),
            **_pairs(request, answers, len(names)),
            names=names,
            baseline=answers.by_output("baselines"),
            contributions=answers.by_output("contributions", len(names)),
            _plot_data=PlotData(
                info.columns if of_columns else [],
                list(batches.sent.values()),
                dict(zip(valued, answers.get("feature_values", -1).T, strict=True))
                if valued
                else {},
            ),
            _keeps_going=bool(options.get("keep_going")),
            _owner_flags_rows=info.owner_flags_rows,
        )
        return _keep_as_shortcut("Explain", ref, request, options, result, valued)

    return _by_shortcut_or(Explanation, work, catalog, model, rows, options)


def reasons(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Reasons]:
    outcome = options.get("outcome")
    selection = kinds.ReasonOptions(
        count=options.get("count"),
        outcome=None if outcome is None else class_name(outcome),
        direction=enum_of("direction", options.get("direction"), kinds.ReasonOptions.Direction),
        min_size=options.get("min_size"),
        exclude=names_in(options.get("exclude", ())),
    )

    def work(ref: ModelRef) -> "Operation[Reasons]":
        batches = batches_of(rows, ref.info, options)
        request = api.ExplainRequest(**explain_fields(ref.info, options), reasons=selection)
        request.reason_table = True
        answers = yield from _send_rows("Explain", ref, request, batches, options)
        info, used = ref.info, _settled_options(ref.info, request, answers)
        count = selection.count or info.message.reasons.selection.count or USUAL_REASONS
        count = min(count, len(_names(info, used, None)))
        result = Reasons(
            **_predictions(info, batches, answers, options),
            **_manner(info, request, used, answers.first_piece),
            baseline=answers.by_output("baselines"),
            _reasons=ReasonTable(answers.reasons, count, answers.rows),
        )
        return _keep_as_shortcut("Explain", ref, request, options, result, [])

    return _by_shortcut_or(Reasons, work, catalog, model, rows, options)


def summarize(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Summary]:
    def work(ref: ModelRef) -> "Operation[Summary]":
        batches = batches_of(rows, ref.info, options)
        if batches.table.rows == 0:
            raise InvalidArgumentError("there are no rows to summarize")
        fields = explain_fields(ref.info, options) | vary_fields(options.get("vary"))
        first = api.SummarizeRequest(model=ref.name, **fields)
        with progress_of(options.get("progress"), batches.table.rows) as report:

            def sent() -> Iterator[Any]:
                for start, batch in batches.cut():
                    yield start, batch
                    report(start + batch.rows)

            reply = yield Call("Summarize", lambda: requests_for(first, sent()))
        ref.adopt(reply.model)
        return Summary.of(reply, ref.info.message, _manner(ref.info, first, reply.options, reply))

    return with_model(catalog, model, work)
