"""Values that remember how they were made from raw columns."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from understory.v1.preprocessing_pb2 import WIDTH_FLOAT32, WIDTH_FLOAT64, Step


@dataclass(eq=False)
class Column:
    """A raw column, and what has been learnt of its use."""

    name: str
    dtype: Any  # In the sample.
    is_text: bool
    null: Any = math.nan  # The object that stood for missing in training.
    null_was_seen: bool = False
    date: bool = False
    closed: bool = False  # The trees take its pandas codes, so its dtype must gain no category.
    categories: dict[Any, None] = field(default_factory=dict)  # An ordered set.

    @property
    def float32(self) -> bool:
        dtype = getattr(self.dtype, "subtype", self.dtype)  # A sparse one has a subtype.
        return str(dtype).lower() in ("float32", "float[pyarrow]", "float16")

    @property
    def null_is_empty_text(self) -> bool:
        return isinstance(self.null, str)


@dataclass(frozen=True)
class Swap:
    """Replaces one number or text by another. An `old` of None stands for missing."""

    old: Any
    new: Any


@dataclass(frozen=True)
class Table:
    """Gives a number for each category, for any other, and for missing."""

    entries: Mapping[Any, float]
    otherwise: float
    missing: float


@dataclass(frozen=True, eq=False)
class Node:
    source: "Node | Column"
    operation: Step | Swap | Table | None  # None reads a column.
    float32: bool
    operand: "Node | None" = None


def same(a: float, b: float) -> bool:
    return a == b or (a != a and b != b)


@dataclass(frozen=True)
class Value:
    node: Node
    name: str
    columns: frozenset[Column]
    reason: str = ""  # If it is made from several columns, the name that gets its contribution.
    null: Any = math.nan  # What the real pipeline holds where this is missing.

    @staticmethod
    def of(column: Column) -> "Value":
        value = Value(Node(column, None, column.float32), column.name, frozenset([column]))
        return (
            value.swap(None, "") if column.null_is_empty_text else replace(value, null=column.null)
        )

    def named(self, name: str) -> "Value":
        return replace(self, name=name)

    def then(self, **step: Any) -> "Value":
        """Adds a step, given as the field of Step."""
        return replace(self, node=Node(self.node, Step(**step), self.node.float32), null=math.nan)

    def cast(self, float32: bool) -> "Value":
        if self.node.float32 == float32:
            return self
        step = Step(cast=WIDTH_FLOAT32 if float32 else WIDTH_FLOAT64)
        return replace(self, node=Node(self.node, step, float32))

    def swap(self, old: Any, new: Any) -> "Value":
        return replace(self, node=Node(self.node, Swap(old, new), self.node.float32))

    def combine(self, kind: str, other: "Value | float", reverse: bool = False) -> "Value":
        """`kind` is add, subtract, multiply or divide."""
        if not isinstance(other, Value):
            return self.then(**{kind: {"value": float(other), "reversed": reverse}})
        float32 = self.node.float32 and other.node.float32
        node = Node(self.node, Step(**{kind: {"reversed": reverse}}), float32, other.node)  # type: ignore[arg-type]
        return Value(node, self.name, self.columns | other.columns)

    def look_up(self, table: Table, categories: Iterable[Any] = ()) -> "Value":
        """Imputation before the table is folded into it, so that text never needs a step."""
        entries, missing, node = dict(table.entries), table.missing, self.node
        marks = []
        while isinstance(node.source, Node) and _can_fold(node):
            if isinstance(swap := node.operation, Swap):
                result = missing if swap.new != swap.new else entries.get(swap.new, table.otherwise)
                if swap.old is None:
                    missing = result
                else:
                    entries[swap.old] = result
                    marks.append(swap.old)
            node = node.source
        if isinstance(node.source, Column):
            node.source.categories.update(dict.fromkeys([*categories, *marks]))
        entries = {key: value for key, value in entries.items() if not same(value, table.otherwise)}
        node = Node(node, Table(entries, table.otherwise, missing), float32=False)
        return replace(self, node=node, null=math.nan)


def _can_fold(node: Node) -> bool:
    widens = isinstance(node.operation, Step) and node.operation.cast == WIDTH_FLOAT64
    return widens or isinstance(node.operation, Swap)
