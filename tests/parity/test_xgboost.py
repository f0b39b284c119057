import json

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.parity.compare import check, labels_for, make_table, probe_rows
from tests.support.binary import output, refusal

OBJECTIVES = {
    "binary:hinge": "binary",
    "binary:logistic": "binary",
    "binary:logitraw": "binary",
    "count:poisson": "positive",
    "multi:softmax": "classes",
    "multi:softprob": "classes",
    "rank:map": "binary",
    "rank:ndcg": "classes",
    "rank:pairwise": "classes",
    "reg:absoluteerror": "real",
    "reg:expectileerror": "real",
    "reg:gamma": "positive",
    "reg:logistic": "share",
    "reg:pseudohubererror": "real",
    "reg:quantileerror": "real",
    "reg:squarederror": "real",
    "reg:squaredlogerror": "positive",
    "reg:tweedie": "positive",
    "survival:aft": "positive",
    "survival:cox": "positive",
    "reg:normal": "real",
    "reg:squaredlog1perror": "positive",
}

NEEDS = {
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
    "reg:expectileerror": {"expectile_alpha": [0.1, 0.5, 0.9]},
    "reg:quantileerror": {"quantile_alpha": [0.45, 0.5, 0.55]},
}

SETTINGS = {
    "dart": ("real", {"rate_drop": 0.4, "one_drop": True}),
    "parallel": (
        "classes",
        {"num_parallel_tree": 3, "subsample": 0.7, "objective": "multi:softprob", "num_class": 3},
    ),
    "targets": ("targets", {}),
    "tags": ("tags", {"objective": "binary:logistic"}),
    "vector-leaves": ("targets", {"multi_strategy": "multi_output_tree"}),
    "vector-classes": (
        "classes",
        {"multi_strategy": "multi_output_tree", "objective": "multi:softprob", "num_class": 3},
    ),
    "pruned": ("real", {"tree_method": "exact", "gamma": 5, "max_depth": 7}),
    "lossguide": (
        "real",
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 300, "max_bin": 2000},
    ),
    "one-hot": ("real", {"max_cat_to_onehot": 20}),
    "stumps": ("real", {"gamma": 1e9}),
    "extreme-intercept": ("binary", {"objective": "binary:logistic", "base_score": 0.99999}),
}


def matrix(table, labels=None):
    data = xgboost.DMatrix(table, labels, enable_categorical=True)
    if labels is not None and labels.ndim == 1:
        data.set_info(label_lower_bound=labels, label_upper_bound=labels)
    return data


def trees_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


def compare(booster, table, model, rounds=0):
    thresholds = [
        (feature, threshold)
        for tree in trees_of(booster)
        for feature, threshold, left in zip(
            tree["split_indices"], tree["split_conditions"], tree["left_children"], strict=True
        )
        if left != -1 and feature < 5
    ]
    rows = probe_rows(table, thresholds)
    data = matrix(rows)
    options = {"iteration_range": (0, rounds)}
    margin = booster.predict(data, output_margin=True, **options)
    prediction = booster.predict(data, **options)
    if prediction.shape != margin.shape:  # multi:softmax predicts the class; we give its shares.
        prediction = np.exp(margin) / np.exp(margin).sum(axis=1, keepdims=True)
    shap = booster.predict(data, pred_contribs=True, **options)
    return check(model, rows, margin=margin, prediction=prediction, shap=shap)


@pytest.mark.parametrize(("seed", "objective"), list(enumerate(OBJECTIVES)))
def test_objective(seed, objective, tmp_path):
    table, score = make_table(seed, categories=seed % 3 == 0)
    parameters = {"objective": objective, "max_depth": 2 + seed % 6} | NEEDS.get(objective, {})
    booster = xgboost.train(parameters, matrix(table, labels_for(OBJECTIVES[objective], score)), 6)
    model = tmp_path / ("model.ubj" if seed % 2 else "model.json")
    booster.save_model(model)
    compare(booster, table, model)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize("name", SETTINGS)
def test_setting(name, suffix, tmp_path):
    kind, parameters = SETTINGS[name]
    table, score = make_table(len(name), categories=name != "pruned")
    booster = xgboost.train(parameters, matrix(table, labels_for(kind, score)), 6)
    if name == "pruned":
        assert any(tree["tree_param"]["num_deleted"] != "0" for tree in trees_of(booster))
    booster.save_model(tmp_path / f"model.{suffix}")
    compare(booster, table, tmp_path / f"model.{suffix}")


def test_older_dart_layout(tmp_path):
    table, score = make_table(0)
    booster = xgboost.train({"rate_drop": 0.4, "one_drop": True}, matrix(table, score), 6)
    document = json.loads(booster.save_raw("json"))
    inner = document["learner"]["gradient_booster"]
    weights = inner["model"].pop("weight_drop")
    document["learner"]["gradient_booster"] = {
        "name": "dart",
        "gbtree": inner,
        "weight_drop": weights,
    }
    (tmp_path / "model.json").write_text(json.dumps(document))
    compare(booster, table, tmp_path / "model.json")


