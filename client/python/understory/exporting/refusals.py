"""Learns, by trying, whether a step or the trees raise on a value that is infinite or undefined.

Where they do, the bundle gets a check, and the server rejects such a row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from understory.exporting.evaluate import ARITHMETIC, COMPARISONS
from understory.exporting.graph import Column, Imputation, Lookup, Node, Value
from understory.exporting.sample import is_sparse, rows_at
from understory.exporting.traced import Context, Traced, as_frame, widths_of

BOUNDED = ("bin", "equals", *COMPARISONS)


def attempt(function: Callable[[Any], Any], data: Any) -> Any:
    """Returns function(data), or None if it raises. Each library has its own exceptions."""
    try:
        return function(data)
    except Exception:
        return None


def find_refused(is_refused: Callable[[Sequence[int]], bool], suspects: Sequence[int]) -> list[int]:
    """Bisects the suspects to find those that are refused on their own."""
    if not suspects or not is_refused(suspects):
        return []
    if len(suspects) == 1:
        return list(suspects)
    middle = len(suspects) // 2
    return find_refused(is_refused, suspects[:middle]) + find_refused(is_refused, suspects[middle:])


def _origin(node: Node) -> Node:
    """Goes back over filling, casting and scaling, which neither make nor remove an infinity."""
    while isinstance(node.source, Node):
        kind = node.kind
        inverts = kind == "divide" and getattr(node.operation, kind).reversed
        scales = kind in ARITHMETIC and node.operand is None and not inverts
        fills = kind == "mark_missing" or isinstance(node.operation, Imputation)
        if not (scales or fills or kind == "cast"):
            break
        node = node.source
    return node


def _is_unbounded(value: Value) -> bool:
    """Whether a caller's cells can make it any number, unlike a category's code or a bin."""
    origin = _origin(value.node)
    if isinstance(origin.source, Column):
        dtype = origin.source.dtype
        return not origin.source.is_text and str(dtype) != "category" and dtype.kind != "M"
    return (
        not value.is_text
        and not isinstance(origin.operation, Lookup)
        and origin.kind not in BOUNDED
    )


def _divisor_check(value: Value) -> Value | None:
    """One over the divisor, if the value is a quotient."""
    node = _origin(value.node)
    if node.kind != "divide" or not isinstance(node.source, Node):
        return None
    divisor = replace(value, node=node.operand or node.source)
    return divisor.combine("divide", 1, reverse=True).impute(None, 0.0)


def _first_row_with(traced: Traced, positions: Sequence[int], cell: float) -> Any:
    """The first row of the data, with that cell at those positions."""
    data = traced.data.tocsr() if is_sparse(traced.data) else traced.data
    row = as_frame(rows_at(data, slice(1))).copy()
    widths = widths_of(row) if positions else []
    for i in positions:
        row.isetitem(i, np.array([cell], np.float32 if widths[i] else np.float64))
    if is_sparse(traced.data):
        return type(data)(row.to_numpy())
    return row.to_numpy() if isinstance(traced.data, np.ndarray) else row


def add_checks(
    context: Context, take: Callable[[Any], Any], traced: Traced, outputs: list[Value], alike: bool
) -> None:
    """Adds checks for what the step `take` raises on. If `alike`, one column speaks for all."""
    if attempt(take, _first_row_with(traced, [], 0)) is None:
        return

    def refused(cell: float, suspects: list[int]) -> list[Value]:
        def is_refused(positions: Sequence[int]) -> bool:
            return attempt(take, _first_row_with(traced, positions, cell)) is None

        if alike and suspects:
            return [traced.values[i] for i in suspects] if is_refused(suspects[:1]) else []
        return [traced.values[i] for i in find_refused(is_refused, suspects)]

    numbers = [i for i, value in enumerate(traced.values) if _is_unbounded(value)]
    for value in refused(math.inf, numbers):
        context.checks.append(replace(value, node=_origin(value.node)).impute(None, 0.0))
    # Only derived values need a check for NaN. Checker.add_rules covers the raw columns.
    derived = [i for i in numbers if isinstance(_origin(traced.values[i].node).source, Node)]
    for value in refused(math.nan, derived):
        context.checks.append(value.then(clip={"min": 0, "max": 1}))
    # Plain Python raises on a division by zero, where NumPy and the server go on.
    if outputs and not alike and refused(0, numbers):
        context.checks += filter(None, map(_divisor_check, outputs))
