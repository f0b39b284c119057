"""Runs the built binary as its users do."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "models/demo/repository"
CENSUS = DEMO / "census/1"
EXAMPLES = ROOT / "models/demo/examples.jsonl"

BUILT = Path(os.environ.get("UNDERSTORY_BIN", ROOT / "bazel-bin"))
# "cuda" runs the kernels' PTX in the emulator, and never on a GPU.
BINARIES = {"cpu": BUILT / "understory", "cuda": BUILT / "understory_cuda_on_host"}


def run(*arguments, binary="cpu", stdin=b""):
    result = subprocess.run(
        [BINARIES[binary], *map(str, arguments)],
        input=stdin,
        capture_output=True,
        timeout=120,
        check=False,
    )
    return subprocess.CompletedProcess(
        result.args, result.returncode, result.stdout.decode(), result.stderr.decode()
    )


def output(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def answers(*arguments, **options):
    return [
        json.loads(line) for line in output(*arguments, "--format", "jsonl", **options).splitlines()
    ]


def refusal(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 1, result
    return result.stderr


def eventually(condition):
    """Returns the condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    address: str = ""
    metrics_url: str = ""
    health_address: str = ""
    http_address: str = ""

    @property
    def log(self):
        return self.log_file.read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.log.split("\n")[:-1]]
        return [line for line in lines if line["event"] == name]

    def metrics(self):
        """From each series, as Prometheus writes it, to its value."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        lines = opener.open(self.metrics_url).read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(value) for series, value in pairs}


@contextlib.contextmanager
def serve(models, *arguments, device="cpu", environment=None):
    """Serves on free loopback ports, and expects a clean exit on SIGTERM."""
    arguments = [*map(str, arguments)]
    usual = {
        "--listen": "127.0.0.1:0",
        "--metrics": "127.0.0.1:0",
        "--linger": "0",
        "--device": device,
    }
    for flag, value in usual.items():
        arguments += [] if flag in arguments else [flag, value]
    command = [BINARIES[device], "serve", *(["--models", models] if models else []), *arguments]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=os.environ | (environment or {})) as process,
    ):
        try:
            server = Server(process, Path(log.name))
            eventually(lambda: server.events("serving") or process.poll() is not None)
            assert process.poll() is None, server.log
            [ready] = server.events("serving")
            server.address, server.metrics_url = ready["listen"], ready["metrics"]
            server.health_address = ready.get("health", "")
            server.http_address = ready.get("http", "")
            yield server
            process.terminate()
            assert process.wait(30) == 0, server.log
        finally:
            process.kill()