def test_what_a_1_x_wrapper_saved(tmp_path):
    """No list of rounds, no number of parallel trees, and the wrapper's own mark for missing."""
    table, score = make_table(0)
    booster = xgboost.train({"num_parallel_tree": 2, "subsample": 0.7}, matrix(table, score), 5)
    document = json.loads(booster.save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    del model["iteration_indptr"], model["gbtree_model_param"]["num_parallel_tree"]
    document["learner"]["attributes"] = {
        "best_iteration": "2",
        "best_ntree_limit": "6",
        "scikit_learn": '{"missing": 999}',
    }
    (tmp_path / "model.json").write_text(json.dumps(document))
    margin = booster.predict(matrix(table), iteration_range=(0, 3))
    check(tmp_path / "model.json", table.fillna(999), margin=margin, prediction=margin)


def test_category_codes_outside_the_trained_ones(tmp_path):
    table, score = make_table(0, categories=True)
    table = table.assign(city=table["city"].cat.codes * 1.0).drop(columns="branch")
    options = {"feature_types": ["q"] * 5 + ["c"], "enable_categorical": True}
    booster = xgboost.train({}, xgboost.DMatrix(table.to_numpy(), score, **options), 5)
    booster.save_model(tmp_path / "model.json")
    rows = table.head(90).assign(
        city=np.resize([-1, -0.5, 0.5, 1.99999999, 3, 99, 2**24, 1e20, np.nan], 90)
    )
    data = xgboost.DMatrix(rows.to_numpy(), **options)
    margin = booster.predict(data)
    check(
        tmp_path / "model.json",
        rows,
        margin=margin,
        prediction=margin,
        shap=booster.predict(data, pred_contribs=True),
    )


def test_best_iteration_follows_the_object_that_saved_it(tmp_path):
    table, score = make_table(0)
    labels = labels_for("classes", score)
    wrapper = xgboost.XGBClassifier(n_estimators=99, learning_rate=1, early_stopping_rounds=3)
    wrapper.fit(table[:300], labels[:300], eval_set=[(table[300:], labels[300:])], verbose=False)
    booster, best = wrapper.get_booster(), wrapper.best_iteration + 1
    bundle = tmp_path / "bundle"
    bundle.mkdir()

    wrapper.save_model(bundle / "model.json")
    compare(booster, table, bundle, rounds=best)
    assert f"uses {best} of {best + 3} rounds" in output("describe", bundle)

    booster.save_model(bundle / "model.json")
    compare(booster, table, bundle)
    assert f"uses all {best + 3} rounds" in output("describe", bundle)

    (bundle / "serving.json").write_text('{"format_version": 1, "rounds": 2}')
    compare(booster, table, bundle, rounds=2)
    (bundle / "serving.json").write_text('{"format_version": 1, "rounds": 999}')
    assert "cannot be stopped after 999" in refusal("describe", bundle)


def test_infinity_is_refused_as_xgboost_refuses_it(tmp_path):
    table, score = make_table(0)
    xgboost.train({}, matrix(table, score), 2).save_model(tmp_path / "model.json")
    table.loc[16, "a"] = 1e39
    with pytest.raises(xgboost.core.XGBoostError, match="inf"):
        matrix(table)
    message = refusal(
        "predict", tmp_path / "model.json", "-", stdin=table.to_csv(index=False).encode()
    )
    assert 'row 17, column "a": 1e+39 is infinite in float32' in message


def train_on_categories(categories):
    table = pd.DataFrame({"c": pd.Categorical(np.tile(categories, 9))})
    data = xgboost.DMatrix(table, np.arange(len(table)) % len(categories), enable_categorical=True)
    return xgboost.train({}, data, 3), table, data


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_unsigned_categories_past_the_signed_range(dtype, suffix, tmp_path):
    most = np.iinfo(dtype).max
    booster, table, data = train_on_categories(np.array([1, most - 1, most], dtype))
    booster.save_model(model := tmp_path / f"model.{suffix}")
    check(model, table, margin=booster.predict(data), prediction=booster.predict(data))


def signed(text):
    return np.uint8(text).view(np.int8).tolist()


@pytest.mark.parametrize("layout", ["3.4", "3.5"])
def test_text_categories_that_look_like_codes(layout, tmp_path):
    booster, table, data = train_on_categories(["1", "2", "3", "4", "é"])
    document = json.loads(booster.save_raw("json"))
    if layout == "3.4":
        document["version"] = [3, 4, 0]
        [stored] = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
        stored["values"] = signed(stored.pop("utf8_bytes"))
    (model := tmp_path / "model.json").write_text(json.dumps(document))
    check(model, table, margin=booster.predict(data), prediction=booster.predict(data))


def test_categories_that_an_older_version_garbled_take_codes(tmp_path):
    booster, table, data = train_on_categories(["Bern", "Genève", "Zürich"])
    document = json.loads(booster.save_raw("json"))
    # As XGBoost 3.2 saves them: "Bern", "Genèv" and "eZüri".
    document["version"] = [3, 2, 0]
    [stored] = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
    stored |= {"offsets": [0, 4, 10, 16], "values": signed(stored.pop("utf8_bytes"))[:16]}
    (model := tmp_path / "model.json").write_text(json.dumps(document))
    assert "takes codes for feature 0" in output("describe", model)
    assert '"Zürich"' in refusal("predict", model, "-", stdin="c\nZürich\n".encode())
    codes = table.assign(c=table["c"].cat.codes)
    check(model, codes, margin=booster.predict(data), prediction=booster.predict(data))
