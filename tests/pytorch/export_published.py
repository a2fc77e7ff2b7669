"""Other people's models at full size, whose archives `make_archives.py` makes on demand."""

from typing import Any

import torch
import torchvision
import transformers
from export_models import Case, floats, tokens
from torch import nn

VISION_MODELS = [
    "alexnet",
    "convnext_tiny",
    "densenet121",
    "efficientnet_b0",
    "efficientnet_v2_s",
    "googlenet",
    "inception_v3",
    "maxvit_t",
    "mnasnet0_5",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "regnet_y_400mf",
    "resnext50_32x4d",
    "shufflenet_v2_x0_5",
    "squeezenet1_1",
    "swin_t",
    "swin_v2_t",
    "vgg11_bn",
    "vit_b_32",
]
WITH_AUXILIARY_HEADS = ["googlenet", "inception_v3"]
SMALL_LLAMA = {
    "hidden_size": 256,
    "intermediate_size": 688,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}
MASK = "attention_mask"


def vision(name: str) -> Case:
    def build() -> nn.Module:
        options = {"init_weights": False} if name in WITH_AUXILIARY_HEADS else {}
        # RegNet works out its widths with tensors, which need values.
        with torch.device("cpu" if name.startswith("regnet") else "meta"):
            model = torchvision.models.get_model(name, **options).to("meta")
        if name in WITH_AUXILIARY_HEADS:
            # An archive cannot hold the named tuple that these models return.
            model.register_forward_hook(lambda _module, _inputs, outputs: tuple(outputs))
        return model

    size = 299 if name == "inception_v3" else 224
    return Case(build, floats(3, size, size), batch=32)


def hugging_face(class_name: str, attention: str, *more_inputs: str, **settings: Any) -> Case:
    def build() -> nn.Module:
        model = getattr(transformers, class_name)
        config = model.config_class(attn_implementation=attention, use_cache=False, **settings)
        return model(config)

    return Case(build, tokens(128, "input_ids", *more_inputs), batch=48)


PUBLISHED = {name: vision(name) for name in VISION_MODELS} | {
    "bert": hugging_face("BertModel", "sdpa"),
    "bert_masked_lm": hugging_face("BertForMaskedLM", "sdpa", MASK, "labels"),
    "bert_classifier": hugging_face("BertForSequenceClassification", "eager", MASK),
    "bert_answers": hugging_face("BertForQuestionAnswering", "sdpa", MASK, "token_type_ids"),
    "gpt2_lm": hugging_face("GPT2LMHeadModel", "sdpa"),
    "gpt2_lm_loss": hugging_face("GPT2LMHeadModel", "eager", MASK, "labels"),
    "gpt2_classifier": hugging_face("GPT2ForSequenceClassification", "sdpa", MASK, pad_token_id=0),
    "llama": hugging_face("LlamaForCausalLM", "sdpa", MASK, **SMALL_LLAMA),
    "distilbert": hugging_face("DistilBertForMaskedLM", "sdpa", MASK),
    "roberta": hugging_face("RobertaForSequenceClassification", "sdpa", MASK),
}
