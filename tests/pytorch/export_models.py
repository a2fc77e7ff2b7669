"""The models whose archives test `oomph fit`.

`SMALL` are kept in the repository. `PUBLISHED` are other people's models at full size, whose
archives are made on demand.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import Tensor, nn

Inputs = dict[str, Tensor]


@dataclass(frozen=True)
class Case:
    """A model, its inputs by name for a batch size, and how it is exported and trained."""

    build: Callable[[], nn.Module]
    inputs: Callable[[int], Inputs]
    batch: int = 8
    dynamic: bool = True
    dynamic_length: bool = False
    decompose: bool = False
    device: str = "meta"


def floats(*shape: int, name: str = "x", dtype: torch.dtype = torch.float32) -> Any:
    return lambda batch: {name: torch.zeros(batch, *shape, dtype=dtype)}


def tokens(length: int, *names: str) -> Any:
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
        *[nn.Conv2d(3, 16, 3, padding="same"), nn.BatchNorm2d(16), nn.ReLU(inplace=True)],
        *[nn.MaxPool2d(3, 2, ceil_mode=True), nn.Dropout2d(0.1)],
        *[nn.Conv2d(16, 32, 3, groups=4), nn.GroupNorm(4, 32), nn.Hardswish(inplace=True)],
        *[nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(32, 32, 1), nn.PReLU()],
        *[nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10)],
    )


def wide_channels_last() -> Any:
    """Its peak is in backward, where a gradient of another layout than the weight's would show."""
    layers = [nn.Conv2d(256, 256, 3, padding=1), nn.Upsample(scale_factor=8), nn.ReLU()]
    model: Any = nn.Sequential(
        *layers, nn.Conv2d(256, 256, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    return model.to(memory_format=torch.channels_last)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
            return nn.Sequential(conv, nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU(0.2))

        self.first, self.second, self.third = block(3, 16), block(16, 32), block(32, 64)
        self.up = nn.ConvTranspose2d(64, 32, 2, 2)
        self.fourth, self.fifth, self.head = block(64, 16), block(32, 16), nn.Conv2d(16, 4, 1)

    def forward(self, x: Tensor) -> Any:
        first = self.first(x)
        second = self.second(F.max_pool2d(first, 2))
        x = self.fourth(torch.cat([self.up(self.third(F.max_pool2d(second, 2))), second], 1))
        x = F.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.fifth(torch.cat([x, first], 1))).permute(0, 2, 3, 1)


class Volumes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.norm = nn.Conv3d(1, 8, 3, padding=1), nn.BatchNorm3d(8)
        self.second, self.head = nn.Conv3d(8, 16, 3), nn.Linear(16, 4)

    def forward(self, x: Tensor) -> Any:
        x = self.second(F.max_pool3d(self.norm(self.first(x)).relu(), 2))
        return self.head(F.adaptive_avg_pool3d(x, 1).flatten(1))


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU | nn.RNN], directions: int = 1) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(1000, 64), nn.Linear(128 * directions, 1000)
        self.layers = kind(64, 128, 2, batch_first=True, bidirectional=directions == 2)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.layers(self.table(x))[0])


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(500, 64), nn.Linear(64, 500)
        self.core = nn.Transformer(64, 4, 1, 1, 128, batch_first=True)

    def forward(self, source: Tensor, target: Tensor) -> Any:
        mask = nn.Transformer.generate_square_subsequent_mask(target.size(1), target.device)
        masks = {"tgt_mask": mask, "tgt_is_causal": True, "src_key_padding_mask": source == 0}
        return self.head(self.core(self.table(source), self.table(target), **masks))


class TiedDecoder(nn.Module):
    """It has a weight of three names, a constant, a block under `no_grad` and its own loss."""

    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(4000, 64), nn.Linear(64, 4000, bias=False)
        self.shared = nn.Embedding(4000, 64)
        self.head.weight = self.shared.weight = self.table.weight
        self.norm, self.qkv = nn.LayerNorm(64), nn.Linear(64, 192)
        self.rates = torch.ones(64)

    def forward(self, ids: Tensor, labels: Tensor) -> Any:
        with torch.no_grad():
            angles = torch.ones_like(ids).cumsum(1)[..., None] * self.rates
        x = self.table(ids) + angles.sin()
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        weights = torch.einsum("bqd,bkd->bqk", q, k).tril().softmax(-1)
        logits = self.head(x + (weights @ v).roll(1, 1))
        loss = F.cross_entropy(logits.view(ids.numel(), -1), labels.flatten())
        return {"logits": logits, "loss": loss}


