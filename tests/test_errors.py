"""An error's row, column and kind reach callers as data, and its value stays out of the log."""

import json
import pickle
import shutil

import grpc
import pandas as pd
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

import understory
from tests.support.api import batch_of, connect
from tests.support.binary import BINARIES, CENSUS, EXAMPLES, serve

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
RULES = {
    "age": {"min": 0, "out_of_range": "POLICY_REJECT", "missing": "POLICY_REJECT"},
    "relationship": {"unseen": "POLICY_REJECT"},
}
# A cell, and the kind of its error.
BAD_CELLS = [
    ("age", None, "MISSING"),
    ("age", -3.0, "OUT_OF_RANGE"),
    ("age", "4o", "UNREADABLE"),
    ("relationship", 'row 9, column "x": ', "UNSEEN"),
]


def write_census(folder, **serving):
    shutil.copytree(CENSUS, folder)
    (folder / "serving.json").write_text(json.dumps({"format_version": 1, **serving}))


@pytest.fixture(scope="module", params=BINARIES)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_census(folder / "census/1", rules=RULES)
    with serve(folder, device=request.param) as running:
        yield running


def info_of(call):
    """Reads a failure with gRPC's own helpers, as a caller without our protos would."""
    with pytest.raises(grpc.RpcError) as caught:
        call()
    status = rpc_status.from_call(caught.value)
    if status is None:
        return None
    [detail], info = status.details, error_details_pb2.ErrorInfo()
    assert detail.Unpack(info)
    assert info.domain == "understory"
    return info.reason, dict(info.metadata)


@pytest.mark.parametrize(("column", "value", "kind"), BAD_CELLS)
def test_a_bad_cell_is_described_by_standard_details(server, api, column, value, kind):
    records = [RECORD, RECORD | {column: value}]
    request = api.ExplainRequest(model="census", records=records)
    good = api.ExplainRequest(model="census", records=[RECORD] * 3)
    with connect(server.address) as stubs:
        assert info_of(lambda: stubs.raw["Explain"](request)) == (
            kind,
            {"row": "1", "column": column},
        )
        streamed = info_of(lambda: list(stubs.ExplainStream(iter([good, request]))))
        assert streamed == (kind, {"row": "4", "column": column})


def test_details_leave_out_what_is_not_known(server):
    table = pd.DataFrame([RECORD] * 2)
    with connect(server.address) as stubs:

        def explain(**fields):
            return info_of(lambda: stubs.Explain(**{"model": "census"} | fields))

        assert explain(batch=batch_of(table.drop(columns="age"))) == ("ABSENT", {"column": "age"})
        twice = batch_of(pd.concat([table, table[["age"]]], axis=1))
        assert explain(batch=twice) == ("REPEATED", {"column": "age"})
        weights = {"type": "DATA_TYPE_INT8", "values": b"\x01\xff"}
        assert explain(batch=batch_of(table, weights=weights)) == ("OUT_OF_RANGE", {"row": "1"})
        background = {"background": {"records": [RECORD | {"age": "4o"}]}}
        assert explain(records=[RECORD], options=background) == ("UNREADABLE", {"column": "age"})
        assert explain(model="nothing") is None


@pytest.mark.parametrize(("column", "value", "kind"), [*BAD_CELLS, ("age", {}, "UNREADABLE")])
def test_python_errors_have_the_same_as_fields(server, column, value, kind):
    with understory.Client(server.address) as client:
        with pytest.raises(understory.InvalidArgumentError) as caught:
            client.predict("census", [RECORD, RECORD | {column: value}])
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.row, error.column, error.kind) == (1, column, kind.lower())


def test_python_errors_that_are_about_no_row(server):
    with understory.Client(server.address) as client:
        with pytest.raises(understory.InvalidArgumentError) as absent:
            client.predict("census", pd.DataFrame([RECORD]).drop(columns="age"))
        with pytest.raises(understory.NotFoundError) as unknown:
            client.predict("nothing", [RECORD])
    assert (absent.value.row, absent.value.column, absent.value.kind) == (None, "age", "absent")
    assert (unknown.value.row, unknown.value.column, unknown.value.kind) == (None, None, None)


def test_a_bundles_bad_row_is_logged_without_its_value(tmp_path):
    write_census(tmp_path / "good/1")
    write_census(tmp_path / "cell/1", examples=[RECORD | {"age": "secret"}])
    with serve(tmp_path) as server:
        [line] = server.events("model_failed")
        assert 'examples: row 1, column "age" is wrong (UNREADABLE)' in line["message"]
        assert "secret" not in server.log
