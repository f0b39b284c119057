"""understory.load, beside a Client that asks a real server about the same files."""

import concurrent.futures
import dataclasses
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, compose, pipeline, preprocessing

import understory
from tests.python.loans import NUMBERS, TEXTS, labels_of, lgb, make_loans, with_surprises, xgb
from tests.python.results import assert_same
from tests.support.binary import BUILT, CENSUS, ROOT
from understory.calls import progress
from understory.exporting import checks
from understory.inputs import batches


@pytest.fixture(scope="module")
def loaded(service, credit):
    return understory.load(service.folder / "credit/1")


def in_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    paths = {"PYTHONPATH": f"{ROOT}/client/python:{BUILT}/server/python"}
    result = subprocess.run(
        command, env=os.environ | paths | environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_it_has_every_method_of_a_client():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(understory.Model) == public(understory.Client) | {"on_device"}


@pytest.mark.parametrize("request_bytes", [batches.USUAL_BYTES, 2000])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("predict", {"sequences": np.arange(600) // 7, "ranks": True, "totals": "mean"}),
        ("explain", {"grouping": "money", "unit": "points"}),
        ("explain", {"background": "reference", "unit": "prediction", "top_pairs": 2}),
        ("explain", {"background": make_loans(5, 1)[0], "interactions": "taylor"}),
        ("reasons", {"count": 2, "keep_going": True}),
        ("summarize", {"labels": np.arange(600) % 2}),
    ],
)
def test_it_answers_as_a_client(client, loaded, method, options, request_bytes, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", request_bytes)
    rows, options = with_surprises(make_loans()[0]), options | {"reproducible": True}
    ours = getattr(loaded, method)(rows, **options)
    assert_same(ours, getattr(client, method)("credit", rows, **options))


def test_features_and_descriptions_as_a_client(client, people):
    model = understory.load(CENSUS)
    features = model.transform(people)
    assert_same(features, client.transform("census", people))
    assert list(features.show(3)["workclass"]) == list(model.decode(features)["workclass"][:3])
    fitted = model.fit(people, categorical=["workclass"], continuous=["age"])
    assert fitted == client.fit(people, categorical=["workclass"], continuous=["age"])
    features = model.transform(fitted, people)
    assert_same(features, client.transform(fitted, people))
    np.testing.assert_allclose(features.show(300)["age"], model.decode(fitted, features)["age"])
    assert model.get_model() == client.get_model("census")
    assert model.list_models()[0] in client.list_models()


def test_unloading_and_closing(people):
    with understory.load(CENSUS) as model:
        before = model.predict(people)
        assert model.unload_model() == model.list_models() == []
        with pytest.raises(understory.NotFoundError, match="load_model"):
            model.predict(people)
        assert model.load_model()[0].serving
    assert_same(model.predict(people), before)


def scored_pipeline():
    table, risk = make_loans()
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    steps = compose.make_column_transformer((encoder, TEXTS), ("passthrough", NUMBERS))
    return pipeline.make_pipeline(steps, lgb()).fit(table, labels_of("named", risk)), table


def test_a_pipeline_goes_from_the_process_to_a_server_unchanged(service):
    fitted, table = scored_pipeline()
    model = understory.load(fitted, background=table, threshold=0.3)
    assert understory.verify(fitted, with_surprises(table), model)
    name = service.publish(model)
    ours, theirs = model.explain(table), service.client.explain(name, table)
    assert ours.model.sha256 == theirs.model.sha256
    assert_same(dataclasses.replace(ours, model=theirs.model), theirs)


def test_exports_arguments_apply_to_a_file(tmp_path):
    table, risk = make_loans()
    fitted = xgb().fit(table[NUMBERS], risk > 0)
    fitted.save_model(tmp_path / "risk.ubj")
    settings = {"classes": ["a", "b"], "threshold": 0.8, "points": understory.Points(600, 50, 20)}
    ours, theirs = (
        understory.load(source, background=table, **settings).explain(table)
        for source in (tmp_path / "risk.ubj", fitted)
    )
    assert ours.background == "reference"
    assert list(ours.predicted_class) == list(theirs.predicted_class)
    np.testing.assert_allclose(ours.score, theirs.score, atol=1e-4)
    np.testing.assert_allclose(ours.contributions, theirs.contributions, atol=1e-6)
    with pytest.raises(understory.ExportError, match="credit= is for a fitted object"):
        understory.load(tmp_path / "risk.ubj", credit={"a": "b"})
    with pytest.raises(understory.ExportError, match="base_margin= is for a fitted object"):
        understory.load(tmp_path / "risk.ubj", base_margin=True)


def test_errors_are_a_clients(client, loaded, credit):
    rows = credit[1].astype({"debt": object})
    rows.loc[417, "debt"] = "4o"
    errors = []
    for call in (loaded.explain, lambda rows: client.explain("credit", rows)):
        with pytest.raises(understory.InvalidArgumentError) as caught:
            call(rows)
        errors.append((str(caught.value), vars(caught.value)))
    assert errors[0] == errors[1]
    assert errors[0][1]["row"] == 417


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("no/such/model", {}, "No such file"),
        ("a\0b", {}, "not a path"),
        (CENSUS.parent, {}, "name a version's folder"),
        (ROOT / "README.md", {}, "not a model"),
        (understory.Version("credit", 1, ""), {}, "give its folder"),
        (object(), {}, "cannot be served"),
        (xgb(), {}, "not fitted"),
        (CENSUS, {"device": "tpu"}, "auto, cpu, cuda"),
        (CENSUS, {"threads": 0}, "1 to 1024"),
        (CENSUS, {"points": {"base_score": 600}}, "must be an understory.Points"),
        ("~nobody-at-all/model.json", {}, "not a path"),
    ],
)
def test_what_cannot_be_loaded(source, options, words):
    with pytest.raises(understory.UnderstoryError, match=words):
        understory.load(source, **options)


