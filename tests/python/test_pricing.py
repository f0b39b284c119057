"""Exposure and offsets, frequency times severity, and factors."""

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.compose import make_column_transformer as by_column
from sklearn.pipeline import make_pipeline

import understory
from tests.python.loans import NUMBERS, cat, lgb, make_loans, xgb
from tests.support.binary import answers, run

TABLE, RISK = make_loans(3000, gaps=False)
RANDOM = np.random.default_rng(0)
TABLE["years"] = YEARS = RANDOM.uniform(0.05, 1, len(TABLE))
CLAIMS = RANDOM.poisson(YEARS * np.exp(RISK / 3 - 2))
COSTS = RANDOM.gamma(2, 500 * np.exp(TABLE["age"] / 80))
X, LOGS = TABLE[NUMBERS], np.log(YEARS)
ROWS = TABLE[:300]


def poisson(**settings):
    return xgb("Regressor", objective="count:poisson", **settings)


def of_rates(model, x=X):
    model.fit(x, CLAIMS / YEARS, sample_weight=YEARS)
    return model, model.predict(x) * YEARS


def with_base_margins(**settings):
    model = poisson(**settings).fit(X, CLAIMS, base_margin=LOGS)
    return model, model.predict(X, base_margin=LOGS)


def plain_booster():
    matrix = xgboost.DMatrix(X, CLAIMS, base_margin=LOGS)
    booster = xgboost.train({"objective": "reg:tweedie"}, matrix, 9)
    return booster, booster.predict(matrix)


def with_init_score():
    model = lgb("Regressor", objective="poisson").fit(X, CLAIMS, init_score=LOGS)
    return model, np.exp(model.predict(X, raw_score=True) + LOGS)


def with_baseline():
    pool = catboost.Pool(X, CLAIMS, baseline=LOGS)
    model = cat("Regressor", loss_function="Poisson").fit(pool)
    return model, model.predict(pool)


def pipeline():
    steps = by_column((pre.OneHotEncoder(), ["job"]), ("passthrough", ["age", "years"]))
    model = make_pipeline(steps, poisson()).fit(TABLE, CLAIMS, xgbregressor__base_margin=LOGS)
    return model, model[-1].predict(steps.transform(TABLE), base_margin=LOGS)


def folds():
    (first, a), (second, b) = with_base_margins(), of_rates(lgb("Regressor", objective="tweedie"))
    return understory.Average([first, second]), (a + b) / 2


FREQUENCIES = {
    "xgboost, rates": lambda: of_rates(poisson()),
    "xgboost, rates, subsampled": lambda: of_rates(poisson(subsample=0.3)),
    "xgboost, offset": with_base_margins,
    "xgboost, offset, subsampled and slow": lambda: with_base_margins(
        subsample=0.5, learning_rate=0.01
    ),
    "xgboost's booster, offset": plain_booster,
    "lightgbm, rates": lambda: of_rates(lgb("Regressor", objective="poisson")),
    "lightgbm, offset": with_init_score,
    "catboost, rates": lambda: of_rates(cat("Regressor", loss_function="Poisson")),
    "catboost, offset": with_baseline,
    "histogram": lambda: of_rates(
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=9)
    ),
    "the exposure is a feature too": pipeline,
    "folds": folds,
}


@pytest.mark.parametrize("name", FREQUENCIES)
def test_an_exposure(both, name):
    model, expected = FREQUENCIES[name]()
    for client, served in both(model, sample=TABLE, exposure="years"):
        result = client.explain(served, TABLE, unit="factor")
        np.testing.assert_allclose(result.prediction, expected, rtol=1e-5)
        np.testing.assert_allclose(
            result.baseline * result.contributions.prod(axis=1), expected, rtol=1e-5
        )
        assert result.rescaled == (name == "folds")
        assert understory.verify(model, TABLE, client, served)


