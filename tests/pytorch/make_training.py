"""Prints the bytes that PyTorch's tensors take at each moment of some training loops.

    python tests/pytorch/make_training.py > runtime/tensor/tests/runtime/pytorch/training.txt

It needs torch and torchvision, but no GPU. `training.rs` rebuilds each loop from its name.
"""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from counting import MetaCounter, kernels_as_on_cuda
from torch import nn
from torchvision.models import resnet18, resnet50
from training_models import Gpt2, Gpt2Config, TextCnn, mlp

HEADER = """\
# Requested bytes of live tensors in two training steps. make_training.py counted them with
# PyTorch {version} on meta tensors.
# The columns are: name, after the model, after the setup, and for each step:
# after forward, peak in forward, after backward, peak in backward, after step, peak in step."""
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.Adam,
}
WHALE_CLASSES = 4251


@dataclass(frozen=True)
class Loop:
    """A model, its batch and the habits of the loop that trains it."""

    model_name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    labels: int
    takes_ids: bool = False
    optimizer: str = "adam"
    foreach: bool = True
    # `zero_grad` did this before PyTorch 2.
    keeps_gradients: bool = False
    keeps_output: bool = False

    @property
    def name(self) -> str:
        shape = "x".join(map(str, self.shape))
        form = "foreach" if self.foreach else "single"
        return f"{self.model_name}_{shape}_{self.optimizer}_{form}"


def mlp_loops() -> Iterator[Loop]:
    loop = Loop("mlp", mlp, (64, 784), labels=64)
    for optimizer in OPTIMIZERS:
        # Without temporaries, the two forms would need the same.
        if optimizer not in ("sgd", "momentum"):
            yield replace(loop, optimizer=optimizer, foreach=False)
        yield replace(loop, optimizer=optimizer)


def text_cnn_loops() -> Iterator[Loop]:
    loop = Loop("textcnn", TextCnn, (10_000, 4), labels=4, takes_ids=True, foreach=False)
    yield loop
    yield replace(loop, model_name="textcnn_merged", build=partial(TextCnn, merged=True))

    # These are as in the forum thread of `notebooks/1_textcnn.ipynb`.
    thread = replace(loop, model_name="thread_textcnn", keeps_gradients=True)
    for length, batch in [(10_000, 4), (2000, 4), (2000, 256)]:
        yield replace(thread, shape=(length, batch), labels=batch)


def resnet_loops() -> Iterator[Loop]:
    for batch in [8, 32]:
        yield Loop("resnet18", resnet18, (batch, 3, 224, 224), labels=batch)
        yield Loop("resnet50", resnet50, (batch, 3, 224, 224), labels=batch)
    for optimizer in ["sgd", "nesterov"]:
        yield Loop("resnet50", resnet50, (32, 3, 224, 224), labels=32, optimizer=optimizer)

    # These are as in the forum thread of `notebooks/2_resnet50_whales.ipynb`.
    for image in [(3, 224, 224), (3, 700, 1050)]:
        for batch in [1, 10, 32, 64]:
            yield Loop(
                "whale_resnet50",
                partial(resnet50, num_classes=WHALE_CLASSES),
                (batch, *image),
                labels=batch,
                optimizer="adagrad",
                foreach=False,
                keeps_gradients=True,
                keeps_output=True,
            )


def gpt2_loops() -> Iterator[Loop]:
    written_out = partial(Gpt2, Gpt2Config(written_out=True))
    long = Loop("gpt2", written_out, (4, 1024), labels=4 * 1024, takes_ids=True)
    yield long
    yield replace(long, model_name="gpt2_fused", build=partial(Gpt2, Gpt2Config()))

    short = replace(long, shape=(2, 128), labels=2 * 128)
    yield replace(short, foreach=False)
    yield short


def train(loop: Loop, counter: MetaCounter) -> None:
    with torch.device("meta"):
        model = loop.build()
    counter.read()

    optimizer = OPTIMIZERS[loop.optimizer](model.parameters(), lr=1e-3, foreach=loop.foreach)
    dtype = torch.int64 if loop.takes_ids else torch.float32
    inputs = torch.empty(loop.shape, dtype=dtype, device="meta")
    labels = torch.empty(loop.labels, dtype=torch.int64, device="meta")
    counter.read()

    for _ in range(2):
        optimizer.zero_grad(set_to_none=not loop.keeps_gradients)
        output = model(inputs)
        loss = F.cross_entropy(output.view(loop.labels, -1), labels)
        if not loop.keeps_output:
            del output
        counter.read()
        loss.backward()
        counter.read()
        optimizer.step()
        counter.read()


def figures(loop: Loop) -> list[int]:
    gc.collect()
    counter = MetaCounter()
    with kernels_as_on_cuda(), counter:
        train(loop, counter)

    after_model, after_setup, *in_steps = counter.readings
    row = [after_model.live, after_setup.live]
    for reading in in_steps:
        row += [reading.live, reading.peak]
    return row


def main() -> None:
    print(HEADER.format(version=torch.__version__))
    for loop in [*mlp_loops(), *text_cnn_loops(), *resnet_loops(), *gpt2_loops()]:
        print(loop.name, *figures(loop), flush=True)


if __name__ == "__main__":
    main()
