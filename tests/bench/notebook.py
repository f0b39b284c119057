"""What Python adds to the kernels, over a socket and in process, for 500 trees of depth 6."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import shap
import xgboost

import understory
from tests.bench.client import read_adult, serve
from tests.bench.programs import print_heading, print_row
from tests.bench.speed import TOLERANCE, best_turns, median_seconds, time_ours
from tests.bench.suite import BATCH_ROWS, SUITE, train

SPEC = next(spec for spec in SUITE if spec.name == "adult-d6")
BATCHES = (BATCH_ROWS, 16 * BATCH_ROWS)


def over_rows(call: Callable[[Any], object], rows: list[Any]) -> Callable[[], float]:
    """Takes different rows in turn, as the kernels' own timing does."""
    return partial(median_seconds, lambda i: call(rows[i % len(rows)]))


def over_a_socket(data: Path | None, folder: Path) -> None:
    table, labels = read_adult(data)
    texts = list(table.select_dtypes(exclude="number"))
    categories = table.astype(dict.fromkeys(texts, "category"))
    settings = {"objective": "binary:logistic", "max_depth": SPEC.depth, "eta": SPEC.eta}
    training = xgboost.DMatrix(categories, labels, enable_categorical=True)
    model = xgboost.train(settings, training, SPEC.rounds)
    understory.export(model, folder / "notebook/adult", sample=categories[:1000])
    forms: dict[str, list[Any]] = {
        "A dict": table[:256].astype(object).where(table.notna(), None).to_dict("records"),
        "A frame, text as `str`": [table.iloc[[i]] for i in range(256)],
        "A frame, text as `category`": [categories.iloc[[i]] for i in range(256)],
    }
    with (
        serve(folder / "notebook") as address,
        understory.Client(address) as client,
        grpc.insecure_channel(address) as channel,
    ):
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        explain = partial(client.explain, "adult")
        sides = [over_rows(check, [b""]), *(over_rows(explain, rows) for rows in forms.values())]
        seconds = best_turns(*sides)
    print_heading(
        f"One row of {table.shape[1]} columns, {len(texts)} of them text, explained over a socket:",
        ["Sent as", "µs", "Times an empty call"],
    )
    for name, each in zip(["Nothing: a health check", *forms], seconds, strict=True):
        print_row([name, f"{each * 1e6:,.0f}", f"{each / seconds[0]:.1f}"])


def in_process(data: Path | None, folder: Path) -> None:
    booster, rows = train(SPEC, data, folder)
    file = folder / f"{SPEC.name}.ubj"
    model = understory.load(booster, device="cpu", threads=1)
    explainer = understory.TreeExplainer(booster, device="cpu", threads=1)
    expected = booster.predict(xgboost.DMatrix(rows), pred_contribs=True)
    slack = TOLERANCE * np.abs(expected.sum(axis=1)).max()
    for ours in (explainer.shap_values(rows), model.explain(rows).contributions):
        np.testing.assert_allclose(ours, expected[:, :-1], rtol=0, atol=slack)
    print_heading(
        "NumPy rows explained in process on one thread, and a batch's speed beside the kernel's:",
        ["Through", "One row, µs", "Over the kernel", *(f"{each:,} rows, ms" for each in BATCHES)],
    )
    sizes = [list(rows[:, None]), *([np.resize(rows, (each, rows.shape[1]))] for each in BATCHES)]

    def at_each_size(call: Callable[[Any], object]) -> list[float]:
        return [over_rows(call, some)() for some in sizes]

    seconds = best_turns(
        partial(time_ours, file, *(f"explain:{each}" for each in (1, *BATCHES))),
        partial(at_each_size, model.explain),
        partial(at_each_size, explainer.shap_values),
    )
    names = ["The kernel, from C++", "`Model.explain`", "`TreeExplainer.shap_values`"]
    for name, ours in zip(names, seconds, strict=True):
        shares = [f"{b * 1e3:.1f} ({a / b:.0%})" for a, b in zip(seconds[0], ours, strict=True)]
        extra = ours[0] - seconds[0, 0]
        print_row([name, f"{ours[0] * 1e6:.0f}", f"{extra * 1e6:.0f}", *shares[1:]])

    kinds = {f"shap {shap.__version__}": shap.TreeExplainer, "Understory": understory.TreeExplainer}
    ready = best_turns(*(over_rows(kind, [booster]) for kind in kinds.values()))
    print_heading("`TreeExplainer(booster)`, until it is ready:", ["Whose", "ms"])
    for name, each in zip(kinds, ready, strict=True):
        print_row([name, f"{each * 1e3:.0f}"])


def run(data: Path | None, folder: Path) -> None:
    over_a_socket(data, folder)
    in_process(data, folder)
