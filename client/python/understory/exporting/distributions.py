"""Records how the sample's columns are distributed, to measure drift and to price recourse."""

from collections import Counter

import numpy as np
import pandas as pd

from understory.exporting.cleaning import clean
from understory.exporting.sample import Sample
from understory.inputs.cells import Array
from understory.inputs.vocabularies import categories_in
from understory.v1.bundle_pb2 import Serving
from understory.v1.preprocessing_pb2 import Distribution, Preprocessing

# With fewer rows, the sample's own noise would pass for drift.
FEWEST_ROWS = 500
QUANTILE_STEPS = 20
MOST_COLUMNS = 1000


def _are_whole(numbers: Array) -> bool:
    return bool((numbers == np.round(numbers)).all())


def _of_numbers(cells: Array) -> Distribution:
    numbers = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float)
    present = np.sort(numbers[~np.isnan(numbers)])
    distribution = Distribution(rows=len(cells), missing_share=1 - len(present) / len(cells))
    if len(present):
        reached = -(-np.arange(QUANTILE_STEPS + 1) * len(present) // QUANTILE_STEPS)
        quantiles = present[np.maximum(reached - 1, 0)]
        distribution.quantiles.extend(quantiles)
        distribution.shares_at_most.extend(present.searchsorted(quantiles, "right") / len(cells))
        distribution.hides_fractions = _are_whole(quantiles) and not _are_whole(present)
    return distribution


def _quantiles_of(cells: Array) -> Distribution:
    whole = _of_numbers(cells)
    return Distribution(quantiles=whole.quantiles, hides_fractions=whole.hides_fractions)


def _of_categories(cells: list[object], categories: list[object]) -> Distribution:
    counts = Counter(cells)
    missing = counts[None] + (0 if "" in categories else counts[""])
    return Distribution(
        rows=len(cells),
        missing_share=missing / len(cells),
        category_shares=[counts[category] / len(cells) for category in categories],
    )


def add_distributions(state: Preprocessing, sample: Sample) -> None:
    """Skips dates, which always drift, and columns that have a distribution from Client.fit.

    A small sample gives quantiles alone, from which no drift is measured.
    """
    by_name = sample.by_name(sample.cells)
    written = {column.name: column.fillers for column in sample.columns}
    for column in state.columns:
        if column.date or column.HasField("distribution") or column.name not in by_name:
            continue
        cells, is_listed = by_name[column.name], column.HasField("vocabulary")
        if len(cells) >= FEWEST_ROWS:
            column.distribution.CopyFrom(
                _of_categories(clean(column, cells), categories_in(column.vocabulary))
                if is_listed
                else _of_numbers(cells)
            )
        elif len(cells) > QUANTILE_STEPS and not is_listed:
            column.distribution.CopyFrom(_quantiles_of(cells))
        if is_listed and (fillers := written[column.name]):
            fillers = fillers - set(clean(column, cells))
            for place, category in enumerate(categories_in(column.vocabulary)):
                if category in fillers:
                    column.distribution.fillers.append(place)
        if column.distribution.hides_fractions or column.distribution.fillers:
            state.format_version = 2


def add_quantiles(serving: Serving, state: Preprocessing, sample: Sample) -> None:
    """For a bundle with no preprocessing.json, in which recourse would otherwise find them."""
    if len(sample.cells) <= QUANTILE_STEPS or len(state.columns) > MOST_COLUMNS:
        return
    by_name = sample.by_name(sample.cells)
    for column in state.columns:
        if not column.HasField("vocabulary") and column.name not in serving.distributions:
            serving.distributions[column.name].CopyFrom(_quantiles_of(by_name[column.name]))
