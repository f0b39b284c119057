"""Predictions of tree models and their exact SHAP values, in this process or from a server.

    model = understory.load(pipeline, background=X_train)  # No server is needed.
    model.explain(X_test).to_pandas()

    understory.export(model, "models/credit")  # For `understory serve --models models`.
    understory.Client("localhost:50051").explain("credit", X_test)

TreeExplainer takes the place of shap.TreeExplainer.
"""

from understory import spark as spark
from understory.aio import AsyncClient
from understory.calls.connection import Retry, Tls
from understory.client import Client
from understory.errors import (
    CallError,
    DeadlineExceededError,
    ExportError,
    ExportWarning,
    FailedPreconditionError,
    InvalidArgumentError,
    ModelChangedError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnderstoryError,
)
from understory.exporting.settings import Average, Points, Product
from understory.inputs.files import Files
from understory.jobs.files import Scored
from understory.loading import load
from understory.model import Model
from understory.publishing import Parity, export, verify
from understory.results.common import Counts, Problem, Version
from understory.results.comparison import Comparison
from understory.results.curves import Curve, Curves
from understory.results.device_arrays import DeviceArray, DeviceResult
from understory.results.explanation import Explanation, TopPairs
from understory.results.features import Features, MiniBatch
from understory.results.fitted import Fitted
from understory.results.predictions import Predictions, Totals
from understory.results.quality import Quality
from understory.results.reasons import Reasons
from understory.results.recourse import Change, Recourse
from understory.results.summary import Summary
from understory.tree_explainer import TreeExplainer
from understory.validation.decisions import read_decisions
from understory.validation.reports import compare, report

__all__ = [
    "AsyncClient",
    "Average",
    "CallError",
    "Change",
    "Client",
    "Comparison",
    "Counts",
    "Curve",
    "Curves",
    "DeadlineExceededError",
    "DeviceArray",
    "DeviceResult",
    "Explanation",
    "ExportError",
    "ExportWarning",
    "FailedPreconditionError",
    "Features",
    "Files",
    "Fitted",
    "InvalidArgumentError",
    "MiniBatch",
    "Model",
    "ModelChangedError",
    "NotFoundError",
    "OutOfRangeError",
    "Parity",
    "PermissionDeniedError",
    "Points",
    "Predictions",
    "Problem",
    "Product",
    "Quality",
    "Reasons",
    "Recourse",
    "ResourceExhaustedError",
    "Retry",
    "Scored",
    "Summary",
    "Tls",
    "TopPairs",
    "Totals",
    "TreeExplainer",
    "UnauthenticatedError",
    "UnavailableError",
    "UnderstoryError",
    "Version",
    "compare",
    "export",
    "load",
    "read_decisions",
    "report",
    "verify",
]
