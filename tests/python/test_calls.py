"""Deadlines, TLS, tokens, retries and broken streams, for the blocking and the asyncio client."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import pickle
import shutil
import socket
import threading

import grpc
import numpy as np
import pandas as pd
import pytest
import trustme

import understory
from tests.python.loans import NUMBERS, make_loans, xgb
from tests.python.network import NameServer, Relay, running
from tests.support.binary import DEMO, eventually, serve
from understory.calls import call, connection, transport
from understory.inputs import batches
from understory.v1 import models_pb2, models_pb2_grpc

QUICK = understory.Retry(attempts=3, first_wait=0.001)


class Awaiting:
    """An AsyncClient that is called as a Client is."""

    def __init__(self, runner, *arguments, **options):
        self.runner, self.client = runner, understory.AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        method = getattr(self.client, name)
        return lambda *arguments, **options: self.runner.run(method(*arguments, **options))


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:

        def make(*arguments, **options):
            if request.param == "blocking":
                client = understory.Client(*arguments, **options)
            else:
                client = Awaiting(runner, *arguments, **options)
            stack.callback(client.close)
            return client

        yield make


@pytest.fixture(scope="module")
def versions():
    """Two models of one table, and many rows of it."""
    table, risk = make_loans()
    models = [xgb("Regressor").fit(table[NUMBERS], sign * risk) for sign in (1, -1)]
    return models, make_loans(60_000, seed=1)[0][NUMBERS]


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = {name: each for name, each in vars(kind).items() if not name.startswith("_")}
        return {name: inspect.signature(each) for name, each in public.items()}

    assert methods(understory.Client) == methods(understory.AsyncClient)


@pytest.mark.parametrize("kind", [understory.Client, understory.AsyncClient, understory.Model])
def test_help_lists_a_methods_own_options(kind):
    explain, predict = inspect.getdoc(kind.explain), inspect.getdoc(kind.predict)
    assert "SHAP" in explain.splitlines()[0]
    assert "\n    background: " in explain
    assert "\n    keep_going: " in predict
    assert "background" not in predict


def test_every_rpc(connect, service, credit, monkeypatch):
    model, table = credit
    used, make = set(), transport.Stubs.__missing__
    monkeypatch.setattr(transport.Stubs, "__missing__", lambda *a: used.add(a[1]) or make(*a))
    client = connect(service.address)
    fitted = client.fit(table, categorical=["job"], continuous=["age"], normalize=False)
    for request_bytes in (batches.USUAL_BYTES, 1000):
        monkeypatch.setattr(batches, "USUAL_BYTES", request_bytes)
        for method in (client.predict, client.explain, client.reasons):
            probabilities = method("credit", table).probabilities
            np.testing.assert_allclose(probabilities, model.predict_proba(table), atol=1e-6)
        decoded = client.decode(fitted, client.transform(fitted, table))
        assert list(decoded["job"]) == list(table["job"])
        assert len(client.what_if("credit", table[:40], vary="age")) == 40
        assert client.recourse("credit", table[:40], to="repaid", vary="age").proven.all()
    assert client.summarize("credit", table).rows == len(table)
    assert client.compare("credit", "credit", table).decisions_changed == 0
    assert client.get_model("credit").classes == ["repaid", "defaulted"]
    assert not any(status.serving for status in client.unload_model("census"))
    assert [status.serving for status in client.load_model("census")] == [True]
    assert {"census", "credit"} <= {status.model.name for status in client.list_models()}
    assert used == set(call.METHODS)


def test_errors_are_typed_and_carry_the_servers_message(connect, service, credit):
    client = connect(service.address)
    with pytest.raises(understory.NotFoundError) as caught:
        client.predict("nothing", credit[1])
    with grpc.insecure_channel(service.address) as channel, pytest.raises(grpc.RpcError) as raw:
        models_pb2_grpc.ModelServiceStub(channel).GetModel(
            models_pb2.GetModelRequest(model="nothing")
        )
    assert str(caught.value) == raw.value.details()
    assert type(pickle.loads(pickle.dumps(caught.value))) is understory.NotFoundError
    rows = pd.concat([credit[1]] * 200, ignore_index=True).astype({"age": float})
    rows.loc[20_000, "age"] = np.inf
    for method in [client.predict, client.summarize] * 5:  # The error races with the writes.
        with pytest.raises(understory.InvalidArgumentError, match='row 20001, column "age"'):
            method("credit", rows)


def test_a_failure_while_sending_is_not_taken_for_the_end(connect, service, credit, monkeypatch):
    monkeypatch.setattr(batches, "USUAL_BYTES", 3000)
    write = batches.Batches._write

    def fail_later(self, parts, first, start, stop):
        if start > 300:
            raise OSError("the disk went away")
        return write(self, parts, first, start, stop)

    monkeypatch.setattr(batches.Batches, "_write", fail_later)
    client = connect(service.address)
    for method in (client.predict, client.summarize):
        with pytest.raises(OSError, match="the disk went away"):
            method("credit", credit[1])


def test_a_new_version_with_other_columns_is_noticed(connect, service):
    table, risk = make_loans()
    client, name = connect(service.address), None
    for columns in (["age", "debt"], ["debt", "age"], ["income", "age", "late"], ["owner"]):
        model = xgb("Regressor").fit(table[columns], risk)
        name = service.publish(model, name)
        result = client.explain(name, table)
        assert result.names == columns
        np.testing.assert_allclose(result.prediction, model.predict(table[columns]), atol=1e-5)


class Answered(threading.Semaphore):
    """A call's `progress`, which is released once for each reply that the client has read."""

    def __init__(self):
        super().__init__(0)

    def __call__(self, done, total):
        if done:
            self.release()


