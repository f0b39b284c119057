"""Parses export's expressions=, such as "debt / income", and builds graph Values from them."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.evaluate import DATE_PARTS, parse_dates
from understory.exporting.graph import Column, Node, Value, combine, is_missing
from understory.v1.preprocessing_pb2 import Step

OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
SECONDS_A_DAY = 86400


def _applying(function: int) -> Callable[[Value], Value]:
    return lambda x: x.then(apply=function)


def _bound(bound: float | None) -> float | None:
    return None if bound is None or math.isinf(bound) else float(bound)


def _clip(x: Value, low: float | None, high: float | None) -> Value:
    bounds = {"min": _bound(low), "max": _bound(high)}
    return x if bounds == {"min": None, "max": None} else x.then(clip=bounds)


# Each function takes a Value and then constants. Names follow NumPy where it has the function.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    name.removeprefix("FUNCTION_").lower(): _applying(function)
    for name, function in Step.Function.items()
    if function
} | {
    "negative": lambda x: x.combine("multiply", -1),
    "reciprocal": lambda x: x.combine("divide", 1, reverse=True),
    "isnan": is_missing,
    "clip": _clip,
    "minimum": lambda x, high: _clip(x, None, high),
    "maximum": lambda x, low: _clip(x, low, None),
    "fill": lambda x, filler: x.impute(None, float(filler)),
    "missing_if": lambda x, mark: x.then(mark_missing={"value": mark}),
    "seconds": lambda x: x,
    "days": lambda x: x.combine("divide", SECONDS_A_DAY).then(apply=Step.FUNCTION_FLOOR),
}


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self._quoted = dict(enumerate(re.findall(r"`([^`]*)`", text)))
        numbers = iter(self._quoted)
        source = re.sub(r"`[^`]*`", lambda _: f"_quoted_{next(numbers)}", text)
        try:
            self._tree = ast.parse(source.strip(), mode="eval").body
        except SyntaxError as error:
            raise self._error(f"it cannot be read: {error.msg}") from None

    def _error(self, cause: str) -> ExportError:
        return ExportError(f'the expression "{self.text}": {cause}')

    def mentions(self, name: str) -> bool:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(self._tree))

    def build(self, inputs: Mapping[str, Value]) -> Value:
        value = self._build(self._tree, inputs, dates=False)
        if not isinstance(value, Value):
            raise self._error("it uses no column")
        return value

    def _build(self, node: ast.expr, inputs: Mapping[str, Value], dates: bool) -> Any:
        """Returns a Value, a number or None. With `dates`, columns and text are read as dates."""
        match node:
            case ast.Constant(value=int() | float() | None as constant):
                return constant
            case ast.Constant(value=str() as date) if dates:
                place = f'the expression "{self.text}"'
                return float(parse_dates(place, np.array([date], object))[0])
            case ast.Name(id=name):
                return self._input(name, inputs, dates)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._combine("multiply", self._build(operand, inputs, dates), -1)
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2 | 0.5 as power)):
                return self._call("square" if power == 2 else "sqrt", [left], inputs)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                sides = [self._build(side, inputs, dates) for side in (left, right)]
                return self._combine(OPERATORS[type(op)], *sides)
            case ast.Call(
                func=ast.Name(id=name) | ast.Attribute(ast.Name("np"), name), keywords=[]
            ):
                return self._call(name, node.args, inputs)
        raise self._error(
            f'"{ast.unparse(node)}" is not supported; use + - * /, ** 2, and {", ".join(FUNCTIONS)}'
        )

    def _input(self, name: str, inputs: Mapping[str, Value], dates: bool) -> Value:
        if name.startswith("_quoted_"):
            name = self._quoted[int(name.removeprefix("_quoted_"))]
        if name not in inputs:
            raise self._error(f'"{name}" is not among its inputs: {", ".join(list(inputs)[:20])}')
        value = inputs[name]
        if dates:
            source: Node | Column = value.node.source
            if not isinstance(source, Column) or getattr(source.dtype, "kind", "O") in "biuf":
                raise self._error(f'"{name}" is not a raw column of timestamps or ISO 8601 text')
            source.date = True
        return value

    def _combine(self, kind: str, left: Any, right: Any) -> Any:
        if left is None or right is None:
            raise self._error("None is only for a bound of clip")
        if isinstance(left, Value) or isinstance(right, Value):
            return combine(kind, left, right)
        return float(getattr(np, kind)(left, right))

    def _call(self, name: str, nodes: list[ast.expr], inputs: Mapping[str, Value]) -> Value:
        if name not in FUNCTIONS:
            raise self._error(f'there is no function "{name}"; there are {", ".join(FUNCTIONS)}')
        is_duration = name in ("days", "seconds")
        dates = is_duration or name in DATE_PARTS
        if is_duration and not (nodes and isinstance(getattr(nodes[0], "op", None), ast.Sub)):
            raise self._error(f"{name} takes a difference of dates, as in {name}(closed - opened)")
        arguments = [self._build(node, inputs, dates) for node in nodes]
        wanted = FUNCTIONS[name].__code__.co_argcount
        are_values = [isinstance(argument, Value) for argument in arguments]
        if are_values != [True] + [False] * (wanted - 1) or (None in arguments and name != "clip"):
            raise self._error(f"{name} takes a column's value and {wanted - 1} constant numbers")
        return FUNCTIONS[name](*arguments)


def name_result(value: Value, name: str, reserved: set[str], text: str) -> Value:
    """Names an expression's result. One that newly combines columns becomes a contributor too."""
    if len(value.columns) > 1 and not value.contributor:
        # If it took a column's name, that column would silently receive its contribution.
        value = replace(value, contributor=text if name in reserved else name)
    return value.named(name)
