"""What users depend on. docs/maintainers/contributing.md says how these files may change."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import understory
from tests.support.binary import BINARIES, answers, refusal, serve
from tests.support.surface import command_flags, metric_labels, python_names

HERE = Path(__file__).parent
NAMES = json.loads((HERE / "names.json").read_text())
CASES = [
    (version, json.loads(line))
    for version in ("v1", "v2")
    for line in (HERE / version / "answers.jsonl").read_text().splitlines()
]


def assert_kept(then, now, place="the answer"):
    """Objects may gain keys, and numbers may differ by their rounding."""
    if isinstance(then, dict):
        assert [key for key in now if key in then] == list(then), place
        for key in then:
            assert_kept(then[key], now[key], f"{place}.{key}")
    elif isinstance(then, list):
        for i, (old, new) in enumerate(zip(then, now, strict=True)):
            assert_kept(old, new, f"{place}[{i}]")
    elif isinstance(then, int | float):
        assert now == pytest.approx(then, rel=1e-5, abs=1e-5), place
    else:
        assert now == then, place


def lost(kind, now):
    gone = {key: set(names) - set(now.get(key, ())) for key, names in NAMES[kind].items()}
    return {key: names for key, names in gone.items() if names or key not in now}


@pytest.fixture(scope="module", params=BINARIES)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for repository in HERE.glob("v*/repository"):
        shutil.copytree(repository, folder, dirs_exist_ok=True)
    with serve(folder, device=request.param) as running:
        assert not running.events("model_failed")
        yield running


@pytest.mark.parametrize(
    ("version", "case"), CASES, ids=[" ".join(case["command"]) for _, case in CASES]
)
def test_stored_bundles_give_the_same_answers(server, version, case):
    rows = HERE / version / "rows.csv"
    assert_kept(case["answers"], answers(*case["command"], rows, "--server", server.address))


def test_a_stored_decision_log_opens_and_replays():
    log = HERE / "v2/decisions"
    [replayed] = answers("replay", log, "--models", HERE / "v2/repository")
    assert (replayed["rows"], replayed["differing"], replayed["chain_faults"]) == (20, 0, [])
    ages = pd.read_csv(HERE / "v2/rows.csv", dtype=str)["age"].tolist()
    assert understory.read_decisions(log, "loans")["age"].tolist() == ages * 3


def test_the_first_releases_tutorial_gives_what_it_showed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exporting, client, asking = (HERE / "v1/tutorial.txt").read_text().partition("client = ")
    exec(exporting, names := {})
    with serve("models") as server:
        exec(client + asking.replace("localhost:50051", server.address), names)
    printed = capsys.readouterr().out
    assert "0 decisions changed, 0 rejected" in printed
    assert "4000 -2.251657    0.094183  557.7498" in printed
    assert (tmp_path / "beeswarm.png").exists()


def test_no_flag_is_lost():
    assert not lost("flags", command_flags())


def test_no_python_name_is_lost():
    assert not lost("python", python_names())


def test_no_metric_or_label_is_lost(tmp_path):
    for repository in HERE.glob("v*/repository"):
        shutil.copytree(repository, tmp_path / "models", dirs_exist_ok=True)
    (tmp_path / "models/broken/1").mkdir(parents=True)
    with serve(tmp_path / "models", "--decisions", tmp_path / "log", device="cuda") as server:
        answers("explain", "grades", HERE / "v1/rows.csv", "--server", server.address)
        refusal("describe", "nothing", "--server", server.address)
        assert not lost("metrics", metric_labels(server))
