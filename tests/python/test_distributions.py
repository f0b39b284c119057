"""What export records for drift, beside what the server's own fit records."""

import json

import pytest
from google.protobuf.json_format import MessageToDict
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.python.loans import make_loans, xgb

TRAIN, RISK = make_loans()
NUMBERS, CATEGORIES = ["age", "income", "late"], ["city", "branch", "owner"]


def distributions(state):
    return {column["name"]: column.get("distribution") for column in state["columns"]}


def exported(service, rows):
    steps = make_column_transformer(("passthrough", NUMBERS), (OneHotEncoder(), CATEGORIES))
    name = service.publish(make_pipeline(steps, xgb()).fit(TRAIN, RISK > 0), sample=rows)
    return distributions(json.loads((service.folder / name / "1/preprocessing.json").read_text()))


def test_a_pipeline_records_what_a_fit_would(service):
    state = service.client.fit(TRAIN, categorical=CATEGORIES, continuous=NUMBERS).preprocessing
    expected = distributions(MessageToDict(state, preserving_proto_field_name=True))
    found = exported(service, TRAIN)
    for name in NUMBERS + CATEGORIES:
        assert found[name].keys() == expected[name].keys()
        for key, value in expected[name].items():
            assert found[name][key] == pytest.approx(value), (name, key)


def test_a_small_sample_records_nothing_that_drift_is_measured_by(service):
    recorded = filter(None, exported(service, TRAIN[:300]).values())
    assert {key for each in recorded for key in each} == {"quantiles"}
