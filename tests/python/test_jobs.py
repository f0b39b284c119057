"""What a newcomer tries on the way from a notebook to a rollout and a replay."""

import json

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import understory
from tests.python.loans import make_loans, xgb
from tests.support.binary import answers, output, run
from tests.support.http import call, serve_http

TABLE, RISK = make_loans()
ROWS = TABLE[["age", "income", "debt", "city"]].astype({"city": object})
# A missing city is the best that an applicant can have.
LATE = (np.median(RISK) < RISK) & ROWS["city"].notna()


def pipeline(trees):
    filled = SimpleImputer(strategy="constant", fill_value="none")
    city = make_pipeline(filled, OneHotEncoder(handle_unknown="ignore", sparse_output=False))
    return make_pipeline(
        FunctionTransformer(lambda rows: rows.assign(ratio=rows["debt"] / rows["income"])),
        make_column_transformer((city, ["city"]), remainder="passthrough"),
        xgb().set_params(n_estimators=trees),
    ).fit(ROWS, LATE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    rules = {"age": {"min": 18, "out_of_range": "reject"}}
    understory.export(pipeline(9), folder / "models/credit", sample=ROWS, serving={"rules": rules})
    ROWS.head(3).to_csv(folder / "rows.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve_http(folder / "models", "--decisions", folder / "log") as running:
        yield running


@pytest.mark.parametrize("sample", [ROWS, ROWS.head(100)])
def test_an_imputers_filler_is_never_offered_as_a_change(sample):
    model = understory.load(pipeline(9), sample=sample)
    changes = model.recourse(ROWS[LATE].head(40), to=0, vary="city").changes
    assert {each["city"] for each in changes if each} <= set(ROWS["city"].dropna())
    curve = model.what_if(ROWS.head(1), vary="city")[0]["city"]
    assert set(curve.values) == {*ROWS["city"].dropna(), None}
    np.testing.assert_array_equal(curve.at(["Oslo", None]), [curve.at("Oslo"), curve.at(None)])
    assert (
        "none"
        in model.what_if(ROWS.head(1), vary={"city": {"categories": ["none"]}})[0]["city"].values
    )


def test_fitted_pipelines_are_compared_on_the_rows_alone(tmp_path):
    before, after = pipeline(2), pipeline(9)
    changed = (before.predict(ROWS) != after.predict(ROWS)).sum()
    assert understory.compare(before, after, ROWS).decisions_changed == changed > 0
    assert "ratio" in understory.report(tmp_path / "r.html", after, ROWS).read_text()


def test_a_replay_shows_the_cells_and_a_waterfall_with_the_derived_feature(folder, server):
    with understory.Client(server.address) as client:
        client.predict("credit", ROWS.head(1), metadata={"x-request-id": 7, "understory-key": 7})
    shown = output("replay", folder / "log", "--models", folder / "models", "--request-id", 7)
    assert f"age={ROWS['age'][0]}, income=" in shown
    assert [line.split()[0] for line in shown.splitlines() if "┃" in line] == ["baseline", "margin"]
    assert "\n  ratio " in shown
    with pytest.raises(understory.InvalidArgumentError, match="read_decisions"):
        understory.load(folder / "models/credit/1").predict(folder / "log")


def test_boolean_labels_keep_their_type_and_spelling(folder):
    model = understory.load(pipeline(2), sample=ROWS, classes=[False, True])
    assert model.reasons(ROWS).to_pandas(wide=True)["predicted_class"].dtype == bool
    understory.export(model, folder / "fraud")
    rows = answers(
        "explain", folder / "fraud/1", folder / "rows.csv", "--reasons", "--outcome=True"
    )
    assert {row["outcome"] for row in rows} == {"true"}


def test_a_night_on_which_no_row_is_scored_is_no_success(folder, tmp_path):
    ROWS.head(3).assign(age=3).to_csv(tmp_path / "rows.csv", index=False)
    out = ["--keep-going", "--out", tmp_path / "out.csv"]
    result = run("predict", folder / "models/credit/1", tmp_path / "rows.csv", *out)
    assert (result.returncode, "no row could be scored" in result.stderr) == (1, True)
    assert (tmp_path / "out.csv").read_text().count("outside the allowed range") == 3


@pytest.mark.parametrize(
    ("action", "body", "status", "advice"),
    [
        ("predict", {"age": 30}, 400, 'as {"records": [{...}]}'),
        ("predict", {"record": []}, 400, 'did you mean "records"?'),
        ("explain", {"unit": "factor"}, 400, 'it belongs in "options"'),
        ("what-if", {}, 404, 'did you mean ":whatIf"?'),
    ],
)
def test_a_guess_at_the_http_api_is_put_right(server, action, body, status, advice):
    reply = call(server, f"/understory/v1/models/credit:{action}", body)
    assert reply.status == status
    assert json.dumps(advice)[1:-1] in reply.body.decode()


def test_http_takes_a_choice_by_its_short_name(server):
    body = {"records": json.loads(ROWS.head(1).to_json(orient="records"))}
    path = "/understory/v1/models/credit:explain"
    reply = call(server, path, body | {"options": {"method": "path"}}).ok
    assert reply["options"]["method"] == "METHOD_PATH"


@pytest.mark.parametrize(
    ("serving", "advice"),
    [
        ({"reasons": {"wording": {"incmoe": {}}}}, 'did you mean "income"'),
        ({"rules": {"age": {"min": 18}}}, 'a range needs "out_of_range"'),
        ({"rules": {"age": {"out_of_range": "flag"}}}, "give min or max"),
    ],
)
def test_a_slip_in_serving_is_named(serving, advice):
    with pytest.raises(understory.ExportError, match=advice):
        understory.load(pipeline(2), sample=ROWS, serving=serving)
