"""Explaining a snapshot, beside PyTorch's own summaries of it."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from measuring import OOMPH, ROOT, Row, Skipped, in_turns
from torch.cuda import _memory_viz

RECORDINGS = ROOT.parent / "shared/recordings"


def explain(file: Path) -> None:
    subprocess.run([OOMPH, "explain", file], check=True, stdout=subprocess.DEVNULL)


def run_peer(action: str, file: Path) -> None:
    """As a script of its own, it is spared the seconds that importing PyTorch takes."""
    command = [sys.executable, "-I", _memory_viz.__file__, action, str(file)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def summarise(file: Path) -> None:
    _memory_viz.segsum(pickle.loads(file.read_bytes()))


def repeated(snapshot: dict[str, Any], times: int) -> dict[str, Any]:
    """The same run several times over, each with entries and lists of frames of its own."""
    traces = [
        [entry | {"frames": list(entry["frames"])} for _ in range(times) for entry in trace]
        for trace in snapshot["device_traces"]
    ]
    return snapshot | {"device_traces": traces}


def rows() -> Iterator[Row]:
    if not RECORDINGS.exists():
        raise Skipped("../shared/recordings is absent")
    largest = max(RECORDINGS.glob("*.pickle"), key=lambda file: file.stat().st_size)
    work, ours = "`oomph explain` on the largest recording", partial(explain, largest)
    for action in ["stats", "trace"]:
        peer = f"`python _memory_viz.py {action}`"
        times = in_turns(ours, partial(run_peer, action, largest))
        yield Row(work, peer, times[0], times[1], 0.5)
    times = in_turns(ours, partial(summarise, largest))
    yield Row(work, "`stats` in a Python that is already running", times[0], times[1])
    with tempfile.TemporaryDirectory() as folder:
        longer = Path(folder, "longer.pickle")
        longer.write_bytes(pickle.dumps(repeated(pickle.loads(largest.read_bytes()), 10)))
        long, short = in_turns(partial(explain, longer), partial(explain, largest))
        yield Row("The same, with ten times the trace", "the recording as it is", long, short, 12)
