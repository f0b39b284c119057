"""The manual's examples that start or call a server, other than those that open a page."""

import csv
import json
import re
import shlex

import duckdb
import numpy as np
import pandas as pd
import pytest
import xgboost

import understory
from tests.support.binary import DEMO, EXAMPLES, ROOT, eventually, serve
from tests.support.http import call, serve_http
from tests.support.manual import code_blocks, commands, example, shell
from tests.support.surface import command_flags

DECISIONS = "docs/tasks/decisions.md"
NEW_VERSIONS = "docs/tasks/new-versions.md"


@pytest.mark.parametrize(
    ("page", "word", "expected"),
    [
        ("docs/reference/service.md", "GetModel", "hours_per_week"),
        ("docs/tasks/serving.md", "understory load", "p99"),
        ("docs/tasks/deploying.md", "understory load", "p99"),
    ],
)
def test_commands_that_call_a_server(page, word, expected, tmp_path):
    lines = [line for line in commands(page, word) if word in line]
    with serve(DEMO) as server:
        script = "\n".join(lines).replace("127.0.0.1:50051", server.address)
        script = re.sub(
            r"load \S+ \S+(.*?)( --seconds \d+)?$",
            rf"load census {EXAMPLES}\1 --seconds 0.1",
            script,
            flags=re.MULTILINE,
        )
        assert expected in shell(script, tmp_path)


def test_the_reference_has_every_flag_of_serve():
    tables = re.findall(
        r"^\| `.*?\|", (ROOT / "docs/reference/server.md").read_text(), re.MULTILINE
    )
    listed = set(re.findall(r"--[a-z-]+", "".join(tables)))
    assert listed == set(command_flags()["serve"]) - {"--help"}


def test_the_example_of_an_http_error():
    with serve_http(DEMO) as server:
        reply = call(server, "/understory/v1/models/census:predict", {"records": [{"age": 1}]})
    assert reply.json == json.loads(example("docs/reference/http.md", "ABSENT", "json"))


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Rows, in a folder that has them as holdout.csv, and versions 3 and 4 of `credit`."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(18, 80, 200), "debt": random.normal(size=200)})
    defaulted = (table.debt - table.age / 40 + random.normal(size=200) > -1).astype(int)
    for version, trees in ((3, 2), (4, 20)):
        (folder := tmp_path / f"models/credit/{version}").mkdir(parents=True)
        model = xgboost.XGBClassifier(n_estimators=trees, n_jobs=1).fit(table, defaulted)
        model.save_model(folder / "model.json")
    table = table.assign(defaulted=defaulted, region=random.choice(["north", "south"], 200))
    table.to_csv(tmp_path / "holdout.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return table


def changed_rows(rows):
    """The positions of those that XGBoost itself decides differently under the two versions."""
    matrix = xgboost.DMatrix(rows[["age", "debt"]])
    before, after = (
        xgboost.Booster(model_file=f"models/credit/{version}/model.json").predict(matrix) > 0.5
        for version in (3, 4)
    )
    assert (before != after).any()
    return np.flatnonzero(before != after)


def run_python(code, **names):
    names["understory"] = understory
    exec(code, names)
    return names


def with_local_log(text):
    return text.replace("/var/lib/decisions", "decisions")


@pytest.fixture
def logged_rows(rows):
    """Those rows, once version 3 has decided them on the manual's server with a decision log."""
    _, _, *flags = shlex.split(with_local_log(example(DECISIONS, "understory serve", "sh")))
    with serve(None, *flags) as server, understory.Client(server.address) as client:
        client.predict("credit:3", rows[:1], metadata={"x-request-id": "loan-1042"})
        client.predict("credit:3", rows[1:], metadata={"x-request-id": "others"})
    return rows


def test_replaying_decisions(logged_rows, tmp_path):
    _, _, one, whole = map(with_local_log, code_blocks(DECISIONS, "sh"))
    printed = shell(one, tmp_path)
    assert all(text in printed for text in ("credit:3", "debt", "1 row scored again, 0 differing"))
    assert f"{len(logged_rows)} rows scored again, 0 differing" in shell(whole, tmp_path)


def test_querying_decisions(logged_rows):
    read = run_python(with_local_log(example(DECISIONS, "read_decisions")))["rows"]
    assert read.age.astype(int).tolist() == logged_rows.age.tolist()
    found = duckdb.sql(with_local_log(example(DECISIONS, "DuckDB", "sql"))).df()
    assert found.age.astype(int).tolist() == logged_rows.age.tolist()
    assert found.request_id[0] == "loan-1042"
    assert set(found.predicted_class) == {"0", "1"}


def test_comparing_versions(rows, tmp_path):
    changed = changed_rows(rows)
    printed = shell(example(NEW_VERSIONS, "holdout.csv", "sh"), tmp_path)
    assert f"{len(changed)} of {len(rows)} decisions change" in printed
    assert "north" in printed
    result = run_python(example(NEW_VERSIONS, "understory.compare"), rows=rows)["result"]
    assert result.changed().index.tolist() == changed.tolist()
    run_python(example(NEW_VERSIONS, "understory.report"), rows=rows)
    assert "north" in (tmp_path / "report.html").read_text()


def test_comparing_versions_on_past_calls(logged_rows, tmp_path):
    shell(with_local_log(example(NEW_VERSIONS, "changed.csv", "sh")), tmp_path)
    listed = list(csv.DictReader((tmp_path / "changed.csv").read_text().splitlines()))
    assert len(listed) == len(changed_rows(logged_rows))


def test_a_shadow_scores_but_never_answers(rows, tmp_path):
    (tmp_path / "models/credit/labels.json").write_text(example(NEW_VERSIONS, "shadow", "json"))
    with serve("models") as server, understory.Client(server.address) as client:

        def has_shadowed():
            assert client.predict("credit:live", rows[:1]).model.version == 3
            return any(
                count and name.startswith("understory_shadow_rows_total") and 'version="4"' in name
                for name, count in server.metrics().items()
            )

        eventually(has_shadowed)


def test_a_canary_answers_some_keys_and_each_key_keeps_its_version(rows, tmp_path):
    (tmp_path / "models/credit/labels.json").write_text(example(NEW_VERSIONS, "weights", "json"))
    with serve("models") as server:
        code = example(NEW_VERSIONS, "understory-key").replace("127.0.0.1:50051", server.address)
        names = run_python(code, rows=rows)
        with names["client"] as client:

            def version(key):
                metadata = {"understory-key": key}
                return client.predict("credit:live", rows[:1], metadata=metadata).model.version

            assert {version("customer-1042") for _ in range(20)} == {names["answer"].model.version}
            assert 3 <= [version(f"customer-{i}") for i in range(100)].count(4) <= 20
