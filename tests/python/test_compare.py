"""Comparisons and groups, against the fitted models' own answers and scikit-learn's metrics."""

import asyncio
import csv
import json
import os

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import understory
from tests.python.loans import as_categories, labels_of, lgb, make_loans, xgb
from tests.support.api import connect
from tests.support.binary import answers, output, refusal, serve
from tests.support.browser import chromium, complaints, resize
from understory.v1.inference_pb2 import CompareRequest

TABLE, RISK = make_loans()
TABLE = as_categories(TABLE).set_axis(range(100, 100 + len(TABLE)))
LABELS = np.asarray(labels_of("binary", RISK))
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(TABLE))
# Each takes a column that the other does not.
OLD, NEW = TABLE.drop(columns="debt"), TABLE.drop(columns="age")
BEFORE, AFTER = xgb(enable_categorical=True).fit(OLD, LABELS), lgb().fit(NEW, LABELS)
CHANCES = BEFORE.predict_proba(OLD)[:, 1], AFTER.predict_proba(NEW)[:, 1]
CHANGED = BEFORE.predict(OLD) != AFTER.predict(NEW)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare") / "models/credit"
    for model, table in ((BEFORE, OLD), (AFTER, NEW)):
        understory.export(model, folder, sample=table, classes=["repaid", "defaulted"])
    TABLE.assign(truth=LABELS, id=TABLE.index).to_csv(folder.parents[1] / "rows.csv", index=False)
    return folder


def check_quality(quality, chances, rows=slice(None), weights=WEIGHTS):
    truth, chances, weights = LABELS[rows], chances[rows], weights[rows]
    assert quality.auc == pytest.approx(
        metrics.roc_auc_score(truth, chances, sample_weight=weights), 1e-4
    )
    assert quality.log_loss == pytest.approx(
        metrics.log_loss(truth, chances, sample_weight=weights), 1e-5
    )
    assert quality.decision_shares["repaid"] == pytest.approx(
        np.average(chances <= 0.5, weights=weights)
    )
    shares, predicted, observed = np.array(quality.calibration).T
    assert (np.diff(predicted) > 0).all()
    assert shares @ predicted == pytest.approx(np.average(chances, weights=weights), 1e-5)
    assert shares @ observed == pytest.approx(np.average(truth, weights=weights))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_changes_columns_quality_and_groups(folder, device):
    options = {"labels": LABELS, "weights": WEIGHTS, "by": "job", "background": TABLE[:10]}
    with serve(folder, device=device) as server, understory.Client(server.address) as client:
        result = client.compare("credit:1", "credit:2", TABLE, **options)
        summary = client.summarize("credit:2", TABLE, **options)
        first, second = (
            client.explain(f"credit:{each}", TABLE, background=TABLE[:10]) for each in (1, 2)
        )
    assert (result.rows, result.decisions_changed) == (len(TABLE), CHANGED.sum())
    assert result.moves["repaid", "defaulted"] == (CHANGED & (CHANCES[1] > 0.5)).sum()
    assert list(result.changed().index) == list(TABLE.index[CHANGED])
    frames = [pd.DataFrame(each.contributions, columns=each.names) for each in (first, second)]
    differences = frames[1].sub(frames[0], fill_value=0)[result.names]
    np.testing.assert_allclose(result.mean, np.average(differences, 0, WEIGHTS), atol=1e-5)
    np.testing.assert_allclose(
        result.mean_absolute, np.average(abs(differences), 0, WEIGHTS), atol=1e-5
    )
    whole = np.average(second.margin - first.margin, weights=WEIGHTS)
    assert result.mean.sum() + result.baseline_difference == pytest.approx(whole, abs=1e-5)
    toward = differences[CHANGED].mul(np.where(CHANCES[1] > 0.5, 1, -1)[CHANGED], axis=0)
    assert [next(iter(each)) for each in result.changed()["causes"]] == list(toward.idxmax(axis=1))

    check_quality(result.before, CHANCES[0])
    jobs = TABLE["job"].astype(object).fillna("").to_numpy()
    assert set(result.groups) == set(summary.groups) == set(jobs)
    for job, group in result.groups.items():
        assert group.decisions_changed == CHANGED[jobs == job].sum()
        check_quality(group.after, CHANCES[1], jobs == job)
        check_quality(summary.groups[job].quality, CHANCES[1], jobs == job)
        sizes = np.average(abs(second.contributions[jobs == job]), 0, WEIGHTS[jobs == job])
        np.testing.assert_allclose(summary.groups[job].mean_absolute, sizes, atol=1e-5)


def test_in_process_and_asynchronous_forms_agree_over_many_batches(folder):
    rows = pd.concat([TABLE] * 12)
    local = understory.compare(folder / "1", folder / "2", rows, background=TABLE[:3])

    async def remotely(address):
        async with understory.AsyncClient(address) as client:
            return await client.compare("credit:1", "credit:2", rows, background=TABLE[:3])

    with serve(folder) as server:
        remote = asyncio.run(remotely(server.address))
    assert local.decisions_changed == remote.decisions_changed == 12 * CHANGED.sum()
    np.testing.assert_allclose(local.mean, remote.mean, atol=1e-6)
    assert f"{local.decisions_changed:,} decisions changed" in repr(local)
    same = understory.compare(folder / "1", folder / "1", TABLE)
    assert (same.decisions_changed, same.largest_difference, len(same.changed())) == (0, 0, 0)


def test_a_first_request_without_rows_still_sets_the_options(folder):
    first = CompareRequest(model="credit:1", other="credit:2", unit="UNIT_PREDICTION")
    rows = CompareRequest(records=json.loads(TABLE[:5].to_json(orient="records")))
    with serve(folder) as server, connect(server.address) as stubs:
        *_, totals = stubs.Compare(iter([first, rows]))
    assert (totals.all.rows, totals.unit) == (5, first.unit)


