"""Knows what the program is running: which module, a backward pass, or an optimizer's step.

It wraps the three functions that all of these go through. PyTorch's own global hooks would not do:
they miss errors, and `torch.compile` takes another path once one is registered.
"""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from oomph import kernels, layers, uncompiled


class Phase(str, enum.Enum):
    """The part of a training step. Anything outside the other two counts as forward."""

    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"


class Listener:
    """Is told of outermost calls. `is_idle` does not count the call that it is being told of."""

    def model_starts(self, module: Any) -> None:
        """A module is called, outside any other module and outside backward."""

    def model_ends(self, module: Any, output: object) -> None:
        """That call is over. `output` is None after an error."""

    def graph_is_used(self, roots: tuple[Any, ...], is_retained: bool) -> None:
        """Backward is about to start from these tensors or edges, and may keep their graph."""

    def backward_starts(self) -> None:
        """`backward` or `autograd.grad` is called."""

    def backward_ends(self) -> None:
        """That call has succeeded."""

    def step_starts(self, optimizer: Any) -> None:
        """An optimizer's `step` is called. Its closure may yet run a model and backward."""

    def step_ends(self, optimizer: Any) -> None:
        """That call has succeeded."""

    def call_fails(self, phase: Phase) -> None:
        """An error leaves a model, backward or a step. A model's end is told after this."""


listeners: list[Listener] = []


class _Thread(threading.local):
    """What one thread is running."""

    module: str | None = None
    # None on a thread that is in no call of ours, which autograd's own threads never are.
    phase: Phase | None = None

    def __init__(self) -> None:
        self.names: layers.Names = {}


_thread = _Thread()
# The phases of the outermost calls that are running. Autograd and `DataParallel` do their work on
# other threads, so this is for all threads together.
_running: set[Phase] = set()


def install(names_modules: bool = True) -> None:
    """Starts to follow the program. Optimizers that exist already are not seen.

    Unless it `names_modules`, the calls inside a model cost next to nothing.
    """
    call_module = torch.nn.Module.__call__
    if names_modules:
        layers.install()
        torch.nn.Module.__call__ = _watched(call_module, _ModuleCall)
    else:
        torch.nn.Module.__call__ = _watched_from_outside(call_module)
    autograd = torch.autograd
    autograd._engine_run_backward = _watched(autograd._engine_run_backward, _BackwardCall)

    # PyTorch passes the `step` of every subclass through this.
    add_hooks = torch.optim.Optimizer.profile_hook_step
    torch.optim.Optimizer.profile_hook_step = staticmethod(
        lambda step: _watched(add_hooks(step), _StepCall)
    )


def is_idle() -> bool:
    """Whether no model, no backward pass and no optimizer's step is running."""
    return not _running


def phase() -> Phase:
    """The part of a step that this thread is in."""
    if _thread.phase is not None:
        return _thread.phase
    return Phase.FORWARD if torch._C._current_graph_task_id() < 0 else Phase.BACKWARD


def module() -> str | None:
    """The name of the innermost module that this thread is running."""
    return _thread.module


class _Call:
    """A call that is being watched. It lives only as long as the call does."""

    # The phase that an outermost call of this kind stands for.
    kind: Phase

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs
        self.is_outermost = self.kind not in _running
        self._outer_phase = _thread.phase

    def start(self) -> None:
        """Is called before the program's own function."""
        if self.is_outermost:
            _tell_all(self.tell_start)
            _running.add(self.kind)
        self.enter()

    def end(self, result: object) -> None:
        """Is called once that has returned."""
        self.leave()
        if self.is_outermost:
            _running.discard(self.kind)
            _tell_all(self.tell_end, result)

    def fail(self) -> None:
        """Is called instead if it has raised an error."""
        self.leave()
        if self.is_outermost:
            _running.discard(self.kind)
            _tell_all(lambda listener: listener.call_fails(self.kind))

    def enter(self) -> None:
        _thread.phase = self.kind

    def leave(self) -> None:
        _thread.phase = self._outer_phase

    def tell_start(self, listener: Listener) -> None:
        """Tells a listener that an outermost call starts."""

    def tell_end(self, listener: Listener, result: object) -> None:
        """Tells a listener that it has ended."""


