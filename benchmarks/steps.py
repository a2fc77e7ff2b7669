"""Training steps on the CPU and on a simulated card, and generation, beside PyTorch and candle.

Both sides of a row use the same form of Adam, and the row names it.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from measuring import ROOT, TARGET, Row, Skipped

MODELS = {"resnet18": "ResNet-18", "textcnn": "TextCNN", "gpt2": "GPT-2"}
# The most that a step may take of PyTorch's time.
TARGETS = {"resnet18": 0.9, "textcnn": 1.25, "gpt2": 1.25}
# What a step of generation adds to its prompt, in both programs.
NEW_TOKENS = 64
# PyTorch's default on the CPU, and the only form that candle has.
CPU_FORM = "single-tensor"
# PyTorch's default on a GPU, which is what a simulation stands for.
SIMULATED_FORM = "foreach"

OURS = str(TARGET / "release/examples/cpu_step")
CANDLE = str(TARGET / "peers/candle/release/candle-step")
TORCH = [sys.executable, str(ROOT / "benchmarks/torch_step.py")]
THREAD_VARIABLES = ["OOMPH_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"]
WARM_UP_STEPS = 2
MB = 1e6


class Step(NamedTuple):
    """What a program prints for a step. Only ours prints its memory."""

    milliseconds: float
    reserved_bytes: float = 0
    resident_bytes: float = 0


def build() -> None:
    cargo = ["cargo", "build", "--release", "--quiet"]
    subprocess.run([*cargo, "-p", "oomph-runtime", "--example", "cpu_step"], cwd=ROOT, check=True)

    # Unlike ours, candle's element-wise loops use wide vectors only if it is built for them.
    env = os.environ | {"RUSTFLAGS": "-Ctarget-cpu=native"}
    target = ["--target-dir", str(TARGET / "peers/candle")]
    subprocess.run([*cargo, *target], cwd=ROOT / "benchmarks/candle", env=env, check=True)


def take_step(program: "subprocess.Popen[bytes]") -> Step:
    assert program.stdin and program.stdout
    program.stdin.write(b"\n")
    return Step(*map(float, program.stdout.readline().split()))


def median_step(steps: Sequence[Step]) -> Step:
    return Step(*(statistics.median(figures) for figures in zip(*steps, strict=True)))


def race(commands: Sequence[list[str]], *, threads: int, rounds: int = 5) -> list[Step]:
    """The median step of each program. They take turns, so that a busy moment hits all alike."""
    env = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    env["PYTHONPATH"] = str(ROOT / "tests/pytorch")
    with ExitStack() as running:
        programs = []
        for command in commands:
            pipe = subprocess.PIPE
            program = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, env=env)
            programs.append(running.enter_context(program))
        turns = [list(map(take_step, programs)) for _ in range(WARM_UP_STEPS + rounds)]
    return [median_step(steps) for steps in zip(*turns[WARM_UP_STEPS:], strict=True)]


def thread_counts() -> dict[int, str]:
    """One thread and one for each core, with their words."""
    cores = len(os.sched_getaffinity(0))
    return {1: "1 thread"} | ({cores: f"{cores} threads"} if cores > 1 else {})


def cpu_rows(model: str, title: str) -> Iterator[Row]:
    commands = [
        [OURS, "cpu", model, CPU_FORM],
        [*TORCH, "cpu", model, CPU_FORM],
        [CANDLE, model],
        # A simulated step is all bookkeeping.
        [OURS, "sim h100", model, CPU_FORM],
    ]
    for threads, on_threads in thread_counts().items():
        ours, torch, candle, simulated = race(commands, threads=threads)
        work = f"{title}, {CPU_FORM} Adam, {on_threads}"
        yield Row(work, "PyTorch", ours.milliseconds, torch.milliseconds, target=TARGETS[model])
        yield Row(work, "candle", ours.milliseconds, candle.milliseconds, target=1)

    work = f"{title}, all bookkeeping"
    peer = "its step on all threads"
    yield Row(work, peer, simulated.milliseconds, ours.milliseconds, target=0.02)

    resident = ours.resident_bytes / MB
    allowed = 1.1 * ours.reserved_bytes / MB + 100
    peer = "reserved + 10% + 100 MB"
    yield Row(f"{title}, resident", peer, resident, allowed, target=1, unit="MB")


def llama_row(work: str, form: str, threads: int, parts: int = 1) -> Row:
    """The time of a step, or of one of its equal parts."""
    job = ["cpu", "llama", form]
    steps = race([[OURS, *job], [*TORCH, *job]], threads=threads, rounds=3)
    ours, torch = (step.milliseconds / parts for step in steps)
    return Row(f"Llama in bf16, {work}", "PyTorch with transformers", ours, torch, target=1)


def llama_rows() -> Iterator[Row]:
    if importlib.util.find_spec("transformers") is None:
        raise Skipped(f"the rows of the Llama need transformers in {sys.executable}")
    for threads, on_threads in thread_counts().items():
        yield llama_row(f"{CPU_FORM} Adam, {on_threads}", CPU_FORM, threads)
        yield llama_row(f"a generated token, {on_threads}", "generate", threads, NEW_TOKENS)


def simulated_row() -> Row:
    job = ["resnet50", SIMULATED_FORM]
    ours, torch = race([[OURS, "sim h100", *job], [*TORCH, "meta", *job]], threads=1, rounds=15)
    work = f"ResNet-50, {SIMULATED_FORM} Adam, simulated"
    peer = "PyTorch on meta tensors"
    return Row(work, peer, ours.milliseconds, torch.milliseconds, target=0.01)


def rows() -> Iterator[Row]:
    build()
    for model, title in MODELS.items():
        yield from cpu_rows(model, title)
    yield simulated_row()
    yield from llama_rows()
