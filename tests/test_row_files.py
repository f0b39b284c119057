"""Rows files as people save them give the clean file's answers, or a message with the cause."""

import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.support.binary import CENSUS, answers, refusal, run


def clean(table, **options):
    return table.to_csv(index=False, **options)


FORMS = {
    "byte-order mark": lambda t: clean(t).encode("utf-8-sig"),
    "utf-16": lambda t: clean(t, sep="\t").encode("utf-16"),
    "utf-32": lambda t: clean(t).encode("utf-32"),
    "empty rows": lambda t: clean(t).replace("\n", "\n" + "," * 13 + "\n"),
    "json array": lambda t: t.to_json(orient="records"),
    "indented json array": lambda t: t.to_json(orient="records", indent=2),
    "crlf": lambda t: clean(t, lineterminator="\r\n"),
    "cr": lambda t: clean(t, lineterminator="\r"),
    "no last line end": lambda t: clean(t).rstrip(),
    "gzip": lambda t: gzip.compress(clean(t).encode()),
    "decimal commas": lambda t: clean(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: clean(t, decimal=","),
    "semicolons and points": lambda t: clean(t, sep=";"),
    "quotes": lambda t: clean(t, quoting=csv.QUOTE_ALL),
    "line ends in quotes": lambda t: clean(t.assign(note='one\n\n"two",')),
    "spaces": lambda t: clean(t).replace(",", " , "),
    "other case": lambda t: clean(t.rename(columns=lambda name: name.replace("_", " ").title())),
    "other order, with an index": lambda t: t[t.columns[::-1]].to_csv(),
    "empty lines": lambda t: clean(t).replace("\n", "\n\n"),
    "title": lambda t: "Applicants, March\n\n" + clean(t),
    "no header": lambda t: clean(t, header=False),
    **{
        f"{word} for missing": lambda t, word=word: clean(t, na_rep=word)
        for word in ("NA", "?", "null")
    },
    "json lines": lambda t: t.to_json(orient="records", lines=True),
}


def predict(contents, *options, model=CENSUS):
    return run(
        "predict",
        model,
        "-",
        "--format",
        "csv",
        *options,
        stdin=contents.encode() if isinstance(contents, str) else contents,
    )


@pytest.fixture(scope="module")
def many(people):
    """Enough rows to cross the reader's chunks and the batches."""
    table = people.sample(12_000, replace=True, random_state=0)
    return table, predict(clean(table)).stdout


@pytest.mark.parametrize("form", FORMS)
def test_form(form, many):
    table, expected = many
    result = predict(FORMS[form](table))
    assert result.returncode == 0, result.stderr
    assert expected.count("\n") == len(table) + 1
    assert result.stdout == expected


def test_several_files_each_have_their_own_layout(people, tmp_path):
    (tmp_path / "a").write_text(FORMS["decimal commas"](people[:100]))
    (tmp_path / "b").write_text("")
    (tmp_path / "c").write_text(FORMS["json lines"](people[100:]))
    files = [tmp_path / name for name in "abc"]
    assert answers("predict", CENSUS, *files) == answers(
        "predict", CENSUS, "-", stdin=clean(people).encode()
    )


def test_a_label_without_a_header_needs_the_columns_named(people):
    rows = clean(people.assign(label=1), header=False)
    assert "with --columns" in predict(rows).stderr
    assert predict(rows, "--columns", "...,-").stdout == predict(clean(people)).stdout


@pytest.mark.parametrize("mark", ",.")
def test_a_mark_that_could_group_thousands_is_not_guessed_at(people, mark):
    table = people.head(3).round().convert_dtypes()
    rows = clean(table.assign(fnlwgt=f"1{mark}234"), sep=";")
    assert f'"1{mark}234" could be a fraction or thousands; pass --decimal' in predict(rows).stderr
    assert (
        predict(rows, "--decimal", mark).stdout == predict(clean(table.assign(fnlwgt=1.234))).stdout
    )


@pytest.mark.parametrize(("mark", "delimiter"), [(",", ";"), (".", ";"), (",", ","), (",", "\t")])
def test_nor_is_one_far_down_the_file(many, mark, delimiter):
    table = many[0].round().convert_dtypes().astype({"fnlwgt": object})
    table.iloc[-1, table.columns.get_loc("fnlwgt")] = f"4{mark}200"
    result = predict(clean(table, sep=delimiter))
    assert result.returncode == 1
    assert "line 12001: " in result.stderr
    assert f'"4{mark}200"' in result.stderr


def test_a_spreadsheets_empty_rows_are_scored_only_if_asked_for(people):
    rows = clean(people.reindex([0, -1, 1]))
    assert "line 3 is an empty row" in predict(rows).stderr
    assert predict(rows).stdout == predict(clean(people[:2])).stdout
    assert len(predict(rows, "--keep-empty-rows", "--keep-going").stdout.splitlines()) == 4


def test_text_that_is_not_utf_8_is_refused_until_its_encoding_is_named(many):
    table, expected = many
    rows = clean(table.assign(note=["plain"] * 11_000 + ["café"] * 1000)).encode("cp1252")
    result = predict(rows)
    assert result.returncode == 1
    assert (
        "line 11002 is not valid UTF-8; name the file's encoding, as in --encoding" in result.stderr
    )
    assert predict(rows, "--encoding", "Windows-1252").stdout == expected


def test_unseen_categories_are_counted_with_their_near_match(people):
    result = predict(clean(people.head(7).assign(sex="female")))
    assert result.returncode == 0
    assert 'column "sex": 7 cells held a category not seen in training' in result.stderr
    assert '"female" (the model has "Female")' in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1," * 8 + "4o" + ",1" * 5, 'line 4: column "age": "4o" is not a number'),
        ("1,2", "line 4: it has 2 cells where 14 are expected"),
        ("1," * 14 + "1", "line 4: it has 15 cells"),
        ('1,"never closed\n1,2', "line 4: a quote is never closed"),
        ('1,"a"b', "line 4: text follows a closing quote"),
    ],
)
def test_a_bad_line_stops_the_run_after_the_rows_before_it(people, line, cause):
    result = predict(clean(people.head(2)) + line)
    assert (result.returncode, result.stdout) == (1, predict(clean(people.head(2))).stdout)
    assert f"standard input: {cause}" in result.stderr


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "a,b")
    return buffer.getvalue()


