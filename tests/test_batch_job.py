"""--keep and --out, and score_files, which is the same job from Python and passes these too."""

import csv
import json
import os
import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import understory
from tests.support.binary import BINARIES, CENSUS, answers, eventually, output, refusal, run, serve
from tests.support.columnar import SAVERS, columns_to_keep, damage_row_group
from understory.jobs import files

SUFFIXES = ["parquet", "csv", "jsonl"]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """The demo as fraud:3, with points, wording, a group, and rules that flag and reject."""
    folder = tmp_path_factory.mktemp("models") / "fraud/3"
    shutil.copytree(CENSUS, folder)
    serving = json.loads((folder / "serving.json").read_text())
    serving |= {
        "rules": {
            "age": {"out_of_range": "POLICY_FLAG", "max": 80},
            "hours_per_week": {"out_of_range": "POLICY_REJECT", "max": 85},
        },
        "output": {"points": {"base_score": 600, "base_odds": 50, "points_to_double": 20}},
        "reasons": {"wording": {"age": {"code": "007", "text": "=Age, in years"}}},
        "groupings": {"life": {"groups": [{"name": "who", "columns": ["race", "age", "sex"]}]}},
    }
    (folder / "serving.json").write_text(json.dumps(serving))
    return folder


@pytest.fixture(scope="module")
def server(bundle):
    with serve(bundle.parents[1]) as running:
        yield running


class FailedError(Exception):
    pass


def by_command(model, where, rows, out, keep=(), answer="reasons", **options):
    """Takes Python's options, and returns the counts of rows scored, flagged and rejected."""
    flags = [*["--reasons"] * (answer == "reasons"), *(f"--keep={name}" for name in keep)]
    for name, value in options.items():
        flag = "--" + name.replace("count", "top").replace("_", "-")
        flags.append(flag if value is True else f"{flag}={value}")
    verb = "predict" if answer == "predict" else "explain"
    paths = rows if isinstance(rows, list) else [rows]
    result = run(verb, model, *paths, "--out", out, *flags, *where)
    if result.returncode != 0:
        raise FailedError(result.stderr)
    assert result.stdout == ""
    said = re.search(r"(\d+) rows? scored, (\d+) flagged, (\d+) rejected\n$", result.stderr)
    return tuple(map(int, said.groups()))


def by_python(score_files, *arguments, **options):
    try:
        scored = score_files(*arguments, **options)
    except understory.InvalidArgumentError as error:
        raise FailedError(str(error)) from None
    return scored.scored, scored.flagged, scored.rejected


@pytest.fixture(params=["command", "command and server", "load", "client"])
def job(request, bundle, server, monkeypatch):
    monkeypatch.setattr(files, "RUN_CELLS", 1500)
    with understory.Client(server.address) as client:
        yield {
            "command": lambda *a, **k: by_command(bundle, [], *a, **k),
            "command and server": lambda *a, **k: by_command(
                "fraud", ["--server", server.address], *a, **k
            ),
            "load": lambda *a, **k: by_python(understory.load(bundle).score_files, *a, **k),
            "client": lambda *a, **k: by_python(client.score_files, "fraud", *a, **k),
        }[request.param]


@pytest.fixture
def good(people):
    return people.assign(hours_per_week=people["hours_per_week"].clip(upper=85))


def read_lines(path):
    return [json.loads(line, parse_float=Decimal) for line in path.read_text().split("\n")[:-1]]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_each_row_gets_a_line_that_says_what_became_of_it(job, people, bundle, tmp_path):
    people.assign(id=np.arange(300)).to_parquet(tmp_path / "rows.parquet", row_group_size=130)
    options = {"count": 3, "min_size": 0.6, "keep_going": True, "reproducible": True}
    counts = job(tmp_path / "rows.parquet", tmp_path / "out.parquet", keep=["id"], **options)
    rejected = people["hours_per_week"] > 85
    flagged = (people["age"] > 80) & ~rejected
    assert counts == (300 - rejected.sum(), flagged.sum(), rejected.sum())

    table = pd.read_parquet(tmp_path / "out.parquet")
    assert list(table["id"]) == list(range(300))
    assert table["problems"][flagged].eq("age: out_of_range").all()
    assert table["problems"][rejected].str.startswith("hours_per_week: ").all()
    assert table["problems"][~flagged & ~rejected].isna().all()
    assert table.loc[rejected, "predicted_class":"withheld"].isna().all(axis=None)
    assert table["reason1:name"][~rejected].isna().any(), "no row is without reasons"

    model = understory.load(bundle)
    why = model.explain(people[~rejected])
    np.testing.assert_allclose(table["score"][~rejected], why.score, 1e-6)
    assert list(table["predicted_class"][~rejected]) == list(why.predicted_class)
    toward = why.contributions * np.where(why.class_index == 1, 1, -1)[:, None]
    strongest = np.sort(np.where(toward >= 0.6, -toward, np.nan))[:, :3]
    sizes = table.filter(like=":contribution")[~rejected]
    np.testing.assert_allclose(sizes, -strongest, 0, 1e-5)
    for row, name in table["reason1:name"].dropna().items():
        assert name == why.names[toward[(~rejected)[:row].sum()].argmax()]
        cell = "(missing)" if pd.isna(people[name][row]) else str(people[name][row])
        assert table["reason1:values"][row] == cell.removesuffix(".0")
        assert pd.isna(table["reason1:code"][row]) == (name != "age")
    identity = table[["model_name", "model_version", "model_sha256"]].drop_duplicates()
    assert identity.to_numpy().tolist() == [["fraud", 3, model.get_model().id.sha256]]


