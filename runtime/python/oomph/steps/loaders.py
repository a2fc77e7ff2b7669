"""Steps that end when the next batch is fetched. A pass is cut short by ending its batches."""

from __future__ import annotations

import dis
import functools
import sys
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from oomph import kernels, sites
from oomph.source import loops
from oomph.steps import plan
from oomph.steps.passes import Over, Pass
from oomph.steps.watch import Watch

# The instructions that take the end of an iterator in their stride.
LOOPING_INSTRUCTIONS = {"FOR_ITER", "SEND", "YIELD_FROM"}
# Training, validation and a test.
MOST_LOADERS_IN_TURNS = 3
# A data set that grows has another length, and so another place, in each epoch.
MOST_PLACES = 1024


@dataclass
class Feed:
    """One pass over a data loader, and the counts when it last gave a batch."""

    key: Hashable
    length: int | None
    # Workers load a batch only when it is asked for, since the pass will end early.
    is_on_demand: bool
    current: Pass | None = None
    batches: int = 0
    work: int = 0
    backward_passes: int = 0
    updates_before: int = 0


class Loaders:
    """Watches every `DataLoader` of the process."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._feeds: weakref.WeakKeyDictionary[Any, Feed] = weakref.WeakKeyDictionary()
        self._starting: Feed | None = None
        self._loaders_at: dict[Hashable, list[weakref.ref[Any]]] = {}

    def install(self) -> None:
        """Starts to watch."""
        start = DataLoader.__iter__
        fetch = _BaseDataLoaderIter.__next__
        order_batch = _MultiProcessingDataLoaderIter._try_put_index

        @functools.wraps(start)
        def start_and_note(loader: Any) -> Any:
            feed = self._starting = kernels.guarded(self._feed_for, loader, sys._getframe(1))
            try:
                batches = start(loader)
            finally:
                self._starting = None
            if feed is not None and isinstance(batches, _BaseDataLoaderIter):
                self._feeds[batches] = feed
            return batches

        @functools.wraps(order_batch)
        def order_batch_ahead(batches: Any) -> None:
            feed = self._starting or self._feeds.get(batches)
            if feed is None or not feed.is_on_demand:
                order_batch(batches)

        @functools.wraps(fetch)
        def fetch_and_note(batches: Any) -> Any:
            feed = self._feeds.get(batches)
            if feed is None or torch.utils.data.get_worker_info() is not None:
                return fetch(batches)
            if kernels.guarded(self._ends_before_fetch, feed, sys._getframe(1)):
                raise StopIteration
            if feed.is_on_demand:
                order_batch(batches)
            try:
                batch = fetch(batches)
            except StopIteration:
                if feed.current is not None:
                    feed.current.is_complete = True
                raise
            feed.batches += 1
            return batch

        DataLoader.__iter__ = start_and_note
        _BaseDataLoaderIter.__next__ = fetch_and_note
        _MultiProcessingDataLoaderIter._try_put_index = order_batch_ahead

    def _feed_for(self, loader: Any, caller: FrameType) -> Feed:
        self._watch.counts.has_workers |= loader.num_workers > 0
        may_be_asked = not self._watch.is_real or _has_plain_length(loader)
        length = _length_of(loader) if may_be_asked else None
        place: tuple[object, ...] = (type(loader.dataset), length, _loop_path(caller))
        if len(self._loaders_at) >= MOST_PLACES:
            self._loaders_at.clear()
        key = (place, self._turn_of(loader, place))
        # The workers of an iterable end one by one, which PyTorch finds out by ordering ahead.
        is_indexed = not isinstance(loader.dataset, torch.utils.data.IterableDataset)
        can_wait = is_indexed and loader.num_workers > 0
        return Feed(key, length, is_on_demand=can_wait and self._watch.will_cut_at_once(key))

    def _turn_of(self, loader: Any, place: Hashable) -> int:
        """Tells apart the loaders that take turns at one place, as in `for phase in phases`.

        A loader that has been made anew takes the turn of the one that it has replaced.
        """
        known = self._loaders_at.setdefault(place, [])
        living = [reference() for reference in known]
        for wanted in (loader, None):
            for turn, other in enumerate(living):
                if other is wanted:
                    known[turn] = weakref.ref(loader)
                    return turn
        if len(known) < MOST_LOADERS_IN_TURNS:
            known.append(weakref.ref(loader))
        return len(known) - 1

    def _begin_pass(self, feed: Feed, caller: FrameType) -> Pass:
        current = self._watch.begin_pass(feed.key, Over.BATCHES, sites.users_site(caller))
        current.length = feed.length
        around = loops.around(caller)
        if around and around[0].is_fetching:
            current.most_passes = loops.rounds_of(around[1:])
        # A library's or a generator's loop shows nothing, so the next one out stands for it.
        own = next((loop for loop in around if loop != loops.Loop()), loops.Loop())
        current.leads_to_evaluation = own.evaluates_now_and_then
        current.epochs_lead_to_evaluation = any(loop.evaluates_now_and_then for loop in around)
        return current

    def _ends_before_fetch(self, feed: Feed, caller: FrameType) -> bool:
        """Notes the step that ends here, and says whether the pass does too."""
        counts = self._watch.counts
        counts.fetches += 1
        work = counts.model_calls + counts.backward_passes
        # Libraries fetch ahead, so a fetch ends a step only if a model has run since the last.
        # But a real run may be there to try the loader alone.
        has_stepped = work > feed.work or (self._watch.is_real and counts.backward_passes == 0)
        current = feed.current
        if current is None:
            current = feed.current = self._begin_pass(feed, caller)
            feed.updates_before = counts.most_updates
        elif has_stepped and not (current.was_cut or current.is_complete):
            current.trains |= counts.backward_passes > feed.backward_passes
            current.updates = counts.most_updates - feed.updates_before
            current.taken = feed.batches
            self._end_step(current, caller)
        feed.work = work
        feed.backward_passes = counts.backward_passes
        return current.was_cut

    def _end_step(self, current: Pass, caller: FrameType) -> None:
        watch = self._watch
        watch.end_step(current)
        if current.trains:
            watch.end_costly_epochs(current)
        lacks_steps = current.trains and watch.counts.backward_passes < plan.FEWEST_STEPS
        if lacks_steps or not watch.has_seen_enough(current):
            return
        if _expects_an_end(caller):
            current.was_cut = True
        elif current.trains:
            watch.stop()


def _length_of(loader: Any) -> int | None:
    """The number of batches. `len(loader)` would make PyTorch check an iterable's length."""
    try:
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            return -(-len(loader.dataset) // int(loader.batch_size or 1))
        return len(loader._index_sampler)
    except (TypeError, NotImplementedError):
        return None


def _has_plain_length(loader: Any) -> bool:
    """Whether PyTorch's own samplers tell the length. Any other may draw random numbers for it."""
    samplers = [loader.sampler, loader.batch_sampler]
    modules = [type(sampler).__module__ for sampler in samplers if sampler is not None]
    is_indexed = not isinstance(loader.dataset, torch.utils.data.IterableDataset)
    return is_indexed and all(module.startswith("torch.") for module in modules)


def _loop_path(caller: FrameType) -> tuple[Any, ...]:
    """Tells one loop from another. Programs often make a new loader for each pass."""
    if threading.current_thread() is not threading.main_thread():
        return ()
    return tuple((frame.f_code, frame.f_lineno) for frame in sites.outwards(caller))


def _expects_an_end(caller: FrameType) -> bool:
    """Whether the code that asks for a batch is ready for there to be none.

    A user's own `next(batches)` may count on the length of the loader. Libraries do not.
    """
    if not sites.is_users(caller.f_code.co_filename):
        return True
    return dis.opname[caller.f_code.co_code[caller.f_lasti]] in LOOPING_INSTRUCTIONS
