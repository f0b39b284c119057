"""A stand-in for shap.TreeExplainer. docs/start/shap.md lists where the two differ."""

import contextlib
import copy
import json
import os
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from understory import as_in_shap
from understory.errors import InvalidArgumentError, NeedsSampleError
from understory.inputs.batches import match_columns
from understory.inputs.cells import Array, Cells, Numbers, Sparse, Text
from understory.inputs.tables import Table, table_of
from understory.libraries import need
from understory.loading import load
from understory.model import Model
from understory.results.explanation import Explanation
from understory.results.plots import plotted

SAMPLE_ROWS = 1000


@dataclass
class _DeferredPipeline:
    """Loads a pipeline that came with no rows, taking those that it explains as its sample."""

    pipeline: Any
    loading: dict[str, Any]
    layout: object = None
    rows: int = 0

    def reload_for(self, table: Any) -> Model | None:
        """A new model, if the steps would read these rows otherwise, or they show much more."""
        from understory.exporting.traced import widths_of

        sample = as_in_shap.first_rows(table, SAMPLE_ROWS)
        layout = list(getattr(sample, "columns", ())), list(map(bool, widths_of(sample)))
        if layout == self.layout and sample.shape[0] <= 2 * self.rows:
            return None
        model = load(self.pipeline, sample=sample, **self.loading)
        self.layout, self.rows = layout, sample.shape[0]
        return model


def _depends_on_widths(model: Model) -> bool:
    """Whether its preprocessing rounds or computes, and does not only name the columns."""
    state = json.loads(dict(model._bundle.files).get("preprocessing.json", "{}"))
    rounds = any(each.get("width") == "WIDTH_FLOAT32" for each in state.get("columns", ()))
    computes = "derived" in state or any("steps" in each for each in state.get("features", ()))
    return rounds or computes


