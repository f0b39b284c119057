"""The metrics of a server's work and of what its models see; the version and health commands."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import batch_of, connect
from tests.support.binary import BINARIES, CENSUS, DEMO, ROOT, eventually, output, refusal, serve
from tests.support.surface import metric_labels


def series(server, name):
    """The metric's labels, with each series' value."""
    lines = "".join(f"{key} {value}\n" for key, value in server.metrics().items())
    samples = [s for family in text_string_to_metric_families(lines) for s in family.samples]
    return pd.DataFrame([s.labels | {"value": s.value} for s in samples if s.name == name])


def by(server, name, *labels):
    return series(server, f"understory_{name}").groupby(list(labels))["value"].sum()


def total(server, name):
    return series(server, f"understory_{name}")["value"].sum()


@pytest.mark.parametrize("device", BINARIES)
def test_what_the_model_saw_and_said(people, device):
    rows = people.assign(race=people["race"].mask(people.index < 30, "Martian"))
    with serve(DEMO, device=device) as server, connect(server.address) as calls:
        assert total(server, "column_bin_rows_total") == 0
        reply = calls.Explain(model="census", batch=batch_of(rows))
        assert total(server, "watched_rows_total") == len(rows)
        assert by(server, "column_missing_total", "column").to_dict() == rows.isna().sum().to_dict()
        assert by(server, "column_unseen_total", "column")[lambda n: n > 0].to_dict() == {
            "race": 30
        }

        bins = by(server, "column_bin_rows_total", "column", "bin")
        assert set(bins.groupby("column").sum()) == {len(rows)}
        assert bins["race", "other"] == 30
        assert bins["sex", "=Male"] == (rows["sex"] == "Male").sum()
        assert bins["capital_gain"].to_dict() == {
            "<=0": (rows["capital_gain"] <= 0).sum(),
            ">0": (rows["capital_gain"] > 0).sum(),
            "missing": 0,
        }
        shares = by(server, "column_bin_training_share", "column", "bin")
        np.testing.assert_allclose(shares.groupby("column").sum(), 1)
        assert shares["age"].drop("missing").between(0.07, 0.13).all()

        assert by(server, "column_bin_position", "column", "bin")["capital_gain"].to_dict() == {
            "<=0": 0,
            ">0": 1,
            "missing": 2,
        }

        predictions = np.frombuffer(reply.batch.predictions)
        for edge, count in by(server, "prediction_bucket", "le").items():
            assert count == (predictions <= float(edge)).sum()
        sizes = abs(np.frombuffer(reply.batch.contributions, "<f4").reshape(len(rows), -1))
        means = by(server, "column_contribution_total", "column")[rows.columns] / len(rows)
        np.testing.assert_allclose(means, sizes.mean(axis=0), rtol=1e-5)

        calls.Predict(model="census", batch=batch_of(rows))
        calls.Explain(model="census", batch=batch_of(rows), options={"grouping": "features"})
        assert total(server, "watched_explanations_total") == len(rows)


def test_no_label_or_example_shows_a_value_that_few_training_rows_had(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"pay": random.lognormal(10, 1, 600).round(2), "children": np.arange(600) % 3}
    )
    table["clinic"] = ["Alder"] * 19 + ["Birch"] * 20 + ["Cedar"] * 561
    (bundle := tmp_path / "m/1").mkdir(parents=True)
    columns = ["--categorical", "clinic", "--continuous", "pay,children"]
    output(
        "fit", "-", *columns, "--out", bundle / "preprocessing.json", stdin=table.to_csv().encode()
    )
    data = xgboost.DMatrix(features := random.normal(size=(99, 3)), features.sum(axis=1))
    xgboost.train({}, data, 2).save_model(bundle / "model.json")
    serving = {"format_version": 1, "examples": table[:1].to_dict("records")}
    (bundle / "serving.json").write_text(json.dumps(serving))
    with serve(tmp_path) as server, connect(server.address) as calls:
        bins = by(server, "column_bin_training_share", "column", "bin")
        example = dict(calls.GetModel(model="m").model.example_request.records[0])
    assert set(bins["clinic"].index) == {"=Birch", "=Cedar", "other", "missing"}
    assert set(bins["pay"].index) == {*(f"<=p{rank}0" for rank in range(1, 10)), ">p90", "missing"}
    assert {"<=0", "<=1"} < set(bins["children"].index)
    assert example == {"pay": round(table["pay"].median(), -3), "children": 1, "clinic": "Cedar"}


def test_a_sample_stands_for_its_batch(people):
    rows = pd.concat([people] * 200, ignore_index=True)
    rows["sex"] = np.where(rows.index < 15_000, "Female", "Male")
    with serve(DEMO) as server, connect(server.address) as calls:
        calls.Predict(model="census", batch=batch_of(rows))
        for _ in range(20):
            calls.Predict(model="census", batch=batch_of(people.assign(sex="Female")))
        assert total(server, "watched_rows_total") == total(server, "prediction_count") == 66_000
        women = by(server, "column_bin_rows_total", "column", "bin")["sex", "=Female"]
        assert women == pytest.approx(21_000, abs=20)


def test_a_wide_model_is_watched_where_its_trees_look(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 300))).add_prefix('a "')
    prices = 1e5 + 2e4 * (table.iloc[:, 7] + table.iloc[:, 250])
    (tmp_path / "m/1").mkdir(parents=True)
    booster = xgboost.train({"max_depth": 2}, xgboost.DMatrix(table, prices), 30)
    booster.save_model(tmp_path / "m/1/model.json")
    with serve(tmp_path, "--watch-columns", 2) as server, connect(server.address) as calls:
        calls.Predict(model="m", batch=batch_of(table))
        assert set(by(server, "column_missing_total", "column").index) == {'a "7', 'a "250'}
        assert series(server, "understory_column_bin_rows_total").empty
        buckets = by(server, "prediction_bucket", "le").sort_values().diff()
        assert buckets.max() < len(table) / 3
    with serve(tmp_path, "--watch-columns", 0) as server:
        assert series(server, "understory_watched_rows_total").empty


def test_a_versions_series_end_with_it(tmp_path):
    shutil.copytree(CENSUS, tmp_path / "m/1")
    with serve(tmp_path, "--poll", 0.02) as server:
        (tmp_path / "m/1").rename(tmp_path / "m/2")
        eventually(lambda: server.events("model_unloaded"))
        assert not [name for name in server.metrics() if 'version="1"' in name]
        assert by(server, "model_resident_bytes", "version")["2"] > 10_000


@pytest.mark.parametrize(("device", "label"), [("cpu", "cpu"), ("cuda", "gpu")])
def test_stages_batches_and_the_process(people, device, label):
    with serve(DEMO, device=device) as server, connect(server.address) as calls:
        calls.Explain(model="census", batch=batch_of(people))
        stages = by(server, "stage_duration_seconds_sum", "device", "stage")[label]
        assert (stages["queue"] > 0, stages["compute"] > 0) == (True, True)
        assert (stages["transfer"] > 0) == (label == "gpu")
        assert stages.sum() < total(server, "request_duration_seconds_sum")
        assert by(server, "batch_rows_sum", "device").to_dict() == {label: len(people)}
        assert by(server, "model_info", "device").to_dict() == {label: 1}
        assert (total(server, "gpu_memory_bytes") > 0) == (label == "gpu")
        figures = server.metrics()
        assert (
            1e6 < figures["process_resident_memory_bytes"] < figures["process_virtual_memory_bytes"]
        )
        assert 3 < figures["process_open_fds"] < figures["process_max_fds"]
        [build] = series(server, "understory_build_info").itertuples()
    assert output("--version").startswith(f"understory {build.version}\ncommit {build.commit}\n")


def test_the_version_is_the_python_clients_too():
    project = (DEMO.parents[2] / "client/python/pyproject.toml").read_text()
    version = json.loads(re.findall(r"^version = (.*)", project, re.MULTILINE)[0])
    assert re.fullmatch(
        rf"understory {version}\ncommit \S+\nback ends: cpu .*, cuda .*\n", output("--version")
    )


def test_the_health_command():
    with serve(DEMO, "--health", "127.0.0.1:0", "--linger", 5) as server:
        assert output("health", "--server", server.address) == "ready\n"
        server.process.terminate()
        eventually(lambda: server.events("stopping"))
        assert "is not ready" in refusal("health", "--server", server.health_address)
        assert output("health", "--server", server.address, "--check", "liveness") == "live\n"
    assert "cannot reach a server at" in refusal("health", "--server", server.address)


def test_the_manual_lists_every_metric_with_its_labels(tmp_path, people):
    for version in ("1", "2"):
        shutil.copytree(CENSUS, tmp_path / "m" / version)
    (tmp_path / "m/3").mkdir()
    labels = {"labels": {"live": 1}, "rollouts": {"live": {"shadow": 2, "shadow_share": 1}}}
    (tmp_path / "m/labels.json").write_text(json.dumps({"format_version": 2} | labels))
    with serve(tmp_path) as server, connect(server.address) as calls:
        calls.Predict(model="m:live", batch=batch_of(people))
        eventually(lambda: "understory_shadow_rows_total" in metric_labels(server))
        served = {
            re.sub(r"_(bucket|count|sum)$", "", name): set(labels) - {"le"}
            for name, labels in metric_labels(server).items()
        }
    page = (ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| \w+ \|(.*?)\|", page, re.MULTILINE)
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in rows} == served


def test_the_series_of_many_models_are_bounded_and_the_busiest_are_watched(tmp_path, people):
    names = [f"m{i:03}" for i in range(100)]
    for name in names:
        (tmp_path / name).symlink_to(DEMO / "census")
    with serve(tmp_path, "--watch-series", 1000) as server, connect(server.address) as calls:
        for name in names:
            calls.Predict(model=name, batch=batch_of(people[: 9 if name == "m077" else 1]))
        assert len(server.metrics()) < 1000 + 33 * 4 * 20 + 32 * 16 + 100 * 8 + 100
        assert len(series(server, "understory_version_calls_total")) == 32
        watched = set(series(server, "understory_watched_rows_total")["model"])
        assert "m077" in watched
        drift = [
            key
            for key in server.metrics()
            if re.match(r"understory_(column|watched|prediction)_", key)
        ]
        assert 1000 - len(drift) / len(watched) < len(drift) <= 1000
        assert total(server, "unwatched_versions") == 100 - len(watched)
        assert by(server, "request_duration_seconds_count", "model")[":other"] == 100 - 32
        assert set(series(server, "understory_requests_total")["model"]) == set(names)
