"""Rules for Table._cell_by_cell. Each takes a column of the real result, and then the operands."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting.graph import Lookup, Value, is_missing
from understory.exporting.own_code import categories, numbers
from understory.exporting.own_code.columns import Operand, refuse, within_apply

Rule = Callable[..., Value]
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "greater": ">"}
LONGEST_NAME = 80
GROWING = ("multiply", "power", "square")


def plain(operand: Any) -> Any:
    """A Value, or a constant with NaN for missing."""
    if isinstance(operand, Operand):
        return operand.value
    return np.nan if pd.isna(operand) else operand


def _in_one_width(result: Any, operands: tuple[Any, ...]) -> list[Any]:
    """Casts the operands to the width in which NumPy combines them."""
    dtype = result.dtype
    if dtype.kind == "b":
        types = [getattr(each, "dtype", each) for each in operands]
        types = [getattr(each, "numpy_dtype", each) for each in types]
        if any(isinstance(each, np.dtype) and each == np.float32 for each in types):
            dtype = np.result_type(*types)
    float32 = dtype.kind == "f" and dtype.itemsize < 8
    return [x.value.cast(float32) if isinstance(x, Operand) else plain(x) for x in operands]


def _of_text(name: str, function: Any, operands: tuple[Any, ...]) -> Value:
    column, *others = sorted(operands, key=lambda each: not isinstance(each, Operand))
    is_one = not any(isinstance(each, Operand) for each in others)
    if not is_one or not (name in ("equal", "not_equal") or categories.is_listed(column.value)):
        refuse("computes with text, or compares two columns of it; encode the text first")

    def run(cells: Any) -> Any:
        return function(*(cells if each is column else each for each in operands))

    return categories.tabulated(run, others, column)


def _described(name: str, value: Value, operands: list[Any]) -> Value:
    """Names a value that combines columns, in case it gets no label."""
    if sum(isinstance(each, Value) for each in operands) < 2:
        return value
    names = [getattr(each, "name", str(each)) for each in operands]
    if name in SIGNS:
        text = f" {SIGNS[name]} ".join(f"({each})" if " " in each else each for each in names)
    else:
        text = f"{name}({', '.join(names)})"
    columns = ", ".join(sorted(column.name for column in value.columns))
    return value.named(text if len(text) <= LONGEST_NAME else f"from {columns}"[:LONGEST_NAME])


def _with_unknowns(name: str, value: Value, operands: list[Any]) -> Value:
    """pandas' nullable logic: pd.NA gives pd.NA, unless the other operand settles the result."""
    deciding = {"logical_and": 0, "logical_or": 1}.get(name)
    columns = [x for x in operands if isinstance(x, Value)]
    for x in columns:
        value = value.combine("only_if", numbers.negate(is_missing(x)))
    if deciding is not None:
        for x in columns:
            value = x.combine("equal", float(deciding)).choose(deciding, value)
    return value


def arithmetic(name: str, function: Any, is_array: bool = False) -> Rule:
    """`name` is NumPy's for the function, which is an operator or a ufunc."""

    def rule(result: Any, *operands: Any) -> Value:
        columns = [each for each in operands if isinstance(each, Operand)]
        if any(
            isinstance(x, str) or (isinstance(x, Operand) and x.value.is_text) for x in operands
        ):
            return _of_text(name, function, operands)
        if name in numbers.SMOOTH.split():
            return numbers.smooth(function, columns[0], result.dtype == np.float32)
        known = numbers.LOGIC.get(name, name) if result.dtype.kind == "b" else name
        if known not in numbers.RULES:
            refuse(f"the server has no {name}")
        if name == "add" and result.dtype.kind == "b" and within_apply.get():
            refuse(
                "adds booleans, which Python counts and NumPy does not; add whole columns as int"
            )
        values = _in_one_width(result, operands)
        value = numbers.RULES[known](*values)
        if isinstance(result.dtype, pd.BooleanDtype):
            value = _with_unknowns(known, value, values)
        divides = name in ("floor_divide", "remainder") and isinstance(values[1], Value)
        if divides and result.dtype.kind in "iu" and is_array:
            # Dividing by zero gives 0, unless another row's cell makes the whole array floats.
            columns[0].check(values[1].look_up(Lookup({0: np.nan}, 0, 0)))
        value = categories.within_range(value, result.dtype, columns[0], name in GROWING)
        return _described(name, value, values)

    return rule


def choice(result: Any, *operands: Any) -> Value:
    """Takes conditions and their choices in turn, and last a default, as np.select does."""
    parts = list(map(plain, operands))
    if pd.api.types.infer_dtype(result) == "string":  # Some versions spell np.select's default 0.
        parts[-1] = str(parts[-1]) if isinstance(parts[-1], int) else parts[-1]
    nullable = {
        x.value.node for x in operands if isinstance(getattr(x, "dtype", 0), pd.BooleanDtype)
    }
    value, *rest = reversed(parts)
    for chosen, condition in zip(rest[::2], rest[1::2], strict=True):
        if isinstance(condition, Value):
            # pandas takes a missing condition as false, and NumPy takes any number but 0 as true.
            holds = numbers.truth(
                condition.impute(None, 0) if condition.node in nullable else condition
            )
            picked = holds.choose(chosen, value)
            value = _described("where", picked, [condition, chosen, value])
        elif condition:
            value = chosen
    if not isinstance(value, Value):
        return next(x for x in operands if isinstance(x, Operand)).value.constant(value)
    return value


def clip(result: Any, x: Operand, *bounds: Any) -> Value:
    return numbers.clip(*_in_one_width(result, (x, *bounds)))


def clip_by_columns(result: Any, *operands: Any) -> Value:
    """To pandas a missing bound is none, and each bound is compared with the value as it was."""
    x, low, high = _in_one_width(result, operands)
    raised = x.combine("less", low).choose(low, x)
    return _described(
        "clip", x.combine("less", high, reverse=True).choose(high, raised), [x, low, high]
    )


def fill(result: Any, x: Operand, filler: Any) -> Value:
    value = categories.filled(x.value, plain(filler))
    return _described("fillna", value, [x.value, plain(filler)])
