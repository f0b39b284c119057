"""The operation behind score_files, which scores files into one file, a run of rows at a time."""

import contextlib
import os
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from understory.calls import models, scoring
from understory.calls.call import Operation
from understory.calls.options import names_in
from understory.calls.progress import progress_of
from understory.calls.versions import Catalog
from understory.errors import InvalidArgumentError
from understory.inputs.files import (
    ColumnarFile,
    Files,
    PathName,
    files_in,
    given_paths,
    is_columnar,
    is_path,
    list_files,
)
from understory.inputs.runs import Reading
from understory.jobs.answers import check_job, check_version
from understory.jobs.writers import WRITERS
from understory.results.common import Counts, Version

RUN_CELLS = 1 << 21  # Rows times columns, and for contributions times outputs.


@dataclass(frozen=True)
class Scored:
    """What a job wrote. Flagged rows are among those scored, and rejected ones are not."""

    path: Path
    model: Version
    scored: int
    flagged: int
    rejected: int
    counts: dict[str, Counts]


def _check_out(out: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() not in WRITERS:
        raise InvalidArgumentError(f"out is {out}, but must end in {' or '.join(WRITERS)}")
    if out.exists() and not out.is_file():
        raise InvalidArgumentError(f"{out} is not a plain file, so it cannot be replaced")
    places = [each for each in (out.resolve(), *out.resolve().parents) if each.exists()]
    for path in inputs:
        if path.exists() and any(map(path.samefile, places)):
            raise InvalidArgumentError(f"out would change {path}, which is an input")


@contextlib.contextmanager
def _replacing(out: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all. One that is replaced keeps its mode and group."""
    out = out.resolve()
    draft = out.with_name(f".{out.name}.{secrets.token_hex(4)}")
    try:
        draft.touch(0o600 if out.exists() else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.chown(draft, -1, out.stat().st_gid)
                shutil.copymode(out, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def _inputs(files: Files, background: Any) -> list[Path]:
    other = (
        None if isinstance(background, str) and not is_path(background) else files_in(background)
    )
    return [
        path for each in (files, other) if each for path in given_paths(each) + list_files(each)
    ]


def _located(error: InvalidArgumentError, path: Path, first: int) -> None:
    """Makes an error about a run's row into one about the file's."""
    if error.row is not None:
        error.row += first
        error.args = (
            f"{path}: " + re.sub(r"row \d+", f"row {error.row + 1}", str(error), count=1),
        )


def score_files(
    catalog: Catalog,
    model: models.ModelName,
    rows: Any,
    out: PathName,
    answer: str,
    keep: Sequence[str],
    options: Any,
    local_files: list[Path] | None = None,
) -> Operation[Scored]:
    """`local_files` is set for a model in this process, whose version cannot change."""
    check_job(answer, options)
    if (files := files_in(rows)) is None:
        raise InvalidArgumentError(f"rows must be files here, and not a {type(rows).__name__}")
    out = Path(out).expanduser()
    inputs = _inputs(files, options.get("background"))
    _check_out(out, inputs + (local_files or []))
    info = yield from models.get_model(model)
    version = Version.of(info.id)
    pinned = version if local_files is None else model
    cells = RUN_CELLS // (info.outputs if answer == "explain" else 1)
    keep = list(dict.fromkeys(names_in(keep)))
    reading = Reading(info, options, cells, keep, kept_as_json=out.suffix.lower() == ".jsonl")
    paths = list_files(files)
    is_counted = options.get("progress") is not False and all(map(is_columnar, paths))
    total = sum(ColumnarFile(path).count_rows() for path in paths) if is_counted else 0
    tally: Counter[Any] = Counter()
    with (
        _replacing(out) as file,
        contextlib.closing(WRITERS[out.suffix.lower()](file)) as writer,
        progress_of(options.get("progress"), total) as report,
    ):
        for run in reading.runs(files):
            try:
                ask = getattr(scoring, answer)
                result = yield from ask(catalog, pinned, run.table, options | {"progress": False})
            except InvalidArgumentError as error:
                _located(error, run.path, run.first)
                raise
            check_version(result, version)
            writer.write(run.kept, result)
            verdicts = {
                each.row: "rejected" if each.error else "flagged" for each in result.problems
            }
            tally.update(verdicts.values(), rows=len(result))
            for column, counts in result.counts.items():
                tally.update(
                    {(column, "missing"): counts.missing, (column, "unseen"): counts.unseen}
                )
            report(tally["rows"])
    names = (column.name for column in info.columns)
    seen = {name: Counts(tally[name, "missing"], tally[name, "unseen"]) for name in names}
    unusual = {name: counts for name, counts in seen.items() if any(counts)}
    scored = tally["rows"] - tally["rejected"]
    return Scored(out, version, scored, tally["flagged"], tally["rejected"], unusual)
