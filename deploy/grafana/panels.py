"""Grafana's JSON for a dashboard, from a short description of it."""

from dataclasses import dataclass
from typing import Any, ClassVar

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24


def targets(queries: list[tuple[str, str]], form: str, *, instant: bool) -> list[Json]:
    """Each query is a legend and its PromQL. An instant query gives only the latest values."""
    return [
        {
            "refId": chr(ord("A") + i),
            "datasource": SOURCE,
            "expr": query,
            "legendFormat": legend,
            "format": form,
            "instant": instant,
            "range": not instant,
        }
        for i, (legend, query) in enumerate(queries)
    ]


def thresholds(below: str, limit: float, above: str) -> Json:
    """The colours of the values below the limit, and of those that reach it."""
    steps = [{"color": below, "value": None}, {"color": above, "value": limit}]
    return {"mode": "absolute", "steps": steps}


@dataclass(frozen=True)
class Headline:
    """One number. It is red from `alarm` up, or below `least`, and grey if it is unknown."""

    title: str
    description: str
    query: str
    unit: str = "none"
    alarm: float | None = None
    least: float | None = None
    legend: str = ""  # If there is one, it is shown beside the number.
    height: ClassVar[int] = 4

    def json(self) -> Json:
        unknown = {"match": "null+nan", "result": {"text": "No data", "color": "gray"}}
        defaults: Json = {"unit": self.unit, "mappings": [{"type": "special", "options": unknown}]}
        if self.alarm is not None:
            defaults["thresholds"] = thresholds("green", self.alarm, "red")
        if self.least is not None:
            defaults["thresholds"] = thresholds("red", self.least, "green")
        return {
            "type": "stat",
            "targets": targets([(self.legend, self.query)], "time_series", instant=True),
            "fieldConfig": {"defaults": defaults, "overrides": []},
            "options": {
                "reduceOptions": {"calcs": ["lastNotNull"]},
                "graphMode": "none",
                "colorMode": "background" if "thresholds" in defaults else "none",
                "textMode": "value_and_name" if self.legend else "value",
            },
        }


@dataclass(frozen=True)
class Graph:
    """Lines over time. `queries` maps each legend to its PromQL, and `alarm` is a dashed line."""

    title: str
    description: str
    unit: str
    queries: dict[str, str]
    alarm: float | None = None
    if_empty: str = "No data"
    height: ClassVar[int] = 8

    def json(self) -> Json:
        defaults: Json = {"unit": self.unit, "noValue": self.if_empty}
        if self.alarm is not None:
            defaults["thresholds"] = thresholds("green", self.alarm, "red")
            defaults["custom"] = {"thresholdsStyle": {"mode": "dashed"}, "axisSoftMin": 0}
        return {
            "type": "timeseries",
            "targets": targets(list(self.queries.items()), "time_series", instant=False),
            "fieldConfig": {"defaults": defaults, "overrides": []},
            "options": {"legend": {"showLegend": True}, "tooltip": {"mode": "multi"}},
        }


@dataclass(frozen=True)
class Heatmap:
    """A histogram over time. The query gives one series for each value of `le`."""

    title: str
    description: str
    query: str
    height: ClassVar[int] = 8

    def json(self) -> Json:
        return {
            "type": "heatmap",
            "targets": targets([("{{le}}", self.query)], "heatmap", instant=False),
            "options": {"calculate": False, "yAxis": {"unit": "short"}},
        }


@dataclass(frozen=True)
class Figure:
    """A table's column of numbers. A hidden one serves only to sort the rows."""

    query: str
    unit: str = "none"
    alarm: float | None = None
    bar: bool = False
    hidden: bool = False

    def properties(self) -> Json:
        properties: Json = {"unit": self.unit}
        if self.alarm is not None:
            properties["thresholds"] = thresholds("text", self.alarm, "red")
            properties["custom.cellOptions"] = {"type": "color-text"}
        if self.bar:
            properties["min"] = 0
            properties["color"] = {"mode": "fixed", "fixedColor": "blue"}
            properties["custom.cellOptions"] = {"type": "gauge", "mode": "basic"}
        return properties


