"""Notes the lines that call a model, run backward and update, and which calls backward uses."""

from __future__ import annotations

import sys
from typing import Any

import torch

from oomph import activity
from oomph.kernels import Call
from oomph.remedies import text
from oomph.remedies.text import Line, Path


class Passes(activity.Listener):
    """All of these are in the order in which they first ran."""

    def __init__(self) -> None:
        self.calls: dict[Path, None] = {}
        self.updates: dict[Path, None] = {}
        # For each backward pass, the calls that recorded a graph since the pass before it.
        self.backward_passes: dict[Path, list[Path]] = {}
        # The sequence numbers of the autograd nodes of each call, until backward runs one.
        self._unused_nodes: dict[Path, list[range]] = {}
        self._first_node = 0
        self._differentiated: set[Path] = set()
        self._pending: dict[Path, None] = {}

    def model_starts(self, module: Any) -> None:
        self._first_node = torch.autograd._get_sequence_nr()

    def model_ends(self, module: Any, output: object) -> None:
        path = text.path_to(sys._getframe())
        self.calls[path] = None
        nodes = range(self._first_node, torch.autograd._get_sequence_nr())
        if nodes and torch.is_grad_enabled():
            self._pending[path] = None
            if path not in self._differentiated:
                self._unused_nodes.setdefault(path, []).append(nodes)

    def before(self, call: Call) -> None:
        """Sees each node that backward runs. A hook can have taken a result from within a model."""
        node = torch._C._current_autograd_node() if self._unused_nodes else None
        if node is None:
            return
        for path, calls in list(self._unused_nodes.items()):
            if any(node._sequence_nr() in nodes for nodes in calls):
                self._differentiated.add(path)
                del self._unused_nodes[path]

    def after(self, call: Call, result: object) -> None:
        """The result shows nothing more."""

    def failed(self, call: Call, error: BaseException) -> None:
        """Neither does an error."""

    def backward_ends(self) -> None:
        self.backward_passes.setdefault(text.path_to(sys._getframe()), list(self._pending))
        self._pending.clear()

    def step_ends(self, optimizer: Any) -> None:
        self.updates[text.path_to(sys._getframe())] = None

    def idle_lines(self) -> list[Line]:
        """The lines whose graphs no backward pass goes through.

        Where a function also serves training, it is the line that calls that function.
        """
        needed = {line for path in (*self._differentiated, *self.backward_passes) for line in path}
        idle = []
        for path in self._unused_nodes:
            idle += [line for line in path if line not in needed][-1:]
        return list(dict.fromkeys(idle))
