"""A model file with its preprocessing.json and serving.json."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.parity.compare import check
from tests.support.binary import CENSUS, EXAMPLES, answers, output, refusal


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(CENSUS, tmp_path / "bundle")


def transform_with_pandas(state, table):
    vocabularies = {
        c["name"]: c["vocabulary"]["texts"] for c in state["columns"] if "vocabulary" in c
    }
    features = {}
    for feature in state["features"]:
        cells = table[feature["column"]]
        for step in feature["steps"]:
            match step:
                case {"categorify": _}:
                    cells = pd.Categorical(cells, vocabularies[feature["column"]]).codes + 1
                case {"flag_missing": _}:
                    cells = cells.isna() + 1
                case {"fill": {"value": value}}:
                    cells = cells.fillna(value)
                case {"normalize": {"mean": mean, "std": std}}:
                    cells = (cells - mean) / (std + 1e-7)
        features[feature["name"]] = cells
    return pd.DataFrame(features)


def test_raw_rows_get_xgboosts_answers_summed_by_column(bundle, people):
    state = json.loads((bundle / "preprocessing.json").read_text())
    data = xgboost.DMatrix(transform_with_pandas(state, people))
    booster = xgboost.Booster(model_file=bundle / "model.json")
    owners = [feature["column"] for feature in state["features"]] + ["baseline"]
    by_column = (
        pd.DataFrame(booster.predict(data, pred_contribs=True).T, owners).groupby(level=0).sum()
    )
    ours = check(
        bundle,
        people,
        margin=booster.predict(data, output_margin=True),
        prediction=booster.predict(data),
        shap=by_column.loc[[*people.columns, "baseline"]].T,
    )
    assert [row["predicted_class"] for row in ours] == list(
        np.where(booster.predict(data) > 0.5, ">50K", "<=50K")
    )


def test_the_digest_covers_all_three_files():
    files = b"".join(
        (CENSUS / name).read_bytes()
        for name in ("model.json", "preprocessing.json", "serving.json")
    )
    assert hashlib.sha256(files).hexdigest() in output("describe", CENSUS)


@pytest.mark.parametrize(
    ("file", "edit", "cause"),
    [
        (
            "preprocessing",
            lambda d: d.update(format_version=3, new=1),
            "format_version is 3, and this release reads up to 2",
        ),
        ("preprocessing", lambda d: d.pop("format_version"), 'needs "format_version": 1'),
        (
            "preprocessing",
            lambda d: d["features"].pop(),
            "makes 14 features, but the model takes 15",
        ),
        (
            "preprocessing",
            lambda d: d["features"].reverse(),
            'its feature 1 is "hours_per_week", but the model\'s is "workclass"',
        ),
        (
            "preprocessing",
            lambda d: d["features"][0].update(column="x"),
            '"x", which is not among the columns',
        ),
        (
            "preprocessing",
            lambda d: d["features"][-1]["steps"][0].update(fill={}),
            "fill needs a finite value",
        ),
        (
            "preprocessing",
            lambda d: d["columns"][0]["vocabulary"]["texts"].append("Private"),
            '"Private" is listed twice',
        ),
        ("serving", lambda d: d.update(clases=[]), 'key "clases"; did you mean "classes"?'),
        (
            "serving",
            lambda d: d.update(formatVersoin=d.pop("format_version")),
            'did you mean "format_version"?',
        ),
        (
            "serving",
            lambda d: d.update(rules={"age": {"colour\n": 1}}),
            'key "colour\\u000a" in rules["age"]; the choices are missing, unseen, out_of_range',
        ),
        (
            "serving",
            lambda d: d.update(rules={"age": {"missing": "reject"}}),
            'value "reject" of rules["age"].missing; did you mean "POLICY_REJECT"?',
        ),
        (
            "preprocessing",
            lambda d: d["features"][3]["steps"].append({"normalise": {}}),
            'key "normalise" in features[3].steps[1]; did you mean "normalize"?',
        ),
        (
            "serving",
            lambda d: d.update(rounds="many"),
            'rounds is "many", but must be a whole number',
        ),
        ("serving", lambda d: d.update(classes=[0, 1]), "classes[0] is 0, but must be text"),
        ("serving", lambda d: d.update(rules=[]), "rules is a list, but must be an object"),
        (
            "serving",
            lambda d: d.update(output={"threshold": True}),
            "output.threshold is true, but must be a number",
        ),
        ("serving", lambda d: d.update(rules={"x": {}}), 'rules for "x", which is not among'),
        ("serving", lambda d: d.update(rules={"age": {"min": 1}}), 'needs "out_of_range"'),
        (
            "serving",
            lambda d: d.update(rules={"age": {"unseen": "POLICY_FLAG"}}),
            "has no vocabulary",
        ),
        (
            "serving",
            lambda d: d.update(classes=list("abc")),
            "names 3 classes, but the model has 2",
        ),
        (
            "serving",
            lambda d: d["examples"][1].update(age="old"),
            'row 2, column "age": "old" is not a number',
        ),
        ("serving", lambda d: d.update(feature_width="WIDTH_FLOAT64"), "applies to Treelite"),
    ],
)
def test_a_wrong_file_is_refused_by_name(bundle, file, edit, cause):
    path = bundle / f"{file}.json"
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))
    message = refusal("describe", bundle)
    assert path.name in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '{"format_version": 1,\n "rounds": 3\n "missing": 0}',
            'line 3 is not valid JSON, at "\\"miss',
        ),
        ('{"format_version": 1,\n // why\n "rounds": 3}', 'line 2 is not valid JSON, at "// why"'),
        ('{"format_version": 1, "rules": {', "where the file ends"),
        ("", "the document is empty"),
        ("[]", "it is a list, but must be an object"),
        ('{"format_version": 1, "rules": {"age": {}, "age": {}}}', 'rules has "age" twice'),
        pytest.param("[" * 100_000, "line 1 is not valid JSON", id="deep"),
    ],
)
def test_broken_json_is_refused_with_its_line(bundle, text, cause):
    (bundle / "serving.json").write_text(text)
    assert cause in refusal("describe", bundle)


def test_a_misspelt_file_is_not_passed_over(bundle):
    (bundle / "README.md").write_text("Notes are harmless.")
    assert len(answers("predict", bundle, EXAMPLES)) == 2
    (bundle / "preprocessing.json").rename(bundle / "preprocess.json")
    assert "it holds README.md, model.json, preprocess.json" in refusal("describe", bundle)


def test_naming_the_model_file_uses_the_files_beside_it():
    assert answers("explain", CENSUS / "model.json", EXAMPLES) == answers(
        "explain", CENSUS, EXAMPLES
    )
