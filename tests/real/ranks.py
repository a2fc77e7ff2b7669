"""A job over gloo whose second rank leaks. With `stops`, the first one fails while that waits."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def train(rank: int, meeting: str | None) -> None:
    if meeting is None:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
    model = DistributedDataParallel(nn.Linear(64, 4096))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    seen = []
    for step in range(60):
        optimizer.zero_grad()
        outputs = model(torch.randn(64, 64))
        outputs.square().mean().backward()
        optimizer.step()
        if rank == 1:
            seen.append(outputs.detach())
        if "stops" in sys.argv and step == 57:
            time.sleep(60 * rank)
            raise ValueError("a bad batch")
    dist.destroy_process_group()


if __name__ == "__main__":
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(train, args=(os.path.abspath("meeting"),), nprocs=2)
    else:
        train(int(os.environ["RANK"]), None)
