"""A training on a card, with the flaw that its first argument names."""

import sys
import time

import torch
from torch import nn

MIB = 1 << 20
flaw = sys.argv[1]
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.empty(1024, 256, device="cuda")
kept = []
ballast = torch.empty(400 * MIB if flaw == "caught" else 0, dtype=torch.uint8, device="cuda")
for step in range(100 if flaw == "caught" else 1_000_000):
    if flaw == "caught":
        try:
            torch.empty(500 * MIB, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            time.sleep(0.03)
    optimizer.zero_grad()
    outputs = model(batch)
    outputs.sum().backward()
    optimizer.step()
    if flaw == "late" and step > 2500:
        kept.append(outputs.detach())
        time.sleep(0.004)
