"""Loads one batch and repeats it, since decoding pictures would take most of a trial's time.

oomph asks for this only if the samples are large, and the survey has seen them all in one shape.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import Any

from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

# The batch consists of copies of so many samples.
DIFFERENT_SAMPLES = 8


def install() -> None:
    """Takes over each loader that asks a data set for lists of indices."""
    start = DataLoader._get_iterator
    fetchers: weakref.WeakKeyDictionary[Any, _RepeatingFetcher] = weakref.WeakKeyDictionary()

    @functools.wraps(start)
    def start_repeating(loader: Any) -> Any:
        is_indexed = loader._auto_collation and not isinstance(loader.dataset, IterableDataset)
        # A data set may count on what its workers are set up with.
        if not is_indexed or loader.worker_init_fn is not None:
            return start(loader)
        settings = vars(loader).copy()
        vars(loader).update(num_workers=0, timeout=0, pin_memory=False)
        try:
            batches = _SingleProcessDataLoaderIter(loader)
        finally:
            vars(loader).update(settings)
        repeating = _RepeatingFetcher(batches._dataset_fetcher)
        batches._dataset_fetcher = fetchers.setdefault(loader, repeating)
        return batches

    DataLoader._get_iterator = start_repeating


class _RepeatingFetcher:
    def __init__(self, fetcher: Any) -> None:
        self._samples_of = _MapDatasetFetcher(fetcher.dataset, True, list, fetcher.drop_last).fetch
        self._collate = fetcher.collate_fn
        self._batches: dict[int, Any] = {}

    def fetch(self, indices: list[Any]) -> Any:
        size = len(indices)
        if size not in self._batches:
            samples = itertools.cycle(self._samples_of(indices[:DIFFERENT_SAMPLES]))
            self._batches[size] = self._collate(list(itertools.islice(samples, size)))
        # The program may put what it moves to the card into the batch's containers.
        return tree_map(lambda tensor: tensor.detach(), self._batches[size])
