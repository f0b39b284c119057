"""The client for asyncio."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from understory.calls import comparing, models, scoring, training, transport, varying
from understory.calls import options as o
from understory.calls.call import Operation, T
from understory.calls.models import ModelName
from understory.client import BaseClient, Client
from understory.inputs.cells import Array
from understory.inputs.files import PathName
from understory.jobs.answers import Answer
from understory.jobs.files import Scored, score_files
from understory.results.comparison import Comparison
from understory.results.curves import Curves
from understory.results.explanation import Explanation
from understory.results.features import Features
from understory.results.fitted import Fitted
from understory.results.predictions import Predictions
from understory.results.reasons import Reasons
from understory.results.recourse import Recourse
from understory.results.summary import Summary
from understory.v1.models_pb2 import Model, ModelStatus


class AsyncClient(BaseClient):
    """A client for asyncio: Client's methods as coroutines. Cancelling one cancels its call."""

    async def _run(self, operation: Operation[T], options: Mapping[str, object], kind: type) -> T:
        attempts = self._attempts(options, kind)
        return await transport.run_async(operation, self._open(), attempts)

    async def predict(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.PredictOptions]
    ) -> Predictions:
        operation = scoring.predict(self._catalog, model, rows, options)
        return await self._run(operation, options, o.PredictOptions)

    async def explain(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.ExplainOptions]
    ) -> Explanation:
        operation = scoring.explain(self._catalog, model, rows, options)
        return await self._run(operation, options, o.ExplainOptions)

    async def reasons(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.ReasonOptions]
    ) -> Reasons:
        operation = scoring.reasons(self._catalog, model, rows, options)
        return await self._run(operation, options, o.ReasonOptions)

    async def summarize(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.SummarizeOptions]
    ) -> Summary:
        operation = scoring.summarize(self._catalog, model, rows, options)
        return await self._run(operation, options, o.SummarizeOptions)

    async def compare(
        self, before: ModelName, after: ModelName, rows: o.Rows, **options: Unpack[o.CompareOptions]
    ) -> Comparison:
        operation = comparing.compare(before, after, rows, options)
        return await self._run(operation, options, o.CompareOptions)

    async def what_if(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.WhatIfOptions]
    ) -> Curves:
        operation = varying.what_if(self._catalog, model, rows, options)
        return await self._run(operation, options, o.WhatIfOptions)

    async def recourse(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.RecourseOptions]
    ) -> Recourse:
        operation = varying.recourse(self._catalog, model, rows, options)
        return await self._run(operation, options, o.RecourseOptions)

    async def score_files(
        self,
        model: ModelName,
        rows: o.Rows,
        out: PathName,
        *,
        answer: Answer = "reasons",
        keep: Sequence[str] = (),
        **options: Unpack[o.ReasonOptions],
    ) -> Scored:
        operation = score_files(self._catalog, model, rows, out, answer, keep, options)
        return await self._run(operation, options, o.ReasonOptions)

    async def fit(self, rows: o.Rows, **options: Unpack[o.FitOptions]) -> Fitted:
        return await self._run(training.fit(rows, options), options, o.FitOptions)

    async def transform(
        self, source: ModelName | Fitted, rows: o.Rows, **options: Unpack[o.TransformOptions]
    ) -> Features:
        return await self._run(self._transform(source, rows, options), options, o.TransformOptions)

    async def decode(
        self, source: ModelName | Fitted, features: o.Rows, **options: Unpack[o.DecodeOptions]
    ) -> dict[str, Array]:
        operation = training.decode(self._catalog, source, features, options)
        return await self._run(operation, options, o.DecodeOptions)

    async def list_models(self, **options: Unpack[o.CallOptions]) -> list[ModelStatus]:
        return await self._run(models.list_models(), options, o.CallOptions)

    async def get_model(self, model: ModelName, **options: Unpack[o.CallOptions]) -> Model:
        return await self._run(models.get_model(model), options, o.CallOptions)

    async def load_model(
        self, model: ModelName, **options: Unpack[o.CallOptions]
    ) -> list[ModelStatus]:
        return await self._run(models.load_model(model), options, o.CallOptions)

    async def unload_model(
        self, model: ModelName, **options: Unpack[o.CallOptions]
    ) -> list[ModelStatus]:
        return await self._run(models.unload_model(model), options, o.CallOptions)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()


for _name, _method in vars(AsyncClient).items():
    if not _name.startswith("_"):
        _method.__doc__ = getattr(Client, _name).__doc__
