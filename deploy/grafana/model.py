"""The dashboard of what a model's versions are seeing. It needs the recording rules."""

from deploy.grafana.panels import Panel, dashboard, variable

MODEL = 'namespace=~"$namespace", model="$model"'
VERSION = f'{MODEL}, version="$version"'
COLUMN = f'{VERSION}, column="$column"'
PREDICTIONS = (
    "sum by (le) "
    f'(rate(understory_prediction_bucket{{{VERSION}, output="$output"}}[$__rate_interval]))'
)


def worst(rule: str) -> str:
    """The ten highest columns, each in the namespace where it is highest."""
    return f"topk(10, max by (column) ({rule}{{{VERSION}}}))"


def by_version(series: str, labels: str = MODEL, by: str = "version") -> str:
    return f"sum by ({by}) (rate(understory_{series}{{{labels}}}[$__rate_interval]))"


def percentile(share: float, histogram: str) -> str:
    buckets = by_version(f"{histogram}_bucket", by="version, le")
    return f"histogram_quantile({share}, {buckets})"


HEADLINES = [
    Panel(
        "Rows watched",
        "In the last 30 minutes. Under heavy load it is estimated from a sample.",
        "short",
        {"rows": f"sum(version:understory_watched_rows:increase30m{{{VERSION}}})"},
        "stat",
    ),
    Panel(
        "Highest drift",
        "The largest PSI of any column. It needs 1,000 rows and a training distribution.",
        "none",
        {"PSI": f"max(column:understory_drift:psi30m{{{VERSION}}})"},
        "stat",
        alarm=0.25,
    ),
    Panel(
        "Columns that have drifted",
        "Those with a PSI over 0.25.",
        "none",
        {"columns": f"sum(column:understory_drift:psi30m{{{VERSION}}} > bool 0.25)"},
        "stat",
        alarm=1,
    ),
]

INPUTS = [
    Panel(
        "Drift from training",
        "PSI over 30 minutes, for the ten highest columns. Under 0.1 is little.",
        "none",
        {"{{column}}": worst("column:understory_drift:psi30m")},
        alarm=0.25,
    ),
    Panel(
        "Missing values",
        "The share of rows over 30 minutes, for the ten highest columns.",
        "percentunit",
        {"{{column}}": worst("column:understory_missing:ratio30m")},
    ),
    Panel(
        "Unseen categories",
        "The share of rows over 30 minutes, for the ten highest columns.",
        "percentunit",
        {"{{column}}": worst("column:understory_unseen:ratio30m")},
        alarm=0.05,
    ),
]

BINS = [
    Panel(
        "$column now",
        "The share of the last 30 minutes' rows in each bin.",
        "percentunit",
        {"{{bin}}": f"avg by (bin) (bin:understory_rows:ratio30m{{{COLUMN}}})"},
        "bargauge",
    ),
    Panel(
        "$column in training",
        "The share of the training rows in each bin.",
        "percentunit",
        {"{{bin}}": f"avg by (bin) (bin:understory_training_rows:ratio{{{COLUMN}}})"},
        "bargauge",
    ),
]

OUTPUTS = [
    Panel(
        "Predictions",
        "How many fall in each bucket, for the chosen output.",
        "short",
        {"{{le}}": PREDICTIONS},
        "heatmap",
    ),
    Panel(
        "Percentiles of predictions",
        "Interpolated within buckets.",
        "short",
        {f"p{p}": f"histogram_quantile({p / 100}, {PREDICTIONS})" for p in (10, 50, 90)},
    ),
    Panel(
        "What drives them",
        "Mean absolute contribution, in the model's default unit, over 30 minutes: the top ten.",
        "short",
        {"{{column}}": worst("column:understory_contribution:mean30m")},
    ),
]

CALLS = by_version("version_calls_total")
OUTPUT = f'{MODEL}, output="$output"'
SIDE_BY_SIDE = [
    Panel("Calls by version", "How a label's weights fall out.", "reqps", {"{{version}}": CALLS}),
    Panel(
        "Errors by version",
        "The share of each version's calls that fail, for any cause but the caller's cancelling.",
        "percentunit",
        {"{{version}}": f"{by_version('version_errors_total')} / {CALLS}"},
    ),
    Panel(
        "Latency by version",
        "The 99th percentile of unary calls.",
        "s",
        {"{{version}}": percentile(0.99, "version_call_seconds")},
    ),
    Panel(
        "Mean prediction by version",
        "For the chosen output. Each version is seen on its own callers' rows.",
        "short",
        {
            "{{version}}": " / ".join(
                by_version(f"prediction_{each}", OUTPUT) for each in ("sum", "count")
            )
        },
    ),
]

CHANGED = by_version("shadow_rows_total", f'{MODEL}, outcome="changed"')
SHADOWS = [
    Panel(
        "Decisions that a shadow would change",
        "Of the rows that it scored after they were answered.",
        "percentunit",
        {"{{version}}": f"{CHANGED} / {by_version('shadow_difference_count')}"},
    ),
    Panel(
        "A shadow's differences",
        "How far its predictions are from those that were sent.",
        "short",
        {f"{{{{version}}}} p{p}": percentile(p / 100, "shadow_difference") for p in (50, 99)},
    ),
    Panel(
        "A shadow's rows",
        "They are dropped under load, and fail if the shadow rejects them.",
        "short",
        {"{{version}} {{outcome}}": by_version("shadow_rows_total", by="version, outcome")},
    ),
]

DASHBOARD = dashboard(
    "understory-model",
    "Understory: model behaviour",
    [
        variable("namespace", "understory_build_info", several=True),
        variable("model", 'understory_watched_rows_total{namespace=~"$namespace"}'),
        variable("version", f"understory_watched_rows_total{{{MODEL}}}"),
        variable("column", f"understory_column_bin_training_share{{{VERSION}}}"),
        variable("output", f"understory_prediction_count{{{VERSION}}}"),
    ],
    [HEADLINES, INPUTS, BINS, OUTPUTS, SIDE_BY_SIDE, SHADOWS],
)
