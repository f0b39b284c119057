"""Builds the Dockerfile with buildah, and runs the image's own commands in what it built.

It takes minutes, so it runs only with UNDERSTORY_IMAGE=1. The image is made from the archive, on a
base from debootstrap, and needs neither a Docker engine nor an image registry.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import xgboost

from tests.deploy.kubernetes import pod_of, render
from tests.deploy.programs import DEPLOY, output_of, running
from tests.support.binary import CENSUS, EXAMPLES, ROOT, answers, eventually

MOST_BYTES = 200e6

# Run in namespaces of its own: a read-only root, and no network but loopback.
CONFINE = """
root=$1 user=$2; shift 2
ip link set lo up
mount --bind "$root" "$root"
mount --rbind /dev "$root/dev"
mount --types proc proc "$root/proc"
mount --options remount,bind,ro "$root"
exec chroot --userspec "$user" "$root" env --ignore-environment "$@"
"""


@pytest.fixture(scope="module")
def image(request, tmp_path_factory):
    if not os.environ.get("UNDERSTORY_IMAGE"):
        pytest.skip("building the image takes minutes; set UNDERSTORY_IMAGE=1")
    if os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "debootstrap", "ip"))):
        pytest.skip("building the image needs root, buildah, debootstrap and iproute2")
    folder = tmp_path_factory.mktemp("image")

    def buildah(*arguments):
        storage = [f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=vfs"]
        return output_of("buildah", *storage, *arguments, timeout=900).strip()

    output_of(Path(__file__).with_name("debian_base.sh"), folder / "base", timeout=900)
    base = buildah("from", "scratch")
    buildah("add", base, folder / "base", "/")
    buildah("commit", "--rm", base, "localhost/base")

    (folder / "context/dist").mkdir(parents=True)
    archive = request.getfixturevalue("archive").with_name("understory-server.tar.gz")
    shutil.copy(archive, folder / "context/dist")
    shutil.copy(ROOT / ".dockerignore", folder / "context")
    buildah(
        "bud",
        "--isolation=chroot",
        "--format=docker",  # The OCI format has no health check.
        "--pull-never",
        "--build-arg=BASE=localhost/base",
        "--build-arg=ARCHIVE=prebuilt",
        f"--file={DEPLOY}/docker/Dockerfile",
        "--tag=localhost/understory",
        folder / "context",
    )
    facts = json.loads(buildah("inspect", "--type=image", "localhost/understory"))
    yield SimpleNamespace(
        config=facts["Docker"]["config"],
        size=sum(layer["size"] for layer in json.loads(facts["Manifest"])["layers"]),
        root=buildah("mount", buildah("from", "--pull-never", "localhost/understory")),
    )
    shutil.rmtree(folder)


def test_it_is_small(image):
    files = int(output_of("du", "--summarize", "--bytes", image.root).split()[0])
    print(f"\nThe image's layers hold {image.size / 1e6:.0f} MB, and its root {files / 1e6:.0f} MB")
    assert files <= image.size < MOST_BYTES


@pytest.mark.parametrize("arguments", ["its own", "the Kubernetes base's"])
def test_it_serves_as_a_plain_user_on_a_read_only_root(arguments, image):
    config = image.config
    pod = pod_of(render("base"))["spec"]
    assert config["User"] == "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
    command = config["Cmd"] if arguments == "its own" else pod["containers"][0]["args"]
    confined = ["unshare", "--mount", "--net", "sh", "-euc", CONFINE, "confine", image.root]
    confined += [config["User"], *config["Env"]]
    kind, *health_check = config["Healthcheck"]["Test"]
    assert kind == "CMD"
    assert subprocess.run([*confined, *health_check], check=False).returncode == 1

    with running(*confined, *config["Entrypoint"], *command, ready=lambda: True) as server:
        process = Path(f"/proc/{server.pid}")
        eventually(lambda: (process / "comm").read_text() == "understory\n")
        user = config["User"].split(":")[0]
        inside = ["nsenter", f"--target={server.pid}", "--mount", "--net", "--root", "--wd"]
        inside += [f"--setuid={user}", f"--setgid={user}", "env", "-i", *config["Env"]]
        eventually(lambda: subprocess.run([*inside, *health_check], check=False).returncode == 0)
        assert process.stat().st_uid == int(user) != 0
        with pytest.raises(OSError, match="Read-only"):
            (process / "root/tmp/file").touch()

        rows = "/opt/understory/demo/examples.jsonl"
        call = ["explain", "census", rows, "--server=127.0.0.1:50051", "--format=jsonl"]
        lines = output_of(*inside, "understory", *call).splitlines()
        expected = [row["contributions"] for row in answers("explain", CENSUS, EXAMPLES)]
        assert [json.loads(line)["contributions"] for line in lines] == expected
        server.terminate()
        assert server.wait(30) == 0


VERTEX = ["AIP_HTTP_PORT=7080", "AIP_HEALTH_ROUTE=/h", "AIP_PREDICT_ROUTE=/h:predict"]


@pytest.mark.parametrize(
    ("variables", "port", "health", "predict"),
    [([], 8080, "/ping", "/invocations"), (VERTEX, 7080, "/h", "/h:predict")],
    ids=["SageMaker", "Vertex AI"],
)
def test_it_starts_as_a_platform_starts_it(image, variables, port, health, predict):
    """The model gives a number for one column, so it cannot be mistaken for the demo."""
    folder = Path(image.root, "opt/ml/model")
    folder.mkdir(parents=True)
    xgboost.train({}, xgboost.DMatrix([[0], [1]], [7, 7]), 1).save_model(folder / "model.json")
    confined = ["unshare", "--mount", "--net", "sh", "-euc", CONFINE, "confine", image.root]
    confined += [image.config["User"], *image.config["Env"], *variables]
    with running(*confined, *image.config["Entrypoint"], "serve", ready=lambda: True) as server:
        eventually(lambda: Path(f"/proc/{server.pid}/comm").read_text() == "understory\n")
        curl = ["nsenter", f"--target={server.pid}", "--net", "curl", "--fail", "--noproxy", "*"]
        url = f"127.0.0.1:{port}"
        eventually(lambda: subprocess.run([*curl, url + health], check=False).returncode == 0)
        reply = output_of(*curl, url + predict, "--json", '{"instances": [[1]]}')
    shutil.rmtree(folder.parent)
    assert json.loads(reply) == {"predictions": [7]}
