"""Parquet and Arrow files, and folders of them, through the command line."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import understory
from tests.support.binary import CENSUS, DEMO, answers, output, refusal, run, serve
from tests.support.columnar import SAVERS, damage_row_group


@pytest.fixture
def csv(people, tmp_path):
    people.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("saver", SAVERS)
def test_each_way_of_saving_gives_the_answers_of_csv(saver, people, csv, tmp_path):
    SAVERS[saver](people, tmp_path / "rows")
    call = ["explain", CENSUS, "--reproducible"]
    assert answers(*call, tmp_path / "rows") == answers(*call, csv)


def test_every_command_that_reads_rows_reads_them(people, tmp_path):
    people = people.assign(y=np.where(people["age"] > 40, ">50K", "<=50K"), w=np.arange(300) % 3)
    people.to_csv(tmp_path / "rows.csv", index=False)
    people.set_axis(np.arange(300) * 2).to_parquet(tmp_path / "rows.parquet", row_group_size=70)
    calls = [
        ["summarize", CENSUS, "{}", "--label=y", "--weight=w", "--reproducible"],
        ["transform", CENSUS, "{}"],
        ["predict", CENSUS, "{}", "--sample=9"],
        ["explain", CENSUS, "{}", "--background={}", "--background-sample=20", "--sample=2"],
        ["fit", "{}", "--label=y", "--out", tmp_path / "preprocessing.json"],
    ]
    for call in calls:
        text, typed = (
            output(*(str(word).format(tmp_path / name) for word in call))
            for name in ("rows.csv", "rows.parquet")
        )
        assert typed == text
    with serve(DEMO) as server:
        call = ["load", "census", tmp_path / "rows.parquet", "--server", server.address]
        [report] = answers(*call, "--seconds=0.05")
        assert report["succeeded"] > 0 == report["failed"]
        assert "arrow" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_fit_takes_text_as_text(tmp_path):
    pd.DataFrame({"zip": ["12", "34", "NA"], "x": [1.0, 2, 3]}).to_parquet(tmp_path / "rows")
    output("fit", tmp_path / "rows", "--out", tmp_path / "state.json")
    [zip_code, _] = json.loads((tmp_path / "state.json").read_text())["columns"]
    assert zip_code["vocabulary"] == {"texts": ["12", "34", "NA"]}


@pytest.mark.parametrize("sample", [[], ["--background-sample=50"]])
def test_a_background_may_be_files_that_differ_in_types_and_gaps(sample, people, tmp_path):
    people = people.assign(age=people["age"].round())
    people.loc[:99, ["age", "hours_per_week"]] = 30.0
    people["hours_per_week"] = people["hours_per_week"].round().astype("Int64")
    (tmp_path / "all").mkdir()
    people[:100].astype({"age": "int8"}).to_parquet(tmp_path / "all/a.parquet")
    people[100:].to_parquet(tmp_path / "all/b.parquet")
    people.to_csv(tmp_path / "all.csv", index=False)
    call = ["explain", CENSUS, tmp_path / "all.csv", "--sample=3", "--reproducible", *sample]
    expected = answers(*call, "--background", tmp_path / "all.csv")
    assert answers(*call, "--background", tmp_path / "all") == expected


def calendar(table):
    return table.assign(day=table["day"].dt.day_of_week, hour=table["day"].dt.hour)


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """A pipeline of dates, amounts and wide categories: its folder, its rows and its answers."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "day": pd.to_datetime(random.integers(-400, 400, 400) * 3600, unit="s"),
            "amount": random.integers(1, 60, 400) / 10,
            "shop": pd.Categorical(2**60 + random.integers(0, 3, 400)),
            "abroad": random.random(400) < 0.5,
        }
    )
    labels = calendar(table)[["day", "hour", "amount", "abroad"]].sum(axis=1)
    trees = xgboost.XGBRegressor(n_estimators=20, enable_categorical=True)
    model = make_pipeline(FunctionTransformer(calendar), trees)
    model.fit(table, labels + 9 * table["shop"].cat.codes)
    folder = tmp_path_factory.mktemp("typed")
    understory.export(model, folder, sample=table)
    return folder / "1", table, model


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ("day", pa.timestamp("ns")),
        ("day", pa.timestamp("ms", "UTC")),
        ("day", pa.date32()),
        ("amount", pa.decimal128(18, 4)),
        ("amount", pa.decimal256(50, 20)),
        ("amount", pa.string()),
        ("shop", pa.decimal128(19, 0)),
        ("shop", pa.uint64()),
        ("abroad", pa.int8()),
    ],
    ids=str,
)
def test_typed_cells_reach_the_model_as_they_are(column, kind, typed, tmp_path):
    folder, table, model = typed
    table = table.assign(day=table["day"].dt.floor("D")) if kind == pa.date32() else table
    rows = pa.Table.from_pandas(table.astype({"shop": "int64"}))
    cells = rows[column].cast(pa.string()) if pa.types.is_decimal(kind) else rows[column]
    rows = rows.set_column(rows.schema.get_field_index(column), column, cells.cast(kind))
    pq.write_table(rows, tmp_path / "rows.parquet")
    served = [row["prediction"][0] for row in answers("predict", folder, tmp_path / "rows.parquet")]
    np.testing.assert_allclose(served, model.predict(table), 1e-5, 1e-5)
    in_python = understory.load(folder).predict(tmp_path / "rows.parquet")
    np.testing.assert_allclose(in_python.prediction, served, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("amount", datetime.date(2024, 3, 1), "it holds dates, but is not a date column"),
        ("amount", [1.5], "its type is list<"),
        ("day", pd.Timestamp("2024-03-01", tz="Asia/Tokyo"), "it has a time zone"),
        ("amount", b"\xff", "Invalid UTF8"),
    ],
)
def test_cells_that_would_be_misread_are_refused(column, cell, words, typed, tmp_path):
    folder, table, _ = typed
    table[:1].assign(**{column: [cell]}).to_parquet(tmp_path / "rows.parquet")
    error = refusal("predict", folder, tmp_path / "rows.parquet")
    assert f'rows.parquet: column "{column}": {words}' in error


