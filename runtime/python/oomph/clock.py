"""The time of a run, which is counted in each card's allocations."""

from __future__ import annotations

from typing import NamedTuple

import torch


class Level(NamedTuple):
    """How full a card is."""

    time: int
    allocated: int
    requested: int
    reserved: int
    blocks: int
    # The most since the start, or since the program has reset these.
    peak_allocated: int = 0
    peak_reserved: int = 0


def now(device: int) -> int:
    """How many blocks a card has handed out. That is the number of the next one."""
    if not torch.cuda.is_initialized():
        return 0
    return int(torch._C._cuda_memoryStats(device)["allocation"]["all"]["allocated"])


def level(device: int) -> Level:
    """The allocator's counters for one card."""
    if not torch.cuda.is_initialized():
        return Level(time=0, allocated=0, requested=0, reserved=0, blocks=0)
    counters = torch._C._cuda_memoryStats(device)
    return Level(
        time=counters["allocation"]["all"]["allocated"],
        allocated=counters["allocated_bytes"]["all"]["current"],
        requested=counters["requested_bytes"]["all"]["current"],
        reserved=counters["reserved_bytes"]["all"]["current"],
        blocks=counters["allocation"]["all"]["current"],
        peak_allocated=counters["allocated_bytes"]["all"]["peak"],
        peak_reserved=counters["reserved_bytes"]["all"]["peak"],
    )


def levels() -> list[Level]:
    """The counters of every card that CUDA has been started with."""
    if not torch.cuda.is_initialized():
        return []
    return [level(device) for device in range(torch._C._cuda_getDeviceCount())]


def total() -> int:
    """How many blocks all cards have handed out."""
    return sum(card.time for card in levels())
