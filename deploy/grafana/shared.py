"""The queries and panels that both dashboards have. `labels` is always a list of label matchers."""

from deploy.grafana.panels import Figure, Headline, Panel, Table, variable

SERVER = 'job="understory", namespace=~"$namespace"'
NAMESPACES = variable("namespace", "understory_build_info", several=True)
# A model of which no version loads can be chosen too.
ALL_MODELS = f'{{__name__=~"understory_model_(info|broken)", {SERVER}}}'


def rate(metric: str, labels: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({metric}{{{labels}}}[$__rate_interval]))"


def quantile(share: float, histogram: str, labels: str, by: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', labels, f'le, {by}')})"


def fault_count(title: str, description: str, faults: str) -> Headline:
    """Counts the series of `faults`. While no replica is scraped, none means unknown, not zero."""
    query = f"count({faults}) or 0 * count(up{{{SERVER}}} == 1)"
    return Headline(title, description, query, alarm=1)


def alerts_firing(labels: str) -> Headline:
    firing = f'ALERTS{{alertname=~"Understory.+", alertstate="firing", {labels}}}'
    return fault_count("Alerts firing", "The table of alerts names them.", firing)


def alerts(labels: str) -> Table:
    selector = f'{{alertname=~"Understory.+", {labels}}}'
    # The value of ALERTS is 1, and that of ALERTS_FOR_STATE is when the condition began to hold.
    age = f"ALERTS{selector} * ignoring (alertstate) group_left () (time() - ALERTS_FOR_STATE)"
    columns = {"State": "alertstate", "Severity": "severity", "Alert": "alertname"}
    columns |= {label.capitalize(): label for label in ("namespace", "model", "version", "column")}
    columns |= {"Replica": "instance"}
    return Table(
        "Alerts",
        "A pending alert fires if its condition lasts. The manual's page on monitoring says what to"
        " do about each.",
        columns,
        {"Active for": Figure(f"max by ({', '.join(columns.values())}) ({age})", "s")},
        order=["State", "Severity", "Alert"],
        if_empty="No alert is firing or pending",
        height=8,
    )


def load_faults(labels: str) -> list[Panel]:
    def broken(version: str) -> str:
        return (
            f"max by (namespace, model, version) (understory_model_broken{{{labels}, {version}}})"
        )

    return [
        fault_count(
            "Broken versions",
            "Versions whose files fail to load on some replica. The table of versions names them.",
            broken('version!="0"'),
        ),
        fault_count(
            "Label or folder faults",
            "Models with a label that cannot move to the version that labels.json names, or with"
            " an unreadable labels.json or folder. The server's log gives the reason.",
            broken('version="0"'),
        ),
    ]


def versions(labels: str) -> Table:
    def replicas(metric: str, more: str = "") -> str:
        return f"count by (model, version) ({metric}{{{labels}{more}}})"

    serving = replicas("understory_model_info")
    on_gpu = replicas("understory_model_info", ', device="gpu"')
    broken = replicas("understory_model_broken")
    failing = f'label_replace({broken}, "version", "labels or folder", "version", "0")'
    memory = f"max by (model, version) (understory_model_resident_bytes{{{labels}}})"
    return Table(
        "Versions",
        "How many replicas serve each version, and how many cannot load its files.",
        {"Model": "model", "Version": "version"},
        {
            "Replicas failing": Figure(f"{failing} or 0 * {serving}", alarm=1),
            "Replicas serving": Figure(f"{serving} or 0 * {failing}"),
            "Replicas on a GPU": Figure(f"{on_gpu} or 0 * {serving}"),
            "Memory on one replica": Figure(memory, "bytes"),
        },
        order=["-Replicas failing", "Model", "Version"],
        height=8,
    )
