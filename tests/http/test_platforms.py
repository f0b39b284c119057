"""The contracts of KServe's V1, SageMaker and Vertex AI. tests/triton has the real clients."""

import csv
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

from tests.http.conftest import ODD_TEXT
from tests.support.binary import BINARIES, CENSUS, DEMO, answers, eventually, serve
from tests.support.http import call, serve_http

CSV = {"Content-Type": "text/csv"}


@pytest.fixture
def rows(trained):
    return trained["table"][:20]


@pytest.fixture
def chances(trained, rows):
    return trained["named"].predict_proba(rows)[:, 1]


FORMS = {
    "lists": lambda t: {"instances": t.to_numpy().tolist()},
    "objects": lambda t: {
        "instances": t.iloc[:, ::-1].assign(note=[[1, 2]] * len(t)).to_dict("records")
    },
    "objects of lists": lambda t: {"inputs": [t[:7].to_dict("list"), t[7:].to_dict("list")]},
    "columns": lambda t: {"inputs": t.iloc[:, ::-1].to_dict("list")},
    "split": lambda t: {"dataframe_split": t.iloc[:, ::-1].assign(id="x").to_dict("split")},
    "split by position": lambda t: {
        "dataframe_split": t.set_axis(range(3), axis=1).to_dict("split")
    },
    "records with gaps": lambda t: {
        "dataframe_records": [row.dropna().to_dict() for _, row in t.iterrows()]
    },
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("path", ["/v1/models/named:predict", "/invocations?model=named:stable"])
def test_each_form_of_rows(both, rows, chances, form, path):
    assert_allclose(call(both, path, FORMS[form](rows)).ok["predictions"], chances, 0, 1e-6)


@pytest.mark.parametrize("name", ["named", "plain"])
def test_explain(both, trained, rows, name):
    body = {"instances": rows.to_numpy().tolist()}
    reply = call(both, f"/v1/models/{name}:explain", body).ok
    assert reply["predictions"] == call(both, f"/v1/models/{name}:predict", body).ok["predictions"]
    matrix = xgboost.DMatrix(rows if name == "named" else rows.to_numpy())
    expected = trained[name].get_booster().predict(matrix, pred_contribs=True)
    ours = [[*each["contributions"].values(), each["baseline"]] for each in reply["explanations"]]
    assert_allclose(np.moveaxis(ours, 1, -1), expected, 0, 1e-5)
    assert list(reply["explanations"][0]["contributions"]) == (
        matrix.feature_names or ["f0", "f1", "f2"]
    )


def test_a_classifiers_bundle_gives_labels_unless_asked(server, trained, rows, chances):
    def predictions(**parameters):
        body = {"instances": rows.to_dict("records"), "parameters": parameters}
        return call(server, "/v1/models/labelled:predict", body).ok["predictions"]

    assert predictions() == [ODD_TEXT if each > 0.5 else "good" for each in chances]
    assert_allclose(predictions(output="prediction"), chances, 0, 1e-6)
    assert_allclose(
        predictions(output="margin"), trained["named"].predict(rows, output_margin=True), 0, 1e-5
    )
    first = predictions(reasons=1)[0]
    assert (first["class"], len(first["reasons"])) == (first["outcome"], 1)
    as_text = CSV | {"Accept": "text/csv"}
    text = call(
        server, "/invocations?model=labelled", rows.to_csv(index=False), as_text
    ).body.decode()
    assert {each[0][:5] for each in csv.reader(text.splitlines())} == {"good", "'=1+1"}


@pytest.mark.parametrize(
    ("body", "words", "place"),
    [
        ({"instances": [[1, 2, 3], [1, 2]]}, "has 2 values, and needs 3", {"row": 1}),
        ({"instances": [[1, 2]]}, "3", {}),
        ({"instances": [1, 2, 3]}, "each row must be a list", {"row": 0}),
        ({"instances": [[1, "x", 3]]}, "not a number", {"row": 0, "column": "debt"}),
        ({"instances": [[1, [2], 3]]}, "not a list", {"row": 0, "column": "debt"}),
        ({"instances": [[1, float("inf"), 3]]}, "infinite", {"kind": "INFINITE", "column": "debt"}),
        ({"instances": [{"age": 1, "debt": 2}]}, "late", {"kind": "ABSENT", "column": "late"}),
        ({"instances": [{"a": 1, "b": 2, "c": 3}]}, "none of the model's", {"kind": "ABSENT"}),
        (
            {"instances": [{"age": 1, "debt": 2, "late": 3}, {"age": 1, "late": 3}]},
            "lacks",
            {"row": 1, "column": "debt"},
        ),
        (
            {"inputs": {"age": [1, 2], "debt": [2], "late": [3, 4]}},
            "has 1 value",
            {"column": "debt"},
        ),
        ({"instances": [], "inputs": []}, "exactly one of", {}),
        ({"instances": [], "parameters": {"pred_leaf": True}}, "unknown", {}),
        (
            {"instances": [], "parameters": {"output": "score"}},
            "gives prediction, class or margin",
            {},
        ),
    ],
    ids=range(13),
)
def test_bad_rows(server, body, words, place):
    reply = call(server, "/v1/models/named:predict", body)
    assert (reply.status, words in reply.json["error"]) == (400, True), reply.body
    assert place.items() <= reply.json.items()


def test_no_rows(server):
    assert call(server, "/v1/models/named:explain", {"instances": []}).ok == {
        "predictions": [],
        "explanations": [],
    }
    assert call(server, "/invocations?model=named", "", CSV).ok == {"predictions": []}


def libsvm(table):
    pairs = (" ".join(f"{i}:{x}" for i, x in enumerate(row) if x == x) for row in table.to_numpy())
    return "".join(f"0 {each}\n" for each in pairs)


TEXTS = {
    "no header": ("text/csv", lambda t: t.to_csv(header=False, index=False)),
    "label_size": ("text/csv; label_size=0", lambda t: t.to_csv(header=False, index=False).strip()),
    "header": ("text/csv; charset=UTF-8", lambda t: t.iloc[:, ::-1].to_csv(na_rep="NaN")),
    "Excel's": ("Text/CSV", lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n")),
    "Latin-1": ("text/csv;charset=latin1", lambda t: t.assign(name="é").to_csv().encode("latin1")),
    "lines": ("application/jsonlines", lambda t: t.to_json(orient="records", lines=True)),
    "LIBSVM": ("text/libsvm", libsvm),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_rows_as_text(server, rows, chances, kind):
    content_type, write = TEXTS[kind]
    reply = call(server, "/invocations?model=named", write(rows), {"Content-Type": content_type})
    assert_allclose(reply.ok["predictions"], chances, 0, 1e-6)


def test_a_first_line_is_never_guessed_at(server):
    def count(text, parameter=""):
        reply = call(
            server, "/invocations?model=plain", text, {"Content-Type": f"text/csv{parameter}"}
        )
        return len(reply.json["predictions"]) if reply.status == 200 else reply.json["message"]

    assert [count("1,2,3"), count("1,2,3\n,,\n4,5,6\n"), count("a,b,c\n1,2,3\n")] == [1, 3, 1]
    assert "header=absent" in count("0,1,2\n.5,.5,.5\n")
    assert [count("0,1,2\n.5,.5,.5\n", f"; header={each}") for each in ("present", "absent")] == [
        1,
        2,
    ]
    assert "--" not in count("1,2\n")


def test_what_invocations_refuses(server):
    assert "--name" in call(server, "/invocations", {"inputs": []}).json["message"]
    reply = call(server, "/invocations?model=named", "a=1", {"Content-Type": "application/xml"})
    assert (reply.status, reply.json["error_code"]) == (415, "BAD_REQUEST")


def test_as_sagemaker_starts_it(repository, rows, chances):
    environment = {
        "UNDERSTORY_MODELS": str(repository / "named/1"),
        "UNDERSTORY_HTTP": "127.0.0.1:8080",
        "SAGEMAKER_BIND_TO_PORT": "0",
    }
    with serve(None, environment=environment) as server:
        assert server.http_address != "127.0.0.1:8080"
        assert call(server, "/ping").status == 200
        text, ours = rows.to_csv(header=False, index=False), "X-Amzn-SageMaker-Custom-Attributes"
        reply = call(server, "/invocations", text, CSV | {"Accept": "text/csv", ours: "trace=1"})
        assert_allclose([float(line) for line in reply.body.splitlines()], chances, 0, 1e-6)
        asking = CSV | {"Accept": "application/jsonlines", ours: '{"explain": true}'}
        lines = [
            json.loads(each)
            for each in call(server, "/invocations", text, asking).body.splitlines()
        ]
        assert_allclose(
            [each["baseline"] + sum(each["contributions"].values()) for each in lines],
            [each["margin"] for each in lines],
            0,
            1e-5,
        )
        assert call(server, "/invocations", text, asking | {"Accept": "text/csv"}).status == 406


@pytest.mark.parametrize(
    "route", ["/v1/endpoints/1/deployedModels/2", "/v1/models/x/versions/y", "/v1/models/x"]
)
def test_as_vertex_starts_it(repository, rows, chances, route):
    environment = {
        "UNDERSTORY_HTTP": "127.0.0.1:8080",
        "AIP_HTTP_PORT": "0",
        "AIP_STORAGE_URI": str(repository / "named/1"),
    }
    environment |= {"AIP_HEALTH_ROUTE": route, "AIP_PREDICT_ROUTE": f"{route}:predict"}
    with serve(None, environment=environment) as server:
        assert call(server, route).status == 200
        body = {"instances": rows.to_dict("records"), "parameters": {"reasons": {"count": 1}}}
        predictions = call(server, f"{route}:predict", body).ok["predictions"]
        assert_allclose([each["prediction"] for each in predictions], chances, 0, 1e-6)
        assert {len(each["reasons"]) for each in predictions} <= {0, 1}


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"AIP_STORAGE_URI": "gs://bucket/model"}, "downloads nothing"),
        ({"UNDERSTORY_MODELS": str(DEMO), "UNDERSTORY_TOKENS": ""}, "UNDERSTORY_TOKENS is empty"),
        ({"UNDERSTORY_MODELS": str(DEMO), "UNDERSTORY_MAX_CALLS": "many"}, "--max-calls"),
        ({"UNDERSTORY_MODELS": str(DEMO), "UNDERSTORY_TLS_CERT": "x"}, "--tls-key"),
    ],
)
def test_a_bad_variable_stops_the_start(environment, words):
    result = subprocess.run(
        [BINARIES["cpu"], "serve"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=30,
        check=False,
    )
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_a_flag_outranks_its_variable():
    environment = {
        "UNDERSTORY_LOG_CALLS": "true",
        "UNDERSTORY_NAME": "lost",
        "UNDERSTORY_ALLOW_HOSTS": "a,b",
    }
    with serve_http(CENSUS, "--name=kept", environment=environment) as server:
        assert (
            call(server, "/understory/v1/models", None, {"Host": "b"}).ok["models"][0]["model"][
                "name"
            ]
            == "kept"
        )
        assert eventually(lambda: server.events("call"))


@pytest.mark.parametrize(
    ("copy", "served", "name", "version"),
    [
        ("credit/3", "credit/3/", "credit", 3),
        ("credit/3", "credit", "credit", 3),
        ("mounted", "mounted", "model", 1),
        ("mounted", "mounted/FILE", "model", 1),
    ],
)
def test_one_bundle_or_one_file(tmp_path, copy, served, name, version):
    shutil.copytree(CENSUS, tmp_path / copy)
    [file] = CENSUS.glob("model.*")
    record = json.loads((CENSUS / "serving.json").read_text())["examples"][0]
    [expected] = answers("predict", CENSUS, "-", stdin=json.dumps(record).encode())
    with serve_http(f"{tmp_path}/{served.replace('FILE', file.name)}", "--poll", 0.01) as server:
        reply = call(server, f"/understory/v1/models/{name}:predict", {"records": [record]}).ok
        assert (reply["model"]["version"], reply["results"][0]["margin"]) == (
            version,
            expected["margin"],
        )
        with (tmp_path / copy / "serving.json").open("a") as settings:
            settings.write("\n")
        eventually(lambda: len(server.events("model_loaded")) == 2)
        assert call(server, "/invocations", {"instances": [record]}).status == 200
