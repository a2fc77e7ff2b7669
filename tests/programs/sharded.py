"""Trains a stack of blocks with AdamW in f32: `sharded.py (ddp|fsdp|fsdp2) WIDTH BLOCKS`."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn


class Block(nn.Module):  # type: ignore[misc]
    """It has 12 * width ** 2 weights, as a transformer's does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 6 * width, bias=False)
        self.down = nn.Linear(6 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(x).relu())


mode, width, blocks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
card = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(card)
dist.init_process_group("nccl")

model: nn.Module = nn.Sequential(*[Block(width) for _ in range(blocks)])
if mode == "ddp":
    model = nn.parallel.DistributedDataParallel(model.cuda(), device_ids=[card])
elif mode == "fsdp":
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    policy = ModuleWrapPolicy({Block})
    model = FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=card)
else:
    from torch.distributed.fsdp import fully_shard

    for block in model.children():
        fully_shard(block)
    fully_shard(model)

optimizer = torch.optim.AdamW(model.parameters())
for _ in range(1000):
    loss = model(torch.randn(512, width, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(loss.detach())
