import os

import torch
import torch.distributed as dist
from torch import nn

card = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(card)
dist.init_process_group("nccl")

layers = [nn.Linear(4096, 4096) for _ in range(8)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).cuda())
optimizer = torch.optim.AdamW(model.parameters())

# The samples are sorted by length, so the last rank gets the longest.
tokens = 4096 * 32 ** dist.get_rank()
for _ in range(3):
    model(torch.randn(tokens, 4096, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
