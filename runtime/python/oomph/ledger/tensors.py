"""Describes tensors as plain data, and finds those that modules and optimizers own."""

from __future__ import annotations

import functools
import gc
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from oomph.ledger.journal import Form, Role, Shape, Tensor

# A loop repeats its tensors, so the journal shares the descriptions of so many recent ones.
SHARED_DESCRIPTIONS = 1 << 16
# An optimizer's state is looked for in containers that nest so deep.
MAX_NESTING = 4
# How the names of PyTorch's types start, and what reports write instead.
DTYPE_PREFIXES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}

ByRole = dict[Role, list[Any]]


def described(tensors: Iterable[Any]) -> tuple[Tensor, ...]:
    """Those of these tensors that have a block. The caller turns `__torch_function__` off."""
    descriptions = []
    for tensor in tensors:
        try:
            # Asking for the storage would add a reference to it, which autograd counts.
            address = tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize
            descriptions.append(_description(address, tensor.shape, tensor.dtype))
        except RuntimeError:
            # Sparse, nested and wrapping tensors have no block of their own.
            continue
    return tuple(descriptions)


def form_of(shape: Shape, dtype: Any) -> Form:
    """The form of a tensor with this shape and this type of PyTorch's."""
    name = str(dtype).removeprefix("torch.")
    for prefix, short in DTYPE_PREFIXES.items():
        if name.startswith(prefix):
            name = short + name.removeprefix(prefix)
            break
    return Form(tuple(shape), name, math.prod(shape) * dtype.itemsize)


def within(value: object, nesting: int = MAX_NESTING) -> Iterator[Any]:
    """The tensors in a value, which may be one or a container."""
    if isinstance(value, torch.Tensor):
        yield value
    elif nesting > 0 and isinstance(value, (list, tuple, dict)):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from within(item, nesting - 1)


def local_part(tensor: Any) -> Any:
    """This rank's shard of a `DTensor`, which has no block of its own, or else the tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def of_model(model: Any) -> ByRole:
    """The parameters and buffers of a module and its parts."""
    return {Role.PARAMETER: [tensor for part in model.modules() for tensor in _weights_of(part)]}


def of_optimizer(optimizer: Any) -> ByRole:
    """An optimizer's state, and the parameters that it changes with their gradients."""
    # One that failed to be made has neither attribute.
    attributes = vars(optimizer)
    groups = attributes.get("param_groups", [])
    parameters = [tensor for group in groups for tensor in within(group.get("params"))]
    return {
        Role.OPTIMIZER_STATE: list(within(attributes.get("state"))),
        Role.GRADIENT: _gradients_of(parameters),
        Role.PARAMETER: parameters,
    }


def of_everything() -> ByRole:
    """The same for all that exists, such as a model that has never been called."""
    found: ByRole = {Role.OPTIMIZER_STATE: [], Role.GRADIENT: [], Role.PARAMETER: []}
    owners = (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer)
    # `isinstance` would wake up objects that stand in for a package which is yet to be imported.
    for owner in [anything for anything in gc.get_objects() if issubclass(type(anything), owners)]:
        if isinstance(owner, torch.nn.Module):
            found[Role.PARAMETER] += _weights_of(owner)
        elif isinstance(owner, torch.optim.Optimizer):
            for role, tensors in of_optimizer(owner).items():
                found[role] += tensors
        else:
            found[Role.PARAMETER].append(owner)
            found[Role.GRADIENT] += _gradients_of([owner])
    return found


@functools.lru_cache(SHARED_DESCRIPTIONS)
def _description(address: int, shape: Shape, dtype: Any) -> Tensor:
    return Tensor(address, _shared_form(shape, dtype))


_shared_form = functools.lru_cache(SHARED_DESCRIPTIONS)(form_of)


def _weights_of(module: Any) -> list[Any]:
    tables = (vars(module).get(name, {}) for name in ("_parameters", "_buffers"))
    return [tensor for table in tables for _, tensor in table.items() if tensor is not None]


def _gradients_of(parameters: list[Any]) -> list[Any]:
    return [weight.grad for weight in parameters if weight.is_leaf and weight.grad is not None]
