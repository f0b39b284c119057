"""The operations behind what_if and recourse."""

from typing import Any

from understory.calls.bulk import BulkCall, Replies
from understory.calls.call import Call, Operation
from understory.calls.models import ModelName
from understory.calls.options import Rows
from understory.calls.requests import batches_of
from understory.calls.variations import vary_fields
from understory.calls.versions import Catalog, ModelRef, with_model
from understory.inputs.one_row import write_one_row
from understory.results.common import class_name
from understory.results.curves import Curves
from understory.results.recourse import Recourse
from understory.v1.inference_pb2 import RecourseRequest, WhatIfRequest

GOAL = ("min_score", "max_score", "min_prediction", "max_prediction", "output")


def _send(
    method: str, ref: ModelRef, request: Any, rows: Rows, options: Any
) -> Operation[tuple[list[Any], dict[str, Any]]]:
    """Returns the replies, and the fields that every result about rows has."""
    replies = Replies()
    request.keep_going = bool(options.get("keep_going"))
    info, request.model = ref.info, ref.name
    is_plain = options.get("missing") is None and not options.get("progress")
    one = is_plain and write_one_row(rows, info.column_names, info.columns, request.batch)
    if one:
        index = one[1]
    else:
        batches = batches_of(rows, info, options)
        index = batches.table.index
        yield from BulkCall(method, ref, request, batches, replies.keep).run(
            options.get("progress")
        )
    if not replies.messages:  # The request holds one row, or none and its options need checking.
        reply = yield Call.unary(method, request)
        ref.adopt(reply.model)
        replies.keep(reply, 0)
    problems, counts = replies.diagnostics.problems, replies.diagnostics.counts
    fields = {"model": ref.info.version, "index": index, "problems": problems, "counts": counts}
    return replies.messages, fields


def what_if(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Curves]:
    def work(ref: ModelRef) -> "Operation[Curves]":
        request = WhatIfRequest(**vary_fields(options.get("vary")))
        replies, fields = yield from _send("WhatIf", ref, request, rows, options)
        reader = ref.info.reader
        curves = [reader.read(row.curves) for reply in replies for row in reply.results]
        return Curves(**fields, curves=curves)

    return with_model(catalog, model, work)


def recourse(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Recourse]:
    def work(ref: ModelRef) -> "Operation[Recourse]":
        request = RecourseRequest(
            **vary_fields(options.get("vary")),
            **{name: options.get(name) for name in (*GOAL, "alternatives", "seconds")},
            to=None if options.get("to") is None else class_name(options["to"]),
        )
        if options.get("seconds") is None and 0 < (options.get("timeout") or 0) < 2:
            request.seconds = options["timeout"] / 2
        replies, fields = yield from _send("Recourse", ref, request, rows, options)
        return Recourse.of(replies, ref.info.reader, fields)

    return with_model(catalog, model, work)
