"""Finds the repeated blocks of the model that trains, and a place to put checkpoints on them."""

from __future__ import annotations

import ast
import inspect
import math
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import nn

from oomph import activity, sites
from oomph.holders import frames
from oomph.remedies import text
from oomph.remedies.text import Line, Span
from oomph.source import trees

CONTAINERS = (nn.Sequential, nn.ModuleList)
# A shorter stack of plain layers has no two runs that are worth a checkpoint.
FEWEST_PLAIN_LAYERS = 4
# The newer name comes first.
SWITCHES = ("activation_checkpointing_enable", "gradient_checkpointing_enable")


@dataclass
class Handle:
    """An expression for the model, and a statement beside which it can be used."""

    expression: str
    statement: Span
    is_after: bool


@dataclass
class Model:
    """The largest model that trains. Paths lead from it, and `*` stands for all children."""

    handle: Handle | None
    blocks: list[str]
    # Where there are no blocks, the length of the runs into which `blocks` are to be cut.
    every: int
    # The method with which a model of transformers checkpoints itself.
    own_switch: str | None
    # Whether one of its modules has a `forward` of its own, in place of its class's.
    has_patched_forward: bool
    is_in_training_mode: bool
    has_batch_statistics: bool


class Blocks(activity.Listener):
    """Looks at each model that is called with a graph."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self._most_weights = 0
        self._seen: set[int] = set()

    def model_starts(self, module: Any) -> None:
        if id(module) in self._seen or not torch.is_grad_enabled():
            return
        self._seen.add(id(module))
        weights = sum(weight.numel() for weight in module.parameters())
        trains = any(weight.requires_grad for weight in module.parameters())
        if trains and weights > self._most_weights:
            self._most_weights = weights
            self.model = _describe(module, sys._getframe(1))


def _describe(model: Any, frame: FrameType) -> Model:
    blocks, every = list(_repeated_blocks(model)), 1
    if not blocks:
        blocks, every = _plain_layers(model)
    norms = (part for part in model.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm))
    return Model(
        handle=_variable_for(model, frame) or _end_of_constructor(model),
        blocks=blocks,
        every=every,
        own_switch=_own_switch(model),
        has_patched_forward=any(
            "forward" in vars(part) or isinstance(part, torch.jit.ScriptModule)
            for part in model.modules()
            if part is not model
        ),
        is_in_training_mode=model.training,
        has_batch_statistics=any(norm.training for norm in norms),
    )


def _own_switch(model: Any) -> str | None:
    if not getattr(model, "supports_gradient_checkpointing", False):
        return None
    return next((name for name in SWITCHES if hasattr(model, name)), None)


def _repeated_blocks(model: Any) -> Iterator[str]:
    """The outermost modules in lists that have layers of their own, and whose class recurs."""
    counts = Counter(type(part) for part in model.modules() if part is not model)

    def is_block(module: Any) -> bool:
        has_layers = next(module.children(), None) is not None
        has_weights = next(module.parameters(), None) is not None
        is_stage = isinstance(module, CONTAINERS) and any(map(is_block, module.children()))
        is_callable = not isinstance(module, nn.ModuleList)
        is_whole = has_layers and has_weights and is_callable and not is_stage
        return is_whole and counts[type(module)] > 1

    def search(parent: Any, path: str) -> Iterator[str]:
        children = list(parent.named_children())
        is_list = isinstance(parent, CONTAINERS)
        if is_list and children and all(is_block(child) for _, child in children):
            yield f"{path}*"
            return
        for name, child in children:
            if is_list and is_block(child):
                yield f"{path}{name}"
            else:
                yield from search(child, f"{path}{name}.")

    return search(model, "")


def _plain_layers(model: Any) -> tuple[list[str], int]:
    """The longest `Sequential`, in runs of about the root of its length, which keeps least."""
    stacks = [(name, part) for name, part in model.named_modules() if type(part) is nn.Sequential]
    name, layers = max(stacks, key=lambda stack: len(stack[1]), default=("", []))
    if len(layers) < FEWEST_PLAIN_LAYERS:
        return [], 1
    # A checkpoint keeps its input, so no run may start by changing that.
    lengths = [
        every
        for every in range(2, len(layers))
        if not any(getattr(layer, "inplace", False) for layer in list(layers)[::every])
    ]
    if not lengths:
        return [], 1
    # A run that starts at a layer with weights keeps nothing that the layer would not.
    starts_at_weights = [
        every
        for every in lengths
        if every <= len(layers) / 2
        and all(next(layer.parameters(), None) is not None for layer in list(layers)[::every])
    ]
    every = min(starts_at_weights or lengths, key=lambda each: abs(each - math.sqrt(len(layers))))
    return [f"{name}.*" if name else "*"], every


def _variable_for(model: Any, innermost: FrameType) -> Handle | None:
    """The outermost of the user's variables that has the model, and where its loop begins."""
    users = [each for each in sites.outwards(innermost) if sites.is_users(each.f_code.co_filename)]
    for frame in reversed(users):
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        variables = frames.variables_of(frame) if is_function else frame.f_globals
        line = Line(frame.f_code.co_filename, frame.f_lineno, 0)
        for variable, expression in _expressions_for(model, variables):
            if statement := _statement_after_binding(line, variable):
                return Handle(expression, statement, is_after=False)
    return None


def _expressions_for(model: Any, variables: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each variable that is the model, and then each module that has it as a part."""
    yield from ((name, name) for name, value in list(variables.items()) if value is model)
    for name, value in list(variables.items()):
        # `self` belongs to a step, which runs again and again.
        if issubclass(type(value), nn.Module) and name != "self":
            parts = value.named_children()
            yield from ((name, f"{name}.{key}") for key, part in parts if part is model)


def _statement_after_binding(line: Line, variable: str) -> Span | None:
    """The outermost statement around a line, in its function, in which a variable stays as is."""
    around = [nesting.statement for nesting in text.statements_around(line)]
    while any(isinstance(statement, trees.DEFINITIONS) for statement in around):
        del around[0]
    for statement in around:
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        if not any(name.id == variable and isinstance(name.ctx, ast.Store) for name in names):
            return text.span(line.filename, statement)
    return None


def _end_of_constructor(model: Any) -> Handle | None:
    """The last statement of the user's `__init__` that makes the model or its parent."""
    owners = [(model, "self")]
    for frame in sites.outwards(sys._getframe(1)):
        if sites.is_users(frame.f_code.co_filename):
            parent = frames.variables_of(frame).get("self")
            parts = parent.named_children() if isinstance(parent, nn.Module) else ()
            owners += [(parent, f"self.{name}") for name, part in parts if part is model]
    for owner, expression in owners:
        code = getattr(inspect.unwrap(type(owner).__init__), "__code__", None)
        if code is None or not sites.is_users(code.co_filename):
            continue
        around = text.statements_around(Line(code.co_filename, code.co_firstlineno, 0))
        if around and isinstance(constructor := around[-1].statement, ast.FunctionDef):
            last = text.span(code.co_filename, constructor.body[-1])
            return Handle(expression, last, is_after=True)
    return None
