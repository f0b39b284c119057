"""Times Understory beside its peers, and prints the figures as Markdown tables."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.bench import (
    categoricals,
    client,
    ensembles,
    explanations,
    files,
    gpu_counts,
    growth,
    loading,
    nightly,
    notebook,
    over_http,
    peers,
    recourse,
    serving,
    speed,
    storm,
    streams,
    suite,
    training,
    usual,
    watching,
)

PARTS: dict[str, Callable[[Path | None, Path], None]] = {
    "usual": usual.run,
    "speed": speed.run,
    "categoricals": categoricals.run,
    "peers": peers.run,
    "streams": streams.run,
    "growth": growth.run,
    "explanations": explanations.run,
    "ensembles": ensembles.run,
    "recourse": recourse.run,
    "loading": lambda _, folder: loading.run(folder),
    "files": files.run,
    "nightly": nightly.run,
    "training": training.run,
    "serving": serving.run,
    "http": over_http.run,
    "watching": watching.run,
    "decisions": watching.decisions,
    "client": client.run,
    "notebook": notebook.run,
    "gpu-counts": gpu_counts.run,
    "soak": serving.soak,
    "storm": lambda _, folder: storm.run(folder),
}
LONG = ("soak", "storm")


def from_caller(path: str) -> Path:
    return Path(os.environ.get("CALLER_DIRECTORY", ".")) / path


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--data",
        type=from_caller,
        metavar="DIR",
        help="the suite's real tables; without it, tables of the same shapes are generated",
    )
    parser.add_argument(
        "--only", choices=PARTS, help="run one part; soak and storm run only if named"
    )
    parser.add_argument(
        "--save-suite", type=from_caller, metavar="DIR", help="only write the models and rows here"
    )
    options = parser.parse_args()
    for spec in suite.SUITE:
        if options.data and not (options.data / spec.table.file).is_file():
            parser.error(f"{options.data} has no {spec.table.file}")
    if options.save_suite:
        options.save_suite.mkdir(parents=True, exist_ok=True)
        for spec in suite.SUITE:
            suite.train(spec, options.data, options.save_suite)
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in (
            [options.only] if options.only else [each for each in PARTS if each not in LONG]
        ):
            PARTS[name](options.data, Path(folder))


main()
