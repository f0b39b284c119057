"""Our own API over HTTP, beside the same calls over gRPC and against its OpenAPI document."""

import json
import ssl

import jsonschema
import openapi_spec_validator
import pytest
import trustme
from google.protobuf import json_format

from tests.http.conftest import ODD_TEXT, WIDE_ID
from tests.support.api import batch_of, connect
from tests.support.binary import DEMO, EXAMPLES, eventually, serve
from tests.support.http import call, serve_http
from tests.test_security import issue

RECORDS = [json.loads(line) for line in EXAMPLES.read_text().splitlines()]
MODELS = "/understory/v1/models"


@pytest.fixture(scope="module")
def document(server):
    return call(server, "/understory/v1/openapi.json").ok


def conforms(document, value, schema):
    jsonschema.validate(value, schema | {"components": document["components"]})


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("Predict", {"keep_going": True}),
        ("Explain", {"options": {"grouping": "features"}}),
        ("Explain", {"reasons": {"count": 2, "minSize": 0.01, "direction": "DIRECTION_AWAY"}}),
        ("Explain", {"pairs": {"top": "2"}, "options": {"background": {"records": RECORDS}}}),
        ("Summarize", {"labels": [">50K", "<=50K"], "weights": [1, 2.5]}),
        ("Transform", {}),
    ],
)
def test_it_answers_as_grpc_does(both, api, document, method, fields):
    body = {"records": RECORDS} | fields
    ours = call(both, f"{MODELS}/census:{method.lower()}", body).ok
    request = json_format.ParseDict(body | {"model": "census"}, getattr(api, f"{method}Request")())
    with connect(both.address) as calls:
        send = calls.raw[method]
        theirs = send(iter([request]) if method == "Summarize" else request)
    assert json_format.ParseDict(ours, type(theirs)()) == theirs
    assert call(both, f"/understory/v1:{method.lower()}", body | {"model": "census"}).ok == ours
    operation = document["paths"][f"{MODELS}/{{model}}:{method.lower()}"]["post"]
    conforms(document, ours, operation["responses"]["200"]["content"]["application/json"]["schema"])


def test_a_batch_comes_as_base64(server, api, people):
    request = api.PredictRequest(model="census", batch=batch_of(people))
    ours = call(server, f"{MODELS}/census:predict", json_format.MessageToJson(request)).ok
    with connect(server.address) as calls:
        assert json_format.ParseDict(ours, api.PredictResponse()) == calls.raw["Predict"](request)


def test_a_reply_may_pass_the_limit_of_grpcs(server):
    reply = call(server, f"{MODELS}/census:explain", {"records": RECORDS * 8000})
    assert len(reply.body) > 8 << 20
    assert reply.ok["results"][-2:] == reply.ok["results"][:2]


def test_a_fit_and_a_transform_with_its_state(server):
    rows = [{"city": city, "age": age} for city in "ab" for age in (1, 3)]
    state = call(server, "/understory/v1:fit", {"records": rows}).ok["preprocessing"]
    reply = call(server, "/understory/v1:transform", {"preprocessing": state, "records": rows}).ok
    assert reply["rows"]["count"] == "4"


def test_the_document_is_valid_and_has_every_method_with_one_reply(document, api):
    openapi_spec_validator.validate(document)
    described = {
        each["operationId"] for path in document["paths"].values() for each in path.values()
    }
    files = [each.DESCRIPTOR.file for each in (api.PredictRequest, api.FitRequest, api.Model)]
    methods = [m for file in files for s in file.services_by_name.values() for m in s.methods]
    assert {name.removesuffix("ByBody") for name in described} == {
        m.name for m in methods if not m.server_streaming
    }
    records = document["components"]["schemas"]["PredictRequest"]["properties"]["records"]
    assert records["description"].startswith("Rows as plain objects")


