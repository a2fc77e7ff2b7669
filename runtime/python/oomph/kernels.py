"""The one wrapper around PyTorch's CUDA kernels, for observers and for the policy of values.

The real kernel still makes every allocation. This runs for each operation, so it is kept lean.
"""

from __future__ import annotations

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch

from oomph import dispatcher, signals

# Other namespaces have collectives and compiled code, whose arguments Python cannot always carry.
WRAPPED_NAMESPACES = ("aten::", "torchvision::")
# These compute nothing: they make, resize or ask about tensors.
NOT_KERNELS = (
    "aten::_assert_async",
    "aten::_cudnn_init_dropout_state",
    "aten::_cudnn_rnn_flatten_weight",
    "aten::_efficientzerotensor",
    "aten::_fused_sdp_choice",
    "aten::_use_",
    "aten::empty",
    "aten::is_set_to",
    "aten::record_stream",
    "aten::resize_",
    "aten::set_",
)
# `2 ** x` calls this with its base as a number on the card, which PyTorch cannot hand to Python.
# The kernel that calls it is wrapped.
TAKES_NUMBER_ON_CARD = "aten::pow.Tensor_Tensor_out"
# One implementation serves all devices, so it is not listed among CUDA's.
COPY = "aten::copy_"


class Call:
    """One call of a kernel. Keeping it would keep its tensors alive."""

    __slots__ = ("operator", "name", "args", "kwargs", "inputs", "outer", "run")

    def __init__(
        self,
        operator: torch._ops.OpOverload,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        outer: Call | None,
        run: Callable[..., Any],
    ) -> None:
        self.operator = operator
        # Without the namespace and the overload, such as `addmm`.
        self.name = name
        # Arguments at the end are left out where they have their defaults.
        self.args = args
        self.kwargs = kwargs
        self.inputs = cuda_tensors((*args, *kwargs.values()) if kwargs else args)
        # The call whose kernel made this one.
        self.outer = outer
        # It takes the arguments and gives the result. Only the policy may replace it.
        self.run = run

    def argument(self, name: str) -> Any:
        """The argument with this name in the operator's schema, or None if there is no such."""
        for place, declared in enumerate(self.operator._schema.arguments):
            if declared.name == name:
                if place < len(self.args):
                    return self.args[place]
                return self.kwargs.get(name, declared.default_value)
        return None


class Observer(Protocol):
    """Is told of each outermost kernel, on the thread that runs it."""

    def before(self, call: Call) -> None:
        """The kernel is about to run."""

    def after(self, call: Call, result: Any) -> None:
        """The kernel has returned."""

    def failed(self, call: Call, error: BaseException) -> None:
        """The kernel has raised an error, which goes on to the program."""


class Policy(Protocol):
    """Decides what every kernel computes, also one that another kernel calls."""

    def before(self, call: Call) -> Any:
        """The kernel is about to run. What this returns is handed to `after`."""

    def after(self, call: Call, prepared: Any, result: Any) -> Any:
        """The kernel has returned. The program gets what this returns."""


class _Running(threading.local):
    """The innermost call that a thread is in."""

    call: Call | None = None


observers: list[Observer] = []
policy: Policy | None = None
# The errors of observers and of the policy, which the program never sees: one traceback for each
# line that raised any.
faults: dict[str, str] = {}

_running = _Running()
_seen_operators: set[str] = {TAKES_NUMBER_ON_CARD}
_modules_at_last_look = 0


def install() -> None:
    """Wraps the kernels that are not wrapped yet. It runs again whenever imports may add some."""
    global _modules_at_last_look
    _modules_at_last_look = len(sys.modules)
    for full_name in [COPY, *torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")]:
        if full_name in _seen_operators:
            continue
        _seen_operators.add(full_name)
        if full_name.startswith(WRAPPED_NAMESPACES) and not full_name.startswith(NOT_KERNELS):
            operator = dispatcher.find_operator(full_name)
            if not operator.is_view:
                wrap = functools.partial(_wrapped, operator)
                dispatcher.intercept(operator, torch._C.DispatchKey.CUDA, wrap)


def cuda_tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    """The tensors on a card among some arguments or results, and in the lists among them."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_cuda:
                found.append(value)
        elif type(value) in (list, tuple) and value and type(value[0]) is not int:
            found += cuda_tensors(value)
    return found


def guarded(function: Callable[..., Any], *args: Any, otherwise: Any = None) -> Any:
    """Calls a function of ours, whose error must not become the program's."""
    try:
        return function(*args)
    except Exception as error:
        if signals.is_from_handler(error):
            raise
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        place = f"{frame.f_code.co_filename}:{line}"
        del frame, _
        if place not in faults:
            faults[place] = traceback.format_exc()
        return otherwise


def _wrapped(operator: torch._ops.OpOverload, kernel: dispatcher.Kernel) -> dispatcher.Kernel:
    name = operator._schema.name.partition("::")[2]

    def wrapper(keys: torch._C.DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        outer = _running.call
        # Without this, each look at a tensor of a subclass would run the program's code.
        with torch._C.DisableTorchFunction():
            call = Call(operator, name, args, kwargs, outer, functools.partial(kernel, keys))
            _running.call = call
            try:
                return _run_observed(call) if outer is None else _run(call)
            finally:
                _running.call = outer
                # The traceback of an error holds these frames, which must not hold tensors.
                del args, kwargs, call.args, call.kwargs, call.inputs, call.run

    return wrapper


def _run_observed(call: Call) -> Any:
    if len(sys.modules) != _modules_at_last_look:
        guarded(install)
    for observer in observers:
        guarded(observer.before, call)
    try:
        result = _run(call)
    except BaseException as error:
        for observer in observers:
            guarded(observer.failed, call, error)
        raise
    for observer in observers:
        guarded(observer.after, call, result)
    return result


def _run(call: Call) -> Any:
    if policy is None:
        return call.run(*call.args, **call.kwargs)
    prepared = guarded(policy.before, call)
    result = call.run(*call.args, **call.kwargs)
    return guarded(policy.after, call, prepared, result, otherwise=result)
