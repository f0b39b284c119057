"""Makes the files of a bundle from a fitted object, and writes them as the next version."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import json_format

from understory.errors import ExportError, InvalidArgumentError
from understory.exporting import output_stage, serving_keys
from understory.exporting.checks import Checker
from understory.exporting.decisions import add_decisions, type_of
from understory.exporting.distributions import add_distributions
from understory.exporting.input_stage import InputStage, trace_input_stage
from understory.exporting.original import Original
from understory.exporting.prefitted import prefitted_input_stage
from understory.exporting.probes import Prober
from understory.exporting.program import assign_credit
from understory.exporting.sample import cells_in, draw, in_memory, select
from understory.exporting.settings import Settings
from understory.exporting.traced import as_frame
from understory.inputs.batches import Batches, columns_of
from understory.inputs.tables import table_of
from understory.results.common import Version
from understory.v1.batch_pb2 import VALUE_TYPE_INTEGER, VALUE_TYPE_REAL
from understory.v1.bundle_pb2 import OutputStage, Serving

MOST_SPLIT_ROWS = 20_000_000_000  # The server's limit on a background's rows times the splits.


def _add_output_stage(
    stage: OutputStage, original: Original, inputs: InputStage, settings: Settings, unused: set[Any]
) -> None:
    rows = inputs.sample.input(inputs.sample.cells)
    if original.calibration is not None:
        output_stage.add_calibration(stage, original, original.calibration, rows)
    elif original.trees.threshold is not None and not stage.HasField("threshold"):
        stage.threshold = original.trees.threshold
    if original.threshold is not None:
        output_stage.add_threshold(stage, original, original.threshold, rows)
    if original.targets:
        output_stage.add_target_steps(stage, original, rows, settings.expressions, unused)


def _add_backgrounds(serving: Serving, checker: Checker, settings: Settings) -> None:
    wanted = columns_of(checker.prober.state)
    most_rows = MOST_SPLIT_ROWS // (sum(map(len, checker.trees.thresholds.values())) + 1)
    for name, rows in settings.backgrounds.items():
        rows = in_memory(rows)
        rows = draw(rows, settings.background_sample or rows.shape[0])
        try:
            if rows.shape[0] > most_rows:
                raise ExportError(f"this model takes {most_rows} rows; lower background_sample")
            batch = Batches(table_of(rows), wanted).whole()
            frame = select(as_frame(rows), [column.name for column in wanted])
            cells = np.repeat(checker.base[None], len(frame), axis=0)
            cells[:, list(checker.prober.columns)] = cells_in(frame)
            if rejected := (~checker.served(cells, serving)).sum():
                raise ExportError(f"the model or its rules reject {rejected} of its rows")
        except (InvalidArgumentError, ExportError) as error:
            raise ExportError(f'the background "{name}": {error}') from None
        serving.backgrounds[name].batch.CopyFrom(batch)
    if settings.backgrounds and "default_background" not in settings.serving:
        names = list(settings.backgrounds)
        serving.default_background = "reference" if "reference" in names else names[0]


def _add_column_types(serving: Serving, checker: Checker) -> None:
    for i, column in checker.prober.columns.items():
        kind = type_of(checker.sample.cells[:, i])
        if kind == VALUE_TYPE_REAL and i in checker.trees.hashed:
            kind = VALUE_TYPE_INTEGER  # CatBoost's categories are integers; NaN made them floats.
        if kind and column.name not in serving.column_types:
            serving.column_types[column.name] = kind


def _as_json(message: Any) -> bytes:
    text = json_format.MessageToJson(
        message, preserving_proto_field_name=True, indent=1, sort_keys=True
    )
    return f"{text}\n".encode()


def _input_stage(original: Original, settings: Settings, rows: Any, unused: set[Any]) -> InputStage:
    if settings.preprocessing is None:
        inputs = trace_input_stage(original, rows, settings.expressions, unused)
    else:
        inputs = prefitted_input_stage(original, settings.preprocessing, settings.sample, rows)
    if settings.credit:
        if original.trees.hashed:
            raise ExportError("credit cannot be used with CatBoost's cat_features; use a grouping")
        assign_credit(inputs.state, settings.credit)
        inputs.needed = True
    return inputs


def make_files(model: Any, settings: Settings) -> dict[str, bytes]:
    """Returns each file's contents by name, in the order in which the server hashes them."""
    original, serving = Original(model), serving_keys.parse_serving(settings.serving)
    trees, unused, rows = original.trees, set(settings.expressions), settings.sample
    rows = next(iter(settings.backgrounds.values()), None) if rows is None else rows
    if settings.backgrounds and not trees.explainable:
        raise ExportError("linear trees cannot be explained; pass sample= in place of background=")
    inputs = _input_stage(original, settings, rows, unused)
    hashed = [inputs.sample.columns[i].name for i in trees.hashed]
    serving_keys.check_rules(serving, inputs.state, hashed)
    checker = Checker(original, Prober(inputs, trees))
    checker.check_sample()
    _add_output_stage(serving.output, original, inputs, settings, unused)
    for key in unused:
        raise ExportError(f"expressions has {key!r}, but no such step needs an expression")
    add_decisions(serving, original, inputs.state, settings)
    serving.MergeFrom(trees.serving)
    checker.add_rules(serving)
    checker.add_probes(serving)
    _add_backgrounds(serving, checker, settings)
    serving_keys.check_explaining(serving, inputs.state)
    if rows is not None:
        _add_column_types(serving, checker)
    files = {trees.file_name: trees.save(inputs.needed)}
    if inputs.needed:
        serving.ClearField("category_columns")
        if rows is not None:
            add_distributions(inputs.state, inputs.sample)
        files["preprocessing.json"] = _as_json(inputs.state)
    serving.ClearField("files")
    serving.files.update({name: hashlib.sha256(each).hexdigest() for name, each in files.items()})
    return files | {"serving.json": _as_json(serving)}


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_version(folder: Path, files: Mapping[str, bytes]) -> Version:
    """Writes into a hidden folder, which servers ignore, and then renames it atomically."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".incoming-{uuid.uuid4().hex}"
    draft.mkdir()
    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
            _sync(draft / name)
        _sync(draft)
        while True:
            taken = [int(each.name) for each in folder.iterdir() if each.name.isdecimal()]
            version = max(taken, default=0) + 1
            try:
                draft.rename(folder / str(version))
                break
            except OSError as error:  # Another export may have taken the number.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _sync(folder)
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()
    return Version(folder.resolve().name, version, digest)
