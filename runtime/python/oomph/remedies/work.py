"""Counts the arithmetic of the first step of training, by PyTorch's own formulas."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import torch

from oomph import activity
from oomph.kernels import Call

HALF_PRECISION = (torch.float16, torch.bfloat16)


@dataclass
class Work:
    """Floating-point operations in products, convolutions and attention."""

    operations: int = 0
    in_half_precision: int = 0
    # Whether modules ran again during backward, as they do under a checkpoint.
    is_recomputed: bool = False


class Counter(activity.Listener):
    """Counts up to the end of the first backward pass."""

    def __init__(self) -> None:
        # It warns of a missing Triton, whose kernels are not counted here anyway.
        logging.getLogger("torch.utils.flop_counter").setLevel(logging.ERROR)
        from torch.utils.flop_counter import flop_registry

        self._formulas = flop_registry
        self._with_graph = Work()
        self._without_graph = Work()
        self._has_trained = False
        self._records_graph = False

    @property
    def work(self) -> Work:
        """An evaluation that came before training is left out."""
        return self._with_graph if self._with_graph.operations else self._without_graph

    def model_starts(self, module: Any) -> None:
        self._records_graph = torch.is_grad_enabled()

    def backward_starts(self) -> None:
        self._records_graph = True

    def backward_ends(self) -> None:
        self._has_trained = True

    def before(self, call: Call) -> None:
        """The formulas need the result."""

    def after(self, call: Call, result: object) -> None:
        """Adds a kernel's operations."""
        formula = None if self._has_trained else self._formulas.get(call.operator.overloadpacket)
        if formula is None:
            return
        work = self._with_graph if self._records_graph else self._without_graph
        operations = formula(*call.args, **call.kwargs, out_val=result)
        work.operations += operations
        if call.inputs[0].dtype in HALF_PRECISION:
            work.in_half_precision += operations
        is_backward = torch._C._current_graph_task_id() >= 0
        work.is_recomputed |= is_backward and activity.module() is not None

    def failed(self, call: Call, error: BaseException) -> None:
        """A kernel that failed has computed nothing."""
