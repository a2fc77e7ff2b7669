"""Follows references from variables, breadth first, and copies them into a graph."""

from __future__ import annotations

import collections
import math
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from oomph import signals
from oomph.holders import classes, readers
from oomph.holders.containers import Elements
from oomph.holders.contents import HOST, Contents, Storage
from oomph.holders.graph import NOBODY, Graph, Variable
from oomph.holders.labels import WITHIN, Label, Reference

# Of a longer container only an even sample is read. One with more than a few elements shares this
# allowance among them, so that a list of long lists is cheap too.
_MOST_ELEMENTS = 4096
_FEW_ELEMENTS = 64
_LEAST_ALLOWANCE = 16
# A container is read in full if one in so many elements of its sample leads to a card. Rarer
# tensors are left to the search.
_DENSE_SAMPLE = 8
# A linked list or a tree has no container to sample. So a variable is followed to only so many
# objects, and to a few more for each one that leads to a card.
_MOST_OBJECTS = 100_000
_OBJECTS_PER_FIND = 16

# A shorter string counts with each of its owners, unless it has so many that it must be shared.
_LEAST_TRACKED_BYTES = 1024
_SHARED_REFERENCE_COUNT = 8

# Classes are told apart by id, since hashing one may run its metaclass's code.
_SCALARS = {id(cls) for cls in (int, float, complex, str, bytes)}
_BUILT_IN_CONTAINERS = {id(cls) for cls in (dict, collections.OrderedDict, list, tuple, set)}


class _Sample:
    """A container of which only some elements were read."""

    def __init__(self, owner: Any, elements: Elements, taken: int) -> None:
        self.owner = owner
        self.elements = elements
        self.taken = taken
        self.leading_to_card = 0


