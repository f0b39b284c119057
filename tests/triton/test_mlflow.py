"""Folders that MLflow saved, served as they are, beside MLflow's own server on the same folder."""

import contextlib
import os
import re
import socket
import subprocess
import sys

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn import ensemble, pipeline, preprocessing

from tests.support.binary import ROOT, refusal
from tests.support.http import call, serve_http
from tests.triton.fil import BINARY, CLASSES, ROWS, SCORE

TABLE = pd.DataFrame(ROWS.astype(float), columns=["age", "debt", "late pay", "rent", "term"])
QUIET = {"iterations": 8, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def boost(labels, rows=TABLE, **parameters):
    return xgboost.train(parameters, xgboost.DMatrix(rows, labels), 8)


def light(rows):
    return lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(rows, BINARY), 8)


MODELS = {
    "XGBClassifier": ("xgboost", lambda: xgboost.XGBClassifier(n_estimators=8).fit(TABLE, CLASSES)),
    "XGBRegressor": ("xgboost", lambda: xgboost.XGBRegressor(n_estimators=8).fit(TABLE, SCORE)),
    "XGBoost's Booster": (
        "xgboost",
        lambda: boost(CLASSES, objective="multi:softprob", num_class=3),
    ),
    "softmax": ("xgboost", lambda: boost(CLASSES, objective="multi:softmax", num_class=3)),
    "LightGBM's Booster": ("lightgbm", lambda: light(TABLE)),
    "names in the signature alone": ("lightgbm", lambda: light(TABLE.to_numpy())),
}


def save(flavor, model, folder, **options):
    getattr(mlflow, flavor).save_model(
        model, str(folder), input_example=TABLE[:3], pip_requirements=[], **options
    )
    return folder


@contextlib.contextmanager
def mlflows_server(folder):
    """What `mlflow models serve --env-manager local` runs."""
    with socket.create_server(("127.0.0.1", 0)) as port:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "--fd",
            str(port.fileno()),
            "--log-level",
            "error",
        ]
        environment = os.environ | {"__pyfunc_model_path__": str(folder)}
        with subprocess.Popen(
            [*command, "mlflow.pyfunc.scoring_server.app:app"],
            env=environment,
            pass_fds=[port.fileno()],
        ) as process:
            try:
                yield f"127.0.0.1:{port.getsockname()[1]}"
            finally:
                process.kill()


def assert_agree(ours, theirs):
    rows = TABLE[:40].iloc[:, ::-1]
    for body, headers in [
        ({"dataframe_split": rows.to_dict("split")}, None),
        ({"dataframe_records": rows.to_dict("records"), "params": {}}, None),
        ({"instances": rows.to_dict("records")}, None),
        ({"inputs": rows.to_dict("list")}, None),
        (rows.to_csv(index=False), {"Content-Type": "text/csv"}),
    ]:
        a, b = (
            np.array(call(each, "/invocations", body, headers).ok["predictions"])
            for each in (ours, theirs)
        )
        assert a.shape == b.shape
        if b.dtype.kind == "U":
            assert list(a) == list(b)
        else:
            assert_allclose(a, b, 0, 1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_same_predictions(tmp_path, name):
    flavor, train = MODELS[name]
    folder = save(flavor, train(), tmp_path / "saved")
    assert (folder / "input_example.json").exists()
    with mlflows_server(folder) as theirs, serve_http(folder) as ours:
        assert_agree(ours, theirs)


def test_the_same_probes_and_refusals(tmp_path):
    folder = save("xgboost", boost(SCORE), tmp_path / "m/1")
    json = {"Content-Type": "application/json"}
    with mlflows_server(folder) as theirs, serve_http(tmp_path) as ours:
        for path in ("/ping", "/health", "/version"):
            assert call(ours, path).body == call(theirs, path).body
        for body, headers in [
            ("[]", json),
            ("{", json),
            ({"rows": []}, None),
            ({"dataframe_records": [{"age": 1}]}, None),
        ]:
            a, b = (call(each, "/invocations", body, headers) for each in (ours, theirs))
            assert a.status == b.status == 400
            assert {"error_code", "message"} <= a.json.keys() & b.json.keys()
        assert {
            call(each, "/invocations", "a", {"Content-Type": "text/xml"}).status
            for each in (ours, theirs)
        } == {415}


def forest():
    trees = ensemble.RandomForestClassifier(5, max_depth=4, random_state=0)
    return pipeline.make_pipeline(preprocessing.StandardScaler(), trees)


@pytest.mark.parametrize(
    ("flavor", "make", "labels"),
    [
        ("sklearn", forest, BINARY),
        ("lightgbm", lambda: lightgbm.LGBMClassifier(n_estimators=8, verbose=-1), CLASSES * 5),
        ("catboost", lambda: catboost.CatBoostClassifier(**QUIET), np.where(BINARY, "bad", "good")),
    ],
    ids=["sklearn", "lightgbm", "catboost"],
)
def test_any_other_is_refused_with_a_line_that_works(tmp_path, flavor, make, labels):
    options = {} if flavor == "catboost" else {"serialization_format": "cloudpickle"}
    folder = save(flavor, make().fit(TABLE, labels), tmp_path / "saved", **options)
    [line] = re.findall(r"understory\.export\(.*\)", refusal("describe", folder))
    TABLE.to_pickle(tmp_path / "X")
    script = (
        f"import mlflow, pandas, understory; FOLDER, X = 'saved', pandas.read_pickle('X'); {line}"
    )
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{ROOT}/client/python"},
        check=True,
    )
    with mlflows_server(folder) as theirs, serve_http(tmp_path / "models") as ours:
        assert_agree(ours, theirs)
