"""Turns PyTorch's stacks into those of our snapshot, each distinct one once."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from oomph import kernels, sites
from oomph.ledger import empties, parallel
from oomph.ledger.journal import Frame

# `Module.to` and its kin move all weights through this function.
MOVER_FILE = os.path.join("torch", "nn", "modules", "module.py")
MOVER_FUNCTION = "_apply"

# A frame as a snapshot has it.
Record = dict[str, Any]


class Stack:
    """A stack without our own frames. Equal stacks are one object."""

    def __init__(self, frames: list[_Frame]) -> None:
        self.records = [frame.record for frame in frames if frame.record is not None]
        self.has_users_line = any(frame.is_users for frame in frames)
        self.is_in_kernel = any(frame.is_kernel for frame in frames)
        self.is_in_empty = any(frame.is_empty for frame in frames)
        self.moves_weights = any(frame.moves_weights for frame in frames)
        shown = [Frame(at["filename"], at["line"], at["name"]) for at in self.records]
        self.purpose = parallel.purpose_of(shown)


class Stacks:
    """The stacks of one snapshot."""

    def __init__(self) -> None:
        self._frames: dict[Frame, _Frame] = {}
        self._by_frames: dict[tuple[Frame, ...], Stack] = {}
        # PyTorch shares equal frames, so their ids tell stacks apart, and far more quickly.
        self._by_ids: dict[tuple[int, ...], Stack] = {}

    def recorded(self, records: list[Record]) -> Stack:
        """The stack that PyTorch has recorded with these frames."""
        ids = tuple(map(id, records))
        stack = self._by_ids.get(ids)
        if stack is None:
            stack = self.of(Frame(at["filename"], at["line"], at["name"]) for at in records)
            self._by_ids[ids] = stack
        return stack

    def of(self, frames: Iterable[Frame]) -> Stack:
        """The stack with these frames, the innermost first."""
        key = tuple(frames)
        if key not in self._by_frames:
            for frame in key:
                if frame not in self._frames:
                    self._frames[frame] = _read(frame)
            self._by_frames[key] = Stack([self._frames[frame] for frame in key])
        return self._by_frames[key]


class _Frame(NamedTuple):
    # None for a frame of ours.
    record: Record | None
    is_users: bool = False
    is_kernel: bool = False
    is_empty: bool = False
    moves_weights: bool = False


def _read(frame: Frame) -> _Frame:
    if sites.is_ours(frame.filename):
        is_kernel = frame.filename == kernels.__file__
        return _Frame(None, is_kernel=is_kernel, is_empty=frame.filename == empties.__file__)
    record: Record = frame._asdict()
    if sites.is_users(frame.filename):
        record["filename"] = sites.shown_path(frame.filename)
        record["oomph"] = {"code": linecache.getline(frame.filename, frame.line or 0).strip()}
        return _Frame(record, is_users=True)
    is_mover = frame.name == MOVER_FUNCTION and frame.filename.endswith(MOVER_FILE)
    return _Frame(record, moves_weights=is_mover)
