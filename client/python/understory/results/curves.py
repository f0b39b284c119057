"""What what_if returns, and a summary's partial dependence."""

import datetime
import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from google.protobuf.struct_pb2 import Value

from understory.inputs.cells import Array
from understory.libraries import need
from understory.results.common import RowResults, Version, count_of, frame_of
from understory.results.display import SHOWN_ROWS, Shown
from understory.results.flat import by_output
from understory.results.predictions import labels_of
from understory.v1 import what_if_pb2
from understory.v1.batch_pb2 import VALUE_TYPE_REAL
from understory.v1.models_pb2 import ColumnInfo, Model

if TYPE_CHECKING:
    import pandas


def _seconds_at(date: object) -> float:
    """A date with no zone is in UTC."""
    time = datetime.datetime.fromisoformat(str(date))
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()


class CurveReader:
    """Gives the cells and classes in a model's replies the types that they had in training."""

    def __init__(self, model: Model) -> None:
        self.outputs, self.has_points = model.outputs, model.HasField("points")
        self._model = model

    @functools.cached_property
    def columns(self) -> dict[str, ColumnInfo]:
        return {column.name: column for column in self._model.columns}

    @functools.cached_property
    def labels(self) -> dict[str, Any]:
        names = list(self._model.classes)
        return dict(zip(names, labels_of(names, self._model.class_type), strict=True))

    def cell(self, column: str, value: Value) -> Any:
        info, kind = self.columns[column], value.WhichOneof("kind")
        cell = None if kind in (None, "null_value") else getattr(value, str(kind))
        if isinstance(cell, str) and info.vocabulary.integers and cell.lstrip("-").isdecimal():
            return int(cell)
        if isinstance(cell, float) and cell.is_integer() and info.type != VALUE_TYPE_REAL:
            return int(cell)
        return cell

    def read(self, curves: Iterable[what_if_pb2.Curve]) -> dict[str, "Curve"]:
        return {each.column: Curve(each, self) for each in curves}


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Shown):
    """The prediction as one column varies. Each array has an entry for each step.

    A step of numbers holds from `low` up to, but not at, `high`. Those two are NaN for a category,
    for the missing value and on a grid.
    """

    _message: what_if_pb2.Curve
    _reader: CurveReader

    def __len__(self) -> int:
        return len(self._message.steps)

    @property
    def column(self) -> str:
        return self._message.column

    @property
    def on_grid(self) -> bool:
        """Whether it is known only at its `values`, since the exact steps could not be found."""
        return self._message.on_grid

    @functools.cached_property
    def values(self) -> list[Any]:
        """Each step's category, a round number within it, or None for missing."""
        return [self._reader.cell(self.column, step.value) for step in self._message.steps]

    def _ends(self, name: Literal["low", "high"], unbounded: float) -> Array:
        steps = self._message.steps
        ends = [getattr(step, name) if step.HasField(name) else unbounded for step in steps]
        is_range = [self._message.of_ranges and value is not None for value in self.values]
        return np.where(is_range, ends, np.nan)

    @functools.cached_property
    def low(self) -> Array:
        return self._ends("low", -np.inf)

    @functools.cached_property
    def high(self) -> Array:
        return self._ends("high", np.inf)

    @functools.cached_property
    def prediction(self) -> Array:
        """[step], or [step, output] if there are several outputs."""
        outputs = self._reader.outputs
        values = [list(step.prediction) for step in self._message.steps]
        return np.reshape(values, (-1,) if outputs == 1 else (-1, outputs))

    @property
    def predicted_class(self) -> list[Any] | None:
        """None for a regression, and for a mean over rows."""
        if not self._reader.labels or not self._message.HasField("value"):
            return None
        return [self._reader.labels[step.predicted_class] for step in self._message.steps]

    @property
    def score(self) -> Array | None:
        scores = [step.score for step in self._message.steps]
        return np.array(scores) if self._reader.has_points else None

    def at(self, value: Any) -> Any:
        """The prediction for a number, date, category or None, or for each of a list of them.

        Raises:
            KeyError: No step has the value, as between the points of a grid.
        """
        if np.ndim(value) > 0:
            return np.array([self.at(each) for each in value])
        value = None if value != value else value
        if self._message.of_ranges and isinstance(value, str | datetime.date | np.datetime64):
            value = _seconds_at(value)
        is_number = isinstance(value, int | float | np.number)
        holds = np.zeros(0, bool)
        if is_number:
            holds = (self.low <= value) & ((value < self.high) | np.isposinf(self.high))
        if not holds.any() and value not in self.values:
            raise KeyError(f"the curve of {self.column!r} has no step for {value!r}")
        return self.prediction[holds.argmax() if holds.any() else self.values.index(value)]

    def _caption(self) -> str:
        mean = "" if self._message.HasField("value") else "mean "
        steps = count_of(len(self), "grid point" if self.on_grid else "exact step")
        return f"The {mean}prediction as {self.column} varies: {steps}."

    def to_pandas(self) -> "pandas.DataFrame":
        """A line for each step."""
        values = np.empty(len(self), object)
        values[:] = self.values
        columns: dict[str, Any] = {"value": values, "low": self.low, "high": self.high}
        columns |= by_output("prediction", self.prediction)
        more = {"predicted_class": self.predicted_class, "score": self.score}
        return frame_of(columns | {name: each for name, each in more.items() if each is not None})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Curves(RowResults):
    model: Version
    curves: list[dict[str, Curve]]  # For each row, by column. A rejected row has none.

    def __len__(self) -> int:
        return len(self.curves)

    def __getitem__(self, row: int) -> dict[str, Curve]:
        return self.curves[row]

    def _head(self, rows: int = SHOWN_ROWS) -> Self:
        return replace(super()._head(rows), curves=self.curves[:rows])

    def _caption(self) -> str:
        return f"Curves of {count_of(len(self), 'row')}, by {self.model}."

    def to_pandas(self) -> "pandas.DataFrame":
        """A line for each step, under its row's index. A rejected row has none."""
        tables, rows = [], []
        for row, curves in enumerate(self.curves):
            for name, curve in curves.items():
                tables.append(curve.to_pandas().assign(on_grid=curve.on_grid))
                tables[-1].insert(0, "column", name)
                rows += [row] * len(curve)
        if not tables:
            return frame_of({}, columns=["column", "value", "low", "high", "prediction"])
        table: pandas.DataFrame = need("pandas", "A DataFrame").concat(tables)
        return table.set_axis(rows if self.index is None else self.index[rows])
