"""TLS, tokens, and what the log may hold."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import trustme

from tests.support.api import connect, fails, stubs
from tests.support.binary import CENSUS, DEMO, EXAMPLES, eventually, output, refusal, run, serve

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
PORTS = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]


def issue(authority, folder, name):
    """Writes NAME.pem, NAME.key and NAME-ca.pem, and returns the flags for the first two."""
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
    leaf.private_key_pem.write_to_path(folder / f"{name}.key")
    authority.cert_pem.write_to_path(folder / f"{name}-ca.pem")
    return ["--tls-cert", folder / f"{name}.pem", "--tls-key", folder / f"{name}.key"]


def connects(server, authority):
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with grpc.secure_channel(
        server.address, credentials, [("grpc.use_local_subchannel_pool", 1)]
    ) as channel:
        try:
            return bool(stubs(channel).ListModels().models)
        except grpc.RpcError:
            return False


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def test_certificates_rotate_and_a_half_rotation_breaks_nothing(tmp_path):
    old, new = trustme.CA(), trustme.CA()
    with serve(DEMO, *issue(old, tmp_path, "server")) as server:
        assert (connects(server, old), connects(server, new)) == (True, False)
        with connect(server.address) as plain, fails("UNAVAILABLE"):
            plain.ListModels()
        issue(new, tmp_path, "next")
        (tmp_path / "next.pem").rename(tmp_path / "server.pem")
        while not server.events("secrets_unusable"):
            assert connects(server, old)
        assert connects(server, old)
        (tmp_path / "next.key").rename(tmp_path / "server.key")
        eventually(lambda: connects(server, new))
        assert not connects(server, old)


def test_a_burst_of_handshakes_all_succeed(tmp_path):
    authority = trustme.CA()
    with (
        serve(DEMO, *issue(authority, tmp_path, "server")) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        assert all(pool.map(connects, [server] * 200, [authority] * 200))


def test_mutual_tls_takes_only_the_clients_that_its_authority_signed(tmp_path):
    known, stranger = (
        issue(trustme.CA(), tmp_path, "known"),
        issue(trustme.CA(), tmp_path, "stranger"),
    )
    flags = [*issue(trustme.CA(), tmp_path, "server"), "--tls-client-ca", tmp_path / "known-ca.pem"]
    with serve(DEMO, *flags) as server:
        command = [
            "predict",
            "census",
            EXAMPLES,
            "--server",
            server.address,
            "--tls-ca",
            tmp_path / "server-ca.pem",
        ]
        assert ">50K" in output(*command, *known)
        for others in ([], stranger):
            assert "cannot reach a server" in refusal(*command, *others)


def test_unusable_secrets_stop_the_start(tmp_path):
    flags = issue(trustme.CA(), tmp_path, "server")
    issue(trustme.CA(), tmp_path, "other")
    (tmp_path / "empty").write_text("# none yet\n")
    (tmp_path / "spaced").write_text("fine\nBearer hunter2\n")
    for wrong, message in [
        ([*flags[:3], tmp_path / "other.key"], "other.key: it is not the certificate's key"),
        ([*flags, "--tls-client-ca", tmp_path / "empty"], "empty: it holds no certificate"),
        (["--tokens", tmp_path / "empty"], "it holds no token"),
        (["--tokens", tmp_path / "spaced"], "spaced: line 2"),
        (["--admin-tokens", tmp_path / "absent"], "absent: No such file"),
    ]:
        logged = refusal("serve", "--models", DEMO, *PORTS, *wrong)
        assert (message in logged, "hunter2" in logged) == (True, False)
    for wrong in (flags[:2], ["--tokens", ""]):
        assert run("serve", "--models", DEMO, *PORTS, *wrong).returncode == 2


def test_every_call_needs_a_token_and_managing_needs_its_own(tmp_path, api, monkeypatch):
    (tokens := tmp_path / "tokens").write_bytes(
        b"# scoring\r\nfirst-secret\r\n\r\nsecond-secret\r\n"
    )
    (admins := tmp_path / "admins").write_text("admin-secret")
    with (
        serve(DEMO, "--tokens", tokens, "--admin-tokens", admins, "--log-calls") as server,
        connect(server.address) as calls,
    ):
        assert len(calls.raw) == 17
        for name, method in calls.raw.items():
            request = getattr(api, f"{name.removesuffix('Stream')}Request")()
            streams = name.endswith(("Stream", "Fit", "Summarize", "Compare"))
            sent = iter([request]) if streams else request
            for metadata in (None, bearer("first-secre"), bearer("# scoring"), bearer("")):
                with fails("UNAUTHENTICATED"):
                    list(method(sent, metadata=metadata))
        for token in ("first-secret", "second-secret", "admin-secret"):
            calls.Predict(model="census", records=[RECORD], metadata=bearer(token))
        for method in (calls.UnloadModel, calls.LoadModel):
            with fails("PERMISSION_DENIED", "admin tokens"):
                method(model="census", metadata=bearer("first-secret"))
            method(model="census", metadata=bearer("admin-secret"))

        command = ["predict", "census", EXAMPLES, "--server", server.address]
        assert "needs a token" in refusal(*command)
        assert ">50K" in output(*command, "--token-file", tokens)
        monkeypatch.setenv("UNDERSTORY_TOKEN", "second-secret")
        assert ">50K" in output(*command)
        tokens.write_text("billing: third-secret\n")
        eventually(lambda: run(*command).returncode == 1)
        assert ">50K" in output(*command, "--token-file", tokens)
        assert "-secre" not in server.log


def test_managing_is_off_beyond_loopback_even_for_a_local_caller(tmp_path):
    (tokens := tmp_path / "tokens").write_text("secret")
    with (
        serve(DEMO, "--listen", "0.0.0.0:0", "--tokens", tokens) as server,
        connect(server.address.replace("0.0.0.0", "127.0.0.1")) as calls,
    ):
        for method in (calls.LoadModel, calls.UnloadModel):
            with fails("PERMISSION_DENIED", "start it with --admin-tokens"):
                method(model="census", metadata=bearer("secret"))
        assert server.events("tokens_in_the_clear")


def test_the_log_follows_a_call_and_never_holds_its_values(tmp_path):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    for version in "12":
        shutil.copytree(CENSUS, tmp_path / "m" / version)
    private = RECORD | {"age": "private-value"}
    (tmp_path / "m/2/serving.json").write_text(
        json.dumps({"format_version": 1, "examples": [private]})
    )
    with serve(tmp_path) as server, connect(server.address) as calls:
        calls.Predict(model="m", records=[RECORD])
        with fails("INVALID_ARGUMENT", "private-value"):
            calls.Predict(
                model="m",
                records=[private],
                metadata=[("x-request-id", 'a"b'), ("traceparent", trace)],
            )
        with fails("NOT_FOUND") as unknown:
            calls.Predict(model="private-name", metadata=[("traceparent", "private-text")])
        eventually(lambda: len(server.events("call")) == 2)
        first, second = server.events("call")
        assert (
            first.items()
            >= {
                "request_id": 'a"b',
                "traceparent": trace,
                "model": "m",
                "code": "INVALID_ARGUMENT",
            }.items()
        )
        assert second["request_id"] == dict(unknown.value.trailing_metadata())["x-request-id"]
        assert 'column "age"' in server.events("model_failed")[0]["message"]
        assert "private" not in server.log