@pytest.mark.parametrize("name", ["named", "named:1", "named:stable", "named%3A1", "pr%C3%AAt%201"])
def test_names_versions_and_labels(server, name):
    example = call(server, f"{MODELS}/{name}").ok["model"]["exampleRequest"]
    reply = call(server, f"{MODELS}/{name}:explain?x=1", {"records": example["records"]})
    assert (reply.ok["model"]["version"], reply.headers["Understory-Version"]) == (1, "1")
    assert call(server, "/understory/v1:explain", example).ok == reply.ok


def test_wide_integers_stay_exact(server, trained):
    rows = trained["id_rows"][:3]
    expected = pytest.approx(list(trained["ids"].predict(rows)), abs=1e-5)
    records = rows.to_dict("records")
    reply = call(server, f"{MODELS}/ids:explain", {"records": records, "reasons": {}}).ok
    assert [each["prediction"][0] for each in reply["results"]] == expected
    assert reply["results"][2]["reasons"]["reasons"][0]["values"] == {"id": str(WIDE_ID + 1)}
    assert (
        call(server, "/v1/models/ids:predict", {"instances": records}).ok["predictions"] == expected
    )
    tensor = {"name": "id", "datatype": "INT64", "shape": [3], "data": rows["id"].tolist()}
    assert (
        call(server, "/v2/models/ids/infer", {"inputs": [tensor]}).ok["outputs"][0]["data"]
        == expected
    )


@pytest.mark.parametrize("missing", ["NaN", "null", '""'])
@pytest.mark.parametrize("start", ["", "\ufeff", " \r\n"])
def test_ways_to_write_missing(server, trained, missing, start):
    body = (
        f'{start}{{"records": [{{"age": 1e0, "debt": {missing}, "late": "2", "extra": [{{}}]}}]}}\n'
    )
    [result] = call(server, f"{MODELS}/named:predict", body).ok["results"]
    assert result["prediction"][0] == pytest.approx(
        trained["named"].predict_proba([[1, float("nan"), 2]])[0, 1]
    )


