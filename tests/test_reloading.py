"""Models come, change and go under a running server."""

import json
import queue
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import xgboost

from tests.support.api import connect, fails
from tests.support.binary import BINARIES, CENSUS, EXAMPLES, eventually, output, run, serve

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])


def publish(folder, name):
    """A version whose predicted class is `name`, put in place by one rename."""
    draft = shutil.copytree(CENSUS, folder.with_name(".draft"))
    (draft / "serving.json").write_text(json.dumps({"format_version": 1, "classes": ["no", name]}))
    draft.rename(folder)


def served(calls, model="m"):
    return calls.Predict(model=model, records=[RECORD]).results[0].predicted_class


@pytest.fixture
def models(tmp_path):
    publish(tmp_path / "models/m/1", "one")
    return tmp_path / "models"


@pytest.mark.parametrize("way", ["poll", "signal", "call"])
def test_a_new_version_is_taken_up_and_the_old_can_be_pinned(models, way):
    with (
        serve(models, "--poll", 0.02 if way == "poll" else 0) as server,
        connect(server.address) as calls,
    ):
        publish(models / "m/2", "two")
        (models / "m/labels.json").write_text('{"format_version": 1, "labels": {"stable": 1}}')
        if way == "signal":
            server.process.send_signal(signal.SIGHUP)
        if way == "call":
            assert [each.serving for each in calls.LoadModel(model="m").versions] == [True, True]
        eventually(lambda: server.events("label_moved") and served(calls) == "two")
        assert served(calls, "m:1") == served(calls, "m:stable") == "one"
        assert "1, served, labelled stable" in output("describe", "m", "--server", server.address)


@pytest.mark.parametrize("way", ["the file arrives", "the owner lists the files"])
def test_a_version_that_lacks_its_predecessors_file_is_held_back(tmp_path, way):
    first, second = tmp_path / "m/1", tmp_path / "m/2"
    for folder in (first, second):
        folder.mkdir(parents=True)
        xgboost.train({}, xgboost.DMatrix([[1], [2]], [1, 2]), 1).save_model(folder / "model.json")
    output("fit", "-", "--out", first / "preprocessing.json", stdin=b"f0\n1.5\n2.5\n")
    with serve(tmp_path, "--poll", 0.02) as server, connect(server.address) as calls:

        def answering(name="m"):
            return calls.Predict(model=name, records=[{"f0": 1}]).model.version

        assert (answering(), answering("m:2")) == (1, 2)
        assert len(server.events("model_held_back")) == 1
        reasons = [each.held_back for each in calls.ListModels().models]
        assert any("lacks the preprocessing.json that version 1 had" in each for each in reasons)
        if way == "the file arrives":
            shutil.copy(first / "preprocessing.json", second)
        else:
            (second / "serving.json").write_text(
                '{"format_version": 1, "files": {"model.json": ""}}'
            )
        eventually(lambda: answering() == 2)


def test_a_served_version_that_loses_a_file_keeps_its_answers(models):
    with serve(models, "--poll", 0.02) as server, connect(server.address) as calls:
        (models / "m/1/serving.json").unlink()
        eventually(lambda: server.events("model_failed"))
        assert served(calls) == "one"


def test_kubernetes_swap_of_links_is_seen(tmp_path):
    def project(stamp, name):
        publish(tmp_path / stamp / "m/1", name)
        (tmp_path / "..data_tmp").symlink_to(stamp)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    project("..2026_01", "before")
    (tmp_path / "m").symlink_to("..data/m")
    with serve(tmp_path, "--poll", 0.02) as server, connect(server.address) as calls:
        project("..2026_02", "after")
        shutil.rmtree(tmp_path / "..2026_01")
        eventually(lambda: served(calls) == "after")
        assert [each.model.name for each in calls.ListModels().models] == ["m"]


def test_a_broken_version_changes_nothing_is_reported_and_is_retried(models):
    with serve(models, "--poll", 0.02) as server, connect(server.address) as calls:
        whole = (CENSUS / "model.json").read_bytes()
        publish(models / "m/.later", "two")
        (models / "m/.later/model.json").write_bytes(whole[:5000])
        (models / "m/.later").rename(models / "m/2")
        publish(models / "other/1", "other")
        [event] = eventually(
            lambda: server.events("model_loaded")[1:] and server.events("model_failed")
        )
        assert (served(calls), served(calls, "other")) == ("one", "other")
        assert (event["model"], event["version"]) == ("m", "2")
        assert "m/2/model.json" in calls.GetModel(model="m").versions[1].error
        assert server.metrics()['understory_model_broken{model="m",version="2"}'] == 1
        assert server.metrics()['understory_load_failures_total{model="m"}'] == 1
        with fails("FAILED_PRECONDITION", "m/2/model.json"):
            calls.LoadModel(model="m")

        (models / "m/2/model.json").write_bytes(whole)
        eventually(lambda: served(calls) == "two")
        assert not [series for series in server.metrics() if "broken" in series]