QUESTIONS = [
    {"answer": "predict"},
    {"answer": "explain", "unit": "points"},
    {"count": 2, "grouping": "life"},
]


@pytest.mark.parametrize("question", QUESTIONS, ids=str)
def test_python_writes_what_the_command_does(question, people, bundle, tmp_path):
    people.assign(id=np.arange(300)).to_parquet(rows := tmp_path / "rows.parquet")
    options = question | {"keep": ["id", "race"], "keep_going": True, "reproducible": True}
    ours, theirs = ({end: tmp_path / f"{who}.{end}" for end in SUFFIXES} for who in "ab")
    for end in SUFFIXES:
        by_command(bundle, [], rows, ours[end], **options)
        understory.load(bundle).score_files(rows, theirs[end], **options)
    table = pq.read_table(ours["parquet"])
    assert table.equals(pq.read_table(theirs["parquet"]), check_metadata=True)
    assert read_lines(ours["jsonl"]) == read_lines(theirs["jsonl"])
    text = pd.read_csv(ours["csv"], dtype={"reason1:code": str, "reason2:code": str})
    pd.testing.assert_frame_equal(text, pd.read_csv(theirs["csv"], dtype=text.dtypes.to_dict()))
    unguarded = text.replace("'=Age, in years", "=Age, in years").astype(table.to_pandas().dtypes)
    pd.testing.assert_frame_equal(unguarded, table.to_pandas())


@pytest.mark.parametrize(
    "flags", [["--interactions=shapley"], ["--interactions=taylor", "--top-pairs=80"]]
)
def test_pairs_have_the_same_columns_everywhere(flags, good, bundle, tmp_path):
    good[:9].to_parquet(rows := tmp_path / "rows.parquet")
    output("explain", bundle, rows, "--reproducible", *flags, "--out", tmp_path / "out.parquet")
    options = {"interactions": flags[0].partition("=")[2], "top_pairs": 80 * (len(flags) - 1)}
    table = understory.load(bundle).explain(rows, reproducible=True, **options).to_arrow()
    assert table.equals(pq.read_table(tmp_path / "out.parquet").select(range(table.num_columns)))


def test_the_gpu_back_end_gives_the_same_table(good, bundle, tmp_path):
    good.to_parquet(rows := tmp_path / "rows.parquet")
    for device in BINARIES:
        flags = [
            "--reasons",
            "--top=2",
            "--device",
            device,
            "--out",
            tmp_path / f"{device}.parquet",
        ]
        output("explain", bundle, rows, *flags, binary=device)
    tables = [pd.read_parquet(tmp_path / f"{device}.parquet") for device in BINARIES]
    pd.testing.assert_frame_equal(*tables, atol=1e-5)


@pytest.mark.parametrize("saver", ["spark", "polars arrow", "stream"])
def test_any_columnar_input(saver, job, good, tmp_path):
    SAVERS[saver](good, tmp_path / "rows")
    job(tmp_path / "rows", tmp_path / "out.parquet", keep=["race", "sex"], answer="predict")
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert table[["race", "sex"]].astype("str").equals(good[["race", "sex"]])
    np.testing.assert_allclose(
        table["margin"], understory.load(CENSUS).predict(good).margin, 0, 1e-5
    )


def with_kept(table, path):
    kept = columns_to_keep(len(table))
    pq.write_table(pa.table({**table.to_dict("series"), **kept}), path, row_group_size=110)
    return pq.read_table(path, columns=list(kept))


