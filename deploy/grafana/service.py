"""The dashboard of the service's health."""

from deploy.grafana import shared
from deploy.grafana.panels import Figure, Graph, Headline, Panel, Table, dashboard, variable
from deploy.grafana.shared import SERVER, fault_count, quantile, rate

MODEL = f'{SERVER}, model=~"$model"'
UNARY = f'{MODEL}, method=~"Predict|Explain|ModelInfer"'
# An alert that is about no model, or no namespace, is always shown.
ALERTS = 'namespace=~"$namespace|", model=~"$model|"'


def events(metric: str, labels: str, by: str) -> str:
    """Totals and not rates, since most of these happen before a replica's first scrape."""
    return f"sum by ({by}) ({metric}{{{labels}}})"


FAULTS: list[Panel] = [
    shared.alerts_firing(ALERTS),
    fault_count(
        "Replicas not ready",
        "Replicas that cannot be scraped, or that say that they are not ready.",
        f"up{{{SERVER}}} unless understory_ready == 1",
    ),
    *shared.load_faults(MODEL),
    fault_count(
        "Decision logs failing",
        "Replicas that cannot write their decision log, and so refuse to score rows.",
        f"understory_decision_log_failing{{{SERVER}}} == 1",
    ),
    fault_count(
        "GPUs lost",
        "Replicas that left their GPU after a CUDA error.",
        f"understory_gpu_lost{{{SERVER}}} == 1",
    ),
]

HEADLINES: list[Panel] = [
    Headline(
        "Replicas ready",
        "Replicas that said at the last scrape that they were ready.",
        f"sum(understory_ready{{{SERVER}}}) or vector(0)",
        least=1,
    ),
    Headline("Rows", "Rows answered each second.", rate("understory_rows_total", MODEL), "rowsps"),
    Headline(
        "Calls not OK",
        "The share of calls that ended with any code but OK. Callers' own mistakes are included.",
        rate("understory_errors_total", MODEL) + " / " + rate("understory_requests_total", MODEL),
        "percentunit",
        alarm=0.01,
    ),
    Headline(
        "Versions not watched",
        "Versions whose drift is unknown, because their series do not fit in --watch-series.",
        f"max(understory_unwatched_versions{{{SERVER}}})",
        alarm=1,
    ),
]

TRAFFIC: list[Panel] = [
    Graph(
        "Calls",
        "A stream is one call. A call whose deadline passed shows as CANCELLED.",
        "reqps",
        {
            "{{model}} {{method}} {{code}}": rate(
                "understory_requests_total", MODEL, "model, method, code"
            )
        },
    ),
    Graph(
        "Rows by replica",
        "Lines far apart mean that clients are not balancing their calls.",
        "rowsps",
        {"{{instance}}": rate("understory_rows_total", MODEL, "instance")},
    ),
    Graph(
        "Refusals and evictions",
        "Calls that a full replica turned away, and calls or connections that it ended for room.",
        "reqps",
        {
            "{{instance}} refused": rate("understory_refusals_total", SERVER, "instance"),
            "evicted: {{cause}}": rate("understory_evictions_total", SERVER, "cause"),
        },
    ),
    Graph(
        "Decision log",
        "What each replica commits to its decision log. It is zero if the log is off or failing.",
        "Bps",
        {"{{instance}}": rate("understory_decision_log_bytes_total", SERVER, "instance")},
    ),
]

LATENCY: list[Panel] = [
    Graph(
        "Latency",
        "From start to end on the server, of the calls that score rows and are not streams.",
        "s",
        {
            f"{{{{method}}}} p{percent}": quantile(
                percent / 100, "understory_request_duration_seconds", UNARY, "method"
            )
            for percent in (50, 99)
        },
    ),
    Graph(
        "Stages, 99th percentile",
        "Waiting in the queue, crossing to and from the GPU, and computing.",
        "s",
        {
            "{{device}} {{stage}}": quantile(
                0.99, "understory_stage_duration_seconds", MODEL, "device, stage"
            )
        },
    ),
    Graph(
        "Rows in a batch",
        "Small calls that wait together run as one batch.",
        "short",
        {
            "{{device}} mean": rate("understory_batch_rows_sum", SERVER, "device")
            + " / "
            + rate("understory_batch_rows_count", SERVER, "device"),
            "{{device}} p99": quantile(0.99, "understory_batch_rows", SERVER, "device"),
        },
    ),
]

QUEUES: list[Panel] = [
    Graph(
        "Queued work",
        "Estimated work that is queued or running, on the fullest replica.",
        "s",
        {"{{kind}}": f"max by (kind) (understory_queue_work_seconds{{{SERVER}}})"},
    ),
    Graph(
        "Queued bytes",
        "Requests and replies held, on the fullest replica.",
        "bytes",
        {"{{kind}}": f"max by (kind) (understory_queue_bytes{{{SERVER}}})"},
    ),
    Graph(
        "Open calls",
        "Calls that have begun and not ended.",
        "short",
        {"{{instance}}": f"understory_open_calls{{{SERVER}}}"},
    ),
]

RESOURCES: list[Panel] = [
    Graph(
        "CPU",
        "Cores in use.",
        "short",
        {"{{instance}}": rate("process_cpu_seconds_total", SERVER, "instance")},
    ),
    Graph(
        "Memory",
        "Each replica's resident memory and GPU memory, and the lowest replica's limit.",
        "bytes",
        {
            "{{instance}} host": f"process_resident_memory_bytes{{{SERVER}}}",
            "{{instance}} GPU": f"understory_gpu_memory_bytes{{{SERVER}}} > 0",
            "limit": f"min(understory_memory_limit_bytes{{{SERVER}}})",
        },
    ),
    Graph(
        "File descriptors",
        "The share of the limit that is open.",
        "percentunit",
        {"{{instance}}": f"process_open_fds{{{SERVER}}} / process_max_fds{{{SERVER}}}"},
    ),
]

CHANGES: list[Panel] = [
    Graph(
        "Loads and faults",
        "Totals since each replica started.",
        "none",
        {
            "{{model}} loads": events("understory_loads_total", MODEL, "model"),
            "{{model}} failed loads": events("understory_load_failures_total", MODEL, "model"),
            "{{model}} GPU mismatches": events(
                "understory_self_check_mismatches_total", MODEL, "model"
            ),
            "GPU failures, {{cause}}": events("understory_gpu_failures_total", SERVER, "cause"),
        },
    ),
    Table(
        "Builds",
        "Which build of Understory the replicas run, and on what hardware.",
        {"Release": "version", "Commit": "commit", "CPU": "cpu", "GPU": "gpu"},
        {
            "Replicas": Figure(
                f"count by (version, commit, cpu, gpu) (understory_build_info{{{SERVER}}})"
            )
        },
        order=["-Replicas"],
        height=8,
    ),
]

DASHBOARD = dashboard(
    "understory-service",
    "Understory: service health",
    [shared.NAMESPACES, variable("model", shared.ALL_MODELS, several=True)],
    [
        FAULTS,
        HEADLINES,
        [shared.alerts(ALERTS)],
        "What is being served?",
        [shared.versions(MODEL)],
        CHANGES,
        "Are calls being answered?",
        TRAFFIC,
        "Where does the time go?",
        LATENCY,
        QUEUES,
        "Do the replicas have room?",
        RESOURCES,
    ],
)