class _ModuleCall(_Call):
    kind = Phase.FORWARD

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(args, kwargs)
        self._outer_module = _thread.module
        self._outer_names = _thread.names
        # A checkpoint runs modules again during backward.
        self.is_outermost = self.is_outermost and Phase.BACKWARD not in _running

    def enter(self) -> None:
        called = self.args[0]
        if self._outer_module is None:
            _thread.names = kernels.guarded(layers.names_around, called, otherwise={})
        elif id(called) not in _thread.names:
            _thread.names = kernels.guarded(layers.names_of_stranger, called) or _thread.names
        _thread.module = _thread.names.get(id(called), self._outer_module)

    def leave(self) -> None:
        _thread.module = self._outer_module
        _thread.names = self._outer_names

    def fail(self) -> None:
        super().fail()
        if self.is_outermost:
            _tell_all(self.tell_end, None)

    def tell_start(self, listener: Listener) -> None:
        listener.model_starts(self.args[0])

    def tell_end(self, listener: Listener, result: object) -> None:
        listener.model_ends(self.args[0], result)


class _ModelCall(_ModuleCall):
    """The call of a module whose parts are not followed."""

    def enter(self) -> None:
        _thread.module = ""


class _BackwardCall(_Call):
    kind = Phase.BACKWARD

    def tell_start(self, listener: Listener) -> None:
        roots, _, is_retained, *_ = self.args
        listener.graph_is_used(tuple(roots), bool(is_retained))
        listener.backward_starts()

    def tell_end(self, listener: Listener, result: object) -> None:
        listener.backward_ends()


class _StepCall(_Call):
    kind = Phase.OPTIMIZER

    def enter(self) -> None:
        super().enter()
        if callable(self.kwargs.get("closure")):
            self.kwargs["closure"] = _watched(self.kwargs["closure"], _ClosureCall)
        elif len(self.args) == 2 and callable(self.args[1]):
            self.args = (self.args[0], _watched(self.args[1], _ClosureCall))

    def tell_start(self, listener: Listener) -> None:
        listener.step_starts(self.args[0])

    def tell_end(self, listener: Listener, result: object) -> None:
        listener.step_ends(self.args[0])


class _ClosureCall(_Call):
    """An optimizer calls back into the training step, which is none of its own work."""

    kind = Phase.FORWARD

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(args, kwargs)
        self.is_outermost = False


def _tell_all(tell: Callable[..., None], *args: object) -> None:
    for listener in listeners:
        kernels.guarded(tell, listener, *args)


def _start(kind: type[_Call], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
    # The compiler and the exporter rehearse calls with fake tensors.
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
        return None
    call = kind(args, kwargs)
    call.start()
    return call


def _watched_from_outside(call_module: Callable[..., Any]) -> Callable[..., Any]:
    call_model = _watched(call_module, _ModelCall)
    is_compiling = torch.compiler.is_dynamo_compiling

    @functools.wraps(call_module)
    @uncompiled.passed_over
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or _thread.module is not None:
            return call_module(*args, **kwargs)
        return call_model(*args, **kwargs)

    return call


def _watched(original: Callable[..., Any], kind: type[_Call]) -> Callable[..., Any]:
    @functools.wraps(original)
    @uncompiled.passed_over
    def watched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return original(*args, **kwargs)
        call = uncompiled.run(_start, kind, args, kwargs)
        if call is None:
            return original(*args, **kwargs)
        try:
            result = original(*call.args, **call.kwargs)
        except BaseException:
            uncompiled.run(call.fail)
            raise
        uncompiled.run(call.end, result)
        return result

    return watched
