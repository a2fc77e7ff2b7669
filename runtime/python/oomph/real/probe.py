"""Keeps a bounded record of a real process in a folder."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

import torch

from oomph import clock, host, kernels, ledger, record
from oomph.holders import collector
from oomph.ledger import recorder
from oomph.record import Ending
from oomph.sites import Site
from oomph.steps.endless import EndlessWatch
from oomph.steps.passes import Over, Pass
from oomph.steps.plan import Plan
from oomph.steps.walks import Walks

# The events that each card remembers. More would make each snapshot a notable pause.
MOST_EVENTS = 100_000


class RealProbe:
    """The watch over one real process. By itself it wraps nothing, and writes only when asked."""

    def __init__(self, folder: str) -> None:
        self.walks = Walks(folder, outlive_the_trace=True)
        self.watch = EndlessWatch(self.walks, self.may_look, self.save)
        # The requests that a card has refused.
        self.failures = 0
        # Is called after the walk at each of them, before unwinding has freed anything.
        self.on_failure: Callable[[], None] | None = None
        self._process = os.getpid()
        self._is_stopped = False
        self._failed_at: float | None = None
        self._has_walked_failure = False
        self._snapshots = itertools.count()
        self._snapshot: str | None = None
        self._saving = threading.Lock()
        self._check_steps: int | None = None

    def record_cards(self, most_events: int = MOST_EVENTS) -> None:
        """Starts to record, now or when CUDA starts. Earlier blocks have no line."""
        if torch.backends.cuda.is_built():
            recorder.install(self._note_failure, most_events)

    def stop(self) -> None:
        """Gives PyTorch's recorder back to the program."""
        self._is_stopped = True
        recorder.uninstall()

    def may_look(self) -> bool:
        """Whether this process is the one to write into the folder."""
        return not self._is_stopped and os.getpid() == self._process

    def begin_check(self, steps: int | None, site: Site | None) -> Pass:
        """Starts a leak check over so many steps or any number, in the place of an earlier one."""
        self.watch.forget_all()
        self._check_steps = steps
        return self.watch.begin_pass(None, Over.UPDATES, site)

    def end_step(self, check: Pass) -> None:
        """Reads the memory after a step of a check."""
        check.readings.append(self.watch.reading(check))
        check.steps += 1
        check.is_complete = check.steps == self._check_steps
        self.watch.loops[None].steps = check.steps
        if Plan(self._check_steps).wants_walk(check):
            check.readings[-1].walk = self.walks.make()
        check.host = host.memory()

    def finish(self, error: BaseException | None) -> None:
        """Writes the record of code that has ended, with this error if it failed. More may run."""
        ending = record.ending_after(error)
        if error is not None and ending is Ending.FAILED and record.is_lack_of_ram(error):
            ending = Ending.OUT_OF_HOST_MEMORY
        if ending in (Ending.FAILED, Ending.OUT_OF_HOST_MEMORY):
            self._failed_at = time.time()
        if ending is not Ending.OUT_OF_MEMORY:
            kernels.guarded(self.walks.make, _frames_of(error))
        elif not self._has_walked_failure:
            self._failed_at = self._failed_at or time.time()
            kernels.guarded(self.walks.make_at_failure, _frames_of(error))
        self.save(ending, error)

    def save(self, ending: Ending = Ending.RUNNING, error: BaseException | None = None) -> None:
        """Replaces the record. The old one stays whole until the new one is."""
        with self._alone() as is_alone, collector.paused():
            if not is_alone:
                return
            spare_files = self.walks.forget_all_but(self.watch.walks_in_use())
            if self._snapshot is not None:
                spare_files.append(self._path(self._snapshot))
            # A trace takes a hundred times as long to save as the blocks that are alive.
            with_trace = ending is not Ending.RUNNING or self.failures > 0
            self._snapshot = kernels.guarded(self._save_snapshot, with_trace)
            facts = record.facts_of(self.watch, ending, error)
            record.write(self._path(record.NAME), {**facts, "real": self.circumstances()})
            for path in spare_files:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)

    def circumstances(self) -> dict[str, object]:
        """What only the record of a real run has."""
        used = [device for device, card in enumerate(clock.levels()) if card.time > 0]
        has_card = self._snapshot is not None
        return {
            "snapshot": self._snapshot,
            "card": torch.cuda.get_device_name(used[0] if used else None) if has_card else None,
            "host_name": os.uname().nodename,
            "host_peak": host.peak(),
            "host_room": host.room(),
            "failures": self.failures,
            "failed_at": self._failed_at,
        }

    def request_has_failed(self) -> None:
        """Is called by the allocator, before unwinding has freed anything."""
        self.walks.make_at_failure()
        self._has_walked_failure = True
        if self.on_failure is not None:
            self.on_failure()

    def _note_failure(self, _device: int) -> None:
        self.failures += 1
        self._failed_at = time.time()
        self._has_walked_failure = False
        if self.may_look():
            self.request_has_failed()

    def _save_snapshot(self, with_trace: bool) -> str | None:
        """Each has a name of its own, since it belongs to one record. The latest has two."""
        if clock.total() == 0 and self.failures == 0:
            return None
        name = f"snapshot-{next(self._snapshots)}"
        ledger.save_plain(self._path(name), with_trace)
        with contextlib.suppress(FileNotFoundError):
            os.remove(self._path(record.SNAPSHOT))
        # Not every file system has links, and only a viewer needs this one.
        with contextlib.suppress(OSError):
            os.link(self._path(name), self._path(record.SNAPSHOT))
        return name

    @contextlib.contextmanager
    def _alone(self) -> Iterator[bool]:
        """Waiting for another thread's record could hold the program up for good."""
        is_alone = self._saving.acquire(blocking=False)
        try:
            yield is_alone
        finally:
            if is_alone:
                self._saving.release()

    def _path(self, name: str) -> str:
        return os.path.join(self.walks.folder, name)


def _frames_of(error: BaseException | None) -> list[FrameType]:
    """The functions that an error has left, the innermost first. They keep their variables."""
    entries = [traceback.walk_tb(link.__traceback__) for link in record.chain_of(error)]
    return [frame for frame, _line in itertools.chain(*entries)][::-1]
