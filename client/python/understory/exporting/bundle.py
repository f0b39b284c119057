"""Makes the files of a bundle from a fitted object."""

import functools
import hashlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from understory.engine import Bundle, is_installed
from understory.errors import CallError, ExportError, InvalidArgumentError, UnavailableError
from understory.exporting import output_stage
from understory.exporting.checks import Checker
from understory.exporting.decisions import add_decisions, type_of
from understory.exporting.distributions import add_distributions, add_quantiles
from understory.exporting.input_stage import InputStage, trace_input_stage
from understory.exporting.offsets import with_offsets
from understory.exporting.origin import origin_of
from understory.exporting.original import Original
from understory.exporting.prefitted import prefitted_input_stage
from understory.exporting.probes import Prober
from understory.exporting.program import assign_credit
from understory.exporting.proof import prove
from understory.exporting.sample import cells_in, draw, in_memory, select
from understory.exporting.serving_checks import check_explaining, check_rules
from understory.exporting.serving_keys import as_json, parse_serving, settle_version
from understory.exporting.settings import Settings
from understory.exporting.traced import as_frame
from understory.inputs.batches import Batches, columns_of
from understory.inputs.tables import table_of
from understory.model import Model
from understory.v1.batch_pb2 import VALUE_TYPE_INTEGER, VALUE_TYPE_REAL
from understory.v1.bundle_pb2 import Ensemble, OutputStage, Serving
from understory.v1.explanation_pb2 import Background
from understory.v1.models_pb2 import ColumnInfo

MOST_SPLIT_ROWS = 20_000_000_000  # The server's limit on a background's rows times the splits.


def _add_output_stage(
    stage: OutputStage, original: Original, rows: Any, settings: Settings, unused: set[Any]
) -> None:
    """Adds what changes its predictions. A member's threshold plays no part in an ensemble."""
    if original.calibration is not None:
        output_stage.add_calibration(stage, original, original.calibration, rows)
    if original.targets:
        output_stage.add_target_steps(stage, original, rows, settings.expressions or {}, unused)


def _add_threshold(stage: OutputStage, original: Original, rows: Any) -> None:
    own = original.head.threshold
    if original.calibration is None and own is not None and not stage.HasField("threshold"):
        stage.threshold = own
    if original.threshold is not None:
        output_stage.add_threshold(stage, original, original.threshold, rows)


def _file_names(original: Original) -> dict[Original, str]:
    """Members' names have one length, so that they sort by number."""
    leaves, digits = original.leaves, len(str(len(original.leaves)))
    return {
        leaf: leaf.trees.file_name.replace(
            "model", f"member{i:0{digits}}" if original.members else "model"
        )
        for i, leaf in enumerate(leaves, 1)
    }


def _add_ensemble(
    message: Ensemble,
    original: Original,
    inputs: InputStage,
    files: dict[Original, str],
    add_stage: Callable[[OutputStage, Original], None],
) -> None:
    assert original.sum is not None
    outputs = original.head.outputs
    message.link = getattr(Ensemble, original.sum.link)
    message.classifies = original.head.classifies
    message.intercepts.extend(original.sum.intercepts or [0] * outputs)
    for term, member in zip(original.sum.terms, original.members, strict=True):
        # A binary classifier with two outputs counts by its second.
        weights = [0] * (member.head.outputs - member.width) + np.ravel(term.weights).tolist()
        own = message.members.add(input=term.input, weights=weights)
        add_stage(own.output, member)
        if member.members:
            _add_ensemble(own.ensemble, member, inputs, files, add_stage)
            continue
        reading = member.trees.serving
        own.MergeFrom(
            Ensemble.Member(
                file=files[member],
                feature_width=reading.feature_width,
                rounds=reading.rounds or None,
            )
        )
        own.features.extend(inputs.state.features[i].name for i in inputs.features[member])


def add_backgrounds(
    serving: Serving,
    columns: Sequence[ColumnInfo],
    settings: Settings,
    check: Callable[[Any], None] = lambda rows: None,
) -> None:
    for name, rows in settings.backgrounds.items():
        rows = in_memory(rows)
        rows = draw(rows, settings.background_sample or rows.shape[0])
        try:
            batch = Batches(table_of(rows), columns).whole()
            check(rows)
        except (InvalidArgumentError, ExportError) as error:
            raise ExportError(f'the background "{name}": {error}') from None
        serving.backgrounds[name].CopyFrom(Background(batch=batch))
    if settings.backgrounds and "default_background" not in (settings.serving or {}):
        names = list(settings.backgrounds)
        serving.default_background = "reference" if "reference" in names else names[0]


def _check_background(serving: Serving, checker: Checker, rows: Any) -> None:
    splits = sum(
        len(each) for trees, _ in checker.prober.models for each in trees.thresholds.values()
    )
    most_rows = MOST_SPLIT_ROWS // (splits + 1)
    if rows.shape[0] > most_rows:
        raise ExportError(f"this model takes {most_rows} rows; lower background_sample")
    frame = select(as_frame(rows), [column.name for column in checker.prober.state.columns])
    cells = np.repeat(checker.base[None], len(frame), axis=0)
    cells[:, list(checker.prober.columns)] = cells_in(frame)
    if rejected := (~checker.served(cells, serving)).sum():
        raise ExportError(f"the model or its rules reject {rejected} of its rows")


