"""Trains for as many steps as each line of its input says, and prints their milliseconds.

The argument names the model. It trains on a GPU if there is one.
"""

import sys
import time

import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
if sys.argv[1] == "mlp":
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    model = nn.Sequential(*layers)
    samples = torch.randn(64, 784)
else:
    model = torchvision.models.get_model(sys.argv[1])
    samples = torch.randn(8, 3, 112, 112)
model.to(device)
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
data = TensorDataset(samples, torch.randint(10, (len(samples),)))
endless = RandomSampler(data, replacement=True, num_samples=10**9)
batches = iter(DataLoader(data, len(samples), sampler=endless))

for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        inputs, labels = next(batches)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
        optimizer.step()
    if device == "cuda":
        torch.cuda.synchronize()
    print(1000 * (time.perf_counter() - start), flush=True)
