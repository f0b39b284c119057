"""Applies export's exposure= and offset=, which name columns that are added to the margin."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from understory.errors import ExportError, InvalidArgumentError
from understory.exporting.original import Original
from understory.exporting.refusals import attempt
from understory.exporting.sample import columns_at, in_memory, positions_of
from understory.exporting.settings import Product
from understory.exporting.traced import as_floats, as_frame
from understory.exporting.trees import TrainingStart, from_margin, to_margin
from understory.inputs.cells import Array


def _cells(rows: Any, argument: str, name: str) -> Array:
    try:
        cells = as_floats(as_frame(rows).iloc[:, positions_of(rows, [name])])[:, 0]
    except (InvalidArgumentError, ValueError):
        raise ExportError(
            f'{argument} is "{name}", which is no column of numbers in the rows'
        ) from None
    least = 0 if argument == "exposure" else -np.inf
    if len(wrong := cells[~((cells > least) & (cells < np.inf))]):
        demand = "a finite number" + " above zero" * (argument == "exposure")
        raise ExportError(f'the {argument} "{name}" is {wrong[0]} in a row, and must be {demand}')
    return cells


def _used_base_margins(
    start: TrainingStart, link: str, offsets: Array, is_exposure: bool
) -> bool | None:
    """Whether XGBoost was trained with these offsets as base margins, or None if that is in doubt.

    Its file does not say, and holds an intercept even if base margins took that one's place. But
    the first tree shows where training began. From the best constant it has no step to take, beyond
    the noise of subsampling. From the offsets it must step toward that constant.
    """
    if not start.is_fitted or not start.steps:
        return None
    step, exact = start.steps[0], 1e-4 * (max(abs(start.intercept), 1) if link == "identity" else 1)
    noise = np.median(np.abs(np.diff(start.steps, 2))) if len(start.steps) > 2 else 0
    gap = start.intercept - to_margin(link, from_margin(link, offsets).mean())
    fits_intercept = abs(step) <= 4 * noise + exact
    fits_offsets = abs(gap) < 0.15 or step * np.sign(gap) >= min(abs(gap), 1) / 5
    if is_exposure and abs(step) <= exact:
        return False  # Otherwise the overall rate would be exactly 1.
    return bool(fits_offsets) if fits_offsets != fits_intercept else None


def _trained_alone(original: Original) -> Iterator[Original]:
    """The trees that could have had base margins, unlike those in scikit-learn's ensembles."""
    if original.is_average_or_product:
        for member in original.members:
            yield from _trained_alone(member)
    elif not original.members and not original.targets:
        yield original


def _drop_unused_intercepts(
    original: Original, offsets: Array, is_exposure: bool, stated: Any
) -> None:
    parts = original.members if isinstance(original.estimator, Product) else [original]
    if isinstance(stated, bool) and not (stated and len(parts) > 1):
        stated = [stated] * len(parts)
    if stated is not None and np.shape(stated) != (len(parts),):
        raise ExportError(
            "base_margin must be True or False or, for a Product, a list with one for each model"
        )
    for i, leaf in ((i, leaf) for i, part in enumerate(parts) for leaf in _trained_alone(part)):
        if (start := leaf.trees.start) is None or abs(start.intercept) < 1e-7:
            continue
        used = stated[i] if stated else _used_base_margins(start, leaf.link, offsets, is_exposure)
        if used is None:
            form = ", in a list with one for each model" if len(parts) > 1 else ""
            raise ExportError(
                f"{leaf.place}XGBoost ignores its intercept if it was trained with base_margin, "
                "and this model does not show whether it was; pass base_margin=True if so, or "
                f"base_margin=False if it learnt rates{form}"
            )
        if used:
            start.drop_intercept()
            leaf.shift = lambda rows, start=start: -start.intercept


def _take_without(original: Original, names: Sequence[str], rows: Any) -> None:
    """Keeps these columns from each model that was trained without them."""
    if original.is_average_or_product:
        for member in original.members:
            _take_without(member, names, rows)
        return
    original.take = original.own_columns
    is_bare = not original.steps and not original.members
    takes_all = (
        original.trees.width == rows.shape[1]
        if is_bare
        else attempt(original.predictions, rows) is not None
    )
    if original.names is None and not takes_all:

        def take(table: Any) -> tuple[Any, Sequence[int]]:
            positions = [i for i, label in enumerate(table.columns) if label not in names]
            return columns_at(table, positions), positions

        original.take = take


def with_offsets(
    model: Any, rows: Any, exposure: str | None, offset: str | None, base_margin: Any
) -> Original:
    """Unwraps the model. Its predictions then take those columns in, as the server's will."""
    original = Original(model)
    columns = {key: name for key, name in (("exposure", exposure), ("offset", offset)) if name}
    if not columns:
        if base_margin is not None:
            raise ExportError("base_margin goes with exposure= or offset=")
        return original
    if rows is None or not hasattr(rows := in_memory(rows), "columns"):
        raise ExportError(f"{next(iter(columns))} names a column, so give a sample that has it")
    if original.link == "positive":
        original = Original(Product([model]))
    if exposure and original.link != "log":
        raise ExportError(
            "an exposure multiplies the prediction, so it needs a log link; train with a Poisson, "
            "gamma or Tweedie objective"
        )
    if not original.link or (
        original.link == "identity" and any(x.link != "identity" for x in original.leaves)
    ):
        raise ExportError(
            "an offset is added to the margin, so it needs a model with one margin, under a log, "
            "logistic or identity link, and with no calibration or transformed target"
        )

    def offsets(table: Any) -> Array:
        parts = [
            np.log(_cells(table, key, name)) if key == "exposure" else _cells(table, key, name)
            for key, name in columns.items()
        ]
        return np.asarray(np.sum(parts, axis=0))

    _take_without(original, list(columns.values()), rows[:8])
    _drop_unused_intercepts(original, offsets(rows), not offset, base_margin)
    own = original.shift or (lambda table: 0)
    original.shift = lambda table: offsets(table) + own(table)
    return original