class TreeExplainer:
    """Explains a model, a pipeline, a model file or a bundle, with shap's shapes and defaults.

    Args:
        model: Anything that understory.load takes.
        data: The background rows. As in shap, 100 are drawn if there are more; a
            shap.maskers.Independent keeps all that it holds.
        model_output: What the values add up to: "raw" for the margin, or with `data` also
            "probability", "predict_proba" or "log_loss".
        feature_perturbation: "interventional", which needs `data`; "tree_path_dependent", which
            takes none; or "auto" for whichever of them fits.
        feature_names: The names that plots show for rows that have none.
        approximate, link, linearize_link: Not supported. Setting one raises an error.
        **loading: Further arguments of understory.load, such as `device` and `expressions`.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: str = "raw",
        feature_perturbation: str = "auto",
        feature_names: list[str] | None = None,
        approximate: bool = False,
        link: Any = None,
        linearize_link: Any = None,
        **loading: Any,
    ) -> None:
        as_in_shap.refuse(approximate=approximate, link=link, linearize_link=linearize_link)
        if loading.keys() & {"background", "background_sample"}:
            raise InvalidArgumentError("TreeExplainer takes its background as data=")
        self.feature_perturbation = as_in_shap.method(feature_perturbation, data, model_output)
        self.model_output = model_output
        self.feature_names = None if feature_names is None else list(feature_names)
        self.data, self._data_names = None, None
        self._options: dict[str, Any] = {"method": "path", "unit": "margin"}
        if data is not None:
            self.data, self._data_names = as_in_shap.background(data)
            loading |= {"background": self.data, "background_sample": None}
            self._options = {"unit": as_in_shap.UNITS[model_output]}
        self._deferred: _DeferredPipeline | None = None
        try:
            self._adopt(load(as_in_shap.source(model, loading), **loading))
        except NeedsSampleError as error:
            if data is not None or "sample" in loading:
                raise
            pipeline, self._trees = copy.deepcopy((model, error.estimator))  # It may be refitted.
            self._deferred = _DeferredPipeline(pipeline, loading)
        # Where `data` was the sample, its float widths are built in, so all rows must have them.
        self._narrow: set[str] | None = None
        was_sample = data is not None and "sample" not in loading
        is_fitted = not isinstance(model, str | os.PathLike | Model)
        if was_sample and is_fitted and _depends_on_widths(self._model):
            self._narrow = self._narrow_columns(self.data)

    def _adopt(self, model: Model) -> None:
        info = model.get_model()
        if self._options.get("unit") == "prediction" and not info.probabilities:
            raise InvalidArgumentError(
                f'model_output="{self.model_output}" is for classifiers that give probabilities'
            )
        # As in shap, a binary classifier has both classes only if it is a forest, or is asked to.
        self._is_sklearn = info.library.startswith("Treelite")
        is_forest = self._is_sklearn and "probability" in info.margin_scale
        self._doubles = info.outputs == 1 and (is_forest or self.model_output == "predict_proba")
        self._model, self._columns, self._baseline = model, list(info.columns), [*info.baseline]
        self._names = None if info.positional else [column.name for column in info.columns]
        if self.data is not None:
            self._check_names(self._data_names)
            self._baseline = list(np.ravel(self._background_baseline(info.classes[:1] or [0])))

    def _narrow_columns(self, rows: Any) -> set[str]:
        """The names of the model's columns of numbers that the rows hold in float32 or less."""
        table, narrow = table_of(rows), set()
        for position, _, info in match_columns(table, self._columns):
            if info.kind != info.KIND_NUMBER:
                continue
            cells = table.cells(position) if table.matrix is None else table.matrix
            cells = cells.entries if isinstance(cells, Sparse) else cells
            if isinstance(cells, Numbers) and cells.values.dtype in (np.float16, np.float32):
                narrow.add(info.name)
        return narrow

    def _check_widths(self, rows: Any) -> None:
        if self._narrow is not None and (differing := self._narrow ^ self._narrow_columns(rows)):
            raise InvalidArgumentError(
                f'column "{min(differing)}" is float32 in only one of data and these rows, and '
                "rounding can decide a split; give both the dtypes of training"
            )

    def _check_names(self, names: list[str] | None) -> None:
        if names and self._names and names != self._names:
            raise InvalidArgumentError(f"the columns are {names}, but must be {self._names}")

    def _background_baseline(self, label: Any) -> Any:
        labels = list(label) if self.model_output == "log_loss" else None
        row = as_in_shap.first_rows(self.data, 1)
        return self._model.explain(row, labels=labels, **self._options).baseline[0]

    @property
    def expected_value(self) -> Any:
        """The baseline, or an array of one for each output. For the loss, a function of a label."""
        if self.model_output == "log_loss":
            return lambda label: self._background_baseline([label])
        if not hasattr(self, "_model"):  # A pipeline's steps have no part in the path's baseline.
            self._adopt(load(as_in_shap.source(self._trees, {}), device="cpu"))
        baselines = np.array(self._baseline)
        # shap leaves a lone one in an array for scikit-learn's trees without a background.
        if len(baselines) > 1 or (self._is_sklearn and self.data is None and not self._doubles):
            return baselines
        return self._outputs(baselines[0], total=1)

    def _outputs(self, values: Any, total: float = 0) -> Array:
        """`total` is what the values of a binary classifier's two classes add up to."""
        return np.stack([total - values, values], axis=-1) if self._doubles else values

    def _explain(self, given: Any, y: Any, pairs: bool) -> tuple[Explanation, as_in_shap.Input]:
        rows = as_in_shap.read(given)
        if self._deferred is not None and (model := self._deferred.reload_for(rows.table)):
            self._adopt(model)
        self._check_names(rows.names)
        self._check_widths(rows.table)
        options = self._options | rows.options
        if self.model_output == "log_loss":
            if y is None:
                raise InvalidArgumentError('model_output="log_loss" needs the labels, as y')
            options["labels"] = np.atleast_1d(y)
        if pairs:
            options["interactions"] = "shapley"
        return self._model.explain(rows.table, **options), rows

    def _places(self, result: Explanation, table: Table) -> tuple[list[int], int]:
        """Where each contributor goes, and how many places there are.

        Columns go where the caller has them, and any derived features after those.
        """
        width, derived = len(table.labels), len(result.names) - len(self._columns)
        places = list(range(width))
        if table.matrix is None:
            places = [match.position for match in match_columns(table, self._columns)]
        return [*places, *range(width, width + derived)], width + derived

    def _values(self, result: Explanation, rows: as_in_shap.Input) -> Array:
        pairs = result.interactions
        values = (result.contributions if pairs is None else pairs).astype(np.float64)
        places, width = self._places(result, table_of(rows.table))
        if places != list(range(width)):
            for axis in (1,) if pairs is None else (1, 2):
                spread = np.zeros((*values.shape[:axis], width, *values.shape[axis + 1 :]))
                spread[(slice(None),) * axis + (places,)] = values
                values = spread
        values = self._outputs(values)
        return values[0] if rows.is_flat else values

    def shap_values(
        self,
        X: Any,  # noqa: N803 - As in shap.
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
        from_call: bool = False,
    ) -> Array:
        """The SHAP values, as [row, column], with a last axis if there are several outputs.

        `y` holds the labels, for model_output="log_loss". `tree_limit` and `approximate` are not
        supported, and `check_additivity` and `from_call` have no effect.
        """
        if tree_limit is not None or approximate:
            as_in_shap.refuse(tree_limit=tree_limit is not None, approximate=approximate)
        # A matrix needs none of the arranging, which would be much of a lone row's time.
        is_plain = (
            self._deferred is None and self._narrow is None and self.model_output != "log_loss"
        )
        if is_plain and type(X) is np.ndarray and X.ndim == 2:
            return self._outputs(
                self._model.explain(X, **self._options).contributions.astype(float)
            )
        return self._values(*self._explain(X, y, pairs=False))

    def shap_interaction_values(
        self,
        X: Any,  # noqa: N803 - As in shap.
        y: Any = None,
        tree_limit: int | None = None,
    ) -> Array:
        """The interaction values, as [row, column, column], with a last axis as in shap_values."""
        as_in_shap.refuse(tree_limit=tree_limit is not None)
        return self._values(*self._explain(X, y, pairs=True))

    def __call__(
        self,
        X: Any,  # noqa: N803 - As in shap.
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> Any:
        """The SHAP values, or the interaction values, as a shap.Explanation for shap's plots."""
        shap, start = need("shap", "An Explanation for shap's plots"), time.perf_counter()
        as_in_shap.refuse(approximate=approximate)
        result, rows = self._explain(X, y, interactions)
        data, shown, names = self._for_plots(result, rows.table)
        first: Any = 0 if rows.is_flat else slice(None)
        return shap.Explanation(
            self._values(result, rows),
            base_values=self._outputs(result.baseline, total=1)[first],
            data=data[first],
            display_data=None if shown is None else shown[first],
            feature_names=names,
            compute_time=time.perf_counter() - start,
        )

    def _for_plots(
        self, result: Explanation, rows: Any
    ) -> tuple[Any, Array | None, list[Any] | None]:
        """Returns data, display_data and feature_names. Plain numbers are left as they came."""
        table = table_of(rows)
        derived = result.names[len(self._columns) :]
        known = self.feature_names or self._names or list(getattr(self.data, "columns", ())) or None
        labels = list(table.labels) if table.is_named or hasattr(rows, "columns") else known
        if table.matrix is not None and not derived:
            return rows.tocsr() if hasattr(rows, "tocsr") else np.asarray(rows), None, labels
        blank = np.full(table.rows, np.nan)
        columns = [(blank, blank)] * len(table.labels)
        for i in range(len(columns)):
            with contextlib.suppress(InvalidArgumentError):  # An unused column may hold anything.
                columns[i] = _as_plotted(table.cells(i))
        for name in derived:
            values = result._plot_data.derived.get(name, blank)
            columns.append((values, values))
        names = [*(labels or result.names[: len(self._columns)]), *derived]
        data, shown = zip(*columns, strict=True)
        if all(each.dtype.kind in "biuf" for each in shown):
            return np.stack(data, axis=1, dtype=np.float64), None, names
        return np.stack(data, axis=1, dtype=object), np.stack(shown, axis=1, dtype=object), names


def _as_plotted(cells: Cells) -> tuple[Array, Array]:
    """As in shap, an unordered column's data is its cells."""
    if isinstance(cells, Numbers) and cells.order is None and not cells.dates:
        return cells.to_numpy(), cells.to_numpy()
    data, shown = plotted(cells)
    return shown if isinstance(cells, Text) and cells.order is None else data, shown
