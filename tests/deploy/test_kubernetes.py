"""The manifests, on a real API server, and their containers' commands, on the real binary.

With UNDERSTORY_OPERATOR_CRDS naming a folder of the Prometheus Operator's definitions, its kinds
are applied too.
"""

import copy
import json
import os
import re
import shutil
import signal

import grpc
import pytest
import trustme
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.deploy.kubernetes import MANIFESTS, api_server, only, pod_of, render
from tests.deploy.programs import output_of, program
from tests.support.binary import CENSUS, DEMO, EXAMPLES, eventually, output, refusal, serve
from tests.support.http import call

FOLDERS = ["base", *sorted(f"overlays/{path.name}" for path in MANIFESTS.glob("overlays/*"))]
OPERATOR_CRDS = os.environ.get("UNDERSTORY_OPERATOR_CRDS")
APPLY = ("apply", "--validate=strict", "--warnings-as-errors", "--filename=-")


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as kubectl:
        if OPERATOR_CRDS:
            succeeds(kubectl("create", f"--filename={OPERATOR_CRDS}"))
            succeeds(kubectl("wait", "--for=condition=Established", "crd", "--all"))
        yield kubectl


def succeeds(result):
    assert result.returncode == 0, result.stderr


@pytest.fixture
def apply(kubectl, request):
    """Applies objects to a new namespace that enforces the restricted Pod Security Standard."""
    name = re.sub("[^a-z]", "", request.node.name)[-60:]
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    succeeds(kubectl(*APPLY, objects=[space]))

    def apply(objects):
        template = pod_of(objects)
        metadata = template["metadata"] | {"name": "understory"}
        pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        known = [o for o in objects if OPERATOR_CRDS or "coreos.com" not in o["apiVersion"]]
        return kubectl(*APPLY, f"--namespace={name}", objects=[*known, pod])

    return apply


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_api_server_admits(folder, apply):
    succeeds(apply(render(folder)))


def test_the_components_combine(apply, tmp_path):
    names = ("gpu", "volume", "tls", "tokens", "monitoring")
    kustomization = {
        "resources": [os.path.relpath(MANIFESTS / "base", tmp_path)],
        "components": [os.path.relpath(MANIFESTS / "components" / n, tmp_path) for n in names],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    objects = list(yaml.safe_load_all(output_of(program("kustomize"), "build", tmp_path)))
    succeeds(apply(objects))
    (server,) = pod_of(objects)["spec"]["containers"]
    assert {mount["name"] for mount in server["volumeMounts"]} == {"models", "tls", "tokens"}
    assert server["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert "--device=cuda" in server["args"]
    assert "HorizontalPodAutoscaler" not in {item["kind"] for item in objects}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"securityContext": {}}, "PodSecurity"), ({"livenesProbe": {}}, "unknown field")],
)
def test_the_api_server_would_refuse_a_mistake(change, complaint, apply):
    objects = copy.deepcopy(render("base"))
    pod_of(objects)["spec"]["containers"][0] |= change
    result = apply(objects)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


def selects(selector, item):
    return selector.items() <= item["metadata"]["labels"].items()


