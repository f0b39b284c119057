"""The operations that list, load and unload models through ModelService."""

from understory.calls.call import Call, Operation
from understory.v1 import models_pb2 as api


def list_models() -> Operation[list[api.ModelStatus]]:
    reply = yield Call.unary("ListModels", api.ListModelsRequest())
    return list(reply.models)


def load_model(model: str) -> Operation[list[api.ModelStatus]]:
    reply = yield Call.unary("LoadModel", api.LoadModelRequest(model=model))
    return list(reply.versions)


def unload_model(model: str) -> Operation[list[api.ModelStatus]]:
    reply = yield Call.unary("UnloadModel", api.UnloadModelRequest(model=model))
    return list(reply.versions)
