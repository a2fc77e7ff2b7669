"""Steps of the loops that no data loader feeds. They end with an update or a model's next call.

Such a loop cannot be cut short, so the run ends with it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from oomph import activity, kernels, sites
from oomph.kernels import Call
from oomph.source import loops
from oomph.steps.passes import Over, Pass
from oomph.steps.walks import A_LITTLE_FULLER, NOTABLY_FULLER
from oomph.steps.watch import Watch

# Looking at the clock costs as much as a kernel, so the length of the run is checked this rarely.
KERNELS_BETWEEN_CHECKS = 1000
# A program can make a new model or a new optimizer in every step. Only so many are remembered.
MOST_REMEMBERED = 4096


@dataclass
class Recurrence:
    """An event at one place in the program, and the counts when it last came."""

    fetches: int
    backward_passes: int
    current: Pass | None = None


class Calls(activity.Listener):
    """Counts what the program does, and finds the loops in it."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._recurrences: dict[Hashable, Recurrence] = {}
        self._unrolled: collections.deque[Pass] = collections.deque(maxlen=MOST_REMEMBERED)
        self._is_in_one_call = False
        self._kernels = 0
        self._trained: set[int] = set()

    def install(self) -> None:
        """Starts to listen."""
        construct = torch.optim.Optimizer.__init__

        @functools.wraps(construct)
        def construct_and_note(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            self._watch.counts.has_optimizer = True
            construct(optimizer, *args, **kwargs)

        torch.optim.Optimizer.__init__ = construct_and_note
        activity.listeners.append(self)

    @contextlib.contextmanager
    def as_one_call(self, model: Any) -> Iterator[None]:
        """Counts the many calls of a model that a library makes for its user as one."""
        was_in_one_call = self._is_in_one_call
        kernels.guarded(self.model_starts, model)
        self._is_in_one_call = True
        try:
            yield
        finally:
            self._is_in_one_call = was_in_one_call

    def model_starts(self, module: Any) -> None:
        counts = self._watch.counts
        counts.model_calls += 1
        is_training = module.training and torch.is_grad_enabled()
        if is_training and len(self._trained) < MOST_REMEMBERED:
            self._trained.add(id(module))
        counts.has_switched_to_evaluation |= not module.training and id(module) in self._trained
        path = sites.users_path(sys._getframe())
        if self._is_in_one_call or not path:
            return
        # Models that are called in turn on one line are layers, as in `for layer in layers`.
        current = self._recur((id(module), path), Over.CALLS)
        if current is None:
            return
        if is_training and current.steps == 0:
            self._unrolled.append(current)
        self._watch.end_step(current)
        # With an optimizer, this is an evaluation between steps, and training is yet to be seen.
        has_more_to_show = counts.has_optimizer or counts.backward_passes > 0
        # A call is counted when the next one starts, so the last call of a loop is yet to come.
        may_end = current.is_close_look and not has_more_to_show and current.items_left != 1
        if may_end and self._watch.has_seen_enough(current):
            self._watch.stop()

    def backward_starts(self) -> None:
        for unrolled in self._unrolled:
            unrolled.is_part_of_a_step = True
        self._unrolled.clear()
        if self._watch.is_real:
            return
        # The second step is the first with the optimizer's state.
        is_second_step = self._watch.counts.training_steps == 1
        self._watch.walks.make_if_fuller(A_LITTLE_FULLER if is_second_step else NOTABLY_FULLER)

    def backward_ends(self) -> None:
        counts = self._watch.counts
        counts.backward_passes += 1
        if not counts.has_optimizer:
            self._end_update(sites.users_path(sys._getframe()))

    def step_ends(self, optimizer: Any) -> None:
        updates = self._watch.counts.updates
        if id(optimizer) in updates or len(updates) < MOST_REMEMBERED:
            updates[id(optimizer)] += 1
        self._end_update(id(optimizer))

    def before(self, call: Call) -> None:
        """Watches the work that the user's own code does on tensors, outside any model."""
        self._kernels += 1
        if self._kernels % KERNELS_BETWEEN_CHECKS == 0 and activity.is_idle():
            self._watch.end_endless_run()
        if activity.is_idle() and sites.is_called_by_user(sys._getframe()):
            self._watch.walks.make_if_fuller(NOTABLY_FULLER)

    def after(self, call: Call, result: object) -> None:
        """Nothing is to be seen before the result has been given a name."""

    def failed(self, call: Call, error: BaseException) -> None:
        """The probe hears of a failure from the allocator."""

    def model_ends(self, module: Any, output: object) -> None:
        self._watch.end_endless_run()

    def _end_update(self, key: Hashable) -> None:
        current = self._recur(key, Over.UPDATES)
        if current is None:
            return
        current.trains = True
        current.updates = current.steps + 1
        self._watch.end_step(current)
        if current.is_close_look and self._watch.has_seen_enough(current):
            self._watch.stop()

    def _recur(self, key: Hashable, over: Over) -> Pass | None:
        """Notes an event. Returns the pass whose step it ends, unless it starts a new one."""
        counts = self._watch.counts
        previous = self._recurrences.get(key)
        latest = Recurrence(counts.fetches, counts.backward_passes)
        self._recurrences[key] = latest
        if len(self._recurrences) > MOST_REMEMBERED:
            del self._recurrences[next(iter(self._recurrences))]
        if previous is None and over is Over.CALLS:
            # A call ends the step before it, where an update ends its own.
            return None
        previous = previous or Recurrence(fetches=0, backward_passes=0)
        has_fetched = previous.fetches != latest.fetches
        has_trained = over is Over.CALLS and previous.backward_passes != latest.backward_passes
        if has_fetched or has_trained:
            if previous.current is not None:
                previous.current.is_complete = True
            return None
        latest.current = previous.current or self._begin_pass(key, over)
        latest.current.taken += 1
        return latest.current

    def _begin_pass(self, key: Hashable, over: Over) -> Pass:
        # This function's own frame in a variable would be a cycle that keeps its callers' tensors.
        frame = sys._getframe(1)
        current = self._watch.begin_pass((over, key), over, sites.users_site(frame))
        if current.is_close_look:
            around = loops.around(frame)
            # Updates go on from one epoch into the next, where calls end with their own loop.
            own = len(around) if over is Over.UPDATES else 1
            current.length = loops.rounds_of(around[:own]) if around else None
            current.most_passes = loops.rounds_of(around[own:])
            current.leads_to_evaluation = any(loop.evaluates for loop in around)
        return current
