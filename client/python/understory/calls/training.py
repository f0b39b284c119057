"""The operations behind fit, transform and decode, which call PreprocessingService."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from understory.calls.bulk import BulkCall, Replies
from understory.calls.call import Call, Operation
from understory.calls.gathering import Diagnostics
from understory.calls.models import ModelName
from understory.calls.options import Rows, enum_of, names_in
from understory.calls.progress import progress_of
from understory.calls.versions import Catalog, ModelRef, with_model
from understory.errors import InvalidArgumentError
from understory.inputs.batches import Batches, columns_of, sentinels_of
from understory.inputs.cells import Array, Numbers, read_column
from understory.inputs.extras import numbers_per_row
from understory.inputs.tables import Table, column_name, table_of
from understory.inputs.vocabularies import vocabulary_of
from understory.libraries import is_a
from understory.results.features import Decode, Features
from understory.results.fitted import Fitted
from understory.v1 import training_pb2 as api
from understory.v1.batch_pb2 import Block
from understory.v1.models_pb2 import ColumnInfo

Decoded = dict[str, Array]


def _declared_orders(table: Table, names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """The categories of pandas' ordered columns."""
    if table.index is None or table.stream is not None:
        return {}
    dtypes = {column_name(label): table.fetch(i).dtype for i, label in enumerate(table.labels)}
    return {
        name: list(dtypes[name].categories)
        for name in names
        if is_a(dtypes.get(name), "pandas", "CategoricalDtype") and dtypes[name].ordered
    }


def _fit_options(table: Table, options: Any) -> tuple[api.FitOptions, list[str]]:
    """Returns the request's options, and the names of the columns to send."""
    categorical = names_in(options.get("categorical", ()))
    continuous = names_in(options.get("continuous", ()))
    label = [] if options.get("label") in (None, "") else [column_name(options["label"])]
    if not table.is_named:
        raise InvalidArgumentError("fit needs named columns; pass a DataFrame or a dict of arrays")
    chosen = categorical + continuous or map(column_name, table.labels)
    names = list(dict.fromkeys([*chosen, *label]))
    if isinstance(options.get("training"), str) and not categorical + continuous:
        names = [name for name in names if name != options["training"]]
    ordered = _declared_orders(table, [name for name in names if name not in continuous])
    orders = ordered | dict(options.get("orders") or {})
    passed = ("label_is_class", "constants", "pass_missing", "min_count", "untyped")
    return api.FitOptions(
        categorical=categorical,
        continuous=continuous,
        label="".join(label),
        fill=enum_of("fill", options.get("fill"), api.FitOptions.Fill),
        no_flags=not options.get("flags", True),
        no_normalize=not options.get("normalize", True),
        orders={name: vocabulary_of(name, order) for name, order in orders.items()},
        **{name: options.get(name) for name in passed},
    ), names


def fit(rows: Rows, options: Any) -> Operation[Fitted]:
    table = table_of(rows)
    if table.rows == 0:
        raise InvalidArgumentError("there are no rows to fit")
    settings, names = _fit_options(table, options)
    wanted = [ColumnInfo(name=name) for name in names]
    batches = Batches(table, wanted, sentinels_of(options.get("missing")))
    split = options.get("training")
    training = None if split is None else numbers_per_row("training", split, table)

    def requests(report: Callable[[int], object]) -> Iterator[api.FitRequest]:
        for start, batch in batches.cut():
            request = api.FitRequest(options=settings if start == 0 else None, batch=batch)
            if training is not None:
                training.write(start, start + batch.rows, request.training)
            yield request
            report(start + batch.rows)

    with progress_of(options.get("progress"), table.rows) as report:
        reply = yield Call("Fit", lambda: requests(report))
    return Fitted(reply.preprocessing, tuple(reply.notes), reply.rows, reply.training_rows)


