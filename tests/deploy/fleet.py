"""Replicas that come and go as pods do, and a steady flow of calls to them."""

import contextlib
import itertools
import json
import os
import random
import threading
import time
from collections import Counter

import grpc

import understory
from tests.deploy.names import name_server
from tests.deploy.programs import DEPLOY, accepts, free_port, program, running
from tests.support.binary import BINARIES, DEMO, EXAMPLES, Server, eventually

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
CALLERS = 4
MOST_CALLS_EACH = 20_000
MOST_SECONDS = 120


class Fleet(contextlib.ExitStack):
    """Each replica has a loopback address of its own, and all have the same ports."""

    def __init__(self, *flags):
        super().__init__()
        self.flags, self.port, self.metrics_port = flags, free_port(), free_port()
        self.http_port, self.http_address = (
            free_port(),
            f"127.0.0.1:{free_port()}",
        )  # That is nginx's.
        self.unused = (f"127.0.{random.randrange(1, 255)}.{i}" for i in itertools.count(1))
        self.replicas = {}
        self.listed = []
        self.dns = self.enter_context(name_server(self.listed))

    def add(self):
        host = next(self.unused)
        address, metrics = f"{host}:{self.port}", f"{host}:{self.metrics_port}"
        command = [BINARIES["cpu"], "serve", "--models", DEMO, "--device=cpu", "--threads=1"]
        command += [f"--listen={address}", f"--http={host}:{self.http_port}"]
        command += [f"--metrics={metrics}", *self.flags]
        process = self.enter_context(running(*command, ready=lambda: accepts(address)))
        self.callback(process.kill)
        self.replicas[host] = Server(process, None, address, f"http://{metrics}/metrics")
        self.listed.append(host)

    def stop(self, host):
        """A pod's deletion takes it out of DNS as it gets SIGTERM."""
        self.listed.remove(host)
        process = self.replicas.pop(host).process
        process.terminate()
        assert process.wait(30) == 0

    def kill(self, host):
        """After a crash, DNS goes on naming the pod."""
        self.replicas.pop(host).process.kill()

    def rows(self):
        series = 'understory_rows_total{method="Explain",model="census"}'
        return Counter({host: r.metrics().get(series, 0) for host, r in self.replicas.items()})

    def behind_nginx(self, folder):
        """Runs the Compose file's nginx.conf, changing only places, and returns its address."""
        address = f"127.0.0.1:{free_port()}"
        text = (DEPLOY / "docker/nginx.conf").read_text()
        for shipped, here in {
            "/tmp/": f"{folder}/",
            "127.0.0.11:53": self.dns,
            "listen 50051": f"listen {address}",
            "understory:50051": f"understory:{self.port}",
            "listen 8080": f"listen {self.http_address}",
            "understory:8080": f"understory:{self.http_port}",
            "worker_processes auto": "worker_processes 2",
        }.items():
            assert shipped in text
            text = text.replace(shipped, here)
        (folder / "nginx.conf").write_text(text)
        # Started as root, it would look for a group "nobody", which Debian lacks.
        settings = "daemon off;" + (" user root;" if os.geteuid() == 0 else "")
        command = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf", "-g", settings]
        self.enter_context(running(*command, ready=lambda: accepts(address)))
        return address


class Traffic:
    """Makes `call` from several threads, one after another, and keeps count."""

    def __init__(self, call):
        self.call, self.answered, self.failures = call, [], []
        self.done = threading.Event()
        self.threads = [threading.Thread(target=self.keep_calling) for _ in range(CALLERS)]

    def keep_calling(self):
        deadline = time.monotonic() + MOST_SECONDS
        for _ in range(MOST_CALLS_EACH):
            if self.done.wait(0.002) or time.monotonic() > deadline:
                return
            try:
                self.answered.append(self.call())
            except (grpc.RpcError, understory.UnderstoryError) as failure:
                self.failures.append(failure)

    def await_calls(self, count):
        goal = len(self.answered) + count
        eventually(lambda: len(self.answered) >= goal)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self.done.set()
        for thread in self.threads:
            thread.join()
