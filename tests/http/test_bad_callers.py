"""Careless senders, overload, stopping, and what a web page could try."""

import contextlib
import json
import socket
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http.test_own_api import RECORDS
from tests.support.binary import DEMO, eventually, serve
from tests.support.http import call, dial, head, receive, serve_http

PREDICT = "/understory/v1/models/census:predict"
ONE_ROW = json.dumps({"records": RECORDS[:1]}).encode()
PING = b"GET /ping HTTP/1.1\r\nHost: localhost\r\n\r\n"
CHUNKED = (
    f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
)
BULK_BYTES = 'understory_queue_bytes{kind="bulk"}'


def chunk(text):
    return b"%x\r\n%s\r\n" % (len(text), text)


@pytest.fixture(scope="module")
def small():
    with serve_http(DEMO, "--max-request-mib", 1, "--max-queue-mib", 4) as running:
        yield running


def test_one_connection_carries_many_kinds_of_request(small):
    with dial(small, head(PREDICT, len(ONE_ROW)) + ONE_ROW) as connection:
        expected = receive(connection).ok
        connection.sendall(head("/nowhere", 2) + b"{}")
        assert receive(connection).status == 404
        connection.sendall(CHUNKED + chunk(ONE_ROW[:9]) + chunk(ONE_ROW[9:]) + chunk(b""))
        assert receive(connection).ok == expected
        connection.sendall(head(PREDICT, len(ONE_ROW), "Expect: 100-continue\r\n"))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(ONE_ROW)
        assert receive(connection).ok == expected
        connection.sendall(PING.replace(b"GET", b"HEAD") + PING + PING.replace(b"1.1", b"1.0"))
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK")
        assert [each.partition(b"\r\n\r\n")[2] for each in replies[1:]] == [b"", b"\n", b"\n"]


@pytest.mark.parametrize(
    ("sent", "status", "words"),
    [
        (head(PREDICT, 2**20 + 1), 413, "larger than 1048576 bytes"),
        (head(PREDICT, 2**62, "Expect: 100-continue\r\n"), 413, "larger than"),
        (CHUNKED + chunk(b" " * 2**19) * 3, 413, "larger than"),
        (head("/v2/health/live", 2**19).replace(b"POST", b"GET"), 413, "takes no body"),
        (head(PREDICT, 2, "Content-Encoding: gzip\r\n") + b"{}", 415, "compressed"),
        (head(PREDICT, 2, "Content-Length: 3\r\n"), 400, "not HTTP/1.1"),
        (head(PREDICT, 2, "Transfer-Encoding: chunked\r\n"), 400, "not HTTP/1.1"),
        (CHUNKED.replace(b"chunked", b"gzip"), 400, "transfer encoding"),
        (CHUNKED + b"1;" + b"x" * 40_000, 400, "not HTTP/1.1"),
        (head(PREDICT, 2, "a: b\r\n" * 101), 400, "100 headers"),
        (head(PREDICT, 2, f"a: {'b' * 20_000}\r\n"), 400, "16 KiB"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "not HTTP/1.1"),
        (b"\x16\x03\x01\x02\x00\x01", 400, "not HTTP/1.1"),
    ],
    ids=range(13),
)
def test_what_is_refused_unread(small, sent, status, words):
    with dial(small, sent) as connection:
        reply = receive(connection)
    assert (reply.status, words in reply.json["error"]) == (status, True), reply.body
    assert call(small, PREDICT, ONE_ROW).ok


def test_a_caller_that_sends_all_of_a_large_body_still_gets_the_refusal(small):
    assert call(small, PREDICT, b" " * (20 << 20)).status == 413


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (PREDICT, {"records": [{}] * 200_000}),
        ("/v1/models/census:predict", {"instances": [[1] * 14] * 20_000}),
        ("/invocations", {"dataframe_records": [RECORDS[0], *[{}] * 90_000]}),
    ],
    ids=["records", "matrix", "sparse records"],
)
def test_a_body_that_would_swell_is_refused(small, path, body):
    assert call(small, path, body).status == 413
    eventually(lambda: small.metrics()[BULK_BYTES] == 0)


def test_an_idle_server_never_says_that_it_is_overloaded(small):
    statuses = []
    for rows in range(250, 3500, 250):
        statuses.append(call(small, PREDICT, {"records": RECORDS[:1] * rows}).status)
        eventually(lambda: small.metrics()[BULK_BYTES] == 0)
    assert set(statuses) == {200, 413}


def test_slow_and_silent_senders_are_ended_while_others_are_served(small):
    def trickle(start, more):
        with dial(small, start) as connection:
            connection.settimeout(0.25)
            while True:
                try:
                    return connection.recv(12)
                except TimeoutError:
                    connection.sendall(more)

    senders = [
        (b"", b""),
        (b"POST /", b"x"),
        (head(PREDICT, 999), b" "),
        (head(PREDICT, 99_999), b" "),
        (head(PREDICT, 99_999), b""),
        (CHUNKED, chunk(b" ")),
    ]
    with ThreadPoolExecutor(len(senders)) as pool:
        ends = [pool.submit(trickle, *each) for each in senders]
        assert call(small, PREDICT, ONE_ROW).ok
        assert not any(each.done() for each in ends)
        assert [each.result(30) for each in ends] == [b""] + [b"HTTP/1.1 408"] * 5


