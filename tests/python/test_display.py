"""What results look like: in shap's plots, in a notebook and in a terminal."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shap
from sklearn import calibration, compose, ensemble, impute, pipeline, preprocessing

import understory
from tests.python.loans import NUMBERS, labels_of, make_loans, xgb
from understory.inputs import batches

TABLE, RISK = make_loans()
SIZES = ["small", "medium", "large"]


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def ratio(table):
    return (table["debt"] / table["income"]).to_frame()


@pytest.mark.parametrize("request_bytes", [batches.USUAL_BYTES, 2000])
def test_derived_features_bring_their_values(check_on_both, client, request_bytes, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", request_bytes)
    derive = pipeline.make_pipeline(
        preprocessing.FunctionTransformer(ratio),
        impute.SimpleImputer(strategy="constant", fill_value=-1, add_indicator=True),
    )
    steps = compose.make_column_transformer((derive, ["debt", "income"]), ("passthrough", ["age"]))
    model = pipeline.make_pipeline(steps, xgb()).fit(TABLE, RISK > 0)
    group = {"groups": [{"name": "both", "columns": ["age", "debt"]}]}
    options = {
        "expressions": {ratio: {"load": "debt / income"}},
        "serving": {"groupings": {"g": group}},
    }
    name = check_on_both(model, TABLE, sample=TABLE, **options)
    expected = ratio(TABLE).fillna(-1)[0]
    for grouping in ("columns", "g"):
        plotted = client.explain(name, TABLE, grouping=grouping).to_shap()
        np.testing.assert_array_equal(plotted[:, "load"].data, expected)
    assert np.isnan(plotted[:, "both"].data).all()
    by_feature = client.explain(name, TABLE, grouping="features").to_shap()
    np.testing.assert_array_equal(by_feature.data, steps.transform(TABLE))


@pytest.fixture(scope="module")
def shops():
    sizes = pd.Categorical.from_codes(np.digitize(RISK, [-1, 1]), SIZES, ordered=True)
    table = pd.DataFrame({"size": sizes}).join(TABLE[["city", "branch"]].astype("category"))
    return understory.load(xgb("Regressor").fit(table, RISK), sample=table), table


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        pa.table,
        lambda table: pl.DataFrame(
            table.astype(object).where(table.notna(), None).to_dict("list"),
            schema_overrides={"size": pl.Enum(SIZES)},
        ),
    ],
    ids=["pandas", "arrow", "polars"],
)
def test_categories_in_plots(shops, convert):
    model, table = shops
    plotted = pickle.loads(pickle.dumps(model.explain(convert(table)).to_shap()))
    for name, count in {"size": 3, "city": 6, "branch": 4}.items():
        axes = shap.plots.scatter(plotted[:, name], show=False)
        ticks = sorted((tick.get_position()[0], tick.get_text()) for tick in axes.get_xticklabels())
        assert len(ticks) == count
        assert name != "size" or [text for _, text in ticks] == SIZES
        assert np.isfinite(axes.collections[0].get_offsets()).all()
    axes = shap.plots.beeswarm(plotted, show=False, ax=plt.figure().gca(), plot_size=None)
    names = [label.get_text() for label in axes.get_yticklabels()]
    coloured = [
        each
        for each in axes.collections
        if each.get_array() is not None and len(each.get_offsets())
    ]
    assert [names[round(each.get_offsets()[:, 1].mean())] for each in coloured] == ["size"]


@pytest.mark.parametrize(
    ("model", "task", "scale"),
    [
        (xgb(), "binary", 'log-odds of "1"'),
        (ensemble.RandomForestClassifier(3), "named", 'probability of "risky"'),
        (ensemble.RandomForestClassifier(3), "classes", "probability of each class"),
        (xgb(), "classes", "logit of each class"),
        (xgb("Regressor"), "real", "predicted value"),
        (xgb("Regressor", objective="count:poisson"), "positive", "log of the predicted value"),
        (
            calibration.CalibratedClassifierCV(xgb(), ensemble=False),
            "binary",
            "uncalibrated log-odds",
        ),
    ],
)
def test_results_say_what_their_margin_is(model, task, scale):
    rows = TABLE[NUMBERS]
    loaded = understory.load(model.fit(rows, labels_of(task, RISK)), sample=rows)
    for method in (loaded.predict, loaded.explain, loaded.summarize):
        assert f"the {scale}" in repr(method(rows))


@pytest.mark.parametrize("method", ["explain", "reasons", "summarize"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ["path method", "no background", "log-odds"]),
        ({"background": "reference", "unit": "points"}, ["interventional", "reference", "points"]),
        ({"background": TABLE[:7], "unit": "prediction"}, ["7 rows", "to the probability"]),
    ],
)
def test_explanations_show_their_method_background_and_unit(client, credit, method, options, words):
    result = getattr(client, method)("credit", credit[1], **options)
    for shown in (repr(result), result._repr_html_()):
        assert all(word in shown for word in [*words, "credit:1", "600 rows", "debt"])
        assert len(shown) < 6000


def test_users_text_stays_text():
    rows = TABLE[NUMBERS].rename(columns={"debt": "<b>\x1b[2J"})
    labels = np.where(RISK > 0, "z<script>\x07", "fine")
    model = understory.load(ensemble.RandomForestClassifier(3).fit(rows, labels), sample=rows)
    for method in (model.predict, model.explain, model.reasons, model.summarize, model.transform):
        assert not {"\x1b", "\x07"} & set(repr(method(rows)))
        assert "<b>" not in method(rows)._repr_html_()
        assert "<script>" not in method(rows)._repr_html_()


def test_no_rows_still_show_the_default_background(grades):
    result = understory.load(grades[0], background=grades[1]).explain(grades[1][:0])
    assert (result.method, result.background) == ("interventional", "reference")
    assert "0 rows" in repr(result)
