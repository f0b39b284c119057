"""What pandas does to a column of categories or text. Tables are filled in by pandas itself."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting import cleaning
from understory.exporting.encoders import unseen_among
from understory.exporting.expressions import FUNCTIONS
from understory.exporting.graph import (
    Choice,
    Cleaned,
    Imputation,
    Lookup,
    Node,
    Spelt,
    Value,
    is_missing,
    is_number,
    same,
)
from understory.exporting.own_code.columns import Operand, refuse
from understory.exporting.own_code.dates import as_date, seconds_of
from understory.exporting.own_code.numbers import truth
from understory.exporting.refusals import attempt
from understory.exporting.sample import cells_in

# An operation on a Series, whose result for each cell depends on that cell alone.
Function = Callable[[Any], Any]


def _run(function: Function, cells: Iterable[Any], dtype: Any) -> list[Any]:
    results = cells_in(pd.Series(function(pd.Series(list(cells), dtype=dtype))).to_frame())[:, 0]
    return [math.nan if pd.isna(each) else seconds_of(each) for each in results]


def _for_missing(function: Function, x: Operand) -> Any:
    dtype = x.dtype if x.dtype.kind in "OMm" else np.float64
    [result] = attempt(lambda cells: _run(function, cells, dtype), [x.value.null]) or [math.nan]
    return result


def is_listed(value: Value) -> bool:
    """Whether all that it can hold is known, as it is for the result of pd.cut or of map."""
    return isinstance(value.node.operation, Lookup)


def relabel(function: Function, x: Operand) -> Value:
    """Applies any such function to a value that is listed."""
    table = x.value.node.operation
    assert isinstance(table, Lookup)
    held = [*table.entries.values(), table.otherwise, table.missing]
    cells = [each for each in dict.fromkeys(held) if not pd.isna(each)]
    results = dict(zip(cells, _run(function, cells, x.dtype), strict=True))
    beside_gap = attempt(lambda each: _run(function, each, x.dtype), [*cells, None])
    if beside_gap is not None and not all(map(same, beside_gap, results.values())):
        x.check(x.value.look_up(Lookup({}, 0, math.nan)))  # pandas then spells "(1, 2]" as floats.
    return x.value.look_up(Lookup(results, math.nan, _for_missing(function, x)))


def _results_for(function: Function, keys: Iterable[Any], x: Operand) -> dict[Any, Any]:
    """Runs the function on those keys that the column could hold, and as it would hold them."""
    keys = [key for key in dict.fromkeys(keys) if not pd.isna(key)]
    if x.dtype.kind in "Mm":
        cells = [attempt(lambda key: pd.Series([key], dtype=x.dtype)[0], key) for key in keys]
        keys = [cell for cell in cells if cell is not None]
        return dict(zip(map(seconds_of, keys), _run(function, keys, x.dtype), strict=True))
    keys = [key for key in keys if is_number(key) != x.value.is_text]
    if x.dtype == np.float32:
        keys = np.array(keys, np.float32).tolist()
    dtype = np.float32 if x.dtype == np.float32 else object
    return dict(zip(keys, _run(function, keys, dtype), strict=True)) if keys else {}


def tabulated(function: Function, keys: Iterable[Any], x: Operand) -> Value:
    """Applies a function that treats all but the keys alike, as map and isin do."""
    if is_listed(x.value) and x.dtype.kind not in "Mm":
        return relabel(function, x)
    results = _results_for(function, keys, x)
    if x.value.is_text:
        others = [first := unseen_among(["", *results]), unseen_among([*results, first])]
    else:  # No one lists these, whether as numbers or as dates.
        others = [-7.3125e10, -7.4375e10]
    otherwise, again = _run(function, others, x.dtype if x.dtype.kind in "Mm" else object)
    if not same(otherwise, again):
        refuse("gives each unlisted category a result of its own")
    return x.value.look_up(Lookup(results, otherwise, _for_missing(function, x)))


def _constants_in(value: Any) -> list[Any]:
    """What a Value that is text may hold besides its column's own texts."""
    if not isinstance(value, Value):
        return [value]
    operation, source = value.node.operation, value.node.source
    if isinstance(operation, Lookup):
        return [*operation.entries.values(), operation.otherwise, operation.missing]
    if isinstance(operation, Choice):
        return [*_constants_in(operation.chosen), *_constants_in(operation.other)]
    if isinstance(operation, Imputation) and isinstance(source, Node):
        return [operation.new, *_constants_in(replace(value, node=source))]
    return []


def _as_numbers(value: Value, x: Operand) -> Value:
    """Reads text as numbers. Where some was replaced first, text that is new is rejected."""
    if not isinstance(value.node.source, Node):
        return value.combine("add", 0)  # The server then reads the column as numbers.
    cells = [*_constants_in(value), *(text for column in value.columns for text in column.seen)]
    numbers = {cell: attempt(float, cell) for cell in cells if not pd.isna(cell)}
    numbers = {cell: number for cell, number in numbers.items() if number is not None}
    x.check(value.look_up(Lookup(dict.fromkeys(numbers, 0), math.nan, 0)))
    return value.look_up(Lookup(numbers, math.nan, math.nan))


