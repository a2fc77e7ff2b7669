"""Keeps process groups from waiting for ranks that do not run, and from leaving this machine."""

from __future__ import annotations

import sys
from typing import Any

import torch.distributed as dist

from oomph.ranks.exchange import Exchange

# The size of `ncclUniqueId`. The null library ignores what is in it.
UNIQUE_ID = bytes(128)
# A group makes a communicator for each card that it is used with, and numbers them.
MOST_COMMUNICATORS = 16


def install(exchange: Exchange) -> None:
    """Changes the groups that are made from now on."""
    # Whatever address the program names, its ranks meet in torchrun's store.
    rendezvous = sys.modules["torch.distributed.rendezvous"]
    vars(rendezvous)["_create_c10d_store"] = lambda *_args, **_kwargs: exchange.connect()
    _make_nccl_ready()
    _make_gloo_lonely()


def _make_nccl_ready() -> None:
    """The first rank of a group hands out the ids of its communicators, and it may not run."""
    construct = dist.ProcessGroupNCCL.__init__

    def construct_with_ids(
        backend: Any, _store: Any, rank: int, size: int, *args: Any, **kwargs: Any
    ) -> None:
        store = dist.HashStore()
        pairs = [f"{min(rank, peer)}:{max(rank, peer)}" for peer in range(size)]
        for key in [*map(str, range(MOST_COMMUNICATORS)), *pairs]:
            store.set(key, UNIQUE_ID)
        construct(backend, store, rank, size, *args, **kwargs)

    dist.ProcessGroupNCCL.__init__ = construct_with_ids


def _make_gloo_lonely() -> None:
    """Gloo connects all ranks at once. `collectives` does its work instead."""
    construct = dist.ProcessGroupGloo.__init__

    def construct_alone(
        backend: Any, _store: Any, _rank: int, _size: int, *args: Any, **kwargs: Any
    ) -> None:
        construct(backend, dist.HashStore(), 0, 1, *args, **kwargs)

    dist.ProcessGroupGloo.__init__ = construct_alone
