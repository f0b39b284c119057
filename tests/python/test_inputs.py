"""Every kind of table gives the model's own answers, and bad ones say what is wrong."""

import ctypes
import datetime
import decimal
import sys

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import understory
from tests.python.loans import NUMBERS, TEXTS, cat, lgb, make_loans, xgb
from understory.inputs import batches, devices, tables
from understory.inputs.columns import cells_of


def plain(table):
    return table.astype({"city": "str", "job": "str", "branch": "int64"})


def in_chunks(table):
    """Chunks that start inside their buffers, and whose dictionaries differ."""
    parts = [pa.table(table.iloc[::-1]).take(np.arange(len(table))[::-1]).slice(0, 77)]
    other = table.assign(job=table["job"].cat.reorder_categories(["nurse", "clerk", "driver"]))
    return pa.concat_tables([parts[0].select(list(table)), pa.table(other).slice(77)])


TABLES = {
    "categorical": lambda t: t,
    "categories in another order": lambda t: t.assign(
        branch=t["branch"].cat.reorder_categories([300, 2, 40, 7])
    ),
    "str": plain,
    "objects": lambda t: t.astype(object),
    "objects with None": lambda t: t.astype(object).where(t.notna(), None),
    "nullable": lambda t: plain(t).convert_dtypes().astype(dict.fromkeys(TEXTS, "string[python]")),
    "Arrow-backed": lambda t: plain(t).convert_dtypes(dtype_backend="pyarrow"),
    "reordered with extras": lambda t: t.iloc[:, ::-1].assign(junk=[[1]] * len(t)),
    "Polars": lambda t: pl.from_pandas(plain(t)),
    "Polars categorical": lambda t: pl.from_pandas(plain(t)).cast({"city": pl.Categorical}),
    "Polars lazy": lambda t: pl.from_pandas(plain(t).convert_dtypes()).lazy(),
    "Arrow": lambda t: pa.table(plain(t)),
    "Arrow batch": lambda t: pa.RecordBatch.from_pandas(t),
    "Arrow chunks": in_chunks,
    "dicts": lambda t: t.to_dict("records"),
    "dict of lists": lambda t: t.to_dict("list"),
    "lists": lambda t: t.to_numpy().tolist(),
    "object array": lambda t: t.to_numpy(),
    "text array": lambda t: np.where(t.isna(), "", t.to_numpy()).astype(str),
    "structured array": lambda t: plain(t).to_records(index=False),
}


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("request_bytes", [batches.USUAL_BYTES, 3000])
def test_tables(client, credit, form, request_bytes, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", request_bytes)
    model, table = credit
    served = client.predict("credit", TABLES[form](table))
    np.testing.assert_allclose(served.probabilities, model.predict_proba(table), atol=1e-6)
    assert served.counts["city"] == (table["city"].isna().sum(), 0)


def test_parquet_is_streamed_and_keeps_its_index(client, credit, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "PARQUET_ROWS", 70)
    model, table = credit
    table = table.set_axis([f"loan {i}" for i in range(len(table))])
    table.assign(base=2.0).to_parquet(tmp_path / "rows.parquet", row_group_size=250)
    served = client.predict("credit", tmp_path / "rows.parquet", base_margins="base").to_pandas()
    expected = model.predict(table, output_margin=True, base_margin=np.full(len(table), 2.0))
    np.testing.assert_allclose(served["margin"], expected, atol=1e-5)
    assert served.index.equals(table.index)


def test_one_dict_and_no_rows(client, credit):
    model, table = credit
    one = client.predict("credit", table.iloc[3].to_dict())
    assert one.prediction == pytest.approx(model.predict_proba(table[3:4])[:, 1], abs=1e-6)
    assert client.explain("credit", table[:0]).to_pandas().shape == (0, 8)
    assert len(client.predict("credit", [])) == 0


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


STRIDES = {
    "C": lambda a: a,
    "Fortran": np.asfortranarray,
    "backwards": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[::2, ::3],
}


@pytest.mark.parametrize(
    "dtype", [*"?bBhHiIlLefdg", ">f4", ">i2", ">f8", "O", "U8", "S8", np.dtypes.StringDType()]
)
def test_numpy_dtypes_and_strides(client, grades, dtype):
    model, matrix = grades
    numbers = np.nan_to_num(matrix) % (2 if dtype == "?" else 100) // 1
    for arrange in STRIDES.values():
        served = client.predict("grades", arrange(numbers.astype(int).astype(dtype)))
        np.testing.assert_allclose(served.prediction, model.predict_proba(numbers), atol=1e-6)


@pytest.mark.parametrize(
    ("convert", "missing"),
    [
        (lambda a: np.nan_to_num(a, nan=-999), -999),
        (lambda a: np.nan_to_num(a, nan=-0.1).astype(np.float32), np.float64(-0.1)),
        (lambda a: pd.DataFrame(a).astype(object).fillna("?"), "?"),
        (lambda a: pd.DataFrame(a).fillna({1: -1, 3: -2}), [-1, -2]),
        (lambda a: np.ma.array(np.nan_to_num(a, nan=5), mask=np.isnan(a)), None),
        (lambda a: OnlyDlpack(np.asfortranarray(a)), None),
    ],
)
def test_ways_to_say_missing(client, grades, convert, missing):
    model, matrix = grades
    served = client.predict("grades", convert(matrix), missing=missing)
    np.testing.assert_allclose(served.prediction, model.predict_proba(matrix), atol=1e-6)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix"])
@pytest.mark.parametrize("make", [xgb, lgb])
def test_an_absent_sparse_cell_means_what_the_library_means(service, make, form, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", 3000)
    matrix = scipy.sparse.random_array((400, 30), density=0.3, rng=0, format="csr")
    matrix.data -= 0.5
    model = make("Regressor").fit(matrix, matrix[:, :5].sum(axis=1))
    name = service.publish(model, background=matrix)
    service.check(model, name, matrix, getattr(scipy.sparse, form)(matrix))


def test_repeated_sparse_entries_add_up_without_changing_the_callers(client, grades):
    model, _ = grades
    matrix = scipy.sparse.csr_matrix(([9000.0, 20, 25], [2, 0, 0], [0, 3]), shape=(1, 4))
    expected = model.predict_proba([[45, np.nan, 9000, np.nan]])
    np.testing.assert_allclose(client.predict("grades", matrix).prediction, expected, atol=1e-6)
    assert matrix.nnz == 3


class FakeDriver:
    """The CUDA driver's calls, over host memory."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        def call(*arguments):
            self.calls.append(name)
            if name == "cuMemcpyDtoH_v2":
                ctypes.memmove(*(argument.value for argument in arguments))
            return 0

        return call


@pytest.mark.parametrize("arrange", STRIDES.values(), ids=STRIDES)
def test_cuda_array_interface_with_a_stand_in_driver(client, grades, arrange, monkeypatch):
    model, matrix = grades
    driver, array = FakeDriver(), arrange(matrix.copy())
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: driver)
    on_device = type("DeviceArray", (), {"__cuda_array_interface__": array.__array_interface__})
    served = client.predict("grades", on_device())
    np.testing.assert_allclose(served.prediction, model.predict_proba(matrix), atol=1e-6)
    assert driver.calls.index("cuCtxSynchronize") < driver.calls.index("cuMemcpyDtoH_v2")
    assert driver.calls[-2:] == ["cuCtxPopCurrent_v2", "cuDevicePrimaryCtxRelease_v2"]


@pytest.mark.parametrize(
    "convert",
    [list, np.float32, pd.Series, pl.Series, pa.array, OnlyDlpack, lambda a: pa.table({"a": a})],
)
def test_base_margins_of_any_library(client, credit, convert):
    model, table = credit
    base = np.linspace(-2, 2, len(table))
    expected = model.predict(table, output_margin=True, base_margin=base)
    served = client.predict("credit", table, base_margins=convert(base))
    np.testing.assert_allclose(served.margin, expected, atol=1e-5)


def test_base_margins_are_added_as_in_catboost_and_lightgbm(service):
    table, risk = make_loans()
    rows, base = table[NUMBERS], np.linspace(-2, 2, len(table))
    first, second = (make("Regressor").fit(rows, risk + 50) for make in (cat, lgb))
    for model, expected in [
        (first, first.predict(catboost.Pool(rows, baseline=base))),
        (second, second.predict(rows) + base),
    ]:
        served = service.client.explain(service.publish(model), rows, base_margins=base)
        np.testing.assert_allclose(served.margin, expected, atol=1e-4)
        np.testing.assert_allclose(
            served.baseline + served.contributions.sum(1), expected, atol=1e-3
        )


def test_base_margins_of_several_outputs(client, grades):
    model, matrix = grades
    base = np.random.default_rng(0).normal(size=(len(matrix), 3))
    expected = model.predict(matrix, output_margin=True, base_margin=base)
    for form in (base, base.tolist(), pd.DataFrame(base)):
        served = client.predict("grades", matrix, base_margins=form)
        np.testing.assert_allclose(served.margin, expected, atol=1e-5)


NOON = datetime.datetime(2024, 3, 1, 12, 0, 0, 500_000)
ZONED = pd.Timestamp(NOON, tz="UTC").tz_convert("Asia/Tokyo")


@pytest.mark.parametrize("library", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (NOON, 1709294400.5),
        (ZONED.to_pydatetime(), 1709294400.5),
        (NOON.date(), 1709251200),
        (decimal.Decimal("1234.567"), 1234.567),
    ],
)
def test_dates_and_decimals(library, cell, expected):
    np.testing.assert_array_equal(cells_of(library([cell, None])).to_numpy(), [expected, np.nan])


@pytest.mark.parametrize("library", [list, lambda c: pd.array(c, "Int64"), pl.Series, pa.array])
def test_large_integers_beside_gaps_stay_exact(library):
    cells = cells_of(library([2**60 + 1, None]))
    assert (cells.values[0].item(), cells.present.tolist()) == (2**60 + 1, [True, False])


def test_long_texts_make_shorter_requests():
    texts = ["x"] * 5000 + [f"{i:060000}" for i in range(100)]
    table = tables.table_of({"a": texts})
    cut = [batch for _, batch in batches.Batches(table, [batches.ColumnInfo(name="a")]).cut()]
    assert max(batch.ByteSize() for batch in cut) < 1 << 20
    cells = [understory.inputs.cells.read_column(batch.columns[0]).to_numpy() for batch in cut]
    assert np.concatenate(cells).tolist() == texts


@pytest.mark.parametrize("form", ["categorical", "str", "objects", "nullable", "Polars", "dicts"])
def test_no_python_runs_for_each_cell(client, credit, form):
    def lines_run(copies):
        rows = TABLES[form](pd.concat([credit[1]] * copies))
        wanted, events = client.get_model("credit").columns, []

        def trace(*event):
            events.append(None)
            return trace

        sys.settrace(trace)
        try:
            batches.Batches(tables.table_of(rows), wanted).whole()
        finally:
            sys.settrace(None)
        return len(events)

    assert lines_run(1) + 100 > lines_run(10) > 0


BAD_ROWS = {
    'lack columns that are needed: "age", "job"': lambda t: t.drop(columns=["job", "age"]),
    'column "age" appears twice': lambda t: pd.concat([t, t[["age"]]], axis=1),
    "have 3 columns but the model takes 8": lambda t: t.to_numpy()[:, :3],
    "need two dimensions": lambda t: t.iloc[0],
    'row 2, column "age": "4o" is not a number': lambda t: t[:2].assign(age=[40, "4o"]),
    'row 2, column "city": it is not text': lambda t: t[:2].assign(city=["Lima", 7]),
    'column "age": row 2 holds a list': lambda t: t[:2].assign(age=[1, [2]]),
    'column "age": its type is complex128': lambda t: t.assign(age=1j),
    'column "age": its type is timedelta64': lambda t: t.assign(age=pd.Timedelta(days=1)),
    'column "age" holds dates': lambda t: t.assign(age=NOON),
    "do not fit in 64 bits": lambda t: t[:1].assign(branch=[2**70]),
    'column "city": its text is not UTF-8': lambda t: t[:1].assign(city=[b"\xff"]),
    'column "age": row 2 lacks it': lambda t: [t.iloc[0].to_dict(), t.iloc[1, 1:].to_dict()],
    'column "age" must be a list or array of 600': lambda t: t.to_dict("list") | {"age": [1]},
    "lists that are equally long": lambda t: [[1, 2], [3]],
    "rows cannot be a NoneType": lambda t: None,
    "absent.parquet cannot be read: it does not exist": lambda t: "absent.parquet",
}


@pytest.mark.parametrize("message", BAD_ROWS)
def test_bad_rows(client, credit, message):
    with pytest.raises(understory.InvalidArgumentError, match=message):
        client.predict("credit", BAD_ROWS[message](credit[1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "weights: there are 2 for 4 rows"),
        ({"weights": "city"}, "weights: they must be numbers"),
        ({"weights": "size"}, 'weights: the rows have no column "size"'),
        ({"weights": pd.Series([1] * 4, [3, 2, 1, 0])}, "its index differs"),
        ({"base_margins": [0, 0, None, 0]}, "base_margins: row 3"),
        ({"sequences": list("aaba"), "ranks": True}, "row 4 goes back to a"),
        ({"sequences": [1, None, 2, 2], "ranks": True}, "row 2 has no key"),
        ({"sequences": [1, 1, 2, 2]}, "sequences need ranks"),
        ({"totals": "sum"}, "need sequences"),
        ({"unit": "dollars"}, "the choices are margin, prediction, log_loss, points"),
        ({"background": np.zeros((2, 2)), "background_weights": [1]}, "background: weights"),
    ],
)
def test_bad_options(client, credit, options, message):
    with pytest.raises(understory.InvalidArgumentError, match=message):
        client.explain("credit", credit[1][:4], **options)


def test_a_misspelt_option(client, credit):
    with pytest.raises(TypeError, match=r"'keepgoing'.* keep_going"):
        client.predict("credit", credit[1], keepgoing=True)


def test_a_misspelt_name_is_not_matched_by_position(client, grades):
    rows = pd.DataFrame(grades[1], columns=["f1", "f0", "f2", "f33"])
    with pytest.raises(understory.InvalidArgumentError, match='needed: "f3"'):
        client.predict("grades", rows)
