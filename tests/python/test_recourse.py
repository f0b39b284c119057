"""Recourse on real pipelines, against scoring every allowed value; and what it may not do."""

import itertools
import json
import time

import grpc
import numpy as np
import pandas as pd
import pytest
from google.protobuf import struct_pb2

import understory
from tests.python.loans import labels_of, lgb, xgb
from tests.python.varied_models import (
    CATEGORIES,
    RECIPES,
    RISK,
    TABLE,
    changed,
    fitted,
    own_answers,
)
from tests.support.binary import eventually, serve
from understory.v1 import inference_pb2, inference_pb2_grpc

VARY = {
    "age": {"min": 30, "max": 60, "step": 3, "cost": 2},
    "income": {"direction": "up", "max": 60_000, "step": 4000, "spread": 30_000},
    "debt": {"min": 1000, "max": 20_000, "step": 1000},
    "city": {"categories": CATEGORIES["city"], "cost": 0.7},
}


def every_change(row, limits):
    """All the allowed rows, their costs, and whether each column of each differs."""
    choices = {}
    for name, asked in VARY.items():
        own = row[name].iloc[0]
        if name == "city":
            values = asked["categories"]
        else:
            values = np.arange(asked.get("min", 0), asked["max"] + 1, asked["step"])
            values = [each for each in values if not ("direction" in asked and each < own)]
        choices[name] = [None if pd.isna(own) else own, *(each for each in values if each != own)]
    places = np.array(list(itertools.product(*(range(len(each)) for each in choices.values()))))
    cells = {name: np.array(choices[name], object)[places[:, i]] for i, name in enumerate(VARY)}
    costs = 0
    for i, (name, values) in enumerate(choices.items()):
        is_flat = name == "city" or values[0] is None
        sizes = [0] + [
            1 if is_flat else abs(each - values[0]) / limits[name].spread for each in values[1:]
        ]
        costs = costs + limits[name].cost * np.array(sizes)[places[:, i]]
    return changed(row, **cells), costs, places > 0


@pytest.mark.parametrize("name", RECIPES)
def test_each_way_is_the_cheapest_of_all_and_the_fitted_object_agrees(both, name):
    model, table = fitted(name)
    (client, served), (on_gpu, _) = both(model, sample=table)
    is_regression = name == "target"
    goal = {"min_prediction": 0.5, "max_prediction": 0.6} if is_regression else {"to": 0}

    def reaches(scored):
        return (
            abs(scored.prediction - 0.55) <= 0.05 if is_regression else scored.predicted_class == 0
        )

    rows = table[~reaches(client.predict(served, table))][:8]
    result = client.recourse(served, rows, vary=VARY, seconds=7, **goal)
    assert result.proven.all()
    assert any(result.ways)
    assert on_gpu.recourse(served, rows, vary=VARY, seconds=7, **goal).changes == result.changes
    for i, ways in enumerate(result.ways):
        row = rows[i : i + 1]
        tried, costs, differs = every_change(row, result.limits)
        allowed = reaches(client.predict(served, tried))
        for way in ways:
            assert way.cost == pytest.approx(costs[allowed].min(), abs=1e-9) or not way.proven
            after = changed(row, **{key: [value] for key, value in way.changes.items()})
            assert reaches(client.predict(served, after))[0]
            np.testing.assert_allclose(way.prediction, own_answers(model, after)[0], 1e-5, 1e-6)
            allowed &= ~differs[:, [key in way.changes for key in VARY]].all(axis=1)
        assert ways or not allowed.any()


@pytest.mark.parametrize("name", ["xgboost", "forest", "ratio"])
def test_by_default_values_are_round_and_cost_their_share_of_the_spread(name):
    model, table = fitted(name)
    loaded = understory.load(model, sample=table)
    rows = table[model.predict(table) == 1].dropna()[:20]
    result = loaded.recourse(rows, to=0, vary=["age", "debt", "income"], seconds=30)
    for column, limits in result.limits.items():
        spread = np.diff(table[column].quantile([0.05, 0.95]))[0]
        assert (limits.spread, limits.step) == (pytest.approx(spread, rel=0.06), 1)
    assert result.proven.all()
    for way in itertools.chain(*result.ways):
        assert all(value >= 0 and value == round(value, 3) for value in way.changes.values())
        assert type(way.changes.get("age", 0)) is int
        moves = [
            abs(way.changes[key] - way.before[key]) / result.limits[key].spread
            for key in way.changes
        ]
        assert way.cost == pytest.approx(sum(moves))


def test_a_narrow_range_between_round_values_is_found():
    x = np.concatenate([np.linspace(0, 10, 400), np.linspace(5.0012, 5.0018, 100)])
    table = pd.DataFrame({"x": x})
    model = lgb(max_bin=1000, min_data_in_bin=1, min_child_samples=1, n_estimators=40)
    model.fit(table, np.arange(500) >= 400)
    loaded = understory.load(model, sample=table)
    [change] = loaded.recourse(table[:1], to=True, vary="x").changes
    assert change == {"x": round(change["x"], 2)}
    assert model.predict(pd.DataFrame([change]))[0]
    none = loaded.recourse(table[:1], to=True, vary={"x": {"step": 2}})
    assert (none.changes, list(none.proven)) == ([None], [True])