def test_a_broken_stream_resumes_on_its_version(connect, service, versions, tmp_path):
    """After the first break, the server that answers has a newer version too."""
    (old, new), rows = versions
    name = service.publish(old)
    shutil.copytree(service.folder / name, tmp_path / name)
    understory.export(new, tmp_path / name)
    rows = rows.assign(age=rows["age"].astype(float).mask(rows.index == 59_000, np.inf))
    answered = Answered()
    with (
        serve(tmp_path) as other,
        running(
            Relay([service.address, other.address], [700_000] * 3, may_break=answered)
        ) as relay,
    ):
        # Fewer attempts than breaks: progress starts the count again.
        client = connect(relay.address, retry=understory.Retry(attempts=3, first_wait=0.4))
        result = client.explain(name, rows, keep_going=True, progress=answered)
        assert relay.breaks == 3
        assert result.model.version == 1
        assert client.predict(name, rows[:5]).model.version == 2
    whole = service.client.explain(name, rows, keep_going=True)
    np.testing.assert_array_equal(result.contributions, whole.contributions)
    assert (result.problems, result.counts) == (whole.problems, whole.counts)
    assert [problem.row for problem in result.problems] == [59_000]
    np.testing.assert_allclose(result.prediction[:59_000], old.predict(rows[:59_000]), atol=1e-5)


def test_after_a_break_errors_and_totals_still_fit_the_table(connect, service, versions, tmp_path):
    (model, _), rows = versions
    name, groups = service.publish(model), np.arange(len(rows)) // 7
    with running(Relay([service.address], [500_000])) as relay:
        totals = connect(relay.address).predict(name, rows, sequences=groups, totals="sum").totals
        assert relay.breaks == 1
    np.testing.assert_allclose(totals.margin, np.bincount(groups, model.predict(rows)), atol=1e-4)
    bad = rows.assign(debt=rows["debt"].mask(rows.index == 59_000, np.inf))
    bad.to_parquet(tmp_path / "rows.parquet")
    with running(Relay([service.address], [500_000])) as relay:
        with pytest.raises(
            understory.InvalidArgumentError, match=r'^row 59001, column "debt"'
        ) as caught:
            connect(relay.address).predict(name, tmp_path / "rows.parquet")
        assert relay.breaks == 1
    assert (caught.value.row, caught.value.column, caught.value.kind) == (
        59_000,
        "debt",
        "infinite",
    )


