"""Writes tiny models of one library, or requests, for a fuzzer to start from."""

import json
import sys
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import treelite
from sklearn import ensemble
from xgboost import sklearn as wrappers

from tests.support.api import batch_of, load_api, numbers, text, uint32s

RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(0, 3, 90)
TABLE = pd.DataFrame(
    {
        "x": np.where(RANDOM.random(90) < 0.1, np.nan, CLASSES + RANDOM.normal(size=90)),
        "text": pd.Categorical(np.array(list("abcd"))[CLASSES + RANDOM.integers(0, 2, 90)]),
        "id": pd.Categorical(10 * RANDOM.integers(0, 2, 90)),
    }
)


def seed_xgboost(folder: Path) -> None:
    models = [
        wrappers.XGBClassifier(n_estimators=1, max_depth=2, enable_categorical=True).fit(
            TABLE, CLASSES
        ),
        wrappers.XGBRegressor(
            n_estimators=2,
            max_depth=2,
            enable_categorical=True,
            rate_drop=0.5,
            one_drop=True,
            early_stopping_rounds=1,
        ).fit(TABLE, CLASSES, eval_set=[(TABLE, -CLASSES)], verbose=False),
        wrappers.XGBRegressor(n_estimators=1, max_depth=2, multi_strategy="multi_output_tree").fit(
            TABLE[["x"]], np.eye(3)[CLASSES]
        ),
    ]
    for i, model in enumerate(models):
        model.save_model(folder / f"{i}.json")
        model.save_model(folder / f"{i}.ubj")


def seed_lightgbm(folder: Path) -> None:
    common = {"num_leaves": 3, "min_data_in_leaf": 2, "min_data_per_group": 2, "verbose": -1}
    settings: list[dict[str, object]] = [
        {"objective": "multiclass", "num_class": 3},
        {"linear_tree": True},
        {"zero_as_missing": True},
    ]
    for i, setting in enumerate(settings):
        text = lightgbm.train(
            common | setting, lightgbm.Dataset(TABLE, CLASSES), 2
        ).model_to_string()
        kept = [
            line for line in text.split("\n") if not line.startswith("[") or "categorical_f" in line
        ]
        (folder / f"{i}.txt").write_text("\n".join(kept))


def seed_catboost(folder: Path) -> None:
    for policy in ("SymmetricTree", "Depthwise"):
        path = folder / f"{policy}.json"
        model = catboost.CatBoostClassifier(
            iterations=2, depth=3, grow_policy=policy, verbose=0, allow_writing_files=False
        )
        model.fit(TABLE, CLASSES, cat_features=["text", "id"]).save_model(path, format="json")
        document = json.loads(path.read_text())
        info = document["model_info"]
        document["model_info"] = {
            "class_params": info["class_params"],
            "params": {"loss_function": info["params"]["loss_function"]},
        }
        path.write_text(json.dumps(document, separators=(",", ":")))


def seed_treelite(folder: Path) -> None:
    codes = np.column_stack([TABLE["text"].cat.codes, TABLE["x"].fillna(0)])
    models = [
        ensemble.RandomForestClassifier(2, max_depth=2, random_state=0),
        ensemble.HistGradientBoostingRegressor(max_iter=2, max_depth=2, categorical_features=[0]),
        ensemble.IsolationForest(n_estimators=1, max_samples=4, random_state=0),
    ]
    for i, model in enumerate(models):
        treelite.sklearn.import_model(model.fit(codes, CLASSES)).serialize(folder / f"{i}.tl")


def seed_batch(folder: Path) -> None:
    api = load_api()
    table = pd.DataFrame(
        {"a": [0.5, 2, np.nan, 1], "b": ["x", "é", "", "y"], "c": list("1271"), "d": [1, 2, 3, 4]}
    )
    gaps = numbers(np.array([1, 0, 9, 1], np.int8)) | {
        "validity": b"\x0b",
        "sentinel": b"\x09",
        "codes": True,
    }
    extras = {
        "ids": {"text": text(list("wxyz"))},
        "base_margins": numbers(np.ones(4)),
        "weights": numbers(np.ones(4)),
        "labels": {"numbers": gaps},
        "sequence_starts": uint32s([0, 2]),
        "subsequence_starts": uint32s([0, 1, 2]),
    }
    hashed = {
        "name": "d",
        "text": text(["p", "q"]) | {"indices": np.array([0, -1, 1, 0], np.int32).tobytes()},
    }
    sparse = {"offsets": uint32s([0, 2, 2, 3, 4]), "indices": uint32s([0, 2, 1, 1]), "values": gaps}
    dense = numbers(np.ones(12, np.uint16)) | {"codes": True}
    requests = [
        api.ExplainRequest(batch=batch_of(table, **extras), keep_going=True),
        api.ExplainRequest(),
    ]
    requests[1].records.add().update({"a": "1", "b": None, "c": True, "d": 2})
    for cells in ({"sparse": sparse}, {"dense": dense}):
        block = {"names": list("abc"), "width": 3, **cells}
        requests.append(
            api.ExplainRequest(batch={"rows": 4, "columns": [hashed], "blocks": [block]})
        )
    for i, request in enumerate(requests):
        (folder / str(i)).write_bytes(request.SerializeToString())


