"""Writes what transformers computes on the CPU with the model in a folder."""

import sys

import torch
import transformers
from safetensors.torch import save_file

folder, target = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
# "The capital of France is", for SmolLM2.
ids = torch.tensor([[504, 3575, 282, 4649, 314]])
with torch.no_grad():
    logits = model(ids).logits
tokens = model.generate(ids, max_new_tokens=4, min_new_tokens=4, do_sample=False)
save_file({"ids": ids, "logits": logits, "tokens": tokens}, target)
