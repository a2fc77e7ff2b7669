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
    """As a script of its own, the peer is spared the seconds that importing PyTorch takes."""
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


def peer_rows(recording: Path) -> Iterator[Row]:
    work = "`oomph explain` on the largest recording"
    for action in ["stats", "trace"]:
        ours, theirs = in_turns(partial(explain, recording), partial(run_peer, action, recording))
        yield Row(work, f"`python _memory_viz.py {action}`", ours, theirs, target=0.5)

    ours, theirs = in_turns(partial(explain, recording), partial(summarise, recording))
    yield Row(work, "`stats` in a Python that is already running", ours, theirs)


def scaling_row(recording: Path) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        longer = Path(folder, "longer.pickle")
        longer.write_bytes(pickle.dumps(repeated(pickle.loads(recording.read_bytes()), 10)))
        long, short = in_turns(partial(explain, longer), partial(explain, recording))
    work = "The same, with ten times the trace"
    return Row(work, "the recording as it is", long, short, target=12)


def rows() -> Iterator[Row]:
    if not RECORDINGS.exists():
        raise Skipped("../shared/recordings is absent")
    largest = max(RECORDINGS.glob("*.pickle"), key=lambda file: file.stat().st_size)
    yield from peer_rows(largest)
    yield scaling_row(largest)
