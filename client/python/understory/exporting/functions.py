"""Serves custom transformers as known NumPy functions, by expressions, or from their code."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.expressions import FUNCTIONS, Expression, name_result
from understory.exporting.graph import Value
from understory.exporting.own_code.sandbox import Sandbox
from understory.exporting.settings import Declaration
from understory.exporting.traced import Context, Traced, as_floats, as_frame, labels_of, widths_of

UNARY = "log log1p log2 log10 exp expm1 sqrt square abs floor negative reciprocal isnan"
KNOWN: dict[Any, str] = {getattr(np, name): name for name in UNARY.split()} | {np.fabs: "abs"}
UNCHANGING = (None, np.asarray, np.array, np.ascontiguousarray)


def recognise(function: Any, given: Mapping[str, Any] | None) -> Callable[[Value], Value] | None:
    keywords = dict(given or {})
    if isinstance(function, functools.partial) and not function.args:
        function, keywords = function.func, function.keywords | keywords
    if function is np.clip:
        bounds = [keywords.pop(f"a_{side}", keywords.pop(side, None)) for side in ("min", "max")]
        if not keywords and all(np.ndim(bound) == 0 for bound in bounds):
            return lambda x: FUNCTIONS["clip"](x, *bounds)
    elif any(function is each for each in UNCHANGING) and keywords.keys() <= {"dtype"}:
        return lambda x: x
    elif isinstance(function, np.ufunc) and function in KNOWN and not keywords:
        name = KNOWN[function]
        return lambda x: FUNCTIONS[name](x).named(f"{name}({x.name})")
    return None


def find_declaration(context: Context, keys: Sequence[Any]) -> Declaration | None:
    for key in keys:
        for declared, declaration in context.declarations.items():
            if declared is key or (isinstance(key, str) and declared == key):
                context.unused.discard(declared)
                return declaration
    return None


def _inputs(traced: Traced) -> dict[str, Value]:
    """Maps the names that an expression may use to inputs: labels, traced names, and x0, x1..."""
    inputs = {value.name: value for value in traced.values}
    inputs |= zip(labels_of(traced.data) or (), traced.values, strict=False)
    return {f"x{i}": value for i, value in enumerate(traced.values)} | inputs


def _pair(
    declaration: Declaration, traced: Traced, labels: list[str] | None
) -> list[tuple[str | None, Expression, int | None]]:
    """Returns each output's name or None, its expression, and the position of the input `x`."""
    if isinstance(declaration, Mapping):
        names = list(declaration)
        if labels is not None and set(names) <= set(labels):
            names = labels  # As with DataFrame.assign, the other columns pass through.
        return [(name, Expression(declaration.get(name, f"`{name}`")), None) for name in names]
    if not isinstance(declaration, str):
        return [(None, Expression(text), None) for text in declaration]
    expression = Expression(declaration)
    if expression.mentions("x") and "x" not in _inputs(traced):
        return [(None, expression, i) for i in range(len(traced.values))]
    return [(None, expression, None)]


def _build(context: Context, declaration: Declaration, traced: Traced, output: Any) -> list[Value]:
    labels, inputs = labels_of(output), _inputs(traced)
    pairs = _pair(declaration, traced, labels)
    if len(pairs) != (width := as_frame(output).shape[1]):
        raise ExportError(f"it gives {width} columns, but there are expressions for {len(pairs)}")
    reserved = {column.name for column in context.columns}
    values = []
    for i, (name, expression, x) in enumerate(pairs):
        value = expression.build(inputs if x is None else inputs | {"x": traced.values[x]})
        unchanged = any(value is each for each in traced.values)
        default = value.name if unchanged or x is not None else expression.text
        title = name or (labels[i] if labels and labels[i] not in inputs else default)
        values.append(name_result(value, title, reserved, expression.text))
    return values


def _check_passed(value: Value, traced: Traced, real: "pd.Series[Any]") -> None:
    """Checks that an output of text or dates is one of the inputs, unchanged."""
    sources = [i for i, each in enumerate(traced.values) if each.node is value.node]
    before = as_frame(traced.data).iloc[:, sources[0]] if sources else None
    if before is None or _plain(before) != _plain(real):
        raise ExportError(
            f'its output "{value.name}" is text or dates that it has changed; an expression can '
            "only pass those on, so leave the expression out, and the code will be traced"
        )


def _plain(cells: "pd.Series[Any]") -> list[Any]:
    return [None if missing else cell for cell, missing in zip(cells, cells.isna(), strict=True)]


def _is_numeric(cells: "pd.Series[Any]") -> bool:
    kinds = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")
    return pd.api.types.infer_dtype(cells, skipna=True) in kinds


def _check_against(
    context: Context, values: list[Value], real: Any, subject: str, remedy: str
) -> None:
    ours = context.compute(values)
    close = np.isclose(ours, real, rtol=1e-6, atol=1e-12, equal_nan=True)
    if not close.all():
        row, i = np.argwhere(~close)[0]
        cells = ", ".join(f"{c.name} = {context.cells[c.name][row]!r}" for c in values[i].columns)
        raise ExportError(
            f'{subject} "{values[i].name}" gives {ours[row, i]}, but the function gives '
            f"{real[row, i]}, where {cells}; {remedy}"
        )


def trace_code(
    sandbox: Sandbox, function: Any, traced: Traced, output: Any, **keywords: Any
) -> list[Value]:
    """`output` is what the function really gave."""
    context, frame, labels = sandbox.context, as_frame(output), labels_of(output)
    values = sandbox.run(function, traced, **keywords).values
    if frame.shape != (traced.data.shape[0], len(values)):
        raise ExportError("it adds or drops rows, or gives other columns each time")
    unchanged = {value.node: value for value in traced.values}
    reserved, numeric = {column.name for column in context.columns}, []
    for i, value in enumerate(values):
        if value.node in unchanged:
            values[i] = unchanged[value.node]
            continue
        values[i] = name_result(value, labels[i] if labels else value.name, reserved, value.name)
        if not value.is_text and _is_numeric(frame.iloc[:, i]):
            numeric.append(i)
    if numeric:
        remedy = "it may be random, keep state, or depend on other rows"
        real = as_floats(frame.iloc[:, numeric])
        _check_against(context, [values[i] for i in numeric], real, "the trace of", remedy)
    return values


def apply_declaration(
    context: Context, declaration: Declaration, traced: Traced, output: Any
) -> list[Value]:
    values, frame = _build(context, declaration, traced, output), as_frame(output)
    numeric = [i for i in range(len(values)) if _is_numeric(frame.iloc[:, i])]
    for i in set(range(len(values))) - set(numeric):
        _check_passed(values[i], traced, frame.iloc[:, i])
    if not numeric:
        return values
    # The function may have converted its inputs to one width first.
    candidates = [[values[i] for i in numeric]]
    for float32 in {width for width in widths_of(output) if width is not None}:
        cast = [
            value.cast(float32) if _is_numeric(cells) else value
            for value, (_, cells) in zip(traced.values, as_frame(traced.data).items(), strict=True)
        ]
        others = _build(context, declaration, Traced(traced.data, cast), output)
        candidates.append([others[i] for i in numeric])
    real = as_floats(frame.iloc[:, numeric])
    chosen = context.closest(candidates, real)
    _check_against(context, chosen, real, "the expression for", "correct the expression")
    for i, value in zip(numeric, chosen, strict=True):
        values[i] = value
    return values
