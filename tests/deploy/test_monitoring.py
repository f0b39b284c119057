"""A real Prometheus scrapes two replicas under load, and answers the dashboards' queries."""

import json
import math
import re
import shutil
import time
import urllib.request
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import understory
from tests.deploy.programs import DEPLOY, output_of, program
from tests.deploy.prometheus import scraping
from tests.support.binary import CENSUS, DEMO, EXAMPLES, eventually, output, refusal, run, serve

DASHBOARDS = sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
COLUMNS = json.loads((CENSUS / "preprocessing.json").read_text())["columns"]
DRIFT = 'column:understory_drift:psi30m{model="%s"}'


def like_training(random, rows=500):
    """Each column is drawn from the distribution that the demo records for it."""
    table = {}
    for column in COLUMNS:
        recorded = column["distribution"]
        if "vocabulary" in column:
            values, shares = column["vocabulary"]["texts"], np.array(recorded["category_shares"])
        else:
            values, shares = recorded["quantiles"], np.diff([0, *recorded["shares_at_most"]])
        cells = pd.Series(random.choice(values, rows, p=shares / shares.sum()))
        table[column["name"]] = cells.mask(random.random(rows) < recorded.get("missing_share", 0))
    return pd.DataFrame(table)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Each test that sends rows has a copy of the demo to itself."""
    folder = tmp_path_factory.mktemp("monitoring")
    models = shutil.copytree(DEMO, folder / "models")
    for name in ("age", "occupation", "gaps", "late"):
        shutil.copytree(CENSUS, models / name / "1")
    (models / "census/2").mkdir()
    (models / "census/2/model.json").write_text("cut short")
    shutil.copytree(CENSUS, models / "census/3")
    labels = {"labels": {"live": 1}, "rollouts": {"live": {"shadow": 3, "shadow_share": 1}}}
    (models / "census/labels.json").write_text(json.dumps({"format_version": 2} | labels))
    with (
        serve(models, "--threads", "1") as first,
        serve(models, "--threads", "1") as second,
        scraping([first, second], folder) as prometheus,
    ):
        eventually(lambda: len(prometheus.values("up == 1", "instance")) == 2)
        yield SimpleNamespace(servers=[first, second], prometheus=prometheus)


def send(stack, model, rows, change=lambda table: table):
    """Until the replicas have watched so many more rows, and the rules have caught up."""
    random = np.random.default_rng(0)
    series = f'understory_watched_rows_total{{model="{model}",version="1"}}'

    def watched():
        return sum(server.metrics()[series] for server in stack.servers)

    def send_to_each():
        for server in stack.servers:
            with understory.Client(server.address, timeout=30) as client:
                client.explain(model, change(like_training(random)))

    goal = watched() + rows
    eventually(lambda: send_to_each() or watched() >= goal)
    ask = stack.prometheus.values
    eventually(lambda: ask(f"sum({series})", "model") == {None: watched()})
    scraped = time.time()
    evaluated = "min(timestamp(version:understory_watched_rows:increase30m))"
    # Rules run in order, so a second evaluation shows that the first has reached the last rule.
    eventually(lambda: ask(evaluated, "model").get(None, 0) > scraped + 0.5)


@pytest.fixture(scope="module")
def loaded(stack):
    refusal("describe", "nothing", "--server", stack.servers[0].address)
    for _ in range(2):  # A rate needs a rise between two scrapes.
        with understory.Client(stack.servers[0].address, timeout=30) as client:
            client.predict("census:live", like_training(np.random.default_rng(0), 10))
        send(stack, "census", 1000)
    for server in stack.servers:
        output("load", "census", EXAMPLES, "--server", server.address, "--rate=200", "--seconds=1")
    return stack.prometheus


def filled_in(query, choices):
    return re.sub(r"\$(\w+)", lambda variable: choices[variable[1]], query)


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_every_query_of_every_panel_returns_data(path, loaded):
    dashboard = json.loads(path.read_text())
    source, *variables = dashboard["templating"]["list"]
    assert (source["type"], source["name"]) == ("datasource", "datasource")
    choices = {"__rate_interval": "1m"}
    for variable in variables:
        name, offered = variable["name"], loaded.choices(filled_in(variable["query"], choices))
        if name == "model":
            assert "census" in offered
            choices[name] = "census"
        else:
            choices[name] = variable.get("allValue") or offered[0]

    empty = [
        (panel["title"], target["expr"])
        for panel in dashboard["panels"]
        for target in panel["targets"]
        if not any(
            map(math.isfinite, loaded.points(filled_in(target["expr"], choices), target["instant"]))
        )
    ]
    assert empty == []


def test_the_rules_evaluate_and_name_only_metrics_that_exist(loaded):
    rules = [rule for group in loaded.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    queries = " ".join(rule["query"] for rule in rules)
    named = set(re.findall(r"[\w:]*(?:understory|process)_[\w:]+", queries))
    assert named - set(loaded.get("label/__name__/values")) == set()
    alerts = {alert["labels"]["alertname"] for alert in loaded.get("alerts")["alerts"]}
    assert "UnderstoryModelBroken" in alerts
    quiet = ("Down", "ReplicasDisagree", "FailingCalls", "RejectingCalls", "NotReady")
    assert not alerts & {f"Understory{name}" for name in quiet}


def test_the_metrics_follow_the_naming_conventions(stack, loaded):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(stack.servers[0].metrics_url).read().decode()
    output_of(program("promtool"), "check", "metrics", input=page)


@pytest.mark.parametrize(
    ("column", "shift"),
    [("age", lambda cells: cells + 20), ("occupation", lambda cells: "Sales")],
    ids=["number", "category"],
)
def test_shifting_one_column_raises_its_drift_and_no_others(column, shift, stack):
    send(stack, column, 3000)
    before = stack.prometheus.values(DRIFT % column, "column")
    assert before.keys() == {column["name"] for column in COLUMNS}
    assert max(before.values()) < 0.05

    send(stack, column, 9000, lambda table: table.assign(**{column: shift(table[column])}))
    after = stack.prometheus.values(DRIFT % column, "column")
    print(f"\nPSI of {column}: {before[column]:.3f}, then {after[column]:.3f}")
    assert after.pop(column) > 0.25
    print(f"The highest other: {max(after.values()):.3f}")
    assert max(after.values()) < 0.05
    alerts = f'ALERTS{{alertname="UnderstoryColumnDrift", model="{column}"}}'
    assert eventually(lambda: stack.prometheus.values(alerts, "column")) == {column: 1}


def test_shares_of_missing_and_unseen_values(stack):
    def spoil(table):
        chance = np.random.default_rng(len(table) + int(table["fnlwgt"].sum())).random(len(table))
        table["sex"] = table["sex"].mask(chance < 0.3)
        table["race"] = table["race"].mask(chance < 0.2, "never seen")
        return table

    send(stack, "gaps", 5000, spoil)
    missing, unseen = (
        stack.prometheus.values(f'column:understory_{kind}:ratio30m{{model="gaps"}}', "column")
        for kind in ("missing", "unseen")
    )
    assert (missing["sex"], missing["race"]) == (pytest.approx(0.3, abs=0.03), 0)
    assert (unseen["sex"], unseen["race"]) == (0, pytest.approx(0.2, abs=0.03))


def test_calls_that_time_out_raise_an_alert(stack):
    hopeless = ["--batch=20000", "--concurrency=4", "--timeout=0.05", "--seconds=2"]
    result = run("load", "late", EXAMPLES, "--server", stack.servers[0].address, *hopeless)
    assert "deadline" in result.stderr.lower()
    alerts = 'ALERTS{alertname="UnderstoryFailingCalls"}'
    eventually(lambda: "late" in stack.prometheus.values(alerts, "model"))
