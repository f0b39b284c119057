"""Model.on_device, whose answers stay on the GPU.

The engine writes them there itself where it can. If they need more work on the host, as calibration
does, they come back in the replies as usual, and are copied over from those.
"""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from understory.calls import options as o
from understory.calls.bulk import BulkCall
from understory.calls.call import Operation
from understory.calls.gathering import Diagnostics
from understory.calls.option_help import with_option_help
from understory.calls.requests import batches_of, explain_fields, scoring_fields
from understory.calls.versions import ModelRef, with_model
from understory.engine import Resident, call_native
from understory.errors import UnavailableError
from understory.inputs.cells import Numbers
from understory.lending import Loan
from understory.results.device_arrays import DeviceArray, DeviceResult
from understory.v1.inference_pb2 import ExplainRequest, PredictRequest
from understory.v1.training_pb2 import TransformRequest

KEPT = ("features", "margins", "predictions", "contributions")  # In the order of native.keep.
FIELDS = {"margins": "margin", "predictions": "prediction", "baselines": "baseline"}


class _Answers:
    """Holds an array on the GPU for each field of a reply, with the axes that it has there."""

    def __init__(self, loan: Loan, method: str, rows: int, outputs: int, names: list[str]) -> None:
        shapes: dict[str, tuple[int, ...]] = {"margins": (outputs,), "predictions": (outputs,)}
        if method == "Transform":
            shapes = {"features": (len(names),)}
        elif method == "Explain":
            shapes |= {"baselines": (outputs,), "contributions": (outputs, len(names))}
        self.arrays = {
            name: DeviceArray.empty(loan.handle, (rows, *shape), "f4" if shape[1:] else "f8")
            for name, shape in shapes.items()
        }
        places = [self.arrays[name]._address if name in shapes else 0 for name in KEPT]
        call_native("keep", loan.handle, *places)
        self.outputs, self.names, self.diagnostics = outputs, names, Diagnostics()

    def keep(self, reply: Any, origin: int) -> bool:
        first, run = origin + reply.rows.first, getattr(reply, "outputs", None)
        if run is None or run.first == 0:
            self.diagnostics.add(reply, origin)
        if "features" in self.arrays:
            self._keep_features(reply, first)
            return True
        for name, array in self.arrays.items():
            values, at = getattr(reply.batch, name), first * self.outputs
            if name == "contributions" and run is not None:
                at = (at + run.first) * len(self.names)
            if name == "baselines" and not reply.batch.margins:
                values *= reply.rows.count  # The rows share them.
            if values:
                array._store(at, values)
        return run is None or run.first + run.count == self.outputs

    def _keep_features(self, reply: Any, first: int) -> None:
        columns = {
            name: column
            for block in (reply.categories, reply.continuous)
            if block.width
            for name, column in zip(
                block.names,
                Numbers.read(block.dense).values.reshape(-1, block.width).T,
                strict=True,
            )
        }
        if columns:
            matrix = np.stack([columns[name] for name in self.names], axis=1, dtype=np.float64)
            matrix[[each.row - reply.rows.first for each in reply.problems if each.error]] = np.nan
            self.arrays["features"]._store(first * len(self.names), matrix.tobytes())


@with_option_help
class OnDevice:
    """A Model's methods whose answers stay on the GPU. The rows may be there or on the host."""

    def __init__(self, resident: Resident, run: Callable[..., Any]) -> None:
        self._resident, self._run = resident, run

    def predict(self, rows: o.Rows, **options: Unpack[o.DevicePredictOptions]) -> DeviceResult:
        """Returns each row's `margin` and `prediction`."""
        return self._call("Predict", rows, options, o.DevicePredictOptions)

    def explain(self, rows: o.Rows, **options: Unpack[o.DeviceExplainOptions]) -> DeviceResult:
        """Returns what predict does, with `baseline`, `contributions` and their `names`."""
        return self._call("Explain", rows, options, o.DeviceExplainOptions)

    def transform(self, rows: o.Rows, **options: Unpack[o.DeviceOptions]) -> DeviceResult:
        """Returns each row's `features`, and their `names`."""
        return self._call("Transform", rows, options, o.DeviceOptions)

    def _call(self, method: str, rows: o.Rows, options: Any, kind: type) -> DeviceResult:
        o.check_options(options, kind)
        if (handle := self._resident.lend()) is None:
            raise UnavailableError('the model is not on a GPU; load it with device="cuda"')
        loan = Loan(handle)
        rows, options = loan.table_of(rows), loan.options_of(options)

        def work(ref: ModelRef) -> Operation[DeviceResult]:
            info, batches = ref.info, batches_of(rows, ref.info, options)
            request: Any = PredictRequest(**scoring_fields(options))
            names = info.features
            if method == "Transform":
                request = TransformRequest(**scoring_fields(options))
            elif method == "Explain":
                request = ExplainRequest(**explain_fields(info, options))
                usual = options.get("grouping") or "columns"
                names = info.names.get(usual) or info.names["columns"]
            answers = _Answers(loan, method, batches.table.rows, info.outputs, names)
            call = BulkCall(method, ref, request, batches, answers.keep)
            yield from call.run(options.get("progress"))
            arrays: dict[str, Any] = {
                FIELDS.get(name, name): array if name == "features" else array._outputs_last()
                for name, array in answers.arrays.items()
            }
            return DeviceResult(
                model=info.version,
                problems=answers.diagnostics.problems,
                counts=answers.diagnostics.counts,
                names=None if method == "Predict" else names.copy(),
                **arrays,
            )

        result: DeviceResult = self._run(
            lambda catalog, key: with_model(catalog, key, work), options, kind, loan
        )
        return result
