"""Files that are not models, or not whole ones, are refused with the cause."""

import gzip
import json
import pickle
import struct

import catboost
import lightgbm
import pytest
import treelite
import xgboost

from tests.parity.compare import make_table
from tests.support.binary import output, refusal

TABLE, SCORE = make_table(0)


@pytest.fixture(scope="module")
def booster():
    return xgboost.train({"max_depth": 2}, xgboost.DMatrix(TABLE, SCORE), 2)


@pytest.fixture
def refuse(tmp_path):
    def check(contents, *words):
        (tmp_path / "model").write_bytes(
            contents.encode() if isinstance(contents, str) else contents
        )
        message = refusal("describe", tmp_path / "model")
        assert all(word in message for word in (str(tmp_path / "model"), *words)), message

    return check


def edited(booster, path, value):
    document = json.loads(booster.save_raw("json"))
    *parents, last = path
    place = document["learner"]
    for key in parents:
        place = place[key]
    place[last] = value
    return json.dumps(document)


TREE = ["gradient_booster", "model", "trees", 1]


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (
            [*TREE, "left_children", 1],
            0,
            "tree 1: node 0 is reached twice, so the nodes form a cycle",
        ),
        ([*TREE, "right_children", 0], 99, "tree 1: node 0: right child 99 is out of range"),
        ([*TREE, "split_indices", 0], 5, "feature 5 is out of range"),
        ([*TREE, "sum_hessian", 2], float("nan"), "node 2: its cover is nan"),
        (
            [*TREE, "split_conditions"],
            [1.0],
            "trees[1].split_conditions has 1 value where 7 are expected",
        ),
        ([*TREE, "tree_param", "num_nodes"], "999999999999", "out of range"),
        (["gradient_booster", "model", "tree_info", 0], 1, "output 1 is out of range"),
        (["objective", "name"], "reg:\x1b[2J", r'"reg:\u001b[2J", an unknown objective'),
        (["learner_model_param", "num_feature"], "2000000000", "must have 1 to 4194304"),
        (["learner_model_param", "base_score"], "[1,2]", "has 2 values for 1 output"),
        (["feature_names", 1], "a", 'two columns are named "a"'),
    ],
)
def test_a_damaged_xgboost_model(booster, refuse, path, value, cause):
    refuse(edited(booster, path, value), cause)


MODEL = ["gradient_booster", "model"]


@pytest.mark.parametrize(
    "place", [[], ["learner_model_param"], ["objective"], MODEL, [*MODEL, "cats"], TREE]
)
def test_an_unknown_key_of_xgboosts_is_refused_by_name(booster, refuse, place):
    refuse(edited(booster, [*place, "added_later"], [1]), "added_later")


def test_an_unknown_line_of_lightgbms_is_refused_by_name(refuse):
    text = lightgbm.train({"verbose": -1}, lightgbm.Dataset(TABLE, SCORE), 1).model_to_string()
    for line in ("max_feature_idx=", "num_leaves="):
        refuse(text.replace(line, f"added_later=1\n{line}", 1), "added_later")
    refuse(text.replace("objective=regression", "objective=regression cube"), '"cube"')


def test_an_unknown_key_of_catboosts_is_refused_by_name(refuse, tmp_path):
    model = catboost.CatBoostRegressor(2, verbose=0, allow_writing_files=False).fit(TABLE, SCORE)
    model.save_model(tmp_path / "whole", format="json")
    for key in ("scale_and_bias", "float_features", "has_nans", "leaf_weights", "split_type"):
        text = (tmp_path / "whole").read_text()
        refuse(text.replace(f'"{key}"', f'"added_later": 1, "{key}"'), "added_later")


def test_an_unknown_field_of_a_checkpoint_is_refused_by_name(booster, refuse):
    checkpoint = treelite.frontend.from_xgboost(booster).serialize_bytes()
    field = struct.pack("<iQ11sQQ", 1, 11, b"added_later", 1, 0)
    refuse(checkpoint[:-4] + field, "added_later")


def test_a_newer_version_and_the_owners_attributes_are_no_reason_to_refuse(booster, tmp_path):
    document = json.loads(edited(booster, ["attributes", "team"], "risk")) | {"version": [9, 0, 0]}
    text = lightgbm.train({"verbose": -1}, lightgbm.Dataset(TABLE, SCORE), 1).model_to_string()
    for library, contents in [
        ("XGBoost 9", json.dumps(document)),
        ("LightGBM", text.replace("version=v4", "version=v9")),
    ]:
        (tmp_path / "model").write_text(contents)
        assert library in output("describe", tmp_path / "model")


@pytest.mark.parametrize("share", [0.01, 0.3, 0.62, 0.999])
def test_a_truncated_file(booster, refuse, share):
    checkpoint = treelite.frontend.from_xgboost(booster).serialize_bytes()
    for whole in (booster.save_raw("json"), booster.save_raw("ubj"), checkpoint):
        refuse(whole[: int(len(whole) * share)], "truncated")


def test_dumps(booster, refuse, tmp_path):
    for style in ("json", "text"):
        booster.dump_model(tmp_path / "dump", dump_format=style)
        refuse((tmp_path / "dump").read_bytes(), "dump_model", "save_model")
    dump = lightgbm.train({"verbose": -1}, lightgbm.Dataset(TABLE, SCORE), 1).dump_model()
    refuse(json.dumps(dump), "LightGBM's dump_model", "save_model")


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle(booster, refuse, protocol):
    refuse(pickle.dumps(booster, protocol), "pickle", "save_model")


@pytest.mark.filterwarnings("ignore:.*gblinear")
def test_other_files(booster, refuse):
    refuse(
        xgboost.train({"booster": "gblinear"}, xgboost.DMatrix(TABLE, SCORE), 1).save_raw(),
        "gblinear",
    )
    refuse(
        struct.pack("<f132xQ", 0.5, 10) + b"reg:linear" + struct.pack("<Q", 6) + b"gbtree",
        "old binary format",
    )
    refuse(struct.pack("<3i", 3, 9, 1) + bytes(99), "Treelite v3", "serialize")
    refuse(gzip.compress(booster.save_raw()), "compressed")
    refuse(b"", "empty")
    refuse(TABLE.to_csv(), "not a model")


def test_limits_refuse_quickly(refuse, tmp_path):
    refuse("[" * 1_000_000, "nesting")
    refuse(b"{i\x01a" * 100_000, "nesting")
    refuse(b"{i\x01a[$Z#L" + struct.pack(">q", 2**60), "truncated")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**32 + 1)
    assert "the limit is 4 GiB" in refusal("describe", tmp_path / "huge")
