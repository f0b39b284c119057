import importlib
import json
import sys
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from grpc_tools import protoc

pytest.register_assert_rewrite("tests.support.binary", "tests.parity.compare")

from tests.support.binary import CENSUS, ROOT  # noqa: E402


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """Every message and stub, generated from the proto files as any caller would."""
    folder = tmp_path_factory.mktemp("api")
    includes = [f"-I{ROOT / 'proto'}", f"-I{files('grpc_tools') / '_proto'}"]
    sources = [str(path) for path in (ROOT / "proto").rglob("*.proto")]
    assert protoc.main(["protoc", *includes, f"--python_out={folder}", f"--grpc_python_out={folder}", *sources]) == 0
    sys.path.insert(0, str(folder))
    names = {}
    for path in folder.rglob("*.py"):
        names |= vars(importlib.import_module(f"understory.v1.{path.stem}"))
    return SimpleNamespace(**names)


@pytest.fixture(scope="session")
def people():
    """Invented rows for the demo model, with gaps where it allows them."""
    random = np.random.default_rng(0)
    table = {}
    for column in json.loads((CENSUS / "preprocessing.json").read_text())["columns"]:
        values = column.get("vocabulary", {}).get("texts", np.arange(180) / 2)
        cells = pd.Series(random.choice(values, 300))
        table[column["name"]] = cells if column.get("required") else cells.mask(random.random(300) < 0.1)
    return pd.DataFrame(table)