@pytest.mark.parametrize("device", BINARIES)
def test_a_hundred_reloads_under_load_lose_no_request_and_mix_no_versions(models, api, device):
    done = threading.Event()

    def call_on(calls):
        versions = set()
        while not done.is_set():
            reply = calls.Explain(model="m", records=[RECORD] * 3)
            assert {each.predicted_class for each in reply.results} == {f"v{reply.model.version}"}
            versions.add(reply.model.version)
        return versions

    shutil.rmtree(models / "m/1")
    publish(models / "m/1", "v1")
    requests = queue.Queue()
    with (
        serve(models, "--poll", 0, device=device) as server,
        connect(server.address) as calls,
        ThreadPoolExecutor() as pool,
    ):
        stream = calls.PredictStream(iter(requests.get, None))
        callers = [pool.submit(call_on, calls) for _ in range(2)]
        try:
            for version in range(2, 102):
                requests.put(api.PredictRequest(model="m", records=[RECORD]))
                assert next(stream).results[0].predicted_class == "v1"
                publish(models / f"m/{version}", f"v{version}")
                shutil.rmtree(models / f"m/{version - 1}")
                calls.LoadModel(model="m")
        finally:
            done.set()
            requests.put(None)
        assert all(len(caller.result()) > 10 for caller in callers)
        assert list(stream) == []


def test_unloading_frees_a_model_once_its_calls_have_ended(models, api):
    requests = queue.Queue()
    with serve(models) as server, connect(server.address) as calls:
        stream = calls.PredictStream(iter(requests.get, None))
        for _ in range(2):
            requests.put(api.PredictRequest(model="m", records=[RECORD]))
            assert next(stream).results[0].predicted_class == "one"
            assert not calls.UnloadModel(model="m").versions[0].serving
        with fails("NOT_FOUND", "was unloaded"):
            served(calls)
        assert server.metrics()["understory_model_memory_bytes"] > 0
        requests.put(None)
        eventually(lambda: server.metrics()["understory_model_memory_bytes"] == 0)
        calls.LoadModel(model="m")
        assert served(calls) == "one"


def test_a_model_past_the_budget_is_refused_and_holds_nothing(models):
    with (
        serve(models, "--poll", 0, "--model-memory-mib", 2) as server,
        connect(server.address) as calls,
    ):
        before = server.metrics()["understory_model_memory_bytes"]
        publish(models / "m/2", "two")
        with (models / "m/2/model.json").open("a") as file:
            file.write(" " * 2**20)
        with fails("RESOURCE_EXHAUSTED", "raise --model-memory-mib"):
            calls.LoadModel(model="m")
        assert (served(calls), server.metrics()["understory_model_memory_bytes"]) == ("one", before)


def test_a_model_past_the_gpus_budget_is_served_from_the_cpu(models):
    with (
        serve(models, "--device", "auto", "--gpu-memory-mib", 1, device="cuda") as server,
        connect(server.address) as calls,
    ):
        assert calls.GetModel(model="m").model.device.startswith("cpu")
        assert "raise --gpu-memory-mib" in server.events("model_on_cpu")[0]["message"]


def test_auto_measures_where_each_size_of_batch_goes(models):
    with (
        serve(models, "--device", "auto", device="cuda") as server,
        connect(server.address) as calls,
    ):
        notes = calls.GetModel(model="m").model.notes
        assert [note.split(" on the ")[0] for note in notes] == ["predicts", "explains"]


def test_a_name_never_reaches_outside_the_repository(models):
    publish(models.parent / "outside/1", "outside")
    with serve(models) as server, connect(server.address) as calls:
        for name in (
            "../outside",
            str(models.parent / "outside"),
            "m/../../outside",
            "..",
            ".",
            "m:../../outside/1",
            "m\0",
        ):
            for method in (calls.LoadModel, calls.UnloadModel, calls.GetModel):
                with fails("NOT_FOUND"):
                    method(model=name)
        assert len(calls.ListModels().models) == 1


def is_ready(server):
    return run("health", "--server", server.address).returncode == 0


def test_a_server_with_nothing_to_serve_is_not_ready(models):
    with serve(models) as server, connect(server.address) as calls:
        calls.UnloadModel(model="m")
        assert (is_ready(server), server.metrics()["understory_ready"]) == (False, 0)
        calls.LoadModel(model="m")
        assert is_ready(server)


@pytest.mark.parametrize("labels", ['{"format_version": 1, "labels": {"stable": 2}}', "{"])
def test_a_label_that_cannot_be_honoured_keeps_a_new_replica_unready(models, labels):
    with serve(models, "--poll", 0.02) as running:
        (models / "m/labels.json").write_text(labels)
        eventually(lambda: running.events("model_failed"))
        with serve(models, "--poll", 0.02) as new:
            assert (is_ready(running), is_ready(new)) == (True, False)
            assert "labels.json" in new.events("not_ready")[0]["message"]
            (models / "m/labels.json").unlink()
            eventually(lambda: is_ready(new))


def test_a_lost_mount_drops_no_model(models):
    with serve(models, "--poll", 0.02) as server, connect(server.address) as calls:
        models.rename(models.with_name("away"))
        models.mkdir()
        eventually(lambda: "holds no version" in server.log)
        assert (served(calls), is_ready(server)) == ("one", True)


def test_superseded_versions_never_take_the_room_of_another_models_default(tmp_path):
    for name, count in (("churn", 60), ("fraud", 1)):
        (tmp_path / name).mkdir()
        for version in range(1, count + 1):
            (tmp_path / f"{name}/{version}").symlink_to(CENSUS)
    with serve(tmp_path, "--model-memory-mib", 4) as server, connect(server.address) as calls:
        assert server.events("model_failed")
        assert [calls.GetModel(model=name).model.id.version for name in ("churn", "fraud")] == [
            60,
            1,
        ]