def test_a_model_without_names_takes_the_other_columns(service):
    model, expected = of_rates(poisson(), X.to_numpy())
    rows = TABLE[["age", "years", *NUMBERS[1:]]]
    name = service.publish(model, sample=rows, exposure="years")
    np.testing.assert_allclose(service.client.predict(name, rows).prediction, expected, rtol=1e-5)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_an_offset_of_a_classifier(service, library):
    rows, labels = X.assign(prior=RISK / 2), (RISK + RANDOM.logistic(size=len(X)) > 2).astype(int)
    if library == "xgboost":
        model = xgb().fit(X, labels, base_margin=rows["prior"])
        margins = model.predict(X, output_margin=True, base_margin=rows["prior"])
    else:
        model = lgb().fit(X, labels, init_score=rows["prior"])
        margins = model.predict(X, raw_score=True) + rows["prior"]
    name = service.publish(
        model, sample=rows, offset="prior", points=understory.Points(600, 50, 20)
    )
    result = service.client.explain(name, rows)
    np.testing.assert_allclose(result.prediction, expit(margins), atol=1e-6)
    np.testing.assert_allclose(result.score, 600 + 20 * np.log2(np.exp(-margins) / 50), rtol=1e-6)
    np.testing.assert_allclose(result.to_pandas()["prior"], rows["prior"], rtol=1e-6)


def test_export_asks_if_xgboost_does_not_show_how_it_began(service, tmp_path):
    """These base margins fit the claims as well as any intercept could."""
    rows = X.assign(tariff=LOGS + np.log(CLAIMS.sum() / YEARS.sum()))
    model = poisson().fit(X, CLAIMS, base_margin=rows["tariff"])
    with pytest.raises(understory.ExportError, match="pass base_margin=True if so"):
        understory.export(model, tmp_path, sample=rows, offset="tariff")
    expected = {
        True: model.predict(X, base_margin=rows["tariff"]),
        False: model.predict(X) * np.exp(rows["tariff"]),
    }
    for used, answer in expected.items():
        name = service.publish(model, sample=rows, offset="tariff", base_margin=used)
        np.testing.assert_allclose(service.client.predict(name, rows).prediction, answer, rtol=1e-5)


@pytest.fixture(scope="module")
def motor(service):
    frequency, claims = with_base_margins()
    steps = by_column((pre.OneHotEncoder(), ["job"]), ("passthrough", ["age"]))
    severity = make_pipeline(steps, xgb("Regressor", objective="reg:gamma")).fit(
        TABLE[["age", "job"]], COSTS
    )
    product = understory.Product([frequency, severity])
    groups = {"cover": {"groups": [{"name": "cover", "columns": ["years", "late"]}]}}
    keys = {"default_background": "", "groupings": groups}
    name = service.publish(
        product, sample=TABLE, background=ROWS[:20], exposure="years", serving=keys
    )
    return name, (claims * severity.predict(TABLE))[: len(ROWS)], frequency, severity


def test_a_product_is_told_which_member_had_base_margins(motor):
    _, premiums, frequency, severity = motor
    product = understory.Product([severity, frequency])
    for stated in (None, [False, True]):
        model = understory.load(product, sample=TABLE, exposure="years", base_margin=stated)
        np.testing.assert_allclose(model.predict(ROWS).prediction, premiums, rtol=1e-5)


def test_frequency_times_severity_has_the_members_exact_factors(client, motor):
    name, premiums, frequency, severity = motor
    result = client.explain(name, ROWS, unit="factor")
    np.testing.assert_allclose(result.prediction, premiums, rtol=1e-5)
    logs = [
        understory.load(each, sample=TABLE).explain(ROWS).to_pandas()
        for each in (frequency, severity)
    ]
    expected = np.exp(logs[0].add(logs[1], fill_value=0)).assign(years=ROWS["years"])
    np.testing.assert_allclose(result.to_pandas(), expected[result.names], rtol=1e-5)
    assert not result.rescaled
    plotted = result.to_shap()
    np.testing.assert_allclose(
        plotted.base_values + plotted.values.sum(axis=1), np.log(premiums), atol=1e-5
    )


@pytest.mark.parametrize(
    "options", [{}, {"grouping": "cover"}, {"grouping": "features"}, {"sparse": True}]
)
@pytest.mark.parametrize(
    "background", [None, "reference", ROWS[:20]], ids=["path", "named", "sent"]
)
def test_every_unit_comes_to_the_premium(client, motor, options, background):
    name, premiums, *_ = motor
    margin, prediction = (
        client.explain(name, ROWS, unit=unit, background=background, **options)
        for unit in ("margin", "prediction")
    )
    np.testing.assert_allclose(
        margin.baseline + margin.contributions.sum(axis=1), np.log(premiums), atol=1e-5
    )
    np.testing.assert_allclose(
        prediction.baseline + prediction.contributions.sum(axis=1), premiums, rtol=1e-4
    )
    if background is not None:
        np.testing.assert_allclose(margin.baseline, np.log(premiums[:20]).mean(), rtol=1e-6)


