"""Callers, while the replicas behind one name have different versions or break their streams."""

import contextlib
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost

import understory
from tests.python.network import Relay, running
from tests.support.binary import answers, refusal, run, serve

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(60_000, 3)), columns=list("abc"))


def export(folder, columns, seed=0, classes=2):
    rows = ROWS[list(columns)][:600]
    labels = np.random.default_rng(seed).integers(classes, size=len(rows))
    model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(rows, labels)
    understory.export(model, folder / "m")
    return model


@contextlib.contextmanager
def replicas(tmp_path, new_columns, count):
    """Only the first has version 2. Yields their addresses, each model by version, and them."""
    models = {1: export(tmp_path / "old", "ab")}
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    models[2] = export(tmp_path / "new", new_columns, seed=1)
    with contextlib.ExitStack() as stack:
        folders = ["new"] + ["old"] * (count - 1)
        servers = [stack.enter_context(serve(tmp_path / f, "--threads", 1)) for f in folders]
        yield "ipv4:" + ",".join(server.address for server in servers), models, servers


@pytest.mark.parametrize(("columns", "count"), [("ab", 8), ("ab", 2), ("cab", 8), ("c", 2)])
def test_a_plain_name_takes_whichever_version_answers(tmp_path, columns, count):
    with (
        replicas(tmp_path, columns, count) as (address, models, servers),
        understory.Client(address, retry=understory.Retry(attempts=1)) as client,
    ):
        versions = set()
        for call in range(60):
            rows = ROWS[: 60_000 if call % 20 == 19 else 5]
            result = client.explain("m", rows)
            model = models[result.model.version]
            versions.add(result.model.version)
            assert result.names == list(model.feature_names_in_)
            expected = model.predict_proba(rows[result.names])[:, 1]
            np.testing.assert_allclose(result.prediction, expected, atol=1e-6)
        assert versions == {1, 2} or columns != "ab"
        assert not [key for each in servers for key in each.metrics() if "NOT_FOUND" in key]


def test_a_stream_that_meets_a_new_version_starts_again(tmp_path):
    export(tmp_path, "cab")
    with serve(tmp_path) as server, understory.Client(server.address) as client:
        client.explain("m", ROWS[:5])
        export(tmp_path, "ab")
        with understory.Client(server.address) as other:
            other.load_model("m")
        assert client.explain("m", ROWS).names == ["a", "b"]


def test_the_command_line_finds_a_replica_with_its_version(tmp_path):
    ROWS[:5].to_csv(tmp_path / "rows.csv", index=False)
    with replicas(tmp_path, "ab", 4) as (address, _, _):
        for verb, lines in [("predict", 5), ("summarize", 1)] * 12:
            assert len(answers(verb, "m", tmp_path / "rows.csv", "--server", address)) == lines


@pytest.mark.parametrize(
    "verb", [["predict"], ["explain", "--interactions", "shapley"], ["transform"]]
)
def test_the_command_line_resumes_a_broken_stream_from_a_pipe(tmp_path, verb):
    export(tmp_path / "old", "abc", classes=3)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    export(tmp_path / "new", "abc", seed=1)
    rows = ROWS.to_csv(index=False).encode() + b"1,inf,1\n"
    words = [verb[0], "m", "-", *verb[1:], "--format", "csv"]
    words += [] if verb == ["transform"] else ["--reproducible"]
    with (
        serve(tmp_path / "old") as old,
        serve(tmp_path / "new") as new,
        running(Relay([old.address, new.address], [1_100_000] * 2)) as relay,
    ):
        broken = run(*words, "--server", relay.address, stdin=rows)
        whole = run(*words, "--server", old.address, stdin=rows)
    assert relay.breaks > 0
    assert broken.stderr == whole.stderr
    assert "row 60001" in whole.stderr or verb == ["transform"]
    # The rows just before a bad one are lost with their piece, which may be cut elsewhere.
    lines = [result.stdout.splitlines()[:40_000] for result in (broken, whole)]
    assert (len(lines[0]), lines[0]) == (40_000, lines[1])


def test_the_command_line_does_not_resume_on_other_files(tmp_path):
    export(tmp_path / "one", "ab")
    export(tmp_path / "other", "ab", seed=1)
    rows = ROWS.to_csv(index=False).encode()
    with (
        serve(tmp_path / "one") as one,
        serve(tmp_path / "other") as other,
        running(Relay([one.address, other.address], [700_000])) as relay,
    ):
        assert "m:1 now has other files" in refusal(
            "explain", "m", "-", "--server", relay.address, "--format", "csv", stdin=rows
        )
