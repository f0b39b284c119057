"""The state that tracing.py passes from step to step, and helpers that read a step's real data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting.evaluate import evaluate
from understory.exporting.graph import Column, Node, Value
from understory.exporting.program import write_program
from understory.exporting.sample import is_sparse, to_dense
from understory.exporting.settings import Declarations
from understory.inputs.cells import Array
from understory.libraries import is_a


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
    """Returns, for each column, True for float32, False for float64, or None if not a float."""
    dtypes = [data.dtype] * data.shape[1] if is_sparse(data) else list(as_frame(data).dtypes)
    dtypes = [dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype for dtype in dtypes]
    return [dtype.itemsize < 8 if dtype.kind == "f" else None for dtype in dtypes]


def as_floats(data: Any) -> Array:
    frame = as_frame(data)
    if any(dtype.kind == "O" for dtype in frame.dtypes):
        frame = frame.astype(object).where(frame.notna(), np.nan)
    return frame.to_numpy(np.float64, na_value=np.nan)


@dataclass(frozen=True)
class Traced:
    """A step's input or output: the real data for the sample, and a Value for each column."""

    data: Any
    values: list[Value]


@dataclass
class Context:
    """What all the steps of one trace share."""

    columns: list[Column]
    cells: Mapping[str, Array]  # The sample's cells, by column name.
    declarations: Declarations
    unused: set[Any] = field(default_factory=set)  # Keys of declarations that no step has used.
    checks: list[Value] = field(default_factory=list)  # A row is rejected unless these are finite.
    place: str = ""  # Names the step that is being traced.
    fixed_categories: set[Node] = field(default_factory=set)  # Their codes depend on no row.
    retrace: bool = False  # Set when a step learns something that earlier steps needed to know.

    def compute(self, values: Sequence[Value]) -> Array:
        return evaluate(write_program(self.columns, values), self.cells)

    def closest(self, candidates: Sequence[Sequence[Value]], real: Array) -> list[Value]:
        """For each column, picks the candidate that equals `real` exactly in the most rows.

        Rounding can decide a split, and versions of one library round at different points.
        """
        hits = [(self.compute(values) == real).sum(axis=0) for values in candidates]
        return [candidates[best][i] for i, best in enumerate(np.argmax(hits, axis=0))]
