"""Reports a call's progress, with a tqdm bar or to the caller's own function."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator

from understory.libraries import need


@contextlib.contextmanager
def progress_of(
    wanted: bool | Callable[[int, int], object] | None, total: int
) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the number of rows done.

    By default the bar appears after a second, in a terminal or a notebook, if tqdm is installed.
    """
    if callable(wanted):
        yield lambda done: wanted(done, total)
    elif wanted or (wanted is None and importlib.util.find_spec("tqdm")):
        tqdm = need("tqdm.auto", "A progress bar").tqdm
        unobtrusive = {} if wanted else {"delay": 1, "disable": None, "leave": False}
        with tqdm(total=total, unit=" rows", unit_scale=True, **unobtrusive) as bar:
            yield lambda done: bar.update(done - bar.n)
    else:
        yield lambda done: None
