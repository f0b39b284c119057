"""Keeps a value that lies exactly on a threshold on the side where training put it.

A threshold or a bin's edge is often a training value itself, such as the logarithm of 5000. The
server rounds a logarithm correctly, and NumPy's last bit depends on the machine. So this finds the
round numbers that land on an edge, and has the server look their results up instead.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from understory.exporting.evaluate import compute_all
from understory.exporting.graph import Imputation, Node, Value, node_of
from understory.exporting.program import steps_of
from understory.exporting.thresholds import PERIODIC, back_through, tested_at
from understory.exporting.trees import Trees
from understory.v1.preprocessing_pb2 import Step

INEXACT = {
    Step.Function.Value(f"FUNCTION_{name}")
    for name in ("LOG", "LOG1P", "LOG2", "LOG10", "EXP", "EXPM1")
}
SMOOTH = ("add", "subtract", "multiply", "divide", "normalize", "clip", "fill", "cast")
ROUND_DIGITS = 11

Results = dict[Node, dict[float, float]]  # Of inexact steps, by input.


def _is_inexact(node: Node) -> bool:
    inexact = node.kind == "power" or getattr(node.operation, "apply", 0) in INEXACT
    return inexact and not node.float32


def _chain_of(node: Node) -> list[Node]:
    """The steps that lead to the node one by one, last first, if any of them is inexact."""
    chain: list[Node] = []
    while isinstance(node.source, Node) and node.operand is None:
        is_smooth = node.kind in SMOOTH or isinstance(node.operation, Imputation)
        repeats = node.kind == "remainder" or getattr(node.operation, "apply", 0) in PERIODIC
        if repeats or (any(map(_is_inexact, chain)) and not (is_smooth or _is_inexact(node))):
            break
        chain.append(node)
        node = node.source
    return chain if any(map(_is_inexact, chain)) else []


def _note_ties(trees: Trees, feature: int, chain: list[Node], results: Results) -> None:
    edges = functools.reduce(
        lambda x, node: back_through(node, x), chain, tested_at(trees, feature)
    )
    rounded = [float(f"{edge:.{ROUND_DIGITS}g}") for edge in edges]
    near = np.array([rounded, edges.astype(np.float32)])
    numbers = near[np.abs(near - edges) < 1e-13 * np.abs(edges)]
    numbers = numbers.astype(np.float32 if chain[-1].source.float32 else np.float64)
    for node in reversed(chain):
        inputs, numbers = numbers, compute_all(steps_of(node), numbers)
        if _is_inexact(node):
            kept = np.isfinite(inputs) & np.isfinite(numbers)
            results[node].update(zip(inputs[kept].tolist(), numbers[kept].tolist(), strict=True))


def keeping_ties(tests: Sequence[tuple[Trees, Sequence[Value]]]) -> Callable[[Value], Value]:
    """Returns a function that rewrites any of these models' features."""
    results: Results = defaultdict(dict)
    with np.errstate(all="ignore"):
        for trees, features in tests:
            for feature, value in enumerate(features):
                if chain := _chain_of(value.node):
                    _note_ties(trees, feature, chain, results)

    @functools.cache
    def rewrite(node: Node) -> Node:
        if not isinstance(node.source, Node):
            return node
        source, operand = rewrite(node.source), node.operand and rewrite(node.operand)
        computed = node_of(source, node.operation, node.float32, operand)
        if not (known := results.get(node)):
            return computed
        table = node_of(source, Step(lookup={"keys": known, "values": known.values()}), False)
        return node_of(table, Step(or_else={}), False, computed)

    return lambda value: (
        replace(value, node=rewrite(value.node)) if any(results.values()) else value
    )
