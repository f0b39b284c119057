"""The first five minutes with the command: help, its examples, slips of the hand, and `list`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost

import understory
from tests.support.binary import CENSUS, DEMO, EXAMPLES, answers, output, refusal, run, serve
from tests.support.manual import shell
from tests.support.surface import command_flags


@pytest.fixture
def examples_folder(tmp_path):
    """Holds the files that the examples name."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"amount": random.integers(1, 99, 40), "term": random.integers(1, 9, 40)})
    late = rows["amount"] > 50
    for trees in (2, 3):
        model = xgboost.XGBClassifier(n_estimators=trees, n_jobs=1).fit(rows, late)
        understory.export(model, tmp_path / "models/credit", classes=["repaid", "late"])
    model.save_model(tmp_path / "model.json")
    rows = rows.assign(id=rows.index, region="north", outcome=np.where(late, "late", "repaid"))
    for name in ("rows.csv", "train.csv"):
        rows.to_csv(tmp_path / name, index=False)
    return tmp_path


def test_every_command_has_examples_that_run(examples_folder):
    lines = []
    for command in filter(None, command_flags()):
        examples = re.findall(rf"^  (understory {command} .*)", output("help", command), re.M)
        assert examples, command
        lines += examples
    with serve(examples_folder / "models", "--decisions", examples_folder / "log") as server:
        output("predict", "credit", examples_folder / "rows.csv", "--server", server.address)
        script = "\n".join(line for line in lines if not line.startswith("understory serve"))
        printed = shell(script.replace("localhost:50051", server.address), examples_folder)
    assert "The chain is whole" in printed


def test_help_is_in_plain_words_and_fits_the_page():
    assert output("help") == output("--help") == run().stderr
    assert output("version") == output("--version")
    for command in filter(None, command_flags()):
        text = output("help", command)
        assert text == output(command, "--help")
        assert not re.search(r"TEXT|UINT|FLOAT|REQUIRED|Needs:|Excludes:|\{|\.\.\. \.\.\.", text)
        assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["explian", "a", "b"], 'no command "explian"; did you mean "explain"?'),
        (["help", "sumarize"], 'did you mean "summarize"?'),
        (["\x1b[2J"], 'no command "\\u001b[2J"; the choices are help, version, serve'),
        (["predict", "a", "b", "--formt=csv"], 'no flag "--formt"; did you mean "--format"?'),
        (["explain", "a", "b", "--unit", "point"], 'did you mean "points"?'),
        (["predict"], "Usage: understory predict MODEL ROWS..."),
        ([], "Commands:"),
    ],
)
def test_wrong_usage_says_what_was_probably_meant(words, advice):
    result = run(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr


def test_a_name_without_a_server_is_told_to_add_one():
    assert "add --server" in refusal("predict", "census", EXAMPLES)
    assert "add --server" in refusal("compare", CENSUS, "census:2", EXAMPLES)
    assert "--server" not in refusal("describe", "models/nothing/1")


def test_list_gives_every_version_with_its_labels_and_faults(tmp_path):
    shutil.copytree(DEMO, tmp_path, dirs_exist_ok=True)
    (tmp_path / "census/2").mkdir()
    (tmp_path / "census/labels.json").write_text('{"format_version": 1, "labels": {"live": 1}}')
    with serve(tmp_path) as server:
        table = output("list", "--server", server.address)
        served, broken = answers("list", "--server", server.address)
        assert "understory list" in refusal("describe", "other", "--server", server.address)
    assert "name a version's folder" in refusal("describe", tmp_path / "census")
    assert table.startswith("census:1  served, labelled live\ncensus:2  not served;")
    assert (served["version"], served["serving"], served["labels"]) == (1, True, ["live"])
    assert (broken["serving"], "no model file" in broken["error"]) == (False, True)
    assert "cannot reach a server" in refusal("list", "--server", server.address)
