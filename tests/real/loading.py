"""Loads more than its limit allows, before any step."""

import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch  # noqa: F401

MIB = 1 << 20


def time_out(*_: object) -> None:
    raise TimeoutError


def gets_its_own_timeout() -> bool:
    """The signal comes while oomph is at work."""
    signal.signal(signal.SIGALRM, time_out)
    try:
        sys.modules["oomph.kernels"].guarded(signal.raise_signal, signal.SIGALRM)
    except TimeoutError:
        return True
    return False


def load() -> None:
    address_space = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (address_space + 1024 * MIB, resource.RLIM_INFINITY))
    record = Path(os.environ["OOMPH_EVIDENCE"], "rank-3/record.json")
    pieces = []
    for _ in range(75):
        pieces.append(b"x" * (8 * MIB))
        time.sleep(0.02)
    was_seen = len(json.loads(record.read_text())["walks"]) > 0
    print("seen before the failure:", was_seen)
    print("timed out:", gets_its_own_timeout())
    pieces.append(bytes(2048 * MIB))


load()
