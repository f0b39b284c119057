"""The real server, over a socket, through Python's generated stubs and grpcurl."""

import json
import shutil
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import xgboost
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import batch_of
from tests.support.binary import BINARIES, CENSUS, EXAMPLES, answers, refusal, serve

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
WIDE = {"classes": 300, "columns": 4000}  # One row's contributions take 4.8 MB.
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for version in ("census/1", "census/2", "census/3", "broken/1"):
        shutil.copytree(CENSUS, folder / version)
    for version in ("census/3", "broken/1"):
        (folder / version / "model.json").write_text("{")
    random = np.random.default_rng(0)
    values = np.zeros((900, WIDE["columns"]), np.float32)
    values[:, ::1000] = random.normal(size=(900, 4))
    parameters = {
        "objective": "multi:softprob",
        "num_class": WIDE["classes"],
        "min_child_weight": 0,
        "max_depth": 2,
    }
    (folder / "wide/1").mkdir(parents=True)
    xgboost.train(parameters, xgboost.DMatrix(values, np.arange(900) % 300), 1).save_model(
        folder / "wide/1/model.ubj"
    )
    return folder


@pytest.fixture(scope="module", params=BINARIES)
def service(request, repository, api):
    with (
        serve(repository, device=request.param) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        yield SimpleNamespace(
            device=request.param,
            server=server,
            channel=channel,
            inference=api.InferenceServiceStub(channel),
            models=api.ModelServiceStub(channel),
        )


def request_of(kind, *records, model="census"):
    return json_format.ParseDict({"model": model, "records": list(records)}, kind())


def failure(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code(), caught.value.details()


def test_records_and_batches_get_the_same_answers(service, api, people):
    records = json.loads(people.to_json(orient="records"))
    plain = service.inference.Explain(request_of(api.ExplainRequest, *records))
    packed = service.inference.Explain(api.ExplainRequest(model="census", batch=batch_of(people)))
    assert [each.name for each in plain.results[0].contributions] == list(people.columns)
    assert [row.margin[0] for row in plain.results] == list(np.frombuffer(packed.batch.margins))
    assert [c.values[0] for row in plain.results for c in row.contributions] == list(
        np.frombuffer(packed.batch.contributions, "<f4")
    )
    assert [row.predicted_class == ">50K" for row in plain.results] == list(
        np.frombuffer(packed.batch.classes, "<u4")
    )
    assert {each.column: each.missing for each in plain.counts} == people.isna().sum()[
        lambda n: n > 0
    ].to_dict()
    assert plain.model == packed.model


def test_a_stream_is_cut_by_bytes_and_keeps_its_order(service, api, people):
    many = people.sample(60_000, replace=True, random_state=0)
    requests = [
        api.ExplainRequest(model="census", batch=batch_of(many)),
        api.ExplainRequest(),
        api.ExplainRequest(batch=batch_of(people)),
    ]
    code, message = failure(service.inference.Explain, requests[0])
    assert (code, "use the streaming call" in message) == (Code.OUT_OF_RANGE, True)

    replies = list(service.inference.ExplainStream(iter(requests)))
    counts = [reply.rows.count for reply in replies]
    # Each row keeps room for a flag in all eight columns of categories.
    assert (len(counts), counts[-2:]) == (8, [0, len(people)])
    assert [reply.rows.first for reply in replies] == list(np.cumsum([0, *counts[:-1]]))
    margins, baselines = (
        np.frombuffer(b"".join(getattr(r.batch, f) for r in replies))
        for f in ("margins", "baselines")
    )
    contributions = np.frombuffer(b"".join(r.batch.contributions for r in replies), "<f4").reshape(
        len(margins), -1
    )
    np.testing.assert_array_equal(margins[: len(many)], margins[len(many) :][many.index])
    np.testing.assert_allclose(baselines + contributions.sum(axis=1), margins, atol=1e-5)


def test_records_are_cut_by_bytes_too(service, api):
    replies = list(
        service.inference.ExplainStream(iter([request_of(api.ExplainRequest, *[RECORD] * 12_000)]))
    )
    assert len(replies) > 1
    assert sum(len(reply.results) for reply in replies) == 12_000


def test_a_row_too_large_for_a_reply_is_cut_by_outputs(service, api, repository):
    row = np.ones((1, WIDE["columns"]), np.float32)
    block = {
        "width": WIDE["columns"],
        "dense": {"type": api.DATA_TYPE_FLOAT32, "values": row.tobytes()},
    }
    request = api.ExplainRequest(model="wide", batch={"rows": 1, "blocks": [block]})
    assert failure(service.inference.Explain, request)[0] == Code.OUT_OF_RANGE

    first, second = service.inference.ExplainStream(iter([request]))
    assert (second.outputs.first, second.rows) == (first.outputs.count, first.rows)
    ours = np.frombuffer(first.batch.contributions + second.batch.contributions, "<f4").reshape(
        WIDE["classes"], -1
    )
    theirs = xgboost.Booster(model_file=repository / "wide/1/model.ubj").predict(
        xgboost.DMatrix(row), pred_contribs=True
    )
    np.testing.assert_allclose(ours, theirs[0, :, :-1], atol=1e-5)

    line = ",".join(["1"] * WIDE["columns"]).encode()
    (printed,) = answers("explain", "wide", "-", "--server", service.server.address, stdin=line)
    np.testing.assert_array_equal(np.float32(list(printed["contributions"].values())).T, ours)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"age": "4o"}, 'row 2, column "age": "4o" is not a number'),
        ({"age": None}, 'row 2, column "age": the value is missing'),
        ({"age": "inf"}, 'row 2, column "age": inf is infinite'),
        ({"sex": 1}, 'row 2, column "sex": 1 is a number'),
        ({"sex": "x" * 70_000}, 'row 2, column "sex": the text is 70000 bytes long'),
    ],
)
def test_a_bad_row_is_named_and_harms_no_other_request(service, api, change, cause):
    def call(i):
        if i % 2:
            return failure(
                service.inference.Predict, request_of(api.PredictRequest, RECORD, RECORD | change)
            )
        return service.inference.Predict(request_of(api.PredictRequest, RECORD))

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(call, range(40)))
    assert all(reply == call(0) for reply in outcomes[::2])
    assert all(
        code == Code.INVALID_ARGUMENT and cause in message for code, message in outcomes[1::2]
    )


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (b"\xff\xff", "not a valid PredictRequest"),
        (b"\x0a\x04wide", 'this stream is for "census"'),
        (None, "row 3, column"),
    ],
)
def test_a_stream_fails_after_its_earlier_replies(service, api, last, cause):
    good = request_of(api.PredictRequest, RECORD).SerializeToString()
    last = last or request_of(api.PredictRequest, RECORD | {"age": None}).SerializeToString()
    replies = service.channel.stream_stream("/understory.v1.InferenceService/PredictStream")(
        iter([good, good, last])
    )
    assert [api.PredictResponse.FromString(next(replies)).rows.first for _ in range(2)] == [0, 1]
    code, message = failure(next, replies)
    assert (code, cause in message) == (Code.INVALID_ARGUMENT, True), message


