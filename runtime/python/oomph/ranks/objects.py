"""Collectives of Python objects.

PyTorch sends an object's size and then its bytes. Either could be a stand-in's while the other is
not, and a large object's bytes have no values on the card. So each object travels whole.
"""

from __future__ import annotations

import pickle
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from oomph.ranks.exchange import Exchange, members_of


class Objects:
    """Each public method replaces PyTorch's function of that name, and has its parameters."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def install(self) -> None:
        """Replaces the functions."""
        for name in vars(Objects):
            if "_object" in name:
                for module in (dist, distributed_c10d):
                    setattr(module, name, getattr(self, name))

    def all_gather_object(self, object_list: list[Any], obj: Any, group: Any = None) -> None:
        if not _is_outside(group):
            for place, message in enumerate(self._gathered("all_gather_object", obj, group)):
                object_list[place] = pickle.loads(message)

    def gather_object(
        self,
        obj: Any,
        object_gather_list: list[Any] | None = None,
        dst: int | None = None,
        group: Any = None,
        group_dst: int | None = None,
    ) -> None:
        if _is_outside(group):
            return
        is_root = self._exchange.rank == _rank_of(dst, group_dst, group)
        messages = self._gathered("gather_object", obj, group, is_received=is_root)
        if is_root and object_gather_list is not None:
            object_gather_list[:] = map(pickle.loads, messages)

    def broadcast_object_list(
        self,
        object_list: list[Any],
        src: int | None = None,
        group: Any = None,
        device: Any = None,
        group_src: int | None = None,
    ) -> None:
        if _is_outside(group):
            return
        root = _rank_of(src, group_src, group)
        received = self._spread("broadcast", members_of(group), root, object_list, group, device)
        if received is not None:
            object_list[:] = received

    def scatter_object_list(
        self,
        scatter_object_output_list: list[Any],
        scatter_object_input_list: list[Any] | None = None,
        src: int | None = None,
        group: Any = None,
        group_src: int | None = None,
    ) -> None:
        if _is_outside(group):
            return
        members = members_of(group)
        root = _rank_of(src, group_src, group)
        received = self._spread("scatter", members, root, scatter_object_input_list, group)
        if objects := received or scatter_object_input_list:
            scatter_object_output_list[0] = objects[members.index(self._exchange.rank)]

    def send_object_list(
        self,
        object_list: list[Any],
        dst: int | None = None,
        group: Any = None,
        device: Any = None,
        group_dst: int | None = None,
        use_batch: bool = False,
    ) -> None:
        pair = [self._exchange.rank, _rank_of(dst, group_dst, group)]
        self._spread("send", pair, pair[0], object_list, group, device)

    def recv_object_list(
        self,
        object_list: list[Any],
        src: int | None = None,
        group: Any = None,
        device: Any = None,
        group_src: int | None = None,
        use_batch: bool = False,
    ) -> int:
        pair = [_rank_of(src, group_src, group), self._exchange.rank]
        received = self._spread("send", pair, pair[0], object_list, group, device)
        if received is not None:
            object_list[:] = received
        return pair[0]

    def _gathered(self, topic: str, obj: Any, group: Any, is_received: bool = True) -> list[bytes]:
        members = members_of(group)
        own = pickle.dumps(obj)
        messages = [text or own for text in self._exchange.share(topic, members, members, own)]
        buffers = 1 + len(members) if is_received else 1
        _take_room(buffers * max(map(len, messages)), group)
        return messages

    def _spread(
        self,
        topic: str,
        members: list[int],
        root: int,
        objects: Any,
        group: Any,
        device: Any = None,
    ) -> Any:
        """The root's objects, or None for the root itself and where they have not come."""
        is_root = self._exchange.rank == root
        own = pickle.dumps(list(objects)) if is_root else b""
        message = self._exchange.spread(f"{topic} objects", members, root, own)
        _take_room(len(message or own), group, device)
        return None if is_root or message is None else pickle.loads(message)


def _is_outside(group: Any) -> bool:
    return bool(distributed_c10d._rank_not_in_group(group))


def _rank_of(in_world: int | None, in_group: int | None, group: Any) -> int:
    return members_of(group)[in_group] if in_group is not None else in_world or 0


def _take_room(size: int, group: Any, device: Any = None) -> None:
    """Allocates what PyTorch would for the bytes. With NCCL that is on the current card."""
    device = device or distributed_c10d._get_object_coll_device(group)
    torch.empty(size, dtype=torch.uint8, device=device)
