"""The manual's commands and settings files, on models in files."""

import json
import shutil

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.support.binary import CENSUS, EXAMPLES, ROOT, answers, output, serve
from tests.support.manual import code_blocks, commands, shell


def train(table, labels, path):
    xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(table, labels).save_model(path)


def test_the_readme_shows_what_the_demo_prints():
    (shown,) = code_blocks("README.md", "text")
    printed = output("explain", CENSUS, "-", stdin=EXAMPLES.read_bytes().splitlines()[0])
    assert printed.startswith(shown.removesuffix("  ...\n"))


def test_the_readmes_commands_for_a_model_of_your_own(tmp_path, people):
    rows = people[["age", "hours_per_week"]]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    train(rows, rows["age"] > 40, tmp_path / "model.json")
    *setting_up, serving = commands("README.md", "model.json")
    assert "hours_per_week" in shell("\n".join(setting_up), tmp_path)
    assert serving.startswith("bazel-bin/understory serve --models ~/models ")
    with serve(tmp_path / "models") as server:
        assert len(answers("predict", "credit", tmp_path / "rows.csv", "--server", server.address))


def test_fitting_transforming_training_and_serving(tmp_path, people):
    labels = np.where(people["age"] > 40, ">50K", "<=50K")
    people.assign(income=labels).to_csv(tmp_path / "adult.csv", index=False)
    *setting_up, serving = commands("docs/tasks/preprocessing.md", "understory serve")
    shell("\n".join(setting_up), tmp_path)
    matrix = pd.read_csv(tmp_path / "train.csv")
    train(matrix.drop(columns="income"), matrix["income"], tmp_path / "models/census/1/model.json")
    assert serving == "understory serve --models models"
    with serve(tmp_path / "models") as server:
        served = answers("predict", "census", tmp_path / "adult.csv", "--server", server.address)
    assert [row["predicted_class"] for row in served] == list(labels)


def test_the_example_of_preprocessing(tmp_path):
    (example,) = code_blocks("docs/tasks/preprocessing.md", "json")
    (tmp_path / "state.json").write_text(example)
    [row] = answers("transform", tmp_path / "state.json", "-", stdin=b"city,debt,income\nOslo,,9\n")
    assert row == {"city": 2, "debt_na": 2, "debt": pytest.approx(-2 / 3), "debt to income": None}


def test_the_example_of_rules(tmp_path):
    example, _ = code_blocks("docs/reference/bundles.md", "json")
    table = pd.DataFrame({"age": range(40), "city": pd.Categorical(["Lima", "Oslo"] * 20)})
    model = xgboost.XGBRegressor(n_estimators=2, enable_categorical=True)
    model.fit(table, table["age"] % 2 * 99 + table["age"]).save_model(tmp_path / "model.json")
    (tmp_path / "serving.json").write_text(example)
    rows = b"age,city\n17,Lima\n30,Pune\n"
    young, stranger = answers("predict", tmp_path, "-", "--keep-going", stdin=rows)
    assert "17" in young["error"]
    assert "prediction" in stranger
    assert "problems" not in stranger


def test_the_example_of_an_ensemble(tmp_path):
    _, example = code_blocks("docs/reference/bundles.md", "json")
    table = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["age", "debt"])
    labels = table["age"] < table["debt"]
    first = xgboost.XGBClassifier(n_estimators=2).fit(table, labels)
    second = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1).fit(table[["debt"]], labels)
    first.save_model(tmp_path / "member1.json")
    second.booster_.save_model(tmp_path / "member2.txt")
    (tmp_path / "serving.json").write_text(example)
    state = {"format_version": 1, "columns": [{"name": name} for name in table]}
    state["features"] = [{"name": name, "column": name} for name in table]
    (tmp_path / "preprocessing.json").write_text(json.dumps(state))
    served = answers("predict", tmp_path, "-", stdin=table.to_csv(index=False).encode())
    mean = (first.predict_proba(table) + second.predict_proba(table[["debt"]])) / 2
    np.testing.assert_allclose([row["prediction"] for row in served], mean[:, 1:], atol=1e-6)


def test_the_example_of_reasons(tmp_path):
    (example,) = code_blocks("docs/tasks/reasons.md", "json")
    cells = np.random.default_rng(0).integers(0, 9, (200, 3))
    table = pd.DataFrame(cells, columns=["age", "late", "accounts"])
    train(table, table["late"] > 2, tmp_path / "model.json")
    serving = json.loads(example) | {"classes": ["repaid", "default"]}
    (tmp_path / "serving.json").write_text(json.dumps(serving))
    [row] = answers("explain", tmp_path, "-", "--reasons", stdin=b"age,late,accounts\n30,6,1\n")
    assert [reason["code"] for reason in row["reasons"]] == ["R02"]


def test_the_command_that_excludes_reasons(tmp_path):
    shutil.copytree(ROOT / "models/demo", tmp_path / "models/demo")
    printed = shell(*code_blocks("docs/tasks/reasons.md", "sh"), tmp_path)
    row = json.loads(printed.splitlines()[1])
    assert [reason["name"] for reason in row["reasons"]] == ["marital_status", "relationship"]
    assert row["withheld"] == ["age"]


def test_the_examples_of_recourse(tmp_path):
    shutil.copytree(ROOT / "models/demo", tmp_path / "models/demo")
    printed = shell("".join(code_blocks("docs/tasks/what-if.md", "sh")), tmp_path)
    assert "as occupation varies" in printed
    assert "capital_gain: 0 → 7300" in printed
    bundle = tmp_path / "models/demo/repository/census/1"
    (bundle / "serving.json").write_text(*code_blocks("docs/tasks/what-if.md", "json"))
    assert answers("recourse", bundle, EXAMPLES, "--to", ">50K")[1]["changes"] == {
        "capital_gain": 7300
    }
