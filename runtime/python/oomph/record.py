"""Writes `record.json`, which has all facts of a run beside its snapshot and its walks."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import traceback
from collections.abc import Iterator
from enum import Enum
from typing import Any

import torch

from oomph import clock, kernels, sites
from oomph.source import stores, upkeep
from oomph.steps.watch import Watch

NAME = "record.json"
SNAPSHOT = "snapshot.pickle"
# The words of PyTorch's errors for a host that has no memory left.
HOST_FAILURES = ("DefaultCPUAllocator: can't allocate", "DefaultCPUAllocator: not enough memory")


class Ending(str, Enum):
    """How the run ended."""

    FINISHED = "finished"
    STOPPED = "stopped"
    OUT_OF_MEMORY = "out_of_memory"
    FAILED = "failed"
    # Only a real run has these.
    OUT_OF_HOST_MEMORY = "out_of_host_memory"
    RUNNING = "running"


def ending_after(error: BaseException | None) -> Ending:
    """How a program has ended by itself, with this error if it failed."""
    if error is None:
        return Ending.FINISHED
    for link in chain_of(error):
        if isinstance(link, torch.OutOfMemoryError) or "CUDA out of memory" in str(link):
            return Ending.OUT_OF_MEMORY
    return Ending.FAILED


def is_lack_of_ram(error: BaseException) -> bool:
    """Whether the host has refused a request."""
    return any(
        isinstance(link, MemoryError) or any(words in str(link) for words in HOST_FAILURES)
        for link in chain_of(error)
    )


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those before it. Libraries often raise one of their own from PyTorch's."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__


def facts_of(watch: Watch, ending: Ending, error: BaseException | None) -> dict[str, object]:
    """What the record of every run has."""
    return {
        "ending": ending,
        "error": None if error is None else _last_line(error),
        "torch": torch.__version__,
        "cards": clock.levels(),
        "training_steps": watch.counts.training_steps,
        "backward_passes": watch.counts.backward_passes,
        "has_evaluated": watch.has_evaluated(),
        "tunes_cudnn": torch.backends.cudnn.benchmark,
        "has_workers": watch.counts.has_workers,
        "loops": list(watch.loops.values()),
        "walks": watch.walks.all,
        "faults": [*kernels.faults.values()],
        **_facts_of_code(tuple(sites.users_files())),
    }


def write(path: str, facts: dict[str, object]) -> None:
    """Replaces a file of JSON at one stroke, so that a kill leaves the old one or the new one."""
    text = json.dumps(facts, default=_fields_of, ensure_ascii=False)
    with open(path + ".new", "wb") as file:
        file.write(text.encode(errors="replace"))
    os.replace(path + ".new", path)


@functools.lru_cache(maxsize=1)
def _facts_of_code(_files: tuple[str, ...]) -> dict[str, object]:
    """A real run writes many records, and reads the user's code again only if there is more."""
    return {"upkeep": upkeep.find_all(), "stores": stores.find_all()}


def _last_line(error: BaseException) -> str:
    return traceback.format_exception_only(type(error), error)[-1].strip()


def _fields_of(facts: Any) -> dict[str, object]:
    return {field.name: getattr(facts, field.name) for field in dataclasses.fields(facts)}
