"""The computation graph that tracing builds, and that program.py writes out.

A Value stands for one column of a step's output. Its methods compute nothing: each returns a new
Value whose Node records the operation and its source, back to the raw Columns that a caller sends.

The server computes only with numbers. So a Value that is text, such as a filled-in or relabelled
category, is never run: the next lookup is folded into it, down to a table on the column itself.
"""

import math
import numbers
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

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
    in_utc: bool = False  # The code moves its dates to UTC, whatever their zone.
    clock_time: bool = False  # See Preprocessing.Column.
    closed: bool = False  # The trees take its pandas codes, so its dtype must gain no category.
    categories: dict[Any, None] = field(default_factory=dict)  # An ordered set.
    fillers: set[Any] = field(default_factory=set)  # What is written in place of a missing value.
    seen: list[Any] = field(default_factory=list)  # The sample's texts, for want of `categories`.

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


# Methods of Series.str, in order, each with the dtype that it ran on.
Cleaning = tuple[tuple[str, Any], ...]
ITSELF = object()  # As a lookup's `otherwise`, it leaves the category as it is.


@dataclass(frozen=True)
class Lookup:
    """Gives a result for each listed category, one for all others and one for missing."""

    entries: Mapping[Any, Any]
    otherwise: Any
    missing: Any
    _: KW_ONLY
    cleaning: Cleaning = ()  # What is done to a column's text first.
    hashed: bool = False  # The results are categories for CatBoost, which takes their hashes.

    def at(self, key: Any) -> Any:
        if key is None or key != key:
            return self.missing
        result = self.entries.get(key, self.otherwise)
        return key if result is ITSELF else result

    def relabel(self, function: Callable[[Any], Any]) -> "Lookup":
        entries = {key: function(result) for key, result in self.entries.items()}
        ends = {"otherwise": function(self.otherwise), "missing": function(self.missing)}
        return replace(self, entries=entries, **ends)


@dataclass(frozen=True)
class Cleaned:
    cleaning: Cleaning


@dataclass(frozen=True, eq=False)
class Spelt:
    """A number as text. `number_of` gives the number that is spelt as some text, or None."""

    number_of: Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Choice:
    """Text that is one Value or constant where the source is 1, and another elsewhere."""

    chosen: Any
    other: Any


@dataclass(eq=False)
class Curve:
    """A smooth function that is known only by running it. thresholds.py settles its `stairs`."""

    # Runs the curves of one step together: from each one's inputs, by position, to its outputs.
    run: Callable[[Mapping[int, Any]], Mapping[int, Any]]
    position: int
    points: Any  # It is monotone between these, and takes nothing beyond them.
    stairs: Step
    place: str = ""  # Names its step.


Operation = Step | Imputation | Lookup | Cleaned | Spelt | Choice | Curve


@dataclass(frozen=True, eq=False)
class Node:
    """Made by node_of, so that two nodes which compute the same are one object."""

    source: "Node | Column"
    operation: Operation | None  # None reads a column.
    float32: bool
    operand: "Node | None" = None

    @property
    def kind(self) -> str | None:
        return self.operation.WhichOneof("kind") if isinstance(self.operation, Step) else None


_nodes: "weakref.WeakValueDictionary[Any, Node]" = weakref.WeakValueDictionary()


def node_of(
    source: Node | Column, operation: Operation | None, float32: bool, operand: Node | None = None
) -> Node:
    key: Any = operation
    if isinstance(operation, Step):
        key = operation.SerializeToString()
    elif isinstance(operation, Lookup):
        key = (*operation.entries.items(), repr(replace(operation, entries={})))
    node = Node(source, operation, float32, operand)
    return _nodes.setdefault((source, key, float32, operand), node)


def is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Number | np.bool_)


def same(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))


