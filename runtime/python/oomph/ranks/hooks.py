"""Makes a process that has imported torch a rank of the simulated world."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from oomph import activity
from oomph.imports import when_imported
from oomph.launch import events
from oomph.ranks import backends, collectives
from oomph.ranks.exchange import Exchange
from oomph.ranks.objects import Objects
from oomph.ranks.world import World


class _DefaultCard(activity.Listener):
    """Notes which card is the default when a model is first called."""

    def __init__(self) -> None:
        self._is_noted = False

    def model_starts(self, module: Any) -> None:
        if not self._is_noted and torch.cuda.is_initialized():
            self._is_noted = True
            default = torch.cuda.current_device()
            events.note("has_cards", count=torch.cuda.device_count(), default=default)


def install(world: World, rank: int) -> None:
    """The probe has to be started first."""
    exchange = Exchange(world, rank)
    backends.install(exchange)
    collectives.install(exchange)
    Objects(exchange).install()
    activity.listeners.append(_DefaultCard())
    _spawn_in_place(world, rank)
    if len(world.running) < world.size:
        when_imported("torch.distributed.checkpoint.default_planner", _accept_missing_shards)


def _accept_missing_shards(planner: ModuleType) -> None:
    """A sharded checkpoint lacks the parts of the ranks that do not run. It is dropped anyway."""
    validate = planner._validate_global_plan
    # Versions differ in how they say that a plan is valid, and an empty one always is.
    vars(planner)["_validate_global_plan"] = lambda *_args: validate([], planner.Metadata({}))


def _spawn_in_place(world: World, rank: int) -> None:
    """A program that starts its ranks itself finds them started, and this process is one."""
    spawn = torch.multiprocessing.spawn

    def run_own_part(
        fn: Callable[..., object], args: Any = (), nprocs: int = 1, *others: Any, **options: Any
    ) -> Any:
        if nprocs not in (world.size, world.ranks_per_node):
            return spawn(fn, args, nprocs, *others, **options)
        fn(rank % nprocs, *args)
        return None

    torch.multiprocessing.spawn = run_own_part
