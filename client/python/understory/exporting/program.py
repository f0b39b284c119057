"""Compiles the traced Values of graph.py into the Preprocessing message that the server runs."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from understory.errors import ExportError
from understory.exporting import cleaning
from understory.exporting.graph import (
    ITSELF,
    Column,
    Curve,
    Imputation,
    Lookup,
    Node,
    Value,
    is_number,
)
from understory.exporting.serving_keys import is_of_version_2
from understory.inputs.vocabularies import vocabulary_of
from understory.v1.preprocessing_pb2 import WIDTH_FLOAT32, WIDTH_FLOAT64, Preprocessing, Step

# A missing value is filled with this key before a lookup. No position or category equals it.
MISSING_KEY = -sys.float_info.max
MOST_SEEN_CATEGORIES = 1000
UNENCODED = "text reaches arithmetic or the trees without an encoder; encode it first"


def _hash_steps(table: Lookup, keys: Mapping[Any, int] | None) -> list[Step]:
    def spelt(category: Any) -> str:
        if not is_number(category):
            return str(category)
        return "" if category != category else str(int(category))

    texts = {MISSING_KEY: spelt(table.missing)}
    texts |= {
        float(keys[key] if keys else key): spelt(table.at(key)) for key in keys or table.entries
    }
    otherwise = None if table.otherwise is ITSELF else spelt(table.otherwise)
    hashing = Step.Hash(
        keys=texts, texts=texts.values(), otherwise=otherwise, reads_text=bool(keys)
    )
    return [Step(fill={"value": MISSING_KEY}), Step(hash=hashing)]


def _table_steps(table: Lookup, keys: Mapping[Any, int] | None) -> list[Step]:
    """Compiles a lookup. If its input has a vocabulary, `keys` gives each category's position."""
    try:
        table = table.relabel(float)
    except (TypeError, ValueError):
        raise ExportError(UNENCODED) from None
    # A key that its input cannot hold, such as text among numbers, is never met.
    entries = {
        float(key if keys is None else keys[key]): value
        for key, value in table.entries.items()
        if (is_number(key) if keys is None else key in keys)
    }
    if table.otherwise == 0 and not entries and table.missing == 1:
        return [Step(is_missing={})]
    is_flag = table.otherwise == 0 and list(entries.values()) == [1] and table.missing in (0, 1)
    if is_flag and math.isfinite(next(iter(entries))):
        key = {"value": next(iter(entries))}
        return [Step(fill=key)] * int(table.missing) + [Step(equals=key)]
    steps = []
    if not math.isnan(table.missing) or not entries:
        mark = MISSING_KEY if keys is None else -1
        entries[mark] = table.missing
        steps.append(Step(fill={"value": mark}))
    otherwise = None if math.isnan(table.otherwise) else table.otherwise
    lookup = Step.Lookup(keys=list(entries), values=list(entries.values()), otherwise=otherwise)
    return [*steps, Step(lookup=lookup)]


def steps_of(node: Node, keys: Mapping[Any, int] | None = None) -> list[Step]:
    """The node's own steps, without the name of any operand. `keys` is as for _table_steps."""
    operation = node.operation
    if isinstance(operation, Lookup):
        assert isinstance(node.source, Node)
        widen = [Step(cast=WIDTH_FLOAT64)] if node.source.float32 and keys is None else []
        return widen + (_hash_steps if operation.hashed else _table_steps)(operation, keys)
    if isinstance(operation, Imputation):
        if isinstance(operation.old, str) or isinstance(operation.new, str):
            raise ExportError(
                f"text imputed with {operation.new!r} is then used as a number; encode it first"
            )
        marks = [] if operation.old is None else [Step(mark_missing={"value": operation.old})]
        fills = [] if math.isnan(operation.new) else [Step(fill={"value": operation.new})]
        return marks + fills
    if not isinstance(operation, Step | Curve):
        raise ExportError(UNENCODED)
    step = Step()
    step.CopyFrom(operation.stairs if isinstance(operation, Curve) else operation)
    return [step]


def readers_of(values: Sequence[Value]) -> dict[Node, list[Node | None]]:
    """The nodes that read each node which the values need. None marks one of the values."""
    readers: dict[Node, list[Node | None]] = defaultdict(list)
    pending: list[tuple[Node, Node | None]] = [(value.node, None) for value in values]
    while pending:
        node, reader = pending.pop()
        if node not in readers:
            inputs = (node.source, node.operand)
            pending += [(each, node) for each in inputs if isinstance(each, Node)]
        readers[node].append(reader)
    return readers


