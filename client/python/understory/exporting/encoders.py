"""Traces scikit-learn's encoders as lookup tables, filled in by transforming each category.

The tables thus inherit the encoder's rules for dropped, infrequent, unknown and missing categories.
"""

import copy
import itertools
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.graph import Lookup, Value, is_number
from understory.exporting.sample import is_sparse
from understory.exporting.traced import Context, Traced
from understory.inputs.vocabularies import vocabulary_of


def unseen_among(categories: Collection[Any]) -> Any:
    """Returns a value of the categories' type that is not among them, or None if none exists."""
    if all(isinstance(each, bool | np.bool_) for each in categories) and categories:
        return next((each for each in (False, True) if each not in categories), None)
    if categories and all(map(is_number, categories)):
        whole = (each for each in itertools.count() if each not in categories)
        return math.floor(max(categories)) + 1 if max(categories) < 2**24 else next(whole)
    unseen = "(unseen)"
    while unseen in categories:
        unseen += "?"
    return unseen


def verdicts(*results: Any) -> list[float]:
    """For a check's lookup: NaN, which rejects the row, where the step raised, and otherwise 0."""
    return [math.nan if each is None else 0 for each in results]


class _EncoderCopy:
    """A copy of a fitted encoder, which can be run on the cells of one column."""

    def __init__(self, encoder: Any) -> None:
        self.encoder = copy.deepcopy(encoder).set_output(transform="default")
        vars(self.encoder).pop("feature_names_in_", None)
        self.one_hot = hasattr(encoder, "sparse_output")
        if self.one_hot:
            self.encoder.sparse_output = True
            self.widths = list(encoder._n_features_outs)
        else:
            each = len(encoder.get_feature_names_out()) // encoder.n_features_in_
            self.widths = [each] * encoder.n_features_in_

    def encode_column(self, position: int, cells: Any) -> Any:
        """Encodes `cells` as the column at `position`, holding the others at a known category."""
        columns = [np.repeat(known[:1], len(cells)) for known in self.encoder.categories_]
        columns[position] = cells
        series = {i: pd.Series(column, dtype=column.dtype) for i, column in enumerate(columns)}
        first = sum(self.widths[:position])
        encoded = self.encoder.transform(pd.DataFrame(series))
        return encoded[:, first : first + self.widths[position]]

    def encode_cell(self, position: int, cell: Any) -> list[float] | None:
        """Returns the encoding of one cell, or None if the encoder raises on it."""
        takes_numbers = self.encoder.categories_[position].dtype.kind in "biuf"
        cells = np.array(
            [math.nan if pd.isna(cell) else cell] if takes_numbers else [cell],
            None if takes_numbers else object,
        )
        try:
            row = self.encode_column(position, cells)
        except (ValueError, TypeError):
            return None
        return [float(each) for each in (row.toarray() if is_sparse(row) else row)[0]]


def learn_null(context: Context, value: Value, categories: list[Any]) -> None:
    """Learns from fitted categories whether None or NaN meant missing, if the sample cannot say."""
    nulls = [each for each in categories if pd.isna(each)]
    if len(nulls) > 1:
        raise ExportError(
            f'training had both {nulls[0]} and {nulls[1]} in "{value.name}", and it keeps them '
            "apart, but a served row has one kind of missing value; make them one, and train again"
        )
    if not nulls:
        return
    is_none = nulls[0] is None
    for column in value.columns:
        if not column.null_was_seen and (column.null_is_empty_text or (is_none and column.is_text)):
            column.null, column.null_was_seen = nulls[0], True
            column.dtype = np.dtype(object) if is_none else column.dtype
            context.retrace = True


def encode(context: Context, encoder: Any, traced: Traced, output: Any) -> list[Value]:
    fitted = _EncoderCopy(encoder)
    names = iter(fitted.encoder.get_feature_names_out([f"{i}" for i in range(len(traced.values))]))
    values = []
    for position, (value, known) in enumerate(zip(traced.values, encoder.categories_, strict=True)):
        learn_null(context, value, known.tolist())
        known = known[~pd.isna(known)]
        if not isinstance(value.node.operation, Lookup):
            vocabulary_of(value.name, pd.Index(known))  # Refuses intervals, dates and mixtures.
        categories, width = known.tolist(), fitted.widths[position]
        unseen = unseen_among(categories)
        odd = [fitted.encode_cell(position, cell) for cell in (unseen, value.null)]
        if None in odd:
            check = Lookup(dict.fromkeys(categories, 0), *verdicts(*odd))
            context.checks.append(value.look_up(check))
        default = [0 if fitted.one_hot else math.nan] * width
        otherwise, missing = (each or default for each in odd)
        answers: Any = fitted.encode_column(position, known) if categories else np.empty((0, width))
        answers = answers.tocsc() if is_sparse(answers) else answers
        for i in range(width):
            results = answers[:, [i]].toarray()[:, 0] if is_sparse(answers) else answers[:, i]
            differing = np.flatnonzero(results != otherwise[i])
            entries = {categories[row]: float(results[row]) for row in differing}
            table = Lookup(entries, otherwise[i], missing[i])
            suffix = next(names).removeprefix(str(position))
            values.append(value.look_up(table, () if i else categories).named(value.name + suffix))
    return values
