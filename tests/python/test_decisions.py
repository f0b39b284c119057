"""The decision log on a real server, and replay."""

import contextlib
import hashlib
import json
import resource
import shutil
import ssl
import stat
import subprocess
import threading
from http.client import HTTPException

import duckdb
import numpy as np
import pandas as pd
import pytest
import trustme

import understory
from tests.python.varied_models import RECIPES, fitted
from tests.support.binary import BINARIES, DEMO, EXAMPLES, answers, eventually, output, run, serve
from tests.support.http import call, serve_http
from tests.test_security import issue

ROWS = [json.loads(line) for line in EXAMPLES.read_text().splitlines()]
PREDICT = "/understory/v1/models/census:predict"


def records(log, kind=None):
    lines = [line for file in sorted(log.glob("*.jsonl")) for line in file.read_text().splitlines()]
    return [each for each in map(json.loads, lines) if kind in (None, each["kind"])]


def replay(log, models=DEMO, *flags):
    result = run("replay", log, "--models", models, "--format", "jsonl", *flags)
    return result, json.loads(result.stdout)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A log of five calls of one row, named r0 to r4."""
    log = tmp_path_factory.mktemp("written") / "log"
    with serve_http(DEMO, "--decisions", log) as server:
        for i in range(5):
            assert call(server, PREDICT, {"records": ROWS[:1]}, {"x-request-id": f"r{i}"}).ok
    return log


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_door_is_recorded_with_what_was_sent_and_replays(tmp_path, device):
    log, tokens = tmp_path / "log", tmp_path / "tokens"
    tokens.write_text("loans app: s3cret\nunnamed\n")
    with (
        serve_http(DEMO, "--decisions", log, "--tokens", tokens, device=device) as server,
        understory.Client(server.address, token="s3cret") as client,
    ):
        explained = client.explain("census", ROWS, metadata={"x-request-id": "first"})
        reasons = client.reasons("census", ROWS, count=2, background=ROWS[:3])
        client.predict("census", [*ROWS, ROWS[0] | {"age": "old"}], keep_going=True)
        client.predict("census", pd.DataFrame(ROWS * 9000))
        ways = client.recourse("census", ROWS[:1], to=">50K", vary="capital_gain")
        client.summarize("census", ROWS)
        bearer = {"authorization": "Bearer unnamed"}
        assert call(server, PREDICT, {"records": ROWS}, bearer).ok
        assert call(server, "/v1/models/census:predict", {"instances": ROWS}, bearer).ok
        tensors = [
            {"name": name, "shape": [1, 1], "datatype": "BYTES", "data": [str(value)]}
            for name, value in ROWS[0].items()
        ]
        assert call(server, "/v2/models/census/infer", {"inputs": tensors}, bearer).ok
        client.unload_model("census")
    calls = records(log, "call")
    first = calls[0]
    assert (first["request_id"], first["token_name"], first["method"]) == (
        "first",
        "loans app",
        "Explain",
    )
    assert (first["model"], first["version"], first["model_sha256"]) == explained.model
    assert [row["prediction"][0] for row in first["rows"]] == list(explained.prediction)
    sent = np.float32([row["contributions"] for row in first["rows"]])
    assert (sent == explained.contributions).all()
    cells = dict(zip(first["columns"], first["rows"][0]["cells"], strict=True))
    assert cells == {name: str(ROWS[0][name]) for name in cells}
    assert [each["name"] for each in calls[1]["rows"][0]["reasons"]] == [
        each.name for each in reasons.reasons[0].reasons
    ]
    assert "old" in calls[2]["rows"][-1]["error"]
    assert [each["method"] for each in calls[-3:]] == ["Predict", "Predict", "ModelInfer"]
    assert calls[-1]["token_name"] == "the token on line 2"
    advice, summary = (json.loads(each["detail"]) for each in records(log, "reply"))
    assert advice["results"][0]["changes"] == ways.changes[0]
    assert int(summary["rows"]) == len(ROWS)
    events = [each["kind"] for each in records(log) if each["kind"] not in ("call", "reply")]
    assert events == ["opened", "loaded", "managed", "unloaded", "stopped"]
    [file] = log.iterdir()
    assert b"s3cret" not in file.read_bytes()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (log, file)] == [0o700, 0o600]
    result, report = replay(log)
    assert (report["rows"], report["differing"]) == (9005 * len(ROWS) + 3, 0)
    assert result.returncode == 0


@pytest.mark.parametrize("name", RECIPES)
def test_real_pipelines_replay(tmp_path, name):
    model, table = fitted(name)
    understory.export(model, tmp_path / "models/m", sample=table)
    with (
        serve(tmp_path / "models", "--decisions", tmp_path / "log") as server,
        understory.Client(server.address) as client,
    ):
        sent = client.predict("m", table[:200])
        if client.get_model("m").baseline:
            client.explain("m", table[:20], background=table[:5])
        logged = understory.read_decisions(tmp_path / "log")
        assert (client.predict("m", logged[:200]).prediction == sent.prediction).all()
    report = replay(tmp_path / "log", tmp_path / "models")[1]
    assert (report["differences"], report["rows"] >= 400) == ([], True)


def test_a_certificates_subject_is_recorded_at_both_ports(tmp_path):
    callers, own = trustme.CA(), trustme.CA()
    issue(callers, tmp_path, "caller")
    flags = [*issue(own, tmp_path, "server"), "--tls-client-ca", tmp_path / "caller-ca.pem"]
    files = tmp_path / "caller.pem", tmp_path / "caller.key"
    context = ssl.create_default_context(cafile=tmp_path / "server-ca.pem")
    context.load_cert_chain(*files)
    with serve_http(DEMO, *flags, "--decisions", tmp_path / "log") as server:
        assert call(server, PREDICT, {"records": ROWS}, tls=context).ok
        trust = [
            "--tls-ca",
            tmp_path / "server-ca.pem",
            "--tls-cert",
            files[0],
            "--tls-key",
            files[1],
        ]
        output("predict", "census", EXAMPLES, "--server", server.address, *trust)
    over_http, over_grpc = (each["certificate"] for each in records(tmp_path / "log", "call"))
    assert over_http == over_grpc
    assert "OU=Testing cert" in over_http


def test_every_answered_call_is_there_after_a_kill_and_replicas_share_a_folder(tmp_path):
    log, answered = tmp_path / "log", []

    def keep_calling(server, name):
        with contextlib.suppress(OSError, HTTPException):
            for i in range(100_000):
                assert call(server, PREDICT, {"records": ROWS}, {"x-request-id": f"{name}-{i}"}).ok
                answered.append(f"{name}-{i}")

    with serve_http(DEMO, "--decisions", log, "--decisions-file-mib", 1) as survivor:
        with contextlib.suppress(AssertionError), serve_http(DEMO, "--decisions", log) as server:
            callers = [threading.Thread(target=keep_calling, args=(server, i)) for i in range(8)]
            for each in callers:
                each.start()
            for _ in range(3):
                assert call(survivor, PREDICT, {"records": ROWS * 700}).ok
            eventually(lambda: len(answered) > 300)
            server.process.kill()
            for each in callers:
                each.join()
        assert call(survivor, PREDICT, {"records": ROWS}).ok
    [killed] = [file for file in log.iterdir() if b'"0-0"' in file.read_bytes()]
    killed.write_bytes(killed.read_bytes() + b'{"format_version":1,"kind":"ca')
    result, report = replay(log)
    assert (result.returncode, report["differing"]) == (0, 0)
    assert "the last record is torn" in result.stderr
    with serve(DEMO, "--decisions", log):
        assert len(list(log.glob("*.torn"))) == 1
    assert len(answered) > 300
    assert set(answered) <= {each["request_id"] for each in records(log, "call")}
    assert records(log, "rotated")


def test_a_full_disk_refuses_calls_until_there_is_room(tmp_path):
    log = tmp_path / "log"
    with serve_http(DEMO, "--decisions", log) as server:
        # No file may pass this size, and its own log stays under it.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (40_000, -1))
        statuses = [call(server, PREDICT, {"records": ROWS}).status for _ in range(60)]
        taken = statuses.index(503)
        assert statuses == [200] * taken + [503] * (60 - taken)
        assert call(server, "/v2/health/ready").status != 200
        assert server.metrics()["understory_decision_log_failing"] == 1
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        eventually(lambda: call(server, "/v2/health/ready").status == 200)
        assert call(server, PREDICT, {"records": ROWS}).ok
    assert len(records(log, "call")) == taken + 1
    assert replay(log)[0].returncode == 0


def sealed(line):
    """As a forger would, gives an edited line its own digest."""
    start = line[: line.rindex(',"digest":')]
    return f'{start},"digest":"{hashlib.sha256(start.encode()).hexdigest()}"}}'


def overturned(line):
    return line.replace('"predicted_class":">50K"', '"predicted_class":"<=50K"')


@pytest.mark.parametrize(
    ("edit", "fault", "differing"),
    [
        (lambda lines: [*lines[:3], overturned(lines[3]), *lines[4:]], "line 4: it was edited", 1),
        (lambda lines: [*lines[:3], sealed(overturned(lines[3])), *lines[4:]], "was replaced", 1),
        (lambda lines: lines[:3] + lines[5:], "line 4: a gap of 2 records", 0),
        (lambda lines: lines[:4] + lines[3:], "is repeated", 0),
        (lambda lines: lines[2:], "the records before it are missing", 0),
        (lambda lines: [*lines[:3], lines[3][:99], *lines[4:]], "it is not a record", 0),
    ],
)
def test_an_edit_or_a_gap_shows(written, tmp_path, edit, fault, differing):
    [file] = written.iterdir()
    (tmp_path / file.name).write_text("\n".join(edit(file.read_text().splitlines())) + "\n")
    result, report = replay(tmp_path)
    [found] = report["chain_faults"]
    assert fault in found
    assert (result.returncode, report["differing"]) == (1, differing)


def test_a_line_after_a_files_end_is_not_taken_for_a_torn_one(written, tmp_path):
    [file] = written.iterdir()
    forged = file.read_text().splitlines()[3].replace('"sequence":4', '"sequence":"x"')
    (tmp_path / file.name).write_text(file.read_text() + forged)
    assert "it is not a record" in replay(tmp_path)[1]["chain_faults"][0]
    assert len(understory.read_decisions(tmp_path)) == 5


def test_records_that_have_lost_their_line_ends_are_not_taken_for_a_torn_one(written, tmp_path):
    [file] = written.iterdir()
    (tmp_path / file.name).write_bytes(file.read_bytes().replace(b"\n", b"\r"))
    assert "it is not a record" in replay(tmp_path)[1]["chain_faults"][0]


def test_a_row_that_was_rejected_for_its_type_is_no_difference_and_no_decision(tmp_path):
    odd = [ROWS[0] | {"occupation": 1.5}, ROWS[0] | {"age": [1]}, ROWS[0]]
    with serve_http(DEMO, "--decisions", tmp_path) as server:
        assert len(call(server, PREDICT, {"records": odd, "keep_going": True}).ok["problems"]) == 2
    assert replay(tmp_path)[0].returncode == 0
    assert len(understory.read_decisions(tmp_path)) == 1
    assert answers("compare", DEMO / "census/1", DEMO / "census/1", tmp_path)[0]["rows"] == 1


def test_a_retention_removes_old_files_and_leaves_no_gap(tmp_path):
    log = tmp_path / "log"
    with serve_http(DEMO, "--decisions", log, "--decisions-file-mib", 1) as server:
        for _ in range(8):
            assert call(server, PREDICT, {"records": ROWS * 1000}).ok
    oldest, *_ = sorted(log.iterdir())
    subprocess.run(["touch", "-d", "40 days ago", oldest], check=True)
    with serve(DEMO, "--decisions", log):
        pass
    assert oldest.exists()
    with serve(DEMO, "--decisions", log, "--decisions-days", 30):
        eventually(lambda: not oldest.exists())
    result = replay(log)[0]
    assert (result.returncode, "a retention removed" in result.stderr) == (0, True)
    sorted(log.glob(oldest.name[:35] + "*"))[0].unlink()
    assert "no retention removed them" in replay(log)[1]["chain_faults"][0]


def test_one_decision_is_shown_and_a_missing_bundle_is_named(written, tmp_path):
    text = output("replay", written, "--models", DEMO, "--request-id", "r2")
    [first, *_] = records(written, "call")
    for words in (
        first["model_sha256"],
        "Row 1: >50K",
        "baseline",
        ROWS[0]["occupation"],
        "1 row scored",
    ):
        assert words in text
    assert (
        'no request "r9"' in run("replay", written, "--models", DEMO, "--request-id", "r9").stderr
    )

    shutil.copytree(DEMO / "census/1", tmp_path / "renamed/7")
    assert answers("replay", written, "--models", tmp_path)[0]["rows"] == 5
    with (tmp_path / "renamed/7/serving.json").open("a") as file:
        file.write("\n")
    result, report = replay(written, tmp_path)
    assert (result.returncode, report["rows"], report["unchecked"]) == (1, 0, 5)
    assert first["model_sha256"] in result.stderr


def test_duckdb_reads_it_as_it_is(written):
    query = f"""SELECT request_id, row.predicted_class FROM
        (SELECT request_id, unnest(rows) AS row FROM read_json('{written}/*.jsonl')) ORDER BY 1"""
    assert duckdb.sql(query).fetchall() == [(f"r{i}", ">50K") for i in range(5)]


def test_a_folder_that_cannot_be_written_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    command = [BINARIES["cpu"], "serve", "--models", DEMO, "--decisions", tmp_path / "file/log"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, "--decisions" in result.stderr) == (1, True)