def test_files_that_cannot_be_read(people):
    for contents, cause in {
        clean(people.drop(columns="race")): 'lacks 1 column that the model needs: "race"',
        clean(people.assign(x=1)).replace(",x\n", ",age\n"): 'column "age" appears twice',
        gzip.compress(clean(people).encode())[:-20]: "gzip data is truncated",
        b"\1\0\0\0": "it is not text",
        gzip.compress(people.to_parquet()): "it is a Parquet file, which is read only by its path",
        zipped("rows.csv"): "it is a zip archive",
        zipped("[Content_Types].xml", "xl/workbook.xml"): "it is an Excel workbook",
        people.to_json(orient="records")[:-1]: "its array is never closed",
        '{"age": 1}': "line 1: it lacks 13 columns",
        people.head(1)
        .assign(age=[[1]])
        .to_json(orient="records", lines=True): "cannot be a list or an object",
    }.items():
        result = predict(contents)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


@pytest.fixture(scope="module")
def unnamed(tmp_path_factory):
    values = np.random.default_rng(0).choice([0, 1, np.nan], (200, 3))
    booster = xgboost.train(
        {}, xgboost.DMatrix(values, np.nan_to_num(values, nan=3) @ [1, 2, 4]), 3
    )
    path = tmp_path_factory.mktemp("unnamed") / "model.json"
    booster.save_model(path)
    return path, booster.inplace_predict(np.array([[1, np.nan, 0], [np.nan] * 3]))


