"""Works out, from a Preprocessing message, what each of its features is made from."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from understory.v1.preprocessing_pb2 import Preprocessing


def _gather(
    state: Preprocessing, own: Callable[[Preprocessing.Feature], set[Any]]
) -> list[set[Any]]:
    """For each feature, the union of `own` over it and every derived value that it is made from."""
    gathered: dict[str, set[Any]] = defaultdict(set)

    def gather(feature: Preprocessing.Feature) -> set[Any]:
        return own(feature).union(*(gathered[name] for name in _inputs_of(feature)))

    for derived in state.derived:
        gathered[derived.name] = gather(derived)
    return list(map(gather, state.features))


def _inputs_of(feature: Preprocessing.Feature) -> set[str]:
    settings = [getattr(step, str(step.WhichOneof("kind"))) for step in feature.steps]
    return {feature.column, *(each.column for each in settings if getattr(each, "column", ""))}


def columns_behind(state: Preprocessing) -> list[set[str]]:
    """For each feature, the columns that it is made from."""
    columns = {column.name for column in state.columns}
    return _gather(state, lambda feature: _inputs_of(feature) & columns)


def coarse_features(state: Preprocessing) -> list[int]:
    """Those that are right only as finely as the trees test them. See thresholds.py."""
    marks = _gather(state, lambda feature: {step.bin.coarse for step in feature.steps})
    return [i for i, each in enumerate(marks) if True in each]
