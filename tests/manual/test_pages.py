"""What holds for every page of the manual: its opening example, its flags and its links."""

import contextlib
import io
import re
import shutil
from urllib.parse import urlsplit

import pytest

from tests.support.binary import DEMO, ROOT
from tests.support.http import serve_http
from tests.support.manual import PAGES, shell
from tests.support.surface import command_flags

# Those of ./dev, Bazel and Docker.
OTHERS_FLAGS = {
    "--data",
    "--only",
    "--config",
    "--build-arg",
    "--stop-timeout",
    "--exclude-source-info",
}


@pytest.fixture(scope="module")
def demo_server():
    """The addresses that stand for the usual ports."""
    with serve_http(DEMO) as server:
        metrics = urlsplit(server.metrics_url).netloc
        yield {50051: server.address, 8080: server.http_address, 9464: metrics}


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if "maintainers" not in page])
def test_every_users_page_opens_with_an_example_that_runs(page, demo_server, tmp_path, monkeypatch):
    """It runs alone, in a clone's root, while `./dev run` serves the demo."""
    opening = (ROOT / page).read_text().split("\n## ")[0]
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", opening, re.MULTILINE | re.DOTALL)
    assert blocks, "there is no example before the first section"
    for folder in ("models", "deploy", "proto"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names, printed = {}, io.StringIO()
    for language, code in blocks:
        for port, address in demo_server.items():
            code = re.sub(rf"(127\.0\.0\.1|localhost):{port}", address, code)
        if language == "sh":
            printed.write(shell(code, tmp_path))
        else:
            with contextlib.redirect_stdout(printed):
                exec(code, names)
    for shown in re.findall(r"^```text\n(.*?)^```", opening, re.MULTILINE | re.DOTALL):
        for line in shown.splitlines():
            assert " ".join(line.removesuffix("...").split()) in " ".join(
                printed.getvalue().split()
            )


@pytest.mark.parametrize("page", PAGES)
def test_every_flag_exists(page):
    prose = re.sub(r"```sh.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    known = OTHERS_FLAGS.union(*command_flags().values())
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", prose)) <= known


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    path = ROOT / page
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
