"""Makes a walk, and adds a search where the walk leaves memory unexplained."""

from __future__ import annotations

import gc
from typing import Any, NamedTuple

from oomph.holders import strays, tensors
from oomph.holders.graph import Graph
from oomph.holders.roots import Roots
from oomph.holders.search import Search
from oomph.holders.walker import Walker

# The searches that nobody asked for may meet so many objects in all, which takes some seconds.
_SEARCH_BUDGET = 6_000_000


class _Lead(NamedTuple):
    """What is remembered of a find. An id may pass to another object, so the class must fit too."""

    name: str
    class_id: int


class Explorer:
    """Remembers what searches have found, by id only, so that later walks need none."""

    def __init__(self) -> None:
        self._leads: dict[int, _Lead] = {}
        self._wanted: set[int] = set()
        self._effort = 0
        # So many unexplained bytes were in no tensor, as cuBLAS's workspaces are.
        self._bytes_in_no_tensor = 0

    def copy(self, program: Roots, search_everywhere: bool) -> Graph:
        """The program's objects and references."""
        if search_everywhere:
            self._leads.clear()
        walker = self._walk_variables(program)
        is_explained = strays.unexplained_bytes(walker) in (0, self._bytes_in_no_tensor)
        if is_explained and not search_everywhere:
            return walker.graph

        everything = gc.get_objects()
        self._follow_leads(walker, everything)
        stray_ids = strays.find(walker, everything)
        if not stray_ids:
            self._bytes_in_no_tensor = strays.unexplained_bytes(walker)
        if search_everywhere or self._is_worth_a_search(walker, everything, stray_ids):
            search = Search(walker, program, stray_ids, is_exhaustive=search_everywhere)
            search.run(everything)
            self._effort += search.effort()
            if search.wanted:
                walker = self._walk_after(search, program, everything)
            if search_everywhere:
                walker.pin(search.pinned - program.freed_with_their_copies())

        walker.close()
        for tensor in strays.among(everything, stray_ids):
            if id(tensor) not in walker.number_of and strays.holds_more(walker, tensor):
                walker.add_survivor(tensor)
        return walker.graph

    def _walk_variables(self, program: Roots) -> Walker:
        walker = Walker(barred=program.ids(), wanted=self._wanted)
        program.add_users_variables(walker)
        walker.close()
        program.add_library_locals(walker)
        walker.close()
        program.add_temporaries(walker)
        return walker

    def _is_worth_a_search(
        self, walker: Walker, everything: list[Any], stray_ids: set[int]
    ) -> bool:
        if not stray_ids or self._effort >= _SEARCH_BUDGET:
            return False
        # However small a tensor is, it may be in a container of the user's that was only sampled.
        return bool(walker.unread()) or strays.are_notable(strays.among(everything, stray_ids))

    def _walk_after(self, search: Search, program: Roots, everything: list[Any]) -> Walker:
        """Walks again, now along the ways that a search has found."""
        self._wanted |= search.wanted
        for find in search.finds:
            self._leads[id(find.value)] = _Lead(find.name, id(type(find.value)))
        walker = self._walk_variables(program)
        # What the program has frozen is not among the collector's objects.
        self._follow_leads(walker, everything + [find.value for find in search.finds])
        for find in search.finds:
            # A tensor's id soon passes to another tensor.
            if issubclass(type(find.value), tensors.TENSOR):
                self._leads.pop(id(find.value), None)
        return walker

    def _follow_leads(self, walker: Walker, everything: list[Any]) -> None:
        """Adds a variable for each name. All garbage of one class has the same name."""
        values_of: dict[str, list[Any]] = {}
        for value in strays.among(everything, self._leads):
            lead = self._leads[id(value)]
            if lead.class_id == id(type(value)):
                values_of.setdefault(lead.name, []).append(value)
        walker.close()
        for name, values in values_of.items():
            walker.add_variable(name, values)
