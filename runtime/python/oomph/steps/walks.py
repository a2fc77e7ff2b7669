"""Saves the walks over the program's variables, each in a file of its own."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType

from oomph import clock, holders, host, ledger, sites
from oomph.clock import Level
from oomph.holders import collector
from oomph.host import HostMemory

# Between steps, the variables are walked again once the cards hold this many times as much.
NOTABLY_FULLER = 1.25
# Just before backward they are near their peak, which is worth a walk for less.
A_LITTLE_FULLER = 1.02
# Less than this explains nothing, and every program starts by doubling it a few times.
LEAST_BYTES_FOR_A_WALK = 4 << 20
# Less growth than this is no reason to look at a real run again.
LEAST_GROWTH = 32 << 20


@dataclass
class Walk:
    """When a walk was made."""

    cards: list[Level]
    host: HostMemory
    is_at_failure: bool


class Walks:
    """The walks of a run, by their numbers."""

    def __init__(self, folder: str, outlive_the_trace: bool = False) -> None:
        """Walks that may `outlive_the_trace` are each saved with the blocks that were alive."""
        self.folder = folder
        self.all: dict[int, Walk] = {}
        self.most_resident = 0
        self._outlive_the_trace = outlive_the_trace
        self._numbers = itertools.count()
        self._most_allocated = 0

    def make(self, ended_frames: Sequence[FrameType] = ()) -> int:
        """Walks the variables now, and returns the walk's number.

        `ended_frames` are those of an error that nobody has caught, the innermost first.
        """
        with collector.paused():
            return self._make(ended_frames, is_at_failure=False)

    def make_at_failure(self, ended_frames: Sequence[FrameType] = ()) -> None:
        """Walks them while a request fails, when any holder is worth the time to find it."""
        with collector.paused():
            self._make(ended_frames, is_at_failure=True)

    def _make(self, ended_frames: Sequence[FrameType], is_at_failure: bool) -> int:
        walk = Walk(clock.levels(), host.memory(), is_at_failure)
        self._most_allocated = max(self._most_allocated, _allocated(walk.cards))
        self.most_resident = max(self.most_resident, walk.host.resident)
        frames = [*ended_frames, *sites.outwards(sys._getframe(1))]
        if threading.current_thread() is not threading.main_thread():
            # Backward runs on a thread of its own, while the program's variables are on the first.
            frames += sites.outwards(sys._current_frames().get(threading.main_thread().ident or 0))
        unique = dict.fromkeys(frames)
        frames = [frame for frame in unique if not sites.is_ours(frame.f_code.co_filename)]
        references = holders.walk(frames, ledger.site_of_node, search_everywhere=is_at_failure)

        number = next(self._numbers)
        references_file, blocks_file = self.files_of(number)
        with open(references_file, "w") as file:
            file.write(json.dumps(references, separators=(",", ":")))
        if self._outlive_the_trace and any(card.blocks for card in walk.cards):
            ledger.save_plain(blocks_file, with_trace=False)
        self.all[number] = walk
        return number

    def make_if_fuller(self, factor: float) -> None:
        """Sees the variables of a function that will have returned by the end of the run."""
        least = max(LEAST_BYTES_FOR_A_WALK, factor * self._most_allocated)
        if _allocated(clock.levels()) >= least:
            self.make()

    def has_grown_by(self, factor: float) -> bool:
        """Whether the cards or the host hold so many times more than at any walk."""

        def exceeds(now: int, most: int) -> bool:
            return now >= max(factor * most, most + LEAST_GROWTH)

        is_host_fuller = exceeds(host.resident(), self.most_resident)
        return is_host_fuller or exceeds(_allocated(clock.levels()), self._most_allocated)

    def files_of(self, number: int) -> tuple[str, str]:
        """The paths of a walk's references and of its blocks."""
        start = os.path.join(self.folder, f"walk-{number}")
        return f"{start}.json", f"{start}.blocks"

    def forget_all_but(self, wanted: set[int]) -> list[str]:
        """Keeps these, the latest, the fullest and the last failure's. Returns the spare files."""
        walks = self.all
        kept = wanted | {
            max(walks, default=0),
            max(walks, key=lambda number: _allocated(walks[number].cards), default=0),
            max(walks, key=lambda number: walks[number].host.in_use, default=0),
            max((number for number in walks if walks[number].is_at_failure), default=-1),
        }
        self.all = {number: walk for number, walk in walks.items() if number in kept}
        return [file for number in walks.keys() - kept for file in self.files_of(number)]

    def move_to(self, folder: str) -> None:
        """Goes on in another folder."""
        for path in [file for number in self.all for file in self.files_of(number)]:
            with contextlib.suppress(FileNotFoundError):
                os.replace(path, os.path.join(folder, os.path.basename(path)))
        self.folder = folder


def _allocated(cards: list[Level]) -> int:
    return sum(card.allocated for card in cards)
