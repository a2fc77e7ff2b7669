"""A small training on the CPU, with the flaw or the ending that its arguments name."""

import hashlib
import os
import random
import signal
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

MIB = 1 << 20
WANTED = set(sys.argv[1:])


class Samples:
    def __init__(self, length: int) -> None:
        self.length = length
        self.cache: dict[int, object] = {}
        self.names = [f"{index:0100}" for index in range(400_000 if "names" in WANTED else 1)]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if "cache" in WANTED:
            self.cache[index] = np.ones(MIB // 4, np.uint8)
        label = sum(len(random.choice(self.names)) for _ in range(64)) % 2
        return torch.randn(8), label


def sabotage() -> None:
    """Makes oomph's walks and its readings of the loader fail."""

    def fail(*args: object, **kwargs: object) -> None:
        raise OSError("sabotaged")

    vars(sys.modules["oomph.holders"]).update(walk=fail)
    vars(sys.modules["oomph.source.loops"]).update(around=fail)


def main() -> None:
    if "sabotage" in WANTED:
        sabotage()
    torch.manual_seed(0)
    random.seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.5), nn.Linear(16, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    workers = 2 if "workers" in WANTED else 0
    loader = DataLoader(Samples(400), batch_size=4, shuffle=True, num_workers=workers)
    history = []
    for step, (inputs, labels) in enumerate(loader):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        history.append(loss.item())
        if "slow" in WANTED and step > 60:
            time.sleep(0.05)
        if "killed" in WANTED and step == 90:
            os.killpg(0, signal.SIGKILL) if "all" in WANTED else signal.raise_signal(signal.SIGKILL)

    torch.save(model.state_dict(), "model.pt")
    state = [*model.parameters(), torch.get_rng_state()]
    digest = hashlib.sha256(b"".join(part.detach().numpy().tobytes() for part in state))
    print(len(history), digest.hexdigest(), random.random(), end="")


if __name__ == "__main__":
    main()
