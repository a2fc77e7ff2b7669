"""Writes what PyTorch's schedulers and groups, and bitsandbytes' 8-bit Adam, compute.

Usage: python tests/pytorch/make_training_values.py

It needs torch and bitsandbytes. The other side is runtime/tensor/tests/runtime/training.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import bitsandbytes
import torch
from safetensors.torch import save_file
from torch import Tensor, optim
from torch.optim import lr_scheduler as schedulers

TARGET = Path(__file__).parents[2] / "runtime/tensor/tests/runtime/training/values.safetensors"

SCHEDULED_STEPS = 20
METRICS = [5, 4, 4, 4, 3.9999, 4, 4, 4, 3, 3, 3, float("nan"), 3, 3, 3, 3, 3, 3, 3, 3]
EIGHT_BIT_STEPS = 10

SCHEDULES: dict[str, Callable[[optim.Optimizer], list[Any]]] = {
    "step": lambda o: [schedulers.StepLR(o, 3, 0.5)],
    "multi_step": lambda o: [schedulers.MultiStepLR(o, [0, 4, 4, 9], 0.5)],
    "exponential": lambda o: [schedulers.ExponentialLR(o, 0.9)],
    "cosine": lambda o: [schedulers.CosineAnnealingLR(o, 6, 0.001)],
    "warm_up": lambda o: [schedulers.LinearLR(o, 0.1, 1.0, 5)],
    "decay": lambda o: [schedulers.LinearLR(o, 1.0, 0.0, 12)],
    "constant": lambda o: [schedulers.ConstantLR(o, 0.25, 4)],
    "lambda": lambda o: [schedulers.LambdaLR(o, lambda step: 1 / (1 + step))],
    "one_cycle": lambda o: [schedulers.OneCycleLR(o, 0.3, SCHEDULED_STEPS)],
    "one_cycle_linear": lambda o: [
        schedulers.OneCycleLR(o, 0.3, SCHEDULED_STEPS, pct_start=0.45, anneal_strategy="linear")
    ],
    "sequential": lambda o: [
        schedulers.SequentialLR(
            o,
            [
                schedulers.LinearLR(o, 0.1, 1.0, 4),
                schedulers.CosineAnnealingLR(o, 10),
                schedulers.ExponentialLR(o, 0.5),
            ],
            [4, 12],
        )
    ],
    "chained": lambda o: [schedulers.ExponentialLR(o, 0.9), schedulers.StepLR(o, 5, 0.5)],
    "plateau": lambda o: [
        schedulers.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.004)
    ],
}


def descend(optimizer: optim.Optimizer, parameters: list[Tensor], step: int) -> None:
    optimizer.zero_grad()
    (torch.cat(parameters) * (step + 1)).sin().sum().backward()
    optimizer.step()


def scheduled(make: Callable[[optim.Optimizer], list[Any]]) -> Tensor:
    """The rates of two groups in each step, followed by the trained parameters."""
    parameters = [torch.arange(size).double().cos().requires_grad_() for size in (5, 3)]
    own = {"params": parameters[1:], "lr": 0.01, "weight_decay": 0.0, "betas": (0.5, 0.9)}
    optimizer = optim.AdamW([{"params": parameters[:1]}, own], 0.1, weight_decay=0.2)
    chain = make(optimizer)
    rates = []
    for step in range(SCHEDULED_STEPS):
        rates += [group["lr"] for group in optimizer.param_groups]
        descend(optimizer, parameters, step % 2)
        for scheduler in chain:
            if isinstance(scheduler, schedulers.ReduceLROnPlateau):
                scheduler.step(METRICS[step])
            else:
                scheduler.step()
    return torch.cat([torch.tensor(rates, dtype=torch.float64), *parameters]).detach()


def eight_bit(make: Callable[[list[Tensor]], optim.Optimizer]) -> Tensor:
    """A parameter whose last block is not full and a small one, after steps on given gradients."""
    parameters = [torch.arange(size).double().cos().float().requires_grad_() for size in (4200, 7)]
    optimizer = make(parameters)
    for step in range(EIGHT_BIT_STEPS):
        for parameter in parameters:
            angles = torch.arange(len(parameter)).double() * (0.37 + step)
            parameter.grad = (angles.sin() + 0.25).float()
        optimizer.step()
    return torch.cat(parameters).detach()


def round_to_the_nearest_level() -> None:
    """Has bitsandbytes quantise with its portable kernel. Its C++ for the CPU is less exact."""
    name = "bitsandbytes::quantize_blockwise"
    # A device for which it has no kernel of its own gets the portable one.
    portable = torch.library.get_kernel(name, "XLA")
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    torch.library.register_kernel(name, "cpu", lambda *given: portable.call_boxed(keys, *given))


def main() -> None:
    round_to_the_nearest_level()
    values = {f"schedule/{name}": scheduled(make) for name, make in SCHEDULES.items()}
    values["Adam8bit"] = eight_bit(lambda p: bitsandbytes.optim.Adam8bit(p, 0.01, weight_decay=0.5))
    values["AdamW8bit"] = eight_bit(lambda p: bitsandbytes.optim.AdamW8bit(p, 0.01, (0.8, 0.9)))
    save_file(values, TARGET)


if __name__ == "__main__":
    main()
