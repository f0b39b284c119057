"""The compiled half of understory-engine: the module `native`, and the `understory` command."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Becomes the command, so that no Python stays between it and its caller."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/understory", ["understory", *sys.argv[1:]])
