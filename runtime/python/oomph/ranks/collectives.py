"""Gives the results of collectives their values, where those are few enough to steer a program.

This stands in front of the operators of `c10d`, which DDP's C++ and DTensor use too.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
import torch.distributed as dist
from torch._C import DispatchKey
from torch._C._distributed_c10d import _create_work_from_future

from oomph import dispatcher, kernels
from oomph.ranks.exchange import Exchange, members_of
from oomph.values import shadows
from oomph.values.shadows import Origin

# More floats than this are weights or gradients, and no count or metric.
MOST_FLOATS_TO_TRAVEL = 1024
MOST_INTEGERS_TO_TRAVEL = 1 << 20

Tensors = list[torch.Tensor]
Operation = dist.ReduceOp.RedOpType
# Those that are not here are sums.
REDUCTIONS = {
    int(Operation.PRODUCT): torch.mul,
    int(Operation.MIN): torch.minimum,
    int(Operation.MAX): torch.maximum,
    int(Operation.BAND): torch.bitwise_and,
    int(Operation.BOR): torch.bitwise_or,
    int(Operation.BXOR): torch.bitwise_xor,
}


class Group(NamedTuple):
    """The ranks of a collective, and this one's place among them."""

    members: list[int]
    place: int


class Transfer(NamedTuple):
    """What a collective does for this rank."""

    sent: Tensors
    received: Tensors
    # From what each sender has sent, flattened, it makes the values of `received`.
    combine: Callable[[list[Tensors]], Tensors]
    # The one rank that sends, unless all do.
    root: int | None = None
    # The ranks that take part, unless the whole group does.
    pair: list[int] | None = None
    # Whether the size of what is sent can differ from rank to rank.
    is_uneven: bool = False


class Values(NamedTuple):
    """What one rank sends."""

    tensors: Tensors
    origin: Origin


# Each tensor that is received, with its values if they are known.
Results = list[tuple[torch.Tensor, Optional[Values]]]


def _flat(nested: Any) -> Tensors:
    if isinstance(nested, torch.Tensor):
        return [nested]
    return [tensor for part in nested for tensor in _flat(part)]


def _reduced(operation: Any, by_sender: list[Tensors]) -> Tensors:
    if not operation._has_method("op"):
        # Older versions do not show the operation, and a sum in place of a maximum could be a size.
        return by_sender[0]
    code = operation.op()
    reduce = REDUCTIONS.get(code, torch.add)
    totals = [functools.reduce(reduce, parts) for parts in zip(*by_sender)]
    return [total / len(by_sender) for total in totals] if code == int(Operation.AVG) else totals


def _in_turn(by_sender: list[Tensors]) -> Tensors:
    return _flat(by_sender)


def _broadcast(group: Group, tensors: Tensors, root: int, *_: Any) -> Transfer:
    return Transfer(tensors, tensors, _in_turn, group.members[root])


def _all_reduce(_group: Group, tensors: Tensors, operation: Any, *_: Any) -> Transfer:
    return Transfer(tensors, tensors, functools.partial(_reduced, operation))


def _reduce(group: Group, tensors: Tensors, operation: Any, root: int, *_: Any) -> Transfer:
    received = tensors if group.place == root else []
    return Transfer(tensors, received, functools.partial(_reduced, operation))


def _gather(_group: Group, outputs: Any, inputs: Tensors, *_: Any) -> Transfer:
    received = _flat(outputs)
    is_uneven = len({tensor.numel() for tensor in received}) > 1
    return Transfer(inputs, received, _in_turn, is_uneven=is_uneven)


def _gather_into_tensors(_group: Group, outputs: Any, inputs: Any, *_: Any) -> Transfer:
    def join(by_sender: list[Tensors]) -> Tensors:
        return [torch.cat(parts) for parts in zip(*by_sender)]

    return Transfer(_flat(inputs), _flat(outputs), join)


def _reduce_scatter(
    group: Group, outputs: Tensors, inputs: Any, operation: Any, *_: Any
) -> Transfer:
    return Transfer(_flat(inputs), outputs, lambda sent: [_reduced(operation, sent)[group.place]])


def _reduce_scatter_tensors(
    group: Group, outputs: Any, inputs: Any, operation: Any, *_: Any
) -> Transfer:
    def own_parts(by_sender: list[Tensors]) -> Tensors:
        totals = _reduced(operation, by_sender)
        return [total.view(len(group.members), -1)[group.place] for total in totals]

    return Transfer(_flat(inputs), _flat(outputs), own_parts)


def _scatter(group: Group, outputs: Tensors, inputs: Any, root: int, *_: Any) -> Transfer:
    sent = _flat(inputs) or outputs * len(group.members)
    return Transfer(sent, outputs, lambda sent: [sent[0][group.place]], group.members[root])


def _all_to_all(group: Group, outputs: Tensors, inputs: Tensors, *_: Any) -> Transfer:
    def own_parts(by_sender: list[Tensors]) -> Tensors:
        return [parts[group.place] for parts in by_sender]

    return Transfer(inputs, outputs, own_parts, is_uneven=True)


def _all_to_all_single(
    group: Group, output: Any, source: Any, _output_sizes: Any, sizes: list[int], *_: Any
) -> Transfer:
    parts = source.split(sizes) if sizes else source.tensor_split(len(group.members))

    def own_parts(by_sender: list[Tensors]) -> Tensors:
        return [torch.cat([parts[group.place] for parts in by_sender])]

    return Transfer(list(parts), [output], own_parts, is_uneven=True)


def _send(group: Group, tensors: Tensors, receiver: int, *_: Any) -> Transfer:
    pair = [group.members[group.place], group.members[receiver]]
    return Transfer(tensors, [], _in_turn, pair[0], pair)


