"""Each kind of answer, against XGBoost's own and shap's."""

import json
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import shap
import xgboost
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier

import understory
from tests.python.loans import NUMBERS, labels_of, make_loans, xgb
from understory.inputs import batches, tables


def own(model, rows, **options):
    return model.get_booster().predict(xgboost.DMatrix(rows, enable_categorical=True), **options)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)


def test_frames_keep_the_index(client, credit):
    model, table = credit
    rows = table.set_index(["job", "age"], drop=False).iloc[::-3]
    predicted = client.predict("credit", rows).to_pandas()
    assert list(predicted) == ["margin", "prediction", "score", "predicted_class", "problems"]
    assert predicted.index.equals(rows.index)
    assert list(predicted["predicted_class"]) == [
        ["repaid", "defaulted"][i] for i in model.predict(rows)
    ]
    explained = client.explain("credit", rows).to_pandas()
    assert explained.index.equals(rows.index)
    assert list(explained) == list(table)
    close(explained, own(model, rows, pred_contribs=True)[:, :-1])


def test_several_outputs_are_shaped_as_in_shap(client, grades):
    model, matrix = grades
    result = client.explain("grades", matrix)
    ours, theirs = result.to_shap(), shap.TreeExplainer(model)(matrix)
    close(ours.values, theirs.values)
    close(ours.base_values, theirs.base_values)
    np.testing.assert_array_equal(ours.data, theirs.data)
    close(ours[5, :, "2"].values, theirs.values[5, :, 2])
    close(result.to_pandas()["1"], theirs.values[:, :, 1])
    close(
        client.predict("grades", matrix).to_pandas()["prediction_2"],
        model.predict_proba(matrix)[:, 2],
    )


PLOTS = {
    "waterfall": lambda e: shap.plots.waterfall(e[1], show=False),
    "beeswarm": lambda e: shap.plots.beeswarm(e, show=False),
    "bar": lambda e: shap.plots.bar(e, show=False),
    "bar of a row": lambda e: shap.plots.bar(e[1], show=False),
    "violin": lambda e: shap.plots.violin(e, show=False),
    "heatmap": lambda e: shap.plots.heatmap(e, show=False),
    "scatter": lambda e: shap.plots.scatter(e[:, "debt"], color=e[:, "age"], show=False),
    "scatter of text": lambda e: shap.plots.scatter(e[:, "city"], show=False),
    "force": lambda e: shap.plots.force(
        e[1], matplotlib=True, show=False, contribution_threshold=0
    ),
    "decision": lambda e: shap.plots.decision(
        e.base_values[0], e.values, feature_names=e.feature_names, show=False
    ),
}


@pytest.mark.parametrize("plot", PLOTS)
def test_shap_plots(client, credit, plot):
    rows = credit[1][:40]
    PLOTS[plot](client.explain("credit", rows).to_shap())
    texts = [text.get_text() for text in plt.gcf().findobj(plt.Text)]
    plt.close("all")
    assert any(("city" if plot == "scatter of text" else "debt") in text for text in texts)
    if plot == "waterfall":
        assert f"{rows['job'][1]} = job" in texts


def test_interactions_and_top_pairs(client, credit):
    model, table = credit
    expected = own(model, table, pred_interactions=True)[:, :-1, :-1]
    result = client.explain("credit", table, interactions="shapley")
    close(result.to_shap(interactions=True).values, expected)
    pairs = client.explain("credit", table[5:], top_pairs=1).pairs_to_pandas()
    close(pairs["value"].abs(), abs(np.triu(expected[5:], 1)).max(axis=(1, 2)))
    first, second = (table.columns.get_indexer(pairs[side]) for side in ("first", "second"))
    close(pairs["value"], expected[pairs.index, first, second])


def test_a_row_whose_pairs_come_in_several_replies(service):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(90, 620))
    model = xgb(n_estimators=1, max_depth=2).fit(matrix, np.arange(90) % 4)
    matrix[1, :] = np.nan
    name, rows = service.publish(model), matrix[:2]
    result = service.client.explain(name, rows, interactions="shapley", pair_outputs=[0, 2, 3])
    expected = own(model, rows, pred_interactions=True)[:, [0, 2, 3], :-1, :-1]
    close(result.interactions, np.moveaxis(expected, 1, -1))
    close(result.contributions, np.moveaxis(own(model, rows, pred_contribs=True)[..., :-1], 1, -1))
    assert set(result.counts.values()) == {(1, 0)}
    sparse = service.client.explain(name, rows, sparse=True)
    assert len(sparse.names) <= 12
    close(sparse.contributions, result.contributions[:, [int(each[1:]) for each in sparse.names]])


