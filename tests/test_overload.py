"""A busy server: sharing, cancelling, refusing and stopping."""

import itertools
import json
import queue
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pandas as pd
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.api import batch_of, connect, fails
from tests.support.binary import DEMO, EXAMPLES, answers, eventually, refusal, serve

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
BULK_WORK = 'understory_queue_work_seconds{kind="bulk"}'


@pytest.fixture(scope="module")
def endless(api, people):
    """A request that would take many minutes, in slices that each take many seconds."""
    shuffled = {
        name: cells.sample(60_000, replace=True, random_state=i).to_numpy()
        for i, (name, cells) in enumerate(people.items())
    }
    options = {"background": {"batch": batch_of(pd.DataFrame(shuffled))}, "unit": "UNIT_PREDICTION"}
    return api.ExplainRequest(
        model="census", batch=batch_of(pd.concat([people] * 10)), options=options
    )


def health(address, service):
    with grpc.insecure_channel(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
    return reply.status == reply.SERVING


def running(server, calls, request):
    """Starts the request, and returns once it is in the queue."""
    call = calls.raw["Explain"].future(request)
    eventually(lambda: server.metrics()[BULK_WORK] > 0.1)
    return call


def test_one_row_calls_pass_a_heavy_one_and_cancelling_that_stops_its_work(endless):
    with (
        serve(DEMO, "--threads", 1, "--max-work-seconds", 86400) as server,
        connect(server.address) as calls,
    ):
        heavy = running(server, calls, endless)
        for _ in range(200):
            calls.Explain(model="census", records=[RECORD])
        assert heavy.cancel()
        eventually(lambda: server.metrics()[BULK_WORK] == 0)
        with fails("DEADLINE_EXCEEDED"):
            calls.raw["Explain"](endless, timeout=1)
        eventually(
            lambda: server.metrics()["understory_open_calls"] == server.metrics()[BULK_WORK] == 0
        )


def test_one_callers_bad_rows_never_fail_anothers(api):
    records = [
        RECORD | {"age": None} if i % 3 == 0 else RECORD | {"age": i % 70} for i in range(600)
    ]
    with (
        serve(DEMO, "--threads", 1, "--max-queue-ms", 1000) as server,
        connect(server.address) as calls,
    ):
        sent = [
            calls.raw["Predict"].future(api.PredictRequest(model="census", records=[each]))
            for each in records
        ]
        assert [call.code().name for call in sent] == ["INVALID_ARGUMENT", "OK", "OK"] * 200
        alone = calls.Predict(model="census", records=records[1::3]).results
        assert [call.result().results[0] for call in sent[1::3]] == list(alone)


def test_a_full_queue_refuses_bulk_calls_with_a_pushback_and_then_recovers(api, people):
    bulk = api.ExplainRequest(model="census", batch=batch_of(pd.concat([people] * 20)))
    heavy = api.ExplainRequest(
        model="census",
        batch=bulk.batch,
        options={"background": {"batch": batch_of(people)}, "unit": "UNIT_PREDICTION"},
    )
    with (
        serve(DEMO, "--threads", 1, "--max-queue-ms", 4, "--max-work-seconds", 86400) as server,
        connect(server.address) as calls,
    ):
        accepted = []
        while server.metrics()[BULK_WORK] < 0.149:
            accepted.append(calls.raw["Explain"].future(heavy))
            eventually(lambda: server.metrics()[BULK_WORK] >= 0.0249 * len(accepted))
        with fails("UNAVAILABLE", "overloaded") as refused:
            calls.raw["Explain"](bulk)
        assert 100 <= int(dict(refused.value.trailing_metadata())["grpc-retry-pushback-ms"]) < 300
        with fails("UNAVAILABLE", "overloaded") as refused:
            calls.raw["Explain"](bulk, metadata=[("grpc-previous-rpc-attempts", "3")])
        assert 800 <= int(dict(refused.value.trailing_metadata())["grpc-retry-pushback-ms"]) < 2400
        with fails("UNAVAILABLE", "overloaded"):
            list(calls.ExplainStream(iter([bulk])))
        calls.Explain(model="census", records=[RECORD])
        assert server.metrics()["understory_refusals_total"] == 3
        assert all(call.cancel() for call in accepted)
        eventually(lambda: server.metrics()[BULK_WORK] == 0)
        assert calls.raw["Explain"](bulk).rows.count == 6000


def test_a_client_that_stops_reading_holds_bounded_memory(api, people):
    request = api.ExplainRequest(model="census", batch=batch_of(pd.concat([people] * 30)))
    with (
        serve(DEMO, "--max-queue-mib", 1) as server,
        connect(server.address, ("grpc.http2.bdp_probe", 0)) as calls,
    ):
        stream = calls.ExplainStream(itertools.repeat(request))
        rows = 'understory_rows_total{method="ExplainStream",model="census"}'
        eventually(lambda: server.metrics().get(rows) and server.metrics()[BULK_WORK] == 0)
        for _ in range(300):
            calls.Predict(model="census", records=[RECORD])
        stalled = server.metrics()
        assert stalled[rows] <= 20 * 9000
        assert 0 < stalled['understory_queue_bytes{kind="bulk"}'] < 32 << 20
        while next(stream).rows.first <= stalled[rows]:
            pass
        stream.cancel()
        eventually(lambda: server.metrics()['understory_queue_bytes{kind="bulk"}'] == 0)


def test_the_command_line_retries_a_large_call_that_was_refused(api, people):
    rows = pd.concat([people] * 20).to_csv(index=False).encode()
    assert len(rows) > 256 << 10
    refusals = []

    def refuse_once(requests, context):
        sent = list(requests)
        refusals.append(None)
        if len(refusals) == 1:
            context.abort(grpc.StatusCode.UNAVAILABLE, "overloaded")
        return calls.raw["Summarize"](iter(sent))

    with serve(DEMO) as server, connect(server.address) as calls, ThreadPoolExecutor(2) as pool:
        front = grpc.server(pool)
        models = api.ModelServiceServicer()
        models.GetModel = lambda request, _: calls.raw["GetModel"](request)
        api.add_ModelServiceServicer_to_server(models, front)
        inference = api.InferenceServiceServicer()
        inference.Summarize = refuse_once
        api.add_InferenceServiceServicer_to_server(inference, front)
        address = f"127.0.0.1:{front.add_insecure_port('127.0.0.1:0')}"
        front.start()
        try:
            [summary] = answers("summarize", "census", "-", "--server", address, stdin=rows)
        finally:
            front.stop(0)
    assert (summary["rows"], len(refusals)) == (6000, 2)


def test_a_unary_reply_that_is_not_taken_is_counted(api, people):
    request = api.ExplainRequest(model="census", batch=batch_of(pd.concat([people] * 30)))
    held = 'understory_queue_bytes{kind="bulk"}'
    rows = 'understory_rows_total{method="Explain",model="census"}'
    with (
        serve(DEMO) as server,
        grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel,
    ):
        # As a stream, so that nothing is read until it is asked for.
        call = channel.unary_stream("/understory.v1.InferenceService/Explain")
        unread = call(request.SerializeToString())
        eventually(lambda: server.metrics().get(rows))
        eventually(lambda: server.metrics()[BULK_WORK] == 0)
        assert server.metrics()[held] > 9000 * 14 * 4
        assert len(list(unread)) == 1
        eventually(lambda: server.metrics()[held] == 0)


def test_connections_have_a_limit():
    with serve(DEMO, "--max-connections", 2) as server, connect(server.address) as first:
        first.ListModels()
        with connect(server.address) as second, connect(server.address) as third:
            second.ListModels()
            with fails("UNAVAILABLE"):
                third.ListModels()


def test_a_request_that_would_swell_in_memory_is_refused_for_good(api):
    with serve(DEMO) as server, grpc.insecure_channel(server.address) as channel:
        predict = channel.unary_unary("/understory.v1.InferenceService/Predict")
        with fails("RESOURCE_EXHAUSTED", "send fewer r"):
            predict(b"\x12\x00" * 30_000_000)
        request = api.PredictRequest(model="census", records=[RECORD] * 100).SerializeToString()
        with fails("UNIMPLEMENTED"):
            predict(request, compression=grpc.Compression.Gzip)
        assert predict(request)


def test_sigterm_goes_unready_serves_on_and_finishes_accepted_work(api):
    requests = queue.Queue()
    request = api.PredictRequest(model="census", records=[RECORD])
    with (
        serve(DEMO, "--linger", 3, "--health", "127.0.0.1:0") as server,
        connect(server.address) as calls,
    ):
        for address in (server.address, server.health_address):
            assert (health(address, "liveness"), health(address, "readiness")) == (True, True)
        with connect(server.health_address) as side, fails("UNIMPLEMENTED"):
            side.ListModels()
        listed = subprocess.run(
            ["grpcurl", "-plaintext", server.health_address, "list"],
            capture_output=True,
            check=False,
        )
        assert b"does not support the reflection API" in listed.stderr
        stream = calls.PredictStream(iter(requests.get, None))
        requests.put(request)
        next(stream)
        server.process.terminate()
        eventually(lambda: not health(server.address, "readiness"))
        calls.raw["Predict"](request)
        eventually(lambda: calls.raw["Predict"].future(request).code().name == "UNAVAILABLE")
        assert (
            health(server.health_address, "liveness"),
            health(server.health_address, "readiness"),
        ) == (True, False)
        requests.put(request)
        requests.put(None)
        assert [reply.rows.first for reply in stream] == [1]
        assert server.process.wait(30) == 0


def test_work_past_the_drain_is_cancelled_and_the_exit_is_clean(endless):
    with (
        serve(DEMO, "--drain", 0.1, "--max-work-seconds", 86400) as server,
        connect(server.address) as calls,
    ):
        heavy = running(server, calls, endless)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
        assert heavy.code().name in ("UNAVAILABLE", "CANCELLED")


def test_a_watcher_of_health_does_not_hold_up_the_exit():
    with serve(DEMO, "--drain", 3600) as server, grpc.insecure_channel(server.address) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        next(watch)
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_a_server_is_live_but_not_ready_while_it_loads(tmp_path):
    for version in range(1, 400):
        (tmp_path / "m").mkdir(exist_ok=True)
        (tmp_path / f"m/{version}").symlink_to(DEMO / "census/1")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def first_answers():
        with grpc.insecure_channel(
            address,
            [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)],
        ) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            check(health_pb2.HealthCheckRequest(), wait_for_ready=True, timeout=60)
        return health(address, "liveness"), health(address, "readiness")

    with ThreadPoolExecutor() as pool:
        early = pool.submit(first_answers)
        with serve(tmp_path, "--health", address):
            assert (early.result(), health(address, "readiness")) == ((True, False), True)


def test_load_reports_what_the_server_answered():
    with serve(DEMO) as server:
        flags = [EXAMPLES, "--server", server.address, "--seconds", 0.5]
        [closed] = answers("load", "census", *flags, "--concurrency", 4, "--batch", 3)
        [fixed] = answers("load", "census", *flags, "--rate", 100, "--predict")
        counted = server.metrics()
        assert (
            counted['understory_rows_total{method="Explain",model="census"}']
            == 3 * closed["succeeded"]
        )
        assert (
            counted['understory_rows_total{method="Predict",model="census"}'] == fixed["succeeded"]
        )
        assert (fixed["succeeded"] + fixed["unsent"], fixed["failed"], closed["failed"]) == (
            50,
            0,
            0,
        )
        assert 0 < closed["p50_ms"] <= closed["p99_ms"] <= closed["max_ms"]
        bad = json.dumps(RECORD | {"age": None}).encode()
        assert 'no call succeeded: row 1, column "age"' in refusal(
            "load", "census", "-", *flags[1:], stdin=bad
        )
