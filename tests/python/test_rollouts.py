"""Canaries, shadows, digests and version numbers, on a real server."""

import datetime
import json
import queue
import shutil
import subprocess

import pytest
import xgboost

import understory
from tests.python.loans import labels_of, make_loans, xgb
from tests.support.api import connect
from tests.support.binary import eventually, output
from tests.support.http import call, serve_http
from understory.v1.inference_pb2 import PredictRequest

TABLE, RISK = make_loans(gaps=False)
TABLE = TABLE[["age", "income", "debt"]]
LABELS = labels_of("binary", RISK)
MODELS = [xgb().fit(TABLE[columns], LABELS) for columns in (list(TABLE), ["age", "debt"])]


@pytest.fixture
def rollout(tmp_path):
    """A server of two versions, its client, and a function that writes labels.json."""
    folder = tmp_path / "models/credit"
    for model in MODELS:
        understory.export(model, folder)
    with (
        serve_http(folder.parent, "--poll", 0, "--decisions", tmp_path / "log") as server,
        understory.Client(server.address) as client,
    ):

        def write(live, **more):
            labels = {"format_version": 2, "rollouts": {"live": live}} | more
            (folder / "labels.json").write_text(json.dumps(labels))
            client.load_model("credit")

        yield server, client, write


def test_weights_share_the_keys_steadily(rollout, tmp_path):
    server, client, write = rollout

    def versions():
        keys = ({"understory-key": f"customer {i}"} for i in range(400))
        return [
            client.predict("credit:live", TABLE[:1], metadata=key).model.version for key in keys
        ]

    write({"weights": {"1": 90, "2": 10}})
    few = versions()
    assert 20 <= few.count(2) <= 60
    assert versions() == few
    for i in (few.index(1), few.index(2)):
        body = {"instances": TABLE[:1].to_dict("records")}
        reply = call(
            server, "/v1/models/credit:live:predict", body, {"understory-key": f"customer {i}"}
        )
        assert reply.headers["understory-version"] == str(few[i])
    write({"weights": {"1": 1, "2": 1}})
    half = versions()
    assert 160 <= half.count(2) <= 240
    assert all(now >= then for then, now in zip(few, half, strict=True))
    with pytest.raises(understory.FailedPreconditionError, match="move it first"):
        client.unload_model("credit:2")

    with pytest.raises(understory.InvalidArgumentError):
        client.predict("credit:2", {"age": "old", "debt": 1})
    metrics = server.metrics()
    calls, errors, timed = (
        metrics[f'understory_version_{name}{{model="credit",version="2"}}']
        for name in ("calls_total", "errors_total", "call_seconds_count")
    )
    assert (calls > half.count(2), errors > 0, timed) == (True, True, calls)
    lines = next((tmp_path / "log").iterdir()).read_text().splitlines()
    moves = [each["detail"] for each in map(json.loads, lines) if each["kind"] == "labelled"]
    assert moves == ["version 1 (90%) and version 2 (10%)", "version 1 (50%) and version 2 (50%)"]


def test_a_caller_without_a_key_is_answered_even_by_a_rare_version(rollout):
    _, client, write = rollout
    write({"weights": {"1": 1, "2": 30}})
    assert {client.predict("credit:live", TABLE[:2]).model.version for _ in range(400)} == {1, 2}


def test_a_shadow_counts_its_differences_and_answers_no_one(rollout):
    server, client, write = rollout
    write({"shadow": 2, "shadow_share": 1}, labels={"live": 1})
    first, second = (client.predict(f"credit:{each}", TABLE[:320]) for each in (1, 2))
    for start in range(0, 320, 64):
        sent = client.predict("credit:live", TABLE[start : start + 64])
        assert (sent.prediction == first.prediction[start : start + 64]).all()
    assert client.predict("credit", TABLE[:1]).model.version == 1
    own = 'model="credit",version="2"'
    eventually(lambda: server.metrics().get(f"understory_shadow_difference_count{{{own}}}") == 320)
    metrics = server.metrics()
    changed = metrics['understory_shadow_rows_total{model="credit",outcome="changed",version="2"}']
    assert changed == (first.predicted_class != second.predicted_class).sum() > 0
    total = metrics[f"understory_shadow_difference_sum{{{own}}}"]
    assert total == pytest.approx(abs(first.prediction - second.prediction).sum())

    write({"shadow": 1, "shadow_share": 1}, labels={"live": 2})  # It lacks the column income.
    assert client.predict("credit:live", TABLE[:3]).model.version == 2
    failed = 'understory_shadow_rows_total{model="credit",outcome="failed",version="1"}'
    eventually(lambda: server.metrics().get(failed) == 3)


def test_a_stream_that_has_a_shadow_is_given_the_drains_time(rollout):
    server, _, write = rollout
    write({"shadow": 2, "shadow_share": 1}, labels={"live": 1})
    request = PredictRequest(model="credit:live", records=[{"age": 40, "income": 9, "debt": 1}])
    requests = queue.SimpleQueue()
    with connect(server.address) as stubs:
        replies = stubs.PredictStream(iter(requests.get, None))
        requests.put(request)
        assert next(replies).rows.first == 0
        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(3)
        requests.put(request)
        requests.put(None)
        assert [reply.rows.first for reply in replies] == [1]
    assert server.process.wait(30) == 0


@pytest.mark.parametrize(
    ("live", "message"),
    [
        ({"weights": {"1": 1, "3": 1}}, "cannot move to version 3"),
        ({"weights": {"1": -1, "2": 2}}, "zero or more"),
        ({"weights": {"1": 0}}, "above zero"),
        ({"shadow": 2}, "either weights, or a version"),
        ({"weights": {"1": 1}, "shadow": 2, "shadow_share": 10}, "from 0 to 1"),
    ],
)
def test_a_bad_rollout_changes_nothing(rollout, live, message):
    _, client, write = rollout
    write({"weights": {"1": 1}})
    with pytest.raises(understory.FailedPreconditionError, match=message):
        write(live)
    assert client.predict("credit:live", TABLE[:1]).model.version == 1


def test_a_model_can_be_named_by_its_digest(rollout):
    _, client, _ = rollout
    first = client.predict("credit:1", TABLE[:1]).model
    for digest in (first.sha256, first.sha256[:12]):
        assert client.predict(f"credit:{digest}", TABLE[:1]).model == first
    with pytest.raises(understory.NotFoundError, match="no version with the digest"):
        client.predict("credit:" + "f" * 64, TABLE[:1])


def test_export_never_reuses_a_number_and_records_its_origin(tmp_path):
    for expected in (1, 2, 3):
        assert understory.export(MODELS[0], tmp_path).version == expected
        text = output("describe", tmp_path / str(expected))
        shutil.rmtree(tmp_path / str(expected))
    assert f"xgboost {xgboost.__version__}" in " ".join(text.split())
    assert f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d}" in text
    assert len(list(tmp_path.iterdir())) == 1
