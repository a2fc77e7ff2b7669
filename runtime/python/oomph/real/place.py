"""Finds a process's rank, and the folder for its evidence."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shutil
import sys
from typing import NamedTuple

# The variables with the rank, the local rank and the world's size: torchrun's, Slurm's and MPI's.
LAUNCHERS = [
    ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"),
]
# The user may name any folder, so only files with these names are ever removed from it.
OUR_FILES = re.compile(
    r"(record|end)\.json(\.new)?|snapshot(-\d+|\.pickle)|walk-\d+\.(json|blocks)|loader-\d+"
)
LOCK = "in-use"


class Rank(NamedTuple):
    """A process's place among those of a job."""

    rank: int
    local_rank: int | None
    world_size: int | None


def rank_of_group() -> Rank | None:
    """The rank in `torch.distributed`, between the start of its group and the end."""
    distributed = sys.modules["torch"].distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return None
    given = rank_from_launcher()
    local_rank = _number("LOCAL_RANK") if given is None else given.local_rank
    return Rank(distributed.get_rank(), local_rank, distributed.get_world_size())


def rank_from_launcher() -> Rank | None:
    """The rank that the environment gives. To Slurm and MPI, a job of one task has one too."""
    for names in LAUNCHERS:
        rank, local_rank, world_size = map(_number, names)
        if rank is not None and world_size is not None and (world_size > 1 or "RANK" in names):
            return Rank(rank, local_rank, world_size)
    return None


def folder_of(evidence: str, rank: Rank | None) -> str:
    """The probe's folder, in that of the whole job."""
    return evidence if rank is None else os.path.join(evidence, f"rank-{rank.rank}")


def claim(folder: str) -> int | None:
    """Makes an empty folder this process's own, until it ends or closes the descriptor.

    `None` if another process has it, as the rank does that has started this one.
    """
    os.makedirs(folder, exist_ok=True)
    lock = os.open(os.path.join(folder, LOCK), os.O_RDWR | os.O_CREAT, 0o666)
    try:
        # A fork does not inherit this kind of lock.
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is that of a file system without locks.
        if error.errno in (errno.EACCES, errno.EAGAIN):
            os.close(lock)
            return None
    clear(folder)
    return lock


def clear(folder: str) -> None:
    """Removes the evidence of an earlier run."""
    for name in filter(OUR_FILES.fullmatch, os.listdir(folder)):
        path = os.path.join(folder, name)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)


def clear_ranks(evidence: str, first: int) -> None:
    """Removes what the ranks from this one on have left in an earlier, larger job."""
    for name in os.listdir(evidence):
        if (found := re.fullmatch(r"rank-(\d+)", name)) and int(found[1]) >= first:
            folder = os.path.join(evidence, name)
            with contextlib.suppress(OSError):
                clear(folder)
                os.remove(os.path.join(folder, LOCK))
                os.rmdir(folder)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
