"""Learns, by trying, whether a step or the trees raise on a value that is infinite or undefined.

Where they do, the bundle gets a check, and the server rejects such a row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from understory.exporting.flow import Context, Flow, as_frame, widths_of
from understory.exporting.graph import Column, Node, Swap, Table, Value
from understory.exporting.sample import is_sparse
from understory.v1.preprocessing_pb2 import Step

ARITHMETIC = ("add", "subtract", "multiply", "divide")
BOUNDED = ("bin", "equals")


def attempt(function: Callable[[Any], Any], data: Any) -> Any:
    """None if the original refuses the data, in whatever way its library does that."""
    try:
        return function(data)
    except Exception:
        return None


def culprits(is_refused: Callable[[Sequence[int]], bool], suspects: Sequence[int]) -> list[int]:
    """The suspects that are refused on their own, found by halving."""
    if not suspects or not is_refused(suspects):
        return []
    if len(suspects) == 1:
        return list(suspects)
    middle = len(suspects) // 2
    return culprits(is_refused, suspects[:middle]) + culprits(is_refused, suspects[middle:])


def _kind(node: Node) -> str | None:
    return node.operation.WhichOneof("kind") if isinstance(node.operation, Step) else None


def _origin(node: Node) -> Node:
    """Goes back over filling, casting and scaling, which neither make nor remove an infinity."""
    while isinstance(node.source, Node):
        kind = _kind(node)
        inverts = kind == "divide" and getattr(node.operation, kind).reversed
        scales = kind in ARITHMETIC and node.operand is None and not inverts
        if not (scales or kind in ("cast", "mark_missing") or isinstance(node.operation, Swap)):
            break
        node = node.source
    return node


def _is_open(value: Value) -> bool:
    """Whether it is a number that a caller's cells can drive anywhere."""
    origin = _origin(value.node)
    if isinstance(origin.source, Column):
        return not origin.source.is_text and str(origin.source.dtype) != "category"
    return not isinstance(origin.operation, Table) and _kind(origin) not in BOUNDED


def _divisor_check(value: Value) -> Value | None:
    """One over the divisor, if the value is a quotient."""
    node = _origin(value.node)
    if _kind(node) != "divide" or not isinstance(node.source, Node):
        return None
    divisor = replace(value, node=node.operand or node.source)
    return divisor.combine("divide", 1, reverse=True).swap(None, 0.0)


def _spoiled(flow: Flow, positions: Sequence[int], cell: float) -> Any:
    """The first row of the data, with that cell at those positions."""
    data = flow.data.tocsr() if is_sparse(flow.data) else flow.data
    row = as_frame(getattr(data, "iloc", data)[:1]).copy()
    widths = widths_of(row) if positions else []
    for i in positions:
        row.isetitem(i, np.array([cell], np.float32 if widths[i] else np.float64))
    if is_sparse(flow.data):
        return type(data)(row.to_numpy())
    return row.to_numpy() if isinstance(flow.data, np.ndarray) else row


def add_checks(
    context: Context, take: Callable[[Any], Any], flow: Flow, outputs: Sequence[Value], alike: bool
) -> None:
    """`take` is the step. If `alike`, it is known to treat all of its columns in the same way."""
    if attempt(take, _spoiled(flow, [], 0)) is None:
        return

    def refused(cell: float, suspects: list[int]) -> list[Value]:
        def is_refused(positions: Sequence[int]) -> bool:
            return attempt(take, _spoiled(flow, positions, cell)) is None

        if alike and suspects:
            return [flow.values[i] for i in suspects] if is_refused(suspects[:1]) else []
        return [flow.values[i] for i in culprits(is_refused, suspects)]

    numbers = [i for i, value in enumerate(flow.values) if _is_open(value)]
    for value in refused(math.inf, numbers):
        context.checks.append(replace(value, node=_origin(value.node)).swap(None, 0.0))
    # A raw cell that must not be missing gets a rule.
    derived = [i for i in numbers if isinstance(_origin(flow.values[i].node).source, Node)]
    for value in refused(math.nan, derived):
        context.checks.append(value.then(clip={"min": 0, "max": 1}))
    # Plain Python raises on a division by zero, where NumPy and the server go on.
    if outputs and not alike and refused(0, numbers):
        context.checks += filter(None, map(_divisor_check, outputs))