@pytest.mark.parametrize(
    "options", [{"count": -1}, {"seed": 1.5}, {"timeout": "a"}, {"grouping": 3}]
)
def test_a_bad_option_is_named(loaded, credit, options):
    with pytest.raises(understory.InvalidArgumentError, match=f"^{next(iter(options))} is"):
        loaded.reasons(credit[1], **options)


def test_damaged_files_raise_or_load(tmp_path, grades):
    whole = grades[0].get_booster().save_raw("ubj")
    random, refused = np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        (tmp_path / "model.ubj").write_bytes(damaged[: random.choice([len(whole), 999])])
        try:
            understory.load(tmp_path).explain(grades[1][:3])
        except understory.CallError:
            refused += 1
    assert 100 < refused < 200


def test_it_pickles_with_its_files(tmp_path, grades):
    understory.export(grades[0], tmp_path / "grades")
    model = understory.load(tmp_path / "grades/1")
    (tmp_path / "grades/1/model.json").unlink()
    assert_same(pickle.loads(pickle.dumps(model)).explain(grades[1]), model.explain(grades[1]))
    parts = joblib.Parallel(2)(
        joblib.delayed(model.predict)(each) for each in np.split(grades[1], 4)
    )
    ours = np.concatenate([part.prediction for part in parts])
    np.testing.assert_array_equal(ours, model.predict(grades[1]).prediction)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_survives_forks_while_other_threads_use_it(loaded, credit):
    rows, stop = credit[1], threading.Event()
    expected = loaded.explain(rows).contributions

    def keep_busy():
        while not stop.is_set():
            np.testing.assert_array_equal(loaded.explain(rows).contributions, expected)
            understory.load(CENSUS)

    def in_the_child():
        sys.exit(not np.array_equal(loaded.explain(rows).contributions, expected))

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy) for _ in range(2)]
        try:
            for _ in range(10):
                child = multiprocessing.get_context("fork").Process(target=in_the_child)
                child.start()
                child.join(60)
                child.kill()
                assert child.exitcode == 0
        finally:
            stop.set()
        assert [each.result() for each in busy] == [None, None]


def hours_of_work(model, table, **options):
    background = table.sample(20_000, replace=True, random_state=0)
    rows = table.sample(300_000, replace=True, random_state=0)
    return model.summarize(rows, background=background, unit="prediction", **options)


def test_it_releases_the_gil(credit):
    model = understory.load(credit[0], background=credit[1], background_sample=None)
    row, turns, stop = credit[1].iloc[0].to_dict(), [], threading.Event()
    model.explain(row, unit="prediction")

    def take_turns():
        while not stop.wait(0.0001):
            turns.append(None)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only when this one lets go.
    threading.Thread(target=take_turns).start()
    try:
        before = len(turns)
        for _ in range(2000):
            model.explain(row, unit="prediction")
        assert len(turns) > before
    finally:
        stop.set()
        sys.setswitchinterval(usual)


def test_ctrl_c_stops_it(loaded, credit):
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        hours_of_work(loaded, credit[1])
    assert len(loaded.explain(credit[1])) == 600


def test_a_timeout_stops_it(loaded, credit):
    with pytest.raises(understory.DeadlineExceededError):
        hours_of_work(loaded, credit[1], timeout=0.2)


def test_long_work_shows_progress_even_for_few_rows(loaded, credit, monkeypatch, capsys):
    table, seen = credit[1], []
    # Each column is drawn apart, since equal background rows are merged.
    drawn = {
        name: table[name].sample(20_000, replace=True, random_state=seed, ignore_index=True)
        for seed, name in enumerate(table)
    }
    options = {"background": pd.DataFrame(drawn), "unit": "prediction"}
    loaded.explain(table, progress=lambda done, total: seen.append(done), **options)
    assert len(set(seen)) > 3
    assert seen[-1] == 600
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    loaded.explain(table, **options)
    assert "/600" in capsys.readouterr().err