class Walker:
    """One walk. It keeps all that it meets alive, so that an id names one object throughout."""

    def __init__(self, barred: set[int], wanted: set[int]) -> None:
        """`barred` objects are never followed, and `wanted` ones always. Both are given by id."""
        self.graph = Graph()
        self.number_of: dict[int, int] = {}
        # The classes whose instances were met.
        self.classes: list[type] = []
        # The references that are no more than a running function's own variable, by label and id.
        self.aliases: set[tuple[Label, int]] = set()

        self._barred = barred
        self._wanted = wanted
        self._kept: list[Any] = []
        self._readers: dict[int, Callable[[Any], Contents] | None] = {}
        self._storage_numbers: dict[tuple[int, int], int] = {}
        # Each object that is still to be read, with its number and its allowance.
        self._pending: collections.deque[tuple[Any, int, int]] = collections.deque()
        self._samples: dict[int, _Sample] = {}
        self._dense_samples: list[int] = []
        self._leading_to_card: set[int] = set()
        self._last_to_read = 0
        self._left_out: list[Any] = []
        self._first_open = 0

    def add_variable(self, name: str, values: Iterable[Any]) -> None:
        """Copies all that a variable reaches."""
        number = self.graph.add(NOBODY)
        self.graph.variables.append(Variable(name, number))
        self._follow(number, [(WITHIN, value) for value in values], _MOST_ELEMENTS)
        self._finish()

    def add_survivor(self, tensor: Any) -> None:
        """Copies all that a tensor with no known holder reaches."""
        number = self._meet(tensor, NOBODY, _MOST_ELEMENTS)
        if number is not None:
            self.graph.survivors.append(number)
            self._finish()

    def close(self) -> None:
        """Leaves all that was met so far to the variables so far. Later ones do not link to it."""
        self._first_open = len(self.graph.heap)

    def pin(self, ids: set[int]) -> None:
        """Notes that some objects have an owner that the walk has not followed."""
        self.graph.pinned = {self.number_of[key] for key in ids & self.number_of.keys()}

    def unread(self) -> list[Any]:
        """The objects that were met, but not read in full."""
        return [sample.owner for sample in self._samples.values()] + self._left_out

    def has_storage(self, storage: Storage) -> bool:
        """Whether the walk has met a storage."""
        return (storage.device, storage.address) in self._storage_numbers

    def _finish(self) -> None:
        self._last_to_read = len(self.graph.heap) + _MOST_OBJECTS
        while self._pending or self._dense_samples:
            if self._pending:
                self._read(*self._pending.popleft())
            else:
                number = self._dense_samples.pop()
                del self.graph.samples[number]
                references = self._samples.pop(number).elements.every(1)
                self._last_to_read += _OBJECTS_PER_FIND * len(references)
                self._follow(number, references, _LEAST_ALLOWANCE)

    def _follow(self, owner: int, references: list[Reference], allowance: int) -> None:
        graph = self.graph
        for label, value in references:
            if value is None:
                continue
            kind = id(type(value))
            if kind in _SCALARS or (kind in _BUILT_IN_CONTAINERS and not value):
                size = sys.getsizeof(value)
                if size < _LEAST_TRACKED_BYTES:
                    if sys.getrefcount(value) < _SHARED_REFERENCE_COUNT:
                        graph.heap[owner] += size
                    continue

            number = self.number_of.get(id(value))
            if number is None:
                number = self._meet(value, owner, allowance)
            if number is not None and number >= self._first_open:
                graph.link(owner, label, number)
                if number in self._leading_to_card and number in graph.tensor_bytes:
                    self._count_in_sample(owner)
                    self._note_card_behind(owner)

    def _meet(self, value: Any, finder: int, allowance: int) -> int | None:
        """Numbers an object that is new to the walk, unless it is not to be followed."""
        cls = type(value)
        if id(cls) not in self._readers:
            self._readers[id(cls)] = None if cls is bool else readers.reader_for(cls)
            self.classes.append(cls)
        if self._readers[id(cls)] is None or id(value) in self._barred:
            return None
        if issubclass(cls, type) and not (classes.is_users(value) or id(value) in self._wanted):
            return None

        number = self.graph.add(finder)
        self.number_of[id(value)] = number
        self._kept.append(value)
        self._pending.append((value, number, allowance))
        return number

    def _read(self, value: Any, number: int, allowance: int) -> None:
        read = self._readers[id(type(value))]
        assert read is not None
        try:
            contents = read(value)
        except Exception as error:
            if signals.is_from_handler(error):
                raise
            # Classes in C can refuse in any way. One such object must not cost the whole walk.
            self._left_out.append(value)
            return
        graph = self.graph
        graph.heap[number] += contents.heap
        for storage in contents.storages:
            self._link_storage(number, storage)
        if contents.bound is not None:
            graph.bounds[number] = contents.bound

        if contents.tensor_bytes is not None:
            graph.tensor_bytes[number] = contents.tensor_bytes
        elif contents.operation is not None:
            graph.operations[number] = contents.operation
            self._note_card_behind(number)
        elif number > self._last_to_read and id(value) not in self._wanted:
            self._left_out.append(value)
            return

        references = contents.references
        if self.aliases and type(value) is FunctionType:
            references = [
                (how, part) for how, part in references if (how, id(part)) not in self.aliases
            ]
        self._follow(number, references, allowance)
        if contents.elements is not None:
            self._follow_elements(value, number, contents.elements, allowance)

    def _follow_elements(self, owner: Any, number: int, elements: Elements, allowance: int) -> None:
        length = elements.length()
        if length <= allowance:
            self._follow(number, elements.every(1), _share_of(allowance, length))
            return

        if id(owner) in self._wanted:
            wanted = [pair for pair in elements.every(1) if id(pair[1]) in self._wanted]
            self._follow(number, wanted, _LEAST_ALLOWANCE)
        stride = math.ceil(length / allowance)
        taken = math.ceil(length / stride)
        sample = self.graph.add(number)
        self.graph.link(number, WITHIN, sample)
        self.graph.samples[sample] = length / taken
        self._samples[sample] = _Sample(owner, elements, taken)
        self._follow(sample, elements.every(stride), _share_of(allowance, length))

    def _link_storage(self, owner: int, storage: Storage) -> None:
        place = (storage.device, storage.address)
        number = self._storage_numbers.get(place)
        if number is None:
            number = self._storage_numbers[place] = self.graph.add(owner)
            if storage.is_heap:
                self.graph.heap[number] = storage.size
            else:
                self.graph.storages[number] = storage
        if number >= self._first_open:
            self.graph.link(owner, WITHIN, number)
        if storage.device != HOST:
            self._note_card_behind(owner)

    def _note_card_behind(self, number: int) -> None:
        """Marks the way by which an object on a card was found, and the samples on that way."""
        while number != NOBODY and number not in self._leading_to_card:
            self._leading_to_card.add(number)
            self._last_to_read += _OBJECTS_PER_FIND
            number = self.graph.finder[number]
            self._count_in_sample(number)

    def _count_in_sample(self, number: int) -> None:
        sample = self._samples.get(number)
        if sample is not None:
            sample.leading_to_card += 1
            if sample.leading_to_card == math.ceil(sample.taken / _DENSE_SAMPLE):
                self._dense_samples.append(number)


def _share_of(allowance: int, elements: int) -> int:
    """The allowance of each element of a container."""
    return allowance if elements <= _FEW_ELEMENTS else max(_LEAST_ALLOWANCE, allowance // elements)
