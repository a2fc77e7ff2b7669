"""Writes tiny language models, and what transformers, peft and bitsandbytes compute with them.

Usage: python tests/pytorch/make_decoders.py
"""

import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from bitsandbytes import functional
from safetensors.torch import save_file
from torch import Tensor

TARGET = Path(__file__).parents[2] / "runtime/tensor/tests/runtime/decoders"

SIZES = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "eos_token_id": None,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 4.0,
    "original_max_position_embeddings": 16,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"head_dim": 8, "tie_word_embeddings": True, "rope_parameters": LLAMA3_SCALING},
    "mistral": {"sliding_window": 4},
    "qwen2": {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1},
    "qwen3": {"head_dim": 8, "num_key_value_heads": 4, "rope_parameters": YARN},
}
NEW_TOKENS = 8


def with_lora(model: Any, ids: Tensor) -> dict[str, Tensor]:
    """The adapters, and their gradients."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules="all-linear"))
    adapters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in adapters.values():
        weight.data.normal_(std=0.1)
    adapted(input_ids=ids, labels=ids).loss.backward()
    found: dict[str, Tensor] = {}
    for name, weight in adapters.items():
        saved_name = name.replace(".default", "")
        found |= {f"lora/{saved_name}": weight.data, f"lora_grad/{saved_name}": weight.grad}
    return found


def write_model(family: str, settings: dict[str, Any]) -> None:
    config = transformers.AutoConfig.for_model(family, **(SIZES | settings))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data.normal_(mean=1.0 if weight.dim() == 1 else 0.0, std=0.3)
    folder = TARGET / family
    model.save_pretrained(folder, max_shard_size="12KB" if family == "llama" else "1GB")
    (folder / "generation_config.json").unlink()

    ids = torch.randint(config.vocab_size, (2, 7))
    outputs = model(input_ids=ids, labels=ids)
    mask = torch.ones_like(ids)
    tokens = model.generate(ids, attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False)
    found = {"ids": ids, "logits": outputs.logits, "loss": outputs.loss, "tokens": tokens}
    if family == "llama":
        outputs.loss.backward()
        found |= {f"grad/{name}": weight.grad for name, weight in model.named_parameters()}
        found |= with_lora(model, ids)
    save_file({name: t.detach() for name, t in found.items()}, folder / "expected.safetensors")


def write_quantized() -> None:
    """A weight whose last block is short, and what each format restores of it."""
    weight = torch.randn(10, 24)
    nf4 = functional.dequantize_4bit(*functional.quantize_4bit(weight, quant_type="nf4"))
    rounded, scales, _ = functional.int8_vectorwise_quant(weight)
    int8 = functional.int8_vectorwise_dequant(rounded, scales)
    save_file({"weight": weight, "nf4": nf4, "int8": int8}, TARGET / "quantized.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(TARGET, ignore_errors=True)
    for name, its_settings in FAMILIES.items():
        write_model(name, its_settings)
    write_quantized()
