"""The sidecar's script, between a real S3 server and a real Understory."""

import json
import os
import subprocess

import pytest

from tests.deploy.kubernetes import MANIFESTS
from tests.deploy.programs import accepts, free_port, output_of, program, running
from tests.support.binary import CENSUS, EXAMPLES, eventually, run, serve

COMPONENT = MANIFESTS / "components/object-storage"


def test_only_whole_versions_reach_the_server(tmp_path):
    store, models = tmp_path / "store", tmp_path / "models"
    (store / "bucket").mkdir(parents=True)
    models.mkdir()
    address, rclone = f"127.0.0.1:{free_port()}", program("rclone")
    example = (COMPONENT / "storage.env.example").read_text().replace("BUCKET", "bucket")
    environment = dict(line.split("=") for line in example.splitlines()) | {
        "RCLONE_CONFIG_STORE_ENDPOINT": f"http://{address}",
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_RETRIES": "1",
        "RCLONE_LOW_LEVEL_RETRIES": "1",
        "SYNC_SECONDS": "0.1",
        "PATH": f"{rclone.parent}:{os.defpath}",
    }

    def change(verb, *local, path):
        output_of(rclone, verb, *local, f"{environment['SOURCE']}/census/{path}", env=environment)

    def upload(version, ready=True):
        # rclone's S3 server can fail when two uploads make the same folder at once.
        change("copy", "--transfers=1", CENSUS, path=version)
        if ready:
            change("touch", path=f"{version}/.ready")

    def serves(name):
        return run("predict", name, EXAMPLES, "--server", server.address).returncode == 0

    def await_a_whole_pass():
        for _ in range(2):
            (models / ".synced").unlink()
            eventually((models / ".synced").exists)

    s3 = [rclone, "serve", "s3", store, f"--addr={address}", "--auth-key=KEY,SECRET"]
    with running(*s3, env=environment, ready=lambda: accepts(address)) as bucket:
        upload(1)
        sidecar = running(
            "sh",
            COMPONENT / "sync.sh",
            models,
            env=environment,
            ready=(models / ".synced").exists,
        )
        with sidecar as sync, serve(models, "--poll", "0.05") as server:
            assert serves("census:1")

            upload(2, ready=False)
            await_a_whole_pass()
            assert not (models / "census/2").exists()
            change("touch", path="2/.ready")
            eventually(lambda: serves("census:2"))

            labels = tmp_path / "labels.json"
            labels.write_text(json.dumps({"format_version": 1, "labels": {"stable": 2}}))
            change("copyto", labels, path=labels.name)
            eventually(lambda: serves("census:stable"))

            change("deletefile", path="1/.ready")
            eventually(lambda: not serves("census:1"))

            # Neither an emptied bucket nor an unreachable one takes the last model away.
            change("deletefile", path="2/.ready")
            eventually(lambda: not (models / ".mirror/census/2/.ready").exists())
            bucket.kill()
            with pytest.raises(subprocess.TimeoutExpired):
                sync.wait(1)
            assert serves("census:2")
