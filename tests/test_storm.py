"""A short form of the benchmark's storm. Only the benchmark judges its latency."""

from tests.bench import storm
from tests.support.binary import BINARIES


def test_a_well_behaved_caller_loses_nothing_and_memory_keeps_its_bound(tmp_path):
    outcome = storm.weather(BINARIES["cpu"], tmp_path, seconds=15, seed=1)
    assert (outcome.lost, outcome.wrong, len(outcome.milliseconds)) == ({}, 0, 1500)
    assert outcome.memory["peak"] <= outcome.memory["allowed"]
    assert outcome.memory["after"] <= outcome.memory["before"] + storm.SETTLED_MIB
    assert len(outcome.versions) > 1
    assert outcome.events["model_failed"] > 0
    assert outcome.events["call"] > 0  # The careless callers' failures.