def test_backgrounds(service):
    table, risk = make_loans(gaps=False)
    table = table[NUMBERS]
    model = xgb("Regressor").fit(table, risk)
    name = service.publish(model, background={"few": table[:30], "one": table[:1]})
    rows = table[100:120] + 0.25  # shap misplaces cells that lie on a threshold.
    background = table[:30] + 0.25
    theirs = shap.TreeExplainer(model, background, feature_perturbation="interventional")(rows)
    ours = service.client.explain(name, rows, background=background)
    assert (ours.method, ours.unit) == ("interventional", "margin")
    close(ours.contributions, theirs.values)
    close(
        service.client.explain(name, rows, background="few").baseline,
        model.predict(table[:30]).mean(),
    )
    weighted = service.client.explain(name, rows, background=table[:2], background_weights=[3, 0])
    close(
        weighted.contributions, service.client.explain(name, rows, background="one").contributions
    )


def test_units_and_groupings(client, credit):
    model, table = credit
    result = client.explain(
        "credit", table, background="reference", unit="prediction", grouping="money"
    )
    assert result.names == ["age", "money", "late", "city", "job", "branch", "owner"]
    close(result.baseline + result.contributions.sum(axis=1), model.predict_proba(table)[:, 1])
    labels = np.arange(len(table)) % 2
    result = client.explain("credit", table, background="reference", unit="log_loss", labels=labels)
    losses = -np.log(model.predict_proba(table)[np.arange(len(table)), labels])
    close(result.baseline + result.contributions.sum(axis=1), losses)


def test_reasons_as_a_table(client, credit):
    model, table = credit
    rows = table[10:60]
    reasons = client.reasons(
        "credit", rows, count=2, outcome="defaulted", exclude=["age"]
    ).to_pandas()
    own_values = pd.DataFrame(own(model, rows, pred_contribs=True)[:, :-1], rows.index, list(rows))
    for label, values in own_values.drop(columns="age").iterrows():
        expected, ours = values[values > 0].nlargest(2), reasons[reasons.index == label]
        assert list(ours["name"]) == list(expected.index)
        assert list(ours["rank"]) == [1, 2][: len(expected)]
        close(ours["contribution"], expected)
    debts = reasons[reasons["name"] == "debt"]
    assert set(zip(debts["code"], debts["text"], strict=True)) == {("R1", "Too much debt")}
    assert list(debts["number"]) == list(rows["debt"][debts.index])


@pytest.mark.parametrize("method", ["predict", "explain", "reasons"])
def test_tables_show_problems_and_can_be_saved(service, credit, method, tmp_path):
    model, table = credit
    money = {"groups": [{"name": "money", "columns": ["income", "debt"]}]}
    serving = {"rules": {"city": {"unseen": "POLICY_FLAG"}}, "groupings": {"money": money}}
    name, rows = service.publish(model, serving=serving), table.astype({"city": object})[10:40]
    rows.loc[12, "debt"], rows.loc[15, "city"] = np.inf, "Quito"
    options = {"grouping": "money", "count": 8} if method == "reasons" else {}
    result = getattr(service.client, method)(name, rows, keep_going=True, **options).to_pandas()
    result.to_parquet(tmp_path / "result.parquet")
    saved = pd.read_parquet(tmp_path / "result.parquet")
    problems = saved["problems"][saved["problems"] != ""].groupby(level=0).first()
    assert list(problems.index) == [12, 15]
    assert problems[12].startswith("rejected, debt: inf is infinite")
    assert problems[15] == "flagged, city: unseen"
    if method == "reasons":
        assert saved.loc[[12], "rank"].tolist() == [0]
        jobs, groups = (saved[saved["name"] == each] for each in ("job", "money"))
        assert list(jobs["value"]) == list(rows["job"][jobs.index]) != []
        debts = [json.loads(cells)["debt"] for cells in groups["value"]]
        assert debts == list(rows["debt"][groups.index]) != []


@pytest.mark.parametrize("form", ["frame", "array", "sparse", "parquet"])
def test_to_shap_shows_the_cells_that_were_explained(client, grades, form, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "PARQUET_ROWS", 250)
    sent = np.nan_to_num(grades[1])
    frame, array, sparse = pd.DataFrame(sent.copy()), sent.copy(), scipy.sparse.csr_array(sent)
    frame.add_prefix("f").to_parquet(path := tmp_path / "rows.parquet")
    rows = {"frame": frame, "array": array, "sparse": sparse, "parquet": path}[form]
    result = client.explain("grades", rows)
    frame.sort_values(1, inplace=True)
    array[:], sparse.data[:] = 0, 0
    path.unlink()
    np.testing.assert_array_equal(result.to_shap().data, sent)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_the_client_draws_the_background_rows_that_the_server_would(service, grades, convert):
    model, matrix = grades
    background, options = np.nan_to_num(matrix) + 1, {"background_sample": 7, "seed": 2**63 + 5}
    name = service.publish(model, background=background, background_sample=None)
    drawn_there = service.client.explain(name, matrix[:5], **options)
    drawn_here = service.client.explain(name, matrix[:5], background=convert(background), **options)
    close(drawn_here.contributions, drawn_there.contributions)
    assert abs(drawn_here.baseline - service.client.explain(name, matrix[:5]).baseline).max() > 0.01


