"""The models of the `cpu_step` example in eager PyTorch, driven in the same way.

The arguments are a device, a model and the form of Adam. On the meta device, a counter follows
every storage, as a simulated card does. `steps.py` puts `tests/pytorch` on the path.
"""

import sys
from contextlib import ExitStack
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import torchvision
from counting import MetaCounter, kernels_as_on_cuda
from measuring import timed
from torch import Tensor, nn
from training_models import Gpt2, Gpt2Config, TextCnn

IS_FOREACH = {"single-tensor": False, "foreach": True}


@dataclass
class Workload:
    model: nn.Module
    inputs: Tensor
    labels: int


def workload(name: str) -> Workload:
    if name == "textcnn":
        return Workload(TextCnn(), torch.randint(TextCnn.WORDS, (400, 64)), labels=64)
    if name == "gpt2":
        config = Gpt2Config(vocabulary=8192, positions=256, width=384, heads=6, layers=4)
        return Workload(Gpt2(config), torch.randint(8192, (4, 256)), labels=4 * 256)
    batch = {"resnet18": 16, "resnet50": 32}[name]
    model = torchvision.models.get_model(name)
    return Workload(model, torch.randn(batch, 3, 224, 224), labels=batch)


def serve(work: Workload, form: str) -> None:
    """Runs a step for each line of input, and prints its milliseconds."""
    optimizer = torch.optim.Adam(work.model.parameters(), 1e-4, foreach=IS_FOREACH[form])
    labels = torch.randint(16, (work.labels,))

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(work.model(work.inputs).flatten(0, -2), labels).backward()
        optimizer.step()

    for _ in sys.stdin:
        print(timed(step), flush=True)


def main(device: str, name: str, form: str) -> None:
    with ExitStack() as modes:
        if device == "meta":
            modes.enter_context(kernels_as_on_cuda())
            modes.enter_context(MetaCounter())
            torch.set_default_device("meta")
        serve(workload(name), form)


if __name__ == "__main__":
    main(*sys.argv[1:])
