"""Three real replicas, reached by the client's own round-robin and through nginx.

Run with -s, the tests print what they counted.
"""

import contextlib
import signal
import time

import pandas as pd
import pytest

import understory
from tests.deploy.fleet import RECORD, Fleet, Traffic
from tests.deploy.programs import running
from tests.support.binary import BINARIES, EXAMPLES, eventually
from tests.support.http import call

ROW = pd.DataFrame([RECORD])


@pytest.fixture
def fleet():
    with Fleet("--linger=2", "--max-connection-age=2") as fleet:
        for _ in range(3):
            fleet.add()
        yield fleet


@pytest.fixture(params=["round_robin", "nginx"])
def address(request, fleet, tmp_path):
    if request.param == "nginx":
        address = fleet.behind_nginx(tmp_path)
    else:
        address = f"dns://{fleet.dns}/understory:{fleet.port}"
    with understory.Client(address, timeout=30) as client:
        client.explain("census", ROW)
    return address


@contextlib.contextmanager
def traffic_to(address, fleet, **retry):
    """From when every replica has had a call. Each answer must be the right one."""
    with understory.Client(address, timeout=30, retry=understory.Retry(**retry)) as client:

        def explain():
            return client.explain("census", ROW).margin.item()

        expected = explain()
        with Traffic(explain) as traffic:
            await_all_in_use(fleet)
            yield traffic
    print(f"\n{len(traffic.answered)} calls were answered and {len(traffic.failures)} failed")
    assert traffic.answered == pytest.approx([expected] * len(traffic.answered), abs=1e-5)


def await_all_in_use(fleet):
    before = fleet.rows()
    eventually(lambda: len(fleet.rows() - before) == len(fleet.replicas))


def assert_even(fleet, traffic):
    before = fleet.rows()
    traffic.await_calls(600)
    rows = fleet.rows() - before
    shares = [rows[host] / rows.total() for host in fleet.replicas]
    print("\nshares:", *(f"{share:.1%}" for share in shares))
    assert shares == pytest.approx([1 / len(shares)] * len(shares), abs=0.05)


def test_load_spreads_evenly_and_a_new_replica_gets_its_share(fleet, address):
    with traffic_to(address, fleet, attempts=1) as traffic:
        assert_even(fleet, traffic)
        fleet.add()
        await_all_in_use(fleet)
        assert_even(fleet, traffic)
    assert traffic.failures == []


def replace_every_replica(fleet):
    for old in list(fleet.replicas):
        fleet.add()
        fleet.stop(old)
    await_all_in_use(fleet)


# nginx leaves a replica while it lingers. A client stays until it is told to go, and gRPC cancels
# a call that crosses that message, so the client may need one more try, with no wait.
@pytest.mark.parametrize(
    ("address", "attempts"), [("round_robin", 2), ("nginx", 1)], indirect=["address"]
)
def test_a_rolling_restart_loses_no_call(fleet, address, attempts):
    with traffic_to(address, fleet, attempts=attempts, first_wait=0) as traffic:
        replace_every_replica(fleet)
    assert traffic.failures == []


@pytest.mark.parametrize("address", ["round_robin"], indirect=True)
def test_the_command_line_follows_a_rolling_restart(fleet, address):
    command = [BINARIES["cpu"], "load", "census", EXAMPLES, "--server", address]
    with running(*command, "--rate=100", "--seconds=25", ready=lambda: True):
        await_all_in_use(fleet)
        replace_every_replica(fleet)


def crash_with_calls_in_flight(fleet, traffic):
    """A frozen replica soon holds every caller's call."""
    host = fleet.listed[0]
    fleet.replicas[host].process.send_signal(signal.SIGSTOP)
    time.sleep(0.3)
    fleet.kill(host)
    traffic.await_calls(300)


def test_retries_hide_a_crash(fleet, address):
    with traffic_to(address, fleet) as traffic:
        crash_with_calls_in_flight(fleet, traffic)
    assert traffic.failures == []


@pytest.mark.parametrize("address", ["round_robin"], indirect=True)
def test_without_retries_the_same_crash_loses_calls(fleet, address):
    with traffic_to(address, fleet, attempts=1) as traffic:
        crash_with_calls_in_flight(fleet, traffic)
    assert traffic.failures


@pytest.mark.parametrize("address", ["nginx"], indirect=True)
def test_a_long_stream_passes_through_nginx(address, people):
    rows = pd.concat([people] * 400)
    with understory.Client(address, timeout=60, retry=understory.Retry(attempts=1)) as client:
        margins = client.explain("census", rows).margin.reshape(400, -1)
        expected = client.predict("census", people).margin.ravel()
    assert abs(margins - expected).max() < 1e-4


def test_http_through_nginx_loses_no_call_in_a_rolling_restart(fleet, tmp_path):
    fleet.behind_nginx(tmp_path)

    def explain():
        return call(fleet, "/v1/models/census:explain", {"instances": [RECORD]}).status

    eventually(lambda: explain() == 200)
    with Traffic(explain) as traffic:
        await_all_in_use(fleet)
        replace_every_replica(fleet)
    assert set(traffic.answered) == {200}
