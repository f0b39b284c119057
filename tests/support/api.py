"""Python messages and stubs, generated from the proto files as any caller would."""

import importlib
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from grpc_tools import protoc
from numpy.typing import ArrayLike

PROTO = Path(__file__).parents[2] / "proto"

Json = dict[str, Any]


def generate_api(folder: Path) -> SimpleNamespace:
    """Writes the code to the folder, and returns all of its names."""
    includes = [f"-I{PROTO}", f"-I{files('grpc_tools') / '_proto'}"]
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    if protoc.main(["protoc", *includes, *outputs, *map(str, PROTO.rglob("*.proto"))]) != 0:
        raise RuntimeError("protoc failed")
    sys.path.insert(0, str(folder))
    names: Json = {}
    for path in folder.rglob("*.py"):
        names |= vars(importlib.import_module(f"understory.v1.{path.stem}"))
    return SimpleNamespace(**names)


# The rest make the fields of batch.proto's messages.


def uint32s(values: ArrayLike) -> bytes:
    return np.asarray(values, "<u4").tobytes()


def numbers(values: ArrayLike) -> Json:
    array = np.asarray(values)
    return {"type": f"DATA_TYPE_{array.dtype.name.upper()}", "values": array.tobytes()}


def text(strings: list[str]) -> Json:
    encoded = [string.encode() for string in strings]
    return {"values": b"".join(encoded), "offsets": uint32s(np.cumsum([0, *map(len, encoded)]))}


def batch_of(table: pd.DataFrame, **extras: object) -> Json:
    columns = [
        {"name": name, "numbers": numbers(cells)}
        if pd.api.types.is_numeric_dtype(cells)
        else {"name": name, "text": text(list(cells.fillna("")))}
        for name, cells in table.items()
    ]
    return {"rows": len(table), "columns": columns, **extras}
