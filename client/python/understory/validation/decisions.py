"""Reads the rows of a decision log."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from understory.errors import InvalidArgumentError
from understory.inputs.files import PathName
from understory.libraries import need

if TYPE_CHECKING:
    import pandas

INDEX = ["time", "request_id", "row", "version", "decision"]


def _records(path: Path) -> Iterator[dict[str, Any]]:
    files = path.rglob("decisions-*.jsonl") if path.is_dir() else [path]
    for file in sorted(files, key=lambda each: each.name):
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    break  # It is torn, and was never answered.
                try:
                    record = json.loads(line)
                    if record["format_version"] != 1:
                        raise ValueError("its format is newer")
                except (ValueError, KeyError, TypeError) as error:
                    raise InvalidArgumentError(
                        f"{file}, line {number} is not a record of a decision log: {error}"
                    ) from None
                yield record


def read_decisions(log: PathName, model: str | None = None) -> "pandas.DataFrame":
    """The rows that a model decided, ready for compare, report or predict.

    The columns are the model's, as text. The index has the time, request id, row, version and
    decision. The chain is not checked; `understory replay` does that.

    Args:
        log: The folder that `serve --decisions` wrote, or one of its files.
        model: Its name, if the log has several; or "name:3" for one version's decisions.
    """
    pd = need("pandas", "read_decisions")
    rows: list[dict[str, str | None]] = []
    index, models = [], set()
    for record in _records(Path(log).expanduser()):
        if not record["rows"] or record["method"].startswith(("WhatIf", "Recourse")):
            continue
        models.add(record["model"])
        version = f"{record['model']}:{record['version']}"
        if model not in (None, record["model"], version) or (model is None and len(models) > 1):
            continue
        if rows and rows[0].keys() != set(record["columns"]):
            raise InvalidArgumentError(
                f'the versions in {log} read different columns; name one, as model="{version}"'
            )
        if record["rows"][0]["base_margin"]:
            raise InvalidArgumentError(f"{version} was sent base margins, which belong to it alone")
        for at, row in enumerate(record["rows"]):
            if row["error"] is None:
                rows.append(dict(zip(record["columns"], row["cells"], strict=True)))
                call = record["time"], record["request_id"], record["first_row"] + at
                index.append((*call, record["version"], row["predicted_class"]))
    if not rows or (model is None and len(models) > 1):
        names = ", ".join(sorted(models))
        advice = f"{names}; name one as model" if models else "no model"
        raise InvalidArgumentError(f"{log} has decisions of {advice}")
    table: pandas.DataFrame = pd.DataFrame(rows, pd.MultiIndex.from_tuples(index, names=INDEX))
    return table
