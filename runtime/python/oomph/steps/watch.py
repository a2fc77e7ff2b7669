"""Follows the passes of a program's loops, and decides when the run has shown enough."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from oomph import clock, host
from oomph.sites import Site
from oomph.steps import plan
from oomph.steps.passes import Over, Pass, Reading
from oomph.steps.plan import Plan
from oomph.steps.walks import Walks

# So many passes of one loop are noted. A model that is unrolled makes a new one in every step.
MOST_PASSES_OF_A_LOOP = 64


@dataclass
class Counts:
    """How often each event has come."""

    model_calls: int = 0
    backward_passes: int = 0
    fetches: int = 0
    # For each optimizer, by its `id`. One step of a GAN updates two.
    updates: collections.Counter[int] = field(default_factory=collections.Counter)
    has_optimizer: bool = False
    has_switched_to_evaluation: bool = False
    has_workers: bool = False

    @property
    def most_updates(self) -> int:
        """The updates of the optimizer that has made the most."""
        return max(self.updates.values(), default=0)

    @property
    def training_steps(self) -> int:
        """Updates, or backward passes in a program that has no optimizer."""
        return self.most_updates if self.has_optimizer else self.backward_passes


@dataclass
class Loop:
    """A loop of the program, with its passes so far."""

    number: int
    passes: list[Pass] = field(default_factory=list)
    pass_count: int = 0
    # The loop over this one's passes, once it trains.
    epochs: Pass | None = None
    # The steps of all passes.
    steps: int = 0
    # In a real run, the latest look that growth has led to.
    recent: Pass | None = None

    def close_look(self) -> Pass | None:
        """The pass that was looked at closely and was long enough, or was all there is."""
        for earlier in self.passes:
            has_ended = earlier.was_cut or earlier.is_complete
            if earlier.is_close_look and (has_ended or earlier.steps >= plan.FEWEST_STEPS):
                return earlier
        return None


class Watch:
    """What the sources of steps report to."""

    # Whether the program runs for real, so that we must call none of its code and cost it little.
    is_real = False

    def __init__(
        self,
        how_far: Plan,
        walks: Walks,
        show_step: Callable[[Pass], None],
        stop: Callable[[], None],
    ) -> None:
        """`stop` ends the process."""
        self.plan = how_far
        self.walks = walks
        self.counts = Counts()
        self.loops: dict[Hashable, Loop] = {}
        self.stop = stop
        self._show_step = show_step

    def begin_pass(self, key: Hashable, over: Over, site: Site | None) -> Pass:
        """Starts a pass through the loop that `key` stands for."""
        loop = self.loops.setdefault(key, Loop(len(self.loops)))
        if over is Over.BATCHES and loop.passes:
            self._end_epoch(loop)
        started = Pass(
            loop=loop.number,
            over=over,
            site=site,
            before=clock.levels(),
            host=host.memory(),
            is_close_look=loop.close_look() is None and len(loop.passes) < MOST_PASSES_OF_A_LOOP,
            backward_passes_before=self.counts.backward_passes,
        )
        loop.pass_count += 1
        if len(loop.passes) == MOST_PASSES_OF_A_LOOP:
            loop.passes.pop()
        loop.passes.append(started)
        return started

    def end_step(self, current: Pass) -> None:
        """Reads the memory after a step, and ends the run if the user has asked for no more."""
        reading = self.reading(current)
        current.readings.append(reading)
        current.steps += 1
        if current.over is not Over.EPOCHS:
            self._loop_of(current).steps += 1
        if self._wants_walk(current):
            reading.walk = self.walks.make()
        self._show_step(current)
        if current.trains and self.plan.is_reached(self.counts.training_steps):
            self.stop()
        current.host = host.memory()

    @staticmethod
    def reading(current: Pass) -> Reading:
        """The memory now, at the end of a step."""
        return Reading(clock.levels(), host_before=current.host, host_after=host.memory())

    def will_cut_at_once(self, key: Hashable) -> bool:
        """Whether the next pass through a loop is likely to end after its first steps."""
        loop = self.loops.get(key)
        return (
            self.plan.is_default and loop is not None and any(done.was_cut for done in loop.passes)
        )

    def has_evaluated(self) -> bool:
        """Whether a model that trains, or a loop of its own, has run without training."""
        if self.counts.has_switched_to_evaluation:
            return True
        for loop in self.loops.values():
            first = loop.close_look()
            if first is not None and first.steps > 0:
                is_evaluation = not (first.trains or first.is_part_of_a_step)
                if is_evaluation and (first.over is Over.BATCHES or first.is_complete):
                    return True
        return False

    def has_seen_enough(self, current: Pass) -> bool:
        """Whether the rest of a pass can be left out."""
        if not self.plan.has_seen_enough(current, self.counts.has_optimizer):
            return False
        may_wait = current.trains and current.is_close_look and current.leads_to_evaluation
        return not (may_wait and self._awaits_evaluation())

    def end_costly_epochs(self, current: Pass) -> None:
        """Ends the run after a step of a later epoch, if those have had their share."""
        epochs = self._loop_of(current).epochs if self.plan.is_default else None
        if epochs is None or self.counts.backward_passes < plan.USUAL_STEPS:
            return
        if current.epochs_lead_to_evaluation and self._awaits_evaluation():
            return
        later_cost = clock.total() - sum(card.time for card in epochs.readings[0].cards)
        left = None if current.most_passes is None else max(current.most_passes - epochs.steps, 0)
        if self.plan.has_seen_enough_epochs(epochs.steps, left, later_cost):
            self.stop()

    def end_endless_run(self) -> None:
        """Ends a run that has gone on for long in loops that cannot be cut short."""
        if self.plan.is_default and clock.total() > plan.ALLOWANCE_OF_A_RUN:
            self.stop()

    def _awaits_evaluation(self) -> bool:
        return clock.total() < plan.ALLOWANCE_TO_REACH_EVALUATION and not self.has_evaluated()

    def _loop_of(self, current: Pass) -> Loop:
        return list(self.loops.values())[current.loop]

    def _wants_walk(self, current: Pass) -> bool:
        if current.is_close_look:
            return self.plan.wants_walk(current)
        # The first step of the next pass shows whether the close look's pile has been let go.
        *_, previous, latest = self._loop_of(current).passes
        return latest is current and previous.is_close_look and current.steps == 1

    def _end_epoch(self, loop: Loop) -> None:
        last = loop.passes[-1]
        if not (last.trains or self._has_trained_since(last)):
            return
        if loop.epochs is None:
            loop.epochs = Pass(
                loop=loop.number,
                over=Over.EPOCHS,
                site=last.site,
                before=last.before,
                host=host.memory(),
                is_close_look=True,
                trains=True,
            )
        self.end_step(loop.epochs)
        if last.steps == 0:
            # A program that starts the loader anew for each batch has no other steps to end at.
            self.end_costly_epochs(last)

    def _has_trained_since(self, last: Pass) -> bool:
        """Whether a pass that never asked for a second batch has trained on its first."""
        return last.steps == 0 and self.counts.backward_passes > last.backward_passes_before
