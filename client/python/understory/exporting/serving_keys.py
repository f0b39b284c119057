"""Reads and writes serving.json, and chooses the format_version that its keys need."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import json_format

from understory.errors import ExportError
from understory.v1 import explanation_pb2
from understory.v1.bundle_pb2 import Serving
from understory.v1.preprocessing_pb2 import Step


def _spelt_out(keys: Any, message: Any) -> Any:
    """Gives each choice its full name, such as POLICY_FLAG for "flag"."""

    def spell(value: Any, field: Any) -> Any:
        if isinstance(value, list):
            return [spell(each, field) for each in value]
        if field.enum_type and isinstance(value, str):
            names = {
                name.partition("_")[2].lower(): name for name in field.enum_type.values_by_name
            }
            return names.get(value, value)
        if not field.message_type or not isinstance(value, Mapping):
            return value
        if field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            return {key: spell(each, entry) for key, each in value.items()}
        return _spelt_out(value, field.message_type)

    fields = {} if message.file.package == "google.protobuf" else message.fields_by_name
    return {key: spell(each, fields[key]) if key in fields else each for key, each in keys.items()}


def parse_serving(keys: Mapping[str, Any] | None, earlier: bytes | None = None) -> Serving:
    """The keys, over those of an earlier serving.json."""
    serving = Serving(format_version=1)
    try:
        json_format.Parse((earlier or b"{}").decode("utf-8-sig"), serving)
        return json_format.ParseDict(_spelt_out(keys or {}, Serving.DESCRIPTOR), serving)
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
