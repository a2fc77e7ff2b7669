"""Training steps on the CPU under budgets, beside the plain step and beside checkpoints."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from measuring import ROOT, TARGET, Row

MODELS = {"resnet50": "ResNet-50", "gpt2": "GPT-2"}
MIB = 1 << 20
# Half of the activations may cost a quarter more time.
HALF = "a budget for 50% of the activations"
HALF_TARGET = 1.25
EQUAL_MEMORY = "a budget of what {} reserves"


def model_rows(programs: Path, device: str, model: str, title: str) -> Iterator[Row]:
    output = subprocess.check_output([programs / "budget_curves", device, model], text=True)
    variants = {variant["name"]: variant for variant in map(json.loads, output.splitlines())}
    slowdowns = {}
    for name, variant in variants.items():
        work = f"{title}, {name}: {variant['reserved'] / MIB:,.0f} MiB"
        if variant["extra_compute"] is not None:
            work += f", {variant['extra_compute']:.0%} more counted work"
        peer = f"the plain step: {variant['plain_reserved'] / MIB:,.0f} MiB"
        target = HALF_TARGET if name == HALF else None
        row = Row(work, peer, variant["milliseconds"], variant["plain_milliseconds"], target)
        slowdowns[name] = 100 * row.ours / row.theirs
        yield row

    for name, slowdown in slowdowns.items():
        if (of_budget := slowdowns.get(EQUAL_MEMORY.format(name))) is not None:
            work = f"{title}, a budget at equal memory"
            yield Row(work, name, of_budget, slowdown, target=1, unit="% of the plain step")


def rows() -> Iterator[Row]:
    build = ["cargo", "build", "--release", "--quiet", "-p", "oomph-runtime"]
    subprocess.run([*build, "--example", "budget_curves"], cwd=ROOT, check=True)
    for model, title in MODELS.items():
        yield from model_rows(TARGET / "release/examples", "cpu", model, title)
