"""Works out what a shipped dashboard would show, from its JSON and a real Prometheus' answers.

It stands in for Grafana, and knows only the variables, thresholds and table steps that they use.
"""

import json
import re
import time

import pandas as pd

from tests.deploy.programs import DEPLOY


def legend(template, labels):
    return re.sub(r"{{(\w+)}}", lambda name: labels.get(name[1], ""), template)


class Dashboard:
    """Each variable has the value that is given here, or else the one that Grafana opens with."""

    def __init__(self, name, prometheus, **chosen):
        spec = json.loads((DEPLOY / f"grafana/dashboards/understory-{name}.json").read_text())
        self.prometheus = prometheus
        self.panels = {each["title"]: each for each in spec["panels"] if each["type"] != "row"}
        self.chosen, self.offered = {"__rate_interval": "10m"}, {}
        for variable in spec["templating"]["list"]:
            if variable["type"] == "query":
                key = variable["name"]
                self.offered[key] = self._choices(variable)
                self.chosen[key] = (
                    chosen.get(key) or variable.get("allValue") or self.offered[key][0]
                )

    def _filled_in(self, query):
        return re.sub(r"\$(\w+)", lambda variable: self.chosen[variable[1]], query)

    def _latest(self, query):
        series = self.prometheus.get("query", query=self._filled_in(query))["result"]
        return [(item["metric"], float(item["value"][1])) for item in series]

    def _choices(self, variable):
        if ranked := re.fullmatch(r"query_result\((.*)\)", variable["query"]):
            return [labels[variable["name"]] for labels, _ in self._latest(ranked[1])]
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        series = self.prometheus.get("series", **{"match[]": self._filled_in(selector)})
        return sorted({item[label] for item in series if label in item})

    def points(self, target):
        """Every number that one of a panel's queries gives."""
        if target["instant"]:
            return [value for _, value in self._latest(target["expr"])]
        now, query = time.time(), self._filled_in(target["expr"])
        reply = self.prometheus.get("query_range", query=query, start=now - 10, end=now, step=1)
        return [float(value) for item in reply["result"] for _, value in item["values"]]

    def lines(self, title):
        """From each legend of a graph or a headline to its latest value."""
        return {
            legend(target["legendFormat"], labels): value
            for target in self.panels[title]["targets"]
            for labels, value in self._latest(target["expr"])
        }

    def headline(self, title):
        """Its number and its colour, or None if it has no data."""
        if not (lines := self.lines(title)):
            return None
        (value,) = lines.values()
        base, step = self.panels[title]["fieldConfig"]["defaults"]["thresholds"]["steps"]
        return value, (step if value >= step["value"] else base)["color"]

    def table(self, title):
        """Its rows from top to bottom, under their headings."""
        targets, rows = self.panels[title]["targets"], {}
        merge, *sorts, organize = self.panels[title]["transformations"]
        assert (merge["id"], organize["id"]) == ("merge", "organize")
        for target in targets:
            field = f"Value #{target['refId']}" if len(targets) > 1 else "Value"
            for labels, value in self._latest(target["expr"]):
                rows.setdefault(frozenset(labels.items()), labels)[field] = value
        layout = organize["options"]
        assert {field for row in rows.values() for field in row} <= layout["indexByName"].keys()
        fields = sorted(layout["indexByName"], key=layout["indexByName"].get)
        table = pd.DataFrame(list(rows.values()), columns=fields)
        for sort in sorts:
            (key,) = sort["options"]["sort"]
            table = table.sort_values(key["field"], ascending=not key["desc"], kind="stable")
        shown = [field for field in fields if field not in layout["excludeByName"]]
        return table[shown].rename(columns=layout["renameByName"]).reset_index(drop=True)
