"""The operations behind what_if and recourse."""

from typing import Any

from understory.calls.bulk import BulkCall
from understory.calls.call import Call, Operation
from understory.calls.gathering import Diagnostics
from understory.calls.models import ModelName
from understory.calls.options import Rows
from understory.calls.scoring import batches_of
from understory.calls.variations import varied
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
    diagnostics = Diagnostics()
    replies: list[Any] = []

    def keep(reply: Any, origin: int) -> bool:
        replies.append(reply)
        diagnostics.add(reply, origin)
        return True

    request.keep_going = bool(options.get("keep_going"))
    info, request.model = ref.info, ref.name
    is_plain = options.get("missing") is None and not options.get("progress")
    one = is_plain and write_one_row(rows, info.column_names, info.columns, request.batch)
    if one:
        index = one[1]
    else:
        batches = batches_of(rows, info, options)
        index = batches.table.index
        yield from BulkCall(method, ref, request, batches, keep).run(options.get("progress"))
    if not replies:  # It has that one row; or none, and its options are still to be checked.
        keep((yield Call.unary(method, request)), 0)
        ref.adopt(replies[0].model)
    fields = {"model": ref.info.version, "index": index}
    return replies, fields | {"problems": diagnostics.problems, "counts": diagnostics.counts}


def what_if(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Curves]:
    def work(ref: ModelRef) -> "Operation[Curves]":
        request = WhatIfRequest(**varied(options.get("vary")))
        replies, fields = yield from _send("WhatIf", ref, request, rows, options)
        reader = ref.info.reader
        curves = [reader.read(row.curves) for reply in replies for row in reply.results]
        return Curves(**fields, curves=curves)

    return with_model(catalog, model, work)


def recourse(catalog: Catalog, model: ModelName, rows: Rows, options: Any) -> Operation[Recourse]:
    def work(ref: ModelRef) -> "Operation[Recourse]":
        request = RecourseRequest(
            **varied(options.get("vary")),
            **{name: options.get(name) for name in (*GOAL, "alternatives", "seconds")},
            to=None if options.get("to") is None else class_name(options["to"]),
        )
        if options.get("seconds") is None and 0 < (options.get("timeout") or 0) < 2:
            request.seconds = options["timeout"] / 2
        replies, fields = yield from _send("Recourse", ref, request, rows, options)
        return Recourse.of(replies, ref.info.reader, fields)

    return with_model(catalog, model, work)