def test_reasons_and_summaries_in_factors(client, motor):
    factors = client.explain(motor[0], ROWS, unit="factor").to_pandas()
    for direction, pick in [("toward", factors.idxmax), ("away", factors.idxmin)]:
        reasons = client.reasons(
            motor[0], ROWS, unit="factor", count=1, direction=direction
        ).to_pandas()
        assert reasons["name"].equals(pick(axis=1)[reasons.index].astype(reasons["name"].dtype))
        assert ((reasons["contribution"] > 1) == (direction == "toward")).all()
    summary = client.summarize(motor[0], ROWS, unit="factor")
    np.testing.assert_allclose(summary.mean, np.exp(np.log(factors).mean()), rtol=1e-5)
    np.testing.assert_allclose(
        summary.mean_absolute, np.exp(np.log(factors).abs().mean()), rtol=1e-5
    )


def test_the_chart_multiplies_up(service, motor, tmp_path):
    ROWS[:1].to_csv(rows := tmp_path / "rows.csv", index=False)
    folder = service.folder / motor[0] / "1"
    lines = run(
        "explain", folder, rows, "--unit", "factor", "--format", "table"
    ).stdout.splitlines()
    factors = [
        float(line.partition("\N{MULTIPLICATION SIGN}")[2].split()[0]) for line in lines[4:-1]
    ]
    baseline, prediction = (float(lines[i].split()[1]) for i in (3, -1))
    assert prediction == pytest.approx(motor[1][0], rel=1e-5)
    assert baseline * np.prod(factors) == pytest.approx(prediction, rel=5e-3)
    assert answers("explain", folder, rows, "--unit", "factor")[0]["unit"] == "factor"
    assert "rejected if zero or less" in run("describe", folder).stdout


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (ROWS.drop(columns="years"), {}, 'lack columns that are needed: "years"'),
        (ROWS.assign(years=np.nan), {}, "the value is missing"),
        (ROWS.assign(years=0), {}, "0 is no exposure"),
        (ROWS.assign(years=-1), {}, "-1 is no exposure"),
        (ROWS.assign(years=np.inf), {}, "inf is no exposure"),
        (ROWS, {"base_margins": LOGS[:300]}, "takes no base margins"),
        (ROWS, {"unit": "factor", "interactions": "shapley"}, "ask for the margin"),
        (ROWS, {"unit": "factor", "sequences": np.zeros(300), "totals": "sum"}, "do not add up"),
    ],
)
def test_rows_and_requests_that_are_refused(client, motor, rows, options, words):
    with pytest.raises(understory.CallError, match=words):
        client.explain(motor[0], rows, **options)


def test_a_model_of_the_log_counts_as_having_a_log_link(service):
    severity = TransformedTargetRegressor(lgb("Regressor"), func=np.log, inverse_func=np.exp).fit(
        X, COSTS
    )
    frequency, claims = of_rates(poisson())
    name = service.publish(
        understory.Product([frequency, severity]), sample=TABLE, exposure="years"
    )
    result = service.client.explain(name, TABLE, unit="factor")
    np.testing.assert_allclose(result.prediction, claims * severity.predict(X), rtol=1e-5)
    assert not result.rescaled


def squares():
    return lgb("Regressor").fit(X, COSTS)


def rates():
    return of_rates(poisson())[0]


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (squares, {"exposure": "years"}, "needs a log link"),
        (
            lambda: understory.Product([rates(), squares()]),
            {},
            "member 2 of the Product: it has no log link",
        ),
        (
            lambda: CalibratedClassifierCV(lgb(), cv=2).fit(X, CLAIMS > 0),
            {"offset": "years"},
            "one margin",
        ),
        (rates, {"exposure": "months"}, 'exposure is "months", which is no column'),
        (rates, {"exposure": "job"}, "no column of numbers"),
        (rates, {"exposure": YEARS}, "must be a column's name"),
        (rates, {"exposure": "years", "sample": None}, "give a sample that has it"),
        (
            rates,
            {"exposure": "years", "sample": pd.concat([ROWS, ROWS.assign(years=0)])},
            "above zero",
        ),
        (
            lambda: understory.Product([rates(), rates()]),
            {"exposure": "years", "base_margin": True},
            "one for each model",
        ),
        (rates, {"base_margin": True}, "goes with exposure="),
    ],
)
def test_what_export_refuses(tmp_path, make, options, words):
    with pytest.raises(understory.ExportError, match=words):
        understory.export(make(), tmp_path, **{"sample": TABLE} | options)