@dataclass(frozen=True)
class Value:
    """One column of a step's output: how it is computed, its name, and the raw columns it uses."""

    node: Node
    name: str
    columns: frozenset[Column]
    contributor: str = ""  # The name that gets its contribution, if it combines several columns.
    null: Any = math.nan  # What the real pipeline holds where this is missing.

    @staticmethod
    def of(column: Column) -> "Value":
        value = Value(node_of(column, None, column.float32), column.name, frozenset([column]))
        if column.null_is_empty_text:
            return value.impute(None, "")
        return replace(value, null=column.null)

    def named(self, name: str) -> "Value":
        return replace(self, name=name)

    def after(self, operation: Operation) -> "Value":
        return replace(self, node=node_of(self.node, operation, self.node.float32))

    def then(self, **step: Any) -> "Value":
        """Appends a Step, given by its field, as in `value.then(clip={"min": 0})`."""
        return replace(self.after(Step(**step)), null=math.nan)

    def cast(self, float32: bool) -> "Value":
        if self.node.float32 == float32:
            return self
        step = Step(cast=WIDTH_FLOAT32 if float32 else WIDTH_FLOAT64)
        return replace(self, node=node_of(self.node, step, float32))

    def impute(self, old: Any, new: Any) -> "Value":
        return self.after(Imputation(old, new))

    def constant(self, cell: Any) -> "Value":
        return self.look_up(Lookup({}, cell, cell))

    def combine(self, kind: str, other: "Value | float", reverse: bool = False) -> "Value":
        """`kind` is one of Step's fields that take an Operand, such as "add"."""
        if not isinstance(other, Value):
            if math.isfinite(other):
                return self.then(**{kind: {"value": float(other), "reversed": reverse}})
            other = self.constant(float(other)).cast(self.node.float32)
        step = Step(**{kind: {"reversed": reverse}})  # type: ignore[arg-type]
        node = node_of(self.node, step, self.node.float32 and other.node.float32, other.node)
        return Value(node, self.name, self.columns | other.columns)

    def look_up(self, table: Lookup, categories: Iterable[Any] = ()) -> "Value":
        """Appends a lookup. `categories` are all that its step knows, whatever their results."""
        node, known, fillers = self.node, list(categories), set()
        while isinstance(node.source, Node):
            operation = node.operation
            if isinstance(operation, Choice):
                sides = [
                    side.look_up(table, known) if isinstance(side, Value) else table.at(side)
                    for side in (operation.chosen, operation.other)
                ]
                chosen = replace(self, node=node.source).choose(*sides, hashed=table.hashed)
                return replace(self, node=chosen.node, null=math.nan)
            if isinstance(operation, Lookup):
                table, known = replace(operation.relabel(table.at), hashed=table.hashed), []
            elif isinstance(operation, Imputation) and operation.old is None:
                table = replace(table, missing=table.at(operation.new))
                fillers.add(operation.new)
            elif isinstance(operation, Imputation):
                table = replace(
                    table, entries={**table.entries, operation.old: table.at(operation.new)}
                )
                known.append(operation.old)
            elif isinstance(operation, Cleaned):
                table = replace(table, cleaning=operation.cleaning)
            elif isinstance(operation, Spelt):
                numbers = {text: operation.number_of(text) for text in [*table.entries, *known]}
                entries = {numbers[text]: each for text, each in table.entries.items()}
                entries.pop(None, None)
                table = replace(table, entries=entries)
                known = [numbers[text] for text in known if numbers[text] is not None]
            elif not (isinstance(operation, Step) and operation.cast == WIDTH_FLOAT64):
                break
            node = node.source
        if isinstance(node.source, Column):
            node.source.categories.update(dict.fromkeys(known))
            node.source.fillers |= fillers
        entries = {
            key: each for key, each in table.entries.items() if not same(each, table.otherwise)
        }
        node = node_of(node, replace(table, entries=entries), float32=False)
        return replace(self, node=node, null=math.nan)

    def choose(self, chosen: Any, other: Any, *, hashed: bool = False) -> "Value":
        """`chosen` where this is 1, and `other` where it is 0. Each is a Value or a constant."""
        values = [each for each in (self, chosen, other) if isinstance(each, Value)]
        columns = frozenset().union(*(each.columns for each in values))
        if len(values) == 1:
            return self.look_up(Lookup({1: chosen}, other, other, hashed=hashed))
        if merged := _as_one_lookup(self, chosen, other):
            node = node_of(self.node.source, replace(merged, hashed=hashed), float32=False)
        elif hashed or _is_text(chosen) or _is_text(other):
            node = node_of(self.node, Choice(chosen, other), float32=False)
        else:
            first, second = _only_if(chosen, self), _only_if(other, self.combine("equal", 0))
            node = first.combine("or_else", second).node
        return Value(node, values[1].name, columns)

    @property
    def is_text(self) -> bool:
        """Whether it holds anything that is no number, such as text or intervals."""
        node = self.node
        while isinstance(node.source, Node) and isinstance(node.operation, Imputation):
            if _is_text(node.operation.new):
                return True
            node = node.source
        if isinstance(table := node.operation, Lookup):
            return any(map(_is_text, [*table.entries.values(), table.otherwise, table.missing]))
        if isinstance(node.source, Column):
            return node.source.is_text and not node.source.date
        return isinstance(node.operation, Cleaned | Spelt | Choice)


def combine(kind: str, left: Any, right: Any) -> Value:
    """Each side is a Value or a number, and one at least is a Value."""
    if isinstance(left, Value):
        return left.combine(kind, right)
    result: Value = right.combine(kind, left, reverse=True)
    return result


def is_missing(x: Value) -> Value:
    return x.look_up(Lookup({}, 0, 1))


def _is_text(side: Any) -> bool:
    return side.is_text if isinstance(side, Value) else not is_number(side)


def _only_if(side: Any, condition: Value) -> Value:
    if isinstance(side, Value):
        return side.combine("only_if", condition)
    return condition.look_up(Lookup({1: float(side)}, math.nan, math.nan))


def _as_one_lookup(condition: Value, *sides: Any) -> Lookup | None:
    """A choice between lookups of one source, by a lookup of that source, is one lookup."""
    tables = []
    for each in (condition, *sides):
        if not isinstance(each, Value):
            tables.append(Lookup({}, each, each))
        elif isinstance(each.node.operation, Lookup) and each.node.source is condition.node.source:
            tables.append(each.node.operation)
        else:
            return None
    cleanings = {table.cleaning for table in tables if table.entries or table.otherwise is ITSELF}
    if len(cleanings) > 1:
        return None
    test, chosen, other = tables
    keys = dict.fromkeys(key for table in tables for key in table.entries)
    return Lookup(
        {key: (chosen if test.at(key) == 1 else other).at(key) for key in keys},
        (chosen if test.otherwise == 1 else other).otherwise,
        (chosen if test.missing == 1 else other).missing,
        cleaning=next(iter(cleanings), ()),
    )
