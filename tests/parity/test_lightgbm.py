import json

import lightgbm
import numpy as np
import pandas as pd
import pytest

from tests.parity.compare import check, labels_for, make_table, probe_rows
from tests.support.binary import refusal


def squared_error(predictions, data):
    return predictions - data.get_label(), np.ones_like(predictions)


BAGGING = {"bagging_fraction": 0.7, "bagging_freq": 1}
SETTINGS = {
    **{
        name: ("real", {"objective": name})
        for name in ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
    },
    **{name: ("positive", {"objective": name}) for name in ("poisson", "gamma", "tweedie")},
    **{name: ("share", {"objective": name}) for name in ("cross_entropy", "cross_entropy_lambda")},
    **{name: ("classes", {"objective": name}) for name in ("lambdarank", "rank_xendcg")},
    "binary": ("binary", {"objective": "binary", "sigmoid": 0.7}),
    "multiclass": ("classes", {"objective": "multiclass", "num_class": 3}),
    "one-versus-all": ("classes", {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}),
    "sqrt": ("real", {"reg_sqrt": True}),
    "custom": ("real", {"objective": squared_error}),
    "dart": ("real", {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}),
    "forest": ("binary", {"objective": "binary", "boosting": "rf"} | BAGGING),
    "forest-of-classes": (
        "classes",
        {"objective": "multiclass", "num_class": 3, "boosting": "rf"} | BAGGING,
    ),
    "zero-as-missing": ("real", {"zero_as_missing": True}),
    "no-missing": ("real", {"use_missing": False}),
    "single-leaf": ("real", {"min_gain_to_split": 1e9}),
    "many-leaves": (
        "real",
        {"num_leaves": 300, "min_data_in_leaf": 1, "max_bin": 1000, "min_data_in_bin": 1},
    ),
    "linear": ("real", {"linear_tree": True}),
}


def train(table, labels, parameters=None, **options):
    common = {"verbose": -1, "num_leaves": 12, "min_data_per_group": 5, "learning_rate": 0.3}
    data = lightgbm.Dataset(table, labels, group=[len(table)], **options)
    return lightgbm.train(common | (parameters or {}), data, 6)


def thresholds_of(node):
    if node.get("decision_type") == "<=":
        yield node["split_feature"], node["threshold"]
    for side in ("left_child", "right_child"):
        if side in node:
            yield from thresholds_of(node[side])


def compare(booster, rows, model, *, explain=True):
    # A forest's raw scores and contributions are sums, though it predicts from their mean.
    rounds = booster.current_iteration() if booster.params.get("boosting") == "rf" else 1
    check(
        model,
        rows,
        margin=booster.predict(rows, raw_score=True) / rounds,
        prediction=booster.predict(rows),
        shap=booster.predict(rows, pred_contrib=True) / rounds if explain else None,
    )


@pytest.mark.parametrize(("seed", "name"), list(enumerate(SETTINGS)))
def test_setting(seed, name, tmp_path):
    kind, parameters = SETTINGS[name]
    table, score = make_table(seed, categories=seed % 2 == 0)
    if "branch" in table:  # LightGBM itself reads categories through floats.
        table["branch"] = table["branch"].cat.rename_categories(lambda value: value % 1000)
    booster = train(table, labels_for(kind, score), parameters)
    model = tmp_path / "model.txt"
    model.write_text(booster.model_to_string(), newline="\r\n" if seed % 3 == 0 else "\n")
    trees = booster.dump_model()["tree_info"]
    rows = probe_rows(
        table, [pair for tree in trees for pair in thresholds_of(tree["tree_structure"])]
    )
    if name == "linear":
        rows = rows[~(rows.select_dtypes("number") > 1e29).any(axis=1)]
        assert "linear" in refusal("explain", model, "-", stdin=table.to_csv().encode())
    compare(booster, rows, model, explain=name != "linear")


def test_negative_fractional_and_huge_codes(tmp_path):
    table, score = make_table(0, categories=True)
    table = table.assign(city=table["city"].cat.codes * 9.0).drop(columns="branch")
    booster = train(table, score, categorical_feature=["city"])
    booster.save_model(tmp_path / "model.txt")
    odd = [-1, -0.5, 0, 0.5, 9.99, 18, 5, 2**31, 2**32 + 9, 1e300, np.inf, -np.inf, np.nan]
    compare(booster, table.head(130).assign(city=np.resize(odd, 130)), tmp_path / "model.txt")


def test_lists_of_categories_find_their_columns(tmp_path):
    table, score = make_table(0, categories=True)
    table = table.drop(columns="branch")
    table.insert(0, "constant", pd.Categorical(["same"] * len(table)))
    table["grade"] = pd.Categorical.from_codes(
        labels_for("classes", score), ["low", "mid", "high"], ordered=True
    )
    table["flag"] = pd.Categorical(score % 1 > 0.5)
    table["rate"] = pd.Categorical(np.where(score > 0.3, 0.25, 1.5))
    booster = train(table, score)
    booster.save_model(tmp_path / "model.txt")
    compare(booster, table.head(99), tmp_path / "model.txt")


def test_doubt_about_whose_categories_they_are_is_refused_until_settled(tmp_path):
    _, score = make_table(0)
    levels = labels_for("classes", score)
    table = pd.DataFrame(
        {"children": levels[::-1], "grade": pd.Categorical(10 * levels, ordered=True)}
    )
    booster = train(table, score + table["children"])
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    booster.save_model(bundle / "model.txt")
    assert "category_columns" in refusal("describe", bundle)
    (bundle / "serving.json").write_text(
        json.dumps({"format_version": 1, "category_columns": ["grade"]})
    )
    compare(booster, table.head(50), bundle)


def test_a_file_cut_anywhere_before_its_categories_is_refused(tmp_path):
    table, score = make_table(0, categories=True)
    text = train(table, score).model_to_string()
    model = tmp_path / "model.txt"
    marks = [
        "Tree=3",
        "shrinkage",
        "end of trees",
        "importances",
        "[boosting",
        "_categorical:",
        '"Oslo',
    ]
    for end in [text.rindex(mark) for mark in marks]:
        model.write_text(text[:end])
        assert "truncated" in refusal("describe", model), text[end - 30 : end]
