"""Turns the option `vary` into a request's fields."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.struct_pb2 import Value

from understory.calls.options import Limits, Vary, check_options, enum_of, names_in
from understory.errors import InvalidArgumentError
from understory.inputs.tables import column_name
from understory.v1.what_if_pb2 import Variation


def _value(cell: Any) -> Value:
    """The server reads text as the column's own type, which keeps long integers exact."""
    if isinstance(cell, np.datetime64 | datetime.date):
        return Value(string_value=str(cell))
    if isinstance(cell, float | np.floating):
        return Value(number_value=float(cell))
    if isinstance(cell, bool | np.bool_):
        return Value(bool_value=bool(cell))
    if isinstance(cell, str | int | np.integer):
        return Value(string_value=str(cell))
    raise InvalidArgumentError(f"{cell!r} is not a number, a date or a category")


def _distance(given: float | datetime.timedelta | None) -> float | None:
    return given.total_seconds() if isinstance(given, datetime.timedelta) else given


def _variation(limits: Limits) -> Variation:
    if not isinstance(limits, Mapping):
        raise InvalidArgumentError('give a dict such as {"direction": "down", "min": 0}')
    check_options(limits, Limits)
    categories = limits.get("categories")
    if categories is not None and (isinstance(categories, str) or len(categories) == 0):
        raise InvalidArgumentError("categories must be a list of one or more")
    least, most = limits.get("min"), limits.get("max")
    return Variation(
        direction=enum_of("direction", limits.get("direction"), Variation.Direction),
        min=None if least is None else _value(least),
        max=None if most is None else _value(most),
        categories=None if categories is None else list(map(_value, categories)),
        cost=limits.get("cost"),
        spread=_distance(limits.get("spread")),
        step=_distance(limits.get("step")),
    )


def vary_fields(vary: Vary) -> dict[str, Any]:
    if vary is None:
        return {}
    names = names_in(vary if isinstance(vary, str) else list(vary))
    if not names:
        raise InvalidArgumentError("vary is empty; name some columns, or leave it out")
    if not isinstance(vary, Mapping):
        return {"vary": names}
    limits = {}
    for name, each in vary.items():
        try:
            limits[column_name(name)] = _variation({} if each is None else each)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"vary, column {name!r}: {error}") from None
    return {"vary": names, "limits": limits}