def test_a_stream_does_not_resume_on_other_files(connect, service, versions, tmp_path):
    (old, new), rows = versions
    name = service.publish(old)
    understory.export(new, tmp_path / name)
    answered = Answered()
    with (
        serve(tmp_path) as other,
        running(Relay([service.address, other.address], [700_000], may_break=answered)) as relay,
        pytest.raises(understory.ModelChangedError, match=f"{name}:1 now has other files"),
    ):
        connect(relay.address).explain(name, rows, progress=answered)


def test_round_robin_over_a_name(connect, service, versions, tmp_path):
    """Its two addresses lead to servers with different versions, as in a rollout."""
    models, rows = versions
    name = service.publish(models[0])
    for model in models:
        understory.export(model, tmp_path / name)
    with contextlib.ExitStack() as stack:
        other = stack.enter_context(serve(tmp_path))
        port = stack.enter_context(running(Relay([service.address]))).server_address[1]
        stack.enter_context(running(Relay([other.address], address=("127.0.0.2", port))))
        names = stack.enter_context(running(NameServer(["127.0.0.1", "127.0.0.2"])))
        client = connect(f"dns://127.0.0.1:{names.server_address[1]}/understory.test:{port}")
        eventually(lambda: {client.get_model(name).id.version for _ in range(2)} == {1, 2})
        for _ in range(4):
            result = client.predict(name, rows[:9])
            expected = models[result.model.version - 1].predict(rows[:9])
            np.testing.assert_allclose(result.prediction, expected, atol=1e-5)


class Scripted(models_pb2_grpc.ModelServiceServicer):
    """Fails each call with the next code and pushback, and then answers."""

    def __init__(self, *failures):
        self.failures, self.calls, self.release = list(failures), [], threading.Event()

    def ListModels(self, request, context):  # noqa: N802
        self.calls.append(dict(context.invocation_metadata()))
        if self.failures:
            code, pushback = self.failures.pop(0)
            context.set_trailing_metadata([("grpc-retry-pushback-ms", pushback)] * bool(pushback))
            context.abort(code, "not now")
        return models_pb2.ListModelsResponse()

    def GetModel(self, request, context):  # noqa: N802
        self.release.wait(30)
        return models_pb2.GetModelResponse()

    @contextlib.contextmanager
    def serving(self):
        server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
        models_pb2_grpc.add_ModelServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            self.release.set()
            server.stop(0).wait()


BUSY = (grpc.StatusCode.UNAVAILABLE, None)


@pytest.fixture
def waits(monkeypatch):
    """The waits between tries, which are recorded and not waited."""
    recorded, wait_after = [], connection.Attempts.wait_after
    monkeypatch.setattr(
        connection.Attempts, "wait_after", lambda *a: recorded.append(wait_after(*a)) or 0
    )
    return recorded


def test_waits_double_and_honour_pushback(connect, waits):
    server, tokens = Scripted(BUSY, BUSY, BUSY, BUSY, (BUSY[0], "60000")), iter("abcdef")
    with server.serving() as address:
        client = connect(address, retry=understory.Retry(6, 1, 5), token=lambda: next(tokens))
        assert client.list_models(metadata={"X-Request-Id": "7"}) == []
    assert all(most / 2 <= wait <= most for wait, most in zip(waits[:4], [1, 2, 4, 5], strict=True))
    assert waits[4:] == [60]
    assert [each["authorization"] for each in server.calls] == [f"Bearer {t}" for t in "abcdef"]
    assert {each["x-request-id"] for each in server.calls} == {"7"}


