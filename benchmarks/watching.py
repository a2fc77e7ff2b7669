"""A training step under `oomph python` with no card, beside the same step under plain Python.

The figures are means over the whole run, so they include every walk and every record. With a CUDA
build of PyTorch as OOMPH_TORCH, on a machine with a GPU, the steps run there.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import OOMPH, ROOT, Row

PROGRAM = ROOT / "benchmarks/programs/steps_on_request.py"
TARGET = 1.05
TURNS = 150
# For each model: its name for the program, and the steps of a turn.
MODELS = {"ResNet-18": ("resnet18", 2), "a small MLP": ("mlp", 40)}

# Whether glibc gives memory back after each step depends on chance, and changes a step by half.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


class Training:
    """A program that takes steps on request."""

    def __init__(self, *command: str | Path) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | STEADY_HEAP,
        )
        self.milliseconds = 0.0

    def take(self, steps: int) -> None:
        assert self.process.stdin and self.process.stdout
        print(steps, file=self.process.stdin, flush=True)
        self.milliseconds += float(self.process.stdout.readline())


def rows() -> Iterator[Row]:
    for title, (model, steps) in MODELS.items():
        plain = Training(sys.executable, PROGRAM, model)
        watched = Training(OOMPH, "python", "--json", "--python", sys.executable, PROGRAM, model)
        # They take short turns, so that a busy moment hits both alike.
        for turn in range(TURNS):
            for training in [plain, watched] if turn % 2 else [watched, plain]:
                training.take(steps)
        plain.process.communicate()
        report = json.loads(watched.process.communicate()[0])
        # A cheap watch is worth nothing if it has not looked.
        assert report["steps"] == TURNS * steps and report["unseen"] == [], report

        ours, theirs = (run.milliseconds / (TURNS * steps) for run in (watched, plain))
        yield Row(f"A step of {title}, watched for real", "Plain Python", ours, theirs, TARGET)
