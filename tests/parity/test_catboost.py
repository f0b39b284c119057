import json

import catboost
import numpy as np
import pandas as pd
import pytest

from tests.parity.compare import check, labels_for, make_table, probe_rows
from tests.support.binary import answers, refusal

SETTINGS = {
    **{
        name: ("real", {"loss_function": name})
        for name in ("RMSE", "MAE", "Huber:delta=1", "RMSEWithUncertainty")
    },
    **{
        name: ("positive", {"loss_function": name})
        for name in ("Poisson", "Tweedie:variance_power=1.5")
    },
    **{name: ("classes", {"loss_function": name}) for name in ("MultiClass", "MultiClassOneVsAll")},
    "Logloss": ("binary", {"loss_function": "Logloss"}),
    "MultiRMSE": ("targets", {"loss_function": "MultiRMSE"}),
    "MultiLogloss": ("tags", {"loss_function": "MultiLogloss"}),
    "quantiles": ("real", {"loss_function": "MultiQuantile:alpha=0.2,0.8"}),
    "nan-max": ("real", {"nan_mode": "Max"}),
    "one-hot": ("real", {"one_hot_max_size": 20}),
    "depthwise": ("real", {"grow_policy": "Depthwise"}),
    "lossguide": ("classes", {"grow_policy": "Lossguide", "loss_function": "MultiClass"}),
    "combinations": (
        "binary",
        {"loss_function": "Logloss", "iterations": 250, "one_hot_max_size": 5, "nan_mode": "Max"},
    ),
    "all-statistics": (
        "real",
        {
            "iterations": 250,
            "simple_ctr": [
                "Borders:TargetBorderCount=3",
                "Buckets:TargetBorderCount=2",
                "BinarizedTargetMeanValue",
                "Counter",
            ],
            "combinations_ctr": ["Borders", "BinarizedTargetMeanValue", "Counter"],
        },
    ),
}


def train(kind, table, score, parameters):
    classifies = kind in ("binary", "classes", "tags")
    estimator = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    common = {
        "iterations": 12,
        "depth": 4,
        "learning_rate": 0.2,
        "verbose": 0,
        "allow_writing_files": False,
    }
    return estimator(**common | parameters).fit(pool(table, labels_for(kind, score)))


def pool(table, labels=None):
    return catboost.Pool(table, labels, cat_features=list(table.select_dtypes("category")))


def compare(model, rows, path, *, explain):
    data = pool(rows)
    if isinstance(model, catboost.CatBoostClassifier):
        prediction = model.predict_proba(data)
        if model.get_all_params()["loss_function"] == "Logloss":
            prediction = prediction[:, 1]
    else:
        prediction = model.predict(data)
    return check(
        path,
        rows,
        margin=model.predict(data, prediction_type="RawFormulaVal"),
        prediction=prediction,
        shap=model.get_feature_importance(data, type="ShapValues") if explain else None,
    )


@pytest.mark.parametrize("categories", [False, True])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(SETTINGS)))
def test_setting(seed, name, categories, tmp_path):
    kind, parameters = SETTINGS[name]
    table, score = make_table(seed, categories=categories)
    if kind in ("targets", "tags"):
        parameters = parameters | {"one_hot_max_size": 20}
    model = train(kind, table, score, parameters)
    path = tmp_path / "model.json"
    model.save_model(path, format="json")  # Without the pool, so the file has hashes and no text.
    thresholds = [
        (column, border) for column, borders in model.get_borders().items() for border in borders
    ]
    rows = probe_rows(table, thresholds, gaps="numeric")
    if categories:
        rows["city"] = rows["city"].cat.add_categories("unseen").mask(rows.index % 9 == 0, "unseen")
    if categories and name == "combinations":
        statistics = json.loads(path.read_text())["features_info"]["ctrs"]
        assert (
            len({part["combination_element"] for each in statistics for part in each["elements"]})
            == 3
        )
    # CatBoost's own contributions often do not add up for trees that are not symmetric, and
    # with uncertainty they leave out the second output.
    compare(
        model, rows, path, explain="grow_policy" not in parameters and "Uncertainty" not in name
    )


def test_text_of_every_length_hashes_as_in_catboost(tmp_path):
    random = np.random.default_rng(0)
    words = [
        "".join(random.choice(list("abcé"), size)) for size in [*range(1, 70), 100, 110, 160, 300]
    ]
    table = pd.DataFrame({"word": pd.Categorical(words * 20)})
    model = train("real", table, np.tile(random.normal(size=len(words)), 20), {"iterations": 30})
    model.save_model(tmp_path / "model.json", format="json")
    compare(model, table.head(len(words)), tmp_path / "model.json", explain=True)


def test_statistics_of_several_targets_are_refused_because_the_file_loses_them(tmp_path):
    table, score = make_table(10, categories=True)
    model = train("tags", table, score, {"loss_function": "MultiLogloss"})
    model.save_model(tmp_path / "model.json", format="json")
    reloaded = catboost.CatBoostClassifier().load_model(tmp_path / "model.json", format="json")
    assert not np.allclose(reloaded.predict_proba(pool(table)), model.predict_proba(pool(table)))
    assert "does not save correctly" in refusal("describe", tmp_path / "model.json")


def test_booleans_and_empty_text_as_categories(tmp_path):
    table = pd.DataFrame({"flag": [True, False, False] * 50, "word": ["", "a", "b", "", "c"] * 30})
    model = catboost.CatBoostRegressor(iterations=20, verbose=0, allow_writing_files=False)
    model.fit(table, table["flag"] + 2.0 * (table["word"] == ""), cat_features=list(table))
    model.save_model(tmp_path / "model.json", format="json")
    ours = answers(
        "predict",
        tmp_path / "model.json",
        "-",
        stdin=table.to_json(orient="records", lines=True).encode(),
    )
    np.testing.assert_allclose([row["margin"][0] for row in ours], model.predict(table))
    for rows, cause in {"True,a": "could be text or a boolean", "1, a": "--spaces"}.items():
        contents = f"flag,word\n{rows}\n".encode()
        assert cause in refusal("predict", tmp_path / "model.json", "-", stdin=contents)
    types = {"flag": "VALUE_TYPE_BOOLEAN"}
    (tmp_path / "serving.json").write_text(json.dumps({"format_version": 1, "column_types": types}))
    spaced = table.to_csv().replace(",", ", ").encode()
    assert answers("predict", tmp_path, "-", "--spaces", "drop", stdin=spaced) == ours


def test_scale_bias_and_class_names(tmp_path):
    table, score = make_table(0)
    names = np.array(["low", "mid", "high"])[labels_for("classes", score)]
    model = catboost.CatBoostClassifier(iterations=9, verbose=0, allow_writing_files=False).fit(
        table, names
    )
    model.set_scale_and_bias(0.5, [0.1, 0, -0.1])
    model.save_model(tmp_path / "model.json", format="json")
    ours = compare(model, table, tmp_path / "model.json", explain=False)
    assert [row["predicted_class"] for row in ours] == list(model.predict(table).ravel())
    serving = {"format_version": 1, "classes": ["low", "mid", "high"]}
    (tmp_path / "serving.json").write_text(json.dumps(serving))
    assert "would swap its decisions" in refusal("describe", tmp_path / "model.json")


def test_the_binary_format_is_refused_with_the_way_to_save_it(tmp_path):
    train("real", *make_table(0), {}).save_model(tmp_path / "model.cbm")
    assert 'format="json"' in refusal("describe", tmp_path / "model.cbm")
