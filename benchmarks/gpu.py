"""Training steps on a GPU beside eager PyTorch, and the cost of a budget there.

`benchmarks/run gpu` runs this in the repository, and `python3 gpu.py` in the folder that
`tests/gpu/build` makes. `python3 gpu.py tiny` only tries the programs, with PyTorch on the CPU.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import budgets
from measuring import HEADER, ROOT, TARGET, Row, Skipped

TIME_TARGET = 1.25
MEMORY_TARGET = 1
MIB = 1 << 20

Figures = dict[str, Any]
"""A line of `step_time`, or of its twin in PyTorch."""


def require_card() -> None:
    """Asks in a process of its own, so that this one holds nothing on the card."""
    question = "import torch; assert torch.cuda.is_available()"
    if subprocess.run([sys.executable, "-c", question], capture_output=True).returncode != 0:
        raise Skipped(f"it needs a GPU, and {sys.executable} has no PyTorch that sees one")


def lines_of(*command: str | Path) -> Iterator[Figures]:
    """What a program prints, as it comes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as program:
        assert program.stdout
        yield from map(json.loads, program.stdout)
    if program.returncode != 0:
        raise subprocess.CalledProcessError(program.returncode, command)


def compare(ours: Figures, theirs: Figures) -> Iterator[Row]:
    work = f"{ours['model']} in {ours['dtype']} on the GPU"
    if ours["without_cudnn"]:
        work += ", without cuDNN"
    if reason := ours.get("skipped") or theirs.get("skipped"):
        print(f"Skipped {work}: {reason}.", file=sys.stderr)
        return
    assert ours["parameters"] == theirs["parameters"], f"the two sides of {work} differ"

    yield Row(work, "PyTorch", ours["milliseconds"], theirs["milliseconds"], TIME_TARGET)
    if theirs["peak_bytes"] is not None:
        peaks = (ours["peak_bytes"] / MIB, theirs["peak_bytes"] / MIB)
        yield Row(f"{work}, peak memory", "PyTorch", *peaks, MEMORY_TARGET, unit="MiB")


def measure(programs: Path, twin: Path, *, is_tiny: bool = False) -> Iterator[Row]:
    """The sides run one after the other, so that each has the whole card."""
    # oomph then finds the very libraries that PyTorch uses.
    os.environ["VIRTUAL_ENV"] = sys.prefix
    size = "tiny" if is_tiny else "full"
    all_ours = list(lines_of(programs / "step_time", "cuda", size))
    for theirs in lines_of(sys.executable, twin, "cpu" if is_tiny else "cuda", size):
        for ours in all_ours:
            if (ours["model"], ours["dtype"]) == (theirs["model"], theirs["dtype"]):
                yield from compare(ours, theirs)

    if is_tiny:
        raise Skipped("the budgets, which have no tiny size")
    for model, title in budgets.MODELS.items():
        yield from budgets.model_rows(programs, "cuda", model, f"{title} on the GPU")


def rows() -> Iterator[Row]:
    require_card()
    build = ["cargo", "build", "--release", "--quiet", "-p", "oomph-runtime"]
    examples = ["--example", "step_time", "--example", "budget_curves"]
    subprocess.run([*build, *examples], cwd=ROOT, check=True)
    os.environ["PYTHONPATH"] = str(ROOT / "tests/pytorch")
    yield from measure(TARGET / "release/examples", ROOT / "tests/gpu/step_time.py")


def main(size: str = "full") -> None:
    """Runs the programs that lie beside this file."""
    folder = Path(__file__).resolve().parent
    try:
        if size != "tiny":
            require_card()
        print(HEADER)
        for row in measure(folder, folder / "step_time.py", is_tiny=size == "tiny"):
            print(row.markdown(), flush=True)
    except Skipped as reason:
        print(f"SKIPPED: {reason}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
