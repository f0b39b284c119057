"""A category that training never saw shows on its row, by every door, with no rule set."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import understory
from tests.python.loans import make_loans, xgb
from tests.support.api import batch_of, connect
from tests.support.binary import CENSUS, DEMO, EXAMPLES, answers, output, run
from tests.support.http import call, serve_http

USUAL = json.loads(EXAMPLES.read_text().splitlines()[0])
ROWS = [USUAL, USUAL | {"occupation": "Astronaut"}, USUAL | {"occupation": None}]
LINES = "\n".join(map(json.dumps, ROWS)).encode()
FLAG = {"row": 1, "column": "occupation", "kind": "KIND_UNSEEN"}


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def server(request):
    with serve_http(DEMO, device=request.param) as running:
        yield running


def test_the_command_line(server):
    command = ["census", "-", "--server", server.address]
    flags = [row.get("problems") for row in answers("explain", *command, stdin=LINES)]
    assert flags == [None, {"occupation": "unseen"}, None]
    for words in (["predict"], ["predict", "--format", "csv"]):
        lines = output(*words, *command, stdin=LINES).splitlines()[1:]
        assert [line.endswith("occupation: unseen") for line in lines] == [False, True, False]
    for words in (["explain"], ["explain", "--reasons"], ["what-if", "--vary", "age"]):
        first, second = output(*words, *command, stdin=LINES).lower().split("row 2")
        assert ("unseen" in first, second.count("occupation: unseen")) == (False, 1)


def test_a_comparison_says_that_its_rows_have_one():
    notes = run("compare", CENSUS, CENSUS, "-", stdin=LINES).stderr
    assert 'column "occupation" holds categories not seen in training, such as "Astronaut"' in notes


def test_python(server):
    with understory.Client(server.address) as client:
        results = [client.predict("census", ROWS), client.reasons("census", ROWS)]
        results += [client.recourse("census", ROWS, to="<=50K", vary="age")]
        results += [why := client.explain("census", ROWS), understory.load(CENSUS).predict(ROWS)]
    for result in results:
        assert result.problems == [(1, "occupation", "unseen", "")]
        assert "flagged, occupation: unseen" in result._repr_html_()
    assert why.to_arrow()["problems"].to_pylist()[1] == "occupation: unseen"
    assert list(why.to_pandas()) == why.names  # So that it can still be added up.


def test_http_and_tensors(server):
    own = call(server, "/understory/v1/models/census:predict", {"records": ROWS}).ok
    assert own["problems"] == [FLAG | {"row": "1", "error": ""}]
    assert call(server, "/v1/models/census:predict", {"instances": ROWS}).ok["problems"] == [
        FLAG | {"error": ""}
    ]
    tensors = [
        {"name": name, "shape": [2, 1], "datatype": "BYTES", "data": [str(a), str(ROWS[1][name])]}
        for name, a in USUAL.items()
    ]
    reply = call(server, "/v2/models/census/infer", {"inputs": tensors}).ok
    assert json.loads(reply["parameters"]["problems"]) == [FLAG]


def test_flags_take_no_rows_from_a_unary_call_and_a_stream_lists_them_all():
    strangers = {"occupation": "x", "workclass": "x", "relationship": "x"}
    table = pd.DataFrame([USUAL | strangers] * 60_000)
    with serve_http(DEMO) as server, understory.Client(server.address) as client:
        with connect(server.address) as stubs:
            reply = stubs.Predict(model="census", batch=batch_of(table))
        assert 0 < reply.unlisted_flags == 3 * len(table) - len(reply.problems)
        assert len(client.predict("census", table).problems) == 3 * len(table)


def test_an_owner_can_allow_it(tmp_path):
    bundle = shutil.copytree(CENSUS, tmp_path / "1")
    names = [name for name, cell in USUAL.items() if isinstance(cell, str)]
    rules = {name: {"unseen": "POLICY_ALLOW"} for name in names}
    (bundle / "serving.json").write_text(json.dumps({"format_version": 1, "rules": rules}))
    printed = output("predict", bundle, "-", "--format", "csv", stdin=LINES)
    assert "problems" not in printed
    assert "unseen" not in printed


def test_it_is_not_flagged_where_no_tree_reads_the_column():
    table = make_loans()[0][["age", "city", "job"]].astype({"city": "category", "job": "category"})
    model = xgb(enable_categorical=True).fit(table, table["job"] == "nurse")
    result = understory.load(model).predict([{"age": 30, "city": "Atlantis", "job": "pilot"}])
    assert [problem.column for problem in result.problems] == ["job"]


def test_nor_where_export_lists_only_the_texts_that_the_code_names():
    table = pd.DataFrame({"shop": [f"s{i % 1500}" if i % 3 else "main" for i in range(3000)]})
    table.loc[::7, "shop"] = [f"t{i}" for i in range(len(table[::7]))]
    is_main = FunctionTransformer(lambda rows: (rows == "main").astype(float))
    model = make_pipeline(is_main, xgb()).fit(table, np.array(table["shop"] == "main"))
    assert not understory.load(model, sample=table).predict(table).problems