def test_an_error_has_its_row_and_column(server, document):
    bad = [RECORDS[0], RECORDS[0] | {"age": ODD_TEXT}]
    reply = call(server, f"{MODELS}/census:predict", {"records": bad})
    assert reply.status == 400
    place = {"code": "INVALID_ARGUMENT", "kind": "UNREADABLE", "row": 1, "column": "age"}
    assert place.items() <= reply.json.items()
    conforms(document, reply.json, {"$ref": "#/components/schemas/Error"})
    assert "script" not in server.log


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/nobody:predict", {"records": RECORDS}, 404, 'no model named "nobody"'),
        ("/census:2:predict", {"records": RECORDS}, 404, "version"),
        ("/census:predict", {"model": "named"}, 400, "leave one out"),
        ("/census:predict", {"rows": []}, 400, 'has no field "rows"'),
        ("/census:predict", {"records": {}}, 400, "records: it must be a list"),
        ("/census:predict", {"records": [[1]]}, 400, "records: item 1: it must be an object"),
        ("/census:predict", {"keepGoing": 1}, 400, "true or false"),
        ("/census:predict", {"keepGoing": True, "keep_going": True}, 400, "given twice"),
        ("/census:explain", {"reasons": {"count": -1}}, 400, "count: it must be a whole number"),
        ("/census:explain", {"options": {"unit": "dots"}}, 400, "one of UNIT_MARGIN"),
        ("/census:predict", {"batch": {"sequenceStarts": "?"}}, 400, "base64"),
        ("/census:predict", '{"records": [{"age": 1, "age": 2}]}', 400, "appears twice"),
        ("/census:predict", '{"records": [}', 400, "not JSON, at byte 13"),
        ("/census:predict", "{}\0x", 400, "not JSON"),
        ("/census:predict", "[]", 400, "must be a JSON object"),
        ("/census:predict", b'{"model": "\xff"}', 400, "not UTF-8"),
        ("/census:predict", r'{"model": "\udc00"}', 400, "UTF-8|JSON"),
        ("/census:predict", "{}".encode("utf-16"), 400, "UTF-16"),
        ("/census:predict", '{"records":' + "[" * 100_000, 400, "nested more than 32 deep"),
        ("/census:teach", {}, 404, "the choices are :"),
        ("/census", {}, 405, "takes GET"),
        ("/census/1", None, 404, "nothing is served"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals(server, path, body, status, words):
    reply = call(server, MODELS + path, body)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert any(each in reply.json["error"] for each in words.split("|")), reply.body


def test_calls_share_the_logs_and_the_metrics():
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    with serve_http(DEMO, "--log-calls") as server:
        headers = {"X-Request-Id": "mine", "traceparent": trace}
        reply = call(server, f"{MODELS}/census:explain", {"records": RECORDS}, headers)
        assert reply.headers["X-Request-Id"] == "mine"
        assert call(server, "/v1/models/census:predict", "{").status == 400
        eventually(lambda: len(server.events("call")) == 2)
        first, second = server.events("call")
        assert (first["method"], first["request_id"], first["traceparent"]) == (
            "Explain",
            "mine",
            trace,
        )
        assert (second["method"], second["code"]) == ("Predict", "INVALID_ARGUMENT")
        series = 'understory_rows_total{method="Explain",model="census"}'
        assert server.metrics()[series] == 2
        assert f"{series} 2".encode() in call(server, "/metrics").body
        eventually(lambda: server.metrics()["understory_open_calls"] == 0)


def test_it_is_off_unless_asked_for():
    with serve(DEMO) as server:
        assert server.http_address == ""


def test_tokens(tmp_path):
    (tmp_path / "tokens").write_text("caller\n")
    (tmp_path / "admin").write_text("admin\n")
    with serve_http(
        DEMO, "--tokens", tmp_path / "tokens", "--admin-tokens", tmp_path / "admin"
    ) as server:

        def statuses(path, body=None):
            tokens = (
                {},
                *({"Authorization": f"Bearer {each}"} for each in ("x", "caller", "admin")),
            )
            return [call(server, path, body, headers).status for headers in tokens]

        for path in (MODELS, "/v1/models", "/v1/models/census", "/v2/models/census", "/metrics"):
            assert statuses(path) == [401, 401, 200, 200], path
        assert statuses("/invocations", {"instances": RECORDS * 500}) == [401, 401, 200, 200]
        for path in (f"{MODELS}/census:load", "/v2/repository/models/census/load"):
            assert statuses(path, {}) == [401, 401, 403, 200]
        for path in ("/", "/ping", "/v2/health/ready"):
            assert statuses(path) == [200] * 4
        assert call(server, MODELS).headers["WWW-Authenticate"] == "Bearer"


def test_managing_is_off_if_http_listens_beyond_loopback():
    with serve(DEMO, "--http", "0.0.0.0:0") as server:
        address = server.http_address.replace("0.0.0.0", "127.0.0.1")
        assert call(address, f"{MODELS}/census:unload", {}).status == 403
    with serve_http(DEMO) as server:
        assert not call(server, f"{MODELS}/census:unload", {}).ok["versions"][0]["serving"]
        assert [call(server, path).status for path in ("/ping", "/v1/models/census", "/")] == [
            503,
            404,
            200,
        ]


def test_mutual_tls_and_its_rotation(tmp_path):
    old, new, callers = trustme.CA(), trustme.CA(), trustme.CA()
    callers.cert_pem.write_to_path(tmp_path / "callers.pem")

    def connects(authority, signer=callers):
        context = ssl.create_default_context()
        authority.configure_trust(context)
        if signer:
            signer.issue_cert("caller").configure_cert(context)
        try:
            return bool(
                call(server, f"{MODELS}/census:explain", {"records": RECORDS * 500}, tls=context).ok
            )
        except (ssl.SSLError, ConnectionError):
            return False

    flags = [*issue(old, tmp_path, "server"), "--tls-client-ca", tmp_path / "callers.pem"]
    with serve_http(DEMO, *flags) as server:
        assert [connects(old), connects(new), connects(old, None), connects(old, new)] == [
            True,
            False,
            False,
            False,
        ]
        with pytest.raises(ConnectionError):
            call(server, "/ping")
        issue(new, tmp_path, "server")
        eventually(lambda: connects(new))
