"""Writes the archives in exports/other, whose tests need no peak from PyTorch.

    python make_other_archives.py peft    a small Llama with LoRA adapters
    python make_other_archives.py stack   a long Sequential with activations in place
    python make_other_archives.py tied    a model with tied weights, in this PyTorch's own format
    python make_other_archives.py lost    one model with no checkpoints, and with each kind of them

The first needs transformers and peft. Run `tied` with each version that the tests name.
"""

import functools
import sys
from collections.abc import Callable

import torch
from small_archive import EXPORTS, save_small
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

FOLDER = EXPORTS / "other"
LLAMA = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 352,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "use_cache": False,
}


class Tied(nn.Module):
    """It has 4000 * 64 + 64 * 65 parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(4000, 64)
        self.mix = nn.Linear(64, 64)
        self.head = nn.Linear(64, 4000, bias=False)
        self.head.weight = self.table.weight

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.head(self.mix(self.table(input_ids)))


class Checkpointed(nn.Module):
    def __init__(self, is_reentrant: bool | None) -> None:
        super().__init__()
        self.is_reentrant = is_reentrant
        self.table = nn.Embedding(100, 64)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64)) for _ in range(4)
        )

    def forward(self, input_ids: Tensor) -> Tensor:
        x = self.table(input_ids)
        for block in self.blocks:
            if self.is_reentrant is None:
                x = block(x)
            else:
                x = checkpoint(block, x, use_reentrant=self.is_reentrant)
        return x


def peft_llama() -> nn.Module:
    import peft
    import transformers

    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA))
    return peft.get_peft_model(llama, peft.LoraConfig(task_type="CAUSAL_LM"))


def stack() -> nn.Module:
    """With runs of 5 of its 24 layers, every other checkpoint would start at a ReLU."""
    pairs = [(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(inplace=True)) for _ in range(12)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


def tokens() -> Tensor:
    return torch.zeros(8, 256, dtype=torch.int64)


def images() -> Tensor:
    return torch.zeros(8, 16, 64, 64)


# How to make each model, and an example of its input.
MODELS = {"peft": (peft_llama, tokens), "stack": (stack, images), "tied": (Tied, tokens)}


CHECKPOINTS = {"unchecked": None, "checkpointed": False, "reentrant": True}


def main(kind: str) -> None:
    if kind == "lost":
        for name, is_reentrant in CHECKPOINTS.items():
            export(name, functools.partial(Checkpointed, is_reentrant), tokens)
        return
    version = "_".join(torch.__version__.split(".")[:2])
    name = {"peft": "peft_llama", "tied": f"tied_{version}"}.get(kind, kind)
    export(name, *MODELS[kind])


def export(name: str, build: Callable[[], nn.Module], example: Callable[[], Tensor]) -> None:
    with torch.device("meta"):
        model = build()
        x = example()
    batch = getattr(torch.export.Dim, "AUTO", torch.export.Dim("batch"))
    program = torch.export.export(model, (x,), dynamic_shapes=({0: batch},))
    FOLDER.mkdir(exist_ok=True)
    save_small(program, FOLDER / f"{name}.pt2", with_tracebacks=name in CHECKPOINTS)


if __name__ == "__main__":
    main(*sys.argv[1:])
