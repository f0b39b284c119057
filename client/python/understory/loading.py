"""Defines load, which puts a model in the engine within this process."""

import os
from typing import Any

from understory import engine
from understory.calls.options import check_keywords
from understory.errors import InvalidArgumentError
from understory.exporting.settings import Settings
from understory.libraries import need
from understory.model import Model
from understory.results.common import Version
from understory.v1 import inference_pb2, models_pb2


def load(
    source: Any, *, device: engine.Device | None = None, threads: int | None = None, **export: Any
) -> Model:
    """Loads a model into this process, to answer as it would on a server.

    Args:
        source: A fitted model or pipeline, or the path of a model file or of a version's folder.
        device: "cpu", "cuda", or by default "auto": a GPU if there is one and it is the quicker.
        threads: By default OMP_NUM_THREADS if it is set, or else the cores that it may use.
        **export: The arguments of understory.export, such as background and sample.

    Raises:
        ExportError: The engine could not reproduce a fitted object.
        InvalidArgumentError: The files are not a model that it can serve.
    """
    engine.check_settings(device, threads)
    check_keywords(export, ["device", "threads", *Settings.__dataclass_fields__])
    return make_model(source, Settings(**export), device, threads)


def make_model(
    source: Any, settings: Settings, device: engine.Device | None, threads: int | None
) -> Model:
    """Does the work of load and export.

    Without the engine, the source must be a fitted object, and the Model only holds its files.
    """
    if isinstance(source, Version | inference_pb2.ModelVersion | models_pb2.Model):
        raise InvalidArgumentError(
            "a version does not say where its files are; give its folder, as in "
            'f"models/{version.name}/{version.version}", or pass the version to a Client'
        )
    if isinstance(source, Model):
        device, threads = device or source._device, threads or source._threads
    device = device or "auto"
    if not isinstance(source, str | os.PathLike | Model):
        need("pandas", "A fitted model")
        from understory.exporting.bundle import make_bundle

        return make_bundle(source, settings, lambda made: Model(made, device, threads))
    bundle = source._bundle if isinstance(source, Model) else engine.Bundle.read(source)
    model = Model(bundle, device, threads)
    if settings.asks_anything:
        need("pandas", "A background, or any other argument of export,")
        from understory.exporting.amending import amend

        model = Model(amend(bundle, model.get_model(), settings), device, threads)
    model.load_model()
    return model