def seed_http(folder: Path) -> None:
    """Each in the form that http_fuzzer.cc takes."""
    examples = Path(__file__).parents[2] / "models/demo/examples.jsonl"
    records = [json.loads(line) for line in examples.read_text().splitlines()]
    table = pd.DataFrame(records)
    own, invoke = "/understory/v1/models/census", "/invocations?model=census\ncontent-type: "
    options = {"background": {"records": records, "weights": [1, 2.5]}, "unit": "UNIT_PREDICTION"}
    tensors = [
        {
            "name": name,
            "shape": [2, 1],
            "datatype": "BYTES" if isinstance(cell, str) else "FP64",
            "data": [[cell], [None]],
        }
        for name, cell in records[0].items()
    ]
    matrix = {"name": "x", "shape": [1, 14], "datatype": "UINT8"}
    raw = json.dumps({"inputs": [matrix | {"parameters": {"binary_data_size": 14}}]})
    limits = {"age": {"min": 20, "max": "1e9"}, "occupation": {"categories": ["Sales"]}}
    stepped = {"fnlwgt": {"direction": "DIRECTION_UP", "step": 10, "cost": 0.5, "spread": 1e3}}
    goal = {"to": ">50K", "maxPrediction": 0.9, "alternatives": 3, "seconds": 0.01}
    requests = [
        (f"{own}:explain", {"records": records, "options": options, "reasons": {"count": 2}}),
        (f"{own}:whatIf", {"records": records, "vary": list(limits), "limits": limits}),
        (f"{own}:recourse", {"records": records, "limits": limits | stepped} | goal),
        (f"{own}:transform", {"batch": {"rows": 1, "columns": [{"text": {"values": "AA=="}}]}}),
        (f"{own}%3A1\nhost: [::1]:1\norigin: null", {}),
        ("/v1/models/census:explain", {"inputs": table.to_dict("list"), "params": {"reasons": 1}}),
        ("/v1/models/census:predict", {"instances": records, "parameters": {"output": "class"}}),
        (f"{invoke}application/json", {"dataframe_split": table.to_dict("split")}),
        (
            f"{invoke}application/json",
            {"dataframe_records": records, "params": {"explain": {"sparse": True}}},
        ),
        (f"{invoke}text/csv; header=present; charset=latin1\naccept: text/csv", table.to_csv()),
        (f'{invoke}text/libsvm\nx-amzn-sagemaker-custom-attributes: {{"explain": true}}', "0 1:2"),
        (f"{invoke}application/jsonlines", examples.read_text()),
        ("/v2/models/census/infer", {"inputs": tensors, "outputs": [{"name": "treeshap_output"}]}),
        (
            "/v2/models/census/versions/1/infer",
            {"id": "a", "inputs": [matrix | {"data": [1] * 14}]},
        ),
        (f"/v2/models/census/infer\ninference-header-content-length: {len(raw)}", raw + "\1" * 14),
        ("/v2/repository/models/census/load", {"parameters": {"config": "{}"}}),
    ]
    for i, (head, body) in enumerate(requests):
        (folder / str(i)).write_text(
            f"{head}\n\n{body if isinstance(body, str) else json.dumps(body)}"
        )


SEEDERS = {
    "batch": seed_batch,
    "http": seed_http,
    "xgboost": seed_xgboost,
    "lightgbm": seed_lightgbm,
    "catboost": seed_catboost,
    "treelite": seed_treelite,
}

if __name__ == "__main__":
    SEEDERS[sys.argv[1]](Path(sys.argv[2]))
