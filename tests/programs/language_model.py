"""The jobs that `oomph fit config.json` stands for, in transformers and peft.

It takes a model's folder, and then each job as the options of `oomph fit`. It prints their peaks.
"""

import argparse
import gc
import sys
from typing import Any

import peft
import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--seq", type=int)
parser.add_argument("--lora", type=int)
parser.add_argument("--lora-targets", type=lambda names: names.split(","))
parser.add_argument("--quantize")
parser.add_argument("--precision")
parser.add_argument("--checkpoint", action="store_true")
parser.add_argument("--generate", action="store_true")


def load(folder: str, job: argparse.Namespace) -> Any:
    quantization = None
    if job.quantize == "int8":
        quantization = transformers.BitsAndBytesConfig(load_in_8bit=True)
    elif job.quantize:
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=torch.bfloat16,
            bnb_4bit_use_double_quant=job.quantize == "nf4-double",
        )
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=quantization, device_map="cuda"
    )


def train(model: Any, ids: torch.Tensor, job: argparse.Namespace) -> None:
    if job.quantize:
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    if job.checkpoint:
        model.gradient_checkpointing_enable()
    if job.lora:
        adapters = peft.LoraConfig(r=job.lora, target_modules=job.lora_targets or "all-linear")
        model = peft.get_peft_model(model, adapters)
    model.train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    for _ in range(2):
        with torch.autocast("cuda", torch.bfloat16, enabled=job.precision == "bf16"):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        del loss
        optimizer.step()
        optimizer.zero_grad()


def run(folder: str, job: argparse.Namespace) -> None:
    model = load(folder, job)
    ids = torch.ones(job.batch, job.seq, dtype=torch.long).cuda()
    if job.generate:
        model.generate(ids, max_new_tokens=2, min_new_tokens=2, do_sample=False)
    else:
        train(model, ids, job)


for options in sys.argv[2:]:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    run(sys.argv[1], parser.parse_args(options.split()))
    print(f"peak of {options}: {torch.cuda.max_memory_allocated()}", flush=True)
