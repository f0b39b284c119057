"""The blocking client, and what it shares with the one for asyncio."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

from understory.calls import comparing, models, scoring, training, transport, varying, versions
from understory.calls import options as o
from understory.calls.call import Operation, T, run
from understory.calls.connection import Attempts, Connection, Retry, Tls
from understory.calls.models import ModelName
from understory.calls.option_help import with_option_help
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


class BaseClient:
    """The connection that Client and AsyncClient both have."""

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        tls: bool | Tls = False,
        token: str | Callable[[], str] | None = None,
        timeout: float | None = None,
        retry: Retry | None = None,
        channel_options: Mapping[str, str | int] | None = None,
    ) -> None:
        """Makes a client, which connects when it is first used.

        Args:
            address: HOST:PORT. Calls go in turn to every address that the host resolves to.
            tls: True for TLS with the usual roots, or a Tls for other settings.
            token: The bearer token, or a function that is asked for it before each try.
            timeout: The seconds that a method may take, retries included; by default no limit.
            retry: How often a call is tried while the server is unavailable; by default Retry().
            channel_options: gRPC's channel arguments, by name.
        """
        if address.startswith(("http://", "https://", "grpc://")):
            raise ValueError(f"the address is {address!r}; give HOST:PORT, and tls=True for TLS")
        secure = Tls() if tls is True else tls or None
        options = dict(channel_options or {})
        self.__setstate__(Connection(address, secure, token, timeout, retry or Retry(), options))

    def __getstate__(self) -> Connection:
        return self._connection

    def __setstate__(self, connection: Connection) -> None:
        self._connection = connection
        self._catalog: versions.Catalog = {}
        self._lock = threading.Lock()
        self._stubs: transport.Stubs | None = None
        self._process = os.getpid()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._connection.address!r})"

    def _open(self) -> transport.Stubs:
        """Opens a channel on first use, and after a fork, which cannot share it."""
        with self._lock:
            if self._stubs is None or self._process != os.getpid():
                self._stubs, self._process = transport.Stubs(self._connection.open()), os.getpid()
            return self._stubs

    def _close(self) -> None:
        with self._lock:
            stubs, self._stubs = self._stubs, None
        if stubs is not None:
            stubs.channel.close()

    def _attempts(self, options: Mapping[str, object], kind: type) -> Attempts:
        o.check_options(options, kind)
        return Attempts(self._connection, options)

    def _transform(
        self, source: ModelName | Fitted, rows: o.Rows, options: Any
    ) -> Operation[Features]:
        decode = functools.partial(_decode_blocking, self._connection)
        return training.transform(self._catalog, source, rows, options, decode)


def _decode_blocking(
    connection: Connection, source: ModelName | Fitted, features: Features
) -> dict[str, Array]:
    client = Client.__new__(Client)
    client.__setstate__(connection)
    with client:
        return client.decode(source, features)


@with_option_help
class Client(BaseClient):
    """A blocking client for an Understory server. Threads may share one, and it can be pickled.

    A method's `model` is "name" for the newest version, "name:3", or a label such as "name:stable".
    It may also be a version as export, get_model, list_models or a result's `model` gives it.

    Its `rows` are a table of pandas, Polars or Arrow, an array, a sparse matrix, a list of dicts, a
    dict of columns or of one row's cells, or the paths of files. Columns match by name where both
    the rows and the model have names, and otherwise by position. A failed call raises CallError.
    """

    def _run(self, operation: Operation[T], options: Mapping[str, object], kind: type) -> T:
        attempts = self._attempts(options, kind)
        return run(operation, functools.partial(transport.perform, self._open(), attempts))

    def predict(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.PredictOptions]
    ) -> Predictions:
        """Returns each row's margin and prediction, and any score and predicted class."""
        operation = scoring.predict(self._catalog, model, rows, options)
        return self._run(operation, options, o.PredictOptions)

    def explain(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.ExplainOptions]
    ) -> Explanation:
        """Returns what predict does, and each column's exact SHAP contribution to each row."""
        operation = scoring.explain(self._catalog, model, rows, options)
        return self._run(operation, options, o.ExplainOptions)

    def reasons(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.ReasonOptions]
    ) -> Reasons:
        """Returns what predict does, and the few columns that did most for each row's outcome."""
        operation = scoring.reasons(self._catalog, model, rows, options)
        return self._run(operation, options, o.ReasonOptions)

    def summarize(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.SummarizeOptions]
    ) -> Summary:
        """Returns each column's mean contribution over the rows, and with labels the error."""
        operation = scoring.summarize(self._catalog, model, rows, options)
        return self._run(operation, options, o.SummarizeOptions)

    def compare(
        self, before: ModelName, after: ModelName, rows: o.Rows, **options: Unpack[o.CompareOptions]
    ) -> Comparison:
        """Finds the rows whose decision `after` changes, and the columns that account for it."""
        operation = comparing.compare(before, after, rows, options)
        return self._run(operation, options, o.CompareOptions)

    def what_if(self, model: ModelName, rows: o.Rows, **options: Unpack[o.WhatIfOptions]) -> Curves:
        """Returns each row's prediction as an exact step function of each column of `vary`."""
        operation = varying.what_if(self._catalog, model, rows, options)
        return self._run(operation, options, o.WhatIfOptions)

    def recourse(
        self, model: ModelName, rows: o.Rows, **options: Unpack[o.RecourseOptions]
    ) -> Recourse:
        """Finds the cheapest change to the columns of `vary` that takes each row to a goal."""
        operation = varying.recourse(self._catalog, model, rows, options)
        return self._run(operation, options, o.RecourseOptions)

    def score_files(
        self,
        model: ModelName,
        rows: o.Rows,
        out: PathName,
        *,
        answer: Answer = "reasons",
        keep: Sequence[str] = (),
        **options: Unpack[o.ReasonOptions],
    ) -> Scored:
        """Scores files of any size into one .parquet, .csv or .jsonl file, a line for each row.

        `rows` names the files. `answer` is the method to call on them: "predict", "explain" or
        "reasons". Only that method's options apply. `keep` names the columns to copy to `out`.
        """
        operation = score_files(self._catalog, model, rows, out, answer, keep, options)
        return self._run(operation, options, o.ReasonOptions)

    def fit(self, rows: o.Rows, **options: Unpack[o.FitOptions]) -> Fitted:
        """Fits preprocessing to the rows, as fastai's FillMissing, Categorify and Normalize do."""
        return self._run(training.fit(rows, options), options, o.FitOptions)

    def transform(
        self, source: ModelName | Fitted, rows: o.Rows, **options: Unpack[o.TransformOptions]
    ) -> Features:
        """Turns raw rows into features, with a served model's preprocessing or fit's result."""
        return self._run(self._transform(source, rows, options), options, o.TransformOptions)

    def decode(
        self, source: ModelName | Fitted, features: o.Rows, **options: Unpack[o.DecodeOptions]
    ) -> dict[str, Array]:
        """Reverses transform: returns the columns that the features came from, by name."""
        operation = training.decode(self._catalog, source, features, options)
        return self._run(operation, options, o.DecodeOptions)

    def list_models(self, **options: Unpack[o.CallOptions]) -> list[ModelStatus]:
        """Lists every version of every model, including those that failed to load."""
        return self._run(models.list_models(), options, o.CallOptions)

    def get_model(self, model: ModelName, **options: Unpack[o.CallOptions]) -> Model:
        """Describes a model: its columns, classes, groupings, backgrounds and more."""
        return self._run(models.get_model(model), options, o.CallOptions)

    def load_model(self, model: ModelName, **options: Unpack[o.CallOptions]) -> list[ModelStatus]:
        """Has the server read the model's folder now, and returns once it is being served."""
        return self._run(models.load_model(model), options, o.CallOptions)

    def unload_model(self, model: ModelName, **options: Unpack[o.CallOptions]) -> list[ModelStatus]:
        """Has the server stop serving the model until load_model is called for it."""
        return self._run(models.unload_model(model), options, o.CallOptions)

    def close(self) -> None:
        """Drops the connections. A later call opens new ones."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
