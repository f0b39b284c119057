"""Moves the trees' thresholds back through smooth steps, such as a power transform.

Trees only compare, so such a step matters only in which side of each threshold it lands on. This
works back from the trees to find the inputs at which that changes. The step is then served as
*stairs*: between two of those inputs it gives one value, the step's own at the first of them.
"""

import functools
import graphlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from understory.errors import ExportError
from understory.exporting.bisection import LADDER, around, edges_of, find_edges
from understory.exporting.evaluate import COMPARISONS, compute_all
from understory.exporting.graph import Curve, Lookup, Node, Value
from understory.exporting.program import readers_of, steps_of
from understory.exporting.trees import Trees
from understory.inputs.cells import Array
from understory.v1.preprocessing_pb2 import Step

# Where a value becomes infinite, in float32 and float64, and where LightGBM reads it as zero.
_ENDS = np.array(
    [float.fromhex("0x1.ffffffp127"), np.inf, np.nextafter(float(np.float32(1e-35)), 1)]
)
SPECIAL_EDGES = np.concatenate([_ENDS, np.nextafter(-_ENDS, 0)])
PICKS_ONE = ("only_if", "or_else", "minimum", "maximum")  # Of its two operands.
PERIODIC = (Step.FUNCTION_SIN, Step.FUNCTION_COS)


def stairs_through(numbers: Array, results: Array) -> Step:
    """Stairs that are right for these rising numbers. They serve until the thresholds are known."""
    return Step(bin=Step.Bin(edges=numbers[:-1] / 2 + numbers[1:] / 2, values=results))


def _classes(edges: Array | None, results: Array) -> Array:
    """Without edges, every distinct result is a class."""
    if edges is None:
        return np.unique(results, return_inverse=True)[1]
    return np.where(np.isnan(results), -1, np.searchsorted(edges, results, "right"))


def _is_discrete(node: Node) -> bool:
    compares = node.kind in COMPARISONS and node.operand is None
    return compares or node.kind in ("bin", "equals") or isinstance(node.operation, Lookup)


def back_through(node: Node, edges: Array | None) -> Array:
    """The inputs of a step of the server's at which its result crosses any of the edges."""
    assert isinstance(node.source, Node)
    steps, width = steps_of(node), np.float32 if node.source.float32 else np.float64

    def classify(numbers: Array) -> Array:
        return _classes(edges, compute_all(steps, numbers.astype(width)))

    marks = []
    for step in steps:
        value = getattr(getattr(step, str(step.WhichOneof("kind"))), "value", 0)
        marks += [value, *step.bin.edges, *step.lookup.keys, *step.hash.keys]
    return edges_of(classify, [*LADDER, *around(marks)])


def _settle(curves: Sequence[tuple[Curve, Array]]) -> Mapping[int, Array]:
    """Sets one step's stairs, given the edges on each curve's results. Returns their edges."""
    run, on_results = curves[0][0].run, {curve.position: edges for curve, edges in curves}

    def classify(numbers: Mapping[int, Array]) -> Mapping[int, Array]:
        return {i: _classes(on_results[i], results) for i, results in run(numbers).items()}

    found = find_edges(classify, {curve.position: curve.points for curve, _ in curves})
    values = run({c.position: np.append(c.points.min(), found[c.position]) for c, _ in curves})
    for curve, _ in curves:
        i = curve.position
        curve.stairs = Step(bin=Step.Bin(edges=found[i], values=values[i], coarse=True))
    return found


def tested_at(trees: Trees, feature: int) -> Array:
    points = [*LADDER, *around(set(trees.thresholds.get(feature, ())))]
    return edges_of(functools.partial(trees.bins, feature), points)


def move_thresholds(
    tests: Sequence[tuple[Trees, Sequence[Value]]], checks: Sequence[Value]
) -> None:
    """Settles every Curve behind the checks, and behind each model's features."""
    readers = readers_of([*checks, *(value for _, features in tests for value in features)])
    if not any(isinstance(node.operation, Curve) for node in readers):
        return
    after = {node: [each for each in own if each] for node, own in readers.items()}
    coarse: dict[Node | None, Curve] = {}  # The nodes that carry a curve's values on.
    for node in reversed([*graphlib.TopologicalSorter(after).static_order()]):
        curve = coarse.get(node.operand) or coarse.get(node.source)  # type: ignore[arg-type]
        if isinstance(node.operation, Curve):
            coarse[node] = node.operation
        elif curve and not _is_discrete(node):
            mixes = node.operand is not None and node.kind not in PICKS_ONE
            if mixes or node.kind == "remainder" or getattr(node.operation, "apply", 0) in PERIODIC:
                raise ExportError(
                    f"{curve.place} can be served only where its results go to the trees one by "
                    f'one, and a later "{node.kind}" needs them exactly; move it after that step'
                )
            coarse[node] = curve

    needed: dict[Node, list[Array]] = defaultdict(lambda: [SPECIAL_EDGES])
    for trees, features in tests:
        for i, value in enumerate(features):
            if value.node in coarse and trees.is_linear:
                place = coarse[value.node].place
                raise ExportError(f"linear trees need exact features, so {place} cannot be served")
            needed[value.node] += [tested_at(trees, i)] if value.node in coarse else []
    with np.errstate(all="ignore"):
        _work_back(after, coarse, needed)


def _work_back(
    after: Mapping[Node, list[Node]],
    coarse: Mapping[Node | None, Curve],
    needed: dict[Node, list[Array]],
) -> None:
    """Curves wait until nothing else is ready, so that those of one step are run together."""
    order = graphlib.TopologicalSorter(after)
    order.prepare()
    waiting: dict[object, list[tuple[Node, Curve]]] = defaultdict(list)
    while order.is_active():
        ready = order.get_ready()
        for node in ready:
            if isinstance(node.operation, Curve):
                waiting[node.operation.run].append((node, node.operation))
                continue
            edges = np.unique(np.concatenate(needed[node])) if node in coarse else None
            for source in (node.source, node.operand):
                if isinstance(source, Node) and source in coarse:
                    passes = node.operand is not None and edges is not None
                    needed[source].append(edges if passes else back_through(node, edges))  # type: ignore[arg-type]
            order.done(node)
        if not ready:
            group = waiting.popitem()[1]
            found = _settle([(c, np.unique(np.concatenate(needed[node]))) for node, c in group])
            for node, curve in group:
                assert isinstance(node.source, Node)
                needed[node.source].append(found[curve.position])
                order.done(node)