def test_the_newest_version_that_loaded_serves_unless_one_is_named(service, api):
    def predict(model):
        return service.inference.Predict(
            request_of(api.PredictRequest, RECORD, model=model)
        ).model.version

    assert (predict("census"), predict("census:1")) == (2, 1)
    for model, code in {
        "census:3": Code.FAILED_PRECONDITION,
        "broken": Code.FAILED_PRECONDITION,
        "census:9": Code.NOT_FOUND,
        "../census": Code.NOT_FOUND,
        "": Code.INVALID_ARGUMENT,
    }.items():
        assert failure(predict, model)[0] == code
    listed = service.models.ListModels(api.ListModelsRequest()).models
    assert [(m.model.name, m.model.version) for m in listed if "truncated" in m.error] == [
        ("broken", 1),
        ("census", 3),
    ]
    assert "census:3 failed to load" in service.server.log


def test_get_model_tells_a_stranger_how_to_call(service, api):
    model = service.models.GetModel(api.GetModelRequest(model="census")).model
    assert model.device.startswith(service.device)
    [sex] = [column for column in model.columns if column.name == "sex"]
    assert list(sex.vocabulary.texts) == ["Female", "Male"]
    assert service.inference.Explain(model.example_request).results[0].predicted_class == "<=50K"
    # Medians to two digits and commonest categories, and not the bundle's own example.
    example = model.example_request.records[0]
    assert (example["age"], example["fnlwgt"], example["sex"]) == (37, 180_000, "Male")


def test_health_and_reflection(service):
    for name in ("", "understory.v1.InferenceService"):
        reply = health_pb2_grpc.HealthStub(service.channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert reply.status == reply.SERVING
    listed = subprocess.check_output(
        ["grpcurl", "-plaintext", service.server.address, "list"], text=True
    )
    assert "understory.v1.ModelService" in listed


def test_metrics_count_calls_and_take_no_label_from_a_caller(api, repository):
    with serve(repository) as server, grpc.insecure_channel(server.address) as channel:
        stub = api.InferenceServiceStub(channel)
        stub.Explain(request_of(api.ExplainRequest, RECORD, RECORD))
        failure(stub.Explain, request_of(api.ExplainRequest, {}))
        failure(stub.Predict, request_of(api.PredictRequest, RECORD, model='in"vented'))
        with urllib.request.urlopen(server.metrics_url) as reply:
            text = reply.read().decode()
    samples = {
        (s.name, *s.labels.values()): s.value
        for family in text_string_to_metric_families(text)
        for s in family.samples
    }
    assert samples["understory_requests_total", "OK", "Explain", "census"] == 1
    assert samples["understory_requests_total", "INVALID_ARGUMENT", "Explain", "census"] == 1
    assert samples["understory_errors_total", "Explain", "census"] == 1
    assert samples["understory_rows_total", "Explain", "census"] == 2
    assert samples["understory_request_duration_seconds_count", "Explain", "census"] == 2
    assert samples["understory_load_failures_total", "broken"] == 1
    assert "vented" not in text


def test_a_request_past_the_limit_is_refused(api, repository):
    with (
        serve(repository, "--max-request-mib", "1") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        request = request_of(api.PredictRequest, RECORD | {"extra": "x" * 2**20})
        assert (
            failure(api.InferenceServiceStub(channel).Predict, request)[0]
            == Code.RESOURCE_EXHAUSTED
        )


def test_a_server_that_cannot_serve_says_why(service, repository, tmp_path):
    assert "no model could be loaded" in refusal("serve", "--models", tmp_path)
    taken = ["--listen", service.server.address, "--metrics", "127.0.0.1:0"]
    assert "choose another with --listen" in refusal("serve", "--models", repository, *taken)
