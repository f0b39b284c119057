"""Builds the engine and the command whenever the wheel of understory-engine is built."""

import os
import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The module keeps to Python 3.11's stable ABI, and environment.yml's sysroot has glibc 2.28.
TAG = "cp311-abi3-manylinux_2_28_x86_64"


class BuildEngine(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("to work on the sources, run ./dev build and then ./dev python")
        runpy.run_path(str(Path(self.root, "client/python/generate.py")), run_name="__main__")
        self._scratch = tempfile.TemporaryDirectory(prefix="understory-")
        # Pip's settings for this Python would mislead the toolchain's own.
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        command = ["bash", "dev", "stage-engine", self._scratch.name]
        subprocess.run(command, cwd=self.root, env=environment, check=True)
        build_data["force_include"][f"{self._scratch.name}/engine"] = "understory_engine"
        build_data.update(tag=TAG, pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
