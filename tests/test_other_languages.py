"""Builds and runs the manual's Go and Java, through a proxy that turns each first try away."""

import itertools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.support.binary import CENSUS, DEMO, EXAMPLES, ROOT, answers, serve
from tests.support.manual import code_blocks, example

PAGE = "docs/tasks/other-languages.md"
PACKAGES = os.environ.get("UNDERSTORY_LANGUAGES")
ROW = EXAMPLES.read_bytes().splitlines()[0]

pytestmark = pytest.mark.skipif(
    PACKAGES is None, reason="UNDERSTORY_LANGUAGES is unset; on Debian 12, ./dev test sets it"
)


@pytest.fixture
def address():
    tries = itertools.count()
    with serve(DEMO) as server, grpc.insecure_channel(server.address) as channel:

        def explain(request, context):
            if next(tries) == 0:
                context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
            return channel.unary_unary("/understory.v1.InferenceService/Explain")(request)

        proxy = grpc.server(ThreadPoolExecutor(1))
        methods = {"Explain": grpc.unary_unary_rpc_method_handler(explain)}
        proxy.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("understory.v1.InferenceService", methods)]
        )
        port = proxy.add_insecure_port("127.0.0.1:0")
        proxy.start()
        yield f"dns:///127.0.0.1:{port}"
        proxy.stop(None)
    assert next(tries) == 2


def assert_it_prints_the_reasons(folder, script, **variables):
    usr = Path(PACKAGES, "usr")
    (folder / "row.json").write_bytes(ROW)
    (folder / "service-config.json").write_text(*code_blocks(PAGE, "json"))
    variables |= {
        "PROTO": f"{ROOT}/proto",
        "PATH": f"{usr}/bin:{usr}/lib/go-1.19/bin:{os.environ['JAVA_HOME']}/bin:/usr/bin:/bin",
        "LD_LIBRARY_PATH": f"{usr}/lib/x86_64-linux-gnu",
        "HOME": str(folder),
    }
    result = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    [row] = answers("explain", CENSUS, "-", "--reasons", "--top", 3, stdin=ROW)
    lines = [(row["predicted_class"], row["prediction"][0])]
    lines += [(each["name"], each["contribution"]) for each in row["reasons"]]
    assert result.stdout.splitlines() == [f"{name} {value:.4f}" for name, value in lines]


def test_go(tmp_path, address):
    (folder := tmp_path / "src/understory").mkdir(parents=True)
    (folder / "main.go").write_text(*code_blocks(PAGE, "go"))
    script = example(PAGE, "--go_out", "sh") + f"go run . {address}"
    libraries = f"{tmp_path}:{PACKAGES}/usr/share/gocode"
    # This gRPC retries only when it is told to.
    assert_it_prints_the_reasons(
        folder, script, GO111MODULE="off", GOPATH=libraries, CGO_ENABLED="0", GRPC_GO_RETRY="on"
    )


def test_java(tmp_path, address):
    (tmp_path / "Score.java").write_text(*code_blocks(PAGE, "java"))
    script = 'ln -s "$(command -v grpc_java_plugin)" protoc-gen-grpc-java; PATH+=:$PWD\n'
    script += (
        example(PAGE, "--java_out", "sh") + f"javac -proc:none Score.java; java Score {address}"
    )
    assert_it_prints_the_reasons(tmp_path, script, CLASSPATH=f".:{PACKAGES}/usr/share/java/*")
