"""Finds and runs the examples in the README and the manual."""

import os
import re
import subprocess

from tests.support.binary import BUILT, ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*/*.md"))]


def code_blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def example(page, word, language="python"):
    """The one block that holds `word`."""
    (block,) = [block for block in code_blocks(page, language) if word in block]
    return block


def commands(page, word):
    return example(page, word, "sh").splitlines()


def shell(script, folder):
    """Runs commands as a reader would, in a folder that is also their home."""
    if not (folder / "bazel-bin").exists():
        (folder / "bazel-bin").symlink_to(BUILT)
    environment = os.environ | {"HOME": str(folder), "PATH": f"{BUILT}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()
