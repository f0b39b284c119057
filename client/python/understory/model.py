"""A model in this process, which answers as a Client does for one on a server."""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from understory import engine
from understory.calls import comparing, models, scoring, training, varying
from understory.calls import options as o
from understory.calls.call import Operation, T, run
from understory.calls.option_help import with_option_help
from understory.calls.versions import Catalog
from understory.errors import NotFoundError
from understory.inputs.cells import Array
from understory.inputs.files import PathName
from understory.jobs.answers import Answer
from understory.jobs.files import Scored, score_files
from understory.lending import Loan
from understory.on_device import OnDevice
from understory.results.common import Version, count_of
from understory.results.comparison import Comparison
from understory.results.curves import Curves
from understory.results.display import printable
from understory.results.explanation import Explanation
from understory.results.features import Features
from understory.results.fitted import Fitted
from understory.results.predictions import Predictions
from understory.results.reasons import Reasons
from understory.results.recourse import Recourse
from understory.results.summary import Summary
from understory.v1 import models_pb2


@with_option_help
class Model:
    """A model in this process, as understory.load returns it.

    It has Client's methods, without the model's name, and takes the same kinds of rows: a table of
    pandas, Polars or Arrow, an array, a sparse matrix, dicts, or the paths of files.

    Threads may share one. It can be pickled, with its files, and used after a fork.
    """

    def __init__(self, bundle: engine.Bundle, device: engine.Device, threads: int | None) -> None:
        self._bundle, self._device, self._threads = bundle, device, threads
        self._load: Callable[..., engine.Resident] = engine.Resident
        self._resident: engine.Resident | None = None
        self._is_unloaded = False

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_load": None, "_resident": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _load=engine.shared_resident)

    def __repr__(self) -> str:
        if self._is_unloaded:
            return "<understory.Model, unloaded>"
        about = self._open().description
        info = about.message
        return printable(
            f"<understory.Model {about.version}: {info.library}, {count_of(info.trees, 'tree')}, "
            f"{count_of(len(about.columns), 'column')}, margins in {info.margin_scale}, "
            f"on {info.device}>"
        )

    def _open(self) -> engine.Resident:
        resident = self._resident
        if resident is None or resident.forks != engine.forks:
            if self._is_unloaded:
                raise NotFoundError("the model was unloaded; call load_model")
            resident = self._resident = self._load(self._bundle, self._device, self._threads)
        return resident

    def _run(
        self,
        start: Callable[[Catalog, str], Operation[T]],
        options: Any,
        kind: type,
        loan: Loan | None = None,
    ) -> T:
        o.check_options(options, kind)
        timeout, resident = options.get("timeout"), self._open()
        deadline = None if timeout is None else time.monotonic() + timeout
        operation = start({resident.key: [resident.description]}, resident.key)
        return run(
            operation, functools.partial(resident.perform, deadline, loan.handle if loan else None)
        )

    def _run_on_rows(
        self, method: Callable[..., Operation[T]], rows: o.Rows, options: Any, kind: type
    ) -> T:
        """Lends the engine whatever lies on the GPU."""
        loan = Loan.for_any(self._open(), rows, options)
        if loan is not None:
            rows, options = loan.table_of(rows), loan.options_of(options)
        return self._run(functools.partial(method, rows=rows, options=options), options, kind, loan)

    def _score(self, method: Any, kind: type[T], rows: o.Rows, options: Any, names: type) -> T:
        if options:
            o.check_options(options, names)
        result: T | None = self._open().by_shortcut(kind, rows, options)
        if result is not None:
            return result
        answer: T = self._run_on_rows(method, rows, options, names)
        return answer

    @property
    def on_device(self) -> OnDevice:
        """predict, explain and transform, with answers that stay on the GPU."""
        return OnDevice(self._open(), self._run)

    def predict(self, rows: o.Rows, **options: Unpack[o.PredictOptions]) -> Predictions:
        """Returns each row's margin and prediction, and any score and predicted class."""
        return self._score(scoring.predict, Predictions, rows, options, o.PredictOptions)

    def explain(self, rows: o.Rows, **options: Unpack[o.ExplainOptions]) -> Explanation:
        """Returns what predict does, and each column's exact SHAP contribution to each row."""
        return self._score(scoring.explain, Explanation, rows, options, o.ExplainOptions)

    def reasons(self, rows: o.Rows, **options: Unpack[o.ReasonOptions]) -> Reasons:
        """Returns what predict does, and the few columns that did most for each row's outcome."""
        return self._score(scoring.reasons, Reasons, rows, options, o.ReasonOptions)

    def summarize(self, rows: o.Rows, **options: Unpack[o.SummarizeOptions]) -> Summary:
        """Returns each column's mean contribution over the rows, and with labels the error."""
        return self._run_on_rows(scoring.summarize, rows, options, o.SummarizeOptions)

    def compare(
        self, after: "Model", rows: o.Rows, **options: Unpack[o.CompareOptions]
    ) -> Comparison:
        """Finds the rows whose decision `after` changes, and the columns that account for it."""
        if (after._device, after._threads) != (self._device, self._threads):
            after = Model(after._bundle, self._device, self._threads)  # One engine must hold both.
        first, second = self._open(), after._open()
        described = first.description.message, second.description.message
        operation = comparing.compare_described((first.key, second.key), described, rows, options)
        return self._run(lambda *_: operation, options, o.CompareOptions)

    def what_if(self, rows: o.Rows, **options: Unpack[o.WhatIfOptions]) -> Curves:
        """Returns each row's prediction as an exact step function of each column of `vary`."""
        return self._run_on_rows(varying.what_if, rows, options, o.WhatIfOptions)

    def recourse(self, rows: o.Rows, **options: Unpack[o.RecourseOptions]) -> Recourse:
        """Finds the cheapest change to the columns of `vary` that takes each row to a goal."""
        return self._run_on_rows(varying.recourse, rows, options, o.RecourseOptions)

    def score_files(
        self,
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
        bundle = self._bundle
        own = [Path(bundle.folder, name) for name, _ in bundle.files if bundle.folder]

        def start(catalog: Catalog, key: str) -> Operation[Scored]:
            return score_files(catalog, key, rows, out, answer, keep, options, own)

        return self._run(start, options, o.ReasonOptions)

    def fit(self, rows: o.Rows, **options: Unpack[o.FitOptions]) -> Fitted:
        """Fits preprocessing to the rows, as fastai's FillMissing, Categorify and Normalize do.

        The model plays no part in it.
        """
        return self._run(lambda *_: training.fit(rows, options), options, o.FitOptions)

    def transform(
        self, rows: o.Rows, fitted_rows: o.Rows = None, /, **options: Unpack[o.TransformOptions]
    ) -> Features:
        """Turns raw rows into features.

        transform(rows) uses the model's own preprocessing, and transform(fitted, rows) uses the
        result of fit.
        """
        fitted, rows = _source_and_rows(rows, fitted_rows)

        def start(catalog: Catalog, key: str, rows: o.Rows, options: Any) -> Operation[Features]:
            return training.transform(catalog, fitted or key, rows, options, self._decode)

        return self._run_on_rows(start, rows, options, o.TransformOptions)

    def decode(
        self,
        features: o.Rows,
        fitted_features: o.Rows = None,
        /,
        **options: Unpack[o.DecodeOptions],
    ) -> dict[str, Array]:
        """Turns features back into columns, as decode(features) or decode(fitted, features)."""
        fitted, features = _source_and_rows(features, fitted_features)

        def start(catalog: Catalog, key: str) -> Operation[dict[str, Array]]:
            return training.decode(catalog, fitted or key, features, options)

        return self._run(start, options, o.DecodeOptions)

    def _decode(self, source: Version | Fitted, features: Features) -> dict[str, Array]:
        return (
            self.decode(source, features) if isinstance(source, Fitted) else self.decode(features)
        )

    def get_model(self, **options: Unpack[o.CallOptions]) -> models_pb2.Model:
        """Describes the model: its columns, classes, groupings, backgrounds and more."""
        return self._run(lambda _, key: models.get_model(key), options, o.CallOptions)

    def list_models(self, **options: Unpack[o.CallOptions]) -> list[models_pb2.ModelStatus]:
        """Lists this one version, or nothing if it was unloaded."""
        if self._is_unloaded:
            return []
        return [models_pb2.ModelStatus(model=self.get_model(**options).id, serving=True)]

    def load_model(self, **options: Unpack[o.CallOptions]) -> list[models_pb2.ModelStatus]:
        """Undoes unload_model or close, from the files as they were first read."""
        self._is_unloaded = False
        return self.list_models(**options)

    def unload_model(self, **options: Unpack[o.CallOptions]) -> list[models_pb2.ModelStatus]:
        """Frees the compiled model, and refuses calls until load_model."""
        self._is_unloaded, self._resident = True, None
        return self.list_models(**options)

    def close(self) -> None:
        """Frees the compiled model. A later call compiles it again."""
        self._resident = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def _source_and_rows(first: Any, second: o.Rows) -> tuple[Fitted | None, o.Rows]:
    if isinstance(first, Fitted) != (second is not None):
        raise TypeError("give the rows alone, or the result of fit and then the rows")
    return (None, first) if second is None else (first, second)
