"""PyTorch's own record of allocations, which the program can neither stop nor reset."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from oomph import kernels

# The events that each card remembers. A block has three.
MAX_EVENTS = 1 << 20
# These would stop the record, shorten it, or set the clock back.
SWITCHES = (
    "_cuda_record_memory_history",
    "_cuda_record_memory_history_legacy",
    "_cuda_resetAccumulatedMemoryStats",
    "_accelerator_resetAccumulatedStats",
)

# PyTorch's own switches, while ours stand in their place.
_switches: dict[str, Any] = {}


def install(request_fails: Callable[[int], None], most_events: int = MAX_EVENTS) -> None:
    """Records from the first use of a card, before which the allocator's options can be set.

    `request_fails` is called with the card's index, before the error is raised.
    """

    def start() -> None:
        if not _switches:
            return
        _record("all", context="alloc", stacks="python", max_entries=most_events)
        torch._C._cuda_attach_out_of_memory_observer(
            lambda device, *_: kernels.guarded(request_fails, device)
        )

    for switch in SWITCHES:
        if hasattr(torch._C, switch):
            _switches.setdefault(switch, getattr(torch._C, switch))
            setattr(torch._C, switch, _ignore)
    # Any allocator but PyTorch's own refuses to record, which must not keep CUDA from starting.
    torch.cuda._lazy_call(lambda: kernels.guarded(start))


def is_installed() -> bool:
    """Whether a probe of ours has the recorder."""
    return bool(_switches)


def uninstall() -> None:
    """Stops recording. PyTorch has no way to remove the observer of failures."""
    if _switches and torch.cuda.is_initialized():
        _record(None)
    while _switches:
        setattr(torch._C, *_switches.popitem())


def live_segments() -> list[dict[str, Any]]:
    """The segments with their blocks. Newer versions of PyTorch can spare the trace."""
    read = torch.cuda.memory_snapshot
    if "include_traces" not in inspect.signature(read).parameters:
        return list(snapshot()["segments"])
    with _compiler_hidden():
        return list(read(include_traces=False))


def snapshot() -> dict[str, Any]:
    """What has been recorded so far."""
    if not torch.cuda.is_initialized():
        return {"segments": [], "device_traces": []}
    with _compiler_hidden():
        return dict(torch.cuda.memory._snapshot())


@contextlib.contextmanager
def _compiler_hidden() -> Iterator[None]:
    """PyTorch asks its compiler about each frame, and would take over a second to import it."""
    hides_compiler = "torch._inductor" not in sys.modules
    if hides_compiler:
        torch._inductor = None
    try:
        yield
    finally:
        if hides_compiler:
            del torch._inductor


def _record(enabled: str | None, **options: object) -> None:
    # Only this version's own Python function knows the arguments of the native one.
    torch._C._cuda_record_memory_history = _switches["_cuda_record_memory_history"]
    try:
        torch.cuda.memory._record_memory_history(enabled, **options)
    finally:
        torch._C._cuda_record_memory_history = _ignore


def _ignore(*args: object, **kwargs: object) -> None:
    pass