def test_summary(client, credit, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", 3000)
    model, table = credit
    labels, weights = labels_of("binary", make_loans()[1]), table["age"]
    names = np.array(["repaid", "defaulted"])[labels]
    summary = client.summarize("credit", table, labels=names, weights="age", top_pairs=3)
    values = own(model, table, pred_contribs=True)[:, :-1]
    close(summary.to_pandas()["mean_absolute"], np.average(abs(values), 0, weights))
    close(
        summary.log_loss,
        metrics.log_loss(labels, model.predict_proba(table), sample_weight=weights),
    )
    close(summary.accuracy, model.score(table, labels, sample_weight=weights))
    assert summary.counts["city"].missing == table["city"].isna().sum()
    assert (summary.rows, summary.names, len(summary.pairs)) == (len(table), list(table), 3)


def test_sequences_are_never_cut(client, credit, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", 3000)
    model, table = credit
    rows = table.sort_values(["branch", "job"])
    options = {"sequences": "branch", "weights": "age"}
    result = client.explain("credit", rows, **options, subsequences="job", totals="sum", ranks=True)
    values = pd.DataFrame(own(model, rows, pred_contribs=True)[:, :-1], rows.index)
    sums = values.mul(rows["age"], axis=0).groupby([rows["branch"], rows["job"]]).sum()
    np.testing.assert_allclose(
        result.totals.contributions, sums, atol=2e-5 * rows["age"].sum() / 12
    )
    assert list(result.totals.keys) == list(sums.index.get_level_values("job"))
    margins = pd.Series(result.margin, rows.index).groupby(rows["branch"])
    assert list(result.ranks) == list(margins.rank(method="first", ascending=False))
    means = client.predict("credit", rows, sequences=pd.array(rows["branch"]), totals="mean").totals
    close(means.margin, margins.mean())


def test_bad_rows_are_listed_by_their_place_in_the_table(client, credit, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", 3000)
    model, table = credit
    rows = table.astype({"age": object})
    rows.loc[411, "age"] = "old"
    result = client.predict("credit", rows, keep_going=True)
    assert [problem[:3] for problem in result.problems] == [(411, "age", "unreadable")]
    assert np.isnan(result.prediction[411])
    assert result.predicted_class[411] is None
    close(np.delete(result.prediction, 411), model.predict_proba(table.drop(411))[:, 1])
    with pytest.raises(understory.InvalidArgumentError, match=r'^row 412, column "age": "old"'):
        client.predict("credit", rows)


def test_progress(client, credit, capsys):
    rows, reports = pd.concat([credit[1]] * 50), []
    client.explain("credit", rows, progress=lambda *report: reports.append(report))
    assert len(reports) > 3
    assert reports == sorted(reports)
    assert reports[-1] == (30_000, 30_000)
    assert capsys.readouterr().err == ""
    client.predict("credit", rows, progress=True)
    assert "30.0k/30.0k" in capsys.readouterr().err


def test_results_can_be_pickled(client, credit):
    result = client.explain("credit", credit[1])
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(result)).to_pandas(), result.to_pandas()
    )


def test_pickled_features_hold_no_token(service, people):
    with understory.Client(service.address, token="a-token-for-the-callers") as client:
        features = client.transform("census", people)
        assert len(features.show(3)) == 3
    saved = pickle.dumps(features)
    assert b"a-token" not in saved
    np.testing.assert_array_equal(pickle.loads(saved), features)
    with pytest.raises(ValueError, match=r"use Client\.decode"):
        pickle.loads(saved).show()


def test_a_background_may_be_a_folder_of_parquet_files(service, credit, tmp_path):
    model, table = credit
    table[:9].to_parquet(tmp_path / "part.parquet")
    name = service.publish(model, background={"few": str(tmp_path)}, sample=table)
    baselines = [
        service.client.explain(name, table[:1], background=background).baseline
        for background in (table[:9], str(tmp_path), "few")
    ]
    close(baselines[1:], baselines[:1] * 2)


def test_an_outcome_may_be_given_as_the_model_has_it(service):
    table, risk = make_loans()
    model = RandomForestClassifier(3, random_state=0).fit(table[["age"]], 1.0 * (risk > 0))
    reasons = service.client.reasons(service.publish(model), table[:1], outcome=model.classes_[1])
    assert reasons.reasons[0].outcome == "1"
