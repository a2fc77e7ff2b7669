"""Trains a small transformer with a batch that is too large for a T4."""

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=3).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch_size = 192

for _ in range(3):
    texts = torch.randn(batch_size, 512, 1024, device="cuda")
    optimizer.zero_grad()
    loss = model(texts).square().mean()
    loss.backward()
    optimizer.step()
