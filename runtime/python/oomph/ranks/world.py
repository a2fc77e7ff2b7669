"""The ranks of a simulated job, and this process's place among them."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

LOOPBACK = "127.0.0.1"
_VARIABLE = "OOMPH_WORLD"


class World(NamedTuple):
    """What all ranks know."""

    size: int
    ranks_per_node: int
    # The ranks that have a process, in the order in which torchrun starts them.
    running: list[int]
    # The running rank that stands for all which do not run.
    ordinary: int
    # Where torchrun's store listens.
    port: int
    # It has a folder for each running rank.
    folder: str

    def announce(self) -> None:
        """Tells the processes that this one starts."""
        os.environ[_VARIABLE] = json.dumps(self)

    def folder_of(self, rank: int) -> str:
        """Where a rank's probe writes."""
        return os.path.join(self.folder, f"rank-{rank}")

    def has_ended(self, rank: int) -> bool:
        """Whether a running rank's process has come and gone."""
        try:
            with open(self._process_file(rank)) as file:
                os.kill(int(file.read()), 0)
        except ProcessLookupError:
            return True
        except (FileNotFoundError, ValueError):
            # It is only just starting.
            pass
        return False

    def enter(self) -> int:
        """Makes one of torchrun's processes the rank that it stands for, and returns that."""
        rank = self.running[int(os.environ["LOCAL_RANK"])]
        place = {
            "RANK": rank,
            "ROLE_RANK": rank,
            "LOCAL_RANK": rank % self.ranks_per_node,
            "GROUP_RANK": rank // self.ranks_per_node,
            "WORLD_SIZE": self.size,
            "ROLE_WORLD_SIZE": self.size,
            "LOCAL_WORLD_SIZE": self.ranks_per_node,
            "GROUP_WORLD_SIZE": self.size // self.ranks_per_node,
        }
        os.environ.update({name: str(value) for name, value in place.items()})
        os.mkdir(self.folder_of(rank))
        with open(self._process_file(rank), "w") as file:
            file.write(str(os.getpid()))
        return rank

    def _process_file(self, rank: int) -> str:
        return os.path.join(self.folder_of(rank), "process")


def announced() -> World | None:
    """The world that this process was started for, if any. Its children belong to none."""
    text = os.environ.pop(_VARIABLE, None)
    return None if text is None else World(*json.loads(text))
