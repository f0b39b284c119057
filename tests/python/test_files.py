"""Paths in place of rows, and results as Arrow tables."""

import asyncio
import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import understory
from tests.python.loans import TEXTS, as_categories, lgb, make_loans, xgb
from tests.support.binary import CENSUS, answers
from tests.support.columnar import SAVERS
from understory import engine
from understory.inputs import runs

TEXT_SAVERS = {
    "csv": lambda table, path: table.to_csv(path),
    "excel": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "gzip": lambda table, path: path.write_bytes(gzip.compress(table.to_csv(na_rep="?").encode())),
    "json": lambda table, path: table.to_json(path, orient="records"),
    "lines": lambda table, path: table.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("cells", [runs.CELLS_IN_MEMORY, 500])
@pytest.mark.parametrize("saver", [*TEXT_SAVERS, *SAVERS])
def test_any_file_is_rows_or_a_background(saver, cells, client, people, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "CELLS_IN_MEMORY", cells)
    table = people[:90].assign(base=np.arange(90.0))
    (TEXT_SAVERS | SAVERS)[saver](table, path := tmp_path / "rows")
    expected = client.explain("census", table, background=table[:90], base_margins="base")
    served = client.explain("census", path, background=path, base_margins="base")
    np.testing.assert_allclose(served.contributions, expected.contributions, 0, 1e-5)
    np.testing.assert_allclose(served.margin, expected.margin, 0, 1e-5)


def test_patterns_lists_and_what_a_file_leaves_in_doubt(client, people, tmp_path):
    table = people[client.explain("census", people[:1]).names]
    expected = client.predict("census", table).margin
    table[:100].to_csv(tmp_path / "a.csv")
    table[100:].to_parquet(tmp_path / "b.parquet")
    for rows in (tmp_path, str(tmp_path / "?.*"), [tmp_path / "a.csv", tmp_path / "b.parquet"]):
        np.testing.assert_allclose(client.predict("census", rows).margin, expected, 0, 1e-5)

    table.assign(name="Zoë").to_csv(
        path := tmp_path / "old", header=False, index=False, encoding="cp1252"
    )
    with pytest.raises(understory.InvalidArgumentError, match="encoding"):
        client.predict("census", path)
    rows = understory.Files(path, encoding="cp1252", columns=["...", "-"])
    np.testing.assert_allclose(client.predict("census", rows).margin, expected, 0, 1e-5)
    table.to_csv(path, header=False, index=False)
    with pytest.warns(UserWarning, match="it has no header"):
        client.predict("census", path)


@pytest.mark.parametrize("cells", [runs.CELLS_IN_MEMORY, 50])
def test_libsvm(cells, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "CELLS_IN_MEMORY", cells)
    path = tmp_path / "rows.libsvm"
    path.write_text("".join(f"0 {i % 3}:{i % 5} {3 + i % 9}:1\n" for i in range(100)))
    expected = [row["margin"][0] for row in answers("predict", CENSUS, path)]
    np.testing.assert_allclose(understory.load(CENSUS).predict(path).margin, expected, 0, 1e-5)


def test_a_column_that_a_later_file_lacks_is_not_taken_as_missing(client, people, tmp_path):
    people.to_parquet(tmp_path / "a.parquet")
    people.drop(columns="workclass").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(understory.InvalidArgumentError, match=r'b\.parquet: column "workclass"'):
        client.predict("census", tmp_path)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_export_reads_files_however_they_are_named(suffix, tmp_path):
    """The categories' dtypes must survive, since only they say which columns LightGBM coded."""
    table, risk = make_loans()
    table = as_categories(table, TEXTS).assign(unused=pd.Categorical(["one"] * len(table)))
    model = lgb("Regressor").fit(table, risk)
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path, rows in zip(paths, (table[:300], table[300:]), strict=True):
        getattr(rows, f"to_{suffix}")(path)
    expected = understory.load(model, background=table).explain(table[:20]).contributions
    for rows in (tmp_path, str(tmp_path / f"*.{suffix}"), paths, understory.Files(paths)):
        loaded = understory.load(model, background={"all": rows})
        np.testing.assert_allclose(loaded.explain(table[:20]).contributions, expected, 0, 1e-6)
        assert understory.verify(model, rows, loaded)


def test_the_client_alone_does_the_job_but_reads_no_text(service, people, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "is_installed", lambda: False)
    people.to_parquet(tmp_path / "rows.parquet")
    people.to_csv(tmp_path / "rows.csv")
    reports = []

    async def score(rows):
        async with understory.AsyncClient(service.address) as client:
            out, progress = tmp_path / "out.parquet", lambda *counts: reports.append(counts)
            return await client.score_files("census", rows, out, progress=progress)

    scored = asyncio.run(score(tmp_path / "rows.parquet"))
    assert scored.scored == pq.read_metadata(scored.path).num_rows == 300
    assert (reports[-1], scored.counts["race"]) == ((300, 300), (people["race"].isna().sum(), 0))
    with pytest.raises(understory.InvalidArgumentError, match="only understory-engine reads text"):
        asyncio.run(score(tmp_path / "rows.csv"))


def test_the_wide_table_says_what_the_messages_do(client, credit):
    _, table = credit
    table = pd.concat([table] * 30, ignore_index=True).rename(lambda i: f"loan {i}")
    why = client.reasons("credit", table, count=2, grouping="money", exclude=["late"])
    wide = why.to_pandas(wide=True)
    assert wide.index.equals(table.index)
    assert wide.reset_index(drop=True).equals(why.to_arrow().to_pandas())
    np.testing.assert_array_equal(wide["score"], why.score)
    assert (wide["withheld"] == "late").any()
    for row in range(0, len(table), 97):
        line, message = wide.iloc[row].fillna(""), why.reasons[row]
        assert (line["outcome"], line["withheld"]) == (message.outcome, "".join(message.withheld))
        for rank, reason in enumerate(message.reasons, 1):
            assert line[f"reason{rank}:name"] == reason.name
            assert line[f"reason{rank}:contribution"] == np.float32(reason.contribution)
            if reason.name == "money":
                cells = (
                    str(table[name].iloc[row]).removesuffix(".0") for name in ("debt", "income")
                )
                assert line[f"reason{rank}:values"] == "debt={}, income={}".format(*cells).replace(
                    "nan", "(missing)"
                )


def test_every_result_has_an_arrow_table(client, grades):
    _, matrix = grades
    why = client.explain("grades", matrix)
    table = why.to_arrow()
    np.testing.assert_array_equal(table["contribution:f1[2]"], why.contributions[:, 1, 2])
    np.testing.assert_array_equal(table["prediction[1]"], why.prediction[:, 1])
    assert table.schema.metadata[b"understory.model_sha256"].decode() == why.model.sha256
    assert client.explain("grades", matrix[:0]).to_arrow().schema == table.schema
    summary = client.summarize("grades", matrix)
    assert summary.to_arrow()["name"].to_pylist() == summary.names
    features = client.transform("grades", matrix)
    assert features.to_arrow().to_pandas().equals(features.to_pandas())


def test_a_job_takes_base_margins_from_a_column(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "base", "b"])
    model = xgb("Regressor").fit(table[["a", "b"]].to_numpy(), table["a"])
    expected = model.predict(table[["a", "b"]].to_numpy(), base_margin=table["base"])
    table.to_parquet(tmp_path / "rows.parquet")
    table.to_csv(tmp_path / "rows.csv", index=False)
    for name in ("rows.parquet", "rows.csv"):
        out = tmp_path / "out.parquet"
        understory.load(model).score_files(tmp_path / name, out, base_margins="base")
        np.testing.assert_allclose(pd.read_parquet(out)["margin"], expected, 0, 1e-5)
