"""Hugging Face's Trainer on several ranks. Any argument is the value of its `fsdp`."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=256, n_head=4, vocab_size=1024))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1024, (32, 64))]
sharding = {"fsdp": sys.argv[1]} if sys.argv[1:] else {}
arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=4,
    num_train_epochs=1,
    eval_strategy="epoch",
    disable_tqdm=True,
    **sharding,
)
trainer = Trainer(
    model,
    arguments,
    train_dataset=rows,
    eval_dataset=rows[:10],
    compute_metrics=lambda predicted: {"rows": len(predicted.label_ids)},
)
trainer.train()
trainer.save_model()
