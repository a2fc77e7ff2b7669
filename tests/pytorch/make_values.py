"""Writes what PyTorch computes for small cases, which the runtime's tests compare with.

Usage: python tests/pytorch/make_values.py

It needs torch, timm, transformers and safetensors, and downloads ResNet-18's weights.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from operations import CASES
from safetensors.torch import save_file
from torch import Tensor, nn

TARGET = Path(__file__).parents[2] / "runtime/tensor/tests/runtime/pytorch/values.safetensors"

Entries = Iterator[tuple[str, Tensor]]


def drawn(shape: Iterable[int]) -> Tensor:
    """Numbers that every floating-point type holds exactly."""
    return torch.randn(tuple(shape)).bfloat16()


def numbered(name: str, tensors: Iterable[Tensor | None]) -> Entries:
    for position, tensor in enumerate(tensors):
        if tensor is not None:
            yield f"{name}{position}", tensor


def under(prefix: str, entries: Iterable[tuple[str, Tensor]]) -> Entries:
    for name, tensor in entries:
        yield f"{prefix}/{name}", tensor


def operation(shapes: list[tuple[int, ...]], function: Callable[..., Tensor]) -> Entries:
    """The result, the gradients of a weighting of it, and those of their squared norm."""
    given = [drawn(shape) for shape in shapes]
    inputs = [tensor.double().requires_grad_() for tensor in given]
    result = function(*inputs)
    yield from numbered("input", given)
    yield "result", result
    if not result.requires_grad:
        return

    weights = drawn(result.shape)
    yield "weights", weights
    weights = weights.double().requires_grad_()
    loss = (result * weights).sum()
    grads = torch.autograd.grad(loss, inputs, create_graph=True, allow_unused=True)
    yield from numbered("grad", grads)

    penalty = sum(grad.square().sum() for grad in grads if grad is not None)
    try:
        second = torch.autograd.grad(penalty, [*inputs, weights], allow_unused=True)
        yield from numbered("second", second)
    except RuntimeError as error:
        print(f"  no second gradients: {error}")


def layer(module: nn.Module, inputs: Tensor, result_of: Callable[[Any], Tensor]) -> Entries:
    """A training pass from random parameters, and then a pass in evaluation mode."""
    module.double()
    for parameter in module.parameters():
        parameter.data = drawn(parameter.shape).double() / 2
    yield from ((f"before/{name}", value.clone()) for name, value in module.state_dict().items())
    yield "input", inputs

    inputs = inputs.double() if inputs.is_floating_point() else inputs
    result = result_of(module(inputs))
    yield "result", result
    result.sin().sum().backward()
    yield from ((f"grad/{name}", value.grad) for name, value in module.named_parameters())
    yield "evaluated", result_of(module.eval()(inputs))


def layers() -> Iterator[tuple[str, Entries]]:
    def joined(output: Any) -> Tensor:
        outputs, (hidden, cell) = output
        return torch.cat([outputs.flatten(), hidden.flatten(), cell.flatten()])

    convolutional = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, groups=2),
        nn.BatchNorm2d(4, momentum=0.3),
        nn.LeakyReLU(0.1),
        nn.ConvTranspose2d(4, 6, 2, stride=2, groups=2),
        nn.GroupNorm(3, 6),
        nn.SiLU(),
        nn.InstanceNorm2d(6, affine=True),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.LayerNorm(24),
        nn.Linear(24, 5),
        nn.BatchNorm1d(5),
        nn.RMSNorm(5, eps=1e-6),
    )
    yield "convolutional", layer(convolutional, drawn((4, 2, 3, 4)), lambda output: output)

    yield "lstm", layer(nn.LSTM(3, 2, 2), drawn((4, 2, 3)), joined)
    both_ways = nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True)
    yield "lstm_bidirectional", layer(both_ways, drawn((2, 4, 3)), joined)
    yield "lstm_cell", layer(nn.LSTMCell(3, 2), drawn((2, 3)), torch.cat)

    sizes = {"vocab_size": 11, "n_positions": 6, "n_embd": 4, "n_head": 2, "n_layer": 2}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0
    )
    gpt2 = transformers.GPT2Model(config)
    ids = torch.randint(11, (2, 5))
    yield "gpt2", layer(gpt2, ids, lambda output: output.last_hidden_state @ gpt2.wte.weight.T)


OPTIMIZERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "sgd": (torch.optim.SGD, {"weight_decay": 0.1}),
    "momentum": (torch.optim.SGD, {"momentum": 0.8}),
    "nesterov": (torch.optim.SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    "adagrad": (torch.optim.Adagrad, {}),
    "adagrad_decay": (torch.optim.Adagrad, {"weight_decay": 0.1, "eps": 0.01}),
    "rmsprop": (torch.optim.RMSprop, {}),
    "rmsprop_momentum": (torch.optim.RMSprop, {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1}),
    "adam": (torch.optim.Adam, {"betas": (0.8, 0.9), "weight_decay": 0.1}),
    "adamw": (torch.optim.AdamW, {}),
    "clip_norm": (torch.optim.SGD, {}),
    "clip_value": (torch.optim.SGD, {}),
    "scaler": (torch.optim.SGD, {}),
}


def trained(name: str) -> Tensor:
    """Two parameters after six steps. Under the scaler, the third step overflows."""
    parameters = [torch.arange(size).double().cos().requires_grad_() for size in (5, 3)]
    kind, options = OPTIMIZERS[name]
    optimizer = kind(parameters, lr=0.05, **options)
    scaler = torch.amp.GradScaler("cpu", 8.0, growth_interval=2, enabled=name == "scaler")
    for step in range(6):
        optimizer.zero_grad()
        loss = (torch.cat(parameters) * (step + 1)).sin().sum()
        if name == "scaler" and step == 2:
            loss = loss * torch.inf
        scaler.scale(loss).backward()
        if name == "clip_norm":
            nn.utils.clip_grad_norm_(parameters, 4)
        if name == "clip_value":
            nn.utils.clip_grad_value_(parameters, 0.9)
        scaler.step(optimizer)
        scaler.update()
    return torch.cat([*parameters, torch.tensor([scaler.get_scale()])])


def resnet18_logits() -> Tensor:
    """The logits of two images of waves, which the test makes again."""
    waves = (torch.arange(2 * 3 * 224 * 224).double() / 100).pow(1.2).sin()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    return model(waves.float().view(2, 3, 224, 224))


def entries() -> Entries:
    for name, (shapes, function) in CASES.items():
        print(name)
        torch.manual_seed(0)
        yield from under(f"operation/{name}", operation(shapes, function))

    torch.manual_seed(0)
    for name, results in layers():
        yield from under(f"layer/{name}", results)
    for name in OPTIMIZERS:
        yield f"optimizer/{name}", trained(name)
    yield "resnet18", resnet18_logits()


if __name__ == "__main__":
    tensors = {name: tensor.detach().contiguous().clone() for name, tensor in entries()}
    save_file(tensors, TARGET, {"torch": torch.__version__})
