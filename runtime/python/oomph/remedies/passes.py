"""Notes the lines that call a model, run backward and update, and which calls backward uses."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from oomph import activity
from oomph.remedies import text
from oomph.remedies.text import Line, Path


class Passes(activity.Listener):
    """All of these are in the order in which they first ran."""

    def __init__(self) -> None:
        self.calls: dict[Path, None] = {}
        self.updates: dict[Path, None] = {}
        # For each backward pass, the calls that recorded a graph since the pass before it.
        self.backward_passes: dict[Path, list[Path]] = {}
        self._with_graph: dict[Path, None] = {}
        self._differentiated: set[Path] = set()
        self._pending: dict[Path, None] = {}

    def model_ends(self, module: Any, output: object) -> None:
        path = text.path_to(sys._getframe())
        self.calls[path] = None
        results = [leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)]
        nodes = [result.grad_fn for result in results if result.grad_fn is not None]
        # Without a result to follow, the graph has to be taken as needed.
        if not results:
            self._differentiated.add(path)
        if torch.is_grad_enabled() and (nodes or not results):
            self._with_graph[path] = self._pending[path] = None
        if path not in self._differentiated:
            for node in nodes:
                node.register_prehook(functools.partial(self._note_use, path))

    def _note_use(self, path: Path, _gradients: object) -> None:
        self._differentiated.add(path)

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
        for path in self._with_graph:
            idle += [line for line in path if line not in needed][-1:]
        return list(dict.fromkeys(idle))
