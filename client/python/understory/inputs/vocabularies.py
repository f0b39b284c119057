"""Converts between lists of categories and Vocabulary messages."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from understory.errors import InvalidArgumentError
from understory.v1.batch_pb2 import Vocabulary


def vocabulary_of(column: str, categories: Iterable[Any]) -> Vocabulary:
    values = [value.item() if isinstance(value, np.generic) else value for value in categories]
    if all(isinstance(value, str) for value in values):
        return Vocabulary(texts=values)
    if all(isinstance(value, bool) for value in values):
        return Vocabulary(booleans=values)
    if not all(isinstance(value, numbers.Real) for value in values):
        kinds = " and ".join(sorted({type(value).__name__ for value in values}))
        raise InvalidArgumentError(
            f'column "{column}" has categories of {kinds}; make them all text, as with '
            ".astype(str), or all numbers"
        )
    if all(-(2**63) <= value < 2**63 and value == int(value) for value in values):
        return Vocabulary(integers=map(int, values))
    if any(isinstance(value, int) and float(value) != value for value in values):
        raise InvalidArgumentError(
            f'column "{column}" has categories that neither int64 nor float64 holds; make them text'
        )
    return Vocabulary(reals=values)


def categories_in(vocabulary: Vocabulary) -> list[Any]:
    return [*vocabulary.texts, *vocabulary.integers, *vocabulary.reals, *vocabulary.booleans]
