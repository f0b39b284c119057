"""What transform returns."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from understory.inputs.cells import Array
from understory.results.common import RowResults, Version, count_of, frame_of
from understory.results.fitted import Fitted
from understory.results.flat import arrow_table

if TYPE_CHECKING:
    import pandas
    import pyarrow

Decode = Callable[[Version | Fitted, "Features"], dict[str, Array]]


class MiniBatch(NamedTuple):
    categories: Array
    continuous: Array
    targets: Array | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Features(RowResults):
    """A training matrix. As an array or through DLPack it is `matrix`."""

    model: Version | None
    names: list[str]  # All features, in the model's order.
    category_names: list[str]
    categories: Array  # int32 [row, feature]: category codes and NAME_na flags.
    continuous_names: list[str]
    continuous: Array  # float64 [row, feature], with NaN for missing.
    targets: Array | None
    label: str
    _source: Version | Fitted
    _decode: Decode | None  # For `show`.

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the connection, with its token and key."""
        return self.__dict__ | {"_decode": None}

    def __len__(self) -> int:
        return len(self.continuous)

    def _columns(self) -> dict[str, Array]:
        columns = dict(zip(self.category_names, self.categories.T, strict=True))
        columns |= zip(self.continuous_names, self.continuous.T, strict=True)
        return {name: columns[name] for name in self.names}

    @functools.cached_property
    def matrix(self) -> Array:
        """float64 [row, feature], over `names`."""
        return np.stack(list(self._columns().values()), axis=1, dtype=np.float64)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype) if copy else np.asarray(self.matrix, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.matrix.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.matrix.__dlpack_device__()

    def to_table(self) -> dict[str, Array]:
        """The features by name, and then the targets if there are any."""
        return self._columns() | ({} if self.targets is None else {self.label: self.targets})

    def to_pandas(self) -> "pandas.DataFrame":
        """The features, without the targets."""
        return frame_of(self._columns(), self.index)

    def to_arrow(self) -> "pyarrow.Table":
        """The features, and then the targets if there are any."""
        return arrow_table({**self.to_table()})

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = True,
        seed: int | np.random.Generator | None = None,
        drop_last: bool = False,
        dtype: DTypeLike = np.float32,
    ) -> Iterator[MiniBatch]:
        """One epoch, without rejected rows. Codes and classes are int64, and the rest `dtype`."""
        if size < 1:
            raise ValueError(f"the size is {size}, but must be at least 1")
        rejected = np.array([problem.row for problem in self.problems if problem.error], int)
        order = np.delete(np.arange(len(self)), rejected)
        if shuffle:
            np.random.default_rng(seed).shuffle(order)

        def gather(rows: Array) -> MiniBatch:
            targets = None if self.targets is None else self.targets[rows]
            if targets is not None:
                targets = targets.astype(np.int64 if targets.dtype.kind == "i" else dtype)
            categories = self.categories[rows].astype(np.int64)
            return MiniBatch(categories, self.continuous[rows].astype(dtype), targets)

        end = len(order) - size + 1 if drop_last else len(order)
        return (gather(order[start : start + size]) for start in range(0, end, size))

    def show(self, rows: int = 10) -> "pandas.DataFrame":
        """The first rows, decoded back to their columns. It always blocks."""
        if self._decode is None:
            raise ValueError("features that were pickled have no connection; use Client.decode")
        head = self._head(rows)
        return frame_of(self._decode(self._source, head), head.index)

    def _caption(self) -> str:
        return (
            f"Features of {count_of(len(self), 'row')}, by {self.model or 'fitted preprocessing'}."
        )
