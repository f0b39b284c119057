"""Runs the user's code on a stand-in, and says where it stopped if it cannot be traced.

Many functions, such as pd.cut and np.asarray, give a stand-in no say in what they do. So the code
is run as a copy whose global names lead to proxies, which send such calls to functions.py. Neither
the user's modules nor the libraries are changed.
"""

import builtins
import contextlib
import contextvars
import copy
import datetime
import enum
import functools
import numbers
import sys
import traceback
from collections.abc import Callable, Collection
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from understory.errors import ExportError
from understory.exporting.own_code import functions
from understory.exporting.own_code.columns import (
    READS_THE_CLOCK,
    Untraceable,
    refusals,
    refuse,
    within_apply,
)
from understory.exporting.own_code.stand_in import StandIn
from understory.exporting.own_code.table import RowCount, Table, real, tables_in
from understory.exporting.traced import Context, Traced, as_frame
from understory.libraries import is_a

LIBRARIES = {"numpy", "pandas", "scipy", "sklearn", "polars", "category_encoders", "optbinning"}
PROXIED_CLASSES = (
    pd.DataFrame,
    pd.Series,
    pd.Categorical,
    pd.Timestamp,
    datetime.datetime,
    datetime.date,
    np.datetime64,
)
CLOCKS = ("now", "today", "utcnow")


def _library_of(item: Any) -> str:
    module = (
        item.__globals__.get("__name__")
        if isinstance(item, FunctionType)
        else getattr(item, "__module__", "")
    )
    return str(module).partition(".")[0]


def _is_input_check(item: Any) -> bool:
    """feature-engine's steps are traced like the user's own, but for these."""
    name = getattr(item, "__name__", "")
    return _library_of(item) == "feature_engine" and name in functions.FUNCTIONS


def _is_own_code(item: Any) -> bool:
    is_library = _library_of(item) in LIBRARIES or _library_of(item) in sys.stdlib_module_names
    return isinstance(item, FunctionType) and not is_library and not _is_input_check(item)


def _bare(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_bare, item))
    return item._target if type(item) is _Proxy else item


def _inspected(item: Any) -> Any:
    """What the code should see when it asks what the item is."""
    if isinstance(item, Table) and within_apply.get():
        refuse("branches on the data, by asking what a cell is; use np.where or np.select")
    return real(_bare(item))


def _length(item: Any) -> int:
    if not isinstance(item, StandIn):
        return len(_bare(item))
    if within_apply.get():
        refuse("the length of a cell cannot be traced")
    return RowCount(len(item))


def _has_own_methods(kind: type) -> bool:
    """Whether it is a class of helpers, as against one of values, which a proxy could not play."""
    if issubclass(kind, BaseException | Collection | enum.Enum | numbers.Number):
        return False
    members = (each for base in kind.__mro__ for each in vars(base).items())
    return any(
        (name == "__call__" or not name.startswith("__"))
        and _is_own_code(getattr(each, "__func__", each))
        for name, each in members
    )


class _Proxy:
    """A module, step or library function whose attributes and calls go through the sandbox."""

    __slots__ = ("_sandbox", "_target")

    def __init__(self, sandbox: "Sandbox", target: Any) -> None:
        object.__setattr__(self, "_sandbox", sandbox)
        object.__setattr__(self, "_target", target)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __getattr__(self, name: str) -> Any:
        target = self._target
        if (
            name in CLOCKS and isinstance(target, type) and issubclass(target, datetime.date)
        ) or getattr(target, "__name__", "") == "time":
            refuse(READS_THE_CLOCK)
        if name == "transform" and hasattr(target, "fit") and not isinstance(target, type | super):
            return functools.partial(self._sandbox.run_step, target)
        found = getattr(target, name)
        return found if name == "__dict__" else self._sandbox.wrap(found)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __getitem__(self, key: Any) -> Any:
        if tables := tables_in(key):  # As in np.c_[a, b].
            return tables[0]._rearranged(self._target.__getitem__, key)
        return self._sandbox.wrap(self._target[key])

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._sandbox.call(self._target, *_bare(args), **keywords)


class _Mapping(dict[Any, Any]):
    """A dict of the code's, in which a function given to apply may look its cell up."""

    def get(self, key: Any, default: Any = None) -> Any:
        if not isinstance(key, StandIn):
            return super().get(key, default)
        return key.map(dict(self)).where(key.isin(list(self)), default)


class _Globals(dict[str, Any]):
    def __init__(self, sandbox: "Sandbox", own: dict[str, Any]) -> None:
        super().__init__(
            __builtins__=sandbox.builtins,
            __name__=own.get("__name__"),
            __package__=own.get("__package__"),
        )
        self.sandbox, self.own = sandbox, own

    def __missing__(self, name: str) -> Any:
        return self.sandbox.wrap(self.own[name])


