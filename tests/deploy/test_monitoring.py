"""A real Prometheus scrapes two replicas under load, and answers the dashboards' queries."""

import json
import math
import re
import resource
import shutil
import time
import urllib.request
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import understory
from tests.deploy.grafana import Dashboard
from tests.deploy.programs import output_of, program
from tests.deploy.prometheus import scraping
from tests.support.binary import CENSUS, DEMO, EXAMPLES, eventually, output, refusal, run, serve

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


def write_labels(model, **fields):
    (model / "labels.json").write_text(json.dumps({"format_version": 2} | fields))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Each test that sends rows has a copy of the demo to itself."""
    folder = tmp_path_factory.mktemp("monitoring")
    models = shutil.copytree(DEMO, folder / "models")
    for name in ("age", "occupation", "gaps", "late", "canary"):
        shutil.copytree(CENSUS, models / name / "1")
    (models / "census/2").mkdir()
    (models / "census/2/model.json").write_text("cut short")
    shutil.copytree(CENSUS, models / "census/3")
    write_labels(
        models / "census", labels={"live": 1}, rollouts={"live": {"shadow": 3, "shadow_share": 1}}
    )
    shutil.copytree(CENSUS, models / "canary/2")
    write_labels(models / "canary", rollouts={"live": {"weights": {"1": 80, "2": 20}}})
    with (
        serve(models, "--threads", "1", "--decisions", folder / "decisions") as first,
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
                client.explain(f"{model}:1", change(like_training(random)))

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


@pytest.fixture(scope="module")
def gaps(stack):
    """The dashboard of a model whose callers send missing values and an unseen category."""

    def spoil(table):
        chance = np.random.default_rng(len(table) + int(table["fnlwgt"].sum())).random(len(table))
        table["sex"] = table["sex"].mask(chance < 0.3)
        table["race"] = table["race"].mask(chance < 0.2, "never seen")
        return table

    send(stack, "gaps", 5000, spoil)
    return Dashboard("model", stack.prometheus, model="gaps")


def test_every_query_of_every_panel_returns_data(loaded, gaps):
    """It takes two models to show everything, and no replica has a GPU."""

    def has_data(dashboard, target):
        return any(map(math.isfinite, dashboard.points(target)))

    for dashboards in (
        [Dashboard("service", loaded)],
        [
            Dashboard("model", loaded, model="census"),
            Dashboard("model", loaded, model="gaps", column="race"),
        ],
    ):
        empty = [
            (title, target["legendFormat"])
            for title, panel in dashboards[0].panels.items()
            for target in panel["targets"]
            if not any(has_data(dashboard, target) for dashboard in dashboards)
        ]
        assert [each for each in empty if each != ("Memory", "{{instance}} GPU")] == []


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

    dashboard = Dashboard("model", stack.prometheus, model=column)
    table = dashboard.table("Drift from training")
    assert (len(table), table["Column"][0]) == (10, column)
    assert table["PSI"].is_monotonic_decreasing
    assert list(dashboard.lines("Highest drift")) == [dashboard.chosen["column"]] == [column]
    assert dashboard.headline("Columns that have drifted") == (1, "red")
    listed = dashboard.table("Alerts").set_index("Alert")
    assert listed["Column"]["UnderstoryColumnDrift"] == column


def test_bins_come_in_the_order_of_their_numbers(gaps):
    dashboard = Dashboard("model", gaps.prometheus, model="gaps", column="education_num")
    bins = dashboard.table("Bins of $column")
    *names, above, missing = bins["Bin"]
    edges = [float(name.removeprefix("<=")) for name in names]
    assert edges == sorted(edges) != sorted(edges, key=str)
    assert (above, missing) == (f">{edges[-1]:g}", "missing")
    np.testing.assert_allclose(bins["Now"], bins["In training"], atol=0.03)


def test_missing_values_stand_beside_their_share_in_training(gaps):
    training = {each["name"]: each["distribution"].get("missing_share", 0) for each in COLUMNS}
    expected = {name: share for name, share in training.items() if share > 0} | {"sex": 0}
    table = gaps.table("Missing values").set_index("Column")
    assert table["In training"].to_dict() == pytest.approx(expected)
    assert table["Now"].to_dict() == pytest.approx(expected | {"sex": 0.3}, abs=0.03)
    assert (table.index[0], table["Rise"].iloc[0]) == ("sex", pytest.approx(0.3, abs=0.03))


def test_only_columns_with_unseen_categories_are_listed_as_such(gaps):
    rows = gaps.table("Unseen categories").to_dict("records")
    assert rows == [{"Column": "race", "Rows": pytest.approx(0.2, abs=0.03)}]


def test_a_shadow_is_shown_but_its_dashboard_opens_on_the_version_that_answers(loaded):
    dashboard = Dashboard("model", loaded, model="census")
    assert dashboard.offered["version"] == ["1", "3"]
    # The shadow is a copy of the version that answers.
    assert dashboard.lines("Decisions that a shadow would change") == {"version 3": 0}
    rows = dashboard.lines("A shadow's rows")
    assert [legend for legend, rate in rows.items() if rate > 0] == ["version 3 same"]


def test_a_canarys_share_of_the_calls(stack):
    dashboard = Dashboard("model", stack.prometheus, model="canary")
    row = like_training(np.random.default_rng(0), 1)
    with understory.Client(stack.servers[1].address, timeout=30) as client:
        for version in (1, 2):  # A rate counts only what follows a series' first scrape.
            client.predict(f"canary:{version}", row)
        eventually(lambda: len(dashboard.lines("Share of calls by version")) == 2)
        versions = [client.predict("canary:live", row).model.version for _ in range(200)]
    shares = {f"version {each}": versions.count(each) / 200 for each in (1, 2)}
    eventually(
        lambda: dashboard.lines("Share of calls by version") == pytest.approx(shares, abs=0.03)
    )
    assert dashboard.lines("Errors by version") == {"version 1": 0, "version 2": 0}


@pytest.fixture
def replica(tmp_path):
    """A healthy server for a test to break, with both of its dashboards."""
    models = shutil.copytree(DEMO, tmp_path / "models")
    with (
        serve(models, "--poll", 0.1, "--decisions", tmp_path / "decisions") as server,
        scraping([server], tmp_path) as prometheus,
    ):
        # UnderstoryDown is raised before the first scrape.
        eventually(lambda: prometheus.values("understory_ready == 1 unless on () ALERTS", "job"))
        yield SimpleNamespace(
            server=server,
            census=models / "census",
            dashboards=[Dashboard(name, prometheus) for name in ("service", "model")],
        )


def red_headlines(dashboard):
    """From the title of each to its number."""
    shown = {
        title: dashboard.headline(title)
        for title, panel in dashboard.panels.items()
        if panel["type"] == "stat" and "thresholds" in panel["fieldConfig"]["defaults"]
    }
    return {title: each[0] for title, each in shown.items() if each and each[1] == "red"}


@pytest.mark.parametrize(
    ("damage", "headline", "version"),
    [
        (lambda model: (model / "2").mkdir(), "Broken versions", "2"),
        (
            lambda model: write_labels(model, labels={"live": 2}),
            "Label or folder faults",
            "labels or folder",
        ),
    ],
    ids=["version", "label"],
)
def test_a_fault_in_a_model_turns_a_headline_red_and_lists_an_alert(
    damage, headline, version, replica
):
    for dashboard in replica.dashboards:
        assert dashboard.headline(headline) == dashboard.headline("Alerts firing") == (0, "green")
        assert red_headlines(dashboard) == {}
        assert dashboard.table("Alerts").empty

    damage(replica.census)
    eventually(lambda: "Alerts firing" in red_headlines(replica.dashboards[0]))
    for dashboard in replica.dashboards:
        assert red_headlines(dashboard) == {headline: 1, "Alerts firing": 1}
        [alert] = dashboard.table("Alerts").to_dict("records")
        assert (alert["State"], alert["Alert"], alert["Model"]) == (
            "firing",
            "UnderstoryModelBroken",
            "census",
        )
        assert 4 < alert["Active for"] < 120
        versions = dashboard.table("Versions")[["Version", "Replicas failing", "Replicas serving"]]
        assert versions.to_numpy().tolist() == [[version, 1, 0], ["1", 0, 1]]


def test_a_full_decision_log_turns_the_headlines_red(replica):
    service, server = replica.dashboards[0], replica.server
    # No file may pass this size, and the server's own log stays under it.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (40_000, -1))
    with (
        understory.Client(server.address, timeout=5) as client,
        pytest.raises(understory.UnderstoryError),
    ):
        client.explain("census", like_training(np.random.default_rng(0)))
    expected = {"Decision logs failing": 1, "Replicas not ready": 1, "Replicas ready": 0}
    eventually(lambda: red_headlines(service).items() >= expected.items())
    eventually(lambda: "UnderstoryDecisionLogFailing" in set(service.table("Alerts")["Alert"]))
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    eventually(lambda: not red_headlines(service).keys() & expected.keys())


def test_no_headline_is_green_while_no_replica_answers(replica):
    service = replica.dashboards[0]
    replica.server.process.terminate()
    expected = {"Alerts firing", "Replicas not ready", "Replicas ready"}
    eventually(lambda: red_headlines(service).keys() == expected)
    for title in (
        "Broken versions",
        "Label or folder faults",
        "Decision logs failing",
        "GPUs lost",
    ):
        assert service.headline(title) is None
    assert service.table("Alerts")["Alert"][0] == "UnderstoryDown"


def test_calls_that_time_out_raise_an_alert(stack):
    hopeless = ["--batch=20000", "--concurrency=4", "--timeout=0.05", "--seconds=2"]
    result = run("load", "late", EXAMPLES, "--server", stack.servers[0].address, *hopeless)
    assert "deadline" in result.stderr.lower()
    alerts = 'ALERTS{alertname="UnderstoryFailingCalls"}'
    eventually(lambda: "late" in stack.prometheus.values(alerts, "model"))
