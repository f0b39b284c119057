"""The operation behind compare."""

from collections.abc import Iterator
from typing import Any

from understory.calls.bulk import requests_for
from understory.calls.call import Call, Operation
from understory.calls.description import Description
from understory.calls.models import ModelName, name_of
from understory.calls.options import Rows, enum_of
from understory.calls.progress import progress_of
from understory.calls.requests import background_of, batches_of
from understory.calls.scoring import UNITS
from understory.calls.versions import describe
from understory.errors import InvalidArgumentError
from understory.results.common import Version
from understory.results.comparison import Comparison
from understory.v1.explanation_pb2 import Unit
from understory.v1.inference_pb2 import CompareRequest, CompareResponse
from understory.v1.models_pb2 import Model


def _with_columns_of_both(first: Model, second: Model) -> Description:
    if first.positional != second.positional or (
        first.positional and len(first.columns) != len(second.columns)
    ):
        raise InvalidArgumentError(
            "a version without column names can be compared only with one of as many columns"
        )
    own = {column.name for column in first.columns}
    others = [column for column in second.columns if column.name not in own]
    return Description(Model(columns=[*first.columns, *others], positional=first.positional))


def compare_described(
    names: tuple[str, str], models: tuple[Model, Model], rows: Rows, options: Any
) -> Operation[Comparison]:
    both = _with_columns_of_both(*models)
    batches = batches_of(rows, both, options)
    if batches.table.rows == 0:
        raise InvalidArgumentError("there are no rows to compare")
    first = CompareRequest(
        model=names[0],
        other=names[1],
        keep_going=bool(options.get("keep_going")),
        background=background_of(both, options),
        unit=enum_of("unit", options.get("unit"), Unit),
    )
    replies: list[CompareResponse] = []
    with progress_of(options.get("progress"), batches.table.rows) as report:

        def requests() -> Iterator[Any]:
            replies.clear()  # A stream that broke starts again from the first row.
            return requests_for(first, batches.cut())

        def receive(reply: CompareResponse) -> bool:
            replies.append(reply)
            if reply.rows.count:
                report(reply.rows.first + reply.rows.count)
            return False

        yield Call("Compare", requests, receive)
    last, classes = replies[-1], list(models[0].classes)
    shared: dict[str, Any] = {
        "models": tuple(Version.of(model.id) for model in models),
        "unit": UNITS[last.unit] if last.all.columns else "",
        "rescaled": last.rescaled,
    }
    return Comparison.of(
        last.all,
        classes,
        **shared,
        groups={each.group: Comparison.of(each, classes, **shared) for each in last.groups},
        _changed=[row for reply in replies for row in reply.changed],
        _index=batches.table.index,
    )


def compare(before: ModelName, after: ModelName, rows: Rows, options: Any) -> Operation[Comparison]:
    first, second = (yield from describe(name_of(before))), (yield from describe(name_of(after)))
    names = name_of(first.id), name_of(second.id)
    return (yield from compare_described(names, (first.message, second.message), rows, options))
