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
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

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


def layer(module: nn.Module, inputs: Tensor, run: Callable[[Any, Tensor], Any]) -> Entries:
    """A training pass from random parameters, and then a pass in evaluation mode."""
    module.double()
    for parameter in module.parameters():
        parameter.data = drawn(parameter.shape).double() / 2
    yield from ((f"before/{name}", value.clone()) for name, value in module.state_dict().items())
    yield "input", inputs

    inputs = inputs.double() if inputs.is_floating_point() else inputs
    result = run(module, inputs)
    yield "result", result
    result.sin().sum().backward()
    yield from ((f"grad/{name}", value.grad) for name, value in module.named_parameters())
    yield "evaluated", run(module.eval(), inputs)


def flat(results: Any) -> Tensor:
    return torch.cat([part.flatten() for part in tree_leaves(results) if part is not None])


def called(module: nn.Module, x: Tensor) -> Any:
    return module(x)


def joined(module: nn.Module, x: Tensor) -> Tensor:
    return flat(module(x))


def on_packed(module: nn.Module, x: Tensor) -> Tensor:
    """Sequences of unsorted lengths, and then the same from the state that they have left."""
    packed = pack_padded_sequence(x, [2, 4, 1, 2], enforce_sorted=False)
    outputs, state = module(packed, module(packed)[1])
    return flat([pad_packed_sequence(outputs)[0], state])


def self_attention(module: nn.Module, x: Tensor) -> Tensor:
    """For [2, 3, width] with the batch first: with weights, causal, and without a batch."""
    later = torch.ones(3, 3, dtype=torch.bool).triu(1)
    padding = torch.tensor([[False, False, True], [False, True, False]])
    masks = {"attn_mask": later, "key_padding_mask": padding}
    single = x[0]
    return flat(
        [
            module(x, x, x),
            module(x, x, x, **masks, average_attn_weights=False),
            module(x, x, x, **masks, need_weights=False),
            module(single, single, single, key_padding_mask=padding[1]),
        ]
    )


def cross_attention(module: Any, x: Tensor) -> Tensor:
    """Two queries for five keys, with a mask of numbers for each of two samples and heads."""
    keys = x[..., : module.kdim]
    values = keys if module.vdim == module.kdim else x[..., : module.vdim]
    bias = torch.arange(40).double().sin().view(4, 2, 5)
    return flat(
        [module(x[:2], keys, values, attn_mask=bias, need_weights=w) for w in (True, False)]
    )


def layers() -> Iterator[tuple[str, Entries]]:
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
    yield "convolutional", layer(convolutional, drawn((4, 2, 3, 4)), called)

    yield "lstm", layer(nn.LSTM(3, 2, 2), drawn((4, 2, 3)), joined)
    both_ways = nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True)
    yield "lstm_bidirectional", layer(both_ways, drawn((2, 4, 3)), joined)
    yield "lstm_cell", layer(nn.LSTMCell(3, 2), drawn((2, 3)), lambda cell, x: torch.cat(cell(x)))

    sizes = {"vocab_size": 11, "n_positions": 6, "n_embd": 4, "n_head": 2, "n_layer": 2}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0
    )
    gpt2 = transformers.GPT2Model(config)
    ids = torch.randint(11, (2, 5))
    yield "gpt2", layer(gpt2, ids, lambda model, x: model(x).last_hidden_state @ model.wte.weight.T)

    # What follows does not depend on how many numbers transformers has drawn.
    torch.manual_seed(0)
    volumes = nn.Sequential(
        nn.Conv3d(2, 4, (2, 3, 1), padding=(1, 2, 0), groups=2, padding_mode="replicate"),
        nn.ConvTranspose3d(4, 1, 2, stride=(2, 1, 1), output_padding=(1, 0, 0)),
        nn.Flatten(1, 2),
        nn.Conv2d(9, 2, 3, padding=(1, 2), padding_mode="reflect"),
        nn.Flatten(2),
        nn.Conv1d(2, 1, 3, stride=4, padding=2, padding_mode="circular"),
    )
    yield "padded_convolutions", layer(volumes, drawn((2, 2, 3, 3, 3)), called)

    yield "gru", layer(nn.GRU(3, 2, 2, batch_first=True), drawn((2, 4, 3)), joined)
    yield "gru_cell", layer(nn.GRUCell(3, 2), drawn((2, 3)), lambda cell, x: cell(x, cell(x)))
    for name, kind in [("gru_packed", nn.GRU), ("lstm_packed", nn.LSTM)]:
        yield name, layer(kind(3, 2, 2, bidirectional=True), drawn((5, 4, 3)), on_packed)

    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    yield "self_attention", layer(attention, drawn((2, 3, 4)), self_attention)
    attention = nn.MultiheadAttention(4, 2, bias=False)
    yield "cross_attention", layer(attention, drawn((5, 2, 4)), cross_attention)
    attention = nn.MultiheadAttention(4, 2, kdim=3, vdim=2)
    yield "cross_attention_widths", layer(attention, drawn((5, 2, 4)), cross_attention)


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
