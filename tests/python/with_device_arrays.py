"""Device arrays, in the emulator's memory, which the host cannot read. None of this is on a GPU.

test_load.py runs these in a process of their own, which has the emulated engine.
"""

import ctypes
import gc
import sys
import types
import warnings
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import calibration

import understory
from tests.python.emulated_gpu import (
    ByDlpack,
    ByInterface,
    Stream,
    counts,
    from_dlpack,
    runtime,
)
from tests.python.loans import NUMBERS, as_categories, labels_of, make_loans, xgb
from tests.python.results import assert_same

TABLE, RISK = make_loans(300)
MATRIX = TABLE[NUMBERS].to_numpy()
PROTOCOLS = [ByDlpack, ByInterface]
same = np.testing.assert_array_equal


def load(model, **options):
    return understory.load(model, device="cuda", **options)


@pytest.fixture(scope="module")
def model():
    return load(xgb().fit(MATRIX, labels_of("binary", RISK)))


@pytest.fixture(scope="module")
def classes():
    return load(xgb().fit(MATRIX, labels_of("classes", RISK)))


@pytest.fixture(scope="module")
def named():
    return load(xgb(enable_categorical=True).fit(as_categories(TABLE), labels_of("binary", RISK)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("dtype", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())  # noqa: SIM905
def test_every_type(model, protocol, dtype):
    rows = (np.nan_to_num(MATRIX) % 120).astype(dtype)
    assert_same(model.predict(protocol(rows)), model.predict(rows))


def test_bfloat16(model):
    bits = MATRIX.astype("f4").view("u4") >> 16
    lent = ByDlpack(bits.astype("u2"), code=4)
    assert_same(model.predict(lent), model.predict((bits << 16).view("f4")))


LAYOUTS = {
    "by columns": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "a slice": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[1::2, 2::3],
    "one row repeated": lambda a: np.broadcast_to(a[7], a.shape),
    "one row": lambda a: a[:1],
    "no rows": lambda a: a[:0],
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_stride(model, protocol, layout):
    rows = LAYOUTS[layout](MATRIX)
    same(model.explain(protocol(rows)).contributions, model.explain(rows).contributions)


def test_a_producer_from_before_dlpack_had_versions(model):
    assert_same(model.predict(ByDlpack(MATRIX, versioned=False)), model.predict(MATRIX))


def test_no_cell_and_no_answer_crosses_to_the_host(model):
    rows = np.tile(MATRIX, (10, 1))
    lent, base = ByDlpack(rows), ByDlpack(np.zeros(len(rows)))
    for call in (model.on_device.explain, lambda x: model.on_device.predict(x, base_margins=base)):
        before = counts()
        call(lent)
        after = counts()
        assert after.bytes_to_host - before.bytes_to_host < 5 * len(rows)  # Each row's fault.
        assert after.bytes_to_device - before.bytes_to_device < 9 * len(rows)  # Its baseline.


@pytest.mark.parametrize("missing", [-999, [-999], [-999, -1]])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i4"])
def test_a_mark_for_missing(model, dtype, missing):
    plain = np.round(MATRIX % 500)
    marked = ByDlpack(np.nan_to_num(plain, nan=-999).astype(dtype))
    assert_same(model.predict(marked, missing=missing), model.predict(plain))


@pytest.mark.parametrize("present", [~np.isnan(MATRIX), np.array([True, False, True, True])])
def test_a_mask(model, present):
    filled = np.nan_to_num(MATRIX, nan=5)
    lent = ByInterface(filled, mask=ByInterface(present))
    assert_same(model.predict(lent), model.predict(np.where(present, filled, np.nan)))


@pytest.mark.parametrize("rows", [MATRIX, ByDlpack(MATRIX)], ids=["host", "device"])
def test_base_margins_weights_and_labels(model, classes, rows):
    base = np.linspace(-2, 2, 3 * len(MATRIX)).reshape(-1, 3).astype("f4")
    for each, own in ((model, base[:, 1]), (classes, base)):
        ours = each.explain(rows, base_margins=ByInterface(own))
        same(ours.margin, each.explain(MATRIX, base_margins=own).margin)
        same(ours.baseline, each.explain(MATRIX, base_margins=own).baseline)
    extras = {"weights": np.arange(len(MATRIX)) % 3, "labels": labels_of("binary", RISK)}
    lent = {name: ByDlpack(each) for name, each in extras.items()}
    assert_same(model.summarize(rows, **lent), model.summarize(MATRIX, **extras))


def test_columns_by_name_beside_text_on_the_host(named):
    columns = {name: TABLE[name] for name in TABLE}
    columns |= {name: ByDlpack(TABLE[name].to_numpy()) for name in (*NUMBERS, "branch")}
    ours, theirs = named.reasons(columns), named.reasons(TABLE)
    pd.testing.assert_frame_equal(ours.to_pandas(), theirs.to_pandas())


def test_a_stand_in_for_cudf(named, monkeypatch):
    """Like cuDF's, its nulls are a mask of bits, and only its numbers have the interface."""

    class Series:
        def __init__(self, own):
            self.own, self.dtype = own, own.to_numpy().dtype
            self.to_arrow = lambda: pa.array(own)
            if self.dtype.kind != "O":
                bits = ByInterface(np.packbits(own.notna(), bitorder="little"))
                self.lent = ByInterface(own.fillna(0).to_numpy(), mask=bits)
                self.__cuda_array_interface__ = self.lent.__cuda_array_interface__

        def notna(self):
            return ByInterface(self.own.notna().to_numpy())

    class DataFrame:
        columns, index = TABLE.columns, types.SimpleNamespace(to_pandas=lambda: TABLE.index)
        iloc = property(lambda self: self)

        def __len__(self):
            return len(TABLE)

        def __getitem__(self, key):
            return Series(TABLE.iloc[key])

    monkeypatch.setitem(
        sys.modules, "cudf", types.SimpleNamespace(Series=Series, DataFrame=DataFrame)
    )
    assert_same(named.predict(DataFrame()), named.predict(TABLE))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_waits_for_the_producers_stream(model, protocol):
    assert_same(model.predict(protocol(MATRIX, stream=Stream())), model.predict(MATRIX))


def test_the_producers_array_is_let_go(model):
    lent = ByDlpack(MATRIX)
    result, memory = model.explain(lent), weakref.ref(lent.memory)
    del lent
    gc.collect()
    assert memory() is None
    same(result.to_shap().data, MATRIX)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("name", ["model", "classes"])
def test_answers_go_out_by_dlpack(request, name, versioned):
    model = request.getfixturevalue(name)
    ours, theirs = model.on_device.explain(ByDlpack(MATRIX)), model.explain(MATRIX)
    assert ours.names == theirs.names
    for field in ("margin", "baseline", "contributions"):
        same(from_dlpack(getattr(ours, field), versioned)(), getattr(theirs, field), strict=True)
    np.testing.assert_allclose(ours.prediction.to_numpy(), theirs.prediction, 1e-15)
    same(model.on_device.predict(MATRIX).margin.to_numpy(), theirs.margin)


def test_features_stay_there_and_come_in_again(model):
    features = model.on_device.transform(ByInterface(MATRIX)).features
    same(features.to_numpy(), MATRIX)
    assert_same(model.predict(features), model.predict(MATRIX))


def test_answers_that_the_host_finishes_go_there_too():
    fitted = calibration.CalibratedClassifierCV(xgb(), ensemble=False)
    model = load(fitted.fit(MATRIX, labels_of("binary", RISK)), sample=MATRIX)
    ours, theirs = model.on_device.explain(ByDlpack(MATRIX)), model.explain(MATRIX)
    for field in ("margin", "prediction", "baseline", "contributions"):
        same(getattr(ours, field).to_numpy(), getattr(theirs, field))


def test_a_rejected_row(model):
    rows = np.where(np.arange(len(MATRIX))[:, None] == 17, np.inf, MATRIX)
    with pytest.raises(understory.InvalidArgumentError, match=r"row 18, .*inf"):
        model.on_device.predict(ByDlpack(rows))
    ours = model.on_device.explain(ByDlpack(rows), keep_going=True)
    theirs = model.explain(rows, keep_going=True)
    assert ours.problems == theirs.problems != []
    for field in ("margin", "baseline", "contributions"):
        same(getattr(ours, field).to_numpy(), getattr(theirs, field))


def test_an_answer_lives_as_long_as_any_consumer(model):
    model.predict(MATRIX)
    gc.collect()
    before = counts().device_bytes
    margin = model.on_device.predict(MATRIX).margin
    take, unused = from_dlpack(margin), margin.__dlpack__()
    del margin, unused
    gc.collect()
    assert counts().device_bytes == before + 8 * len(MATRIX)
    same(take(), model.predict(MATRIX).margin)
    assert counts().device_bytes == before


def test_what_an_answer_refuses(model):
    margin = model.on_device.predict(MATRIX).margin
    for options in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match="to_numpy"):
            margin.__dlpack__(**options)
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(margin)
    on_cpu = understory.load(xgb("Regressor").fit(MATRIX, RISK), device="cpu")
    with pytest.raises(understory.UnavailableError, match='device="cuda"'):
        on_cpu.on_device.predict(MATRIX)


def changed(**fields):
    lent = ByInterface(MATRIX)
    lent.__cuda_array_interface__ |= fields
    return lent


REFUSED = {
    "it is on GPU 1 and the model is on GPU 0": lambda: ByDlpack(MATRIX, device=1),
    "in no GPU's memory": lambda: changed(data=(MATRIX.ctypes.data, False)),
    "need two dimensions": lambda: ByDlpack(MATRIX[0]),
    r"shape \(2, 150, 4\)": lambda: ByInterface(MATRIX.reshape(2, -1, 4)),
    "3 columns": lambda: ByDlpack(MATRIX[:, :3]),
    "complex64; convert it to real numbers": lambda: ByInterface(MATRIX.astype("c8")),
    "convert it to real numbers": lambda: ByDlpack(MATRIX.astype("c8")),
    ">f8; convert it": lambda: changed(typestr=">f8"),
    "reach past its memory": lambda: changed(shape=(301, 4)),
    "not aligned": lambda: changed(strides=(12, 4)),
    "its stream is 0": lambda: changed(stream=0),
    "its mask is bool of shape": lambda: changed(mask=ByInterface(np.ones(3, bool))),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(model, message):
    with pytest.raises(understory.InvalidArgumentError, match=message):
        model.predict(REFUSED[message]())


@pytest.mark.parametrize(
    ("base", "message"),
    [(np.zeros(299), "299"), (np.zeros((300, 2)), "2"), (np.full(300, np.nan), "row 1")],
)
def test_refused_base_margins(model, base, message):
    with pytest.raises(understory.InvalidArgumentError, match=f"(?s)(?=.*base.margin).*{message}"):
        model.predict(MATRIX, base_margins=ByDlpack(base))


def test_a_fall_back_to_the_cpu_warns():
    fitted = xgb("Regressor").fit(MATRIX, RISK)
    understory.load(fitted, device="auto", threads=3)
    runtime._ZN10understory8emulator8FailCallEl(ctypes.c_int64(0))
    with pytest.warns(RuntimeWarning, match="the CPU is standing in for the GPU: CUDA failed"):
        model = understory.load(fitted, device="auto", threads=3)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(
            model.predict(MATRIX).prediction, fitted.predict(MATRIX), 0, 1e-5
        )
