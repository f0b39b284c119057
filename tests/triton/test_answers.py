"""What tritonclient gets from a FIL repository, beside the libraries' own answers."""

import json
import queue

import numpy as np
import pandas as pd
import pytest
import tritonclient.grpc
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.binary import BINARIES, CENSUS, EXAMPLES, ROOT, answers, serve
from tests.support.manual import example
from tests.triton.fil import ROWS, tensor, wanted

MATRIX = xgboost.DMatrix(ROWS)


def same(ours, theirs):
    assert (ours.dtype, ours.shape) == (np.float32, theirs.shape)
    assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def output(client, model, rows=ROWS):
    return client.infer(model, [tensor(rows)]).as_numpy("output__0")


def test_the_manuals_example(server, trained):
    script = example("docs/start/triton.md", "fraud").replace("127.0.0.1:8001", server.address)
    *setting_up, call = script.replace("fraud", "p").splitlines()
    names = {"tritonclient": tritonclient, "rows": ROWS}
    exec("\n".join(setting_up), names)
    same(eval(call, names), trained["binary"].predict(MATRIX))


def test_output_0_has_fils_shapes_and_meanings(client, trained):
    p, shares = (trained[name].predict(MATRIX) for name in ("binary", "classes"))
    same(output(client, "p"), p)
    same(output(client, "both"), np.column_stack([1 - p, p]))
    assert ((p > 0.5) != (p > 0.8)).any()
    same(output(client, "decide"), p > 0.8)
    same(output(client, "shares"), shares)
    same(output(client, "class"), shares.argmax(axis=1))
    same(output(client, "real"), trained["real"].predict(MATRIX))
    light = trained["light"].predict(ROWS)
    same(output(client, "light"), np.column_stack([1 - light, light]))
    same(output(client, "forest", ROWS[:, 1:]), trained["forest"].predict_proba(ROWS[:, 1:]))
    same(output(client, "bare"), shares)
    assert output(client, "shares", ROWS[:0]).shape == (0, 3)


def test_treeshap_output_ends_with_the_baseline(client, trained):
    expected = {
        name: trained[model].predict(MATRIX, pred_contribs=True)
        for name, model in {"p": "binary", "real": "real", "shares": "classes"}.items()
    }
    expected["flat"] = expected["shares"].reshape(-1, 18)
    expected["light"] = trained["light"].predict(ROWS, pred_contrib=True)
    for name, values in expected.items():
        same(client.infer(name, [tensor(ROWS)]).as_numpy("treeshap_output"), values)
    reply = client.infer("bare", [tensor(ROWS)], outputs=wanted("treeshap_output"))
    same(reply.as_numpy("treeshap_output"), expected["shares"])
    assert reply.as_numpy("output__0") is None


@pytest.mark.parametrize("device", BINARIES)
def test_an_ensemble_says_that_it_is_rescaled(device):
    stored = ROOT / "tests/compatibility/v2"
    inputs = []
    for name, cells in pd.read_csv(stored / "rows.csv", dtype=str).fillna("").iloc[:, :-1].items():
        inputs.append(tritonclient.grpc.InferInput(name, [len(cells)], "BYTES"))
        inputs[-1].set_data_from_numpy(cells.to_numpy(object))
    with (
        serve(stored / "repository", device=device) as server,
        tritonclient.grpc.InferenceServerClient(server.address) as client,
    ):
        reply = client.infer("stack", inputs, outputs=wanted("output__0", "treeshap_output"))
        expected = answers("predict", "stack", stored / "rows.csv", "--server", server.address)
    same(reply.as_numpy("output__0"), np.array([row["prediction"] for row in expected]))
    same(reply.as_numpy("output__0"), reply.as_numpy("treeshap_output").sum(axis=2))
    assert reply.get_response().parameters["rescaled"].bool_param


def test_shap_is_computed_only_when_it_is_wanted(client, server):
    def explained(model):
        series = f'understory_watched_explanations_total{{model="{model}",version="1"}}'
        return server.metrics()[series]

    for model, outputs in [("p", wanted("output__0")), ("bare", None)]:
        before = explained(model)
        reply = client.infer(model, [tensor(ROWS)], outputs=outputs)
        assert (reply.as_numpy("treeshap_output"), explained(model)) == (None, before)
        client.infer(model, [tensor(ROWS)], outputs=wanted("treeshap_output"))
        assert explained(model) > before


def test_categories_are_codes_in_the_matrix_and_themselves_in_a_column(client, trained):
    table = trained["towns_table"]
    expected = trained["towns"].predict(xgboost.DMatrix(table, enable_categorical=True))
    codes = np.column_stack([table["x"], table["town"].cat.codes]).astype(np.float32)
    same(output(client, "towns", codes), expected)
    columns = [tensor(table["town"].astype(np.int16), "town"), tensor(table[["x"]], "x")]
    same(client.infer("towns", columns).as_numpy("output__0"), expected)


def test_every_round_is_used_as_in_fil(client, trained):
    booster = trained["stopped"].get_booster()
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    same(output(client, "stopped"), booster.predict(MATRIX))


def test_raw_rows_go_as_one_tensor_for_each_column(client):
    records = [json.loads(line) for line in EXAMPLES.read_text().splitlines()]
    inputs = []
    for each in client.get_model_metadata("census").inputs:
        cells = [[record[each.name]] for record in records]
        if each.datatype == "BYTES":
            inputs.append(tensor(np.array([[c or ""] for [c] in cells], object), each.name))
        else:
            inputs.append(tensor(np.array(cells, float), each.name))
    reply = client.infer("census", inputs, outputs=wanted("output__0", "treeshap_output"))
    ours = answers("explain", CENSUS, EXAMPLES)
    same(reply.as_numpy("output__0"), np.ravel([row["prediction"] for row in ours]))
    expected = [np.ravel([*row["contributions"].values(), row["baseline"]]) for row in ours]
    same(reply.as_numpy("treeshap_output"), np.array(expected))


def test_a_reply_may_pass_four_mebibytes(client, trained):
    rows = np.tile(ROWS, (160, 1))
    values = client.infer("shares", [tensor(rows)]).as_numpy("treeshap_output")
    assert values.nbytes > 4 << 20
    same(values[-400:], trained["classes"].predict(MATRIX, pred_contribs=True))


def test_a_stream_answers_each_request_alone_and_in_order(client, trained):
    outcomes = queue.Queue()
    client.start_stream(lambda result, error: outcomes.put((result, error)))
    infinite = np.full((2, 5), np.inf, np.float32)
    sent = [("p", ROWS), ("nobody", ROWS), ("real", ROWS), ("p", infinite), ("p", ROWS[:1])] * 5
    for i, (model, rows) in enumerate(sent):
        client.async_stream_infer(model, [tensor(rows)], request_id=f"r{i}")
    client.stop_stream()
    assert outcomes.qsize() == len(sent)
    for i, (model, rows) in enumerate(sent):
        result, error = outcomes.get()
        if model == "nobody":
            assert 'there is no model named "nobody"' in error.message()
        elif rows is infinite:
            assert error.message().startswith('row 1, column "f')
        else:
            assert (result.get_response().id, result.get_response().model_name) == (f"r{i}", model)
            booster = trained["binary" if model == "p" else model]
            same(result.as_numpy("output__0"), booster.predict(xgboost.DMatrix(rows)))


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.int64, np.uint16, np.bool_])
def test_without_a_configuration_any_number_will_do(client, dtype):
    rows = np.nan_to_num(abs(ROWS) * 2).astype(dtype)
    assert_array_equal(output(client, "bare", rows), output(client, "bare", np.float32(rows)))
