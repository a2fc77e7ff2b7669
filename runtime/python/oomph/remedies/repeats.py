"""Loads one batch and repeats it, since decoding pictures would take most of a trial's time.

oomph asks for this only if the samples are large, and the survey has seen them all in one shape.
"""

from __future__ import annotations

import functools
import itertools
import math
import mmap
import weakref
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from oomph.remedies import makers

# The batch consists of copies of so many samples.
DIFFERENT_SAMPLES = 8
LEAST_UNTOUCHED_FLOATS = 1 << 20
WITHOUT_WORKERS = {
    "num_workers": 0,
    "persistent_workers": False,
    "pin_memory": False,
    "prefetch_factor": None,
    "timeout": 0,
    "_DataLoader__multiprocessing_context": None,
}


def install() -> None:
    """Takes over each loader that asks a data set for lists of indices."""
    start = DataLoader._get_iterator
    fetchers: weakref.WeakKeyDictionary[Any, _RepeatingFetcher] = weakref.WeakKeyDictionary()

    @functools.wraps(start)
    def start_repeating(loader: Any) -> Any:
        batches = start(loader)
        if _can_repeat(loader):
            repeating = _RepeatingFetcher(batches._dataset_fetcher)
            batches._dataset_fetcher = fetchers.setdefault(loader, repeating)
        return batches

    DataLoader._get_iterator = start_repeating
    makers.after_call(DataLoader, "__init__", _dismiss_workers)


def _can_repeat(loader: Any) -> bool:
    is_indexed = loader._auto_collation and not isinstance(loader.dataset, IterableDataset)
    # A data set may count on what its workers are set up with.
    return is_indexed and loader.worker_init_fn is None and loader.num_workers == 0


def _dismiss_workers(loader: Any) -> None:
    if loader.worker_init_fn is None and not isinstance(loader.dataset, IterableDataset):
        vars(loader).update(WITHOUT_WORKERS)


class _RepeatingFetcher:
    def __init__(self, fetcher: Any) -> None:
        self._samples_of = _MapDatasetFetcher(fetcher.dataset, True, list, fetcher.drop_last).fetch
        self._collate = fetcher.collate_fn
        self._batches: dict[int, Any] = {}

    def fetch(self, indices: list[Any]) -> Any:
        size = len(indices)
        if size not in self._batches:
            self._batches[size] = self._batch_of(
                self._samples_of(indices[:DIFFERENT_SAMPLES]), size
            )
        # The program may put what it moves to the card into the batch's containers.
        return tree_map(lambda tensor: tensor.detach(), self._batches[size])

    def _batch_of(self, samples: list[Any], size: int) -> Any:
        few = self._collate(samples)
        if any(tensor.shape[:1] != (len(samples),) for tensor in tree_leaves(few)):
            return self._collate(list(itertools.islice(itertools.cycle(samples), size)))
        return tree_map(functools.partial(_lengthened, size), few)


def _lengthened(size: int, rows: torch.Tensor) -> torch.Tensor:
    """Large floats have no values on a simulated card, so their pages are left untouched."""
    shape = (size, *rows.shape[1:])
    if rows.is_floating_point() and math.prod(shape) >= LEAST_UNTOUCHED_FLOATS:
        pages = mmap.mmap(-1, math.prod(shape) * rows.element_size(), flags=mmap.MAP_PRIVATE)
        return torch.frombuffer(pages, dtype=rows.dtype).view(shape)
    return rows[torch.arange(size) % len(rows)]