def test_scores_dates_exposures_and_rows_that_are_there_already(client, credit):
    _, table = credit
    scores = client.predict("credit", table[:30]).score
    goal = np.median(scores) + 5
    result = client.recourse("credit", table[:30], min_score=goal, vary=["debt", "age", "late"])
    assert [each == {} for each in result.changes] == list(scores >= goal)
    assert all(way.score >= goal for way in itertools.chain(*result.ways))
    frame = result.to_pandas()
    assert list(frame[frame["rank"] <= 1].index) == list(range(30))
    assert "score" in frame

    model, table = fitted("seasons")
    loaded = understory.load(model, sample=table)
    row = table[(model.predict(table) == 1) & (table["opened"].dt.month == 9)][:1]
    [change] = loaded.recourse(row, to=0, vary={"opened": {"direction": "up"}}).changes
    assert change == {"opened": "2023-10-01"}
    within = {"opened": {"min": "2023-08-01", "max": "2023-12-01"}}
    curve = loaded.what_if(row, vary=within)[0]["opened"]
    assert curve.at("2023-10-01") < 0.5 < curve.at(pd.Timestamp("2023-10-01 01:00+02:00"))

    table = TABLE[["age", "years"]]
    model = lgb("Regressor", objective="poisson").fit(table[["age"]], labels_of("positive", RISK))
    loaded = understory.load(model, sample=table, exposure="years")
    rate = model.predict(table[["age"]][:1])[0]
    result = loaded.recourse(table[:1], min_prediction=2.345 * rate, vary="years")
    assert (result.changes, list(result.proven)) == ([{"years": 2.35}], [True])


def test_a_column_whose_percentiles_alone_are_whole_takes_fractions():
    rng = np.random.default_rng(0)
    share = np.where(rng.random(5000) < 0.96, 0, np.minimum(rng.random(5000) * 1.2, 1))
    table = pd.DataFrame({"share": share, "noise": rng.random(5000)})
    model = xgb().fit(table, (share > 0.3) & (share < 0.7))
    result = understory.load(model, sample=table).recourse(table[:1] * 0, to=1, vary="share")
    assert 0.3 <= result.changes[0]["share"] <= 0.33


def test_a_flag_stays_whole_without_a_sample():
    table = pd.DataFrame({"flag": [0, 1] * 100})
    loaded = understory.load(lgb().fit(table, table["flag"]).booster_)
    assert loaded.recourse(table[:1], to=1, vary="flag").changes == [{"flag": 1}]


def test_plain_codes_are_those_of_training_and_keep_within_rules():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"code": rng.choice([1, 2, 5, 10, 20], 3000), "x": rng.random(3000)})
    model = lgb().fit(table, table["code"] <= 5, categorical_feature=["code"])
    rules = {"code": {"min": 1, "max": 15, "out_of_range": "POLICY_FLAG"}}
    loaded = understory.load(model, sample=table[table["code"] < 15])
    row = {"code": 1, "x": 0.5}
    assert loaded.recourse(row, to=False, vary="code").changes[0]["code"] in (10, 20)
    ruled = understory.load(model.booster_, serving={"rules": rules})
    assert 1 <= ruled.recourse(row, to=0, vary="code").changes[0]["code"] <= 15


def test_a_caller_cannot_go_below_the_zero_that_a_policy_implies():
    model, table = fitted("xgboost")
    loaded = understory.load(model, sample=table, serving={"recourse": {"vary": {"debt": {}}}})
    with pytest.raises(understory.InvalidArgumentError, match="fixed its min"):
        loaded.recourse(table[:1], to=0, vary={"debt": {"min": -1}})
    with pytest.raises(understory.InvalidArgumentError, match="between 0 and 1"):
        loaded.recourse(table[:1], min_prediction=70, vary="debt")


POLICY = {
    "debt": {"direction": "DIRECTION_DOWN", "min": 500, "step": 100, "cost": 2},
    "job": {"categories": ["clerk", "nurse"]},
}


@pytest.fixture(scope="module")
def governed(service):
    model, table = fitted("xgboost")
    rules = {"debt": {"min": 900, "out_of_range": "POLICY_FLAG"}}
    name = service.publish(
        model, sample=table, serving={"recourse": {"vary": POLICY}, "rules": rules}
    )
    return name, table[model.predict(table) == 1][:40]


