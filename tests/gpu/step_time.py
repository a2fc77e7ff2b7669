"""The steps of the `step_time` example in eager PyTorch, with its default settings."""

import statistics
import sys
import time
from typing import NamedTuple

import torch
from torch import Tensor, nn

WARM_UP_ROUNDS = 1
TIMED_ROUNDS = 5
VOCABULARY = 302


class Sizes(NamedTuple):
    width: int
    batch: int
    tokens: int
    steps_per_round: int


FULL = Sizes(width=4096, batch=64, tokens=400, steps_per_round=20)
TINY = Sizes(width=8, batch=1, tokens=4, steps_per_round=1)


class TextCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 300)
        self.filters = nn.ModuleList(nn.Conv2d(1, 100, (height, 300)) for height in (2, 3, 4))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(300, 16))

    def forward(self, ids: Tensor) -> Tensor:
        embedded = self.embedding(ids).unsqueeze(1)
        responses = (conv(embedded).relu().squeeze(3) for conv in self.filters)
        strongest = [nn.functional.max_pool1d(x, x.size(2)).squeeze(2) for x in responses]
        return self.head(torch.cat(strongest, 1))


def report(name: str, model: nn.Module, inputs: Tensor, steps: int) -> None:
    """Prints the median time of a training step, in milliseconds."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, foreach=True)
    labels = torch.randint(0, 10, [inputs.size(0)], device=inputs.device)
    rounds = []
    for _ in range(WARM_UP_ROUNDS + TIMED_ROUNDS):
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        if inputs.is_cuda:
            torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / steps)
    seconds = statistics.median(rounds[WARM_UP_ROUNDS:])
    print(f"{name} {seconds * 1e3:.3f}")


def main(device: str = "cuda", size: str = "full") -> None:
    width, batch, tokens, steps = TINY if size == "tiny" else FULL

    hidden = [nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    mlp = nn.Sequential(*hidden, nn.Linear(width, 10)).to(device)
    report("mlp", mlp, torch.randn(batch, 784, device=device), steps)

    ids = torch.randint(0, VOCABULARY, [batch, tokens], device=device)
    report("textcnn", TextCnn().to(device), ids, steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
