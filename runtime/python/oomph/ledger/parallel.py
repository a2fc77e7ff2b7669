"""Knows the functions in which DDP, FSDP and DeepSpeed allocate what passes between the ranks.

NCCL fills those blocks, and no kernel that could tell what they are.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from oomph.ledger.journal import Frame, Role


class Purpose(NamedTuple):
    """What a block is for, and the operation that a report names."""

    role: Role
    operation: str


BUCKET = Purpose(Role.GRADIENT_BUCKET, "DDP bucket")
GATHERED = Purpose(Role.GATHERED_PARAMETER, "all_gather")
SCATTERED = Purpose(Role.GRADIENT, "reduce_scatter")

PYTORCH = os.path.join("torch", "distributed", "")
DEEPSPEED = os.path.join("deepspeed", "runtime", "zero", "")
# By a function's name: a part of its path, and the purpose of all that is allocated within it.
WITHIN = {
    # FSDP
    "_alloc_padded_unsharded_flat_param": (PYTORCH, GATHERED),
    "_use_low_precision_shard": (PYTORCH, GATHERED),
    "init_flat_param_attributes": (PYTORCH, GATHERED),
    "_get_reduce_scatter_tensors": (PYTORCH, SCATTERED),
    # FSDP2
    "alloc_all_gather_outputs": (PYTORCH, GATHERED),
    "foreach_all_gather": (PYTORCH, GATHERED),
    "foreach_all_gather_copy_out": (PYTORCH, GATHERED),
    "init_all_gather_outputs": (PYTORCH, GATHERED),
    "foreach_reduce": (PYTORCH, SCATTERED),
    # ZeRO's third stage
    "all_gather_coalesced": (DEEPSPEED, GATHERED),
    "_allgather_params": (DEEPSPEED, GATHERED),
    "_allgather_params_coalesced": (DEEPSPEED, GATHERED),
    "wait": (DEEPSPEED + "partition_parameters.py", GATHERED),
}
# DDP's reducer is C++, which these call. What they call in Python makes no bucket.
DDP_FILE = os.path.join("torch", "nn", "parallel", "distributed.py")
MAKE_BUCKETS = {"_ddp_init_helper", "_pre_forward"}


def purpose_of(stack: Sequence[Frame]) -> Purpose | None:
    """What a stack shows of its blocks. Its innermost frame comes first."""
    if stack and stack[0].name in MAKE_BUCKETS and stack[0].filename.endswith(DDP_FILE):
        return BUCKET
    for frame in stack:
        if frame.name in WITHIN:
            path, purpose = WITHIN[frame.name]
            if path in frame.filename:
                return purpose
    return None
