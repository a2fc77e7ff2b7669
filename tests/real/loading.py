"""Loads more than its limit allows, before any step."""

import json
import os
import resource
import time
from pathlib import Path

import torch  # noqa: F401

MIB = 1 << 20


def load() -> None:
    address_space = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (address_space + 1024 * MIB, resource.RLIM_INFINITY))
    record = Path(os.environ["OOMPH_EVIDENCE"], "record.json")
    pieces = []
    for _ in range(75):
        pieces.append(b"x" * (8 * MIB))
        time.sleep(0.02)
    was_seen = record.exists() and json.loads(record.read_text())["ending"] == "running"
    print("seen before the failure:", was_seen)
    pieces.append(bytearray(2048 * MIB))


load()
