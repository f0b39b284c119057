"""One careless caller beside others: what it may hold, and what becomes of it."""

import contextlib
import itertools
import json
import queue
import resource
import signal
import socket
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.bench.storm import mebibytes
from tests.support.api import batch_of, connect, fails
from tests.support.binary import BINARIES, DEMO, EXAMPLES, eventually, refusal, serve

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
STALLED = 'understory_evictions_total{cause="stalled"}'
PREPARED = "understory_prepared_memory_bytes"
WORKING = "understory_working_memory_bytes"


def table(rows, seed=0):
    cells = np.random.default_rng(seed).normal(size=(rows, 50)).astype(np.float32)
    return pd.DataFrame(cells).add_prefix("c")


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    """Beside the demo, a model whose pairs need tens of MiB of working memory."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "census").symlink_to(DEMO / "census")
    (folder / "m/1").mkdir(parents=True)
    matrix = xgboost.DMatrix(table(1000), table(1000, 1)["c0"])
    settings = {"max_depth": 6, "eta": 0.001, "colsample_bynode": 0.05, "nthread": 1}
    xgboost.train(settings, matrix, 2000).save_model(folder / "m/1/model.ubj")
    return folder


def against(api, rows):
    options = {"background": {"batch": batch_of(table(rows, 2))}}
    return api.ExplainRequest(model="m", batch=batch_of(table(1)), options=options)


def peak_mib(server):
    return mebibytes(server.process.pid, "VmHWM")


def test_a_stream_that_is_not_read_is_ended_when_another_needs_its_room(api, people):
    request = api.ExplainRequest(model="census", batch=batch_of(pd.concat([people] * 30)))
    with (
        serve(DEMO, "--max-queue-mib", 1) as server,
        connect(server.address, ("grpc.http2.bdp_probe", 0)) as careless,
        connect(server.address) as other,
    ):
        unread = careless.ExplainStream(itertools.repeat(request), metadata=[("x-request-id", "u")])
        eventually(lambda: server.metrics()['understory_queue_bytes{kind="bulk"}'] > 1 << 20)
        other.Predict(model="census", records=[RECORD])
        assert server.metrics()[STALLED] == 0
        eventually(
            lambda: (
                other.raw["Explain"].future(request).code().name == "OK"
                and server.metrics()[STALLED]
            )
        )
        with fails("ABORTED", "stalled longest"):
            list(unread)
        assert [
            line["request_id"] for line in eventually(lambda: server.events("stalled_call_ended"))
        ] == ["u"]
        ended = 'understory_requests_total{code="ABORTED",method="ExplainStream",model="census"}'
        assert eventually(lambda: server.metrics().get(ended)) == 1


def test_a_connection_cannot_take_every_call_and_its_idle_streams_give_way(api):
    never, request = queue.Queue(), api.PredictRequest(model="census", records=[RECORD])
    with (
        serve(DEMO, "--max-calls", 8) as server,
        connect(server.address) as careless,
        connect(server.address) as other,
    ):
        streams = []
        for count in range(1, 7):
            streams.append(careless.PredictStream(iter(never.get, None)))
            eventually(lambda count=count: server.metrics()["understory_open_calls"] == count)
        other.Predict(model="census", records=[RECORD])
        assert server.metrics()[STALLED] == 0
        eventually(lambda: careless.raw["Predict"].future(request).code().name == "OK")
        assert streams[0].code().name == "ABORTED"
        for _ in streams:
            never.put(None)
        assert [stream.code().name for stream in streams[1:]] == ["OK"] * 5


def test_open_streams_that_all_send_at_once_stay_within_the_bound(api, forest):
    small, large = (api.ExplainRequest(model="m", batch=batch_of(table(n))) for n in (1, 50_000))
    with (
        serve(forest, "--max-queue-mib", 16, "--max-request-mib", 12) as server,
        contextlib.ExitStack() as stack,
    ):
        queues, streams = [queue.Queue() for _ in range(40)], []
        for requests in queues:
            requests.put(small)
            streams.append(
                stack.enter_context(connect(server.address)).ExplainStream(iter(requests.get, None))
            )
            next(streams[-1])
        before = peak_mib(server)
        for requests in queues:
            requests.put(large)
            requests.put(None)
        eventually(lambda: sum(stream.done() for stream in streams) >= 34)
        assert {stream.code().name for stream in streams if stream.done()} == {"UNAVAILABLE"}
        assert peak_mib(server) - before < 3 * 16 + 5 * 12 + 80


def test_working_memory_is_counted_and_given_back_and_its_lack_fails_one_call(forest):
    with serve(forest, "--threads", 4) as server, connect(server.address) as calls:
        calls.Explain(model="m", batch=batch_of(table(1)), pairs={})
        assert server.metrics()[WORKING] > 16 << 20
        eventually(lambda: server.metrics()[WORKING] == 0)
        pid, unlimited = server.process.pid, resource.RLIM_INFINITY
        resource.prlimit(
            pid, resource.RLIMIT_DATA, ((mebibytes(pid, "VmData") + 12) << 20, unlimited)
        )
        with fails("RESOURCE_EXHAUSTED", "not enough memory"):
            calls.Explain(model="m", batch=batch_of(table(1)), pairs={})
        resource.prlimit(pid, resource.RLIMIT_DATA, (unlimited, unlimited))
        calls.Explain(model="m", batch=batch_of(table(1)), pairs={})


def test_work_that_cannot_fit_fails_alone(api, forest):
    flags = ["--memory-mib", 256, "--model-memory-mib", 256, "--threads", 1]
    with serve(forest, *flags) as server, connect(server.address) as calls:
        with fails("RESOURCE_EXHAUSTED", "give the server more memory"):
            calls.Explain(model="m", batch=batch_of(table(1)), pairs={})
        with fails("RESOURCE_EXHAUSTED", "a batch in place of records"):
            calls.Predict(model="m", records=[{}] * 200_000)
        calls.Explain(model="m", batch=batch_of(table(1)))
        eventually(lambda: server.metrics()[PREPARED] == 0)
    assert "too little" in refusal("serve", "--models", forest, "--memory-mib", 40)


def test_a_model_that_declares_more_features_than_fit_is_refused_unread(tmp_path):
    (tmp_path / "census").symlink_to(DEMO / "census")
    (tmp_path / "m/1").mkdir(parents=True)
    model = json.loads(xgboost.train({}, xgboost.DMatrix([[1], [2]], [1, 2]), 1).save_raw("json"))
    model["learner"]["learner_model_param"]["num_feature"] = str(1 << 22)
    (tmp_path / "m/1/model.json").write_text(json.dumps(model))
    with serve(tmp_path, "--memory-mib", 512) as server:
        assert "4194304 features need" in server.events("model_failed")[0]["message"]
        assert peak_mib(server) < 100


@pytest.mark.parametrize("ending", ["the caller goes", "the server drains"])
def test_a_long_preparation_holds_up_nobody_and_stops(api, forest, ending):
    with serve(forest, "--drain", 3600) as server, connect(server.address) as calls:
        models = server.metrics()["understory_model_memory_bytes"]
        long = calls.raw["Explain"].future(against(api, 150_000))
        eventually(lambda: server.metrics()[PREPARED] > 8 << 20)
        calls.raw["Explain"](against(api, 1))
        assert not long.done()
        assert server.metrics()["understory_model_memory_bytes"] == models
        if ending == "the caller goes":
            long.cancel()
            eventually(lambda: server.metrics()[PREPARED] == 0)
        else:
            server.process.send_signal(signal.SIGINT)
            assert (long.code().name, long.details()) == ("UNAVAILABLE", "the server is stopping")
            assert server.process.wait(30) == 0


@pytest.mark.parametrize("device", BINARIES)
def test_pinned_buffers_are_counted(device):
    with serve(DEMO, "--memory-mib", 512, device=device) as server:
        assert (0 < server.metrics()[WORKING] < 32 << 20) == (device == "cuda")


def test_idle_connections_do_not_stop_scrapes():
    with serve(DEMO) as server, contextlib.ExitStack() as stack:
        url = urlsplit(server.metrics_url)
        idle = [
            stack.enter_context(socket.create_connection((url.hostname, url.port)))
            for _ in range(20)
        ]
        assert server.metrics()["understory_ready"] == 1
        idle[0].settimeout(20)
        assert idle[0].recv(12) == b""
