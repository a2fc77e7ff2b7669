"""Copies the references that lead from a program's variables to its memory.

A walk can run at any moment of the program and changes nothing. It allocates nothing on a card,
runs none of the program's code, collects no garbage, and keeps nothing alive afterwards.

`roots` names the variables, and a `walker` follows them into a `graph`, with the `readers` for each
class. If that leaves `strays`, a `search` finds the ways to them. The `explorer` decides when that
is worth its time, and `export` makes the graph compact.
"""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from typing import Any

from oomph import activity
from oomph.holders import collector, export, retained, stack, tensors
from oomph.holders.explorer import Explorer
from oomph.holders.graph import Graph
from oomph.holders.roots import Roots

_explorer = Explorer()
# A trial that is asked only for its peak switches this off, and its walks find nothing.
are_wanted = True


def install() -> None:
    """Starts to note which graphs are retained."""
    activity.listeners.append(retained.BackwardListener())


def walk(
    frames: Iterable[FrameType], site_of_node: export.SiteOfNode, search_everywhere: bool
) -> dict[str, Any]:
    """The program's variables and all that they hold, as JSON data.

    `frames` are the running frames, innermost first. Libraries' globals, other threads and garbage
    are searched if notable memory stays unexplained. `search_everywhere` does so at any cost, and
    also notices what a library's global shares with a variable.
    """
    with collector.paused(), tensors.unobserved():
        graph = _explorer.copy(Roots(list(frames)), search_everywhere) if are_wanted else Graph()
        stack.make_room_for(len(graph.operations))
        return export.export(graph, site_of_node)
