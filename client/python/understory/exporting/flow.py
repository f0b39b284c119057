"""What passes between the steps of a pipeline while it is traced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting.evaluate import evaluate
from understory.exporting.graph import Column, Value
from understory.exporting.program import write_program
from understory.exporting.sample import is_sparse, to_dense
from understory.inputs.cells import Array
from understory.libraries import is_a

# What an owner says of a function: one expression, one for each output, or those by name.
Declaration = str | Sequence[str] | Mapping[str, str]


def as_frame(data: Any) -> pd.DataFrame:
    if is_sparse(data):
        return pd.DataFrame(to_dense(data))
    if is_a(data, "polars", "DataFrame", "Series"):
        data = data.to_pandas()
    return data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)


def labels_of(data: Any) -> list[str] | None:
    labels = list(getattr(data, "columns", [None]))
    return labels if all(isinstance(label, str) for label in labels) else None


def widths_of(data: Any) -> list[bool | None]:
    """For each column, whether it is float32 or float64, or None if it holds no floats."""
    dtypes = [data.dtype] * data.shape[1] if is_sparse(data) else list(as_frame(data).dtypes)
    dtypes = [dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype for dtype in dtypes]
    return [dtype.itemsize < 8 if dtype.kind == "f" else None for dtype in dtypes]


def as_floats(data: Any) -> Array:
    frame = as_frame(data)
    if any(dtype.kind == "O" for dtype in frame.dtypes):
        frame = frame.astype(object).where(frame.notna(), np.nan)
    return frame.to_numpy(np.float64, na_value=np.nan)


@dataclass(frozen=True)
class Flow:
    """The real pipeline's data for the sample, and a Value for each of its columns."""

    data: Any
    values: list[Value]


@dataclass
class Context:
    columns: list[Column]
    cells: Mapping[str, Array]  # The sample.
    declarations: Mapping[Any, Declaration]
    unused: set[Any] = field(default_factory=set)  # Keys of declarations.
    checks: list[Value] = field(default_factory=list)  # What a later step raises on, unless finite.
    retrace: bool = False  # Something was learnt that earlier steps needed to know.

    def compute(self, values: Sequence[Value]) -> Array:
        return evaluate(write_program(self.columns, values), self.cells)

    def closest(self, candidates: Sequence[Sequence[Value]], real: Array) -> list[Value]:
        """For each column, the first candidate that has the real bits in the most rows.

        Rounding decides splits, and where a library rounds differs between its versions.
        """
        hits = [(self.compute(values) == real).sum(axis=0) for values in candidates]
        return [candidates[best][i] for i, best in enumerate(np.argmax(hits, axis=0))]
