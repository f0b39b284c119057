"""Runs the built binary as its users do."""

import contextlib
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "models/demo/repository"
CENSUS = DEMO / "census/1"
EXAMPLES = ROOT / "models/demo/examples.jsonl"

# "cuda" is the CUDA back end's host build: the same sources, but never a GPU.
BINARIES = {
    "cpu": ROOT / "bazel-bin/understory",
    "cuda": ROOT / "bazel-bin/understory_cuda_on_host",
}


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


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    metrics_url: str
    log: str


@contextlib.contextmanager
def serve(models, *arguments, device="cpu"):
    """Serves on free loopback ports, and expects a clean exit on SIGTERM."""
    ports = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    command = [
        BINARIES[device],
        "serve",
        "--models",
        models,
        "--device",
        device,
        *ports,
        *arguments,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not (ready := re.search(r"serving on (\S+), with metrics at (\S+)", log)):
                line = process.stderr.readline()
                assert line, log
                log += line
            yield Server(process, ready[1], ready[2], log)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
