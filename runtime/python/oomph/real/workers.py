"""Follows the memory of a loader's first worker, which stands for all of them.

It has a probe of its own, whose steps are the batches that it loads. Its folder lies in that of the
process whose loader it serves.
"""

from __future__ import annotations

import functools
import os
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import fetch
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from oomph import host, kernels, record
from oomph.holders import classes, containers
from oomph.real import place
from oomph.real.probe import RealProbe
from oomph.record import Ending
from oomph.steps import plan
from oomph.steps.passes import Over

# Tells a worker, forked or spawned, where to write. It is set only while workers are started.
FOLDER = "OOMPH_WORKER_EVIDENCE"
# Is set with that if the workers outlast an epoch.
PERSISTS = "OOMPH_WORKER_PERSISTS"
MOST_LOADERS = 8
# A worker loads two batches ahead of any that is asked for.
FEWEST_BATCHES = 3
# New workers are started for each epoch. Those of a loader are followed again only after so long.
SECONDS_BETWEEN_LOOKS = 1800.0
# A data set's containers are looked for in attributes that nest so deep, and in so many of each.
MOST_NESTING = 4
MOST_PARTS = 64


class Container(NamedTuple):
    """A list or a dict in a data set, such as `.dataset.samples`."""

    path: str
    length: int


class WorkerProbe(RealProbe):
    """The probe in a worker."""

    def __init__(self, folder: str, worker: Any) -> None:
        super().__init__(folder)
        self._workers = worker.num_workers
        self._dataset = type(worker.dataset).__name__
        self._longest = max(_containers(worker.dataset), key=lambda part: part.length, default=None)
        # After so many batches, the worker had copied so many bytes of the main process.
        self._copied: list[tuple[int, int]] = []
        self._shared = host.shared()
        self._batches = self.watch.begin_pass(None, Over.BATCHES, None)

    def end_batch(self) -> None:
        """Reads the memory between two batches."""
        steps = self._batches.steps + 1
        is_measured = steps in plan.USUAL_WALKS
        if is_measured:
            before = host.shared()
            self._copied.append((steps, max(0, self._shared - before)))
        self.watch.end_step(self._batches)
        if is_measured:
            # A walk touches objects too.
            self._shared -= before - host.shared()

    def save(self, ending: Ending = Ending.RUNNING, error: BaseException | None = None) -> None:
        # A look at one batch, as for a plot, must not stand for the epochs that follow.
        if self._batches.steps >= FEWEST_BATCHES:
            super().save(ending, error)

    def circumstances(self) -> dict[str, object]:
        worker = {
            "workers": self._workers,
            "persists": os.environ.get(PERSISTS) == "True",
            "dataset": self._dataset,
            "longest": self._longest,
            "copied": self._copied,
        }
        return {**super().circumstances(), "worker": worker}


def install(folder_of_process: Callable[[], str | None]) -> None:
    """Prepares both sides: the process that starts workers, and a worker."""
    start_workers = _MultiProcessingDataLoaderIter.__init__
    known_folders: set[str] = set()

    def folder_for(loader: Any) -> str | None:
        outer_folder = folder_of_process()
        if outer_folder is None:
            return None
        # A program may make its loaders anew for each epoch, so they are known by their kind.
        kind = (type(loader.dataset).__name__, type(loader.sampler).__name__, loader.batch_size)
        folder = os.path.join(outer_folder, f"loader-{zlib.crc32(repr(kind).encode())}")
        if len(known_folders) < MOST_LOADERS:
            known_folders.add(folder)
        return folder if folder in known_folders and not _has_fresh_record(folder) else None

    @functools.wraps(start_workers)
    def start_and_tell(batches: Any, loader: Any) -> None:
        folder = kernels.guarded(folder_for, loader)
        if folder is not None:
            os.environ.update({FOLDER: folder, PERSISTS: str(bool(loader.persistent_workers))})
        try:
            start_workers(batches, loader)
        finally:
            os.environ.pop(FOLDER, None)
            os.environ.pop(PERSISTS, None)

    _MultiProcessingDataLoaderIter.__init__ = start_and_tell
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        fetcher.fetch = _followed(fetcher.fetch)


def _has_fresh_record(folder: str) -> bool:
    path = os.path.join(folder, record.NAME)
    return os.path.exists(path) and time.time() - os.path.getmtime(path) < SECONDS_BETWEEN_LOOKS


@functools.cache
def _probe_in(_process: int) -> WorkerProbe | None:
    worker = torch.utils.data.get_worker_info()
    folder = os.environ.get(FOLDER)
    if worker is None or worker.id != 0 or folder is None or place.claim(folder) is None:
        return None
    return WorkerProbe(folder, worker)


def _note_fetch(has_fetched: bool) -> None:
    probe = _probe_in(os.getpid())
    if probe is not None and has_fetched:
        probe.end_batch()


def _followed(fetch_batch: Callable[..., Any]) -> Callable[..., Any]:
    fetches = 0

    @functools.wraps(fetch_batch)
    def fetch_and_note(fetcher: Any, indices: Any) -> Any:
        nonlocal fetches
        if torch.utils.data.get_worker_info() is not None:
            kernels.guarded(_note_fetch, fetches > 0)
            fetches += 1
        return fetch_batch(fetcher, indices)

    return fetch_and_note


def _containers(value: object, path: str = "", nesting: int = 0) -> Iterator[Container]:
    """The built-in containers in a data set. None of its own code runs."""
    for base in containers.BASES:
        if issubclass(type(value), base):
            elements = containers.Elements(value, base)
            length = elements.length()
            yield Container(path, length)
            if base in (list, tuple) and length <= MOST_PARTS and nesting < MOST_NESTING:
                for index, (_label, part) in enumerate(elements.every(1)):
                    yield from _containers(part, f"{path}[{index}]", nesting + 1)
            return
    is_part_of_data = nesting == 0 or issubclass(type(value), torch.utils.data.Dataset)
    if is_part_of_data and nesting < MOST_NESTING:
        attributes = classes.Layout(type(value)).dictionary_of(value) or {}
        for name, part in list(attributes.items())[:MOST_PARTS]:
            yield from _containers(part, f"{path}.{name}", nesting + 1)
