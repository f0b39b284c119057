import lightgbm
import pandas as pd
import pytest
import treelite
import tritonclient.grpc as triton
import xgboost
from sklearn import ensemble

pytest.register_assert_rewrite("tests.support.binary")

from tests.support.binary import BINARIES, CENSUS  # noqa: E402
from tests.support.http import serve_http  # noqa: E402
from tests.triton.fil import BINARY, CLASSES, ROWS, SCORE, config, place  # noqa: E402


@pytest.fixture(scope="session")
def trained():
    def boost(labels, rows=ROWS, **parameters):
        matrix = xgboost.DMatrix(rows, labels, enable_categorical=True)
        return xgboost.train(parameters, matrix, 12)

    towns = pd.DataFrame({"x": ROWS[:, 1], "town": pd.Categorical(10 * CLASSES + 7)})
    stopped = xgboost.XGBRegressor(n_estimators=200, early_stopping_rounds=20, learning_rate=0.8)
    return {
        "binary": boost(BINARY, objective="binary:logistic"),
        "classes": boost(CLASSES, objective="multi:softprob", num_class=3),
        "real": boost(SCORE),
        "towns": boost(SCORE, towns),
        "towns_table": towns,
        "stopped": stopped.fit(
            ROWS[:200], SCORE[:200], eval_set=[(ROWS[200:], SCORE[200:])], verbose=False
        ),
        "light": lightgbm.train(
            {"objective": "binary", "verbose": -1}, lightgbm.Dataset(ROWS, BINARY), 12
        ),
        "forest": ensemble.RandomForestClassifier(7, max_depth=5, random_state=0).fit(
            ROWS[:, 1:], CLASSES
        ),
    }


@pytest.fixture(scope="session")
def repository(tmp_path_factory, trained):
    root = tmp_path_factory.mktemp("fil")
    json = {"model_type": "xgboost_json"}
    proba = {"is_classifier": "true", "predict_proba": "true", "threshold": "0.5"}
    older = {"output_class": "true", "algo": "ALGO_AUTO", "storage_type": "AUTO"}
    for name, model, text in [
        ("p", "binary", config(1, 6, **json, **proba)),
        ("both", "binary", config(2, **json, **proba)),
        ("decide", "binary", config(1, **json, **older, threshold="0.8")),
        ("shares", "classes", config(3, "3, 6", **json, **proba)),
        ("flat", "classes", config(3, 18, **json, **proba)),
        ("class", "classes", config(1, **json, **older, predict_proba="false")),
        ("towns", "towns", config(1, width=2, **json, is_classifier="false")),
        ("stopped", "stopped", config(1, **json, is_classifier="false")),
        ("bare", "classes", None),
    ]:
        trained[model].save_model(place(root, name, text))
    text = config(1, 6, model_type="xgboost_ubj", is_classifier="false", chunk_size=4)
    trained["real"].save_model(place(root, "real", text, "xgboost.ubj"))
    trained["binary"].save_model(root / "real/1/xgboost.json")  # model_type passes it over.
    text = config(2, 6, model_type="lightgbm", **proba)
    trained["light"].save_model(place(root, "light", text, "model.txt"))
    text = config(3, width=4, model_type="treelite_checkpoint", **proba)
    treelite.sklearn.import_model(trained["forest"]).serialize(
        place(root, "forest", text, "checkpoint.tl")
    )
    (root / "census").symlink_to(CENSUS.parent)
    return root


@pytest.fixture(scope="session", params=BINARIES)
def server(request, repository):
    with serve_http(repository, device=request.param) as running:
        assert not running.events("model_failed")
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as opened:
        yield opened
