"""Published configurations of language models, and folders that stand for their checkpoints."""

import json
import math
from pathlib import Path
from typing import Any

LLAMA_3_8B: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 500000.0,
    "torch_dtype": "bfloat16",
    "vocab_size": 128256,
}
MISTRAL_7B: dict[str, Any] = LLAMA_3_8B | {
    "architectures": ["MistralForCausalLM"],
    "model_type": "mistral",
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "vocab_size": 32000,
}
HALF_BYTES = 2


def weight_shapes(config: dict[str, Any]) -> dict[str, list[int]]:
    """The tensors of a Llama or a Mistral."""
    width = config["hidden_size"]
    inner = config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    of_layer = {
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
        "input_layernorm": [width],
        "post_attention_layernorm": [width],
    }
    table = [config["vocab_size"], width]
    shapes = {"model.embed_tokens": table, "model.norm": [width], "lm_head": table}
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in of_layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def write_hollow_model(folder: Path, config: dict[str, Any]) -> Path:
    """A model in bf16 whose weights are one hole, so that they take no room on the disk."""
    (folder / "config.json").write_text(json.dumps(config))
    return write_hollow_weights(folder, weight_shapes(config), "BF16")


def write_hollow_weights(folder: Path, shapes: dict[str, list[int]], dtype: str) -> Path:
    """A safetensors file of a 16-bit type, whose values are one hole."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start = end
        end += HALF_BYTES * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return folder