def test_the_owners_policy_and_the_bundles_rules_hold(client, governed):
    name, rows = governed
    ways = list(itertools.chain(*client.recourse(name, rows, to=0).ways))
    assert {key for way in ways for key in way.changes} == {"debt", "job"}
    for way in ways:
        assert way.changes.get("job", "clerk") in ("clerk", "nurse")
        if "debt" in way.changes:
            assert 900 <= way.changes["debt"] < way.before["debt"]
            assert way.changes["debt"] % 100 == 0
    narrowed = client.recourse(name, rows, to=0, vary={"debt": {"min": 2000, "step": 500}})
    debts = [each["debt"] for each in narrowed.changes if each]
    assert debts
    assert all(debt >= 2000 and debt % 500 == 0 for debt in debts)


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (["debt", "age"], 'column "age": the model\'s owner does not let it vary'),
        ({"debt": {"direction": "up"}}, "fixed its direction"),
        ({"debt": {"min": 499}}, "fixed its min"),
        ({"debt": {"step": 150}}, "fixed its step"),
        ({"debt": {"cost": 1}}, "fixed its cost"),
        ({"debt": {"spread": 1}}, None),
        ({"job": {"categories": ["nurse", "driver"]}}, "fixed its categories"),
    ],
)
def test_a_caller_cannot_widen_the_policy(client, governed, vary, message):
    name, rows = governed
    if message is None:
        assert client.recourse(name, rows[:1], to=0, vary=vary).limits["debt"].spread == 1
        return
    with pytest.raises(understory.InvalidArgumentError, match=message):
        client.recourse(name, rows[:1], to=0, vary=vary)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": None}, "nothing varies unless it is named"),
        ({"to": None}, "there is no goal"),
        ({"to": "paid"}, 'no class "paid"; the classes are "repaid", "defaulted"'),
        ({"min_score": 700, "max_score": 600}, "min must be at most its max"),
        ({"min_prediction": np.nan}, "min must be at most its max"),
        ({"min_prediction": 0, "output": 1}, "the model has 1 output"),
        ({"seconds": 0}, "seconds must be above 0, and at most 60"),
        ({"seconds": 61}, "at most 60"),
        ({"alternatives": 11}, "at most 10"),
        ({"vary": {"debt": {"cost": 0}}}, "cost must be a finite number above zero"),
        ({"vary": {"debt": {"spread": np.inf}}}, "spread must be a finite"),
        ({"vary": {"debt": {"cost": 1e31}}}, "cost must be from 1e-30 to"),
        ({"vary": {"debt": {"min": 1e25}}}, "steps from zero; give a larger step"),
        ({"vary": {"debt": {"step": 1e-20}}}, "step must be at least"),
        ({"vary": {"age": {"step": 0.5}}}, "its step must be whole"),
        ({"vary": {"debt": {"direction": "left"}}}, "the choices are up, down"),
    ],
)
def test_refusals_name_their_cause(client, credit, options, message):
    for rows in (credit[1][:1], credit[1][:0]):
        with pytest.raises(understory.InvalidArgumentError, match=message):
            client.recourse("credit", rows, **{"to": "repaid", "vary": "debt"} | options)


def test_a_policy_that_does_not_fit_is_refused_at_export():
    model, table = fitted("forest")
    for vary, message in [({"det": {}}, '"det"'), ({"job": {"categories": ["pilot"]}}, "pilot")]:
        with pytest.raises(understory.ExportError, match=message):
            understory.load(model, sample=table, serving={"recourse": {"vary": vary}})


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    """A server of one thread, with a model whose 40 columns no search could get through."""
    folder = tmp_path_factory.mktemp("hard")
    table = pd.DataFrame(np.random.default_rng(0).random((3000, 40))).add_prefix("x")
    model = xgb("Regressor", n_estimators=150, max_depth=5).fit(table, table.sum(axis=1))
    understory.export(model, folder / "hard", sample=table[:100])
    with serve(folder, "--threads", 1) as server, understory.Client(server.address) as client:
        yield server, client, table[:1]


@pytest.mark.parametrize("limit", [{"seconds": 1}, {"seconds": 60, "timeout": 3}])
def test_at_the_deadline_the_best_so_far_is_given_and_is_not_called_proven(hard, limit):
    _, client, row = hard
    result = client.recourse("hard", row, min_prediction=24, vary=list(row), **limit)
    assert not result.proven[0]
    assert client.predict("hard", row.assign(**result.changes[0])).prediction[0] >= 24


def test_a_search_lets_other_calls_by_and_stops_when_cancelled(hard):
    server, client, row = hard
    record = struct_pb2.Struct()
    record.update(json.loads(row.to_json(orient="records"))[0])
    request = inference_pb2.RecourseRequest(
        model="hard", records=[record], vary=list(row), min_prediction=24, seconds=60
    )
    held = 'understory_queue_work_seconds{kind="bulk"}'
    with grpc.insecure_channel(server.address) as channel:
        call = inference_pb2_grpc.InferenceServiceStub(channel).Recourse.future(request)
        eventually(lambda: server.metrics()[held] > 0)
        assert len(client.explain("hard", pd.concat([row] * 2000))) == 2000
        assert not call.done()
        call.cancel()
        started = time.monotonic()
        eventually(lambda: server.metrics()[held] == 0)
        assert time.monotonic() - started < request.seconds / 2