@pytest.mark.parametrize(
    "rows",
    [
        "1,,0\n,,",
        "x,y,z\n1,,0\n,,",
        "0,1,2\n1,,0\n,,",
        "f2,f0,f1\n0,1,\n,,",
        "Title,,\nx,y,z\n1,,0\n,,",
        "1 qid:3 2:0 0:1 # note\n0",
    ],
)
def test_a_model_without_names_matches_by_position(unnamed, rows):
    model, expected = unnamed
    ours = answers("predict", model, "-", "--keep-empty-rows", stdin=rows.encode())
    np.testing.assert_allclose([row["margin"][0] for row in ours], expected, rtol=1e-6)


def small_model(path, table):
    xgboost.train(
        {}, xgboost.DMatrix(table, np.arange(len(table)), enable_categorical=True), 2
    ).save_model(path)
    return path


def test_one_column_leaves_doubts_that_are_not_passed_over(tmp_path):
    model = small_model(tmp_path / "model.json", np.arange(9.0)[:, None])
    assert "a fraction or two cells" in predict("id,v\n0,5\n", model=model).stderr
    assert predict("v\n0,5\n", model=model).stdout == predict("0.5", model=model).stdout
    assert "line 3 is an empty row" in predict("v\n1\n\n3\n", model=model).stderr
    assert "pass --header" in predict("0\n5.5\n", model=model).stderr


def test_a_row_is_not_mistaken_for_a_header_of_numbers(tmp_path):
    model = small_model(tmp_path / "model.json", pd.DataFrame(np.eye(3)))
    assert len(answers("predict", model, "-", stdin=b"4,5,6\n1,2,0\n1,2,3\n")) == 3


@pytest.mark.parametrize("labels", [[2019, 2020, 2021], [30, 10, 20], ["a", 1, 2.5]])
def test_a_header_of_numbers_matches_by_name(tmp_path, labels):
    table = pd.DataFrame(np.eye(3), columns=labels)
    model = small_model(tmp_path / "model.json", table)
    ours = answers("predict", model, "-", stdin=clean(table.iloc[:, ::-1]).encode())
    theirs = xgboost.Booster(model_file=model).inplace_predict(table)
    np.testing.assert_allclose([row["margin"][0] for row in ours], theirs, rtol=1e-6)


def test_json_tells_an_empty_category_from_a_missing_one(tmp_path):
    table = pd.DataFrame({"k": pd.Categorical([""] * 9 + ["a"] * 9 + [None] * 9)})
    model = small_model(tmp_path / "model.json", table)
    ours = answers(
        "predict", model, "-", stdin=table.to_json(orient="records", lines=True).encode()
    )
    theirs = xgboost.Booster(model_file=model).inplace_predict(table)
    np.testing.assert_allclose([row["margin"][0] for row in ours], theirs, rtol=1e-6)


def test_rows_that_do_not_fit_a_model_without_names(unnamed):
    for rows, cause in {
        b"1,2\n": "have 2 cells and the model takes 3",
        b"1,2o,3\n": 'line 1: column "f1": "2o" is not a number',
        b"1 1:1 3:1\n": "line 1: index 3 is outside the model's 3 columns, which count from 0",
        b",0,1\n0,2,3\n": "the header of pandas with an index",
        b"1%,2%,3%\n4,5,6\n": 'line 1: column "f0": "1%" is not a number',
        b"[[1, 2, 3]]": "each row must be a JSON object",
        b"2019,2020,2021\n1,0,1\n": "a row, or a header of numbers",
        b"30,10,20\n0.5,1.5,2.5\n": "a row, or a header of numbers",
        b"1 1:1 1:2\n": "index 1 appears twice",
    }.items():
        assert cause in refusal("predict", unnamed[0], "-", stdin=rows)


def test_quoted_cells_between_spaces(people):
    spaced = predict(clean(people, sep=" ", quoting=csv.QUOTE_ALL), "--delimiter", "space")
    assert (spaced.returncode, spaced.stdout) == (0, predict(clean(people)).stdout)


def test_a_time_at_the_end_of_a_line_does_not_make_it_libsvm(tmp_path):
    matrix = np.random.default_rng(0).random((50, 12))
    xgboost.train({}, xgboost.DMatrix(matrix, matrix[:, 9]), 2).save_model(tmp_path / "model.json")
    assert predict("39,40,2024-03-01 09:30\n", model=tmp_path / "model.json").returncode == 1
