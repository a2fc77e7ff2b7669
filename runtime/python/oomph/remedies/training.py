"""Finds the statements of a training step in the user's own loop."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import NamedTuple

from oomph.remedies import text
from oomph.remedies.text import Line, Nesting, Path, Span
from oomph.source import trees
from oomph.source.stores import ATOMS

CLIPPING = {"clip_grad_norm_", "clip_grad_value_"}
# These follow an optimizer's step as parts of the update: a scaler's, a scheduler's and its own.
AFTER_STEP = {"update", "step", "zero_grad"}


@dataclass
class Loss:
    """What a statement runs backward from."""

    expression: Span
    # It is `loss` in `loss.backward()`, and not in `scaler.scale(loss)` or `fabric.backward(loss)`.
    is_receiver: bool
    is_name: bool
    needs_parentheses: bool


@dataclass
class Backward:
    """A statement that runs backward, and the statements before it that compute the loss."""

    statement: Span
    loss: Loss | None
    forward: Span | None


@dataclass
class Update:
    """A statement such as `optimizer.step()`, and one before it that clips the gradients."""

    statement: Span
    optimizer: Span
    clipping: Span | None


@dataclass
class Accumulation:
    """The statements that have to wait until several batches have been through backward."""

    update: Span
    # A `zero_grad()` before backward, which has to move behind the update.
    early_clearing: Span | None


class _Pair(NamedTuple):
    """Two statements of one block. `depth` counts the calls and then the blocks around it."""

    filename: str
    earlier: Nesting
    later: Nesting
    depth: tuple[int, int]


def describe_backward(path: Path, calls: list[Path]) -> Backward | None:
    """`None` where a library runs backward."""
    pairs = [pair for call in calls if (pair := _in_one_block(call, path))]
    if not pairs:
        return None
    # A call from further out, such as a first evaluation, is no part of the step.
    filename, forward, backward, _ = max(pairs, key=lambda pair: pair.depth)
    loss = _loss_of(filename, backward.statement)
    before = forward.block[forward.position : backward.position]
    if not before and (loss is None or loss.is_name):
        return None
    statements = text.span(filename, before[0], before[-1]) if before else None
    return Backward(text.span(filename, backward.statement), loss, statements)


def describe_update(path: Path) -> Update | None:
    """`None` unless the user's line is a plain `optimizer.step()`."""
    around = text.statements_around(path[-1]) if path else []
    call = _method_call(around[-1].statement, {"step"}) if around else None
    if call is None or call.args or call.keywords:
        return None
    assert isinstance(call.func, ast.Attribute)
    filename, step = path[-1].filename, around[-1]
    clipping = [each for each in step.block[: step.position] if _calls(each, CLIPPING)]
    return Update(
        statement=text.span(filename, step.statement),
        optimizer=text.span(filename, call.func.value),
        clipping=text.span(filename, clipping[0]) if clipping else None,
    )


def describe_accumulation(backward_path: Path, update_path: Path) -> Accumulation | None:
    """`None` unless one block runs backward and then always updates."""
    if (pair := _in_one_block(backward_path, update_path)) is None:
        return None
    filename, backward, update, _ = pair
    block = backward.block
    if backward.position >= update.position or not _method_call(update.statement, {"step"}):
        return None
    first = last = update.position
    while first - 1 > backward.position and _calls(block[first - 1], {*CLIPPING, "unscale_"}):
        first -= 1
    while last + 1 < len(block) and _method_call(block[last + 1], AFTER_STEP):
        last += 1
    early = [each for each in block[: backward.position] if _method_call(each, {"zero_grad"})]
    if not early and not any(_calls(each, {"zero_grad"}) for each in block[first : last + 1]):
        return None
    clearing = text.span(filename, early[-1]) if early else None
    return Accumulation(text.span(filename, block[first], block[last]), clearing)


def _in_one_block(earlier: Path, later: Path) -> _Pair | None:
    """The statements that lead to each of two places, in the innermost block that has both."""
    shared: tuple[Line, Line] | None = None
    for one, other in zip(earlier, later):
        if one.function != other.function:
            break
        shared = (one, other)
        if one != other:
            break
    if shared is None:
        return None
    pairs = zip(text.statements_around(shared[0]), text.statements_around(shared[1]))
    together = [(one, other) for one, other in pairs if one.block is other.block]
    if not together:
        return None
    depth = (later.index(shared[1]), len(together))
    return _Pair(shared[0].filename, *together[-1], depth)


def _method_call(statement: ast.stmt, names: set[str]) -> ast.Call | None:
    """The call, if the statement is nothing but that of such a method."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
        return call if call.func.attr in names else None
    return None


def _calls(statement: ast.stmt, names: set[str]) -> bool:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(trees.called_name(call) in names for call in calls)


def _loss_of(filename: str, statement: ast.stmt) -> Loss | None:
    call = _method_call(statement, {"backward", "manual_backward"})
    if call is None:
        return None
    assert isinstance(call.func, ast.Attribute)
    receiver = call.func.value
    if call.args:
        loss = call.args[0]
    elif isinstance(receiver, ast.Call) and trees.called_name(receiver) == "scale":
        loss = receiver.args[0]
    else:
        loss = receiver
    return Loss(
        expression=text.span(filename, loss),
        is_receiver=loss is receiver,
        is_name=isinstance(loss, ast.Name),
        needs_parentheses=not isinstance(loss, ATOMS),
    )
