"""Curves and partial dependence, against the fitted objects themselves."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence

import understory
from tests.python.loans import labels_of, lgb
from tests.python.varied_models import (
    CATEGORIES,
    RECIPES,
    RISK,
    TABLE,
    changed,
    fitted,
    own_answers,
)

# Where no exact steps can be found.
ON_GRID = {"linear": {"age", "income", "debt", "late"}, "seasons": {"age", "opened"}}


def vary_all(table):
    return {name: {"categories": CATEGORIES[name]} if name in CATEGORIES else {} for name in table}


@pytest.mark.parametrize("name", RECIPES)
def test_each_step_is_the_models_own_answer_and_each_edge_is_exact(both, name):
    model, table = fitted(name)
    (client, served), (on_gpu, _) = both(model, sample=table)
    rows = table[:3]
    result = client.what_if(served, rows, vary=vary_all(table))
    pd.testing.assert_frame_equal(
        result.to_pandas(), on_gpu.what_if(served, rows, vary=vary_all(table)).to_pandas()
    )
    assert sum(len(each["debt"]) for each in result.curves) > 9
    for i, curves in enumerate(result.curves):
        row = rows[i : i + 1]
        assert list(curves) == list(table)
        assert {key for key in curves if curves[key].on_grid} <= ON_GRID.get(name, set())
        for column, curve in curves.items():
            usable = [k for k, value in enumerate(curve.values) if value is not None]
            values = [curve.values[k] for k in usable]
            expected = own_answers(model, changed(row, **{column: values}))
            np.testing.assert_allclose(
                curve.prediction[usable], expected, 1e-5, 1e-6, err_msg=column
            )
            if curve.on_grid or np.isnan(curve.low[0]):
                continue
            ends = np.concatenate(
                [curve.low, np.nextafter(curve.high, -np.inf), table[column][:50]]
            )
            ends = ends[abs(ends) < 1e30]
            scored = client.predict(served, changed(row, **{column: ends}).astype({column: float}))
            np.testing.assert_array_equal([curve.at(each) for each in ends], scored.prediction)


def test_missing_is_a_step_unless_the_model_rejects_it(service):
    model, table = fitted("xgboost")
    rules = {"debt": {"missing": "POLICY_REJECT", "min": 100, "out_of_range": "POLICY_REJECT"}}
    name = service.publish(model, sample=table, serving={"rules": rules})
    [curves] = service.client.what_if(name, table[:1], vary=["income", "debt", "city"]).curves
    for column in ("income", "city"):
        expected = own_answers(model, changed(table[:1], **{column: [None]}))
        assert curves[column].at(None) == curves[column].at(np.nan) == pytest.approx(expected[0])
    assert (curves["debt"].low[0], curves["debt"].high[-1]) == (100, np.inf)
    for value in (None, 99):
        with pytest.raises(KeyError, match="no step"):
            curves["debt"].at(value)


def test_a_ratio_has_exact_steps_and_a_gap_where_it_is_infinite():
    model, table = fitted("ratio")
    [curves] = understory.load(model, sample=table).what_if(table[:1], vary="income").curves
    assert not curves["income"].on_grid
    assert curves["income"].at(1e-3) > 0
    with pytest.raises(KeyError):
        curves["income"].at(0)


def test_what_repeats_without_end_is_on_a_grid_and_months_are_exact_within_bounds():
    model, table = fitted("seasons")
    loaded = understory.load(model, sample=table)
    [curves] = loaded.what_if(table[:1], vary=["age", "opened"]).curves
    assert curves["age"].on_grid
    assert curves["opened"].on_grid
    assert set(range(20, 78)) <= set(curves["age"].values)
    year = {"opened": {"min": "2024-01-01", "max": pd.Timestamp("2024-12-31")}}
    curve = loaded.what_if(table[:1], vary=year)[0]["opened"]
    starts = pd.to_datetime(curve.low[np.isfinite(curve.low)], unit="s")
    assert not curve.on_grid
    assert pd.Timestamp("2024-10-01") in starts
    assert (starts.day == 1).all()
    assert "2024-10-01" in curve.values


def test_an_exposure_is_on_a_grid():
    table = TABLE[["age", "debt", "years"]]
    model = lgb("Regressor", objective="poisson").fit(
        table[["age", "debt"]], labels_of("positive", RISK)
    )
    loaded = understory.load(model, sample=table, exposure="years")
    [curves] = loaded.what_if(table[:1]).curves
    assert [each.on_grid for each in curves.values()] == [False, False, True]
    rate = model.predict(table[["age", "debt"]][:1])[0]
    np.testing.assert_allclose(curves["years"].prediction, rate * np.array(curves["years"].values))


@pytest.mark.parametrize("name", ["forest", "classes", "ratio", "target"])
def test_partial_dependence_is_scikit_learns_brute_force(both, name):
    model, table = fitted(name)
    rows, weights = table[:150].astype({"age": float}), np.arange(150) % 4
    for client, served in both(model, sample=table):
        summary = client.summarize(served, rows, weights=weights, vary=["age", "debt", "city"])
        assert [each.on_grid for each in summary.curves.values()] == [False, name == "ratio", False]
        for column, curve in summary.curves.items():
            values = [each for each in curve.values if each is not None][:: len(curve) // 12 + 1]
            if not curve.on_grid and column != "city":
                values = sorted(rows[column][:12])
            expected = partial_dependence(
                model,
                rows,
                [column],
                sample_weight=weights,
                method="brute",
                custom_values={column: values},
                categorical_features=["city"],
            )["average"]
            ours = np.array([curve.at(each) for each in values])
            np.testing.assert_allclose(ours.reshape(len(values), -1).T, expected, 1e-5, 1e-6)


def test_many_rows_are_streamed_and_bad_ones_are_set_aside(service, credit):
    _, table = credit
    rows = table[:300].astype({"age": object}).set_axis(range(1000, 1300))
    rows.loc[1007, "age"] = "old"
    with pytest.raises(understory.InvalidArgumentError, match='row 8, column "age"'):
        service.client.what_if("credit", rows)
    result = service.client.what_if("credit", rows, keep_going=True)
    assert [each.row for each in result.problems] == [7]
    assert result[7] == {}
    own = [result[i]["debt"].at(table["debt"][i]) for i in range(8, 300)]
    np.testing.assert_array_equal(own, service.client.predict("credit", table[8:300]).prediction)
    frame = result.to_pandas()
    assert set(frame.index) == set(rows.index) - {1007}
    assert {"score", "predicted_class", "on_grid"} <= set(frame)
    assert "Curves of 300" in repr(result)
    summary = service.client.summarize("credit", rows, keep_going=True, vary="debt")
    expected = np.mean([each["debt"].at(5000) for each in result.curves if each])
    assert summary.curves["debt"].at(5000) == pytest.approx(expected, abs=1e-12)
    assert len(service.client.what_if("credit", table[:0]).to_pandas()) == 0


def test_asyncio_gives_the_same(service, credit):
    async def ask():
        async with understory.AsyncClient(service.address) as client:
            rows = credit[1][:2]
            return await client.what_if("credit", rows), await client.recourse(
                "credit", rows, to="repaid", vary="debt"
            )

    curves, recourse = asyncio.run(ask())
    assert curves.to_pandas().equals(service.client.what_if("credit", credit[1][:2]).to_pandas())
    assert recourse.proven.all()


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (["det"], 'column "det": the model has no such column'),
        ([], "vary is empty"),
        ({"debt": {"min": 5, "max": 4}}, "min is above its max"),
        ({"debt": {"min": 1e31}}, r"min must be at most 1e\+30"),
        ({"debt": {"max": -1e31}}, r"max must be at least -1e\+30"),
        ({"debt": {"min": "much"}}, "min: it must be a number"),
        ({"debt": {"min": np.nan}}, "min: it must be a number"),
        ({"debt": {"categories": [1]}}, "it holds numbers"),
        ({"debt": {"direction": "up"}}, "a curve takes only"),
        ({"city": {"min": 1}}, "it holds categories"),
        ({"city": {"categories": ["Paris"]}}, '"Paris" is not one of its categories'),
        ({"city": {"categories": "Lima"}}, "must be a list"),
        ({"city": ["Lima"]}, "give a dict"),
    ],
)
def test_refusals_name_their_cause(client, credit, vary, message):
    with pytest.raises(understory.InvalidArgumentError, match=message):
        client.what_if("credit", credit[1][:1], vary=vary)


def test_catboost_needs_its_categories_named():
    model, table = fitted("catboost")
    loaded = understory.load(model, sample=table)
    assert "city" not in loaded.what_if(table[:1])[0]
    with pytest.raises(understory.InvalidArgumentError, match="name those to try"):
        loaded.what_if(table[:1], vary="city")
