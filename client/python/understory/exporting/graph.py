"""The computation graph that tracing builds, and that program.py writes out.

A Value stands for one column of a step's output. Its methods compute nothing: each returns a new
Value whose Node records the operation and its source, back to the raw Columns that a caller sends.
"""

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
class Imputation:
    """Replaces one number or text by another. An `old` of None stands for missing."""

    old: Any
    new: Any


@dataclass(frozen=True)
class Lookup:
    """Maps each listed category to a number, with one number for all others and one for missing."""

    entries: Mapping[Any, float]
    otherwise: float
    missing: float


@dataclass(frozen=True, eq=False)
class Node:
    source: "Node | Column"
    operation: Step | Imputation | Lookup | None  # None reads a column.
    float32: bool
    operand: "Node | None" = None


def same(a: float, b: float) -> bool:
    return a == b or (a != a and b != b)


@dataclass(frozen=True)
class Value:
    node: Node
    name: str
    columns: frozenset[Column]
    contributor: str = ""  # The name that gets its contribution, if it combines several columns.
    null: Any = math.nan  # What the real pipeline holds where this is missing.

    @staticmethod
    def of(column: Column) -> "Value":
        value = Value(Node(column, None, column.float32), column.name, frozenset([column]))
        if column.null_is_empty_text:
            return value.impute(None, "")
        return replace(value, null=column.null)

    def named(self, name: str) -> "Value":
        return replace(self, name=name)

    def then(self, **step: Any) -> "Value":
        """Appends a Step, given by its field, as in `value.then(clip={"min": 0})`."""
        return replace(self, node=Node(self.node, Step(**step), self.node.float32), null=math.nan)

    def cast(self, float32: bool) -> "Value":
        if self.node.float32 == float32:
            return self
        step = Step(cast=WIDTH_FLOAT32 if float32 else WIDTH_FLOAT64)
        return replace(self, node=Node(self.node, step, float32))

    def impute(self, old: Any, new: Any) -> "Value":
        return replace(self, node=Node(self.node, Imputation(old, new), self.node.float32))

    def combine(self, kind: str, other: "Value | float", reverse: bool = False) -> "Value":
        """`kind` is add, subtract, multiply or divide."""
        if not isinstance(other, Value):
            return self.then(**{kind: {"value": float(other), "reversed": reverse}})
        float32 = self.node.float32 and other.node.float32
        node = Node(self.node, Step(**{kind: {"reversed": reverse}}), float32, other.node)  # type: ignore[arg-type]
        return Value(node, self.name, self.columns | other.columns)

    def look_up(self, table: Lookup, categories: Iterable[Any] = ()) -> "Value":
        """Appends a lookup. Earlier imputation is folded into it, as no Step can impute text."""
        entries, missing, node = dict(table.entries), table.missing, self.node
        marks = []
        while isinstance(node.source, Node) and _can_fold(node):
            if isinstance(fill := node.operation, Imputation):
                result = missing if fill.new != fill.new else entries.get(fill.new, table.otherwise)
                if fill.old is None:
                    missing = result
                else:
                    entries[fill.old] = result
                    marks.append(fill.old)
            node = node.source
        if isinstance(node.source, Column):
            node.source.categories.update(dict.fromkeys([*categories, *marks]))
        entries = {key: value for key, value in entries.items() if not same(value, table.otherwise)}
        node = Node(node, Lookup(entries, table.otherwise, missing), float32=False)
        return replace(self, node=node, null=math.nan)


def _can_fold(node: Node) -> bool:
    widens = isinstance(node.operation, Step) and node.operation.cast == WIDTH_FLOAT64
    return widens or isinstance(node.operation, Imputation)