@pytest.mark.parametrize("folder", FOLDERS)
def test_selectors_and_ports_lead_to_the_pods(folder):
    objects = render(folder)
    pod = pod_of(objects)
    ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    services = [item for item in objects if item["kind"] == "Service"]
    for service in services:
        assert selects(service["spec"]["selector"], pod)
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= ports
    assert selects(only(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"], pod)

    opened = set()
    for policy in (item["spec"] for item in objects if item["kind"] == "NetworkPolicy"):
        assert selects(policy["podSelector"]["matchLabels"], pod)
        opened |= {port["port"] for rule in policy.get("ingress", []) for port in rule["ports"]}
    monitors = [item["spec"] for item in objects if item["kind"] == "ServiceMonitor"]
    assert opened == {"grpc", "http"} | ({"metrics"} if monitors else set())
    for monitor in monitors:
        (scraped,) = [s for s in services if selects(monitor["selector"]["matchLabels"], s)]
        assert monitor["endpoints"][0]["port"] in {p["name"] for p in scraped["spec"]["ports"]}
        assert scraped["metadata"]["labels"][monitor["jobLabel"]] == "understory"


def flags_of(container):
    return dict(argument.split("=") for argument in container["args"][1:])


def serve_as(container, mounts):
    """Runs the container's arguments on free loopback ports, with its volumes in `mounts`."""
    paths = {m["mountPath"]: mounts[m["name"]] for m in container.get("volumeMounts", [])}
    flags = flags_of(container)
    declared = {f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    arguments = []
    for flag, value in flags.items():
        for inside, outside in ({"/models": DEMO} | paths).items():
            value = re.sub(f"^{inside}", str(outside), value)
        arguments += [flag, "127.0.0.1:0" if value in declared else value]
    assert (container["args"][0], arguments[0]) == ("serve", "--models")
    return serve(*arguments[1:], "--device", "auto")


def probes_passed(container, server):
    """Makes each probe as the kubelet does: without TLS or a token."""
    flags = flags_of(container)
    addresses = {flags["--listen"]: server.address, flags["--health"]: server.health_address}
    passed = set()
    for name in ("startup", "readiness", "liveness"):
        probe = container[f"{name}Probe"]["grpc"]
        with grpc.insecure_channel(addresses[f"0.0.0.0:{probe['port']}"]) as channel:
            request = health_pb2.HealthCheckRequest(service=probe["service"])
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=10)
        if reply.status == reply.SERVING:
            passed.add(name)
    return passed


def test_the_base_serves_the_demo_and_stops_within_its_grace():
    pod = pod_of(render("base"))["spec"]
    (container,) = pod["containers"]
    flags = flags_of(container)
    assert int(flags["--linger"]) + int(flags["--drain"]) < pod["terminationGracePeriodSeconds"]
    with serve_as(container, {}) as server:
        assert probes_passed(container, server) == {"startup", "readiness", "liveness"}
        assert call(server, "/v1/models").ok == {"models": ["census"]}
        server.process.terminate()
        eventually(lambda: probes_passed(container, server) == {"liveness"})
        assert "baseline" in output("explain", "census", EXAMPLES, "--server", server.address)
        server.process.wait(pod["terminationGracePeriodSeconds"])


def test_kserves_runtime_serves_what_is_mounted_under_the_services_name(tmp_path):
    runtime = yaml.safe_load((MANIFESTS.parent / "kserve/serving-runtime.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    shutil.copytree(CENSUS, tmp_path / "models")
    here = {"/mnt/models": tmp_path / "models", "{{.Name}}": "credit"}
    flags = flags_of(container)
    probe = container["readinessProbe"]["httpGet"]
    assert flags["--http"] == f"0.0.0.0:{probe['port']}"
    arguments = [
        word for flag, value in flags.items() for word in (flag, here.get(value, "127.0.0.1:0"))
    ]
    with serve(*arguments[1:]) as server:
        assert call(server, probe["path"]).status == 200
        instances = [json.loads(line) for line in EXAMPLES.read_text().splitlines()]
        assert (
            len(
                call(server, "/v1/models/credit:explain", {"instances": instances}).ok[
                    "explanations"
                ]
            )
            == 2
        )


def test_with_tls_and_tokens_the_probes_still_pass(tmp_path):
    (container,) = pod_of(render("overlays/production"))["spec"]["containers"]
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    leaf.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    leaf.private_key_pem.write_to_path(tmp_path / "tls.key")
    (tmp_path / "tokens").write_text("caller\n")
    (tmp_path / "admin-tokens").write_text("admin\n")
    with serve_as(container, {"models": DEMO, "tls": tmp_path, "tokens": tmp_path}) as server:
        assert probes_passed(container, server) == {"startup", "readiness", "liveness"}
        command = ["predict", "census", EXAMPLES, "--server", server.address]
        command += ["--tls-ca", tmp_path / "ca.pem", "--format", "jsonl"]
        assert "token" in refusal(*command)
        rows = output(*command, "--token-file", tmp_path / "tokens").splitlines()
        assert [len(json.loads(row)["margin"]) for row in rows] == [1, 1]
        server.process.send_signal(signal.SIGINT)  # Ctrl-C skips the lingering.
        server.process.wait(30)
