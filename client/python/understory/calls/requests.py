"""Turns the rows and options of a call that scores into batches and a request's fields."""

from typing import Any

import numpy as np

from understory.calls.description import Description
from understory.calls.options import Rows, enum_of
from understory.errors import InvalidArgumentError
from understory.inputs.batches import Batches, sentinels_of
from understory.inputs.cells import Array
from understory.inputs.extras import Extras
from understory.inputs.files import is_path
from understory.inputs.runs import table_for
from understory.v1 import explanation_pb2 as kinds
from understory.v1 import inference_pb2 as api


def batches_of(rows: Rows, info: Description, options: Any) -> Batches:
    table = table_for(rows, info.message, options)
    extras = Extras.read(table, options)
    if options.get("ranks") or options.get("totals"):
        if extras.sequences is None:
            raise InvalidArgumentError("ranks and totals need sequences")
    elif extras.sequences is not None:
        raise InvalidArgumentError('sequences need ranks=True, or totals="sum" or "mean"')
    sentinels = sentinels_of(options.get("missing"))
    return Batches(table, info.columns, sentinels, extras)


def scoring_fields(options: Any) -> dict[str, Any]:
    """The fields that the requests for predictions and for explanations have in common."""
    fields: dict[str, Any] = {
        key: True for key in ("reproducible", "keep_going") if options.get(key)
    }
    totals = options.get("totals")
    if totals not in (None, "sum", "mean"):
        raise InvalidArgumentError(f"totals is {totals!r}; the choices are sum, mean")
    if totals or options.get("ranks"):
        level = "LEVEL_SEQUENCE" if options.get("subsequences") is None else "LEVEL_SUBSEQUENCE"
        fields["sequences"] = api.SequenceOptions(
            ranks=bool(options.get("ranks")), totals=totals and level, mean=totals == "mean"
        )
    return fields


def _drawn(rows: int, count: int, seed: int) -> Array:
    """Picks the background rows that the server would sample: those with the least SplitMix64."""
    bits = np.uint64(seed) + np.arange(1, rows + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.sort(np.argpartition(bits, count)[:count])


def background_of(info: Description, options: Any) -> kinds.Background | None:
    rows, weights = options.get("background"), options.get("background_weights")
    is_name = isinstance(rows, str) and (rows in info.message.backgrounds or not is_path(rows))
    if weights is not None and (rows is None or is_name):
        raise InvalidArgumentError("background_weights need background rows")
    sampling = {"sample": options.get("background_sample"), "seed": options.get("seed")}
    if rows is None:
        if sampling["sample"] and not info.message.default_background:
            raise InvalidArgumentError("background_sample needs a background")
        return kinds.Background(**sampling) if sampling["sample"] else None
    if is_name:
        return kinds.Background(name=rows, **sampling)
    try:
        batches = batches_of(rows, info, {"weights": weights, "missing": options.get("missing")})
        asked, total = kinds.Background(**sampling), batches.table.rows
        drawn = _drawn(total, asked.sample, asked.seed) if 0 < asked.sample < total else None
        return kinds.Background(batch=batches.whole(drawn), **sampling)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"background: {error}") from None


def explain_fields(info: Description, options: Any) -> dict[str, Any]:
    """Those, and the fields that say how to explain."""
    if not options:
        return {}
    fields = scoring_fields(options)
    fields["options"] = kinds.ExplainOptions(
        method=enum_of("method", options.get("method"), kinds.Method),
        background=background_of(info, options),
        unit=enum_of("unit", options.get("unit"), kinds.Unit),
        grouping=options.get("grouping"),
        sparse=options.get("sparse"),
    )
    if any(options.get(name) for name in ("interactions", "top_pairs", "pair_outputs")):
        fields["pairs"] = kinds.PairOptions(
            index=enum_of("interactions", options.get("interactions"), kinds.PairOptions.Index),
            top=options.get("top_pairs"),
            outputs=options.get("pair_outputs"),
        )
    return fields
