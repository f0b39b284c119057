"""A stand-in for a DataFrame, a Series or an array: the methods that traced code may call."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from understory.exporting import cleaning
from understory.exporting.graph import is_missing
from understory.exporting.own_code import categories, dates, numbers, rules
from understory.exporting.own_code.accessors import Accessor
from understory.exporting.own_code.columns import OTHER_ROWS, Operand, refuse, within_apply
from understory.exporting.own_code.indexing import Indexer
from understory.exporting.own_code.table import RowCount, Table, real, tables_in
from understory.exporting.sample import is_sparse

# Python's operators, with NumPy's names for them.
OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"floordiv": "floor_divide", "mod": "remainder", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
}
METHODS = (
    OPERATORS | {"div": "divide"} | {name: name for name in ("subtract", "multiply", "divide")}
)
FACTS = "columns dtype dtypes empty index keys name ndim"  # They do not depend on any cell.
REARRANGING = (
    "add_prefix add_suffix copy drop filter flatten infer_objects join ravel reindex rename "
    "reset_index reshape set_axis squeeze to_frame"
)
OF_OTHER_ROWS = (
    "bfill corr cummax cummin cumprod cumsum describe diff drop_duplicates dropna duplicated ewm "
    "expanding factorize ffill groupby head interpolate median merge mode nunique pct_change "
    "quantile rank rolling sample shift sort_index sort_values std tail unique value_counts var"
)
ACROSS = (*numbers.REDUCTIONS, "mean", "count", "var", "std")


def _in_place(method: Callable[..., Any]) -> Callable[..., Any]:
    def either(self: "StandIn", *args: Any, inplace: bool = False, **keywords: Any) -> Any:
        result = method(self, *args, **keywords)
        return self._become(result) if inplace else result

    return either


def _flattened(item: Any) -> list[Any]:
    if isinstance(item, Mapping | pd.Series):
        return [*item.keys(), *_flattened([each for _, each in item.items()])]
    return (
        [x for each in item for x in _flattened(each)]
        if pd.api.types.is_list_like(item)
        else [item]
    )


class StandIn(Table):
    __slots__ = ()
    __array_priority__ = __pandas_priority__ = 10_000

    def _each(self, function: Callable[[Any], Any], rule: Callable[[Operand], Any]) -> "StandIn":
        return self._cell_by_cell(function(self._data), lambda _, x: rule(x), self)

    def _by_column(self, function: Callable[[Any], Any], rule: Callable[..., Any]) -> "StandIn":
        """`rule` gets the function as it acts on one column, that column, and its real result."""

        def one(result: Any, x: Operand) -> Any:
            def on_series(cells: Any) -> Any:
                if not isinstance(self._data, pd.DataFrame):
                    return function(
                        cells if isinstance(self._data, pd.Series) else cells.to_numpy()
                    )
                whole = self._data.iloc[[0] * len(cells)].reset_index(drop=True)
                whole[result.name] = cells
                return function(whole)[result.name]

            return rule(on_series, x, result)

        return self._cell_by_cell(function(self._data), one, self)

    # What would need the cells themselves.

    def __bool__(self) -> NoReturn:
        refuse("branches on the data; use np.where or np.select")

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        refuse("hands the data to a function that cannot be traced")

    def __float__(self) -> NoReturn:
        refuse("needs a plain number; use NumPy's functions on the whole column")

    __int__ = __index__ = __float__

    def __hash__(self) -> NoReturn:
        refuse("looks a cell up in Python; use the column's map or isin")

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self._data, pd.DataFrame):
            refuse("loops over the rows; work on whole columns")
        return iter(self._data)

    def __len__(self) -> int:
        if self._mask is not None:
            refuse(f"counting the rows that a condition picks {OTHER_ROWS}")
        return int(self._data.shape[0])

    def __round__(self, decimals: int = 0) -> "StandIn":
        if decimals and within_apply.get():
            refuse("Python's round differs from NumPy's at some halves; use the column's round")
        return self.round(decimals)

    def __str__(self) -> str:
        if within_apply.get():
            refuse("formats a cell as text; use astype(str)")
        return "(a stand-in that export is tracing)"

    def __deepcopy__(self, memo: Any = None) -> "StandIn":
        return self._result(copy.deepcopy(self._data), [x.value for x in self._operands()], self)

    __copy__ = __deepcopy__

    def __getattr__(self, name: str) -> Any:
        data = self._data
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(data, name):  # It may stand for one cell, or for a pd.Categorical.
            if name in cleaning.METHODS:
                return getattr(self.astype(object).str, name)
            if name.replace("_", "") in dates.PARTS | dates.OF_DURATIONS or name == "codes":
                return getattr(self.cat if name == "codes" else self.dt, name)
            raise AttributeError(name)
        if name in ("str", "dt", "cat") and isinstance(data, pd.Series):
            return Accessor(self, name)
        if name in ("index", "empty") and self._mask is not None:
            refuse(f"the {name} of some rows {OTHER_ROWS}; give .loc the condition itself")
        if name in FACTS.split():
            return getattr(data, name)
        if name in REARRANGING.split():
            return functools.partial(_in_place(StandIn._call), self, name)
        if name in ACROSS or name == "median":
            return functools.partial(self._across, name)
        if name in METHODS or name.removeprefix("r") in METHODS:
            return functools.partial(self._operate, name)
        if name in getattr(data, "columns", ()) and not hasattr(type(data), name):
            return self[name]
        cause = (
            f"{name} {OTHER_ROWS}" if name in OF_OTHER_ROWS.split() else f"{name} cannot be traced"
        )
        return (
            (lambda *args, **keywords: refuse(cause))
            if callable(getattr(data, name))
            else refuse(cause)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif name in ("columns", "name", "index"):
            self._data = copy.copy(self._data)
            setattr(self._data, name, value)
        else:
            self[name] = value

    # Selecting and assigning.

    @property
    def shape(self) -> tuple[int, ...]:
        return (RowCount(len(self)), *self._data.shape[1:])

    @property
    def loc(self) -> Indexer:
        return Indexer(self, "loc")

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, "iloc")

    @property
    def values(self) -> "StandIn":
        return self.to_numpy()

    def _call(self, name: str, *args: Any, **keywords: Any) -> Any:
        return self._rearranged(
            lambda own, *a, **k: getattr(own, name)(*a, **k), self, *args, **keywords
        )

    def to_numpy(self, dtype: Any = None, copy: bool = False, **keywords: Any) -> "StandIn":
        if is_sparse(self._data):
            return self.toarray()
        table = self.fillna(keywords.pop("na_value")) if keywords else self
        array: StandIn = table._rearranged(np.array if copy else np.asarray, table)
        return array if dtype is None else array.astype(dtype)

    @property
    def toarray(self) -> Callable[[], "StandIn"]:
        dense = self._data.toarray  # Only a sparse matrix has it.
        return lambda: self._result(dense(), self._values, self)

    todense = toarray

    def select_dtypes(self, *args: Any, **keywords: Any) -> Any:
        return self[self._data.select_dtypes(*args, **keywords).columns]

    def items(self) -> Iterator[tuple[Any, "StandIn"]]:
        return ((label, self[label]) for label in self)

    def get(self, label: Any, default: Any = None) -> Any:
        return self[label] if label in self else default  # noqa: SIM401

    def __getitem__(self, key: Any) -> Any:
        return Indexer(self, None)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        Indexer(self, None)[key] = value

    def __delitem__(self, label: Any) -> None:
        self.drop(columns=label, inplace=True)

    def pop(self, label: Any) -> Any:
        column = self[label]
        del self[label]
        return column

    def insert(self, loc: int, column: Any, value: Any) -> None:
        labels = self.columns.insert(loc, column)
        self[column] = value
        self._become(self[labels])

    def assign(self, **columns: Any) -> "StandIn":
        table = copy.copy(self)
        for label, column in columns.items():
            table[label] = column(table) if callable(column) else column
        return table

    def pipe(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        return function(self, *args, **keywords)

    def apply(self, function: Any, axis: Any = 0, args: Any = (), **keywords: Any) -> Any:
        """A function of one cell or one row is given whole columns, which is the same to it."""
        if isinstance(self._data, pd.DataFrame) and axis not in (1, "columns"):
            results = {label: function(column, *args, **keywords) for label, column in self.items()}
            return (
                self._rearranged(pd.DataFrame, results)
                if tables_in(results)
                else pd.Series(results)
            )
        if isinstance(function, str):
            return getattr(self, function)(axis=axis)
        if getattr(function, "__objclass__", None) is str:
            return getattr(self.astype(object).str, function.__name__)()
        if function in (str, int, float, bool):
            return self.astype(function)
        if (
            isinstance(table := getattr(function, "__self__", None), Mapping)
            and function.__name__ == "get"
        ):
            return self.map(table)
        if isinstance(function, np.ufunc):
            return function(self, *args, **keywords)
        if getattr(getattr(function, "__code__", None), "co_exceptiontable", None):
            refuse("branches on the data, by catching what a cell raises; use np.where")
        # A cell is a Python float, and a row has the dtype that is common to its columns.
        table, narrow = self, [x.dtype == np.float32 for x in self._operands()]
        if self.ndim == 1 and any(narrow):
            table = self.astype(float)
        elif any(narrow) and not all(narrow):
            table = self.astype(dict.fromkeys(self.columns[narrow], float))
        outside = within_apply.set(True)
        result = function(table, *args, **keywords)
        within_apply.reset(outside)
        return result

    def agg(self, func: Any, axis: Any = 0) -> Any:
        functions = func if isinstance(func, list) else [func]
        results = [self._across(getattr(each, "__name__", each), axis) for each in functions]
        return self._rearranged(pd.concat, results, axis=1) if functions is func else results[0]

    # Computing.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> "StandIn":
        if method != "__call__" or keywords:
            refuse(f"{ufunc.__name__} can be traced only with plain arguments; use np.where")
        with np.errstate(all="ignore"):
            data = ufunc(*real(inputs))
        rule = rules.arithmetic(ufunc.__name__, ufunc, isinstance(data, np.ndarray))
        return self._cell_by_cell(data, rule, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        from understory.exporting.own_code.functions import call  # That module needs this one.

        return call(function, *args, **keywords)

    def _operate(
        self, name: str, other: Any = None, axis: Any = None, fill_value: Any = None
    ) -> Any:
        if name == "abs":
            return abs(self)
        if fill_value is not None:
            refuse("fill_value cannot be traced; use fillna")
        kind = METHODS.get(name) or METHODS[name[1:]]
        sides = (self, other) if name in METHODS else (other, self)
        data = getattr(self._data, name)(real(other), **({} if axis is None else {"axis": axis}))
        rule = rules.arithmetic(kind, getattr(np, kind))
        return self._cell_by_cell(data, rule, *sides, along_rows=axis in (0, "index"))

    def _across(self, name: Any, axis: Any = None, **keywords: Any) -> "StandIn":
        if axis not in (1, -1, "columns") or self._data.ndim != 2 or name not in ACROSS:
            refuse(f"{name} {OTHER_ROWS}" if axis in (None, 0) else f"{name} cannot be traced")
        if keywords.keys() - {"skipna", "keepdims", "ddof"}:
            refuse(f"{name} can be traced only with axis and skipna")
        data = getattr(self._data, name)(axis=axis, **keywords)
        skips = isinstance(self._data, pd.DataFrame) and keywords.get("skipna", True)
        ddof = keywords.get("ddof", int(isinstance(self._data, pd.DataFrame)))
        values = [x.value.cast(data.dtype == np.float32) for x in self._operands()]
        text = f"{name}({', '.join(x.name for x in values)})"[: rules.LONGEST_NAME]
        return self._result(data, [numbers.across(name, values, skips, ddof).named(text)], self)

    def isna(self) -> "StandIn":
        return self._each(pd.isna, lambda x: is_missing(x.value))

    def notna(self) -> Any:
        return ~self.isna()  # type: ignore[operator]

    isnull, notnull = isna, notna

    @_in_place
    def fillna(self, value: Any) -> "StandIn":
        return self._cell_by_cell(self._data.fillna(real(value)), rules.fill, self, value)

    combine_first = fillna

    @_in_place
    def where(self, cond: Any, other: Any = np.nan, axis: Any = None) -> "StandIn":
        cond, other = (each(self) if callable(each) else each for each in (cond, other))
        data = self._data.where(real(cond), real(other), axis=axis)
        return self._cell_by_cell(data, rules.choice, cond, self, other, along_rows=axis == 0)

    @_in_place
    def mask(self, cond: Any, other: Any = np.nan, axis: Any = None) -> Any:
        return self.where(~(cond(self) if callable(cond) else cond), other, axis)

    @_in_place
    def clip(
        self, lower: Any = None, upper: Any = None, axis: Any = None, **ends: Any
    ) -> "StandIn":
        bounds = (
            ends.pop("min", ends.pop("a_min", lower)),
            ends.pop("max", ends.pop("a_max", upper)),
        )
        data = self._data.clip(*real(bounds), **ends, **({} if axis is None else {"axis": axis}))
        rule = (
            rules.clip
            if isinstance(data, np.ndarray) or not tables_in(bounds)
            else rules.clip_by_columns
        )
        return self._cell_by_cell(data, rule, self, *bounds, along_rows=axis == 0)

    def round(self, decimals: int = 0) -> "StandIn":
        return self._each(
            lambda data: data.round(decimals),
            lambda x: x.value if x.dtype.kind in "OMm" else numbers.rounded(x.value, decimals),
        )

    def between(self, left: Any, right: Any, inclusive: str = "both") -> Any:
        above = self.ge(left) if inclusive in ("both", "left") else self.gt(left)
        return above & (self.le(right) if inclusive in ("both", "right") else self.lt(right))

    def isin(self, values: Any) -> "StandIn":
        if tables_in(values):
            refuse(f"isin of a column {OTHER_ROWS}")
        keys = _flattened(values)
        return self._by_column(
            lambda data: data.isin(values) if hasattr(data, "isin") else np.isin(data, keys),
            lambda function, x, _: categories.tabulated(function, keys, x),
        )

    def map(self, table: Any, **keywords: Any) -> Any:
        if isinstance(table, StandIn):
            refuse(f"mapping by a column {OTHER_ROWS}")
        if not isinstance(table, Mapping | pd.Series):
            frames = isinstance(self._data, pd.DataFrame)
            return self.apply(lambda column: column.apply(table)) if frames else self.apply(table)
        keys = list(table.keys())  # A defaultdict gains keys, so each call gets a copy.
        return self._by_column(
            lambda data: data.map(copy.copy(table), **keywords),
            lambda function, x, _: categories.tabulated(function, keys, x),
        )

    @_in_place
    def replace(self, to_replace: Any, *value: Any, **keywords: Any) -> "StandIn":
        if keywords.get("regex"):
            refuse("a regular expression cannot be traced; list the texts")
        keys = _flattened(to_replace)
        return self._by_column(
            lambda data: data.replace(to_replace, *value, **keywords),
            lambda function, x, result: categories.replaced(function, keys, x, result),
        )

    def astype(self, dtype: Any, copy: Any = None) -> Any:
        if isinstance(dtype, Mapping):
            return self.apply(lambda column: column.astype(dtype.get(column.name, column.dtype)))
        if (listed := getattr(dtype, "categories", None)) is None:
            return self._by_column(lambda data: data.astype(dtype), categories.converted)
        table = self._by_column(
            lambda data: data.where(data.isin(listed)).astype(dtype),
            lambda function, x, _: categories.tabulated(function, listed, x),
        )
        self._context.fixed_categories.update(value.node for value in table._values)
        return table


def _add_operator(short: str, name: str) -> None:
    function = getattr(operator, f"__{short}__")

    def run(own: StandIn, *operands: Any) -> StandIn:
        with np.errstate(all="ignore"):
            data = function(*real(operands))
        rule = rules.arithmetic(name, function, isinstance(data, np.ndarray))
        return own._cell_by_cell(data, rule, *operands)

    def in_place(own: StandIn, other: Any) -> StandIn:
        result = run(own, own, other)
        if own._mask is not None or within_apply.get():
            return result
        keeps_dtype = isinstance(own._data, np.ndarray) and result.dtype != own.dtype
        own._become(result.astype(own.dtype) if keeps_dtype else result)
        return own

    setattr(StandIn, f"__{short}__", lambda self, *other: run(self, self, *other))
    setattr(StandIn, f"__i{short}__", in_place)
    setattr(StandIn, f"__r{short}__", lambda self, other: run(self, other, self))


for _short, _name in OPERATORS.items():
    _add_operator(_short, _name)