def replaced(function: Function, keys: Iterable[Any], x: Operand, result: Any = None) -> Value:
    """Applies a function that changes nothing but the keys and missing values, as replace does."""
    if is_listed(x.value) and x.dtype.kind not in "Mm":
        return relabel(function, x)
    value, results = x.value, _results_for(function, keys, x)
    changes = {key: each for key, each in results.items() if not same(key, each)}
    missing = _for_missing(function, x)
    if not changes:
        return value if pd.isna(missing) else value.impute(None, missing)
    is_changed = value.look_up(Lookup(dict.fromkeys(changes, 1), 0, 1))
    value = is_changed.choose(value.look_up(Lookup(changes, math.nan, missing)), value)
    leaves_no_text = value.is_text and result.notna().any() and all(map(is_number, result.dropna()))
    return _as_numbers(value, x) if leaves_no_text else value


def filled(value: Value, filler: Any) -> Value:
    if not isinstance(filler, Value):
        return value if pd.isna(filler) else value.impute(None, filler)
    return is_missing(value).choose(filler, value)


def cleaned(method: str, dtype: Any, value: Any) -> Any:
    """Applies one of cleaning.METHODS to a Value that is text, or to a constant."""
    step = ((method, dtype if isinstance(dtype, pd.StringDtype) else object),)
    if not isinstance(value, Value):
        return cleaning.run(step, [value])[0] if isinstance(value, str) else math.nan
    operation, source = value.node.operation, value.node.source
    if not isinstance(source, Node):
        return value.after(Cleaned(step))
    before = replace(value, node=source)
    if isinstance(operation, Cleaned):
        return before.after(Cleaned(operation.cleaning + step))
    if isinstance(operation, Lookup):
        return before.after(operation.relabel(lambda cell: cleaned(method, dtype, cell)))
    if isinstance(operation, Choice):
        sides = (cleaned(method, dtype, each) for each in (operation.chosen, operation.other))
        return before.after(Choice(*sides))
    if isinstance(operation, Imputation) and operation.old is None:
        return cleaned(method, dtype, before).impute(None, cleaned(method, dtype, operation.new))
    refuse("changes text that was replaced or made from numbers; clean it first")


def _spelt(function: Function, x: Operand) -> Value:
    def number_of(text: Any) -> Any:
        if x.dtype.kind == "b":
            return {"True": True, "False": False}.get(text)
        number = attempt(float if x.dtype.kind == "f" else int, text)
        spelling = attempt(lambda cells: _run(function, cells, x.dtype), [number])
        return number if spelling == [text] and not pd.isna(number) else None

    if isinstance(x.dtype, np.dtype) and x.dtype.kind in "biu":
        x.check(x.value)  # One missing value would make all of them floats, spelt as "7.0".
    elif x.dtype.kind == "f":  # The server cannot tell "-0.0" from "0.0".
        x.check(FUNCTIONS["reciprocal"](x.value).look_up(Lookup({-math.inf: math.nan}, 0, 0)))
    return filled(x.value.after(Spelt(number_of)), _for_missing(function, x))


def within_range(value: Value, dtype: Any, x: Operand, grows: bool = True) -> Value:
    """Rejects rows on which an integer would wrap around. A wide one does only if it `grows`."""
    if (
        isinstance(dtype, np.dtype)
        and dtype.kind in "iu"
        and (grows or dtype.kind == "u" or dtype.itemsize < 4)
    ):
        bins = value.then(bin={"edges": [np.iinfo(dtype).min, np.iinfo(dtype).max + 1]})
        x.check(bins.look_up(Lookup({1: 0}, math.nan, 0)))
    return value


def converted(function: Function, x: Operand, result: "pd.Series[Any]") -> Value:
    """Applies astype or its like, which gave `result` on the sample."""
    value, dtype = x.value, result.dtype
    if dtype.kind in "mM" or x.dtype.kind in "mM":
        if dtype.kind == "M" and value.is_text:
            return as_date(value)
        return value if dtype == x.dtype else refuse("converts dates; use .dt, or subtract them")
    if dtype == np.float16:
        refuse("the server has no float16; use float32")
    gives_text = pd.api.types.infer_dtype(result, skipna=True) == "string"
    if is_listed(value) and (value.is_text or gives_text):
        value = relabel(function, x)
    elif value.is_text and dtype.kind != "O":
        value = _as_numbers(value, x)
    elif value.is_text:
        return filled(value, _for_missing(function, x))
    elif gives_text:
        return _spelt(function, x)
    if dtype.kind == "b":
        return value if x.dtype.kind == "b" else truth(value)
    if dtype.kind in "iu" and x.dtype.kind != "b":
        if isinstance(dtype, np.dtype):
            x.check(value)
        return within_range(FUNCTIONS["trunc"](value), dtype, x, dtype != np.int64)
    return value
