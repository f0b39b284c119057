"""Reports a call's progress, with a tqdm bar or to the caller's own function."""

import contextlib
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from understory.libraries import need

QUIET_SECONDS = 1


def _is_watched() -> bool:
    in_terminal = getattr(sys.stderr, "isatty", bool)()
    return (in_terminal or "ipykernel" in sys.modules) and bool(importlib.util.find_spec("tqdm"))


@contextlib.contextmanager
def progress_of(
    wanted: bool | Callable[[int, int], object] | None, total: int
) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the number of rows done.

    By default the bar appears after a second, in a terminal or a notebook, if tqdm is installed.
    """
    bar: Any = None
    due = time.monotonic() + QUIET_SECONDS

    def report(done: int) -> None:
        nonlocal bar
        if callable(wanted):
            wanted(done, total)
        elif bar is not None:
            bar.update(done - bar.n)
        elif wanted or (wanted is None and time.monotonic() > due and _is_watched()):
            # tqdm.auto warns in a notebook that lacks the widgets.
            module = "tqdm.auto" if importlib.util.find_spec("ipywidgets") else "tqdm"
            tqdm = need(module, "A progress bar").tqdm
            bar = tqdm(total=total, initial=done, unit=" rows", unit_scale=True, leave=bool(wanted))

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
