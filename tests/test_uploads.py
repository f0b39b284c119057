"""Messages that are still arriving: gRPC holds them, and the server must bound them."""

import contextlib
import functools
import json
import threading
import time

import grpc
import pytest
import trustme

from tests.bench.storm import mebibytes
from tests.python.network import Relay, running
from tests.support.api import fails, stubs
from tests.support.binary import DEMO, EXAMPLES, eventually, serve
from tests.test_security import issue

RECORD = json.loads(EXAMPLES.read_text().splitlines()[0])
PREDICT = "/understory.v1.InferenceService/Predict"
CLOSED = 'understory_evictions_total{cause="upload"}'
LIMITS = ["--max-queue-mib", 8, "--max-request-mib", 8]  # So 21 MiB may be arriving.
ALONE = [("grpc.use_local_subchannel_pool", 1)]


@pytest.fixture(params=["plain", "tls"])
def link(request, tmp_path):
    """The server's flags, and a function that opens a connection of its own to an address."""
    if request.param == "plain":
        return LIMITS, functools.partial(grpc.insecure_channel, options=ALONE)
    authority = trustme.CA()
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    dial = functools.partial(grpc.secure_channel, credentials=credentials, options=ALONE)
    return LIMITS + issue(authority, tmp_path, "server"), dial


class SlowRelay(Relay):
    """Calls `wait` after each MiB that a client has sent, with how many it has."""

    def __init__(self, target, wait):
        super().__init__([target])
        self.wait = wait

    def _copy(self, source, sink, limit=None):
        if limit is not None:
            return super()._copy(source, sink)
        sent = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 14):
                sink.sendall(data)
                before, sent = sent, sent + len(data)
                if before >> 20 < sent >> 20:
                    self.wait(sent >> 20)


def test_a_vast_message_closes_its_own_connection_and_no_other(link):
    flags, dial = link
    with (
        serve(DEMO, *flags) as server,
        dial(server.address) as channel,
        dial(server.address) as other,
    ):
        predict = channel.unary_unary(PREDICT)
        for _ in range(20):  # What was taken no longer counts.
            with fails("INVALID_ARGUMENT"):
                predict(bytes(7 << 20))
        with fails("RESOURCE_EXHAUSTED", "larger than max"):
            predict(bytes(9 << 20))
        vast = predict.future(bytes(300 << 20))
        while not vast.done():
            stubs(other).Predict(model="census", records=[RECORD])
        assert vast.code().name == "UNAVAILABLE"
        assert server.metrics()[CLOSED] == 1
        assert mebibytes(server.process.pid, "VmHWM") < 150


def test_a_slow_upload_counts_in_full(link):
    flags, dial = link
    sent = []
    with (
        serve(DEMO, *flags) as server,
        running(SlowRelay(server.address, lambda n: (sent.append(n), time.sleep(0.25)))) as relay,
        dial(relay.address) as channel,
    ):
        with fails("UNAVAILABLE"):
            channel.unary_unary(PREDICT)(bytes(100 << 20))
        assert 20 <= sent[-1] <= 23


def test_the_largest_upload_is_closed_even_if_it_has_paused():
    paused, over = threading.Event(), threading.Event()

    def pause(mebibytes_sent):
        if mebibytes_sent == 18:
            paused.set()
            over.wait(60)

    with (
        serve(DEMO, *LIMITS, "--listen", "localhost:0") as server,
        running(SlowRelay(server.address, pause)) as relay,
        grpc.insecure_channel(relay.address) as channel,
        grpc.insecure_channel(server.address) as other,
    ):
        vast = channel.unary_unary(PREDICT).future(bytes(100 << 20))
        assert paused.wait(60)
        with fails("INVALID_ARGUMENT"):  # It arrived whole.
            other.unary_unary(PREDICT)(bytes(7 << 20))
        eventually(vast.done)
        over.set()
        assert (vast.code().name, server.metrics()[CLOSED]) == ("UNAVAILABLE", 1)