def _replies(
    ref: ModelRef | None, request: api.TransformRequest, batches: Batches, progress: Any
) -> Operation[tuple[list[api.TransformResponse], Diagnostics]]:
    if batches.table.rows == 0:
        raise InvalidArgumentError("there are no rows to transform")
    replies = Replies()
    yield from BulkCall("Transform", ref, request, batches, replies.keep).run(progress)
    return replies.messages, replies.diagnostics


def _stack(blocks: list[Block], dtype: str, rows: int) -> Array:
    buffer = bytearray().join(block.dense.values for block in blocks)
    return np.frombuffer(buffer, dtype).reshape(rows, blocks[0].width)


def _transform(
    source: ModelRef | Fitted, rows: Rows, options: Any, decode: Decode
) -> Operation[Features]:
    request = api.TransformRequest(
        targets=options.get("targets"), keep_going=options.get("keep_going")
    )
    if isinstance(source, Fitted):
        ref, state = None, source.preprocessing
        request.preprocessing.CopyFrom(state)
        wanted, label = columns_of(state), state.label.name
        names = [feature.name for feature in state.features]
    else:
        ref, wanted, label = source, list(source.info.columns), source.info.message.label.name
        names = source.info.features.copy()
    if request.targets and label:
        wanted.append(ColumnInfo(name=label))
    table = table_of(rows)
    batches = Batches(table, wanted, sentinels_of(options.get("missing")))
    replies, diagnostics = yield from _replies(ref, request, batches, options.get("progress"))
    targets = [read_column(reply.targets).to_numpy() for reply in replies if request.targets]
    return Features(
        model=None if ref is None else ref.info.version,
        index=table.index,
        problems=diagnostics.problems,
        counts=diagnostics.counts,
        names=names,
        category_names=list(replies[0].categories.names),
        categories=_stack([reply.categories for reply in replies], "<i4", table.rows),
        continuous_names=list(replies[0].continuous.names),
        continuous=_stack([reply.continuous for reply in replies], "<f8", table.rows),
        targets=np.concatenate(targets) if targets else None,
        label=label,
        _source=source if isinstance(source, Fitted) else source.info.version,
        _decode=decode,
    )


def transform(
    catalog: Catalog, source: ModelName | Fitted, rows: Rows, options: Any, decode: Decode
) -> Operation[Features]:
    if isinstance(source, Fitted):
        return _transform(source, rows, options, decode)
    return with_model(catalog, source, lambda ref: _transform(ref, rows, options, decode))


def _decode(source: ModelRef | Fitted, rows: Rows, options: Any) -> Operation[Decoded]:
    targets = options.get("targets", isinstance(rows, Features) and rows.targets is not None)
    request = api.TransformRequest(decode=True, targets=targets)
    if isinstance(source, Fitted):
        ref, label = None, source.preprocessing.label.name
        request.preprocessing.CopyFrom(source.preprocessing)
        names = [feature.name for feature in source.preprocessing.features]
    else:
        ref, label = source, source.info.message.label.name
        names = source.info.features
    wanted = [ColumnInfo(name=name) for name in [*names, *([label] if targets and label else [])]]
    batches = Batches(table_of(rows), wanted, sentinels_of(options.get("missing")))
    replies, _ = yield from _replies(ref, request, batches, options.get("progress"))
    pieces: dict[str, list[Array]] = {}
    for reply in replies:
        for column in reply.decoded.columns:
            pieces.setdefault(column.name, []).append(read_column(column).to_numpy())
        for block in reply.decoded.blocks:
            cells = Numbers.read(block.dense).to_numpy().reshape(-1, block.width)
            for name, values in zip(block.names, cells.T, strict=True):
                pieces.setdefault(name, []).append(values)
    return {name: np.concatenate(arrays) for name, arrays in pieces.items()}


def decode(
    catalog: Catalog, source: ModelName | Fitted, rows: Rows, options: Any
) -> Operation[Decoded]:
    if isinstance(source, Fitted):
        return _decode(source, rows, options)
    return with_model(catalog, source, lambda ref: _decode(ref, rows, options))
