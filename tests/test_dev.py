"""How ./dev behaves on a machine that has no conda of any kind."""

import shutil
import subprocess

from tests.support.binary import ROOT


def test_a_download_with_the_wrong_digest_is_never_run(tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in (
        "bash",
        "cat",
        "chmod",
        "cut",
        "dirname",
        "flock",
        "mkdir",
        "mv",
        "rm",
        "sha256sum",
        "uname",
    ):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "curl").write_text(
        '#!/bin/sh\nwhile [ "$1" != --output ]; do shift; done\necho "exit 7" >"$2"\n'
    )
    (tools / "curl").chmod(0o755)
    environment = {"PATH": str(tools), "HOME": str(tmp_path)}
    result = subprocess.run(
        [ROOT / "dev", "build"], env=environment, capture_output=True, text=True, check=False
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "install micromamba, mamba or conda" in line) == (1, True)
    assert not list(tmp_path.rglob("micromamba*"))
