"""The manual's commands that start or call a server."""

import json
import re

import pytest

from tests.support.binary import DEMO, EXAMPLES, ROOT, serve
from tests.support.http import serve_http
from tests.support.manual import commands, shell


@pytest.mark.parametrize(
    ("page", "word", "expected"),
    [
        ("docs/reference/service.md", "grpcurl", "hours_per_week"),
        ("docs/tasks/operating.md", "understory load", "p99"),
        ("docs/tasks/deploying.md", "understory load", "p99"),
    ],
)
def test_commands_that_call_a_server(page, word, expected, tmp_path):
    lines = [line.split("#")[0] for line in commands(page, word) if line.startswith(word)]
    with serve(DEMO) as server:
        script = "\n".join(lines).replace("127.0.0.1:50051", server.address)
        script = re.sub(
            r"load \S+ \S+(.*?)( --seconds \d+)?$",
            rf"load census {EXAMPLES}\1 --seconds 0.1",
            script,
            flags=re.MULTILINE,
        )
        assert expected in shell(script, tmp_path)


def test_the_example_of_curl(tmp_path):
    (tmp_path / "models").symlink_to(ROOT / "models")
    with serve_http(DEMO) as server:
        script = "\n".join(commands("docs/reference/http.md", "curl")).replace(
            "127.0.0.1:8080", server.http_address
        )
        [result] = json.loads(shell(f"export no_proxy=127.0.0.1; {script}", tmp_path))["results"]
    assert len(result["reasons"]["reasons"]) == 3
