"""Shows a result in a notebook or a terminal: a caption, and then the start of its table."""

import html
import importlib.util
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pandas

SHOWN_ROWS = 5
MOST_LINES = 20


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(
        each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text
    )


class Shown(ABC):
    @abstractmethod
    def to_pandas(self) -> "pandas.DataFrame": ...

    @abstractmethod
    def _caption(self) -> str: ...

    def _head(self) -> Self:
        return self

    def _table(self) -> "pandas.DataFrame":
        return self._head().to_pandas().head(MOST_LINES)

    def __repr__(self) -> str:
        table = f"\n{self._table()!r}" if importlib.util.find_spec("pandas") else ""
        return printable(self._caption() + table)

    def _repr_html_(self) -> str:
        table = self._table().to_html(max_cols=20) if importlib.util.find_spec("pandas") else ""
        # The classes keep Jupyter from reading what lies between two dollar signs as mathematics.
        caption = f"<p>{html.escape(self._caption())}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{caption}{table}</div>'
