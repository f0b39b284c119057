"""understory.spark on real PySpark, in local mode."""

import datetime
import shutil
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import SparkSession
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import understory
from tests.python.loans import xgb
from tests.support.binary import CENSUS, DEMO, output, serve
from tests.support.manual import example


@pytest.fixture(scope="module")
def spark():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {"spark.ui.enabled": "false", "spark.sql.session.timeZone": "Asia/Tokyo"}
        settings["spark.sql.execution.arrow.maxRecordsPerBatch"] = "64"
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture
def day(people, tmp_path):
    table = people.assign(txn_id=2**62 + np.arange(300))
    table["amount.eur"] = [Decimal(i) / 4 for i in range(300)]
    table.to_parquet(tmp_path / "day.parquet")
    return table


def test_the_manuals_job_gives_what_the_command_does(spark, day, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CENSUS, "models/fraud/3")
    rows = spark.read.parquet(str(tmp_path / "day.parquet")).repartition(3)
    rows.write.partitionBy("sex").parquet(str(tmp_path / "day"))
    script = example("docs/tasks/batch.md", "spark.score")
    for folder in ("day", "scored"):  # Java has its own working folder.
        script = script.replace(f'"{folder}"', repr(str(tmp_path / folder)))
    exec(script, {"spark": spark})
    assert len(list(tmp_path.glob("scored/*.parquet"))) > 1

    output(
        "explain",
        "models/fraud/3",
        "day",
        "--reasons",
        "--top=3",
        "--keep=txn_id",
        "--out=o.parquet",
    )
    tables = [
        pd.read_parquet(path).set_index("txn_id").sort_index() for path in ("scored", "o.parquet")
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-5)
    assert list(tables[0].index) == list(day["txn_id"])
    assert spark.read.parquet(str(tmp_path / "o.parquet")).count() == 300


def test_a_server_scores_every_row_with_the_version_of_the_start(spark, service, day, tmp_path):
    shutil.copytree(CENSUS, service.folder / "nightly/1")
    service.client.load_model("nightly")
    rows = spark.read.parquet(str(tmp_path / "day.parquet")).repartition(4)
    scored = understory.spark.score(rows, service.client, "nightly", answer="explain")
    shutil.copytree(CENSUS, service.folder / "nightly/2")
    service.client.load_model("nightly")
    assert scored.schema[: len(rows.columns)] == rows.schema
    table = scored.toPandas().sort_values("txn_id", ignore_index=True)
    assert set(table["model_version"]) == {1}
    assert list(table["amount.eur"]) == list(day["amount.eur"])
    expected = service.client.explain("nightly", day).contributions
    np.testing.assert_allclose(table.filter(like="contribution:"), expected, 0, 1e-5)


def test_bad_rows_get_a_line_and_bad_calls_fail_on_the_driver(spark, day, tmp_path):
    model, rows = understory.load(CENSUS), spark.read.parquet(str(tmp_path / "day.parquet"))
    worse = rows.selectExpr("* except (age)", "if(txn_id % 100 = 0, '4o', '40') as age")
    table = understory.spark.score(
        worse.repartition(2), model, keep=["age"], keep_going=True
    ).toPandas()
    assert len(table) == 300
    assert (
        list(table["prediction"].isna())
        == list(table["age"] == "4o")
        == list(table["problems"].notna())
    )
    assert understory.spark.score(rows.limit(0), model).collect() == []
    with pytest.raises(understory.InvalidArgumentError, match='"age"'):
        understory.spark.score(rows.drop("age"), model)
    with pytest.raises(understory.InvalidArgumentError, match='"typo"'):
        understory.spark.score(rows, model, keep=["typo"])


def hour_of(table):
    return table.assign(at=table["at"].dt.hour)


def test_times_are_on_the_clock_that_to_pandas_shows(spark):
    start = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
    rows = spark.createDataFrame(
        [(start + datetime.timedelta(hours=i),) for i in range(96)], "at timestamp"
    )
    table = rows.toPandas()
    model = make_pipeline(FunctionTransformer(hour_of), xgb("Regressor"))
    model.fit(table, table["at"].dt.hour)
    scored = understory.spark.score(rows, understory.load(model, sample=table), answer="predict")
    scored = scored.toPandas()
    np.testing.assert_allclose(scored["prediction"], model.predict(scored[["at"]]), 1e-5)


def test_it_reads_the_decision_log_as_it_is(spark, people, tmp_path):
    with (
        serve(DEMO, "--decisions", tmp_path) as server,
        understory.Client(server.address) as client,
    ):
        sent = client.reasons("census", people)
    rows = spark.read.json(str(tmp_path)).selectExpr("inline(rows)").collect()
    assert [row.prediction[0] for row in rows] == list(sent.prediction)
    assert rows[0].reasons[0].name == sent.reasons[0].reasons[0].name
