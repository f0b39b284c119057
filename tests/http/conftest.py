import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import compose, pipeline, preprocessing

import understory
from tests.support.binary import BINARIES, DEMO
from tests.support.http import serve_http

WIDE_ID = 2**53 + 1
ODD_TEXT = '=1+1,"<script>\n\u202e'


@pytest.fixture(scope="package")
def trained():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 50, (300, 3)) / 4, columns=["age", "debt", "late"])
    table["debt"] = table["debt"].mask(random.random(300) < 0.2)
    risk = table["debt"].fillna(20) - table["age"]
    ids = pd.DataFrame({"id": [WIDE_ID - 1, WIDE_ID, WIDE_ID + 1] * 20, "x": 0.0})
    encoded = compose.make_column_transformer((preprocessing.OrdinalEncoder(), ["id"]))
    small = {"n_estimators": 5, "n_jobs": 1}
    return {
        "table": table,
        "named": xgboost.XGBClassifier(**small).fit(table, risk > 0),
        "plain": xgboost.XGBClassifier(**small).fit(
            table.to_numpy(), pd.qcut(risk, 3, labels=False)
        ),
        "ids": pipeline.make_pipeline(encoded, xgboost.XGBRegressor(**small)).fit(
            ids, [0, 10, 20] * 20
        ),
        "id_rows": ids,
    }


@pytest.fixture(scope="package")
def repository(tmp_path_factory, trained):
    root = tmp_path_factory.mktemp("http")
    shutil.copytree(DEMO, root, dirs_exist_ok=True)
    for name, model in [("named", "named"), ("plain", "plain"), ("prêt 1", "named")]:
        (root / name / "1").mkdir(parents=True)
        trained[model].save_model(root / name / "1/model.json")
    (root / "named/labels.json").write_text(
        json.dumps({"format_version": 1, "labels": {"stable": 1}})
    )
    understory.export(trained["ids"], root / "ids", sample=trained["id_rows"])
    understory.export(
        trained["named"], root / "labelled", sample=trained["table"], classes=["good", ODD_TEXT]
    )
    return root


@pytest.fixture(scope="package", params=BINARIES)
def both(request, repository):
    with serve_http(repository, device=request.param) as running:
        yield running


@pytest.fixture(scope="package")
def server(repository):
    with serve_http(repository) as running:
        yield running
