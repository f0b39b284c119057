"""Scores a Spark DataFrame. It needs PySpark and pyarrow, on the driver and on each executor."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from understory.calls import options as o
from understory.calls.models import ModelName
from understory.client import Client
from understory.errors import InvalidArgumentError
from understory.inputs.runs import Reading
from understory.jobs.answers import (
    Answer,
    check_job,
    check_version,
    kept_names,
    table_with_model,
)
from understory.libraries import need
from understory.model import Model
from understory.results.common import Version
from understory.v1 import models_pb2

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass
class _Task:
    """What each executor is sent. Its batches have the columns `read`, and then those kept."""

    scorer: Model | Client
    info: models_pb2.Model
    answer: str
    options: dict[str, Any]
    names: list[str]  # Those that the model reads, in its order.
    read: list[str]

    def answers(self, rows: Any) -> Any:
        version, ask = Version.of(self.info.id), getattr(self.scorer, self.answer)
        if isinstance(self.scorer, Client):
            ask = functools.partial(ask, version)
        table = Reading(self.info, self.options, 0).table_for_model(rows, self.names)
        result = ask(table, **self.options | {"progress": False})
        check_version(result, version)
        return table_with_model(result)

    def run(self, output: list[str], batches: Iterator[Any]) -> Iterator[Any]:
        arrow = need("pyarrow", "Spark")
        for batch in batches:
            read, kept = batch.columns[: len(self.read)], batch.columns[len(self.read) :]
            answers = self.answers(arrow.table(read, self.read))
            yield from arrow.table([*kept, *answers.columns], output).to_batches()


def score(
    frame: "DataFrame",
    scorer: Model | Client,
    model: ModelName | None = None,
    *,
    answer: Answer = "reasons",
    keep: Sequence[str] | None = None,
    **options: Unpack[o.ReasonOptions],
) -> "DataFrame":
    """Returns a line for each row: the kept columns, its answers, and the model's version.

    Args:
        frame: The rows.
        scorer: What understory.load gave, which runs in each executor; or a Client.
        model: With a Client, the model's name. The version that it means now scores every row.
        answer: Which method to call: "predict", "explain" or "reasons".
        keep: The columns to copy; by default, all of them.
        **options: That method's options, as for Client.
    """
    check_job(answer, options)
    if not isinstance(scorer, Model | Client) or isinstance(scorer, Client) == (model is None):
        raise TypeError("give what understory.load returned, or a Client and the model's name")
    info = scorer.get_model() if isinstance(scorer, Model) else scorer.get_model(model or "")
    columns, kept = frame.columns, frame.columns if keep is None else o.names_in(keep)
    reading = Reading(info, options, 0, kept if keep is not None else ())
    names = reading.names_for_model(columns)
    read = list(dict.fromkeys([*names, *reading.extras()]))
    for name in (*read, *kept):
        if columns.count(name) != 1:
            raise InvalidArgumentError(f'the rows have {columns.count(name)} columns "{name}"')

    arrow, types = need("pyarrow", "Spark"), need("pyspark.sql.types", "Spark")
    task = _Task(scorer, info, answer, dict(options), names, read)
    answers = task.answers(arrow.table([arrow.nulls(0)] * len(read), read)).schema
    kinds = {"string": types.StringType, "double": types.DoubleType, "float": types.FloatType}
    kinds["int64"] = types.LongType
    taken = {name.lower() for name in answers.names}  # Spark ignores case.
    output = kept_names(kept, lambda name: name.lower() in taken)
    fields = [frame.schema[name].dataType for name in kept]
    fields += [kinds[str(kind)]() for kind in answers.types]
    output += answers.names
    schema = types.StructType(list(map(types.StructField, output, fields)))

    # Columns go by position, since Spark would read a dot in a name as a path.
    plain = frame.toDF(*(f"c{i}" for i in range(len(columns))))
    chosen = [plain[columns.index(name)] for name in (*read, *kept)]
    for name, column in zip(names, info.columns, strict=True):
        if column.clock_time and frame.schema[name].dataType == types.TimestampType():
            # The clock is the session's, as it was for a model that was trained on toPandas().
            chosen[read.index(name)] = chosen[read.index(name)].cast("timestamp_ntz")
    inputs = plain.select(*(each.alias(f"i{i}") for i, each in enumerate(chosen)))
    return inputs.mapInArrow(functools.partial(task.run, output), schema)
