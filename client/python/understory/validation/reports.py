"""Writes a validation report as one HTML file, with no scripts and nothing fetched."""

import datetime
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from understory.calls import options as o
from understory.client import Client
from understory.errors import ExportError
from understory.inputs.files import PathName
from understory.loading import load
from understory.model import Model as LoadedModel
from understory.results.comparison import Comparison
from understory.results.curves import Curve
from understory.results.quality import Quality
from understory.results.summary import Summary
from understory.v1.models_pb2 import ColumnInfo, Model
from understory.validation.charts import Line, bars, figure, plot, table, text

USUAL_CURVES = 6
MOST_BARS = 20
MOST_OUTPUTS = 5

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2420; max-width: 66rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccd4d0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6rem 0 }
th, td { padding: .2rem .7rem; text-align: left; overflow-wrap: normal }
tr + tr { border-top: 1px solid #e6ebe8 }
tr > th:first-child { font-weight: normal; color: #4a5650; padding-left: 0 }
.wide { overflow-x: auto }
.bars { width: 100%; max-width: 44rem }
.bar { width: 50% }
.bar div { height: .75rem; background: #1f6f50 }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr));
  gap: 1.2rem }
figure { margin: 0; break-inside: avoid }
figure .bars { font-size: 13px }
figcaption { font-weight: 600 }
polyline { fill: none; stroke-width: 2 }
svg text { font-size: 10px; fill: #4a5650 }
.grid { stroke: #dde3e0; stroke-width: 1 }
.own { stroke: #1f6f50 }
.older { stroke: #b8651b; stroke-dasharray: 4 3 }
</style>"""


def _sizes(names: list[str], mean_absolute: Any) -> dict[str, float]:
    """The largest few, with all outputs added."""
    sizes = np.reshape(mean_absolute, (len(names), -1)).sum(axis=1)
    return {names[i]: sizes[i] for i in np.argsort(-sizes, kind="stable")[:MOST_BARS]}


def _calibration(quality: Quality) -> Line:
    bins = np.array(quality.calibration)
    return bins[:, 1], bins[:, 2]


def _identity(info: Model) -> dict[str, Any]:
    libraries = ", ".join(" ".join(each) for each in sorted(info.origin.libraries.items()))
    return {
        "trees": f"{info.trees:,} from {info.library}",
        "exported": f"{info.origin.date}, with {libraries}" if libraries else "not recorded",
        "sha256": info.id.sha256,
    }


def _curves(curve: Curve, info: ColumnInfo, outputs: list[str]) -> Iterator[str]:
    heights = curve.prediction.reshape(len(curve), len(outputs))
    is_there = np.array([value is not None for value in curve.values], bool)
    is_date = info.kind == ColumnInfo.KIND_DATE
    for output, name in enumerate(outputs[:MOST_OUTPUTS]):
        title = curve.column if len(outputs) == 1 else f"{curve.column}, for {name}"
        own = heights[:, output]
        if curve.on_grid and is_there.any():
            values = [str(each).removesuffix("Z") for each in curve.values if each is not None]
            xs = np.array(values, "datetime64[s]" if is_date else float).astype(float)
            yield plot([(xs, own[is_there])], f"{title}, on a grid", dates=is_date)
        elif (ranges := ~np.isnan(curve.low)).any():
            edges = np.column_stack([curve.low, curve.high])[ranges].ravel()
            yield plot([(edges, own[ranges].repeat(2))], title, dates=is_date)
        else:
            names = ["(missing)" if each is None else str(each) for each in curve.values]
            order = np.argsort(-own)[: MOST_BARS // 2]
            more = f", the highest {len(order)} of {len(own)}" if len(order) < len(own) else ""
            yield figure(bars({names[i]: own[i] for i in order}), title + more)


def _about_model(summary: Summary, curves: dict[str, Curve], info: Model) -> Iterator[str]:
    yield "<h2>What matters</h2>"
    yield f"<p>The mean size of each column's contribution, in {text(summary.scale)}.</p>"
    yield bars(_sizes(summary.names, summary.mean_absolute))
    if curves:
        columns = {column.name: column for column in info.columns}
        of = f" for “{text(info.classes[1])}”" if len(info.classes) == 2 else ""
        yield "<h2>Partial dependence</h2>"
        yield f"<p>The mean prediction{of} if every row had this value.</p>"
        yield '<div class="figures">'
        for name, curve in curves.items():
            yield from _curves(curve, columns[name], summary.outputs)
        yield "</div>"
    if summary.groups:
        yield "<h2>Groups</h2>"
        yield table(
            {
                name or "(missing)": {"rows": group.rows}
                | group.quality.figures()
                | {"matters most": next(iter(_sizes(group.names, group.mean_absolute)))}
                for name, group in summary.groups.items()
                if group.names
            }
        )


def _about_change(change: Comparison) -> Iterator[str]:
    yield f"<h2>What changes from {text(change.models[0])}</h2>"
    if change.before.decision_shares:
        share = change.decisions_changed / max(change.rows, 1)
        counts = f"{change.decisions_changed:,} of {change.rows:,}"
        yield f"<p>{counts} decisions change ({share:.1%}).</p>"
        yield table({f"{a} → {b}": {"rows": rows} for (a, b), rows in change.moves.items()})
    yield (
        f"<p>Predictions move by {text(change.mean_absolute_difference)} on average, and by "
        f"{text(change.largest_difference)} at most.</p>"
    )
    if any(change.rejected):
        yield "<p>Left out: the earlier version rejects {:,} rows, and this one {:,}.</p>".format(
            *change.rejected
        )
    if change.names:
        yield f"<p>The mean size of the change in each contribution to the {change.unit}:</p>"
        yield bars(_sizes(change.names, change.mean_absolute))
    lines = {}
    for name, group in change.groups.items():
        before, after = group.before.figures(), group.after.figures()
        both = {key: f"{before[key]:.3g} → {after[key]:.3g}" for key in before if key in after}
        sizes = {"rows": group.rows, "changed": group.decisions_changed}
        lines[name or "(missing)"] = sizes | both | {"changed most by": (group.names or ["-"])[0]}
    if lines:
        yield table(lines)


def _page(
    infos: dict[str, Model], summary: Summary, curves: dict[str, Curve], change: Comparison | None
) -> Iterator[str]:
    title = f"Validation of {text(summary.model)}"
    yield f"{HEAD}<title>{title}</title><h1>{title}</h1>"
    yield (
        f"<p>{summary.rows:,} rows, and {summary.rejected:,} more that it rejected. "
        f"Written on {datetime.datetime.now(datetime.UTC):%Y-%m-%d}.</p>"
    )
    for role, info in infos.items():
        yield f"<h3>{role.capitalize()}: {text(info.id.name)}:{info.id.version}</h3>"
        yield "<p>" + "<br>".join(f"{k}: {text(v)}" for k, v in _identity(info).items()) + "</p>"
    qualities = [summary.quality] if change is None else [change.before, change.after]
    yield "<h2>How well it does</h2>"
    yield table({role: each.figures() for role, each in zip(infos, qualities, strict=True)})
    if all(each.calibration for each in qualities):
        key = "; dashed is the earlier version" if change else ""
        chart = plot(
            list(map(_calibration, qualities)), f"Observed against predicted{key}", diagonal=True
        )
        yield f'<div class="figures">{chart}</div>'
    yield from _about_model(summary, curves, infos["this version"])
    if change is not None:
        yield from _about_change(change)


def _loaded(model: Any, rows: o.Rows) -> LoadedModel:
    try:
        return load(model)
    except ExportError:  # A pipeline is traced on rows.
        return load(model, sample=rows)


def compare(
    before: Any, after: Any, rows: o.Rows, **options: Unpack[o.CompareOptions]
) -> Comparison:
    """Finds the rows whose decision `after` changes, and the columns that account for it.

    `before` and `after` are anything that `load` takes. The options are those of Model.compare.
    """
    return _loaded(before, rows).compare(_loaded(after, rows), rows, **options)


def report(
    out: PathName,
    model: Any,
    rows: o.Rows,
    *,
    against: Any = None,
    vary: o.Vary = None,
    client: Client | None = None,
    **options: Unpack[o.TallyOptions],
) -> Path:
    """Writes a model's quality, importances, partial dependence, groups and comparison as HTML.

    Args:
        out: The file to write.
        model: Anything that `load` takes or, with `client`, a name.
        rows: The rows to judge it on. None of them is shown.
        against: The version that it is to replace, in the same form.
        vary: The columns whose partial dependence is drawn; by default the six that matter most.
        client: A Client, if the server is to do the computing.
        **options: `labels`, `weights`, `by`, `background` and so on, as for compare.
    """
    o.check_options(options, o.TallyOptions)
    named = (
        {"earlier": against, "this version": model}
        if against is not None
        else {"this version": model}
    )
    summarize: Callable[..., Summary]
    change = None
    if client is None:
        loaded = {role: _loaded(each, rows) for role, each in named.items()}
        infos = {role: each.get_model() for role, each in loaded.items()}
        summarize = loaded["this version"].summarize
        if against is not None:
            change = loaded["earlier"].compare(loaded["this version"], rows, **options)
    else:
        infos = {role: client.get_model(each) for role, each in named.items()}
        summarize = functools.partial(client.summarize, infos["this version"].id)
        if against is not None:
            change = client.compare(infos["earlier"].id, infos["this version"].id, rows, **options)
    summary = summarize(rows, **options)
    if vary is None:
        listed = {  # CatBoost does not store its categories.
            column.name
            for column in infos["this version"].columns
            if column.kind != ColumnInfo.KIND_CATEGORY or column.vocabulary.ListFields()
        }
        vary = [name for name in _sizes(summary.names, summary.mean_absolute) if name in listed]
        vary = vary[:USUAL_CURVES]
    ungrouped: dict[str, Any] = {**options, "by": None}
    curves = summarize(rows, **ungrouped, vary=vary).curves if vary else {}
    path = Path(out).expanduser()
    path.write_text("\n".join(_page(infos, summary, curves, change)), encoding="utf-8")
    return path
