"""The memory of this process on the host."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import resource
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

KIB = 1024
# For each version of control groups: its folder, and the files of the limit and of what is in use.
CONTROL_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}

# Tells the bytes of the copies that only a simulated card needs.
heap_of_simulation: Callable[[], int] = int


class HostMemory(NamedTuple):
    """`heap` is `None` where the C library does not tell."""

    heap: int | None
    resident: int

    @property
    def in_use(self) -> int:
        """The best figure for what the program holds."""
        return self.resident if self.heap is None else self.heap


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        ("in_arenas", ctypes.c_size_t),
        ("chunk_counts", ctypes.c_size_t * 3),
        ("in_own_mappings", ctypes.c_size_t),
        ("unused", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("free", ctypes.c_size_t * 2),
    ]


@functools.cache
def _heap_query() -> Callable[[], _HeapFigures] | None:
    query = getattr(ctypes.PyDLL(None), "mallinfo2", None)
    if query is not None:
        query.restype = _HeapFigures
    return query


def memory() -> HostMemory:
    """What the process holds now, without the copies that only a simulated card needs."""
    query = _heap_query()
    if query is None:
        return HostMemory(heap=None, resident=resident())
    figures = query()
    return HostMemory(figures.in_use + figures.in_own_mappings - heap_of_simulation(), resident())


def resident() -> int:
    """The bytes of the process that are in RAM."""
    return _pages()[1] * mmap.PAGESIZE


def peak() -> int:
    """The most that have been."""
    return _figures("/proc/self/status").get("VmHWM:", 0) * KIB or resident()


def shared() -> int:
    """The bytes that a fork still shares with its parent. Each page that it writes is copied."""
    figures = _figures("/proc/self/smaps_rollup")
    return (figures.get("Anonymous:", 0) - figures.get("Private_Dirty:", 0)) * KIB


def room() -> int | None:
    """How much more the process can get from the machine, its control groups and its `ulimit`."""
    rooms = list(_room_in_control_groups())
    available = _figures("/proc/meminfo").get("MemAvailable:")
    if available is not None:
        rooms.append(available * KIB)
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        rooms.append(address_space - _pages()[0] * mmap.PAGESIZE)
    return max(0, min(rooms)) if rooms else None


def _room_in_control_groups() -> Iterator[int]:
    """Slurm and Docker set their limits there, often on a group above the process's own."""
    for line in _lines("/proc/self/cgroup"):
        _, controller, name = line.split(":", 2)
        if controller not in CONTROL_GROUPS:
            continue
        root, limit_file, usage_file = CONTROL_GROUPS[controller]
        own = Path(name.lstrip("/"))
        for group in [Path(root, part) for part in [own, *own.parents]]:
            with contextlib.suppress(OSError, ValueError):
                limit = int((group / limit_file).read_text())
                usage = int((group / usage_file).read_text())
                # The system drops cached files before it kills anything.
                figures = _figures(str(group / "memory.stat"))
                yield (
                    limit - usage + figures.get("inactive_file", 0) + figures.get("active_file", 0)
                )


def _pages() -> list[int]:
    with open("/proc/self/statm", "rb") as file:
        return [int(count) for count in file.read().split()]


def _figures(path: str) -> dict[str, int]:
    """Reads a file with a name and a number on each line."""
    rows = [line.split() for line in _lines(path)]
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text(errors="replace").splitlines()
    except OSError:
        return []