COUNT_THREADS = """
import os, sys, threading, time, understory
cores = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, cores[: int(sys.argv[2])])
def started(**options):
    before = set(os.listdir("/proc/self/task"))
    understory.load(sys.argv[1], device="cpu", **options)
    for thread in threading.enumerate()[1:]:
        thread.join()
    time.sleep(0.1)
    return len(set(os.listdir("/proc/self/task")) - before)
print(started(), started(), started(threads=5))
"""


@pytest.mark.parametrize(("limit", "threads"), [("", 1), ("3", 3)])
def test_it_takes_the_cores_that_it_is_allowed(limit, threads):
    """Each pool has one more thread, for slow tasks."""
    counts = in_python(COUNT_THREADS, CENSUS, 1, OMP_NUM_THREADS=limit)
    assert list(map(int, counts)) == [threads + 1, 0, 6]


EMULATED = f"{ROOT}/client/python:{BUILT}/server/python/cuda_on_host"
ON_CUDA = """
import json, sys, numpy, understory
rows = [json.loads(line) for line in open(sys.argv[2])] * 40
cpu, cuda = (understory.load(sys.argv[1], device=device) for device in ("cpu", "cuda"))
gaps = [
    numpy.ptp([each.explain(some, **options).contributions for each in (cpu, cuda)], axis=0).max()
    for some in (rows, rows[0], rows[1])
    for options in ({}, {"background": rows[:2]})
]
print(cuda.get_model().device.split()[0], max(gaps) < 1e-5)
"""


def test_the_emulated_gpu():
    examples = ROOT / "models/demo/examples.jsonl"
    assert in_python(ON_CUDA, CENSUS, examples, PYTHONPATH=EMULATED) == ["cuda", "True"]


def test_device_arrays():
    script = "import sys, pytest; sys.stdout = sys.stderr; sys.exit(pytest.main(sys.argv[1:]))"
    in_python(
        script,
        "-o",
        "pythonpath=",
        ROOT / "tests/python/with_device_arrays.py",
        PYTHONPATH=f"{ROOT}:{EMULATED}",
    )


def test_cuda_without_a_gpu_is_refused():
    script = "import sys, understory\ntry: understory.load(sys.argv[1], device='cuda')\n"
    script += "except understory.UnavailableError: print('refused')"
    assert in_python(script, CENSUS, CUDA_VISIBLE_DEVICES="") == ["refused"]


def test_a_daemon_thread_at_work_does_not_spoil_the_exit():
    script = """
import json, sys, threading, time, understory
model, rows = understory.load(sys.argv[1]), [json.loads(open(sys.argv[2]).readline())] * 5000
def work():
    while True:
        model.explain(rows, interactions="shapley")
threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
print("done")
"""
    assert in_python(script, CENSUS, ROOT / "models/demo/examples.jsonl") == ["done"]


def test_it_loads_after_the_main_thread_has_ended():
    script = """
import atexit, sys, threading, understory
def load():
    print(understory.load(sys.argv[1]).get_model().outputs)
atexit.register(load)
threading.Thread(target=lambda: threading.main_thread().join() or load()).start()
"""
    assert in_python(script, CENSUS) == ["1", "1"]


def test_export_writes_nothing_that_the_engine_would_refuse(tmp_path, grades):
    with pytest.raises(understory.ExportError, match="examples"):
        understory.export(grades[0], tmp_path / "m", serving={"examples": [{"f0": 1}]})
    assert not (tmp_path / "m").exists()


def test_export_holds_the_engine_to_every_sample_row(tmp_path, monkeypatch):
    """One answer is changed after Python's own checks, on a row that is no probe."""
    fitted, table = scored_pipeline()
    check = checks.Checker.check_sample

    def check_and_spoil(self):
        check(self)
        self.answers[0][555] += 1e-3

    monkeypatch.setattr(checks.Checker, "check_sample", check_and_spoil)
    with pytest.raises(understory.ExportError, match="original's answers on the sample"):
        understory.export(fitted, tmp_path / "m", sample=table)
    assert not (tmp_path / "m").exists()


def test_a_steep_calibrator_is_no_reason_to_refuse():
    table, risk = make_loans(4000)
    fitted = calibration.CalibratedClassifierCV(
        xgb(n_estimators=60), method="isotonic", ensemble=False
    )
    fitted.fit(table[NUMBERS], risk > 0)
    ours = understory.load(fitted, sample=table).predict(table).prediction
    assert np.median(abs(ours - fitted.predict_proba(table[NUMBERS])[:, 1])) < 1e-6


def test_versions_stand_for_names(client, credit, loaded):
    rows = credit[1][:2]
    info = client.get_model("credit")
    status = next(each for each in client.list_models() if each.model.name == "credit")
    for named in (client.predict("credit", rows).model, info, info.id, status):
        assert client.explain(named, rows).model == loaded.predict(rows).model
        assert client.get_model(named) == info
        assert client.load_model(named)[0].serving
    for model in (credit[0], loaded):
        for call in (lambda: client.explain(model, rows), lambda: client.get_model(model)):  # noqa: B023
            with pytest.raises(understory.InvalidArgumentError, match=r"understory\.load\(model\)"):
                call()
