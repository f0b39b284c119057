"""Reads and writes serving.json, and chooses the format_version that its keys need."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import json_format

from understory.errors import ExportError
from understory.v1 import explanation_pb2
from understory.v1.bundle_pb2 import Serving
from understory.v1.preprocessing_pb2 import Step


def parse_serving(keys: Mapping[str, Any] | None, earlier: bytes | None = None) -> Serving:
    """The keys, over those of an earlier serving.json."""
    serving = Serving(format_version=1)
    try:
        json_format.Parse((earlier or b"{}").decode("utf-8-sig"), serving)
        return json_format.ParseDict(dict(keys or {}), serving)
    except json_format.ParseError as error:
        raise ExportError(f"serving: {error}") from None


def is_of_version_2(steps: Sequence[Step]) -> bool:
    fields = [field.number for step in steps for field, _ in step.ListFields()]
    is_new = any(step.apply > Step.FUNCTION_FLOOR or step.bin.values for step in steps)
    return is_new or max(fields, default=0) > Step.CAST_FIELD_NUMBER


def settle_version(serving: Serving) -> None:
    """Gives it the oldest version that can hold it, so that older servers read what they can."""
    if (
        serving.HasField("ensemble")
        or serving.HasField("recourse")
        or serving.HasField("origin")
        or serving.distributions
        or serving.exposure
        or serving.offset
        or serving.output.HasField("inverse_temperature")
        or is_of_version_2(serving.output.target_steps)
        or serving.reasons.options.unit == explanation_pb2.UNIT_FACTOR
    ):
        serving.format_version = 2


def as_json(message: Any) -> bytes:
    text = json_format.MessageToJson(
        message, preserving_proto_field_name=True, indent=1, sort_keys=True
    )
    return f"{text}\n".encode()
