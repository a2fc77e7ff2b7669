"""Hands values between the running ranks, through torchrun's store.

Each rank cuts its loops short by itself, and may end or fail at any time. So a rank never waits for
one that has ended, or that is itself waiting for this one. It goes on without that rank's value.
"""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from oomph.ranks.world import LOOPBACK, World

# The store refuses a value of over 8 MiB.
PART_BYTES = 4 << 20
SHORTEST_PAUSE = 0.0005
LONGEST_PAUSE = 0.02
# A cycle of waiting ranks has to be seen so often in a row, since it is not read all at once.
LOOKS_AT_A_CYCLE = 3
# A rank that has left a loop waits at a barrier, so the one that is still in it gives way first.
LOOKS_AT_A_BARRIER = 15


class Exchange:
    """One rank's end."""

    def __init__(self, world: World, rank: int) -> None:
        self.world = world
        self.rank = rank
        self._rounds: collections.Counter[str] = collections.Counter()

    def connect(self) -> Any:
        """A new client of torchrun's store."""
        return dist.TCPStore(LOOPBACK, self.world.port, is_master=False)

    def share(
        self, topic: str, members: Sequence[int], senders: Sequence[int], message: bytes
    ) -> list[bytes | None]:
        """The message of each sender, or of a rank that stands for it, or else None.

        All `members` call this with the same topic and senders.
        """
        key = self._next_key(topic, members)
        if self.rank in senders:
            self._post(f"{key}/{self.rank}", message)
        running = [sender for sender in senders if sender in self.world.running]
        known = {
            sender: message if sender == self.rank else self._fetch(key, sender, LOOKS_AT_A_CYCLE)
            for sender in running
        }
        usual = known.get(self.world.ordinary)
        return [known.get(sender, usual) for sender in senders]

    def spread(self, topic: str, members: Sequence[int], root: int, message: bytes) -> bytes | None:
        """The root's message. For a root that does not run, it is rank 0's in a like group."""
        (received,) = self.share(topic, members, [root], message)
        is_subgroup = len(members) < self.world.size
        if not is_subgroup or len(self.world.running) == self.world.size:
            return received
        key = self._next_key(topic, [member - root for member in members], "like")
        if self.rank == root == 0:
            self._post(f"{key}/0", message)
        return received if root in self.world.running else self._fetch(key, 0, LOOKS_AT_A_CYCLE)

    def meet(self, members: Sequence[int]) -> None:
        """Waits until the running members have come here too."""
        key = self._next_key("barrier", members)
        self._post(f"{key}/{self.rank}", b"")
        for member in set(members).intersection(self.world.running):
            self._wait(f"{key}/{member}", LOOKS_AT_A_BARRIER)

    @functools.cached_property
    def _store(self) -> Any:
        return dist.PrefixStore("oomph", self.connect())

    def _next_key(self, topic: str, members: Sequence[int], kind: str = "group") -> str:
        # The hash of integers is the same in every process.
        name = f"{topic}/{kind} {hash(tuple(members))}"
        self._rounds[name] += 1
        return f"{name}/{self._rounds[name]}"

    def _post(self, key: str, message: bytes) -> None:
        starts = range(0, len(message), PART_BYTES)
        for number, start in enumerate(starts):
            self._store.set(f"{key}/{number}", message[start : start + PART_BYTES])
        self._store.set(key, str(len(starts)))

    def _fetch(self, key: str, sender: int, patience: int) -> bytes | None:
        key = f"{key}/{sender}"
        if not self._wait(key, patience):
            return None
        parts = range(int(self._store.get(key)))
        return b"".join(self._store.get(f"{key}/{number}") for number in parts)

    def _wait(self, key: str, patience: int) -> bool:
        """Whether a key has come. It ends in the rank that is to post it."""
        if self._store.check([key]):
            return True
        self._store.set(f"awaited by {self.rank}", key)
        pause = SHORTEST_PAUSE
        cycles_seen = 0
        while cycles_seen < patience and not self.world.has_ended(_sender_of(key)):
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
            if self._store.check([key]):
                break
            if pause == LONGEST_PAUSE:
                cycles_seen = cycles_seen + 1 if self._leads_back(key) else 0
        self._store.set(f"awaited by {self.rank}", "")
        return bool(self._store.check([key]))

    def _leads_back(self, key: str) -> bool:
        """Whether the sender of a key waits for this rank, perhaps by way of others."""
        for _ in self.world.running:
            sender = _sender_of(key)
            if sender == self.rank:
                return True
            if not self._store.check([f"awaited by {sender}"]):
                return False
            key = self._store.get(f"awaited by {sender}").decode()
            if not key or self._store.check([key]):
                return False
        return False


def members_of(group: Any) -> list[int]:
    """The ranks of a process group. None is the whole world."""
    return list(dist.get_process_group_ranks(group or dist.group.WORLD))


def _sender_of(key: str) -> int:
    return int(key.rpartition("/")[2])
