"""Fills each card's journal while the program runs."""

from __future__ import annotations

import collections
import functools
import linecache
import sys
from collections.abc import Callable
from typing import Any

import torch

from oomph import activity, clock, kernels, sites
from oomph.activity import Phase
from oomph.kernels import Call
from oomph.ledger import operations, tensors
from oomph.ledger.journal import (
    Boundary,
    Context,
    Failure,
    Frame,
    Interruption,
    Journal,
    Kernel,
    Role,
    Roles,
)
from oomph.ledger.nodes import NodeSites

# The journal shares so many recent contexts. A large model has a few thousand.
SHARED_CONTEXTS = 1 << 14

_shared_context = functools.lru_cache(SHARED_CONTEXTS)(Context)


class Observer(activity.Listener):
    """Is told of every kernel, and of what the program is running."""

    def __init__(self) -> None:
        self.journals: dict[int, Journal] = collections.defaultdict(Journal)
        self.node_sites = NodeSites()
        self._backward_context = Context(Phase.BACKWARD, None, Role.GRADIENT)

    def before(self, call: Call) -> None:
        """Reading the clock is slow, and once after each kernel is enough."""

    def after(self, call: Call, result: object) -> None:
        """Notes a kernel on each card that it touched."""
        results = kernels.cuda_tensors([result])
        is_recorded = _is_recorded(call)
        context = self._context(is_recorded)
        operation = _operation(call.name, context)
        node = self._node(context, is_recorded)
        broadcast = operations.broadcast_of(call)
        inputs = tensors.described(call.inputs)
        outputs = tensors.described(results)
        # Only a copy spans cards. No two cards share an address, so each can be given all tensors.
        touched = call.inputs if call.name == "copy_" else (call.inputs or results)[:1]
        for device in set(map(torch.Tensor.get_device, touched)):
            time = clock.now(device)
            kernel = Kernel(time, context, call.name, operation, inputs, outputs, broadcast, node)
            self.journals[device].entries.append(kernel)

    def failed(self, call: Call, error: BaseException) -> None:
        """Adds to a failed request what its kernel shows."""
        self.after(call, None)
        if not isinstance(error, torch.OutOfMemoryError):
            return
        context = self._context(_is_recorded(call))
        # A temporary is mostly a copy of an input.
        copies = [tensors.form_of(tensor.shape, tensor.dtype) for tensor in call.inputs]
        candidates = (*operations.results_of(call), *copies)
        for device, journal in list(self.journals.items()):
            journal.amend_failure(
                clock.now(device),
                candidates,
                context=context,
                operation=_operation(call.name, context),
                broadcast=operations.broadcast_of(call),
            )

    def request_fails(self, device: int) -> None:
        """Notes what is running when a request fails, which may be outside any kernel."""
        time = clock.now(device)
        context = self._context()
        stack = sites.outwards(sys._getframe())
        asker = next((at for at in stack if not sites.is_ours(at.f_code.co_filename)), None)
        code = linecache.getline(asker.f_code.co_filename, asker.f_lineno) if asker else ""
        operation = _operation(operations.maker_in(code), context)
        self.journals[device].note_failure(time, Failure(context, operation))

    def model_starts(self, module: Any) -> None:
        self._note_boundary(self._context())
        self._note_roles(tensors.of_model, module)

    def model_ends(self, module: Any, output: object) -> None:
        self._note_boundary(_shared_context(activity.phase(), None, Role.ACTIVATION))

    def backward_starts(self) -> None:
        self._note_boundary(self._context())
        stack = sites.outwards(sys._getframe())
        caller = tuple(Frame(at.f_code.co_filename, at.f_lineno, at.f_code.co_name) for at in stack)
        self._backward_context = self._backward_context._replace(caller=caller)

    def backward_ends(self) -> None:
        self._note_boundary(self._backward_context)

    def step_starts(self, optimizer: Any) -> None:
        self._note_boundary(self._context())

    def step_ends(self, optimizer: Any) -> None:
        self._note_boundary(_shared_context(Phase.OPTIMIZER, None, Role.OTHER))
        self._note_roles(tensors.of_optimizer, optimizer)

    def call_fails(self, phase: Phase) -> None:
        role = Role.ACTIVATION if phase is Phase.FORWARD else Role.OTHER
        is_backward = phase is Phase.BACKWARD
        self._note_boundary(self._backward_context if is_backward else Context(phase, None, role))
        self._note_interruption()

    def note_present(self) -> None:
        """Brings the journals up to date, for a snapshot."""
        self._note_boundary(self._context())
        self._note_roles(tensors.of_everything)
        if not activity.is_idle():
            self._note_interruption()

    def _context(self, is_recorded: bool = False) -> Context:
        phase = activity.phase()
        module = activity.module()
        if phase is Phase.BACKWARD:
            # A checkpoint computes its activations again, and only for that is the graph recorded.
            if module is None and not is_recorded:
                return self._backward_context
            return self._backward_context._replace(module=module, role=Role.ACTIVATION)
        is_of_a_model = phase is Phase.FORWARD and (module is not None or is_recorded)
        if not is_of_a_model:
            return _shared_context(phase, module, Role.OTHER)
        return _shared_context(phase, module, Role.ACTIVATION, (), not torch.is_grad_enabled())

    def _node(self, context: Context, is_recorded: bool) -> int | None:
        if context.phase is Phase.BACKWARD:
            running = torch._C._current_autograd_node()
            return None if running is None else int(running._sequence_nr())
        # Autograd makes an operation's node before it calls the kernel.
        next_number: int = torch.autograd._get_sequence_nr()
        self.node_sites.note_until(next_number)
        return next_number - 1 if is_recorded else None

    def _note_boundary(self, context: Context) -> None:
        for device in self._cards():
            self.journals[device].entries.append(Boundary(clock.now(device), context))

    def _note_interruption(self) -> None:
        for device in self._cards():
            self.journals[device].entries.append(Interruption(clock.now(device)))

    def _note_roles(self, find: Callable[..., tensors.ByRole], *owner: Any) -> None:
        with torch._C.DisableTorchFunction():
            owned = {
                role: tensors.described(map(tensors.local_part, kernels.cuda_tensors(found)))
                for role, found in find(*owner).items()
            }
        for device in self._cards():
            time = clock.now(device)
            self.journals[device].entries.extend(Roles(time, role, owned[role]) for role in owned)

    @staticmethod
    def _cards() -> range:
        return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)


def _is_recorded(call: Call) -> bool:
    """Whether autograd has made a node for a kernel."""
    return bool(torch.is_grad_enabled()) and any(tensor.requires_grad for tensor in call.inputs)


def _operation(kernel: str, context: Context) -> str:
    """A gradient is named after its node, such as `ReluBackward0`, and not after its kernel."""
    node = torch._C._current_autograd_node() if context.role is Role.GRADIENT else None
    if node is None:
        return operations.usual_name(kernel)
    return sys.intern(node.name().rpartition("::")[2])