@dataclass(frozen=True)
class Table:
    """The latest values, in one row for each set of labels that the figures' queries give.

    `labels` maps headings to Prometheus labels, and `figures` maps headings to numbers. `order`
    lists the headings to sort by, the most significant first. A leading "-" reverses the order.
    """

    title: str
    description: str
    labels: dict[str, str]
    figures: dict[str, Figure]
    order: list[str]
    if_empty: str = "No data"
    height: int = 12  # Ten rows fit.

    def transformations(self) -> list[Json]:
        # Grafana names the fields of a query's values so.
        values = [f"Value #{chr(ord('A') + i)}" for i in range(len(self.figures))]
        if len(values) == 1:
            values = ["Value"]
        fields = self.labels | dict(zip(self.figures, values, strict=True))
        hidden = [fields[heading] for heading, figure in self.figures.items() if figure.hidden]
        # A step sorts by one field, and keeps the order of ties.
        sorts = [
            {"sort": [{"field": fields[key.removeprefix("-")], "desc": key.startswith("-")}]}
            for key in reversed(self.order)
        ]
        layout = {
            "excludeByName": dict.fromkeys(["Time", *hidden], True),
            "indexByName": {field: i for i, field in enumerate(fields.values())},
            "renameByName": {field: heading for heading, field in fields.items()},
        }
        return [
            {"id": "merge", "options": {}},
            *({"id": "sortBy", "options": sort} for sort in sorts),
            {"id": "organize", "options": layout},
        ]

    def json(self) -> Json:
        def override(matcher: str, subject: str, properties: Json) -> Json:
            return {
                "matcher": {"id": matcher, "options": subject},
                "properties": [{"id": key, "value": value} for key, value in properties.items()],
            }

        # Without the first, an empty cell would show the text that is meant for an empty table.
        overrides = [override("byRegexp", "/.*/", {"noValue": "-"})]
        overrides += [
            override("byName", heading, figure.properties())
            for heading, figure in self.figures.items()
            if not figure.hidden
        ]
        queries = [("", figure.query) for figure in self.figures.values()]
        defaults = {"noValue": self.if_empty, "custom": {"minWidth": 80}}
        return {
            "type": "table",
            "targets": targets(queries, "table", instant=True),
            "fieldConfig": {"defaults": defaults, "overrides": overrides},
            "transformations": self.transformations(),
        }


Panel = Headline | Graph | Heatmap | Table
# Panels of equal width side by side, or the heading of a section.
Row = list[Panel] | str


def variable(name: str, series: str, *, several: bool = False) -> Json:
    """A choice among a label's values, by name. "All" also matches series that lack the label."""
    choice: Json = {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": f"label_values({series}, {name})",
        "refresh": 2,  # When the time range changes.
        "sort": 1,
    }
    everything = {"text": "All", "value": "$__all"}
    if several:
        choice |= {"multi": True, "includeAll": True, "allValue": ".*", "current": everything}
    return choice


def ranked_variable(name: str, rank: str, series: str) -> Json:
    """A choice among a label's values, which opens on the one for which `rank` is highest."""
    query = f"sort_desc(max by ({name}) ({rank}) or 0 * count by ({name}) ({series}))"
    ranked = {"query": f"query_result({query})", "regex": f'/{name}="(.*)"/', "sort": 0}
    return variable(name, series) | ranked


def laid_out(rows: list[Row]) -> list[Json]:
    panels: list[Json] = []
    top = 0
    for row in rows:
        if isinstance(row, str):
            height = 1
            parts = [{"type": "row", "title": row, "collapsed": False, "panels": []}]
        else:
            height = max(panel.height for panel in row)
            parts = [
                {"title": panel.title, "description": panel.description, "datasource": SOURCE}
                | panel.json()
                for panel in row
            ]
        width = GRID_WIDTH // len(parts)
        for i, part in enumerate(parts):
            place = {"x": i * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place} | part)
        top += height
    return panels


def dashboard(uid: str, title: str, variables: list[Json], rows: list[Row]) -> Json:
    source = {
        "type": "datasource",
        "name": "datasource",
        "label": "Data source",
        "query": "prometheus",
    }
    return {
        "uid": uid,
        "title": title,
        "tags": ["understory"],
        "schemaVersion": 39,
        "time": {"from": "now-3h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "links": [{"type": "dashboards", "tags": ["understory"], "keepTime": True}],
        "templating": {"list": [source, *variables]},
        "panels": laid_out(rows),
    }
