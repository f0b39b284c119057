"""tritonclient.http and KServe's REST client, unchanged, and the protocol's edges by hand."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
import xgboost
from numpy.testing import assert_allclose
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.binary import CENSUS, EXAMPLES, answers
from tests.support.http import call
from tests.triton.fil import ROWS

RECORDS = [json.loads(line) for line in EXAMPLES.read_text().splitlines()]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.http_address) as opened:
        yield opened


def tensor(name, values, binary):
    made = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    made.set_data_from_numpy(values, binary_data=binary)
    return made


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [(True, True), (False, False), (False, True), None])
def test_answers_and_contributions(client, trained, binary_in, binary_out):
    names = ("output__0", "treeshap_output")
    outputs = binary_out and list(map(triton.InferRequestedOutput, names, binary_out))
    inputs = [tensor("input__0", ROWS, binary_in)]
    result = client.infer("shares", inputs, "1", outputs, request_id="mine")
    matrix, model = xgboost.DMatrix(ROWS), trained["classes"]
    assert_allclose(result.as_numpy(names[0]), model.predict(matrix), 0, 1e-5)
    assert_allclose(result.as_numpy(names[1]), model.predict(matrix, pred_contribs=True), 0, 1e-4)
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("mine", "1")
    assert ["data" not in result.get_output(name) for name in names] == list(
        binary_out or (True, True)
    )


def test_columns_of_text_and_numbers_some_binary_and_some_not(client):
    inputs = []
    for i, (name, first) in enumerate(RECORDS[0].items()):
        cells = [record[name] for record in RECORDS]
        values = (
            np.array([c or "" for c in cells], object)
            if isinstance(first, str)
            else np.array(cells, float)
        )
        inputs.append(tensor(name, values, i % 3 == 0))
    expected = [row["prediction"][0] for row in answers("predict", CENSUS, EXAMPLES)]
    assert_allclose(client.infer("census", inputs).as_numpy("output__0"), expected, 0, 1e-6)


def test_the_other_calls(client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready(*each) for each in [("p",), ("p", "1"), ("p", "2"), ("q",)]] == [
        True,
        True,
        False,
        False,
    ]
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("p")["inputs"] == [
        {"name": "input__0", "datatype": "FP32", "shape": [-1, 5]}
    ]
    assert client.get_model_config("p", "1")["input"][0]["dims"] == [5]
    assert client.get_inference_statistics("p")["model_stats"][0]["name"] == "p"
    assert len(client.get_inference_statistics()["model_stats"]) > 5
    client.unload_model("flat")
    assert {each["name"]: each["state"] for each in client.get_model_repository_index()}[
        "flat"
    ] == "UNAVAILABLE"
    client.load_model("flat")
    assert client.is_model_ready("flat")
    with pytest.raises(InferenceServerException, match="does not offer"):
        client.load_model("flat", config="{}")
    with pytest.raises(InferenceServerException, match=r"\[400\].*takes \[rows, 5\]"):
        client.infer("p", [tensor("input__0", ROWS[:, :2], True)])


def test_nested_data_with_nulls(server, trained):
    data = [[None, 1, 2, 3, 4], [0.5, None, 2, 3, 4]]
    sent = {"inputs": [{"name": "x", "shape": [2, 5], "datatype": "FP64", "data": data}]}
    [output] = call(server, "/v2/models/bare/infer", sent).ok["outputs"]
    expected = trained["classes"].predict(xgboost.DMatrix(np.array(data, float)))
    assert_allclose(np.reshape(output["data"], output["shape"]), expected, 0, 1e-5)


@pytest.mark.parametrize(
    ("fields", "after", "words"),
    [
        ({"data": [1] * 9}, b"", "takes 40"),
        ({"data": [[1] * 4, [1] * 6]}, b"", "not nested as its shape says"),
        ({"data": [[1] * 2] * 5}, b"", "not nested as its shape says"),
        ({"data": ["a"] * 10}, b"", "no FP32"),
        ({"data": [300] * 10, "datatype": "UINT8"}, b"", "no UINT8"),
        ({"data": [0.5] * 10, "datatype": "INT32"}, b"", "no INT32"),
        ({"data": [1] * 10, "datatype": "FP16"}, b"", "is not one of"),
        ({"data": [1] * 10}, b"x", "no input's binary_data_size covers"),
        ({}, b"", "either data or"),
        ({"parameters": {"binary_data_size": 41}}, bytes(40), "40 more bytes"),
        ({"parameters": {"binary_data_size": -1}}, bytes(40), "is -1"),
    ],
    ids=range(11),
)
def test_bad_tensors(server, fields, after, words):
    text = json.dumps({"inputs": [{"name": "x", "shape": [2, 5], "datatype": "FP32"} | fields]})
    length = {"Inference-Header-Content-Length": str(len(text))}
    reply = call(server, "/v2/models/bare/infer", text.encode() + after, length)
    assert (reply.status, words in reply.json["error"]) == (400, True), reply.body


def test_kserves_rest_client(server, trained):
    printed = subprocess.check_output(
        [
            sys.executable,
            Path(__file__).with_name("kserve_caller.py"),
            f"http://{server.http_address}",
        ],
        input=json.dumps({"rows": ROWS.tolist(), "records": RECORDS}).encode(),
        timeout=120,
    )
    found, matrix = json.loads(printed.splitlines()[-1]), xgboost.DMatrix(ROWS)
    assert found["health"] == [True] * 5
    assert_allclose(found["bare"], [trained["classes"].predict(matrix)] * 3, 0, 1e-5)
    assert_allclose(
        found["baselines"], trained["classes"].predict(matrix, pred_contribs=True)[..., -1], 0, 1e-5
    )
    expected = [row["prediction"][0] for row in answers("predict", CENSUS, EXAMPLES)]
    assert_allclose(found["census"], [expected] * 2, 0, 1e-6)
