"""The models of the `cpu_step` example in eager PyTorch, driven in the same way.

On the meta device, the tracker in `../shared/reference` counts every storage.
"""

import importlib
import sys
from contextlib import ExitStack
from typing import Any

import torch
import torchvision
from measuring import ROOT, timed
from torch import nn
from torch.nn import functional


def textcnn() -> tuple[Any, Any]:
    embedding, head = nn.Embedding(302, 300), nn.Linear(300, 16)
    filters = [nn.Conv2d(1, 100, (height, 300)) for height in (2, 3, 4)]

    def forward(ids: Any) -> Any:
        embedded = embedding(ids.t()).unsqueeze(1)
        responses = [conv(embedded).relu().squeeze(3) for conv in filters]
        strongest = [functional.max_pool1d(x, x.size(2)).squeeze(2) for x in responses]
        return head(functional.dropout(torch.cat(strongest, 1), 0.2))

    return nn.ModuleList([embedding, head, *filters]), forward


def gpt2() -> tuple[Any, Any]:
    tokens, positions, last = nn.Embedding(8192, 384), nn.Embedding(256, 384), nn.LayerNorm(384)
    for table in (tokens, positions):
        nn.init.normal_(table.weight, std=0.02)
    sizes = [(384, 1152), (384, 384), (384, 1536), (1536, 384)]
    blocks = [
        nn.ModuleList([nn.LayerNorm(384), nn.LayerNorm(384), *(nn.Linear(*it) for it in sizes)])
        for _ in range(4)
    ]

    def forward(ids: Any) -> Any:
        x = tokens(ids) + positions(torch.arange(256))
        for first, second, project, merge, widen, narrow in blocks:
            parts = project(first(x)).split(384, 2)
            heads = (part.unflatten(2, (6, 64)).transpose(1, 2) for part in parts)
            attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + merge(attended.transpose(1, 2).flatten(2))
            x = x + narrow(functional.gelu(widen(second(x)), approximate="tanh"))
        return functional.linear(last(x), tokens.weight).flatten(0, 1)

    return nn.ModuleList([tokens, positions, last, *blocks]), forward


def main(name: str) -> None:
    if name == "textcnn":
        (model, forward), inputs, rows = textcnn(), torch.randint(302, (400, 64)), 64
    elif name == "gpt2":
        (model, forward), inputs, rows = gpt2(), torch.randint(8192, (4, 256)), 1024
    else:
        rows = {"resnet18": 16, "resnet50": 32}[name]
        model = forward = torchvision.models.get_model(name)
        inputs = torch.randn(rows, 3, 224, 224)
    optimizer, labels = torch.optim.Adam(model.parameters(), 1e-4), torch.randint(16, (rows,))

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(forward(inputs), labels).backward()
        optimizer.step()

    for _ in sys.stdin:
        print(timed(step), flush=True)


if __name__ == "__main__":
    with ExitStack() as modes:
        if sys.argv[1] == "meta":
            sys.path.append(str(ROOT.parent / "shared/reference"))
            tracker = importlib.import_module("tracker")
            modes.enter_context(tracker.cuda_like_kernels())
            modes.enter_context(tracker.ShapeCounter())
            torch.set_default_device("meta")
        main(sys.argv[2])
