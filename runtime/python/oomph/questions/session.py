"""The record of this process, from which questions are answered."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import traceback
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from oomph import clock, host, kernels, sites
from oomph.ledger import recorder
from oomph.questions import program
from oomph.real.probe import RealProbe


class Session:
    """Records the cards until it is closed. It keeps files and numbers, and never a tensor."""

    def __init__(self) -> None:
        root = tempfile.mkdtemp(prefix="oomph-")
        self._remove_files = weakref.finalize(self, _remove, root, os.getpid())
        self._present = os.path.join(root, "present")
        self._at_failure = os.path.join(root, "failure")
        os.mkdir(self._present)
        self.probe = RealProbe(self._present)
        self._is_recording = False
        self._failure: dict[str, Any] | None = None
        self._noted_failures = 0
        self._clocks_before_cell: dict[int, int] = {}

    def record(self) -> None:
        """Starts PyTorch's record of allocations, at the first use of a card if that is to come."""
        # The record of `oomph python` serves too, and must go on afterwards.
        if not recorder.is_installed():
            self.probe.record_cards()
            self._is_recording = True

    def close(self) -> None:
        """Stops the record, and removes its files."""
        if self._is_recording:
            self.probe.stop()
        self._remove_files()

    def reply_to(self, kind: str, **details: object) -> dict[str, Any]:
        """Writes the evidence of this moment, and asks the program about it."""
        # This comes first, since writing the evidence takes memory too.
        now = self.moment()
        self._write_evidence()
        return program.ask(
            {
                "question": {"kind": kind, **details},
                "folder": self._present,
                "now": now,
                "stats": [torch.cuda.memory_stats(device) for device in _cards()],
                "current_device": torch.cuda.current_device() if _cards() else 0,
            }
        )

    def _write_evidence(self) -> None:
        # The record lists the probe's errors, and only those of this moment spoil an answer.
        earlier_faults = dict(kernels.faults)
        kernels.faults.clear()
        try:
            self.probe.finish(None)
        finally:
            kernels.faults.update(earlier_faults)

    def moment(self) -> dict[str, Any]:
        """The cards' clocks and the host's memory."""
        return {"clocks": list(map(clock.now, _cards())), **host.memory()._asdict()}

    def empty_cache(self) -> list[int]:
        """Empties PyTorch's cache, and returns the bytes that each card has got back."""
        before = clock.levels()
        torch.cuda.empty_cache()
        return [then.reserved - now.reserved for then, now in zip(before, clock.levels())]

    def start_cell(self) -> None:
        """Notes where the work of a notebook's cell starts."""
        self._clocks_before_cell = {device: clock.now(device) for device in _cards()}

    def has_unnoted_failure(self) -> bool:
        """Whether a request has failed since the last `note_failure`."""
        return self.probe.failures > self._noted_failures

    def note_failure(self, error: BaseException | None) -> None:
        """Sets the evidence of a failure aside, before later work pushes it out of the record.

        `error` is None for one that the user's code has caught.
        """
        was_recorded = self.has_unnoted_failure()
        self._noted_failures = self.probe.failures
        self._write_evidence()
        shutil.rmtree(self._at_failure, ignore_errors=True)
        shutil.copytree(self._present, self._at_failure)
        before = self._clocks_before_cell
        self._failure = {
            "folder": self._at_failure,
            "was_recorded": was_recorded,
            "blocks_of_cell": [clock.now(device) - before.get(device, 0) for device in _cards()],
        }
        if error is not None:
            self._failure.update(_described(error))

    def last_failure(self) -> dict[str, Any] | None:
        """The latest failure, as a question has it."""
        if self.has_unnoted_failure():
            self.note_failure(None)
        return self._failure


# The session of `%load_ext oomph`.
lasting: Session | None = None


@contextlib.contextmanager
def borrowed() -> Iterator[Session]:
    """The lasting session, or else one that ends with the block."""
    if lasting is not None:
        yield lasting
        return
    with contextlib.closing(Session()) as session:
        # A record that the program has started is left as it is.
        if not (torch.cuda.is_initialized() and torch._C._cuda_isHistoryEnabled()):
            session.record()
        yield session


def _remove(folder: str, owner: int) -> None:
    # A forked process has a copy of the session.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _cards() -> range:
    """The indices of the cards, once CUDA has started."""
    return range(len(clock.levels()))


def _described(error: BaseException) -> dict[str, Any]:
    """An error as text and numbers, since it holds the variables of the functions that failed."""
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    described: dict[str, Any] = {"traceback": "".join(lines)}
    for frame, line in traceback.walk_tb(error.__traceback__):
        if sites.is_users(frame.f_code.co_filename):
            site = sites.Site(sites.shown_path(frame.f_code.co_filename), line)
            described["line"] = {**site._asdict(), "code": sites.code_of(site)}
    return described