def test_kept_columns_keep_their_types(job, good, tmp_path):
    kept = with_kept(good, rows := tmp_path / "rows.parquet")
    for end in SUFFIXES:
        job(rows, tmp_path / f"out.{end}", keep=kept.column_names)
    table = pq.read_table(tmp_path / "out.parquet").select(range(kept.num_columns))
    assert (table.schema, table.to_pylist()) == (kept.schema, kept.to_pylist())

    lines, cells = read_lines(tmp_path / "out.jsonl"), read_csv(tmp_path / "out.csv")
    assert len(lines) == len(cells) == 300
    assert {(lines[1][name], cells[1][name]) for name in kept.column_names} == {(None, "")}
    expected = kept.to_pylist()[4] | {"date": "2024-03-01", "bytes": "ff00"}
    expected["uuid"] = str(expected["uuid"])
    for each in (lines[4], cells[4]):
        assert pd.Timestamp(each["moment"]) == expected["moment"]
    for name in expected.keys() - {"moment"}:
        assert lines[4][name] == expected[name]
        is_text = isinstance(expected[name], str)
        assert (
            cells[4][name] if is_text else json.loads(cells[4][name], parse_float=Decimal)
        ) == expected[name]


def test_kept_text_is_unchanged_but_never_a_formula(job, good, tmp_path):
    texts = ["007", "1234567890123456789", "1.50", " NA ", 'a,"b"\nc', "-5", "=1+1", "\x1b[2J"]
    good[:8].assign(id=texts).to_csv(rows := tmp_path / "rows.csv", index=False, sep=";")
    for end in SUFFIXES:
        job(rows, tmp_path / f"out.{end}", keep=["id"])
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == texts
    assert [line["id"] for line in read_lines(tmp_path / "out.jsonl")] == texts
    in_csv = [line["id"] for line in read_csv(tmp_path / "out.csv")]
    assert in_csv == [*texts[:6], "'=1+1", "\\u001b[2J"]


def test_kept_json_stays_json(job, good, tmp_path):
    cells = [2**64 + 1, "007", None, True, 1.5, {"a": [1, {}], "b": "}"}, [], ""]
    records = json.loads(good[:8].to_json(orient="records"))
    records = [{"id": cell} | record for cell, record in zip(cells, records, strict=True)]
    (tmp_path / "rows.json").write_text(json.dumps(records, indent=2))
    job(tmp_path / "rows.json", tmp_path / "out.jsonl", keep=["id"])
    assert [line["id"] for line in read_lines(tmp_path / "out.jsonl")] == cells


@pytest.mark.filterwarnings("ignore:the answers have a column")
def test_a_kept_column_makes_way_for_an_answer_of_its_name(job, good, tmp_path):
    good.assign(score=7).to_parquet(rows := tmp_path / "rows.parquet")
    for end, read in (("csv", read_csv), ("jsonl", read_lines)):
        job(rows, tmp_path / f"out.{end}", keep=["score"])
        first = read(tmp_path / f"out.{end}")[0]
        assert int(first["input:score"]) == 7 < float(first["score"])


def test_a_kept_column_may_change_type_only_if_nothing_is_lost(job, good, tmp_path):
    paths = [tmp_path / f"{i}.parquet" for i in range(4)]
    for path, cell in zip(paths, [1, 2.0, None, "007"], strict=True):
        good[:1].assign(id=cell).to_parquet(path)
    job(paths[:3], tmp_path / "out.parquet", keep=["id"])
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == [1, 2, None]
    with pytest.raises(FailedError, match='kept column "id" is int64 in the first file'):
        job(paths, tmp_path / "out.parquet", keep=["id"])


@pytest.mark.parametrize("source", ["parquet", "csv"])
def test_no_rows_give_the_same_columns(source, job, good, tmp_path):
    for name, rows in (("some", good), ("none", good[:0])):
        getattr(rows, f"to_{source}")(tmp_path / name, index=False)
        job(tmp_path / name, tmp_path / f"{name}.parquet", keep=["age"])
    assert pq.read_metadata(tmp_path / "none.parquet").num_rows == 0
    assert pq.read_schema(tmp_path / "none.parquet") == pq.read_schema(tmp_path / "some.parquet")


@pytest.mark.parametrize("end", SUFFIXES)
def test_a_failure_leaves_the_old_output_and_nothing_else(end, job, people, good, tmp_path):
    (tmp_path / "out").mkdir()
    (out := tmp_path / f"out/scored.{end}").write_text("yesterday's")
    out.chmod(0o640)
    good.to_parquet(tmp_path / "a.parquet")
    good.to_parquet(tmp_path / "b.parquet", row_group_size=100)
    damage_row_group(tmp_path / "b.parquet", 2, "age")
    good.assign(hours_per_week=np.where(good.index == 250, 99, 40)).to_parquet(
        tmp_path / "c.parquet"
    )
    for second, words in (
        ("b", "b.parquet: row group 3 of 3 is damaged"),
        ("c", r"c.parquet: row 251, |row 251 of \S*c.parquet"),
    ):
        with pytest.raises(FailedError, match=words):
            job([tmp_path / "a.parquet", tmp_path / f"{second}.parquet"], out)
    with pytest.raises(FailedError, match='"typo"'):
        job(tmp_path / "a.parquet", out, keep=["typo"])
    assert (list(out.parent.iterdir()), out.read_text()) == ([out], "yesterday's")
    job(tmp_path / "a.parquet", out)
    assert (list(out.parent.iterdir()), out.stat().st_mode & 0o777) == ([out], 0o640)
    assert out.stat().st_size > 1000