@pytest.mark.parametrize(
    ("failure", "error", "calls"),
    [
        (BUSY, understory.UnavailableError, 3),
        ((BUSY[0], "-1"), understory.UnavailableError, 1),
        ((BUSY[0], "60000"), understory.DeadlineExceededError, 1),
        ((grpc.StatusCode.NOT_FOUND, None), understory.NotFoundError, 1),
        ((grpc.StatusCode.RESOURCE_EXHAUSTED, None), understory.ResourceExhaustedError, 1),
        ((grpc.StatusCode.DATA_LOSS, None), understory.CallError, 1),
    ],
)
def test_when_retries_stop(connect, failure, error, calls):
    server = Scripted(*[failure] * 5)
    with server.serving() as address, pytest.raises(error, match="not now"):
        connect(address, retry=QUICK, timeout=30).list_models()
    assert len(server.calls) == calls


def test_deadlines(connect):
    with Scripted().serving() as address:
        with pytest.raises(understory.DeadlineExceededError):
            connect(address, timeout=0.05).get_model("slow")
        with pytest.raises(TimeoutError):
            connect(address, timeout=600).predict("slow", [], timeout=0.05)


def test_no_server(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(understory.UnavailableError, match="Connection refused"):
            connect(f"127.0.0.1:{reserved.getsockname()[1]}", retry=QUICK).list_models()


def test_mutual_tls_and_tokens(connect, tmp_path):
    authority = trustme.CA()
    ours, theirs = authority.issue_cert("client.test"), authority.issue_cert("server.test")
    files = {
        "tls-cert": theirs.cert_chain_pems[0].bytes(),
        "tls-key": theirs.private_key_pem.bytes(),
        "tls-client-ca": authority.cert_pem.bytes(),
        "tokens": b"a-token-for-the-callers\n",
        "admin-tokens": b"a-token-for-the-admins\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    trusting = {"ca": tmp_path / "tls-client-ca", "server_name": "server.test"}
    own = {"cert": ours.cert_chain_pems[0].bytes(), "key": ours.private_key_pem.bytes()}
    tls = understory.Tls(**trusting, **own)
    with serve(DEMO, *(f"--{name}={tmp_path / name}" for name in files)) as server:
        for wrong in (False, True, understory.Tls(**trusting)):
            with pytest.raises(understory.UnavailableError):
                connect(server.address, tls=wrong, retry=QUICK).list_models()
        with pytest.raises(understory.UnauthenticatedError):
            connect(server.address, tls=tls, token="wrong").list_models()
        with pytest.raises(understory.PermissionDeniedError):
            connect(server.address, tls=tls, token="a-token-for-the-callers").load_model("census")
        assert connect(server.address, tls=tls, token="a-token-for-the-admins").load_model("census")
        (tmp_path / "tls-client-ca").unlink()
        with understory.Client(server.address, tls=tls, token="a-token-for-the-callers") as used:
            assert "token-for" not in repr(used) + repr(used._connection)
            assert pickle.loads(pickle.dumps(used)).list_models() == used.list_models() != []


def test_threads_and_tasks_share_a_client(service, grades):
    model, matrix = grades
    pieces, expected = np.array_split(matrix, 40), model.predict_proba(matrix)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda rows: service.client.predict("grades", rows), pieces))
    np.testing.assert_allclose(
        np.vstack([each.prediction for each in results]), expected, atol=1e-6
    )

    async def together():
        async with understory.AsyncClient(service.address) as client:
            started = asyncio.Event()
            many = np.tile(matrix, (500, 1))
            bulk = asyncio.create_task(
                client.explain("grades", many, progress=lambda done, _: done and started.set())
            )
            await started.wait()
            bulk.cancel()
            with pytest.raises(asyncio.CancelledError):
                await bulk
            return await asyncio.gather(*(client.predict("grades", rows) for rows in pieces))

    results = asyncio.run(together())
    np.testing.assert_allclose(
        np.vstack([each.prediction for each in results]), expected, atol=1e-6
    )
