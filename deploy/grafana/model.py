"""The dashboard of what a model's versions are seeing. It needs the recording rules."""

from deploy.grafana import shared
from deploy.grafana.panels import (
    Figure,
    Graph,
    Headline,
    Heatmap,
    Panel,
    Table,
    dashboard,
    ranked_variable,
    variable,
)
from deploy.grafana.shared import quantile, rate

MODEL = 'namespace=~"$namespace", model="$model"'
VERSION = f'{MODEL}, version="$version"'
COLUMN = f'{VERSION}, column="$column"'

ROWS = "version:understory_watched_rows:increase30m"
DRIFT = "column:understory_drift:psi30m"
MISSING = "column:understory_missing:ratio30m"
UNSEEN = "column:understory_unseen:ratio30m"
TRAINING = "bin:understory_training_rows:ratio"
NO_DRIFT = "Drift needs a training distribution, and 1,000 rows in 30 minutes"


def by_column(rule: str, labels: str = VERSION) -> str:
    """Each column's figure, from the namespace where it is highest."""
    return f"max by (column) ({rule}{{{labels}}})"


def missing_in_training(labels: str) -> str:
    return by_column(TRAINING, f'{labels}, bin="missing"')


def missing_values() -> Table:
    now, training = by_column(MISSING), missing_in_training(VERSION)
    ever_missing = f"({now} > 0 or {training} > 0)"
    # Without a training distribution, columns are ranked by their present share.
    ten = f"topk(10, ({now} - {training} or {now}) and {ever_missing})"
    return Table(
        "Missing values",
        "The share of the last 30 minutes' rows that lack each column, beside its share in"
        " training. The ten largest rises are listed.",
        {"Column": "column"},
        {
            "Rank": Figure(ten, hidden=True),
            "Now": Figure(f"{now} and {ten}", "percentunit"),
            "In training": Figure(f"{training} and {ten}", "percentunit"),
            "Rise": Figure(f"{now} - {training} and {ten}", "percentunit", alarm=0.1),
        },
        order=["-Rank"],
        if_empty="No missing values were seen",
    )


HEADLINES: list[Panel] = [
    shared.alerts_firing(MODEL),
    *shared.load_faults(MODEL),
    Headline(
        "Rows watched",
        "The rows that the chosen version was sent in the last 30 minutes.",
        f"sum({ROWS}{{{VERSION}}})",
        "short",
    ),
    Headline(
        "Highest drift",
        f"The column with the highest population stability index (PSI). {NO_DRIFT}.",
        f"topk(1, {by_column(DRIFT)})",
        alarm=0.25,
        legend="{{column}}",
    ),
    Headline(
        "Columns that have drifted",
        "Columns whose PSI is over 0.25.",
        f"sum({by_column(DRIFT)} > bool 0.25)",
        alarm=1,
    ),
]

INPUTS: list[Panel] = [
    Table(
        "Drift from training",
        "The ten columns with the highest population stability index (PSI) over 30 minutes. Under"
        " 0.1 is little, and over 0.25 is much. Choose a column at the top to see its bins.",
        {"Column": "column"},
        {"PSI": Figure(f"topk(10, {by_column(DRIFT)})", alarm=0.25)},
        order=["-PSI"],
        if_empty=NO_DRIFT,
    ),
    missing_values(),
    Table(
        "Unseen categories",
        "The share of the last 30 minutes' rows with a category that training never saw, for the"
        " ten columns where it is highest.",
        {"Column": "column"},
        {"Rows": Figure(f"topk(10, {by_column(UNSEEN)} > 0)", "percentunit", alarm=0.05)},
        order=["-Rows"],
        if_empty="No unseen categories were seen",
    ),
]


def by_bin(metric: str) -> str:
    return f"avg by (bin) ({metric}{{{COLUMN}}})"


ONE_COLUMN: list[Panel] = [
    Table(
        "Bins of $column",
        "The share of the last 30 minutes' rows in each bin, beside its share in training. A bin of"
        " numbers begins where the bin above it ends, and p30 is training's 30th percentile.",
        {"Bin": "bin"},
        {
            "Position": Figure(by_bin("understory_column_bin_position"), hidden=True),
            "Now": Figure(by_bin("bin:understory_rows:ratio30m"), "percentunit", bar=True),
            "In training": Figure(by_bin(TRAINING), "percentunit", bar=True),
        },
        order=["Position"],
        if_empty="The bundle records no training distribution",
        height=14,  # A column has twelve bins at most.
    ),
    Graph(
        "Drift of $column",
        "A jump suggests that a caller changed a unit or source. A slow rise calls for retraining.",
        "none",
        {"PSI": by_column(DRIFT, COLUMN)},
        alarm=0.25,
        if_empty=NO_DRIFT,
    ),
    Graph(
        "Missing and unseen values of $column",
        "Each point is a share of the rows of the 30 minutes before it.",
        "percentunit",
        {
            "missing": by_column(MISSING, COLUMN),
            "missing in training": missing_in_training(COLUMN),
            "unseen": f"{by_column(UNSEEN, COLUMN)} > 0",
        },
    ),
]

