"""Finds the program's batch size, and the numbers in its source that set it."""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from oomph import activity, kernels, sites
from oomph.remedies import makers, text
from oomph.remedies.text import Line, Span
from oomph.source import trees

# What people call the batch size in a program that has no loader.
NAME_OF_A_BATCH = re.compile(r"(?:\w+_)?batch(?:_?size)?|bsz?|b", re.IGNORECASE)


@dataclass
class Batch:
    """The batch with which memory peaked."""

    size: int
    is_for_training: bool
    # The expressions that stand for it.
    places: list[Span]
    # What a loader has to give.
    samples: int | None
    bytes_of_a_sample: int
    # Whether each loader gave only tensors, and several batches whose samples had one shape.
    is_uniform: bool = False


class _Feed(NamedTuple):
    size: int
    samples: int | None
    bytes_of_a_sample: int


class Batches(activity.Listener):
    """Watches the loaders."""

    def __init__(self) -> None:
        self._loaders: dict[Line, set[int]] = {}
        self._latest: _Feed | None = None
        self._fullest: _Feed | None = None
        self._training: _Feed | None = None
        self._peak = 0
        # The shapes of a sample in each batch, for each sampler.
        self._shapes: dict[int, Counter[object]] = defaultdict(Counter)
        self._output_lengths: set[int] = set()

    def install(self) -> None:
        """Starts to watch."""
        activity.listeners.append(self)
        makers.after_call(DataLoader, "__init__", self._note_loader)
        fetch = _BaseDataLoaderIter.__next__

        @functools.wraps(fetch)
        def fetch_and_note(batches: Any) -> Any:
            batch = fetch(batches)
            kernels.guarded(self._note_batch, batches._index_sampler, batch)
            return batch

        _BaseDataLoaderIter.__next__ = fetch_and_note

    def model_ends(self, module: Any, output: object) -> None:
        tensors = (leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor))
        self._output_lengths.update(length for tensor in tensors for length in tensor.shape)
        self._note_peak()

    def backward_ends(self) -> None:
        self._training = self._training or self._latest
        self._note_peak()

    def describe(self) -> Batch | None:
        """`None` if neither a loader nor a constant shows a batch size."""
        feed = self._fullest
        if feed is None:
            return self._constant_batch()
        is_for_training = self._training is not None and self._training.size == feed.size
        if self._training is not None and is_for_training:
            feed = self._training
        lines = [line for line, sizes in self._loaders.items() if feed.size in sizes]
        places = sorted({place for line in lines for place in _place_of(line, feed.size)})
        batch = Batch(feed.size, is_for_training, places, feed.samples, feed.bytes_of_a_sample)
        batch.is_uniform = all(
            len(shapes) == 1 and None not in shapes and sum(shapes.values()) > 1
            for shapes in self._shapes.values()
        )
        return batch

    def _note_loader(self, loader: Any) -> None:
        if line := makers.users_line():
            self._loaders.setdefault(line, set()).add(loader.batch_size)

    def _note_batch(self, sampler: Any, batch: object) -> None:
        leaves = tree_leaves(batch)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        shapes = tuple(tensor.shape[1:] for tensor in tensors)
        self._shapes[id(sampler)][shapes if len(tensors) == len(leaves) else None] += 1
        size = getattr(sampler, "batch_size", None)
        if not isinstance(size, int):
            return
        batch_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        indices = getattr(sampler, "sampler", None)
        samples = len(indices) if hasattr(indices, "__len__") else None  # type: ignore[arg-type]
        self._latest = _Feed(size, samples, batch_bytes // size)

    def _note_peak(self) -> None:
        peak = torch.cuda.max_memory_allocated()
        if peak > self._peak:
            self._peak, self._fullest = peak, self._latest

    def _constant_batch(self) -> Batch | None:
        for filename in sites.users_files():
            for name, number in _constants(filename):
                if NAME_OF_A_BATCH.fullmatch(name) and number.value in self._output_lengths:
                    assert isinstance(number.value, int)
                    return Batch(number.value, True, [text.span(filename, number)], None, 0)
        return None


def _place_of(line: Line, size: int) -> Iterator[Span]:
    """The batch size in a line's `DataLoader(...)`, or the constant that it names."""
    call = text.call_at(line, "DataLoader")
    if call is None:
        return
    named = [keyword.value for keyword in call.keywords if keyword.arg == "batch_size"]
    for value in named or call.args[1:2]:
        wanted = value.id if isinstance(value, ast.Name) else None
        numbers = [number for name, number in _constants(line.filename) if name == wanted]
        is_constant = len(numbers) == 1 and numbers[0].value == size
        yield text.span(line.filename, numbers[0] if is_constant else value)


def _constants(filename: str) -> Iterator[tuple[str, ast.Constant]]:
    """Each whole number that is assigned to a name, also as in `batch, length = 8, 512`."""
    for node in ast.walk(trees.parsed(filename)):
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
        elif isinstance(node, ast.AnnAssign) and node.value is not None:
            target, value = node.target, node.value
        else:
            continue
        pairs = [(target, value), *zip(getattr(target, "elts", []), getattr(value, "elts", []))]
        for name, number in pairs:
            if isinstance(name, ast.Name) and isinstance(number, ast.Constant):
                if type(number.value) is not int:
                    continue
                yield name.id, number
