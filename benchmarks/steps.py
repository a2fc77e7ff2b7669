"""Training steps on the CPU and on a simulated card, beside PyTorch and candle."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from measuring import ROOT, TARGET, Row, Skipped

MODELS = {"resnet18": "ResNet-18", "textcnn": "TextCNN", "gpt2": "GPT-2"}
OURS = str(TARGET / "release/examples/cpu_step")
CANDLE = str(TARGET / "peers/candle/release/candle-step")
TORCH = [sys.executable, str(ROOT / "benchmarks/torch_step.py")]
THREAD_VARIABLES = ["OOMPH_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"]


def build() -> None:
    cargo = ["cargo", "build", "--release", "--quiet"]
    subprocess.run([*cargo, "-p", "oomph-runtime", "--example", "cpu_step"], cwd=ROOT, check=True)
    # Unlike ours, its element-wise loops use wide vectors only if it is built for them.
    env = os.environ | {"RUSTFLAGS": "-Ctarget-cpu=native"}
    target = ["--target-dir", str(TARGET / "peers/candle")]
    subprocess.run([*cargo, *target], cwd=ROOT / "benchmarks/candle", env=env, check=True)


def race(commands: Sequence[list[str]], threads: int, rounds: int = 5) -> list[list[float]]:
    """The medians of what each program prints for a step. They take turns, after two to warm up."""
    env = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    pipe = subprocess.PIPE
    figures: list[list[list[float]]] = [[] for _ in commands]
    with ExitStack() as running:
        programs = [
            running.enter_context(subprocess.Popen(it, stdin=pipe, stdout=pipe, bufsize=0, env=env))
            for it in commands
        ]
        for _ in range(2 + rounds):
            for program, printed in zip(programs, figures, strict=True):
                assert program.stdin and program.stdout
                program.stdin.write(b"\n")
                printed.append([float(word) for word in program.stdout.readline().split()])
    return [[statistics.median(it) for it in zip(*steps[2:], strict=True)] for steps in figures]


def rows() -> Iterator[Row]:
    build()
    cores = len(os.sched_getaffinity(0))
    for model, name in MODELS.items():
        for threads in sorted({1, cores}):
            work = f"{name}, {threads} thread{'s' * (threads > 1)}"
            programs = [[OURS, "cpu", model], [*TORCH, "cpu", model], [CANDLE, model]]
            ours, torch, candle, books = race([*programs, [OURS, "sim h100", model]], threads)
            yield Row(work, "PyTorch", ours[0], torch[0], 1.25)
            yield Row(work, "candle", ours[0], candle[0], 1)
        yield Row(f"{name}, all bookkeeping", "its step on all threads", books[0], ours[0], 0.02)
        allowed = 1.1 * ours[1] + 100e6
        yield Row(
            f"{name}, resident", "reserved + 10% + 100 MB", ours[2] / 1e6, allowed / 1e6, 1, "MB"
        )
    if not (ROOT.parent / "shared/reference/tracker.py").exists():
        raise Skipped("the simulated step needs ../shared/reference")
    ours, torch = race([[OURS, "sim h100", "resnet50"], [*TORCH, "meta", "resnet50"]], 1, 15)
    yield Row("ResNet-50, simulated", "PyTorch on meta tensors", ours[0], torch[0], 1 / 30)
