"""Writes a bundle's files as the next version in a model's folder."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from understory.results.common import Version

# Starts the name of an empty file that keeps the latest number from being given out again.
USED = ".used-"


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_version(folder: Path, files: Mapping[str, bytes]) -> Version:
    """Writes into a hidden folder, which servers ignore, and then renames it atomically."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".incoming-{uuid.uuid4().hex}"
    draft.mkdir()
    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
            _sync(draft / name)
        _sync(draft)
        while True:
            names = [each.name.removeprefix(USED) for each in folder.iterdir()]
            version = max((int(name) for name in names if name.isdecimal()), default=0) + 1
            try:
                (folder / f"{USED}{version}").touch(exist_ok=False)
                draft.rename(folder / str(version))
                break
            except OSError as error:  # Another export may have taken the number.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for name in names:
        if name.isdecimal():
            (folder / f"{USED}{name}").unlink(missing_ok=True)
    _sync(folder)
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()
    return Version(folder.resolve().name, version, digest)
