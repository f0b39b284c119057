"""Records in serving.json when a model was exported, and with which libraries."""

import datetime
import platform
import sys

from understory.exporting.original import Original
from understory.v1.bundle_pb2 import Origin


def origin_of(original: Original) -> Origin:
    parts = [original.outer]
    for each in (original, *original.leaves):
        parts += [each.estimator, *(step for _, step in each.steps)]
    kinds = [kind for part in parts for kind in type(part).__mro__]
    names = {"numpy", "pandas", *(kind.__module__.partition(".")[0] for kind in kinds)}
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return Origin(
        date=f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d}",
        libraries={name: str(version) for name, version in versions.items() if version}
        | {"python": platform.python_version()},
    )
