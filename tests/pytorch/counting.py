"""Counts the bytes that PyTorch's tensors would request on a GPU, on a machine that has none.

A counter is a context manager. Inside it, `read()` notes the live bytes and their peak since the
last reading. Neither counter sees the allocator's rounding, or scratch space within a kernel.
"""

import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

ATTENTION = torch.ops.aten._scaled_dot_product_efficient_attention.default
ATTENTION_BACKWARD = torch.ops.aten._scaled_dot_product_efficient_attention_backward.default


@dataclass(frozen=True)
class Reading:
    live: int
    peak: int


def dropout_as_on_cuda(x: Tensor, p: float, train: bool) -> Tensor:
    """CUDA keeps a mask of bool, where the CPU keeps one of floats."""
    if not train or p == 0:
        return x
    result, _mask = torch.native_dropout(x, p, train)
    return result


def attention_as_on_cuda(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The memory-efficient kernel, which takes its mask as floats and for each head."""
    bias = attn_mask
    if bias is not None:
        if bias.dtype == torch.bool:
            bias = torch.where(bias, query.new_zeros(()), -torch.inf)
        bias = bias.expand(*query.shape[:3], key.size(2))
    result, *_kept = ATTENTION(query, key, value, bias, True, dropout_p, is_causal, scale=scale)
    return result


def shapes_only(operator: Any) -> Any:
    """A CPU kernel for an operator that has none. Its results have the right layout, and zeros."""

    def like(tensor: Tensor, device: str) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    def kernel(*arguments: Any, **options: Any) -> Any:
        on_meta = tree_map_only(Tensor, lambda tensor: like(tensor, "meta"), arguments)
        results = operator(*on_meta, **options)
        return tree_map_only(Tensor, lambda tensor: like(tensor, "cpu").zero_(), results)

    return kernel


@contextmanager
def kernels_as_on_cuda() -> Iterator[None]:
    """Dropout and attention choose their kernel by device. Here they choose as CUDA does in f32."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            # PyTorch warns when a kernel is replaced.
            warnings.simplefilter("ignore")
            for device in ["AutogradCPU", "AutogradMeta"]:
                library.impl("dropout", dropout_as_on_cuda, device)
                library.impl("scaled_dot_product_attention", attention_as_on_cuda, device)
            for operator in [ATTENTION, ATTENTION_BACKWARD]:
                library.impl(operator, shapes_only(operator), "CPU")
        yield


class Tally:
    """Live bytes and their peak, as changes come in."""

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.live = 0
        self.peak = 0

    def reach(self, live: int) -> None:
        self.peak = max(self.peak, live)

    def read(self) -> None:
        self.readings.append(Reading(self.live, self.peak))
        self.peak = self.live


@dataclass(frozen=True)
class GradientSum:
    """An addition in backward, of which it is not yet known whether it would have been in place."""

    first_operand: "weakref.ref[Any]"
    live_before: int
    live_after: int


class MetaCounter(TorchDispatchMode):
    """Follows each storage on the meta device from its operation to its release, at any size.

    Watching changes one thing. Autograd adds a gradient into an earlier one in place if nothing
    else holds that, but never under a dispatch mode. So a sum does not count for the peak if its
    first operand is gone by the next operation.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tally = Tally()
        self.storages: set[int] = set()
        self.open_sum: GradientSum | None = None

    @property
    def readings(self) -> list[Reading]:
        return self.tally.readings

    def read(self) -> None:
        self.close_sum()
        self.tally.read()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self.close_sum()
        live_before = self.tally.live
        results = operator(*args, **(kwargs or {}))

        listed = results if isinstance(results, tuple | list) else [results]
        # Attention also returns the state of its random numbers, which CUDA keeps on the host.
        for result in listed[:2] if operator is ATTENTION else listed:
            if isinstance(result, Tensor) and result.is_meta:
                self.follow(result.untyped_storage())

        is_in_backward = torch._C._current_autograd_node() is not None
        if is_in_backward and operator is torch.ops.aten.add.Tensor and not args[0]._is_view():
            operand = weakref.ref(args[0].untyped_storage())
            self.open_sum = GradientSum(operand, live_before, self.tally.live)
        else:
            self.tally.reach(self.tally.live)
        return results

    def follow(self, storage: Any) -> None:
        if id(storage) not in self.storages:
            self.storages.add(id(storage))
            self.tally.live += storage.nbytes()
            weakref.finalize(storage, self.release, id(storage), storage.nbytes())

    def release(self, identity: int, size: int) -> None:
        self.storages.remove(identity)
        self.tally.live -= size

    def close_sum(self) -> None:
        if self.open_sum is None:
            return
        was_in_place = self.open_sum.first_operand() is None
        self.tally.reach(self.open_sum.live_before if was_in_place else self.open_sum.live_after)
        self.open_sum = None


class CpuCounter:
    """Reads the profiler's record of real allocations on the CPU, once the block has ended.

    It changes nothing that it watches. But it also counts what a GPU run would keep on the host,
    such as an optimizer's step counters.
    """

    READING = "counter.read"
    ALLOCATION = "[memory]"

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        names = torch.profiler._ExperimentalConfig(capture_overload_names=True)
        self.profiler = torch.autograd.profiler.profile(
            profile_memory=True, use_kineto=True, experimental_config=names
        )

    def read(self) -> None:
        with torch.profiler.record_function(self.READING):
            pass

    def __enter__(self) -> "CpuCounter":
        self.profiler.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.profiler.__exit__(*exception)
        tally = Tally()
        sizes: dict[int, int] = {}
        for event in self.without_scratch(self.profiler.kineto_results.experimental_event_tree()):
            if event.name == self.READING:
                tally.read()
            elif event.extra_fields.alloc_size > 0:
                sizes[event.extra_fields.ptr] = event.extra_fields.alloc_size
                tally.live += event.extra_fields.alloc_size
                tally.reach(tally.live)
            else:
                tally.live -= sizes.pop(event.extra_fields.ptr, 0)
        self.readings = tally.readings

    def without_scratch(self, events: Sequence[Any]) -> Iterator[Any]:
        """Readings and allocations in order, less the blocks that live within one kernel."""
        for event in sorted(events, key=lambda event: event.start_time_ns):
            if event.name in (self.READING, self.ALLOCATION):
                yield event
            elif is_kernel(event):
                yield from lasting(list(self.without_scratch(event.children)))
            else:
                yield from self.without_scratch(event.children)


def is_kernel(event: Any) -> bool:
    """A composite operator only calls others, and its temporaries are the same on any device."""
    if not event.name.startswith("aten::"):
        return False
    name = ".".join(filter(None, [event.name, event.overload_name]))
    return not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")


def lasting(allocations: list[Any]) -> list[Any]:
    """The events of blocks that are not both allocated and freed among these."""
    kept = dict(enumerate(allocations))
    allocated_at: dict[int, int] = {}
    for position, event in enumerate(allocations):
        address = event.extra_fields.ptr
        if event.extra_fields.alloc_size > 0:
            allocated_at[address] = position
        elif address in allocated_at:
            del kept[allocated_at.pop(address)]
            del kept[position]
    return list(kept.values())
