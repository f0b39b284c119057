"""The report's tables and charts, as HTML and SVG. Every name and value is escaped here."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from understory.inputs.cells import Array
from understory.results.display import printable

WIDTH, HEIGHT = 320, 200
LEFT, RIGHT, TOP, BOTTOM = 50, 14, 10, 26

# A line's points, as arrays of x and of y.
Line = tuple[Array, Array]


def text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0.0:.4g}"
    return f"{value:,}" if type(value) is int else escape(printable(str(value)))


def table(lines: Mapping[Any, Mapping[str, Any]], corner: str = "") -> str:
    names = list({name: None for line in lines.values() for name in line})
    head = "".join(f"<th>{text(name)}</th>" for name in [corner, *names])
    body = ""
    for key, line in lines.items():
        cells = "".join(f"<td>{text(line.get(name, '-'))}</td>" for name in names)
        body += f"<tr><th>{text(key)}</th>{cells}</tr>"
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def bars(values: Mapping[Any, float]) -> str:
    most = max(map(abs, values.values()), default=0) or 1
    lines = "".join(
        f'<tr><th>{text(name)}</th><td>{text(float(value))}</td><td class="bar">'
        f'<div style="width:{100 * abs(value) / most:.1f}%"></div></td></tr>'
        for name, value in values.items()
    )
    return f'<table class="bars">{lines}</table>'


def _ticks(low: float, high: float) -> Array:
    power = 10 ** np.floor(np.log10((high - low) / 6))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * 6 >= high - low)
    return np.multiply(np.arange(np.ceil(low / step), np.floor(high / step) + 1), float(step))


def _span(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    room = max((high - low) * 0.05, abs(low) * 1e-6) or 0.5
    return low - room, high + room


def plot(lines: Sequence[Line], title: str, *, diagonal: bool = False, dates: bool = False) -> str:
    """An infinite x is drawn at the edge. The last line is the model's, and any other is older."""
    xs, ys = (np.concatenate(each) for each in zip(*lines, strict=True))
    across = _span(np.append(xs, ys) if diagonal else xs)
    up = across if diagonal else _span(ys)

    def x(value: Any) -> Any:
        return np.interp(value, across, (LEFT, WIDTH - RIGHT))

    def y(value: Any) -> Any:
        return np.interp(value, up, (HEIGHT - BOTTOM, TOP))

    def path(line: Line, kind: str) -> str:
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x(line[0]), y(line[1]), strict=True))
        return f'<polyline class="{kind}" points="{points}"/>'

    parts = [path((np.array(across), np.array(up)), "grid")] if diagonal else []
    for at in _ticks(*up):
        parts.append(path((np.array(across), np.array([at, at])), "grid"))
        parts.append(
            f'<text x="{LEFT - 5}" y="{y(at) + 4:.1f}" text-anchor="end">{text(at)}</text>'
        )
    for at in _ticks(*across):
        label = np.datetime64(int(at), "s").astype("datetime64[D]") if dates else at
        parts.append(
            f'<text x="{x(at):.1f}" y="{HEIGHT - 8}" text-anchor="middle">{text(label)}</text>'
        )
    parts += [path(line, "own" if line is lines[-1] else "older") for line in lines]
    start = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{text(title)}">'
    return figure(f"{start}{''.join(parts)}</svg>", title)


def figure(content: str, title: str) -> str:
    return f"<figure><figcaption>{text(title)}</figcaption>{content}</figure>"