def test_stalled_uploads_give_way_and_overload_says_when_to_return(small):
    with contextlib.ExitStack() as stack:
        for count in range(1, 5):
            stack.enter_context(dial(small, head(PREDICT, 2**20)))
            eventually(lambda count=count: small.metrics()[BULK_BYTES] == count << 20)
        refusal = receive(stack.enter_context(dial(small, head(PREDICT, 2**20))))
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        assert call(small, PREDICT, ONE_ROW).ok
        eventually(lambda: call(small, PREDICT, ONE_ROW + b" " * 600_000).status == 200)
    assert small.events("stalled_call_ended")
    eventually(lambda: small.metrics()["understory_open_calls"] == 0)


def test_too_many_connections():
    with (
        serve_http(DEMO, "--max-connections", 8, "--threads", 1) as server,
        contextlib.ExitStack() as stack,
    ):
        held = [stack.enter_context(dial(server, PING)) for _ in range(8)]
        assert [receive(each).status for each in held] == [200] * 8
        with dial(server) as ninth:
            refusal = receive(ninth)
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        held[-1].sendall(PING)
        assert receive(held[-1]).status == 200

        def is_served():
            with contextlib.suppress(ConnectionError):
                return call(server, "/ping").status == 200

        eventually(is_served)  # In place of the one that has been idle longest.
        assert held[0].recv(1) == b""


def test_work_stops_when_its_caller_goes(people):
    rows = people.apply(lambda column: column.sample(20_000, replace=True).to_numpy())
    records = rows.to_dict("records")
    slow = {
        "records": records,
        "options": {"background": {"records": records}, "unit": "UNIT_PREDICTION"},
    }
    body = json.dumps(slow).encode()
    with serve_http(DEMO, "--threads", 1, "--max-work-seconds", 9999) as server:
        with dial(server, head(PREDICT.replace("predict", "explain"), len(body)) + body):
            eventually(lambda: server.metrics()['understory_queue_work_seconds{kind="bulk"}'] > 0)
        assert eventually(lambda: server.events("call"))[0]["code"] == "CANCELLED"


def test_stopping_lingers_and_then_finishes_what_is_in_flight():
    body = json.dumps({"records": RECORDS * 100}).encode()
    with (
        serve_http(DEMO, "--linger", 1) as server,
        dial(server, head(PREDICT, len(body)) + body[:-1]) as sending,
        dial(server, PING) as idle,
    ):
        assert receive(idle).status == 200
        server.process.terminate()
        eventually(lambda: call(server, "/ping").status == 503)
        assert call(server, PREDICT, ONE_ROW).headers["Connection"] == "close"
        assert idle.recv(1) == b""
        sending.sendall(body[-1:])
        assert len(receive(sending).ok["results"]) == 200
        sending.shutdown(socket.SHUT_WR)
        assert server.process.wait(10) == 0


BROWSER = {"Accept-Language": "en", "User-Agent": "Mozilla/5.0"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "127.0.0.1:1", "Origin": "http://127.0.0.1:1"}, 200),
        ({"Host": "evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Host": "evil.example:1", "Origin": "http://evil.example:1"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
    ],
    ids=str,
)
def test_a_page_cannot_use_a_visitors_browser(small, headers, status):
    metrics = urllib.parse.urlsplit(small.metrics_url).netloc
    for reply in (
        call(small, "/v1/models", None, headers),
        call(
            small, "/understory/v1/models/census:load", "", headers | {"Content-Type": "text/plain"}
        ),
        call(metrics, "/metrics", None, headers),
    ):
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, None)


def test_a_port_on_a_network_takes_any_name_but_from_a_page():
    with serve(DEMO, "--http", "0.0.0.0:0") as server:
        address = server.http_address.replace("0.0.0.0", "127.0.0.1")

        def status(headers):
            return call(address, "/v1/models", None, {"Host": "scores.example"} | headers).status

        assert status({}) == status(BROWSER | {"Sec-Fetch-Mode": "cors"}) == 200
        assert status(BROWSER) == status({"Origin": "http://scores.example"}) == 403


def test_names_and_origins_can_be_allowed():
    flags = ["--allow-hosts", "a.example,b.example", "--allow-origins", "https://app.example"]
    with serve_http(DEMO, *flags) as server:
        page = {"Host": "B.example:80", "Origin": "https://app.example"}
        asking = call(server, PREDICT, None, page, "OPTIONS")
        assert (
            asking.status,
            "content-type" in asking.headers["Access-Control-Allow-Headers"],
        ) == (204, True)
        reply = call(server, PREDICT, ONE_ROW, page)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, page["Origin"])
        assert (
            call(server, PREDICT, None, {"Origin": "https://evil.example"}, "OPTIONS").status == 403
        )


def test_a_callers_text_stays_text(small):
    path = "/v1/models/%0d%0aSet-Cookie:x%22%3Cscript%3E%ff:predict"
    reply = call(small, path, {"instances": []}, {"X-Request-Id": "a\x85b"})
    assert (reply.status, reply.headers["Set-Cookie"]) == (404, None)
    assert reply.headers["X-Request-Id"].isalnum()
    assert (reply.headers["X-Content-Type-Options"], reply.json["code"]) == ("nosniff", "NOT_FOUND")
    tensor = {"name": "input__0", "datatype": "FP32", "shape": [0, 14], "data": []}
    assert (
        call(small, "/v2/models/census/infer", {"id": '"\n\\</a>', "inputs": [tensor]}).ok["id"]
        == '"\n\\</a>'
    )
