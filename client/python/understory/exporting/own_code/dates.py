"""What pandas does to dates and durations. The server holds both as seconds, and dates in UTC."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from understory.exporting.bisection import edges_of
from understory.exporting.evaluate import DATE_PARTS
from understory.exporting.expressions import FUNCTIONS, SECONDS_A_DAY
from understory.exporting.graph import Column, Lookup, Value
from understory.exporting.own_code.columns import READS_THE_CLOCK, Operand, refuse

# A time zone's changes are listed from 1900 to 2100, and a date outside those years is rejected.
ZONE_SECONDS = (-2_208_988_800, 4_133_980_800)


def as_date(value: Value) -> Value:
    """Has the server read the value's column as dates, if it is a column."""
    if isinstance(value.node.source, Column):
        value.node.source.date = True
    elif value.is_text:
        refuse("reads dates from text that was changed; convert the column itself")
    return value


def seconds_of(constant: Any, beside: Any = None) -> Any:
    """Converts a date or a duration, and text beside a column whose dtype is of dates."""
    if isinstance(constant, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(constant).total_seconds()
    if isinstance(constant, pd.DateOffset):
        refuse("adds a calendar offset; use a Timedelta")
    is_text = beside is not None and isinstance(constant, str)
    if is_text and constant in ("now", "today"):
        refuse(READS_THE_CLOCK)
    if is_text or isinstance(constant, datetime.date | np.datetime64):
        time = pd.Timestamp(constant)
        time = time if time.tz else time.tz_localize(getattr(beside, "tz", "UTC"))
        return time.timestamp()
    return constant


def wall_clock(x: Operand) -> Value:
    """The seconds since 1970 that the clocks of the column's time zone show."""
    zone = getattr(x.dtype, "tz", None)
    for column in x.value.columns:
        column.clock_time |= column.date and not (column.in_utc or hasattr(column.dtype, "tz"))
    if zone is None or zone.utcoffset(None) is not None:
        ahead = 0 if zone is None else zone.utcoffset(None).total_seconds()
        return x.value.combine("add", ahead) if ahead else x.value

    def offsets(seconds: Any) -> Any:
        utc = pd.DatetimeIndex(np.floor(seconds).astype("datetime64[s]"))
        return (utc.tz_localize("UTC").tz_convert(zone).tz_localize(None) - utc).total_seconds()

    first, last = ZONE_SECONDS
    edges = [first, *edges_of(offsets, np.arange(first, last, 3 * SECONDS_A_DAY))]
    ahead = x.value.then(
        bin={"edges": [*edges, last], "values": [math.inf, *offsets(np.array(edges)), math.inf]}
    )
    x.check(ahead.impute(None, 0))
    return x.value.combine("add", ahead)


def _count(t: Value, seconds: int, modulus: int | None = None) -> Value:
    whole = t.combine("floor_divide", seconds)
    return whole if modulus is None else whole.combine("remainder", modulus)


def _midnight(t: Value) -> Value:
    return _count(t, SECONDS_A_DAY).combine("multiply", SECONDS_A_DAY)


def _weekday(t: Value) -> Value:
    """Monday is 0, and 1970 began on a Thursday."""
    return _count(t.combine("add", 3 * SECONDS_A_DAY), SECONDS_A_DAY, 7)


def _days_later(t: Value, days: Value) -> Value:
    return t.combine("add", days.combine("multiply", SECONDS_A_DAY))


def _thursday(t: Value) -> Value:
    """An ISO week belongs to the year of its Thursday."""
    return _days_later(t, _weekday(t).combine("subtract", 3, reverse=True))


def _starts(months: range, days_ahead: int) -> Callable[[Value], Value]:
    """Whether the day, so many days ahead, is the first of one of the months."""

    def starts(t: Value) -> Value:
        t = t.combine("add", days_ahead * SECONDS_A_DAY)
        is_among = FUNCTIONS["month"](t).look_up(Lookup(dict.fromkeys(months, 1), 0, 0))
        return is_among.combine("multiply", FUNCTIONS["day"](t).then(equals={"value": 1}))

    return starts


def _days_in_month(t: Value) -> Value:
    later = _days_later(t, FUNCTIONS["day"](t).combine("subtract", 32, reverse=True))
    return FUNCTIONS["day"](later).combine("subtract", 32, reverse=True)


def _is_leap_year(t: Value) -> Value:
    last = _days_later(t, FUNCTIONS["day_of_year"](t).combine("subtract", 366, reverse=True))
    return FUNCTIONS["day_of_year"](last).then(equals={"value": 366})


# By the names that Series.dt gives them, without underscores. Each takes wall_clock's result.
PARTS: dict[str, Callable[[Value], Value]] = {
    **{name.replace("_", ""): FUNCTIONS[name] for name in DATE_PARTS},
    "quarter": lambda t: _count(FUNCTIONS["month"](t).combine("add", 2), 3),
    "dayofweek": _weekday,
    "weekday": _weekday,
    "hour": lambda t: _count(t, 3600, 24),
    "minute": lambda t: _count(t, 60, 60),
    "second": lambda t: _count(t, 1, 60),
    "daysinmonth": _days_in_month,
    "isleapyear": _is_leap_year,
    **{
        f"is{period}{end}": _starts(range(1, 13, months), days_ahead)
        for period, months in (("month", 1), ("quarter", 3), ("year", 12))
        for end, days_ahead in (("start", 0), ("end", 1))
    },
}
OF_DURATIONS: dict[str, Callable[[Value], Value]] = {
    "days": lambda t: _count(t, SECONDS_A_DAY),
    "seconds": lambda t: _count(t, 1, SECONDS_A_DAY),
}


def _named(part: Callable[[Value], Value], first: int, names: Any) -> Callable[..., list[Value]]:
    return lambda x: [
        part(wall_clock(x)).look_up(Lookup(dict(enumerate(names, first)), math.nan, math.nan))
    ]


def _iso_calendar(x: Operand) -> list[Value]:
    t = wall_clock(x)
    week = _count(FUNCTIONS["day_of_year"](_thursday(t)).combine("add", 6), 7)
    return [FUNCTIONS["year"](_thursday(t)), week, _weekday(t).combine("add", 1)]


def _normalize(x: Operand) -> list[Value]:
    if str(getattr(x.dtype, "tz", "UTC")) != "UTC":
        refuse("moves a time within a time zone; call .dt.tz_localize(None) first")
    return [_midnight(x.value)]


def _localize(x: Operand, tz: Any) -> list[Value]:
    if tz is not None and str(tz) != "UTC":
        refuse("gives dates a time zone, where the server reads them in UTC; localize them before")
    return [wall_clock(x)]


# The methods of Series.dt. Each takes the column and the method's arguments.
METHODS: dict[str, Callable[..., list[Value]]] = {
    "total_seconds": lambda x: [x.value],
    "tz_convert": lambda x, tz: [x.value],
    "tz_localize": _localize,
    "normalize": _normalize,
    "isocalendar": _iso_calendar,
    "day_name": _named(_weekday, 0, pd.date_range("2024-01-01", periods=7).day_name()),
    "month_name": _named(
        PARTS["month"], 1, pd.date_range("2024", periods=12, freq="MS").month_name()
    ),
}