class _Writer:
    """Writes columns and chains of steps. A node with several readers becomes a derived value."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.state = Preprocessing(format_version=1)
        self.derived: dict[Node, str] = {}
        self.readers = readers_of(values)
        self.raw = {node.source: node for node in self.readers if isinstance(node.source, Column)}
        self.positions: dict[Column, dict[Any, int]] = {}

    def _tables(self, column: Column) -> list[Lookup | None]:
        """For each reader of the column, its lookup if it is one."""
        readers = self.readers[self.raw[column]] if column in self.raw else []
        operations = [reader and reader.operation for reader in readers]
        return [each if isinstance(each, Lookup) else None for each in operations]

    def has_vocabulary(self, column: Column) -> bool:
        tables = self._tables(column)
        if column.is_text:
            is_looked_up = any(table and (table.entries or table.hashed) for table in tables)
            if is_looked_up and (column.date or not all(tables)):
                raise ExportError(
                    f'column "{column.name}" is used both as text and as a '
                    f"{'date' if column.date else 'number'}; give each use a column of its own"
                )
            return all(tables) and not column.date
        # A vocabulary is matched before any rounding, which only whole numbers are safe from.
        exact = not column.float32 or all(each == int(each) for each in column.categories)
        is_plain = all(table and not table.hashed for table in tables) and not column.date
        return bool(column.categories) and is_plain and exact

    def vocabulary(self, column: Column) -> tuple[list[Any], Preprocessing.Cleaning | None]:
        tables = [
            table for table in self._tables(column) if table and (table.entries or table.hashed)
        ]
        cleanings = {table.cleaning for table in tables}
        if len(cleanings) > 1:
            raise ExportError(
                f'the text of column "{column.name}" is matched both before and after it is '
                "stripped or its case is changed; clean it once, before any other use of it"
            )
        steps, known = next(iter(cleanings), ()), list(column.categories)
        if not known and tables and len(column.seen) <= MOST_SEEN_CATEGORIES:
            known = cleaning.run(steps, column.seen) if steps else column.seen
        keys = [key for table in tables for key in table.entries]
        keys = [key for key in keys if isinstance(key, str) == column.is_text]
        known = list(dict.fromkeys([*known, *keys]))
        if not steps:
            return known or ["(any text)"], None
        known = [a for a, b in zip(known, cleaning.run(steps, known), strict=True) if a == b]
        is_open = any(table.hashed for table in tables)
        return known or ["(any text)"], cleaning.message_of(steps, None if is_open else known)

    def add_column(self, column: Column) -> None:
        if not self.has_vocabulary(column):
            width = WIDTH_FLOAT32 if column.float32 else WIDTH_FLOAT64
            self.state.columns.add(
                name=column.name, date=column.date, width=width, clock_time=column.clock_time
            )
            return
        categories, steps = self.vocabulary(column)
        vocabulary = vocabulary_of(column.name, categories)
        self.state.columns.add(
            name=column.name, vocabulary=vocabulary, unseen_is_last=True, cleaning=steps
        )
        self.positions[column] = {category: i for i, category in enumerate(categories)}

    def _steps(self, node: Node) -> list[Step]:
        assert isinstance(node.source, Node)
        column = node.source.source
        steps = steps_of(node, self.positions.get(column) if isinstance(column, Column) else None)
        if node.operand is not None:
            getattr(steps[0], str(node.kind)).column = self._name(node.operand)
        return steps

    def _name(self, node: Node) -> str:
        """Returns the name of the node's column, or of its derived value, added on first use."""
        if isinstance(node.source, Column):
            return node.source.name
        if node not in self.derived:
            start, steps = self._own_chain(node)
            self.derived[node] = f"(derived {len(self.derived) + 1})"
            self.state.derived.add(name=self.derived[node], column=start, steps=steps)
        return self.derived[node]

    def _own_chain(self, node: Node) -> tuple[str, list[Step]]:
        assert isinstance(node.source, Node)
        start, steps = self.chain(node.source)
        return start, steps + self._steps(node)

    def chain(self, node: Node) -> tuple[str, list[Step]]:
        """Returns the name of the node's input, and the steps from it. Shared nodes run once."""
        if isinstance(node.source, Column) or len(self.readers[node]) > 1:
            return self._name(node), []
        return self._own_chain(node)


def distinct(names: Sequence[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        candidate, copy = name, 1
        while candidate in taken:
            copy += 1
            candidate = f"{name} ({copy})"
        taken[candidate] = None
    return list(taken)


def _worth_checking(values: Sequence[Value], checks: Sequence[Value]) -> list[Value]:
    """Drops checks that repeat, read an unused column, or do what a column's rules will."""
    used = _Writer(values).raw.keys()
    checks = list({each.node: each for each in checks if each.columns <= used}.values())
    writer = _Writer([*values, *checks])

    def fails_only_unseen_or_missing(node: Node) -> bool:
        column, table = getattr(node.source, "source", None), node.operation
        if not (isinstance(table, Lookup) and isinstance(column, Column)):
            return False
        return writer.has_vocabulary(column) and all(
            math.isfinite(table.at(each)) for each in writer.vocabulary(column)[0]
        )

    return [check for check in checks if not fails_only_unseen_or_missing(check.node)]


def write_program(
    columns: Sequence[Column],
    values: Sequence[Value],
    checks: Sequence[Value] = (),
    keep_unused: bool = False,
    offsets: Sequence[Value] = (),
) -> Preprocessing:
    """The columns of `offsets` are kept, as numbers, though they are no features."""
    checks = _worth_checking(values, checks) if checks else []
    writer = _Writer([*values, *checks, *offsets])
    for column in columns:
        if keep_unused or column in writer.raw:
            writer.add_column(column)
    for value, name in zip(values, distinct([value.name for value in values]), strict=True):
        start, steps = writer.chain(value.node)
        writer.state.features.add(name=name, column=start, steps=steps, credit_to=value.contributor)
    for check in checks:
        start, steps = writer.chain(check.node)
        writer.state.checks.add(name=check.contributor or check.name, column=start, steps=steps)
    state = writer.state
    steps = [
        step for each in (*state.derived, *state.features, *state.checks) for step in each.steps
    ]
    if is_of_version_2(steps) or any(
        each.HasField("cleaning") or each.clock_time for each in state.columns
    ):
        state.format_version = 2
    return state


def assign_credit(state: Preprocessing, credit: Mapping[str, str]) -> None:
    """Applies export's credit=, which maps a feature or its contributor to another contributor."""
    known = {name: None for each in state.features for name in (each.credit_to, each.name) if name}
    if unknown := [name for name in credit if name not in known]:
        listed = ", ".join(f'"{each}"' for each in list(known)[:20])
        raise ExportError(
            f'credit names "{unknown[0]}", which is no feature; the first are {listed}'
        )
    for feature in state.features:
        contributor = credit.get(feature.credit_to, feature.credit_to)
        feature.credit_to = credit.get(feature.name, contributor)
