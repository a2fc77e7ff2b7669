"""Follows the loops of a real run, which may go on for days, at a bounded cost.

The first pass of a loop is read after each step. Whenever it has 81 readings, each three become
one, and it is read a third as often from then on. So one leak check spans the whole pass.
A leak that starts late would hardly show in that. So notable growth starts a short, recent look.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable

from oomph import clock, host, kernels
from oomph.host import HostMemory
from oomph.sites import Site
from oomph.steps import plan
from oomph.steps.budget import Budget
from oomph.steps.passes import Over, Pass, Reading
from oomph.steps.plan import Plan
from oomph.steps.walks import Walks
from oomph.steps.watch import Loop, Watch

# So many loops of each kind are followed.
MOST_LOOPS = 8
# So many passes of a loop are noted, with the latest.
MOST_PASSES = 4
MOST_READINGS = 81
THINNING = 3
# The variables are walked at these readings, which end the thirds of checks over 3, 9, 27 and 81.
WALKED_READINGS = {1, 2, 3, 6, 9, 18, 27, 54, 81}
# A recent look takes the place of the last one after so many steps, and ends after the most.
FEWEST_RECENT_STEPS = 9
MOST_RECENT_STEPS = 27
# Growth by this factor since the fullest walk starts a recent look.
NOTABLE_GROWTH = 1.05
SECONDS_BETWEEN_GAUGES = 0.05

# The number of each loop beyond the most.
UNWATCHED = -1
NOT_READ = HostMemory(heap=None, resident=0)


class EndlessWatch(Watch):
    """A watch that never ends a loop."""

    is_real = True

    def __init__(self, walks: Walks, may_look: Callable[[], bool], save: Callable[[], None]):
        """`may_look` is asked before each reading. `save` writes the record."""
        super().__init__(Plan("all"), walks, show_step=lambda _: None, stop=lambda: None)
        self.budget = Budget()
        # When a step has last asked how full the memory is.
        self.gauged_at = 0.0
        self._may_look = may_look
        self._save = save
        # The recent looks that are under way, by the number of their loop.
        self._recent: dict[int, Pass] = {}

    def begin_pass(self, key: Hashable, over: Over, site: Site | None) -> Pass:
        loop = self.loops.get(key)
        if loop is None and self._count_loops(over) >= MOST_LOOPS:
            return Pass(UNWATCHED, over, site, [], NOT_READ, is_close_look=False)
        if loop is None or len(loop.passes) < MOST_PASSES:
            started = super().begin_pass(key, over, site)
            started.is_close_look &= len(self._loop_of(started).passes) < MOST_PASSES
        else:
            if over is Over.BATCHES:
                self._end_epoch(loop)
            started = Pass(loop.number, over, site, [], NOT_READ, is_close_look=False)
            started.backward_passes_before = self.counts.backward_passes
            loop.pass_count += 1
            loop.passes[-1] = started
        self._recent.pop(started.loop, None)
        return started

    def end_step(self, current: Pass) -> None:
        current.steps += 1
        if not 0 <= current.loop < len(self.loops) or not self._may_look():
            return
        loop = self._loop_of(current)
        if current.is_close_look:
            self._read(current)
        elif current.steps == 1 and self._wants_walk(current):
            current.readings.append(self.reading(current))
            current.readings[0].walk = self.walks.make()
        if current.over is not Over.EPOCHS:
            loop.steps += 1
            self._follow_growth(loop, current)

    def forget_all(self) -> None:
        """Starts anew, as a forked process has to."""
        self.loops.clear()
        self._recent.clear()

    def walks_in_use(self) -> set[int]:
        """The numbers of the walks that some reading has."""
        looks = list(self._recent.values())
        for loop in self.loops.values():
            looks += filter(None, [*loop.passes, loop.epochs, loop.recent])
        walks = (reading.walk for look in looks for reading in look.readings)
        return {walk for walk in walks if walk is not None}

    def _count_loops(self, over: Over) -> int:
        return sum(loop.passes[0].over is over for loop in self.loops.values() if loop.passes)

    def _read(self, look: Pass) -> None:
        if look.steps % look.stride != 0:
            return
        reading = self.reading(look)
        look.readings.append(reading)
        count = len(look.readings)
        if count == MOST_READINGS:
            starts = range(0, MOST_READINGS, THINNING)
            look.readings = [_merged(look.readings[start : start + THINNING]) for start in starts]
            look.stride *= THINNING
        if count >= plan.FEWEST_STEPS and count in WALKED_READINGS:
            self._walk_after(look.readings[-1])
        elif count in WALKED_READINGS and look.steps_before == 0 and self.budget.has_room():
            # These serve only a run that ends in its first steps.
            with self.budget.paying():
                self._walk_after(reading)
        look.host = host.memory()

    def _walk_after(self, reading: Reading) -> None:
        reading.walk = kernels.guarded(self.walks.make)
        kernels.guarded(self._save)

    def _follow_growth(self, loop: Loop, current: Pass) -> None:
        look = self._recent.get(loop.number)
        if look is not None:
            look.steps += 1
            look.trains = current.trains
            if look.steps == FEWEST_RECENT_STEPS:
                loop.recent = look
            with self.budget.paying():
                self._read(look)
            if look.steps == MOST_RECENT_STEPS:
                del self._recent[loop.number]
        elif self._has_grown(current):
            look = Pass(
                loop.number, current.over, current.site, clock.levels(), host.memory(), True
            )
            look.steps_before = loop.steps
            self._recent[loop.number] = look

    def _has_grown(self, current: Pass) -> bool:
        now = time.monotonic()
        if now - self.gauged_at < SECONDS_BETWEEN_GAUGES:
            return False
        self.gauged_at = now
        is_read_closely = current.is_close_look and current.stride == 1
        return (
            not is_read_closely
            and self.walks.has_grown_by(NOTABLE_GROWTH)
            and self.budget.has_room()
        )


def _merged(readings: list[Reading]) -> Reading:
    """One reading for the steps of several. What the watch took between them stays left out."""
    last = readings[-1]

    def before(figure: str) -> int:
        gains = (
            getattr(reading.host_after, figure) - getattr(reading.host_before, figure)
            for reading in readings
        )
        return max(0, int(getattr(last.host_after, figure) - sum(gains)))

    heap = None if last.host_after.heap is None else before("heap")
    return Reading(last.cards, HostMemory(heap, before("resident")), last.host_after, last.walk)