def test_the_output_never_replaces_an_input(job, good, tmp_path):
    (tmp_path / "day").mkdir()
    good.to_parquet(rows := tmp_path / "rows.parquet")
    good.to_parquet(other := tmp_path / "other.parquet")
    (tmp_path / "day/link.parquet").symlink_to(rows)
    os.link(rows, tmp_path / "hard.parquet")
    before = rows.read_bytes()
    for source, out, options in [
        (rows, rows, {}),
        (rows, tmp_path / "day/link.parquet", {}),
        (rows, tmp_path / "hard.parquet", {}),
        (tmp_path / "day", rows, {}),
        (tmp_path / "day", tmp_path / "day/scored.parquet", {}),
        (other, rows, {"background": rows}),
    ]:
        with pytest.raises(FailedError, match="out would"):
            job(source, out, **options)
    assert rows.read_bytes() == before
    with pytest.raises(FailedError, match=r"must end in \.parquet"):
        job(rows, tmp_path / "out.xlsx")


def test_a_killed_command_or_a_full_disk_leaves_nothing(good, bundle, tmp_path):
    command = [BINARIES["cpu"], "predict", bundle, "-", "--out", tmp_path / "out.csv"]
    rows = pd.concat([good] * 100).to_csv(index=False).encode()
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(rows)
        process.stdin.flush()
        opened = Path(f"/proc/{process.pid}/fd").iterdir()
        [draft] = (each for each in opened if str(tmp_path) in os.path.realpath(each))
        eventually(lambda: draft.stat().st_size > 0)
        process.kill()
    assert list(tmp_path.iterdir()) == []

    command[-1] = tmp_path / "out.parquet"
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 4; exec "$@"', "limited", *command]
    result = subprocess.run(limited, input=rows, capture_output=True, check=False)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert b"out.parquet: it cannot be written: File too large" in result.stderr


@pytest.mark.parametrize("source", ["parquet", "csv"])
def test_kept_columns_follow_a_sample_and_many_batches(source, good, tmp_path):
    many = pd.concat([good] * 100).assign(id=np.arange(1, 30_001))
    getattr(many, f"to_{source}")(rows := tmp_path / "rows", index=False)
    sample = answers("predict", CENSUS, rows, "--keep=id", "--sample=40")
    assert [int(line["id"]) for line in sample] == [line["row"] for line in sample] != []
    output("explain", CENSUS, rows, "--reasons", "--keep=id", "--out", tmp_path / "out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert list(table["id"].astype(int)) == list(many["id"])
    assert (
        list(table["reason2:values"].fillna(""))
        == list(table["reason2:values"].fillna("")[:300]) * 100
    )


def test_reasons_that_first_appear_late_are_written_too(good, bundle, tmp_path):
    pd.concat([good.iloc[[0] * 12_000], *[good] * 40]).to_parquet(rows := tmp_path / "rows")
    for end in ("parquet", "csv"):
        by_command(bundle, [], rows, tmp_path / f"out.{end}", reproducible=True)
    names = pd.read_parquet(tmp_path / "out.parquet").filter(regex="outcome|:name")
    assert names.equals(pd.read_csv(tmp_path / "out.csv", usecols=names.columns))
    assert names["reason1:name"].nunique() > 1


def test_people_see_kept_columns_too(good, tmp_path):
    good[:2].assign(id=["A7", "B8"]).to_csv(rows := tmp_path / "rows.csv", index=False)
    assert "Row 2 (id=B8): " in output("explain", CENSUS, rows, "--keep=id")
    assert output("predict", CENSUS, rows, "--keep=id").endswith(" (id=B8)\n")
    good[:2].assign(id=["A7", "B8"])[
        [*understory.load(CENSUS).explain(good[:1]).names, "id"]
    ].to_csv(rows, index=False, header=False)
    assert "list the file's columns with --columns" in refusal("predict", CENSUS, rows, "--keep=id")
    assert answers("predict", CENSUS, rows, "--keep=id", "--columns=...,id")[1]["id"] == "B8"
