"""PyTorch's side of the models in `oomph::models`. `training.txt` and the benchmarks use them.

When a tensor is freed depends on how the code is written, so each keeps its variables as long as
its twin in Rust does.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 10)
    )


class TextCnn(nn.Module):
    """From ids `[length, batch]` to 16 classes."""

    WORDS = 302

    def __init__(self, *, merged: bool = False) -> None:
        """A merged model pools each filter's responses before the next filter runs."""
        super().__init__()
        self.merged = merged
        self.embedding = nn.Embedding(self.WORDS, 300)
        self.filters = nn.ModuleList(nn.Conv2d(1, 100, (height, 300)) for height in (2, 3, 4))
        self.dropout = nn.Dropout(0.2)
        self.classifier = nn.Linear(300, 16)

    def forward(self, ids: Tensor) -> Tensor:
        embedded = self.embedding(ids.t()).unsqueeze(1)
        one_at_a_time = (F.relu(conv(embedded)).squeeze(3) for conv in self.filters)
        responses = one_at_a_time if self.merged else list(one_at_a_time)
        strongest = [F.max_pool1d(response, response.size(2)).squeeze(2) for response in responses]
        return self.classifier(self.dropout(torch.cat(strongest, 1)))


@dataclass(frozen=True)
class Gpt2Config:
    """The default is the small model of 124 million parameters. There is no dropout."""

    vocabulary: int = 50_257
    positions: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12
    written_out: bool = False


class Attention(nn.Module):
    def __init__(self, config: Gpt2Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.c_attn = nn.Linear(config.width, 3 * config.width)
        self.c_proj = nn.Linear(config.width, config.width)

    def forward(self, x: Tensor, hidden: Tensor | None) -> Tensor:
        """With a mask of the positions that are hidden, the attention is written out."""
        parts = self.c_attn(x).split(x.size(2), 2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        if hidden is None:
            attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            scores = query @ key.mT * query.size(3) ** -0.5
            scores = scores.masked_fill(hidden, -torch.inf)
            scores = scores.softmax(-1)
            attended = scores @ value
        return self.c_proj(attended.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, config: Gpt2Config) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.width)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.width)
        self.mlp = nn.Sequential(
            nn.Linear(config.width, 4 * config.width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * config.width, config.width),
        )

    def forward(self, x: Tensor, hidden: Tensor | None) -> Tensor:
        x = x + self.attn(self.ln_1(x), hidden)
        return x + self.mlp(self.ln_2(x))


class Gpt2(nn.Module):
    """From ids `[batch, length]` to scores `[batch, length, vocabulary]`."""

    def __init__(self, config: Gpt2Config) -> None:
        super().__init__()
        self.wte = nn.Embedding(config.vocabulary, config.width)
        self.wpe = nn.Embedding(config.positions, config.width)
        nn.init.normal_(self.wte.weight, std=0.02)
        nn.init.normal_(self.wpe.weight, std=0.02)
        self.h = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width)

        later_positions = None
        if config.written_out:
            square = (config.positions, config.positions)
            later_positions = torch.ones(square, dtype=torch.bool).triu(1)
        self.register_buffer("later_positions", later_positions)

    def forward(self, ids: Tensor) -> Tensor:
        length = ids.size(1)
        hidden = self.later_positions
        if hidden is not None:
            hidden = hidden[:length, :length]
        x = self.wte(ids) + self.wpe(torch.arange(length, device=ids.device))
        for block in self.h:
            x = block(x, hidden)
        return F.linear(self.ln_f(x), self.wte.weight)