def _add_column_types(serving: Serving, checker: Checker, needed: bool) -> None:
    for i, column in checker.prober.columns.items():
        kind = type_of(checker.sample.cells[:, i])
        if kind == VALUE_TYPE_REAL and i in checker.prober.hashed and not needed:
            kind = VALUE_TYPE_INTEGER  # CatBoost's categories are integers; NaN made them floats.
        if kind and column.name not in serving.column_types:
            serving.column_types[column.name] = kind


def _input_stage(original: Original, settings: Settings, rows: Any, unused: set[Any]) -> InputStage:
    if settings.preprocessing is None:
        inputs = trace_input_stage(original, rows, settings, unused)
    elif original.shift is not None:
        raise ExportError("exposure and offset cannot be used with preprocessing=; use a Pipeline")
    else:
        inputs = prefitted_input_stage(original, settings.preprocessing, settings.sample, rows)
    if settings.credit:
        assign_credit(inputs.state, settings.credit)
    return inputs


def _add_answers(
    serving: Serving, original: Original, inputs: InputStage, settings: Settings, unused: set[Any]
) -> None:
    """Adds all that lies between the trees and a decision."""
    rows = inputs.sample.input(inputs.sample.cells)
    add_stage = functools.partial(_add_output_stage, rows=rows, settings=settings, unused=unused)
    add_stage(serving.output, original)
    _add_threshold(serving.output, original, rows)
    if original.members:
        _add_ensemble(serving.ensemble, original, inputs, _file_names(original), add_stage)
    else:
        serving.MergeFrom(original.trees.serving)
    if unused:
        key = next(iter(unused))
        raise ExportError(f"expressions has {key!r}, but no such step needs an expression")
    add_decisions(serving, original, inputs.state, settings)
    serving.exposure, serving.offset = settings.exposure or "", settings.offset or ""


def _make_files(model: Any, settings: Settings) -> tuple[dict[str, bytes], Serving, Checker]:
    """Returns the files before serving.json, in the order in which the server hashes them."""
    serving, unused = parse_serving(settings.serving), set(settings.expressions or {})
    for key in ("exposure", "offset", "ensemble"):
        if key in (settings.serving or {}):
            raise ExportError(f'serving has "{key}", which export writes itself')
    rows = (
        next(iter(settings.backgrounds.values()), None)
        if settings.sample is None
        else settings.sample
    )
    original = with_offsets(model, rows, settings.exposure, settings.offset, settings.base_margin)
    if settings.backgrounds and any(leaf.trees.is_linear for leaf in original.leaves):
        raise ExportError("linear trees cannot be explained; pass sample= in place of background=")
    inputs = _input_stage(original, settings, rows, unused)
    checker = Checker(original, Prober(inputs))
    hashed = [inputs.sample.columns[i].name for i in checker.prober.hashed]
    check_rules(serving, inputs.state, hashed)
    checker.check_sample()
    _add_answers(serving, original, inputs, settings, unused)
    checker.add_rules(serving)
    checker.add_probes(serving)
    check = functools.partial(_check_background, serving, checker)
    add_backgrounds(serving, columns_of(inputs.state), settings, check)
    check_explaining(serving, inputs.state)
    if rows is not None:
        _add_column_types(serving, checker, inputs.needed)
    files = {name: leaf.trees.save(inputs.needed) for leaf, name in _file_names(original).items()}
    if inputs.needed:
        serving.ClearField("category_columns")
        if rows is not None:
            add_distributions(inputs.state, inputs.sample)
        files["preprocessing.json"] = as_json(inputs.state)
    elif rows is not None:
        add_quantiles(serving, inputs.state, inputs.sample)
    serving.origin.CopyFrom(origin_of(original))
    serving.ClearField("files")
    serving.files.update({name: hashlib.sha256(each).hexdigest() for name, each in files.items()})
    settle_version(serving)
    return files, serving, checker


def make_bundle(fitted: Any, settings: Settings, load: Callable[[Bundle], Model]) -> Model:
    """`load` makes the Model. With the engine, its answers are checked against the object's."""
    with warnings.catch_warnings(action="ignore"):  # Libraries warn about the unusual probe rows.
        warnings.filterwarnings("default", "the CPU is standing in for the GPU")
        try:
            files, serving, checker = _make_files(fitted, settings)
            model = load(Bundle(tuple(files.items())).with_serving(as_json(serving)))
            if is_installed():
                prove(model, serving, checker)
            return model
        except (ExportError, UnavailableError, ImportError, MemoryError, OSError):
            raise
        except CallError as error:
            raise ExportError(str(error)) from None
        except Exception as error:  # Any of several libraries may fail, in its own way.
            raise ExportError(
                f"this {type(fitted).__name__} could not be read: {type(error).__name__}: {error}"
            ) from error
