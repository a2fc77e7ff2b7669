"""The steps of the `step_time` example in eager PyTorch, with its default settings.

It needs `torch` alone, and `tests/pytorch/training_models.py` on the path.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from peer_models import Llama, LlamaConfig, TextCnn, resnet50_layers
from torch import Tensor, nn
from training_models import Gpt2, Gpt2Config

CLASSES = 10
AMPERE = (8, 0)

T = TypeVar("T")


@dataclass
class Size:
    is_full: bool

    def choose(self, full: T, tiny: T) -> T:
        return full if self.is_full else tiny


@dataclass
class Workload:
    model: nn.Module
    loss: Callable[[], Tensor]
    steps_per_round: int


def scoring(model: nn.Module, inputs: Tensor, rows: int, steps_per_round: int) -> Workload:
    """The workload of a model that gives so many rows of scores."""
    labels = torch.randint(CLASSES, [rows])
    return Workload(
        model, lambda: F.cross_entropy(model(inputs).reshape(rows, -1), labels), steps_per_round
    )


def mlp(size: Size) -> Workload:
    width, batch = size.choose((4096, 64), (8, 1))
    hidden = [nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    model = nn.Sequential(*hidden, nn.Linear(width, CLASSES))
    return scoring(model, torch.randn(batch, 784), batch, 20)


def text_cnn(size: Size) -> Workload:
    width, batch, tokens = size.choose((300, 64, 400), (6, 1, 4))
    return scoring(TextCnn(width), torch.randint(TextCnn.WORDS, [batch, tokens]), batch, 20)


def resnet50(size: Size) -> Workload:
    if size.is_full:
        return scoring(resnet50_layers(), torch.randn(32, 3, 224, 224), 32, 4)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    return scoring(model, torch.randn(2, 3, 4, 4), 2, 1)


def gpt2(size: Size) -> Workload:
    tiny = Gpt2Config(vocabulary=16, positions=4, width=16, heads=2, layers=1)
    config = size.choose(Gpt2Config(), tiny)
    ids = torch.randint(config.vocabulary, size.choose([4, 1024], [1, 4]))
    return scoring(Gpt2(config), ids, ids.numel(), 3)


def llama(size: Size) -> Workload:
    config = size.choose(
        LlamaConfig(32_000, width=1024, inner_width=2816, layers=8, heads=16, key_value_heads=4),
        LlamaConfig(16, width=16, inner_width=16, layers=1, heads=2, key_value_heads=1),
    )
    model = Llama(config)
    ids = torch.randint(config.vocabulary, size.choose([4, 1024], [1, 4]))
    return Workload(model, lambda: model(ids), 3)


def measure(
    build: Callable[[Size], Workload], device: str, dtype: str, size: Size
) -> dict[str, Any]:
    """The time of a step in the median round, and on a GPU the peak of allocated memory."""
    is_gpu = device == "cuda"
    with torch.device(device):
        workload = build(size)
    optimizer = torch.optim.Adam(workload.model.parameters(), 1e-4, foreach=True)
    steps = size.choose(workload.steps_per_round, 1)

    def run_round() -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=dtype == "bf16"):
                loss = workload.loss()
            loss.backward()
            optimizer.step()
        if is_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    run_round()
    if is_gpu:
        torch.cuda.reset_peak_memory_stats()
    seconds = statistics.median(run_round() for _ in range(size.choose(5, 1)))
    return {
        "parameters": sum(parameter.numel() for parameter in workload.model.parameters()),
        "milliseconds": 1e3 * seconds,
        "peak_bytes": torch.cuda.max_memory_allocated() if is_gpu else None,
    }


def main(device: str = "cuda", size: str = "full") -> None:
    large = {"ResNet-50": resnet50, "GPT-2": gpt2, "Llama": llama}
    builders = {"f32": {"MLP": mlp, "TextCNN": text_cnn, **large}, "bf16": large}
    has_bf16 = device != "cuda" or torch.cuda.get_device_capability() >= AMPERE
    for dtype, models in builders.items():
        for model, build in models.items():
            try:
                figures = {"skipped": "the card has no bf16"}
                if dtype == "f32" or has_bf16:
                    figures = measure(build, device, dtype, Size(is_full=size != "tiny"))
            except torch.cuda.OutOfMemoryError:
                figures = {"skipped": "PyTorch ran out of memory"}
            print(json.dumps({"model": model, "dtype": dtype} | figures), flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
