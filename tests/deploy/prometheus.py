"""A real Prometheus with the shipped rules."""

import contextlib
import json
import re
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.deploy.programs import DEPLOY, free_port, program, running


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return json.load(reply)["data"]

    def values(self, query, label):
        """From each value of the label to the query's present value."""
        series = self.get("query", query=query)["result"]
        return {item["metric"].get(label): float(item["value"][1]) for item in series}

    def is_scraping(self):
        with contextlib.suppress(urllib.error.URLError):
            return self.values("min(up)", "job") == {None: 1}


@contextlib.contextmanager
def scraping(servers, folder):
    """The shipped configuration, made quick, with a list of targets in place of DNS."""
    shipped = DEPLOY / "prometheus"
    config = yaml.safe_load((shipped / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "500ms"}
    for name in config["rule_files"]:
        # An alert waits as many seconds as it should minutes.
        (folder / name).write_text(re.sub(r"(for: \d+)m", r"\1s", (shipped / name).read_text()))
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    targets = [urllib.parse.urlsplit(server.metrics_url).netloc for server in servers]
    job["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    prometheus = Prometheus(f"127.0.0.1:{free_port()}")
    with running(
        program("prometheus"),
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={prometheus.address}",
        ready=prometheus.is_scraping,
    ):
        yield prometheus