def _receive(group: Group, tensors: Tensors, sender: int, *_: Any) -> Transfer:
    pair = [group.members[sender], group.members[group.place]]
    return Transfer(tensors, tensors, _in_turn, pair[0], pair)


# Each takes the operator's arguments without the process group. A barrier has none.
TRANSFERS: dict[str, Callable[..., Transfer] | None] = {
    "broadcast_": _broadcast,
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "reduce_": _reduce,
    "allgather_": _gather,
    "gather_": _gather,
    "_allgather_base_": _gather_into_tensors,
    "allgather_into_tensor_coalesced_": _gather_into_tensors,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_tensors,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_tensors,
    "scatter_": _scatter,
    "alltoall_": _all_to_all,
    "alltoall_base_": _all_to_all_single,
    "send": _send,
    "recv_": _receive,
    "barrier": None,
    "monitored_barrier_": None,
}


def install(exchange: Exchange) -> None:
    """Stands in front of each collective, for the card and for the host."""
    for name in TRANSFERS:
        operator = dispatcher.find_operator(f"c10d::{name}")
        for device, key in [("cpu", DispatchKey.CPU), ("cuda", DispatchKey.CUDA)]:
            if operator.has_kernel_for_dispatch_key(key):
                wrap = functools.partial(_wrapped, exchange, operator, torch.device(device))
                dispatcher.intercept(operator, key, wrap)


def _wrapped(
    exchange: Exchange, operator: Any, device: torch.device, kernel: dispatcher.Kernel
) -> dispatcher.Kernel:
    schema = operator._schema
    describe = TRANSFERS[schema.name.partition("::")[2]]
    group_at = [argument.name for argument in schema.arguments].index("process_group")

    def collective(keys: Any, /, *args: Any) -> Any:
        process_group = dist.ProcessGroup.unbox(args[group_at])
        group = Group(members_of(process_group), process_group.rank())
        is_gloo = isinstance(process_group._get_backend(device), dist.ProcessGroupGloo)
        results: Results = []
        with torch._C.DisableTorchFunction(), torch.no_grad():
            if describe is None:
                exchange.meet(group.members)
            else:
                transfer = describe(group, *args[:group_at], *args[group_at + 1 :])
                results = kernels.guarded(_results, exchange, group, transfer, describe) or []
            outcome = _as_if_done(schema, args[0]) if is_gloo else kernel(keys, *args)
            for tensor, values in results:
                kernels.guarded(_write, tensor, values)
        return outcome

    return collective


def _as_if_done(schema: Any, outputs: Any) -> Any:
    """What an operator returns: its work, and before that perhaps its first argument."""
    if not schema.returns:
        return None
    future: Any = torch.futures.Future()
    future.set_result(_flat(outputs))
    work = _create_work_from_future(future).boxed()
    return work if len(schema.returns) == 1 else (outputs, work)


def _results(
    exchange: Exchange, group: Group, transfer: Transfer, kind: Callable[..., Transfer]
) -> Results:
    unknown: Results = [(tensor, None) for tensor in transfer.received]
    if not transfer.sent or not all(map(_has_values, transfer.sent)):
        # All ranks are taken to have the same weights, so a broadcast changes nothing.
        return [] if kind is _broadcast else unknown

    own = _read(transfer.sent)
    count = len(group.members) if transfer.root is None else 1
    by_sender = _travel(exchange, group, transfer, own, kind) or [own] * count
    if not all(tensor.is_cpu or shadows.is_affordable(tensor) for tensor in transfer.received):
        return unknown
    origin = max(values.origin for values in by_sender)
    results = transfer.combine([values.tensors for values in by_sender]) if unknown else []
    return [
        (tensor, Values([result], origin) if result.numel() == tensor.numel() else None)
        for tensor, result in zip(transfer.received, results)
    ]


def _has_values(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided:
        return False
    if tensor.is_cpu:
        return True
    if shadows.is_fractional(tensor):
        return tensor.numel() <= MOST_FLOATS_TO_TRAVEL and not _is_in_backward()
    return shadows.is_affordable(tensor)


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _travel(
    exchange: Exchange, group: Group, transfer: Transfer, own: Values, kind: Callable[..., Transfer]
) -> list[Values] | None:
    """What each sender has sent, unless that is too much. A missing one is like this rank."""
    elements = sum(tensor.numel() for tensor in transfer.sent)
    if elements > MOST_INTEGERS_TO_TRAVEL:
        return None
    # The size keeps different collectives apart, once a loop was cut short in one rank only.
    name = "message" if transfer.pair else kind.__name__
    topic = f"{name} {own.tensors[0].dtype} {'' if transfer.is_uneven else elements}"
    members = transfer.pair or group.members
    message = pickle.dumps(own)
    if transfer.root is None:
        messages = exchange.share(topic, members, members, message)
    else:
        messages = [exchange.spread(topic, members, transfer.root, message)]
    read = {text: pickle.loads(text) for text in set(messages) if text is not None}
    return [own if text is None else read[text] for text in messages]


def _read(tensors: Tensors) -> Values:
    on_host = [shadows.read(tensor) if tensor.is_cuda else tensor for tensor in tensors]
    origins = [shadows.origin(tensor) for tensor in tensors if tensor.is_cuda]
    copies = [tensor.detach().flatten().clone() for tensor in on_host]
    return Values(copies, max(origins, default=Origin.TRUE))


def _write(tensor: torch.Tensor, values: Values | None) -> None:
    if values is None:
        if tensor.is_cuda:
            shadows.forget(tensor)
    elif tensor.is_cuda:
        shadows.write(tensor, values.tensors[0].view(tensor.shape), values.origin)
    else:
        tensor.detach().copy_(values.tensors[0].view(tensor.shape))
