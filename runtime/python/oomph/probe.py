"""Watches a simulated program from its `import torch` to its end, and writes the record."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from oomph import (
    activity,
    clock,
    holders,
    host,
    hub_kernels,
    kernels,
    ledger,
    record,
    sites,
    values,
)
from oomph.launch.events import our_own_work
from oomph.record import Ending
from oomph.steps import libraries
from oomph.steps.calls import Calls
from oomph.steps.loaders import Loaders
from oomph.steps.passes import Pass
from oomph.steps.plan import Plan, Steps
from oomph.steps.walks import Walks
from oomph.steps.watch import Watch

# A program that catches failures can have one in every step. The walk for each takes a while.
MOST_WALKS_AT_FAILURES = 16

# Are called when the record is written.
finishers: list[Callable[[], None]] = []


class Probe:
    """The watch over one process."""

    def __init__(self, folder: str, plan: Plan) -> None:
        self._folder = folder
        self._process = os.getpid()
        self._failures = 0
        self._watch = Watch(plan, Walks(folder), self._show_step, self._stop)

    def install(self) -> None:
        """Hooks into PyTorch."""
        hub_kernels.switch_off()
        kernels.install()
        values.install()
        host.heap_of_simulation = values.host_bytes
        activity.install()
        holders.install()
        ledger.install()
        calls = Calls(self._watch)
        calls.install()
        kernels.observers.append(calls)
        Loaders(self._watch).install()
        libraries.install(self._watch, calls)
        # CUDA starts late, so that the program can still set the allocator's options.
        torch.cuda._lazy_call(
            lambda: torch._C._cuda_attach_out_of_memory_observer(self._note_failure)
        )

    def write_record(self, ending: Ending, error: BaseException | None) -> None:
        """Writes the snapshot and all other facts, unless the program never used a card."""
        has_used_a_card = clock.total() > 0 or self._failures > 0
        if os.getpid() != self._process or not has_used_a_card:
            return
        self._note_progress(event="saving")
        watch = self._watch
        if ending is not Ending.OUT_OF_MEMORY:
            watch.walks.make()
        elif self._failures > MOST_WALKS_AT_FAILURES:
            watch.walks.make_at_failure()
        ledger.save(os.path.join(self._folder, record.SNAPSHOT))
        for finisher in finishers:
            kernels.guarded(finisher)
        facts = {
            **record.facts_of(watch, ending, error),
            "lacks_hub_kernels": hub_kernels.were_left_out(),
            "guesses": [_with_code(guess) for guess in values.guesses()],
        }
        record.write(os.path.join(self._folder, record.NAME), facts)

    def _note_failure(self, *figures: int) -> None:
        """Called by the allocator, before unwinding has freed anything."""
        self._failures += 1
        if self._failures <= MOST_WALKS_AT_FAILURES:
            kernels.guarded(self._watch.walks.make_at_failure)

    def _show_step(self, current: Pass) -> None:
        allocated = sum(card.allocated for card in current.readings[-1].cards)
        loop = "training" if current.trains else "evaluation"
        step = self._watch.counts.backward_passes if current.trains else current.steps
        self._note_progress(event="step", loop=loop, step=step, allocated=allocated)

    def _note_progress(self, **facts: object) -> None:
        with open(os.path.join(self._folder, "progress.jsonl"), "a") as file:
            file.write(json.dumps(facts) + "\n")

    def _stop(self) -> None:
        """Ends the process. An exception would run the program's handlers, which may go on."""
        if os.getpid() != self._process:
            return
        with our_own_work():
            self.write_record(Ending.STOPPED, None)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(0)


def _with_code(guess: dict[str, Any]) -> dict[str, Any]:
    code = guess["site"] and sites.code_of(sites.Site(*guess["site"]))
    return {**guess, "code": code}


_probe: Probe | None = None


def start(folder: str, steps: Steps) -> None:
    """Starts to watch. The record goes into `folder`, and `steps` is the value of `--steps`."""
    global _probe
    _probe = Probe(folder, Plan(steps))
    _probe.install()


def finish(error: BaseException | None) -> None:
    """Writes the record of a program that has ended by itself, with this error if it failed."""
    if _probe is not None:
        _probe.write_record(record.ending_after(error), error)
