"""What NumPy's functions do to a column of numbers, under NumPy's names."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting.bisection import LADDER, around, edges_of
from understory.exporting.evaluate import BINARY
from understory.exporting.expressions import FUNCTIONS
from understory.exporting.graph import Curve, Lookup, Value, combine, is_missing
from understory.exporting.own_code.columns import Operand
from understory.exporting.sample import cells_in
from understory.exporting.thresholds import stairs_through

# The server lacks these, but they are monotone on each side of zero.
SMOOTH = "cbrt tanh sinh cosh arcsin arccos arctan arcsinh arccosh arctanh exp2 expit logit ndtr"


def negate(flag: Value) -> Value:
    return flag.look_up(Lookup({0: 1}, 0, 0))


def truth(x: Any) -> Any:
    """1 unless it is zero. So a missing value is true, as in NumPy."""
    return x.look_up(Lookup({0: 0}, 1, 1)) if isinstance(x, Value) else float(bool(x))


def _power(x: Any, exponent: Any) -> Value:
    exact = {2: "square", 0.5: "sqrt", -1: "reciprocal"}.get(exponent)
    return FUNCTIONS[exact](x) if exact else combine("power", x, exponent)


def _skipping_missing(kind: str, a: Any, b: Any) -> Value:
    return combine(kind, a, b).combine("or_else", a).combine("or_else", b)


def rounded(x: Value, decimals: int = 0) -> Value:
    if decimals == 0:
        return FUNCTIONS["rint"](x)
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    scale = 10.0 ** abs(decimals)
    return FUNCTIONS["rint"](x.combine(there, scale)).combine(back, scale)


def clip(x: Value, low: Any, high: Any) -> Value:
    for kind, bound in (("maximum", low), ("minimum", high)):
        if isinstance(bound, Value) or not pd.isna(bound):
            x = x.combine(kind, bound)
    return x


RULES: dict[str, Callable[..., Value]] = {
    **FUNCTIONS,
    **{kind: functools.partial(combine, kind) for kind in BINARY},
    "power": _power,
    "greater": lambda a, b: combine("less", b, a),
    "greater_equal": lambda a, b: combine("less_equal", b, a),
    "not_equal": lambda a, b: negate(combine("equal", a, b)),
    "fmin": functools.partial(_skipping_missing, "minimum"),
    "fmax": functools.partial(_skipping_missing, "maximum"),
    "logical_and": lambda a, b: combine("minimum", truth(a), truth(b)),
    "logical_or": lambda a, b: combine("maximum", truth(a), truth(b)),
    "logical_xor": lambda a, b: negate(combine("equal", truth(a), truth(b))),
    "logical_not": negate,
    "positive": lambda x: x,
    "absolute": FUNCTIONS["abs"],
    "fabs": FUNCTIONS["abs"],
    "ceil": lambda x: FUNCTIONS["negative"](FUNCTIONS["floor"](FUNCTIONS["negative"](x))),
    "sign": lambda x: x.then(bin={"edges": [0, math.ulp(0)]}).combine("subtract", 1),
    "isinf": lambda x: x.look_up(Lookup({math.inf: 1, -math.inf: 1}, 0, 0)),
    "isfinite": lambda x: x.look_up(Lookup({math.inf: 0, -math.inf: 0}, 1, 0)),
    "deg2rad": lambda x: x.combine("multiply", math.pi / 180),
    "radians": lambda x: x.combine("multiply", math.pi / 180),
}
# What these mean for booleans. On integers they work on bits, which the server cannot.
LOGIC = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
    "add": "logical_or",
}


def smooth(function: Any, x: Operand, float32: bool) -> Value:
    """Applies one of the SMOOTH functions."""

    def run(numbers: Mapping[int, Any]) -> Mapping[int, Any]:
        with np.errstate(all="ignore"):
            return {0: function(numbers[0].astype(np.float32 if float32 else float)).astype(float)}

    cells = x.context.compute([x.value])[:, 0]
    seen = np.unique([0, *cells[~np.isnan(cells)]])
    points = np.array([*LADDER, *around([-1, 0, 1])])
    curve = Curve(run, 0, points, stairs_through(seen, run({0: seen})[0]), x.context.place)
    return x.value.cast(False).after(curve)


def in_bins(function: Callable[[Any], Any], ends: Sequence[float], x: Value) -> Value:
    """Applies a function, such as pd.cut, that is constant between the ends of some bins."""

    def run(numbers: Any) -> Any:
        cells = np.array(numbers, np.float32 if x.node.float32 else np.float64)
        return cells_in(pd.Series(function(cells)).to_frame())[:, 0]

    with np.errstate(all="ignore"):
        edges = edges_of(lambda numbers: pd.factorize(run(numbers))[0], [*LADDER, *around(ends)])
        *results, missing = (
            math.nan if x is None else x for x in run([-math.inf, *edges, math.nan])
        )
    bins = x.cast(False).then(bin={"edges": edges})
    return bins.look_up(Lookup(dict(enumerate(results)), math.nan, missing))


def across(name: str, values: Sequence[Value], skips_missing: bool, ddof: int = 0) -> Value:
    """Reduces each row's values, as a method such as sum does with axis=1."""
    if name == "count":
        return across("sum", [negate(is_missing(x)) for x in values], False)
    if name == "mean":
        count = across("count", values, False) if skips_missing else len(values)
        return across("sum", values, skips_missing).combine("divide", count)
    if name in ("var", "std"):
        mean = across("mean", values, skips_missing)
        total = across(
            "sum", [FUNCTIONS["square"](x.combine("subtract", mean)) for x in values], skips_missing
        )
        count = across("count", values, False).combine("subtract", ddof).then(clip={"min": 0})
        variance = total.combine("divide", count)
        return variance if name == "var" else FUNCTIONS["sqrt"](variance)
    kind, neutral = REDUCTIONS[name]
    if skips_missing and neutral is None:
        kind = f"f{name}"
    elif skips_missing:
        values = [x.impute(None, neutral) for x in values]
    return functools.reduce(RULES[kind], map(truth, values) if "logical" in kind else values)


# Each one's operation, and what a missing value that is skipped counts as.
REDUCTIONS = {
    "sum": ("add", 0),
    "prod": ("multiply", 1),
    "min": ("minimum", None),
    "max": ("maximum", None),
    "any": ("logical_or", 0),
    "all": ("logical_and", 1),
}
