"""`what-if`, `recourse` and `summarize --vary`, on files and against a server."""

import io
import json

import pandas as pd
import pytest

from tests.support.binary import BINARIES, CENSUS, DEMO, EXAMPLES, answers, output, refusal, run
from tests.support.http import call, serve_http

RECORDS = [json.loads(line) for line in EXAMPLES.read_text().splitlines()]
RICH = ["--to", ">50K"]
VARY = ["--vary", "capital_gain,education_num,occupation,age"]


def predicted(records):
    rows = "".join(json.dumps(record) + "\n" for record in records)
    return answers("predict", CENSUS, "-", stdin=rows.encode())


@pytest.mark.parametrize("binary", BINARIES)
def test_each_step_is_what_predict_gives(binary):
    rows = answers(
        "what-if", CENSUS, EXAMPLES, "--vary", "age,sex", "--device", binary, binary=binary
    )
    for record, row in zip(RECORDS, rows, strict=True):
        assert (list(row["curves"]), row["on_grid"]) == (["age", "sex"], [])
        ages, sexes = row["curves"].values()
        assert [step["low"] for step in ages] == [None] + [step["high"] for step in ages[:-1]]
        assert [step["value"] for step in sexes] == ["Female", "Male", None]
        for name, steps in row["curves"].items():
            expected = predicted(record | {name: step["value"]} for step in steps)
            for step, each in zip(steps, expected, strict=True):
                assert (step["prediction"], step["predicted_class"]) == (
                    each["prediction"],
                    each["predicted_class"],
                )


def test_recourse_is_the_same_from_a_file_a_server_and_http():
    rows = answers("recourse", CENSUS, EXAMPLES, *RICH, *VARY)
    assert (rows[0]["changes"], rows[0]["cost"], rows[0]["proven"]) == ({}, 0, True)
    ways = [rows[1], *rows[1]["alternatives"]]
    assert len(ways) > 1
    assert all(way["proven"] for way in ways)
    for way, each in zip(ways, predicted(RECORDS[1] | way["changes"] for way in ways), strict=True):
        assert (each["predicted_class"], each["prediction"]) == (">50K", way["prediction"])
    with serve_http(DEMO) as server:
        assert (
            answers("recourse", "census", EXAMPLES, *RICH, *VARY, "--server", server.address)
            == rows
        )
        body = {"records": RECORDS, "to": ">50K", "vary": VARY[1].split(",")}
        results = call(server, "/understory/v1/models/census:recourse", body).ok["results"]
        assert [each["changes"] for each in results] == [row["changes"] for row in rows]
        reply = call(server, "/understory/v1/models/census:whatIf", {"records": RECORDS}).ok
        assert [len(each["curves"]) for each in reply["results"]] == [14, 14]
        refused = call(server, "/understory/v1/models/census:recourse", body | {"vary": ["agee"]})
        assert (refused.status, refused.json["column"]) == (400, "agee")
        many = call(
            server, "/understory/v1/models/census:recourse", body | {"records": RECORDS * 31}
        )
        assert (many.status, "lower seconds" in many.json["error"]) == (413, True)
        # Rows that were only tried are no part of the model's drift.
        watched = [value for name, value in server.metrics().items() if "watched_rows" in name]
        assert watched == [0]


def test_limits_narrow_the_search():
    def second(*flags):
        return answers("recourse", CENSUS, EXAMPLES, *RICH, *flags)[1]

    assert second("--vary", "capital_gain", "--step", "capital_gain=500")["changes"] == {
        "capital_gain": 7500
    }
    for flags in (["--max", "capital_gain=5000"], ["--down", "capital_gain"]):
        assert second("--vary", "capital_gain", *flags) == {
            "changes": None,
            "cost": 0,
            "proven": True,
        }
    costly = second(
        *VARY, "--cost", "capital_gain=100", "--categories", "occupation=Sales,Exec-managerial"
    )
    assert "capital_gain" not in costly["changes"]
    assert costly["changes"].get("occupation", "Sales") in ("Sales", "Exec-managerial")


def test_every_format_has_kept_cells_and_rejected_rows(tmp_path):
    table = pd.DataFrame([*RECORDS, RECORDS[1] | {"age": "old"}]).assign(
        id=["=1+1", "\x1b[2J", "c"]
    )
    table.to_csv(rows := tmp_path / "rows.csv", index=False)
    for command in (
        ["what-if", CENSUS, rows, "--vary", "sex"],
        ["recourse", CENSUS, rows, *RICH, *VARY],
    ):
        assert 'line 4: column "age"' in run(*command).stderr
        command += ["--keep-going", "--keep", "id"]
        lines = answers(*command)
        assert [line["id"] for line in lines] == list(table["id"])
        assert "not a number" in lines[2]["error"]
        frame = pd.read_csv(io.StringIO(output(*command, "--format", "csv")))
        assert list(frame["row"].unique()) == [1, 2, 3]
        assert frame["id"][0] == "'=1+1"
        assert frame["problems"].notna().tolist() == frame["prediction"].isna().tolist()
        text = output(*command)
        assert "\x1b" not in text
        assert "row 3 (id=c): rejected" in text
    assert "capital_gain: 0 → 7298" in text
    assert "which is proven" in text


def test_a_sample_says_which_rows_it_has(people, tmp_path):
    people.to_csv(rows := tmp_path / "rows.csv", index=False)
    everyone = answers("what-if", CENSUS, rows, "--vary", "sex")
    for line in answers("what-if", CENSUS, rows, "--vary", "sex", "--sample", 5):
        assert line["curves"] == everyone[line["row"] - 1]["curves"]


def test_summarize_gives_the_mean_of_the_curves():
    [summary] = answers(
        "summarize", CENSUS, EXAMPLES, "--vary", "sex,age", "--min", "age=30", "--max", "age=40"
    )
    steps = summary["curves"]["age"]
    assert steps[0]["low"] == 30
    assert steps[-1]["high"] == pytest.approx(40)
    for step in steps:
        each = predicted(record | {"age": step["value"]} for record in RECORDS)
        assert step["prediction"][0] == pytest.approx(sum(row["prediction"][0] for row in each) / 2)
    assert "as sex varies" in output("summarize", CENSUS, EXAMPLES, "--vary", "sex")
    assert "curve,0,sex,Male," in output(
        "summarize", CENSUS, EXAMPLES, "--vary", "sex", "--format", "csv"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*RICH], "nothing varies unless it is named"),
        ([*VARY], "there is no goal"),
        ([*RICH, *VARY, "--up", "age", "--down", "age"], '"age" is in --up and --down'),
        ([*RICH, *VARY, "--up", "fnlwgt"], "is not among the columns that vary"),
        ([*RICH, *VARY, "--min", "agee=3"], "does not start with one of the model's columns"),
        ([*RICH, *VARY, "--step", "age=x"], "does not end in a number"),
        ([*VARY, "--min-score", "600"], "no scale of points"),
    ],
)
def test_refusals_name_their_cause(flags, message):
    assert message in refusal("recourse", CENSUS, EXAMPLES, *flags)