def vision(name: str) -> Case:
    def build() -> Any:
        options = {"init_weights": False} if name in ("inception_v3", "googlenet") else {}
        # RegNet works out its widths with tensors, which need values.
        with torch.device("cpu" if name.startswith("regnet") else "meta"):
            model = torchvision.models.get_model(name, **options).to("meta")
        # An archive cannot hold the named tuple of a model with auxiliary heads.
        model.register_forward_hook(lambda _, __, out: tuple(out) if options else out)
        return model

    size = 299 if name == "inception_v3" else 224
    return Case(build, floats(3, size, size), batch=32)


def hugging_face(kind: str, attention: str, *names: str, **settings: Any) -> Case:
    def build() -> Any:
        model = getattr(transformers, kind)
        config = model.config_class(attn_implementation=attention, use_cache=False, **settings)
        return model(config)

    return Case(build, tokens(128, "input_ids", *names), batch=48)


SMALL = {
    "mlp": Case(mlp, floats(28, 28, name="input"), 64),
    "mlp_static": Case(mlp, floats(28, 28, name="input"), 64, dynamic=False),
    "mlp_frozen": Case(frozen_mlp, floats(28, 28, name="input"), 64),
    "mlp_half": Case(lambda: mlp().half(), floats(784, name="input", dtype=torch.float16), 64),
    "cnn": Case(cnn, floats(3, 64, 64, name="input")),
    "cnn_eval": Case(lambda: cnn().eval(), floats(3, 64, 64, name="input")),
    "cnn_channels_last": Case(wide_channels_last, floats(256, 4, 4, name="input")),
    "cnn_decomposed": Case(lambda: cnn().eval(), floats(3, 64, 64, name="input"), decompose=True),
    "mlp_decomposed": Case(mlp, floats(28, 28, name="input"), 64, decompose=True),
    "unet": Case(UNet, floats(3, 64, 64)),
    "volumes": Case(Volumes, floats(1, 16, 32, 32)),
    "lstm": Case(partial(Recurrent, nn.LSTM), tokens(20, "x"), dynamic=False),
    "gru": Case(partial(Recurrent, nn.GRU), tokens(20, "x"), dynamic=False),
    "rnn": Case(partial(Recurrent, nn.RNN, 2), tokens(20, "x"), dynamic=False),
    "translator": Case(Translator, tokens(50, "source", "target")),
    "tied_decoder": Case(TiedDecoder, tokens(32, "ids", "labels"), dynamic_length=True),
}

FAMILIES = """alexnet vgg11_bn squeezenet1_1 densenet121 googlenet inception_v3 mobilenet_v2
mobilenet_v3_small mnasnet0_5 shufflenet_v2_x0_5 efficientnet_b0 efficientnet_v2_s regnet_y_400mf
resnext50_32x4d convnext_tiny vit_b_32 swin_t swin_v2_t maxvit_t"""
LLAMA = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 8, "num_key_value_heads": 2}
MASK = "attention_mask"

PUBLISHED = {name: vision(name) for name in FAMILIES.split()} | {
    "bert": hugging_face("BertModel", "sdpa"),
    "bert_masked_lm": hugging_face("BertForMaskedLM", "sdpa", MASK, "labels"),
    "bert_classifier": hugging_face("BertForSequenceClassification", "eager", MASK),
    "bert_answers": hugging_face("BertForQuestionAnswering", "sdpa", MASK, "token_type_ids"),
    "gpt2_lm": hugging_face("GPT2LMHeadModel", "sdpa"),
    "gpt2_lm_loss": hugging_face("GPT2LMHeadModel", "eager", MASK, "labels"),
    "gpt2_classifier": hugging_face("GPT2ForSequenceClassification", "sdpa", MASK, pad_token_id=0),
    "llama": hugging_face("LlamaForCausalLM", "sdpa", MASK, **LLAMA, **HEADS),
    "distilbert": hugging_face("DistilBertForMaskedLM", "sdpa", MASK),
    "roberta": hugging_face("RobertaForSequenceClassification", "sdpa", MASK),
}
