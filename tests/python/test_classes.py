"""Classes keep their order, their type and their meaning, and so does a scale of points."""

import numpy as np
import pytest
from sklearn import ensemble

import understory
from tests.python.loans import NUMBERS, cat, labels_of, lgb, make_loans, xgb

TABLE, RISK = make_loans(300)
TRAIN, RISKY = TABLE[NUMBERS], labels_of("binary", RISK)


@pytest.mark.parametrize(
    ("make", "objective"),
    [
        (xgb, "reg:logistic"),
        (xgb, "reg:squarederror"),
        (lgb, "cross_entropy"),
        (lgb, "regression"),
        (lgb, "poisson"),
    ],
)
def test_a_classifier_with_a_regressions_objective(check_on_both, make, objective):
    check_on_both(make(objective=objective).fit(TRAIN, RISKY), TRAIN, sample=TRAIN)


@pytest.mark.parametrize(
    "settings",
    [
        {"classes_count": 6},
        {"class_names": [4, 3, 2, 0], "grow_policy": "Depthwise"},
        {"classes_count": 5, "loss_function": "MultiClassOneVsAll"},
    ],
)
def test_catboost_keeps_the_classes_that_training_lacked(check_on_both, settings):
    model = cat(**settings).fit(TRAIN, 2 * labels_of("classes", RISK))
    check_on_both(model, TRAIN, background=TRAIN[:9])


def test_catboosts_own_threshold(service):
    model = cat().fit(TRAIN, RISKY)
    model.set_probability_threshold(0.6)
    served = service.check(model, service.publish(model), TRAIN)
    assert ((served.prediction > 0.5) & (served.class_index == 0)).any()


@pytest.mark.parametrize("labels", [[3, 7], [False, True], [0.0, 1.0], ["0", "1"], ["no", "yes"]])
def test_the_predicted_class_has_the_labels_type(service, labels):
    model = lgb().fit(TRAIN, np.array(labels)[RISKY])
    name = service.publish(model, serving={"rules": {"late": {"missing": "POLICY_REJECT"}}})
    whole = TRAIN.dropna()
    served = service.client.predict(name, whole).predicted_class.tolist()
    assert list(map(repr, served)) == list(map(repr, model.predict(whole).tolist()))
    served = service.client.predict(name, TRAIN, keep_going=True).predicted_class
    assert served.tolist() == np.where(TRAIN["late"].isna(), None, model.predict(TRAIN)).tolist()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["bad", "good"], ["good", "bad"]),
        (["bad", "good"], ["Good", "Bad"]),
        (["bad", "good"], ["good", "better"]),
        ([0, 1], [1, 0]),
        ([False, True], [True, False]),
    ],
)
def test_classes_may_not_reorder_the_labels(labels, classes, tmp_path):
    model = lgb().fit(TRAIN, np.array(labels)[RISKY])
    for options in ({"classes": classes}, {"serving": {"classes": list(map(str, classes))}}):
        with pytest.raises(understory.ExportError, match="decisions would be swapped"):
            understory.export(model, tmp_path, **options)


@pytest.mark.parametrize("make", [xgb, cat])
def test_numbered_classes_may_stand_for_other_numbers(service, make):
    model = make().fit(TRAIN, labels_of("classes", RISK))
    served = service.client.predict(service.publish(model, classes=[1, 2, 3]), TRAIN)
    assert served.predicted_class.tolist() == (model.predict(TRAIN).ravel() + 1).tolist()


@pytest.mark.parametrize(
    ("labels", "classes", "good", "position"),
    [
        (["bad", "good"], None, "good", 1),
        (["fine", "late"], None, "fine", 0),
        ([0, 1], None, None, 0),
        ([False, True], None, True, 1),
        ([0, 1], ["bad", "good"], "good", 1),
        ([1, 2], ["bad", "good"], 2, 1),
    ],
)
def test_points_rise_with_the_odds_of_the_good_class(service, labels, classes, good, position):
    model = lgb().fit(TRAIN, np.array(labels)[RISKY])
    name = service.publish(model, classes=classes, points=understory.Points(600, 50, 20, good))
    share = model.predict_proba(TRAIN)[:, position]
    served = service.client.explain(name, TRAIN, unit="points")
    for points in (served.score, served.baseline + served.contributions.sum(axis=1)):
        np.testing.assert_allclose(points, 600 + 20 * np.log2(share / (1 - share) / 50), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "labels", "good", "words"),
    [
        (lgb(), ["bad", "good"], None, "which of ['bad', 'good'] is the good class"),
        (ensemble.RandomForestClassifier(2), [1, 2], None, "is the good class"),
        (lgb(), ["bad", "good"], "great", "but the classes are"),
        (xgb(objective="binary:hinge"), [0, 1], None, "need a probability"),
    ],
)
def test_points_are_never_guessed(model, labels, good, words, tmp_path):
    model.fit(TRAIN, np.array(labels)[RISKY])
    with pytest.raises(understory.ExportError) as caught:
        understory.export(model, tmp_path, points=understory.Points(600, 50, 20, good))
    assert words in str(caught.value)
