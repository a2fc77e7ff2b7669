"""The elements of lists, tuples, sets, deques and dicts, or an even sample of them."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from oomph.holders.labels import ENTRY, HIDDEN, INDEX, KEY, WITHIN, Label, Reference

BASES = (dict, list, tuple, collections.deque, set, frozenset)

# A small dict whose keys are words is a record, and each key names a part of it. Keys with digits
# or spaces are data, and their number may grow with every step.
_MOST_FIELDS = 32
_FIELD_NAME = re.compile(r"[A-Za-z_/-]+")

# Skipping an element counts a reference to it, and so copies its page if a loader's workers share
# that. So the sample of a longer dict or set is its start.
_MOST_SKIPPED = 50_000

ANY_ELEMENT: Label = (KEY, ...)
_AS_KEY: Label = (HIDDEN, "key")


class Bound(NamedTuple):
    """How full a container is that cannot grow past a limit."""

    length: int
    limit: int


class Elements(NamedTuple):
    """What a container holds. `base` is its built-in class, whose methods are safe to call."""

    container: Any
    base: Any
    # The label of all elements, if their places mean nothing to the user.
    label: Label | None = None

    def length(self) -> int:
        """The number of elements."""
        return int(self.base.__len__(self.container))

    def every(self, stride: int) -> list[Reference]:
        """The first element, and then one in every `stride`."""
        if self.base is dict:
            return self._entries(stride)
        if self.base in (list, tuple):
            values = self.base.__getitem__(self.container, slice(None, None, stride))
        else:
            values = self._sample(self.base.__iter__(self.container), stride)
        if self.label is not None:
            return [(self.label, value) for value in values]
        return [((INDEX, place * stride), value) for place, value in enumerate(values)]

    def _sample(self, elements: Iterable[Any], stride: int) -> list[Any]:
        # `list` takes them in one go, so another thread cannot change the container meanwhile.
        if self.length() > _MOST_SKIPPED and self.base is not collections.deque:
            return list(itertools.islice(elements, math.ceil(self.length() / stride)))
        return list(itertools.islice(elements, 0, None, stride))

    def _entries(self, stride: int) -> list[Reference]:
        entries = self._sample(dict.items(self.container), stride)
        is_record = self.length() <= _MOST_FIELDS
        references: list[Reference] = []
        for key, value in entries:
            if is_record and type(key) is str and _FIELD_NAME.fullmatch(key):
                references.append(((ENTRY, key), value))
                continue
            references.append(((KEY, key), value))
            references.append((WITHIN if type(key) is str else _AS_KEY, key))
        return references


def bound_of_deque(queue: collections.deque[Any]) -> Bound | None:
    """A deque's bound, if it has a `maxlen`."""
    limit = vars(collections.deque)["maxlen"].__get__(queue)
    return None if limit is None else Bound(collections.deque.__len__(queue), limit)
