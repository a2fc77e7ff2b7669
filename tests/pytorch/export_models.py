"""The models whose archives test `oomph fit`, and are kept in the repository.

An archive records the names of modules and their attributes, and the tests read some of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from training_models import Gpt2, Gpt2Config

# From a batch size to the inputs by name.
InputMaker = Callable[[int], dict[str, Tensor]]


@dataclass(frozen=True)
class Case:
    """A model, its inputs, and how it is exported and trained."""

    build: Callable[[], nn.Module]
    inputs: InputMaker
    batch: int = 8
    dynamic: bool = True
    dynamic_length: bool = False
    decompose: bool = False
    device: str = "meta"


def floats(*shape: int, name: str = "x", dtype: torch.dtype = torch.float32) -> InputMaker:
    return lambda batch: {name: torch.zeros(batch, *shape, dtype=dtype)}


def tokens(length: int, *names: str) -> InputMaker:
    return lambda batch: {name: torch.zeros(batch, length, dtype=torch.int64) for name in names}


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 2048), nn.ReLU(), nn.Dropout(), nn.Linear(2048, 10)
    )


def frozen_mlp() -> nn.Module:
    model = mlp()
    model.get_submodule("1").requires_grad_(False)
    return model


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding="same"),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Dropout2d(0.1),
        nn.Conv2d(16, 32, 3, groups=4),
        nn.GroupNorm(4, 32),
        nn.Hardswish(inplace=True),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.Conv2d(32, 32, 1),
        nn.PReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(128, 10),
    )


def wide_channels_last() -> nn.Module:
    """The peak is in backward, where a gradient of another layout than the weight's would show."""
    model = nn.Sequential(
        nn.Conv2d(256, 256, 3, padding=1),
        nn.Upsample(scale_factor=8),
        nn.ReLU(),
        nn.Conv2d(256, 256, 3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return model.to(memory_format=torch.channels_last)


def transformer_encoder() -> nn.Module:
    layer = nn.TransformerEncoderLayer(d_model=256, nhead=8, dim_feedforward=1024, batch_first=True)
    return nn.TransformerEncoder(layer, num_layers=4, enable_nested_tensor=False)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
            return nn.Sequential(conv, nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU(0.2))

        self.first = block(3, 16)
        self.second = block(16, 32)
        self.third = block(32, 64)
        self.up = nn.ConvTranspose2d(64, 32, 2, 2)
        self.fourth = block(64, 16)
        self.fifth = block(32, 16)
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        second = self.second(F.max_pool2d(first, 2))
        x = self.fourth(torch.cat([self.up(self.third(F.max_pool2d(second, 2))), second], 1))
        x = F.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.fifth(torch.cat([x, first], 1))).permute(0, 2, 3, 1)


class Volumes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv3d(1, 8, 3, padding=1)
        self.norm = nn.BatchNorm3d(8)
        self.second = nn.Conv3d(8, 16, 3)
        self.head = nn.Linear(16, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.second(F.max_pool3d(self.norm(self.first(x)).relu(), 2))
        return self.head(F.adaptive_avg_pool3d(x, 1).flatten(1))


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU | nn.RNN], directions: int = 1) -> None:
        super().__init__()
        self.table = nn.Embedding(1000, 64)
        self.head = nn.Linear(128 * directions, 1000)
        self.layers = kind(64, 128, 2, batch_first=True, bidirectional=directions == 2)

    def forward(self, x: Tensor) -> Tensor:
        outputs, _state = self.layers(self.table(x))
        return self.head(outputs)


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(500, 64)
        self.head = nn.Linear(64, 500)
        self.core = nn.Transformer(64, 4, 1, 1, 128, batch_first=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(target.size(1), target.device)
        masks = {"tgt_mask": mask, "tgt_is_causal": True, "src_key_padding_mask": source == 0}
        return self.head(self.core(self.table(source), self.table(target), **masks))


class TiedDecoder(nn.Module):
    """A decoder with a weight of three names, a constant, a `no_grad` block and its own loss."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(4000, 64)
        self.head = nn.Linear(64, 4000, bias=False)
        self.shared = nn.Embedding(4000, 64)
        self.head.weight = self.shared.weight = self.table.weight
        self.norm = nn.LayerNorm(64)
        self.qkv = nn.Linear(64, 192)
        self.rates = torch.ones(64)

    def forward(self, ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            angles = torch.ones_like(ids).cumsum(1)[..., None] * self.rates
        x = self.table(ids) + angles.sin()
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        weights = torch.einsum("bqd,bkd->bqk", q, k).tril().softmax(-1)
        logits = self.head(x + (weights @ v).roll(1, 1))
        loss = F.cross_entropy(logits.view(ids.numel(), -1), labels.flatten())
        return {"logits": logits, "loss": loss}


SMALL = {
    "mlp": Case(mlp, floats(28, 28, name="input"), batch=64),
    "mlp_static": Case(mlp, floats(28, 28, name="input"), batch=64, dynamic=False),
    "mlp_frozen": Case(frozen_mlp, floats(28, 28, name="input"), batch=64),
    "mlp_half": Case(
        lambda: mlp().half(), floats(784, name="input", dtype=torch.float16), batch=64
    ),
    "cnn": Case(cnn, floats(3, 64, 64, name="input")),
    "cnn_eval": Case(lambda: cnn().eval(), floats(3, 64, 64, name="input")),
    "cnn_channels_last": Case(wide_channels_last, floats(256, 4, 4, name="input")),
    "cnn_decomposed": Case(lambda: cnn().eval(), floats(3, 64, 64, name="input"), decompose=True),
    "mlp_decomposed": Case(mlp, floats(28, 28, name="input"), batch=64, decompose=True),
    "unet": Case(UNet, floats(3, 64, 64)),
    "volumes": Case(Volumes, floats(1, 16, 32, 32)),
    "lstm": Case(partial(Recurrent, nn.LSTM), tokens(20, "x"), dynamic=False),
    "gru": Case(partial(Recurrent, nn.GRU), tokens(20, "x"), dynamic=False),
    "rnn": Case(partial(Recurrent, nn.RNN, directions=2), tokens(20, "x"), dynamic=False),
    "translator": Case(Translator, tokens(50, "source", "target")),
    "tied_decoder": Case(TiedDecoder, tokens(32, "ids", "labels"), dynamic_length=True),
}

# These are at full size.
REFERENCE = {
    "resnet18": Case(torchvision.models.resnet18, floats(3, 224, 224), batch=16),
    "resnet50": Case(torchvision.models.resnet50, floats(3, 224, 224), batch=16),
    "transformer_encoder": Case(transformer_encoder, floats(128, 256, name="src"), batch=16),
    "gpt2": Case(partial(Gpt2, Gpt2Config(written_out=True)), tokens(1024, "ids"), batch=2),
}
