"""Writes runs of answers to Parquet, CSV or JSON Lines, as the command line's --out does."""

import abc
import datetime
import json
import math
import re
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np

from understory.errors import InvalidArgumentError
from understory.jobs.answers import kept_names, model_fields, table_with_model
from understory.libraries import need
from understory.results.explanation import Explanation
from understory.results.predictions import Predictions
from understory.results.reasons import Reasons

FORMULA = r"^[ \t\r\n]*[=+@-]"
# All but line ends and tabs, with the marks that reverse the direction of text.
CONTROL = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"


class Writer(abc.ABC):
    """It gets at least one run, which may have no rows."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._arrow = file, need("pyarrow", "A job")
        self._names: list[str] | None = None
        self._writer: Any = None

    @abc.abstractmethod
    def write(self, kept: dict[str, Any], result: Predictions) -> None: ...

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _table(self, kept: dict[str, Any], result: Predictions) -> Any:
        answers = table_with_model(result)
        self._names = self._names or kept_names(kept, answers.column_names.__contains__)
        arrays = [
            self._arrow.array(cells, "string") if isinstance(cells, list) else cells
            for cells in kept.values()
        ]
        names = [*self._names, *answers.column_names]
        return self._arrow.table(
            [*arrays, *answers.columns], names, metadata=answers.schema.metadata
        )


class ParquetWriter(Writer):
    def write(self, kept: dict[str, Any], result: Predictions) -> None:
        table = self._table(kept, result)
        if self._writer is None:
            parquet = need("pyarrow.parquet", "Writing Parquet")
            self._writer = parquet.ParquetWriter(self._file, table.schema, write_page_checksum=True)
        schema = self._writer.schema
        columns = list(map(self._conformed, table.columns, schema))
        self._writer.write_table(self._arrow.table(columns, schema=schema))

    def _conformed(self, column: Any, field: Any) -> Any:
        """Files of one table may differ in a column's type. It is converted if nothing is lost."""
        if column.type == field.type:
            return column
        if column.null_count == len(column):
            return self._arrow.nulls(len(column), field.type)
        plain = column.cast(getattr(column.type, "value_type", column.type))
        try:
            if (converted := plain.cast(field.type)).cast(plain.type).equals(plain):
                return converted
        except self._arrow.ArrowException:
            pass
        raise InvalidArgumentError(
            f'the kept column "{field.name}" is {field.type} in the first file, which cannot '
            f"hold the {column.type} of a later one"
        )


def _spelt_out(text: str) -> str:
    return re.sub(CONTROL, lambda found: f"\\u{ord(found[0]):04x}", text)


def _for_spreadsheet(text: str) -> str:
    """An apostrophe goes before anything that a spreadsheet would run as a formula."""
    is_number = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]inf", text)
    return "'" * bool(re.match(FORMULA, text) and not is_number) + _spelt_out(text)


def _json(value: Any) -> str:
    """Unlike json.dumps, it keeps a decimal's digits, and writes only what JSON has."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, float | np.floating | Decimal):
        return str(value) if math.isfinite(value) else f'"{value}"'
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = f"{value.astimezone(datetime.UTC).replace(tzinfo=None)}Z"
    text = value.hex() if isinstance(value, bytes) else value
    return _spelt_out(json.dumps(text, ensure_ascii=False, default=str))


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _json(value).strip('"')


class CsvWriter(Writer):
    def write(self, kept: dict[str, Any], result: Predictions) -> None:
        table = self._table(kept, result)
        names = list(map(_for_spreadsheet, table.column_names))
        table = self._arrow.table(list(map(self._text, table.columns)), names)
        csv = need("pyarrow.csv", "Writing CSV")
        csv.write_csv(table, self._file, csv.WriteOptions(include_header=self._file.tell() == 0))

    def _text(self, column: Any) -> Any:
        arrow, compute, kind = self._arrow, need("pyarrow.compute", "Writing CSV"), column.type
        if arrow.types.is_dictionary(kind):
            return self._text(column.cast(kind.value_type))
        if getattr(kind, "tz", None):
            return column.cast(arrow.timestamp(kind.unit, "UTC"))
        if "binary" in str(kind) or kind.num_fields or isinstance(kind, arrow.BaseExtensionType):
            column = arrow.chunked_array([list(map(_as_text, column.to_pylist()))], "string")
        elif "string" not in str(kind):
            return column
        texts = column.cast("string").combine_chunks()
        risky = compute.match_substring_regex(texts, f"{FORMULA}|{CONTROL}").fill_null(False)
        safe = arrow.array(map(_for_spreadsheet, texts.filter(risky).to_pylist()), "string")
        return compute.replace_with_mask(texts, risky, safe)


def _answers(result: Predictions, row: int) -> dict[str, Any]:
    line: dict[str, Any] = {
        name: getattr(result, name)[row].reshape(-1) for name in ("margin", "prediction")
    }
    if result.class_index is not None:
        line["predicted_class"] = result.classes[result.class_index[row]]
    if result.score is not None:
        line["score"] = result.score[row]
    if isinstance(result, Explanation | Reasons):
        line |= {"unit": result.unit} if result.unit != "margin" else {}
        line |= {"rescaled": True} if result.rescaled else {}
        line["baseline"] = result.baseline[row].reshape(-1)
    if isinstance(result, Explanation):
        parts = result.contributions[row].reshape(len(result.names), -1)
        line["contributions"] = dict(zip(result.names, parts, strict=True))
    if isinstance(result, Reasons):
        why = result.reasons[row]
        line["outcome"] = why.outcome
        line["reasons"] = [
            {"name": each.name, "values": dict(sorted(each.values.items()))}
            | {"contribution": np.float32(each.contribution)}
            | {part: getattr(each, part) for part in ("code", "text") if getattr(each, part)}
            for each in why.reasons
        ]
        line["withheld"] = list(why.withheld)
    return line


class JsonLinesWriter(Writer):
    """The kept cells of a text file must be spelt as JSON already."""

    def write(self, kept: dict[str, Any], result: Predictions) -> None:
        model = model_fields(result.model)
        if self._names is None and len(result):
            taken = {
                *_answers(result, 0),
                *model,
                *["error", "problems"] * result._expects_problems,
            }
            self._names = kept_names(kept, taken.__contains__)
        notes: dict[int, dict[str, Any]] = {}
        for row, column, kind, error in result.problems:
            if error:
                notes[row] = {"error": f"{column}: {error}"}
            else:
                notes.setdefault(row, {"problems": {}})["problems"][column] = kind
        keys = list(map(_json, self._names or ()))
        cells = [
            each if isinstance(each, list) else list(map(_json, each.to_pylist()))
            for each in kept.values()
        ]
        for row in range(len(result)):
            note = notes.get(row, {})
            answers = note if "error" in note else _answers(result, row) | note
            own = "".join(
                f"{key}:{each[row] or 'null'}," for key, each in zip(keys, cells, strict=True)
            )
            self._file.write(f"{{{own}{_json(answers | model)[1:]}\n".encode())


WRITERS: dict[str, type[ParquetWriter | CsvWriter | JsonLinesWriter]] = {
    ".parquet": ParquetWriter,
    ".csv": CsvWriter,
    ".jsonl": JsonLinesWriter,
}