class Sandbox:
    """Runs one function or step on a stand-in. It is a means of tracing, and gives no security."""

    def __init__(self, context: Context, trace_step: Callable[[Any, Traced], Traced]) -> None:
        """`trace_step` traces a fitted step that the code calls."""
        self.context, self.trace_step = context, trace_step
        self.copies: dict[FunctionType, FunctionType] = {}
        self.table: StandIn | None = None
        self.builtins = vars(builtins) | {
            "isinstance": lambda item, kind: isinstance(_inspected(item), _bare(kind)),
            "type": lambda item: type(_inspected(item)),
            "len": _length,
            "super": self._super,
            "print": lambda *args, **keywords: None,
            "__import__": lambda *args: self.wrap(builtins.__import__(*args)),
        }

    def _super(self, *args: Any) -> Any:
        caller = sys._getframe(1)
        args = args or (caller.f_locals["__class__"], caller.f_locals[caller.f_code.co_varnames[0]])
        return _Proxy(self, super(*_bare(args)))

    def _copy(self, function: FunctionType) -> FunctionType:
        if function not in self.copies:
            cells = tuple(CellType() for _ in function.__closure__ or ())
            namespace = _Globals(self, function.__globals__)
            made = FunctionType(
                function.__code__, namespace, None, self.wrap(function.__defaults__), cells
            )
            made.__kwdefaults__, self.copies[function] = function.__kwdefaults__, made
            for cell, own in zip(cells, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # It is empty.
                    cell.cell_contents = self.wrap(own.cell_contents)
        return self.copies[function]

    def wrap(self, item: Any) -> Any:
        """What the copied code sees in place of the item."""
        if type(item) is _Proxy or isinstance(item, Table | pd.DataFrame | pd.Series | np.ufunc):
            return item
        if isinstance(item, MethodType):
            function = item.__func__
            if _library_of(function) == "sklearn":  # It wraps transform, for set_output.
                function = getattr(function, "__wrapped__", function)
            if _is_own_code(function) or _is_input_check(function):
                return MethodType(self.wrap(function), _Proxy(self, item.__self__))
            return item
        if isinstance(item, functools.partial):
            return functools.partial(self.wrap(item.func), *item.args, **item.keywords)
        if type(item) in (dict, list, tuple):
            parts = item.values() if isinstance(item, dict) else item
            if not any(callable(x) or hasattr(x, "fit") or type(x) is tuple for x in parts):
                return _Mapping(item) if isinstance(item, dict) and within_apply.get() else item
            wrapped = map(self.wrap, parts)
            return (
                dict(zip(item, wrapped, strict=True))
                if isinstance(item, dict)
                else type(item)(wrapped)
            )
        if _is_own_code(item):
            if within_apply.get() and item.__code__.co_exceptiontable:
                refuse("branches on the data, by catching what a cell raises; use np.where")
            return self._copy(item)
        if isinstance(item, type):
            return _Proxy(self, item) if item in PROXIED_CLASSES or _has_own_methods(item) else item
        is_function = callable(item) and _library_of(item) in {*LIBRARIES, "feature_engine"}
        is_proxied = (
            is_function
            or isinstance(item, ModuleType)
            or hasattr(item, "transform")
            or item is np.c_
        )
        return _Proxy(self, item) if is_proxied or _has_own_methods(type(item)) else item

    def call(self, function: Any, *args: Any, **keywords: Any) -> Any:
        if _is_own_code(type(function).__call__):
            return self.wrap(function.__call__)(*args, **keywords)
        if isinstance(function, type) and _has_own_methods(function):
            return self.wrap(function(*args, **keywords))
        if tables_in((args, keywords)):
            return functions.call(function, *args, **keywords)
        if args and isinstance(args[0], str) and args[0] in CLOCKS:
            refuse(READS_THE_CLOCK)
        result = function(*args, **keywords)
        assert self.table is not None
        if function is pd.DataFrame and result.shape[1] == 0:  # It is about to be filled.
            return StandIn(
                self.context,
                result.reindex(
                    result.index
                    if len(result)
                    else getattr(self.table._data, "index", range(len(self.table)))
                ),
                [],
            )
        shape = args[0] if args else keywords.get("shape")
        if isinstance(result, np.ndarray) and isinstance(
            np.ravel(np.array(shape, object))[0], RowCount
        ):
            filled = np.zeros_like(result) if function is np.empty else result
            return self.table._rearranged(lambda _: filled, self.table)
        return result

    def run_step(self, step: Any, table: Any) -> Any:
        if not isinstance(table, StandIn):
            return step.transform(table)
        traced = self.trace_step(step, Traced(table._data, [x.value for x in table._operands()]))
        return table._result(traced.data, traced.values, table)

    def _where(self, error: BaseException) -> str:
        codes = {code for each in self.copies for code in _codes_in(each.__code__)}
        frames = [
            each for each in traceback.walk_tb(error.__traceback__) if each[0].f_code in codes
        ]
        if not frames:
            return ""
        [place] = traceback.StackSummary.extract(frames[-1:])
        return f"{place.filename}, line {place.lineno}" + (
            f", `{place.line}`: " if place.line else ": "
        )

    def run(self, function: Any, traced: Traced, **keywords: Any) -> Traced:
        """Calls a function, or a step's method, on a stand-in for the data."""
        if is_a(traced.data, "polars", "DataFrame"):
            raise ExportError("code for Polars cannot be traced")
        return contextvars.copy_context().run(self._run, function, traced, keywords)

    def _run(self, function: Any, traced: Traced, keywords: dict[str, Any]) -> Traced:
        self.table = StandIn(self.context, traced.data, traced.values)
        refusals.set([])
        within_apply.set(False)
        try:
            result = self.wrap(function)(copy.copy(self.table), **self.wrap(keywords))
            for swallowed in refusals.get():
                raise swallowed
            if not isinstance(result, StandIn) or result._mask is not None:
                refuse("its result is not made row by row from its input")
            values = [x.value for x in result._operands()]
        except (Untraceable, Exception) as error:
            is_ours = isinstance(error, Untraceable | ExportError)
            cause = error if is_ours else f"it cannot be traced ({type(error).__name__}: {error})"
            raise ExportError(f"{self._where(error) or _start_of(function)}{cause}") from None
        return Traced(as_frame(result._data), values)


def _codes_in(code: Any) -> list[Any]:
    inner = [each for each in code.co_consts if isinstance(each, type(code))]
    return [code, *(each for nested in inner for each in _codes_in(nested))]


def _start_of(function: Any) -> str:
    function = getattr(function, "__func__", function)
    function = getattr(function, "__wrapped__", function)
    code = function.__code__ if _is_own_code(function) else None
    return f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""
