"""Applies export's arguments to a model that is already in files, by changing its serving.json."""

from dataclasses import replace

from understory.engine import Bundle
from understory.errors import ExportError
from understory.exporting.bundle import add_backgrounds
from understory.exporting.decisions import name_and_scale
from understory.exporting.serving_keys import as_json, parse_serving, settle_version
from understory.exporting.settings import Settings
from understory.results.predictions import labels_of
from understory.v1.models_pb2 import Model

FOR_FITTED_OBJECTS = ("preprocessing", "expressions", "credit", "exposure", "offset", "base_margin")


def amend(bundle: Bundle, info: Model, settings: Settings) -> Bundle:
    """`info` describes the bundle as it is. The engine checks the result when it loads that."""
    for name in FOR_FITTED_OBJECTS:
        if getattr(settings, name):
            raise ExportError(
                f"{name}= is for a fitted object; a file's steps are in its preprocessing.json"
            )
    serving = parse_serving(settings.serving, dict(bundle.files).get("serving.json"))
    own = labels_of(list(info.classes), info.class_type) or None
    if settings.classes is not None or settings.threshold is not None or settings.points:
        names = own if settings.classes is None else settings.classes
        name_and_scale(serving, own, replace(settings, classes=names))
    add_backgrounds(serving, info.columns, settings)
    settle_version(serving)
    return bundle.with_serving(as_json(serving))
