"""Runs pip and git as a user would, who has none of the checkout on the path."""

import os
import subprocess
import tomllib

from tests.support.binary import ROOT

PROJECT = tomllib.loads((ROOT / "client/python/pyproject.toml").read_text())["project"]
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commit_all(folder):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Sources"]):
        run("git", *command, cwd=folder)
