"""explain and summarize on the command line: what they draw, print and read."""

import contextlib
import csv
import fcntl
import io
import os
import pty
import struct
import subprocess
import termios

import pytest

from tests.support.binary import BINARIES, CENSUS, EXAMPLES, answers, output, refusal, run

COMMANDS = [
    ["explain"],
    ["explain", "--interactions", "shapley"],
    ["explain", "--reasons"],
    ["summarize", "--interactions", "taylor"],
]


def on_terminal(command, width, rows=(EXAMPLES,), **environment):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, width, 0, 0))
    shown = b""
    with subprocess.Popen(
        [BINARIES["cpu"], *command, CENSUS, *rows], stdout=theirs, env=environment
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert process.returncode == 0
    return shown.decode()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("width", [24, 40, 80])
def test_charts_fit_the_window_and_respect_no_color(command, width):
    plain = on_terminal(command, width, NO_COLOR="1")
    assert max(map(len, plain.splitlines())) <= width
    assert ("█" in plain, "\x1b" in plain, "\x1b[" in on_terminal(command, width)) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize("width", [50, 70])
def test_describe_wraps_between_words(width):
    shown = on_terminal(["describe"], width, rows=[]).splitlines()
    assert all(len(line) <= width or "sha256" in line for line in shown)
    assert " ".join(shown).split() == output("describe", CENSUS).split()


def test_each_chart_says_above_its_bars_what_its_sign_means():
    def second_row(*flags):
        lines = output("explain", CENSUS, EXAMPLES, *flags).split("Row 2: ")[1].splitlines()
        [age] = [float(line.split()[2]) for line in lines if line.startswith("  age ")]
        return lines, age

    (chart, falls), (reasons, rises) = second_row(), second_row("--reasons")
    assert (chart[0], rises) == ("<=50K, probability 0.998", -falls)
    assert chart[2] == "  Log-odds of >50K: + is toward >50K, and - toward <=50K"
    assert chart[-1] == "  That margin is a probability of 0.002 for >50K."
    assert reasons[2] == "  Log-odds of <=50K: + is toward <=50K, and - toward >50K"
    assert "margin(>50K)" in output("predict", CENSUS, EXAMPLES)


def test_a_waterfall_runs_from_the_baseline_to_the_margin():
    lines = output("explain", CENSUS, EXAMPLES, "--top", 2).split("\n\n")[1].splitlines()[1:-1]
    assert [line.split()[0] for line in lines] == [
        "baseline",
        "relationship",
        "education_num",
        "12",
        "margin",
    ]
    first = answers("explain", CENSUS, EXAMPLES)[0]
    assert [float(lines[i].split()[1]) for i in (0, -1)] == pytest.approx(
        first["baseline"] + first["margin"], abs=1e-3
    )
    spans = [[at for at, mark in enumerate(line) if mark in "█▐▌│┃"] for line in lines]
    # Each rising bar starts where the one before it ended.
    assert spans[1][0] == spans[0][0]
    assert spans[2][0] - spans[1][-1] in (0, 1)


@pytest.mark.parametrize(
    "flags",
    [
        ["--interactions", "taylor"],
        ["--interactions", "shapley", "--top-pairs", 99],
        ["--reasons", "--top", 12],
    ],
)
def test_csv_has_a_cell_under_every_heading(flags):
    rows = EXAMPLES.read_text() + EXAMPLES.read_text().splitlines()[0].replace("47", '"old"')
    header, *lines = csv.reader(
        io.StringIO(
            output(
                "explain",
                CENSUS,
                "-",
                "--format",
                "csv",
                "--keep-going",
                *flags,
                stdin=rows.encode(),
            )
        )
    )
    assert [len(line) for line in lines] == [len(header)] * 3
    assert [bool(line[-1]) for line in lines] == [False, False, True]


def test_summarize_takes_labels_and_weights_from_columns(people):
    table = people.assign(y=">50K", w=people.index % 2)
    rows = table.to_csv(index=False).encode()
    explained = answers("explain", CENSUS, "-", stdin=rows)[1::2]
    [summary] = answers("summarize", CENSUS, "-", "--label", "y", "--weight", "w", stdin=rows)
    assert summary["accuracy"] == sum(row["predicted_class"] == ">50K" for row in explained) / 150
    sizes = [abs(row["contributions"]["age"][0]) for row in explained]
    assert summary["mean_absolute"]["age"] == pytest.approx([sum(sizes) / 150])
    shown = output("summarize", CENSUS, "-", "--weight", "w", stdin=rows).splitlines()[2:]
    ranked = sorted(summary["mean_absolute"], key=summary["mean_absolute"].get, reverse=True)
    assert [line.split()[0] for line in shown] == ranked


def test_a_background_keeps_its_own_header_and_its_unseen_categories_are_noted(tmp_path, people):
    background = tmp_path / "background.csv"
    people.replace("Male", "male").to_csv(background, index=False)
    turned = people[people.columns[::-1]][:2]
    flags = ["explain", CENSUS, "-", "--background", background, "--format", "csv"]
    named = run(*flags, stdin=turned.to_csv(index=False).encode())
    assert 'the background\'s column "sex" holds categories not seen' in named.stderr
    bare = turned.to_csv(index=False, header=False).encode()
    assert output(*flags, "--no-header", "--columns", ",".join(turned), stdin=bare) == named.stdout


def test_one_of_the_models_columns_can_be_the_weight(people):
    rows = people.to_csv(index=False).encode()
    [summary] = answers("summarize", CENSUS, "-", "--weight", "fnlwgt", stdin=rows)
    assert summary["weight"] == people["fnlwgt"].sum()


@pytest.mark.parametrize(
    ("flags", "outcome", "sign"),
    [
        ([], ">50K", 1),
        (["--direction", "away"], ">50K", -1),
        (["--outcome", "<=50K"], "<=50K", -1),
    ],
)
def test_reasons_for_another_outcome_or_against_one(flags, outcome, sign):
    contributions = answers("explain", CENSUS, EXAMPLES)[0]["contributions"]
    row = answers("explain", CENSUS, EXAMPLES, "--reasons", *flags)[0]
    assert row["outcome"] == outcome
    assert row["reasons"][0]["name"] == max(contributions, key=lambda n: sign * contributions[n][0])


def test_a_sampled_background_is_judged_by_its_sampled_size(tmp_path, people):
    background = tmp_path / "background.csv"
    background.write_text(people[:0].to_csv() + people.to_csv(header=False) * 3000)
    flags = ["explain", CENSUS, EXAMPLES, "--background", background]
    assert "ask for fewer with --background-sample" in refusal(*flags)
    [whole, _] = answers(
        "explain", CENSUS, EXAMPLES, "--background", "-", stdin=people.to_csv().encode()
    )
    [sampled, _] = answers(*flags, "--background-sample", 3000)
    assert sampled["baseline"] == pytest.approx(whole["baseline"], abs=0.15)
