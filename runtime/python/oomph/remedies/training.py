"""Finds the statements of a training step in the user's own loop."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from oomph.remedies import text
from oomph.remedies.text import Line, Nesting, Path, Span
from oomph.source import trees
from oomph.source.stores import ATOMS

CLIPPING = {"clip_grad_norm_", "clip_grad_value_"}
# These are parts of an update: a scheduler's step, the clearing, and an average of the weights.
AFTER_STEP = {"step", "zero_grad", "update_parameters"}
# Their `update` follows the weights, where that of a meter or a progress bar counts each batch.
NAME_OF_AN_AVERAGE = re.compile(r"(?:\w+_)?ema(?:_\w+)?", re.IGNORECASE)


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
    # Whether no other optimizer steps after it with the gradients of the same backward pass.
    is_last: bool


@dataclass
class Accumulation:
    """The statements that have to wait until several batches have been through backward."""

    update: Span
    # What has to move to the end of the update: its later parts, and an early `zero_grad()`.
    strays: list[Span]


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


def describe_update(
    path: Path, updates: Iterable[Path], backward_passes: Iterable[Path]
) -> Update | None:
    """`None` unless the user's line is a plain `optimizer.step()`."""
    around = text.statements_around(path[-1]) if path else []
    call = _method_call(around[-1].statement, {"step"}) if around else None
    if call is None or call.args or call.keywords:
        return None
    assert isinstance(call.func, ast.Attribute)
    filename, step = path[-1].filename, around[-1]

    def leads_to(paths: Iterable[Path], statement: ast.stmt) -> bool:
        lines = (line for each in paths for line in each if line.filename == filename)
        return any(trees.spans(statement, line.number) for line in lines)

    # The statements around it that see the same gradients.
    passes = [place for place, each in enumerate(step.block) if leads_to(backward_passes, each)]
    start = max((place + 1 for place in passes if place < step.position), default=0)
    end = min((place for place in passes if place > step.position), default=len(step.block))
    clipping = [each for each in step.block[start : step.position] if _calls(each, CLIPPING)]
    later_steps = (
        each for each in step.block[step.position + 1 : end] if _method_call(each, {"step"})
    )
    return Update(
        statement=text.span(filename, step.statement),
        optimizer=text.span(filename, call.func.value),
        clipping=text.span(filename, clipping[0]) if clipping else None,
        is_last=not any(leads_to(updates, each) for each in later_steps),
    )


def describe_accumulation(backward_path: Path, update_path: Path) -> Accumulation | None:
    """`None` unless one block runs backward and then always updates."""
    if (pair := _in_one_block(backward_path, update_path)) is None:
        return None
    filename, backward, update, _ = pair
    block = backward.block
    step = _method_call(update.statement, {"step"})
    if backward.position >= update.position or step is None:
        return None
    between = range(backward.position + 1, update.position)
    preparing = (place for place in between if _calls(block[place], {*CLIPPING, "unscale_"}))
    first, last = min(preparing, default=update.position), update.position
    while last + 1 < len(block) and _is_part_of_update(block[last + 1], step):
        last += 1

    early = [each for each in block[: backward.position] if _calls(each, {"zero_grad"})]
    late = [each for each in block[last + 1 :] if _is_part_of_update(each, step)]
    delayed = [*block[first : last + 1], *late, *early]
    clearings = [each for each in block if _calls(each, {"zero_grad"})]
    # A clearing that stayed behind would throw the gathered gradients away.
    if not clearings or not all(
        each in delayed and _is_part_of_update(each, step) for each in clearings
    ):
        return None
    strays = [text.span(filename, each) for each in (*late, *early)]
    return Accumulation(text.span(filename, block[first], block[last]), strays)


def _is_part_of_update(statement: ast.stmt, step: ast.Call) -> bool:
    """Whether a statement belongs with each `step` of the optimizer, and not with each batch."""
    if isinstance(statement, ast.If):
        # As in `if scheduler is not None:`. A test with a number in it may count batches.
        constants = (node for node in ast.walk(statement.test) if isinstance(node, ast.Constant))
        is_setting = not any(type(constant.value) is int for constant in constants)
        branches = (*statement.body, *statement.orelse)
        return is_setting and all(_is_part_of_update(each, step) for each in branches)
    if call := _method_call(statement, {"update"}):
        owner = _owner_of(call)
        return owner == _owner_of(step) or NAME_OF_AN_AVERAGE.fullmatch(owner) is not None
    return _method_call(statement, AFTER_STEP) is not None


def _owner_of(method_call: ast.Call) -> str:
    """The last name before the method, such as `scaler` in `self.scaler.step(optimizer)`."""
    assert isinstance(method_call.func, ast.Attribute)
    return trees.last_name(method_call.func.value)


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
