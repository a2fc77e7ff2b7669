"""The models of the `cpu_step` example in eager PyTorch, driven in the same way.

The arguments are a device, a model and the form of Adam, or `generate` for the Llama. On the meta
device, a counter follows every storage, as a simulated card does. `steps.py` puts `tests/pytorch`
on the path.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from counting import MetaCounter, kernels_as_on_cuda
from measuring import ROOT, timed
from torch import Tensor, nn
from training_models import Gpt2, Gpt2Config, TextCnn

IS_FOREACH = {"single-tensor": False, "foreach": True}
PROMPT_TOKENS = 16
NEW_TOKENS = 64


@dataclass
class Workload:
    model: nn.Module
    loss: Callable[[], Tensor]


def classifying(model: nn.Module, inputs: Tensor, rows: int) -> Workload:
    labels = torch.randint(16, (rows,))
    return Workload(model, lambda: F.cross_entropy(model(inputs).flatten(0, -2), labels))


def llama() -> Any:
    # Only these rows wait for the import.
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig.from_json_file(ROOT / "benchmarks/llama.json")
    model = AutoModelForCausalLM.from_config(config)
    assert model.dtype == torch.bfloat16
    return model


def workload(name: str) -> Workload:
    if name == "textcnn":
        return classifying(TextCnn(), torch.randint(TextCnn.WORDS, (400, 64)), rows=64)
    if name == "gpt2":
        config = Gpt2Config(vocabulary=8192, positions=256, width=384, heads=6, layers=4)
        return classifying(Gpt2(config), torch.randint(8192, (4, 256)), rows=4 * 256)
    if name == "llama":
        model = llama()
        ids = torch.randint(model.config.vocab_size, (1, 128))
        return Workload(model, lambda: model(ids, labels=ids, use_cache=False).loss)
    batch = {"resnet18": 16, "resnet50": 32}[name]
    images = torch.randn(batch, 3, 224, 224)
    return classifying(torchvision.models.get_model(name), images, rows=batch)


def training(work: Workload, form: str) -> Callable[[], None]:
    optimizer = torch.optim.Adam(work.model.parameters(), 1e-4, foreach=IS_FOREACH[form])

    def step() -> None:
        optimizer.zero_grad()
        work.loss().backward()
        optimizer.step()

    return step


def generation() -> Callable[[], None]:
    model = llama().eval()
    # Random weights may well choose the token that ends a text.
    model.generation_config.eos_token_id = None
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS))

    def step() -> None:
        text = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False, use_cache=True)
        assert text.numel() == PROMPT_TOKENS + NEW_TOKENS

    return step


def main(device: str, name: str, form: str) -> None:
    """Runs a step for each line of input, and prints its milliseconds."""
    with ExitStack() as modes:
        if device == "meta":
            modes.enter_context(kernels_as_on_cuda())
            modes.enter_context(MetaCounter())
            torch.set_default_device("meta")
        step = generation() if form == "generate" else training(workload(name), form)
        for _ in sys.stdin:
            print(timed(step), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
