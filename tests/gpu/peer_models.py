"""Models for `step_time.py`, written out so that it needs neither torchvision nor transformers."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TextCnn(nn.Module):
    WORDS = 302

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(self.WORDS, width)
        self.filters = nn.ModuleList(nn.Conv2d(1, width // 3, (tall, width)) for tall in (2, 3, 4))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, 16))

    def forward(self, ids: Tensor) -> Tensor:
        embedded = self.embedding(ids).unsqueeze(1)
        responses = (conv(embedded).relu().squeeze(3) for conv in self.filters)
        strongest = [F.max_pool1d(x, x.size(2)).squeeze(2) for x in responses]
        return self.head(torch.cat(strongest, 1))


def normed_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    WIDENING = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = self.WIDENING * width
        self.body = nn.Sequential(
            normed_conv(inputs, width, 1),
            nn.ReLU(inplace=True),
            normed_conv(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normed_conv(width, outputs, 1),
        )
        keeps_shape = inputs == outputs
        self.shortcut = nn.Identity() if keeps_shape else normed_conv(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet50_layers() -> nn.Module:
    channels = 64
    layers = [normed_conv(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, stride if block == 0 else 1))
            channels = Bottleneck.WIDENING * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


@dataclass(frozen=True)
class LlamaConfig:
    vocabulary: int
    width: int
    inner_width: int
    layers: int
    heads: int
    key_value_heads: int

    @property
    def head_width(self) -> int:
        return self.width // self.heads


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class RmsNorm(nn.Module):
    """In plain operations, as transformers has it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class LlamaLayer(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        width = config.width
        key_width = config.key_value_heads * config.head_width
        self.head_width = config.head_width
        self.sharing = config.heads // config.key_value_heads
        self.attention_norm = RmsNorm(width)
        self.projections = nn.ModuleList(
            nn.Linear(width, outputs, bias=False) for outputs in (width, key_width, key_width)
        )
        self.output = nn.Linear(width, width, bias=False)
        self.mlp_norm = RmsNorm(width)
        self.gate = nn.Linear(width, config.inner_width, bias=False)
        self.up = nn.Linear(width, config.inner_width, bias=False)
        self.down = nn.Linear(config.inner_width, width, bias=False)

    def attend(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        query, key, value = (
            project(x).unflatten(2, (-1, self.head_width)).transpose(1, 2)
            for project in self.projections
        )
        # Without repeated heads, PyTorch would write out all scores in f32.
        key = rotate(key, cos, sin).repeat_interleave(self.sharing, 1)
        value = value.repeat_interleave(self.sharing, 1)
        heads = F.scaled_dot_product_attention(rotate(query, cos, sin), key, value, is_causal=True)
        return self.output(heads.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attend(self.attention_norm(x), cos, sin)
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    """From ids `[batch, length]` to the loss of predicting each next one."""

    ROTARY_BASE = 10_000
    IGNORED_LABEL = -100

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        self.layers = nn.ModuleList(LlamaLayer(config) for _ in range(config.layers))
        self.norm = RmsNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        exponents = torch.arange(0, config.head_width, 2) / config.head_width
        self.register_buffer("frequencies", (self.ROTARY_BASE**-exponents).repeat(2))

    def forward(self, ids: Tensor) -> Tensor:
        angles = torch.arange(ids.size(1), device=ids.device)[:, None] * self.frequencies
        cos, sin = angles.cos(), angles.sin()
        x = self.embedding(ids)
        for layer in self.layers:
            x = layer(x, cos, sin)
        logits = self.head(self.norm(x))
        labels = F.pad(ids, (0, 1), value=self.IGNORED_LABEL)[:, 1:]
        return F.cross_entropy(logits.float().flatten(0, 1), labels.flatten())
