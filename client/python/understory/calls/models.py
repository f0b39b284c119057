"""Names models, and holds the operations that describe, list, load and unload them."""

from understory.calls.call import Call, Operation
from understory.errors import InvalidArgumentError
from understory.results.common import Version
from understory.v1 import models_pb2 as api
from understory.v1.inference_pb2 import ModelVersion

# "name", "name:3" or "name:stable", or one of the objects in which the client gives a version.
ModelName = str | Version | ModelVersion | api.Model | api.ModelStatus


def name_of(model: ModelName) -> str:
    if isinstance(model, str):
        return model
    if isinstance(model, api.Model | api.ModelStatus):
        return name_of(model.id if isinstance(model, api.Model) else model.model)
    if isinstance(model, Version | ModelVersion):
        return f"{model.name}:{model.version}" if model.version else model.name
    raise InvalidArgumentError(
        f'a client takes the name of a model on its server, such as "credit", and not a '
        f"{type(model).__name__}; put a model there with understory.export(model, folder), or do "
        "without a server, as in understory.load(model).predict(rows)"
    )


def get_model(model: ModelName) -> Operation[api.Model]:
    reply = yield Call.unary("GetModel", api.GetModelRequest(model=name_of(model)))
    info: api.Model = reply.model
    return info


def list_models() -> Operation[list[api.ModelStatus]]:
    reply = yield Call.unary("ListModels", api.ListModelsRequest())
    return list(reply.models)


def load_model(model: ModelName) -> Operation[list[api.ModelStatus]]:
    reply = yield Call.unary("LoadModel", api.LoadModelRequest(model=name_of(model)))
    return list(reply.versions)


def unload_model(model: ModelName) -> Operation[list[api.ModelStatus]]:
    reply = yield Call.unary("UnloadModel", api.UnloadModelRequest(model=name_of(model)))
    return list(reply.versions)
