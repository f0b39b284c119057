"""Generated tables, and the comparison of our answers with a library's own."""

import numpy as np
import pandas as pd

from tests.support.binary import BINARIES, answers

# As a share of the largest margin, which is never more than the model's scale.
TOLERANCE = 1e-5

CITIES = [
    "Oslo",
    "São Paulo",
    'The "Big" Apple',
    "Washington, D.C.",
    "東京",
    "NA",
    "x" * 40,
    "y" * 150,
]


def make_table(seed, *, categories=False, gaps=True, rows=600):
    """Returns features, and a noisy score that depends on them all."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        random.normal(size=(rows, 5)).round(3), columns=["a", "b b", "c", "d", "e"]
    )
    table["d"] = table["d"].where(random.random(rows) < 0.5, 0.0)
    score = table["a"] * table["b b"] + np.sin(2 * table["c"]) + table["d"] - (table["e"] > 0.5)
    if categories:
        table["city"] = pd.Categorical(random.choice(CITIES, rows))
        table["branch"] = pd.Categorical(random.choice([2, 7, 30, 2**53 + 1, 2**53 + 2], rows))
        score += (
            np.sin(table["city"].cat.codes * 2.0) * (1 + table["a"]) + table["branch"].cat.codes % 2
        )
    if gaps:
        table["a"] = table["a"].mask(random.random(rows) < 0.1)
        table["c"] = table["c"].mask(score > score.quantile(0.9))
    return table, (score + random.normal(scale=0.2, size=rows)).to_numpy()


def labels_for(kind, score):
    ranks = score.argsort().argsort() / len(score)
    return {
        "real": score,
        "positive": np.exp(score / 2),
        "share": ranks,
        "binary": (ranks > 0.7).astype(int),
        "classes": np.digitize(ranks, [0.2, 0.5]),
        "targets": np.column_stack([score, score**2]),
        "tags": np.column_stack([ranks > 0.7, abs(score) > 1]).astype(int),
    }[kind]


def probe_rows(table, thresholds, *, gaps=True):
    """The table's first rows, then rows on and beside each (column index, threshold), and gaps."""
    picked = sorted({(i, float(t)) for i, t in thresholds if abs(t) < 1e30})
    cells = []
    for column, exact in picked[:: max(1, len(picked) // 25)]:
        narrow = np.float32(exact)
        beside = [
            np.nextafter(x, type(x)(end)) for x in (exact, narrow) for end in (-np.inf, np.inf)
        ]
        cells += [(column, float(value)) for value in (exact, narrow, *beside)]
    numeric = [i for i, kind in enumerate(table.dtypes) if kind.kind == "f"]
    cells += [(i, value) for i in numeric for value in (0.0, -0.0, 1e-36, -1e-36, 1e30)]
    cells += [(i, np.nan) for i in range(table.shape[1]) if gaps is True or (gaps and i in numeric)]
    rows = table.iloc[: 60 + len(cells)].copy()
    for row, (column, value) in enumerate(cells, 60):
        rows.iloc[row, column] = value
    return rows


def write_rows(rows, path):
    # As objects, so that wide integer categories do not pass through floats.
    columns = {
        name: cells.cat.rename_categories(str) if cells.dtype == "category" else cells
        for name, cells in rows.items()
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def check(model, rows, *, margin, prediction, shap=None):
    """Runs both back ends. `shap` is [row][output][column], with the baseline as a last column."""
    path = write_rows(rows, model.parent / "rows.csv")
    margin = np.reshape(margin, (len(rows), -1))
    limit = TOLERANCE * np.abs(margin).max()
    for device in BINARIES:
        ours = answers(
            "predict" if shap is None else "explain", model, path, "--device", device, binary=device
        )
        np.testing.assert_allclose([row["margin"] for row in ours], margin, rtol=0, atol=limit)
        np.testing.assert_allclose(
            [row["prediction"] for row in ours],
            np.reshape(prediction, margin.shape),
            rtol=TOLERANCE,
            atol=limit,
        )
        if shap is not None:
            parts = np.array(
                [[*row["contributions"].values(), row["baseline"]] for row in ours]
            ).transpose(0, 2, 1)
            np.testing.assert_allclose(parts, np.reshape(shap, parts.shape), rtol=0, atol=limit)
            np.testing.assert_allclose(parts.sum(axis=2), margin, rtol=0, atol=limit)
    return ours
