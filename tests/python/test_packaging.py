"""understory-client installs and works outside the checkout, with nothing but what it declares."""

import json
import shutil
import sys
import zipfile

import numpy as np
import pytest

from tests.python.installing import PROJECT, commit_all, run
from tests.support.binary import ROOT

USE = """
import asyncio, importlib.metadata, json, sys
import numpy, understory

async def explain(rows):
    async with understory.AsyncClient(sys.argv[1]) as client:
        return await client.explain("grades", numpy.tile(rows, (40, 1)))

rows = numpy.load("rows.npy")
records = [dict(zip(["f0", "f1", "f2", "f3"], row)) for row in rows.tolist()]
predicted = understory.Client(sys.argv[1]).predict("grades", records)
try:
    predicted.to_pandas()
except ImportError as error:
    advice = str(error)
try:
    understory.load("model.json")
except ImportError as error:
    advice += str(error)
from understory.v1 import inference_pb2_grpc
import grpc
inference_pb2_grpc.InferenceServiceStub(grpc.insecure_channel(sys.argv[1]))
streamed = asyncio.run(explain(rows))
print(json.dumps({
    "predictions": [predicted.prediction.tolist(), streamed.prediction[-len(rows):].tolist()],
    "installed": sorted(each.name.lower() for each in importlib.metadata.distributions()),
    "advice": advice,
    "file": understory.__file__,
}))
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree's sources, which lacks the generated files."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "proto", folder / "proto")
    unwanted = shutil.ignore_patterns("v1", "__pycache__")
    shutil.copytree(ROOT / "client/python", folder / "client/python", ignore=unwanted)
    shutil.copy(ROOT / ".gitignore", folder)
    commit_all(folder)
    return folder


@pytest.fixture
def install_and_use(service, grades, tmp_path):
    def check(*requirements):
        model, matrix = grades
        python = tmp_path / "venv/bin/python"
        run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
        pip = [sys.executable, "-m", "pip", "--python", python]
        run(*pip, "install", "--no-compile", *requirements, cwd=tmp_path)
        np.save(tmp_path / "rows.npy", matrix)
        report = json.loads(run(python, "-c", USE, service.address, cwd=tmp_path))
        np.testing.assert_allclose(
            report["predictions"], [model.predict_proba(matrix)] * 2, atol=1e-6
        )
        installed = {name.replace("_", "-") for name in report["installed"]} - {"typing-extensions"}
        assert installed == {"grpcio", "numpy", "protobuf", "understory-client"}
        assert "pip install pandas" in report["advice"]
        assert "needs the engine" in report["advice"]
        assert report["file"].startswith(str(tmp_path))

    return check


def test_a_wheel_from_the_source_distribution_on_the_oldest_dependencies(
    clone, install_and_use, tmp_path
):
    build = [sys.executable, "-m", "hatchling", "build", "--directory", tmp_path, "--target"]
    run(*build, "sdist", cwd=clone / "client/python")
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "source", filter="data")
    run(*build, "wheel", cwd=next((tmp_path / "source").iterdir()))
    wheel = next(tmp_path.glob("understory_client-*-py3-none-any.whl"))
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"understory/py.typed", "understory/v1/inference_pb2.pyi"} <= names
    install_and_use(wheel, *(each.replace(">=", "==") for each in PROJECT["dependencies"]))


def test_pip_install_from_a_git_url(clone, install_and_use):
    install_and_use(f"git+{clone.as_uri()}#subdirectory=client/python")
