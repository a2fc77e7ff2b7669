"""What all benchmarks share."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
OOMPH = TARGET / "release/oomph"
HEADER = "| Work | Beside | Ours | Theirs | Ratio | Target |\n| --- | --- | --- | --- | --- | --- |"


class Skipped(Exception):
    """Says why a benchmark cannot run here."""


@dataclass
class Row:
    """Our figure beside a peer's, and the ratio of the two that we aim to stay under."""

    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "ms"

    def markdown(self) -> str:
        ratio = self.ours / self.theirs
        verdict = ""
        if self.target is not None:
            verdict = f"{self.target:.3g}"
            if ratio > self.target:
                verdict += ", **missed**"

        figures = [f"{figure:,.1f} {self.unit}" for figure in (self.ours, self.theirs)]
        cells = [self.work, self.peer, *figures, f"{ratio:.3g}", verdict]
        return f"| {' | '.join(cells)} |"


def timed(work: Callable[[], object]) -> float:
    """The milliseconds that the work takes."""
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def medians(rounds: Sequence[Sequence[float]]) -> list[float]:
    """The median of each figure over the rounds."""
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def in_turns(*works: Callable[[], object], rounds: int = 15) -> list[float]:
    """The median time of each. They take turns, so that a busy moment hits all alike."""
    _warm_up, *times = [[timed(work) for work in works] for _ in range(rounds + 1)]
    return medians(times)
