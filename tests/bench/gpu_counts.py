"""What the GPU's kernels do, counted by running their PTX in the emulator. Nothing is timed."""

import re
import subprocess
from pathlib import Path
from typing import Any

from tests.bench.programs import BUILT, json_lines, print_heading, print_row
from tests.bench.suite import SUITE, train

MANY_ROWS = 256
# A multiprocessor's most warps, most blocks and shared memory, and what it keeps back for a block.
CARDS = {"sm_90": (64, 32, 228 << 10, 1024), "sm_75": (32, 16, 64 << 10, 0)}

Counts = dict[str, Any]


def resident_warps(kernel: Counts, card: str) -> int:
    """By the assembler's count of registers, and the launch's shared memory."""
    ptx = BUILT / "kernels/cuda/explain.cu.nvcc.ptx"
    command = ["ptxas", "--verbose", f"-arch={card}", "-o", "/dev/null", str(ptx)]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    [used] = re.findall(r"Used (\d+) registers", report)
    warps, blocks, shared, reserved = CARDS[card]
    warps = min(warps, 65536 // 4 // (-(-int(used) // 8) * 8 * 32) * 4)
    each: int = kernel["block"] // 32
    return each * int(min(warps // each, blocks, shared // (kernel["shared_bytes"] + reserved)))


def count(model: Path, rows: int) -> tuple[Counts, Counts, Counts]:
    """The whole call's counts, the SHAP kernel's, and the last kernel's."""
    program = BUILT / "tests/bench/count_kernels"
    call, *kernels = json_lines(program, model, model.with_suffix(".rows"), str(rows))
    call["launches"] = sum(each["launches"] for each in kernels)
    [shap], [last] = ([k for k in kernels if word in k["name"]] for word in ("Explain", "Cells"))
    return call, shap, last


def count_model(model: Path) -> None:
    (call, many, last), (_, one, _) = count(model, MANY_ROWS), count(model, 1)
    warp_splits = call["splits"] * MANY_ROWS / 32
    print_row(
        [
            model.stem,
            f"{many['instructions'] / warp_splits:.0f}",
            f"{many['loads'] / warp_splits:.1f}, {many['stores'] / warp_splits:.2f}",
            ", ".join(str(resident_warps(many, card)) for card in CARDS),
            f"{one['longest_warp']:,}",
            f"{last['sectors_stored'] / MANY_ROWS:.1f}",
            call["launches"],
        ]
    )


def run(data: Path | None, folder: Path) -> None:
    print_heading(
        "The GPU's SHAP kernel, by counts of PTX:",
        [
            "Model",
            "Instructions a split",
            "Global loads, stores",
            "Warps on H100, T4",
            "Longest warp, for one row",
            "32-byte sectors written a row",
            "Launches",
        ],
    )
    for spec in SUITE:
        train(spec, data, folder)
        count_model(folder / f"{spec.name}.ubj")
