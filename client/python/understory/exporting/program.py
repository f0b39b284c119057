"""Compiles the traced Values of graph.py into the Preprocessing message that the server runs."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from understory.errors import ExportError
from understory.exporting.graph import Column, Imputation, Lookup, Node, Value
from understory.inputs.vocabularies import vocabulary_of
from understory.v1.preprocessing_pb2 import WIDTH_FLOAT32, WIDTH_FLOAT64, Preprocessing, Step

# A missing value is filled with this key before a lookup. No position or category equals it.
MISSING_KEY = -sys.float_info.max


def _table_steps(table: Lookup, keys: Mapping[Any, int] | None) -> list[Step]:
    """Compiles a lookup. If its input has a vocabulary, `keys` gives each category's position."""
    entries = {
        float(key if keys is None else keys[key]): value for key, value in table.entries.items()
    }
    if table.otherwise == 0 and not entries and table.missing == 1:
        return [Step(is_missing={})]
    if table.otherwise == 0 and list(entries.values()) == [1] and table.missing in (0, 1):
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


class _Writer:
    def __init__(self, values: Sequence[Value]) -> None:
        self.state = Preprocessing(format_version=1)
        self.derived: dict[Node, str] = {}
        # The nodes that read each node. None marks a final value: a feature or a check.
        self.readers: dict[Node, list[Node | None]] = defaultdict(list)
        pending: list[tuple[Node, Node | None]] = [(value.node, None) for value in values]
        while pending:
            node, reader = pending.pop()
            if node not in self.readers:
                inputs = (node.source, node.operand)
                pending += [(each, node) for each in inputs if isinstance(each, Node)]
            self.readers[node].append(reader)
        self.raw = {node.source: node for node in self.readers if isinstance(node.source, Column)}
        self.positions: dict[Column, dict[Any, int]] = {}

    def has_vocabulary(self, column: Column) -> bool:
        readers = self.readers[self.raw[column]] if column in self.raw else []
        tables = [reader and isinstance(reader.operation, Lookup) for reader in readers]
        if column.is_text and not column.date:
            if any(tables) and not all(tables) and column.categories:
                raise ExportError(
                    f'column "{column.name}" is used both as text and as a number; '
                    "give each use a column of its own"
                )
            return all(tables)
        # A vocabulary is matched before any rounding, which only whole numbers are safe from.
        exact = not column.float32 or all(each == int(each) for each in column.categories)
        return bool(column.categories) and all(tables) and exact

    def add_column(self, column: Column) -> None:
        message = self.state.columns.add(name=column.name, date=column.date)
        if not self.has_vocabulary(column):
            message.width = WIDTH_FLOAT32 if column.float32 else WIDTH_FLOAT64
            return
        categories = list(column.categories) or ["(any text)"]
        message.vocabulary.CopyFrom(vocabulary_of(column.name, categories))
        message.unseen_is_last = True
        self.positions[column] = {category: i for i, category in enumerate(categories)}

    def _steps(self, node: Node) -> list[Step]:
        operation, source = node.operation, node.source
        assert operation is not None
        assert isinstance(source, Node)
        if isinstance(operation, Lookup):
            keys = self.positions.get(source.source) if isinstance(source.source, Column) else None
            widen = [Step(cast=WIDTH_FLOAT64)] if source.float32 and keys is None else []
            return widen + _table_steps(operation, keys)
        if isinstance(operation, Imputation):
            if isinstance(operation.old, str) or isinstance(operation.new, str):
                raise ExportError(
                    f"text imputed with {operation.new!r} is then used as a number; encode it first"
                )
            marks = [] if operation.old is None else [Step(mark_missing={"value": operation.old})]
            fills = [] if math.isnan(operation.new) else [Step(fill={"value": operation.new})]
            return marks + fills
        step = Step()
        step.CopyFrom(operation)
        if node.operand is not None:
            getattr(step, str(step.WhichOneof("kind"))).column = self._name(node.operand)
        return [step]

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
    """Drops checks that repeat, read an unused column, or read only categories (rules do that)."""
    writer = _Writer(values)
    numbers = {column for column in writer.raw if not writer.has_vocabulary(column)}
    distinct_checks = {(each.node.source, str(each.node.operation)): each for each in checks}
    return [
        check
        for check in distinct_checks.values()
        if check.columns <= writer.raw.keys() and check.columns & numbers
    ]


def write_program(
    columns: Sequence[Column],
    values: Sequence[Value],
    checks: Sequence[Value] = (),
    keep_unused: bool = False,
) -> Preprocessing:
    checks = _worth_checking(values, checks) if checks else []
    writer = _Writer([*values, *checks])
    for column in columns:
        if keep_unused or column in writer.raw:
            writer.add_column(column)
    for value, name in zip(values, distinct([value.name for value in values]), strict=True):
        start, steps = writer.chain(value.node)
        writer.state.features.add(name=name, column=start, steps=steps, credit_to=value.contributor)
    for check in checks:
        start, steps = writer.chain(check.node)
        writer.state.checks.add(name=check.contributor or check.name, column=start, steps=steps)
    return writer.state


def assign_credit(state: Preprocessing, credit: Mapping[str, str]) -> None:
    """Applies export's credit=, which maps a feature or its contributor to another contributor."""
    known = {name: None for each in state.features for name in (each.credit_to, each.name) if name}
    for name in credit.keys() - known.keys():
        listed = ", ".join(f'"{each}"' for each in list(known)[:20])
        raise ExportError(f'credit names "{name}", which is no feature; the first are {listed}')
    for feature in state.features:
        contributor = credit.get(feature.credit_to, feature.credit_to)
        feature.credit_to = credit.get(feature.name, contributor)


def columns_behind(state: Preprocessing) -> list[set[str]]:
    """For each feature, the columns that it is made from."""
    made_from = {column.name: {column.name} for column in state.columns}

    def sources(feature: Preprocessing.Feature) -> set[str]:
        settings = [getattr(step, str(step.WhichOneof("kind"))) for step in feature.steps]
        operands = [each.column for each in settings if getattr(each, "column", "")]
        return set().union(*(made_from[name] for name in [feature.column, *operands]))

    for derived in state.derived:
        made_from[derived.name] = sources(derived)
    return [sources(feature) for feature in state.features]