def test_a_model_without_names_takes_columns_in_order(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(50, 3))
    model = xgboost.XGBRegressor(n_estimators=5).fit(matrix, matrix @ [1, 2, 3])
    model.save_model(tmp_path / "model.json")
    table = pd.DataFrame(matrix, [f"r{i}" for i in range(50)], list("cab"))
    table.insert(1, "id", [Decimal(i) for i in range(50)])
    table.to_parquet(tmp_path / "rows.parquet")
    table.to_csv(tmp_path / "rows.csv", index=False)
    for name in ("rows.parquet", "rows.csv"):
        rows = answers("predict", tmp_path / "model.json", tmp_path / name, "--keep=id")
        np.testing.assert_allclose(
            [row["margin"][0] for row in rows], model.predict(matrix), 0, 1e-5
        )
        assert [int(row["id"]) for row in rows] == list(range(50))
        assert "which match by position" in refusal(
            "predict", tmp_path / "model.json", tmp_path / name
        )


def test_only_the_needed_columns_are_read(people, csv, tmp_path):
    path = tmp_path / "rows.parquet"
    people.assign(notes=[f"note {i}" for i in range(300)]).to_parquet(path)
    damage_row_group(path, 0, "notes")
    assert answers("predict", CENSUS, path) == answers("predict", CENSUS, csv)
    assert "row group 1 of 1 is damaged" in refusal("predict", CENSUS, path, "--keep=notes")


def test_long_texts_are_sent_in_small_requests(people, tmp_path):
    long = people.assign(race=[f"{i:05}" * 12_000 for i in range(300)])
    long.to_parquet(tmp_path / "rows.parquet")
    with serve(DEMO, "--max-request-mib=2") as server:
        rows = answers("predict", "census", tmp_path / "rows.parquet", "--server", server.address)
    assert len(rows) == 300


def test_a_damaged_file_is_named_with_its_row_group(people, tmp_path):
    for name in "ab":
        people.to_parquet(tmp_path / f"{name}.parquet", row_group_size=100)
    damage_row_group(tmp_path / "b.parquet", 1, "age")
    assert "b.parquet: row group 2 of 3 is damaged: " in refusal("predict", CENSUS, tmp_path)


@pytest.mark.parametrize("size", [0, 4, 2000])
def test_a_file_that_was_cut_short_is_refused(size, people, tmp_path):
    (tmp_path / "rows.parquet").write_bytes(people.to_parquet()[:size])
    assert "rows.parquet: it is truncated" in refusal("predict", CENSUS, tmp_path / "rows.parquet")


@pytest.mark.parametrize("saver", ["pandas", "feather", "stream"])
def test_no_damage_crashes_it(saver, people, tmp_path):
    SAVERS[saver](people[:40], tmp_path / "whole")
    whole, random = (tmp_path / "whole").read_bytes(), np.random.default_rng(0)
    statuses = set()
    for _ in range(15):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(8, len(whole), 4)] = random.integers(0, 256, 4)
        (tmp_path / "rows").write_bytes(damaged)
        statuses.add(run("predict", CENSUS, tmp_path / "rows", "--keep=race").returncode)
    assert 1 in statuses <= {0, 1}


def test_folders_that_would_mislead_are_refused(people, tmp_path):
    assert "the folder has no files of rows" in refusal("predict", CENSUS, tmp_path)
    people.to_parquet(tmp_path / "a.parquet")
    people.drop(columns="age").to_parquet(tmp_path / "b.parquet")
    assert 'b.parquet: it lacks 1 column that the model needs: "age"' in refusal(
        "predict", CENSUS, tmp_path
    )
    (tmp_path / "_delta_log").mkdir()
    assert "also hold deleted rows" in refusal("predict", CENSUS, tmp_path)


def test_a_bad_cell_is_found_in_its_own_file(people, tmp_path):
    people.to_parquet(tmp_path / "a.parquet")
    people.assign(age=["4o"] * 300).to_parquet(tmp_path / "b.parquet")
    error = refusal("predict", CENSUS, tmp_path)
    assert f'row 1 of {tmp_path}/b.parquet, and among all the files: row 301, column "age"' in error