PREDICTIONS = rate("understory_prediction_bucket", f'{VERSION}, output="$output"', "le")
OUTPUTS: list[Panel] = [
    Heatmap("Predictions", "Rows each second, by their prediction for the output.", PREDICTIONS),
    Graph(
        "Percentiles of predictions",
        "They are interpolated within the histogram's buckets.",
        "short",
        {f"p{p}": f"histogram_quantile({p / 100}, {PREDICTIONS})" for p in (10, 50, 90)},
    ),
    Table(
        "What drives the predictions",
        "The ten columns with the largest mean absolute contribution over 30 minutes, in the"
        " model's default unit. Only rows that callers asked to have explained count.",
        {"Column": "column"},
        {
            "Contribution": Figure(
                f"topk(10, {by_column('column:understory_contribution:mean30m')})", bar=True
            )
        },
        order=["-Contribution"],
        if_empty="No rows were explained in the last 30 minutes",
    ),
]

CALLS = rate("understory_version_calls_total", MODEL, "version")
OUTPUT = f'{MODEL}, output="$output"'
CANARIES: list[Panel] = [
    Graph(
        "Share of calls by version",
        "If all callers name one label, the shares follow that label's weights.",
        "percentunit",
        {"version {{version}}": f"{CALLS} / scalar(sum({CALLS}))"},
    ),
    Graph(
        "Errors by version",
        "The share of each version's calls that fail. Cancelled calls do not count as failed.",
        "percentunit",
        {
            "version {{version}}": rate("understory_version_errors_total", MODEL, "version")
            + f" / {CALLS}"
        },
    ),
    Graph(
        "Latency by version",
        "The 99th percentile of the calls that are not streams.",
        "s",
        {
            "version {{version}}": quantile(
                0.99, "understory_version_call_seconds", MODEL, "version"
            )
        },
    ),
    Graph(
        "Mean prediction by version",
        "For the chosen output. Each version's mean is over the rows that it answered.",
        "short",
        {
            "version {{version}}": rate("understory_prediction_sum", OUTPUT, "version")
            + f" / ({rate('understory_prediction_count', OUTPUT, 'version')} > 0)"
        },
    ),
]

NO_SHADOW = "No version has shadowed a call"
SHADOWS: list[Panel] = [
    Graph(
        "Decisions that a shadow would change",
        "The share of a shadow's rows to which it gave another class than the caller was sent. A"
        " regression has no classes, so its share is always zero.",
        "percentunit",
        {
            "version {{version}}": rate(
                "understory_shadow_rows_total", f'{MODEL}, outcome="changed"', "version"
            )
            + " / "
            + rate("understory_shadow_difference_count", MODEL, "version")
        },
        if_empty=NO_SHADOW,
    ),
    Graph(
        "A shadow's differences",
        "How far a shadow's predictions are from the ones that callers were sent.",
        "short",
        {
            f"version {{{{version}}}} p{p}": quantile(
                p / 100, "understory_shadow_difference", MODEL, "version"
            )
            for p in (50, 99)
        },
        if_empty=NO_SHADOW,
    ),
    Graph(
        "A shadow's rows",
        "Rows are dropped while the server is busy, and fail if the shadow rejects them.",
        "rowsps",
        {
            "version {{version}} {{outcome}}": rate(
                "understory_shadow_rows_total", MODEL, "version, outcome"
            )
        },
        if_empty=NO_SHADOW,
    ),
]

DASHBOARD = dashboard(
    "understory-model",
    "Understory: model behaviour",
    [
        shared.NAMESPACES,
        variable("model", shared.ALL_MODELS),
        # The newest version may be a shadow or a canary, with few rows or none.
        ranked_variable("version", f"{ROWS}{{{MODEL}}}", f"understory_model_info{{{MODEL}}}"),
        ranked_variable(
            "column", f"{DRIFT}{{{VERSION}}}", f"understory_column_missing_total{{{VERSION}}}"
        ),
        variable("output", f"understory_prediction_count{{{VERSION}}}"),
    ],
    [
        HEADLINES,
        [shared.alerts(MODEL)],
        "Which columns of version $version have changed?",
        INPUTS,
        "How has $column changed?",
        ONE_COLUMN,
        "What does version $version predict?",
        OUTPUTS,
        "How do the versions compare?",
        [shared.versions(MODEL)],
        CANARIES,
        "What would a shadow change?",
        SHADOWS,
    ],
)
