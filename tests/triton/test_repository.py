"""config.pbtxt, versions, and Triton's repository calls."""

import contextlib
import hashlib
import struct

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.support.binary import CENSUS, eventually, output, serve
from tests.triton.fil import ROWS, config, place, tensor

USUAL = {"model_type": "xgboost_json", "is_classifier": "true", "predict_proba": "true"}


@contextlib.contextmanager
def client_of(root):
    (root / "census").symlink_to(CENSUS.parent)
    with (
        serve(root, "--poll", 0.02) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        yield client


def index(client, name="m"):
    models = client.get_model_repository_index().models
    return {each.version: each.reason or each.state for each in models if each.name == name}


WRONG = [
    (config(**USUAL, extra="sequence_batching {}"), 'line 16: the setting "sequence_batching"'),
    (config(**USUAL, extra="parameter []"), 'the setting "parameter" is not one'),
    (config(**USUAL, extra='name: "other"'), 'it is for the model "other"'),
    (config(**USUAL, extra="optimization {"), "before all of its brackets are closed"),
    (config(**USUAL, extra="}"), "nothing is open for }"),
    (config(**USUAL, extra="name: 3"), "line 16: Expected string"),
    (config(**USUAL, extra="model_transaction_policy {decoupled: true}"), "decoupled"),
    (config(**USUAL, extra='default_model_filename: "../x"'), "within the version's folder"),
    (config(**USUAL, extra="version_policy {specific {versions: 4}}"), "takes none"),
    (config(**USUAL).replace('"fil"', '"python"'), 'the back end "python"'),
    (config(**USUAL).replace("TYPE_FP32", "TYPE_FP64", 1), '"input__0" must be a plain tensor'),
    (config(**USUAL).replace("output__0", "scores"), "one output named output__0"),
    (config(**USUAL, threshold="0,5"), 'parameter "threshold": "0,5" is not a finite number'),
    (config(**USUAL | {"predict_proba": "yes"}), '"yes" is not "true" or "false"'),
    (config(**USUAL | {"model_type": "onnx"}), '"onnx" is not xgboost,'),
    (config(**USUAL | {"model_type": "lightgbm"}), "says LightGBM, but the file is from XGBoost"),
    (config(model_type="xgboost_json"), "lacks the parameter is_classifier"),
    (config(3, **USUAL), '"output__0" has dims [3], but this model and these parameters give [1]'),
    (config(1, 5, **USUAL), '"treeshap_output" has dims [5]'),
    (config(width="1, 5", **USUAL), "input__0 must be a matrix"),
    (config(width=6, **USUAL), '"input__0" has dims [6]'),
]


def test_a_setting_that_is_not_honoured_is_refused_by_name(tmp_path, trained):
    for i, (text, _) in enumerate(WRONG):
        trained["binary"].save_model(place(tmp_path, f"m{i}", text))
    with client_of(tmp_path) as client:
        for i, (_, cause) in enumerate(WRONG):
            [reason] = index(client, f"m{i}").values()
            assert f"m{i}/config.pbtxt: " in reason
            assert cause in reason


def test_an_owners_own_parameters_are_passed_over_but_are_in_the_digest(tmp_path, trained):
    text = config(**USUAL, owner="risk")
    trained["binary"].save_model(path := place(tmp_path, "m", text))
    with client_of(tmp_path) as client:
        assert client.infer("m", [tensor(ROWS)]).as_numpy("output__0").shape == (400,)
    with serve(tmp_path) as server:
        digest = hashlib.sha256(path.read_bytes() + text.encode()).hexdigest()
        assert digest in output("describe", "m", "--server", server.address)


def test_old_files_are_refused_with_the_line_that_converts_them(tmp_path):
    text = config(**USUAL | {"model_type": "xgboost"})
    place(tmp_path, "binary", text, "xgboost.model").write_bytes(b"binf" + bytes(200))
    text = config(**USUAL | {"model_type": "treelite_checkpoint"})
    place(tmp_path, "v3", text, "checkpoint.tl").write_bytes(struct.pack("<3i", 3, 9, 0))
    with client_of(tmp_path) as client:
        assert "xgboost.Booster(model_file=path).save_model" in index(client, "binary")["1"]
        assert "treelite.Model.deserialize(path).serialize" in index(client, "v3")["1"]


def test_other_ways_of_writing_a_configuration(tmp_path, trained):
    blocks = """\ufeffname: "m" backend: 'fil'; default_model_filename: "mine.json"\r
        input { name: "input__0", data_type: TYPE_FP32, dims: -1, dims: 5 }\r
        output < name: "output__0" data_type: TYPE_FP32 dims: [-1, 2] >\r
        instance_group { kind: KIND_GPU gpus: [0] } response_cache: { enable: true }\r
        parameters { key: "output_class" value { string_value: "true" } }\r
        parameters: { key: "predict_proba" value: { string_value: "true" } }"""
    trained["binary"].save_model(place(tmp_path, "m", blocks, "mine.json"))
    trained["classes"].save_model(tmp_path / "m/1/xgboost.json")
    with client_of(tmp_path) as client:
        assert client.infer("m", [tensor(ROWS)]).as_numpy("output__0").shape == (400, 2)
        assert client.get_model_metadata("m").inputs[0].shape == [-1, 5]


def test_the_version_policy_chooses_and_can_change(tmp_path, trained):
    for version in (1, 2, 3):
        trained["binary"].save_model(place(tmp_path, "m", config(**USUAL), version=version))
    with client_of(tmp_path) as client:
        assert index(client) == {"3": "READY"}
        for policy, versions in [
            ("latest { num_versions: 2 }", "23"),
            ("specific { versions: [1, 2] }", "12"),
            ("all {}", "123"),
        ]:
            text = config(**USUAL, extra=f"version_policy: {{ {policy} }}")
            (tmp_path / "m/config.pbtxt").write_text(text)
            eventually(lambda v=versions: index(client) == dict.fromkeys(v, "READY"))
            assert client.infer("m", [tensor(ROWS)]).get_response().model_version == versions[-1]


def test_a_changed_configuration_is_taken_unless_it_is_broken(tmp_path, trained):
    trained["binary"].save_model(place(tmp_path, "m", config(**USUAL)))
    with client_of(tmp_path) as client:

        def shape():
            return client.infer("m", [tensor(ROWS)]).as_numpy("output__0").shape

        (tmp_path / "m/config.pbtxt").write_text(config(3, **USUAL))
        eventually(lambda: "has dims [3]" in index(client)["1"])
        assert shape() == (400,)
        (tmp_path / "m/config.pbtxt").write_text(config(2, **USUAL))
        eventually(lambda: shape() == (400, 2))


def test_models_unload_and_load(tmp_path, trained):
    trained["binary"].save_model(place(tmp_path, "m", config(**USUAL)))
    with client_of(tmp_path) as client:
        client.unload_model("m")
        assert (client.is_model_ready("m"), index(client)) == (False, {"1": "unloaded"})
        client.load_model("m")
        assert (client.is_model_ready("m"), index(client)) == (True, {"1": "READY"})
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            client.load_model("../m")
