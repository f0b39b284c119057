"""understory-engine, built by pip from a git URL and used without the checkout or its toolchain."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile

import pandas as pd
import pytest

from tests.python.installing import PROJECT, commit_all, run
from tests.support.binary import CENSUS, DEMO, EXAMPLES, ROOT, answers, output

SECOND_PYTHON = os.environ.get("UNDERSTORY_FASTAI_PYTHON")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    clone, built = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("dist")
    for name in run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    commit_all(clone)
    # The tests' own build is for this GPU, so Bazel finds nearly everything in its cache.
    pip = ["env", "UNDERSTORY_GPUS=90", sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", f"git+{clone.as_uri()}", cwd=built)
    [wheel] = built.iterdir()
    return wheel


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The bin folder of an environment with the wheel and what it declares."""
    folder = tmp_path_factory.mktemp("a user")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install"]
    run(*pip, "--no-compile", wheel, cwd=folder)
    return folder / "venv/bin"


def test_it_is_a_small_manylinux_wheel(wheel):
    assert (
        wheel.name == f"understory_engine-{PROJECT['version']}-cp311-abi3-manylinux_2_28_x86_64.whl"
    )
    assert wheel.stat().st_size < 60e6
    report = run(sys.executable, "-m", "auditwheel", "show", wheel, cwd=wheel.parent)
    assert int(re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_x86_64', report)[1]) <= 28
    names = zipfile.ZipFile(wheel).namelist()
    assert {"understory/py.typed", "understory_engine/licences/README.md"} <= set(names)


def test_it_asks_for_all_that_the_client_does():
    engine = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def needs(project):
        return set(project["dependencies"]).union(*project["optional-dependencies"].values())

    assert needs(engine) == needs(PROJECT)
    assert engine["requires-python"] == PROJECT["requires-python"]
    assert output("--version").startswith(f"understory {engine['version']}\n")


EXPLAIN = """
import json, sys, understory
row = json.loads(open(sys.argv[2]).readline())
values = understory.load(sys.argv[1]).explain([row] * 3000).contributions[-1].tolist()
mapped = {line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libunderstory" in line}
print(json.dumps([values, list(mapped)]))
"""


def assert_explains(python, folder, script=EXPLAIN):
    values, libraries = json.loads(run(python, "-c", script, CENSUS, EXAMPLES, cwd=folder))
    expected = answers("explain", CENSUS, EXAMPLES)[0]["contributions"]
    assert values == pytest.approx([each for [each] in expected.values()], abs=1e-5)
    assert libraries
    assert all(path.startswith(str(folder)) for path in libraries)


def test_it_explains_in_process(installed):
    assert_explains(installed / "python", installed.parents[1])


def test_its_command_serves_and_needs_no_toolchain(installed):
    [binary] = installed.parent.glob("lib/*/site-packages/understory_engine/bin/understory")
    assert os.environ["UNDERSTORY_ENV"] not in run("ldd", binary, cwd=installed)
    command = [installed / "understory", "serve", f"--models={DEMO}", "--linger=0"]
    command += ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
    with subprocess.Popen(command, env={}, stderr=subprocess.PIPE) as server:
        try:
            address = next(
                entry["listen"] for entry in map(json.loads, server.stderr) if "listen" in entry
            )
            call = ["explain", "census", EXAMPLES, f"--server={address}"]
            assert run(installed / "understory", *call, cwd=installed) == output(*call)
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


def test_its_command_reads_and_writes_parquet(installed, people, tmp_path):
    people.to_parquet(tmp_path / "rows.parquet")
    call = ["predict", CENSUS, "rows.parquet", "--keep", "age", "--out", "out.parquet"]
    run(installed / "understory", *call, cwd=tmp_path)
    assert pd.read_parquet(tmp_path / "out.parquet")["age"].equals(people["age"])


@pytest.mark.skipif(SECOND_PYTHON is None, reason="./dev test installs the Python with PyTorch")
@pytest.mark.parametrize("first", [True, False], ids=["loaded first", "loaded last"])
def test_it_lives_with_other_builds_of_its_libraries(wheel, tmp_path, first):
    """That Python is 3.11, and its PyTorch and gRPC bring libprotobuf, Abseil and libstdc++."""
    zipfile.ZipFile(wheel).extractall(tmp_path)
    others = """
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import grpc, sklearn.ensemble, torch, treelite, xgboost
assert (torch.ones(99, 99) @ torch.ones(99, 99)).sum() == 99**3
"""
    early = "import sys, understory\nunderstory.load(sys.argv[1])\n" * first
    assert_explains(SECOND_PYTHON, tmp_path, early + others + EXPLAIN)