def test_groups_are_named_as_python_prints_them(folder):
    model = understory.load(folder / "2")
    for by, names in (
        (TABLE["age"] > 40, {"False", "True"}),
        (pd.cut(TABLE["age"].fillna(1), [0, 40, 200]), {"(0, 40]", "(40, 200]"}),
        (np.float32([0.1, np.nan] * 300), {"0.1", ""}),
    ):
        assert set(model.summarize(TABLE, by=by).groups) == names


def test_several_classes_and_regressions():
    grades = labels_of("classes", RISK)
    models = lgb().fit(TABLE, grades), lgb().fit(TABLE[:500], grades[:500])
    result = understory.compare(*models, TABLE, labels=grades)
    assert result.decisions_changed == (models[0].predict(TABLE) != models[1].predict(TABLE)).sum()
    auc = metrics.roc_auc_score(grades, models[1].predict_proba(TABLE), multi_class="ovr")
    assert result.after.auc == pytest.approx(auc)
    with pytest.raises(understory.FailedPreconditionError, match="other outputs or classes"):
        understory.compare(models[0], AFTER, TABLE)

    amounts = labels_of("positive", RISK)
    models = [lgb("Regressor", objective=each).fit(TABLE, amounts) for each in ("l2", "poisson")]
    result = understory.compare(*models, TABLE[:200], labels=amounts[:200])
    moved = models[1].predict(TABLE[:200]) - models[0].predict(TABLE[:200])
    assert (result.unit, result.after.auc) == ("prediction", None)
    assert result.mean.sum() + result.baseline_difference == pytest.approx(moved.mean(), abs=1e-4)


def test_the_command(folder):
    both = "compare", folder / "1", folder / "2", folder.parents[1] / "rows.csv"
    [result] = answers(*both, "--label", "truth", "--by", "job", "--keep", "job,id")
    assert (result["rows"], result["decisions_changed"]) == (len(TABLE), CHANGED.sum())
    assert result["after"]["auc"] == pytest.approx(metrics.roc_auc_score(LABELS, CHANCES[1]))
    assert sum(group["decisions_changed"] for group in result["groups"]) == CHANGED.sum()
    lines = list(csv.DictReader(output(*both, "--keep", "id", "--format", "csv").splitlines()))
    assert [int(line["id"]) for line in lines] == list(TABLE.index[CHANGED])
    assert [each["row"] for each in result["changed"]] == list(np.flatnonzero(CHANGED) + 1)
    text = output(*both, "--label", "truth", "--by", "job")
    for words in (
        f"{CHANGED.sum()} of {len(TABLE)} decisions",
        "repaid → defaulted",
        "auc",
        "nurse",
    ):
        assert words in text
    assert "more than 200 groups" in refusal(*both, "--by", "id")

    [summary] = answers("summarize", *both[2:], "--by", "job")
    [nurses] = (each for each in summary["groups"] if each["group"] == "nurse")
    expected = (CHANCES[1][TABLE["job"] == "nurse"] <= 0.5).mean()
    assert nurses["quality"]["decision_shares"][0] == pytest.approx(expected)
    assert "share of repaid" in output("summarize", *both[2:], "--by", "job")


def test_rows_come_from_the_log(folder, tmp_path):
    log, retrained = tmp_path / "log", lgb().fit(NEW[:400], LABELS[:400])
    understory.export(retrained, tmp_path / "next", sample=NEW, classes=["repaid", "defaulted"])
    with serve(folder, "--decisions", log) as server, understory.Client(server.address) as client:
        for start in range(0, 300, 10):
            client.predict("credit:2", TABLE[start : start + 10])
        client.predict("credit:1", TABLE[:5])
    expected = (AFTER.predict(NEW[:300]) != retrained.predict(NEW[:300])).sum()
    [result] = answers("compare", folder / "2", tmp_path / "next/1", log, "--by", "job")
    assert (result["rows"], result["decisions_changed"]) == (300, expected)
    assert result["changed"][0]["kept"]["request_id"]
    with pytest.raises(understory.InvalidArgumentError, match="read different columns"):
        understory.read_decisions(log)
    logged = understory.read_decisions(log, "credit:2")
    assert (
        understory.compare(folder / "2", tmp_path / "next/1", logged).decisions_changed == expected
    )
    assert "did not read the column" in refusal("compare", folder / "2", folder / "1", log)
    [file] = log.glob("*.jsonl")
    file.write_bytes(file.read_bytes().replace(b'"clerk"', b'"nurse"', 1))
    assert "chain is broken" in refusal("compare", folder / "2", tmp_path / "next/1", log)


def test_the_report_in_a_browser(folder, tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    groups = np.where(TABLE["age"] > 45, "over 45", hostile)
    path = understory.report(
        tmp_path / "report.html",
        folder / "2",
        TABLE,
        against=folder / "1",
        labels=LABELS,
        by=groups,
    )
    with chromium() as browser:
        browser.get(path.as_uri())
        for width in (360, 1100):
            resize(browser, width, 2400)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        if shots := os.environ.get("UNDERSTORY_SCREENSHOTS"):
            browser.save_screenshot(f"{shots}/report.png")
        text = browser.find_element("tag name", "body").text
        auc = f"{metrics.roc_auc_score(LABELS, CHANCES[1]):.4g}"
        for words in (
            "Partial dependence",
            hostile,
            auc,
            f"{CHANGED.sum()} of {len(TABLE):,} decisions",
        ):
            assert words in text
        assert len(browser.find_elements("tag name", "figure")) == 7
        assert browser.find_elements("css selector", "img, script, link") == []
        assert complaints(browser) == []
