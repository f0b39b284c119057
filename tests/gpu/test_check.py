"""The GPU bundle's check, on the emulator and a tiny model. Its figures mean nothing here."""

import os
import subprocess
import sys

import numpy as np
import pytest
import xgboost

from tests.support.binary import BINARIES, BUILT, ROOT


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def bundle(tmp_path):
    for folder in ("bin", "suite", "python"):
        (tmp_path / folder).mkdir()
    links = {
        "check": ROOT / "tests/gpu/check.py",
        "libraries.py": ROOT / "tests/gpu/libraries.py",
        "bin/understory": BINARIES["cuda"],
        "python/understory": ROOT / "client/python/understory",
        "python/understory_engine": BUILT / "server/python/cuda_on_host/understory_engine",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    rows = np.random.default_rng(0).random((64, 2), np.float32)
    booster = xgboost.train({"max_depth": 1}, xgboost.DMatrix(rows, rows[:, 0]), 1)
    booster.save_model(tmp_path / "suite/tiny.ubj")
    rows.tofile(tmp_path / "suite/tiny.rows")
    return tmp_path


def check(bundle):
    environment = os.environ | {"PATH": f"{bundle}/bin:{os.environ['PATH']}"}
    command = [sys.executable, bundle / "check"]
    environment["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def test_it_goes_past_a_failure_and_a_refusing_sanitizer_to_write_the_table(bundle):
    (bundle / "bin/time_engine").symlink_to(BUILT / "tests/bench/time_engine_cuda_on_host")
    script(bundle / "bin/gpu_test", "exit 3")
    script(bundle / "bin/compute-sanitizer", "echo '========= Error: Device not supported'; exit 1")
    result = check(bundle)
    assert "Skipped compute-sanitizer, which refuses this device" in result.stdout, result.stderr
    assert "Skipped XGBoost, which found no GPU" in result.stdout
    lines = (bundle / "results.md").read_text().splitlines()
    assert "emulated on the host" in lines[0]
    [tiny] = (line for line in lines if line.startswith("| tiny"))
    assert tiny.count("n/a") == 1  # XGBoost's.
    assert sum(line.startswith(("| cpu", "| cuda")) for line in lines) == 4
    assert [line for line in lines if "FAILED" in line] == ["FAILED: Engine tests"], result.stdout
    assert result.returncode == 1


def test_without_a_gpu_it_fails_at_once(bundle):
    (bundle / "bin/time_engine").symlink_to(BUILT / "tests/bench/time_engine")
    result = check(bundle)
    assert (result.returncode, "no GPU can be used" in result.stdout) == (1, True)
    assert not (bundle / "results.md").exists()
