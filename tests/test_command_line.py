import contextlib
import csv
import io
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess

import pytest

from tests.support.binary import (
    BINARIES,
    CENSUS,
    DEMO,
    EXAMPLES,
    ROOT,
    answers,
    output,
    refusal,
    run,
    serve,
)


def test_the_demo_explains_a_row_and_its_lines_work_when_pasted():
    with subprocess.Popen(
        ["tools/dev/demo.sh"], cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as demo:
        try:
            shown = "".join(
                iter(
                    lambda: demo.stdout.readline() or "Serving until Ctrl-C.\n",
                    "Serving until Ctrl-C.\n",
                )
            )
            assert "Row 1: >50K, probability 0." in shown
            assert "█" in shown
            (line,) = [line for line in shown.splitlines() if "grpcurl" in line]
            reply = json.loads(subprocess.check_output(["/bin/sh", "-c", line], env={}))
            assert reply["results"][0]["predicted_class"] == "<=50K"
            (line,) = [line for line in shown.splitlines() if line.startswith("curl")]
            reply = json.loads(subprocess.check_output(["/bin/sh", "-c", line], env={}))
            assert reply["results"][0]["predictedClass"] == "<=50K"
        finally:
            os.killpg(demo.pid, signal.SIGINT)
        assert demo.wait(30) == 0


def test_a_server_and_a_local_file_print_the_same(people):
    rows = people.sample(40_000, replace=True, random_state=0).to_csv(index=False).encode()
    options = ["-", "--format", "csv", "--reproducible"]
    with serve(DEMO) as server:
        remote = output("explain", "census:1", *options, "--server", server.address, stdin=rows)
        assert 'no model named "other"' in refusal("describe", "other", "--server", server.address)
    assert remote.count("\n") == 40_001
    assert remote == output("explain", CENSUS, *options, "--threads", "3", stdin=rows)


def test_csv_and_jsonl_hold_the_same_numbers():
    printed = csv.DictReader(io.StringIO(output("explain", CENSUS, EXAMPLES, "--format", "csv")))
    for row, answer in zip(printed, answers("explain", CENSUS, EXAMPLES), strict=True):
        assert row.pop("predicted_class") == answer.pop("predicted_class")
        assert not row.pop("problems")
        answer |= {
            f"contribution:{name}": values for name, values in answer.pop("contributions").items()
        }
        assert {name: [float(text)] for name, text in row.items()} == answer


def test_a_sample_says_which_rows_it_took_and_depends_only_on_its_seed(people):
    table = people.sample(30_000, replace=True, random_state=0)
    every = answers("predict", CENSUS, "-", stdin=table.to_csv().encode())

    def sample(rows, seed):
        return answers("predict", CENSUS, "-", "--sample", 25, "--seed", seed, stdin=rows.encode())

    taken = sample(table.to_csv(), 7)
    assert (
        taken == sample(table.to_json(orient="records", lines=True), 7) != sample(table.to_csv(), 8)
    )
    assert len({row["row"] for row in taken}) == 25
    assert all(every[row.pop("row") - 1] == row for row in taken)


def test_progress_shows_on_a_terminal_and_is_erased(people, tmp_path):
    people.sample(30_000, replace=True, random_state=0).to_csv(tmp_path / "rows.csv")
    screen, terminal = pty.openpty()
    command = [BINARIES["cpu"], "predict", CENSUS, tmp_path / "rows.csv"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    assert re.search(rb"\[=+> +\] \d+% .* \d+ rows", shown)
    assert shown.endswith(b"30000 rows\x1b[K\r\x1b[K")


def test_users_text_stays_text(tmp_path):
    bundle = shutil.copytree(CENSUS, tmp_path / "bundle")
    names = ["=SUM(A1,A2)", 'red\x1b[31m"\\']
    (bundle / "serving.json").write_text(json.dumps({"format_version": 1, "classes": names}))
    assert [row["predicted_class"] for row in answers("predict", bundle, EXAMPLES)] == names[::-1]
    assert '"\'=SUM(A1,A2)"' in output("predict", bundle, EXAMPLES, "--format", "csv")
    for arguments in (
        ["describe", bundle],
        ["predict", bundle, EXAMPLES],
        ["explain", bundle, EXAMPLES],
    ):
        assert r"red\u001b[31m" in output(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["explain", CENSUS],
        ["predict", CENSUS, "-", "--format", "xml"],
        ["serve", "--models", DEMO, "--listen", "50051"],
        ["describe", CENSUS, "--threads", "0"],
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")


def test_what_is_not_there_is_named(tmp_path):
    assert "absent.json: No such file" in refusal("describe", tmp_path / "absent.json")
    assert "absent.csv: No such file" in refusal("predict", CENSUS, tmp_path / "absent.csv")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"cannot reach a server at {address}" in refusal(
            "describe", "census", "--server", address
        )


def test_cuda_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "no GPU can be used" in refusal("describe", CENSUS, "--device", "cuda")
