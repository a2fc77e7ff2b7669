"""The wait for the answer of `oomph python`, beside the import of PyTorch alone."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import OOMPH, ROOT, Row, in_turns, timed

PROGRAMS = ROOT / "benchmarks/programs"
ROUNDS = 3
# The answer may take so many seconds: for ResNet-50 beyond the import, and for 7B in all.
RESNET_SECONDS = 10
ADVICE_SECONDS = 120
# Fusing, 8 bits, the allocator, checkpoints and a smaller batch all apply to that program.
FEWEST_FIXES = 5
LLAMA_SECONDS = 60
LLAMA_MIB = 2048


class Command:
    """A command that is run several times, and the most RAM that any of its processes took."""

    def __init__(self, *words: str | Path) -> None:
        self.words = words
        self.peak_mib = 0.0
        self.output = b""

    def __call__(self) -> None:
        with subprocess.Popen(self.words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout
            self.output = run.stdout.read()
            _, status, usage = os.wait4(run.pid, 0)
        if status != 0:
            sys.exit(f"{self.words} has failed")
        self.peak_mib = max(self.peak_mib, usage.ru_maxrss / 1024)

    def has_judged_growth(self) -> bool:
        """A quick answer is worth nothing if it has not looked."""
        report = json.loads(self.output.splitlines()[-1])
        return bool(report["fits"]) and "growth" not in [gap["kind"] for gap in report["unseen"]]


def rows() -> Iterator[Row]:
    # The tests' environment has the CUDA build of PyTorch.
    python = subprocess.check_output([ROOT / "tests/setup"], text=True).strip() + "/bin/python"
    simulate = [str(OOMPH), "python", "--python", python, "--json", "--card"]
    # That build cannot be imported without NVIDIA's libraries or our stand-in for them. The peers'
    # build has less to load, so it makes the stricter yardstick.
    empty = Command(sys.executable, "-c", "import torch")
    resnet = Command(*simulate, "t4", PROGRAMS / "resnet50.py")
    llama = Command(*simulate, "a100-80", PROGRAMS / "llama_lora.py")
    times = in_turns(empty, resnet, llama, rounds=ROUNDS)
    assert resnet.has_judged_growth() and llama.has_judged_growth()

    imported, resnet_took, llama_took = (milliseconds / 1000 for milliseconds in times)
    peer = "`import torch`"
    resnet_target = 1 + RESNET_SECONDS / imported
    yield Row("`oomph python` on ResNet-50", peer, resnet_took, imported, resnet_target, "s")
    advice = Command(*simulate, "t4", "--advise", PROGRAMS / "resnet50.py")
    advice_took = timed(advice) / 1000
    assert len(json.loads(advice.output.splitlines()[-1])["fixes"]) >= FEWEST_FIXES
    yield Row(
        "The same with `--advise`", peer, advice_took, imported, ADVICE_SECONDS / imported, "s"
    )
    llama_target = LLAMA_SECONDS / imported
    yield Row("The same for LoRA on a 7B Llama", peer, llama_took, imported, llama_target, "s")
    ram_target = LLAMA_MIB / empty.peak_mib
    yield Row("Its RAM", peer, llama.peak_mib, empty.peak_mib, ram_target, "MiB")
