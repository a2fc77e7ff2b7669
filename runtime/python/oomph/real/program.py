"""The probe of a process of `oomph python`. It finds the loops, and saves by itself."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any

import torch

from oomph import activity, host, record
from oomph.real import place, sentinel, workers
from oomph.real.place import Rank
from oomph.real.probe import RealProbe
from oomph.record import Ending
from oomph.steps import libraries
from oomph.steps.budget import Budget
from oomph.steps.calls import Calls
from oomph.steps.loaders import Loaders
from oomph.steps.walks import LEAST_GROWTH

# Outside any loop, the variables are walked once the host holds this many times as much,
HOST_GROWTH = 1.5
LEAST_HOST_GROWTH = 256 << 20
# unless a step has ended within so many seconds.
SECONDS_WITHOUT_A_STEP = 1.0


class ProgramProbe(RealProbe):
    """Only the main process and the ranks write evidence. In any other, this stays idle."""

    def __init__(self, evidence: str, notices: str, is_main: bool) -> None:
        """The job's folder is `evidence`. `oomph` looks in `notices` for what is new in it."""
        super().__init__(evidence)
        # The rank that `torch.multiprocessing.spawn` has given this process.
        self._spawned_as: Rank | None = None
        self._folder_of_parent: str | None = None
        self._evidence = evidence
        self._notices = notices
        self._is_main = is_main
        self._has_ended = False
        self._begin()

    def install(self) -> None:
        """Hooks into PyTorch."""
        self.record_cards()
        activity.install(names_modules=False)
        calls = Calls(self.watch)
        calls.install()
        Loaders(self.watch).install()
        libraries.install(self.watch, calls)
        workers.install(self._folder_for_workers)
        os.register_at_fork(after_in_child=self._begin_in_fork)
        sentinel.start(self._is_host_filling, self._look_at_host)

        # A rank may be killed before its first step, when another one fails.
        is_given_a_rank = self._is_main or _is_started_by_torchrun()
        if is_given_a_rank and place.rank_from_launcher() is not None and self.may_look():
            self.save()
            # Slurm's task may yet turn out to be a launcher, whose ranks need the folders.
            if "RANK" not in os.environ:
                self._release()

    def note_target(self, target: object, arguments: tuple[Any, ...]) -> None:
        """Is told what a process of `multiprocessing` is about to run."""
        if target is sys.modules["torch.multiprocessing.spawn"]._wrap:
            self._spawned_as = Rank(arguments[1], arguments[1], world_size=None)

    def may_look(self) -> bool:
        if self._is_stopped or not _can_be_read():
            return False
        if self._lock is None:
            self._move_in()
        return self._lock is not None

    def save(self, ending: Ending = Ending.RUNNING, error: BaseException | None = None) -> None:
        self._move_in()
        if self._lock is None or self._has_ended:
            return
        self._has_ended = ending is not Ending.RUNNING
        super().save(ending, error)
        record.write(os.path.join(self._notices, str(os.getpid())), {"folder": self.walks.folder})

    def circumstances(self) -> dict[str, object]:
        return {**super().circumstances(), **(self._rank._asdict() if self._rank else {})}

    def request_has_failed(self) -> None:
        # A program that catches failures can have one in every step.
        if self._failure_budget.has_room():
            with self._failure_budget.paying():
                super().request_has_failed()
                self.save()

    def end(self, error: BaseException | None) -> None:
        """Writes the last record, with the error if the program has failed."""
        has_worked = bool(self.watch.loops) or self.failures > 0
        is_launcher = not set(os.listdir(self._notices)) <= {str(os.getpid())}
        is_of_the_job = self._spawned_as is not None or self._lock is not None
        is_wanted = has_worked or is_of_the_job or (self._is_main and not is_launcher)
        if is_wanted and not self._has_ended and self.may_look():
            self.finish(error)

    def _begin(self) -> None:
        self._rank: Rank | None = None
        self._lock: int | None = None
        self._failure_budget = Budget()
        self._resident_at_look = host.resident()
        self._room_at_look = host.room()

    def _begin_in_fork(self) -> None:
        self._is_main = False
        self._has_ended = False
        self._is_stopped = False
        self._spawned_as = None
        self._snapshot = None
        self._saving = threading.Lock()
        self._folder_of_parent = None if self._lock is None else self.walks.folder
        self.watch.forget_all()
        self.walks.all.clear()
        self._begin()

    def _move_in(self) -> None:
        """Claims the folder of this process. Its rank can show late, as under Lightning."""
        known = place.rank_of_group() or self._rank
        rank = known or self._spawned_as or place.rank_from_launcher()
        folder = place.folder_of(self._evidence, rank)
        self._rank = rank
        if self._lock is not None and folder == self.walks.folder:
            return
        is_worker = torch.utils.data.get_worker_info() is not None
        may_write = (self._is_main or rank is not None) and folder != self._folder_of_parent
        # After an error here, the program goes on unwatched.
        self._is_stopped = True
        lock = place.claim(folder) if may_write and not is_worker else None
        if lock is None:
            self._release()
            return
        earlier_folder = None if self._lock is None else self.walks.folder
        self.walks.move_to(folder)
        if earlier_folder is not None:
            place.clear(earlier_folder)
        if rank is not None and rank.rank == 0 and rank.world_size is not None:
            place.clear_ranks(self._evidence, rank.world_size)
        self._release()
        self._lock = lock
        self._is_stopped = False

    def _release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def _folder_for_workers(self) -> str | None:
        return self.walks.folder if self.may_look() else None

    def _is_host_filling(self) -> bool:
        """Is asked on the sentinel's thread, and so only reads figures."""
        most = max(self.walks.most_resident, self._resident_at_look)
        gain = host.resident() - most
        if self._is_stopped or self._has_ended or gain < LEAST_GROWTH:
            return False
        if self._room_at_look is not None and gain > self._room_at_look / 2:
            return True
        is_outside_loops = time.monotonic() - self.watch.gauged_at > SECONDS_WITHOUT_A_STEP
        return is_outside_loops and gain > max(LEAST_HOST_GROWTH, (HOST_GROWTH - 1) * most)

    def _look_at_host(self) -> None:
        self._resident_at_look = host.resident()
        self._room_at_look = host.room()
        if self.may_look():
            self.walks.make()
            self.save()


def _is_started_by_torchrun() -> bool:
    """Such a process has its rank from the start. Those that it starts find the folder taken."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def _can_be_read() -> bool:
    """While a CUDA graph is being captured, a call to the driver could spoil it."""
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
