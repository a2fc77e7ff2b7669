"""The Python that `oomph fit` prints runs as it is, in real PyTorch on a simulated card."""

import json
import textwrap
from pathlib import Path

import pytest
from python_harness import simulate
from test_fit import answer, refusal

MODELS = Path(__file__).parent / "pytorch"
OPTIMIZERS = ["sgd", "adagrad", "rmsprop", "adam", "adamw"]

# Runs each piece of code on a new model, and then takes a step. For each, it prints the modules
# that ran twice, and the settings of any optimizer that the code has made.
PROGRAM = """
import collections, json, sys
import torch

sys.path.insert(0, sys.argv[1])
import make_other_archives

def run(kind, code):
    build, example = make_other_archives.MODELS[kind]
    model, x = build().cuda(), example().cuda()
    optimizer = torch.optim.SGD(model.parameters())
    if code.startswith("torch.optim"):
        optimizer = eval(code)
    else:
        exec(code, {"torch": torch, "model": model, "optimizer": optimizer})

    calls = collections.Counter()
    for name, module in model.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: calls.update([name]))
    output = model(x)
    getattr(output, "logits", output).sum().backward()
    optimizer.step()
    again = [name for name, count in calls.items() if count > 1]
    return {"again": again, "fused": optimizer.defaults.get("fused")}

cases, recipe = json.load(sys.stdin)
results = {name: run(*case) for name, case in cases.items()}
exec(recipe, {"torch": torch, "MyModel": lambda: torch.nn.Conv2d(3, 8, 3)})
print(json.dumps(results))
"""


def code_of(model, *options):
    fixes = answer(f"other/{model}", "--card", "1GiB", *options)["fixes"]
    return {fix["name"]: "\n".join(fix["lines"]) for fix in fixes}


@pytest.fixture(scope="module")
def results():
    cases = {name: ("stack", code) for name, code in code_of("stack", "--batch", 99).items()}
    cases["peft"] = ("peft", code_of("peft_llama")["checkpointing"])
    for optimizer in OPTIMIZERS:
        cases[optimizer] = ("stack", code_of("stack", "--optimizer", optimizer)["fused optimizer"])
    recipe = textwrap.dedent(refusal(MODELS / "small_archive.py").partition("\n\n")[2])
    assert "torch.export.save" in recipe

    run = simulate(PROGRAM, args=[MODELS], stdin=json.dumps([cases, recipe]))
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[0])


def test_checkpoints_compute_each_layer_of_a_wrapped_llama_again(results):
    again = results["peft"]["again"]
    layers = "base_model.model.model.layers."
    assert all(name.startswith(layers) for name in again)
    assert {f"{layers}{index}.self_attn" for index in range(4)} <= set(again)


def test_no_run_of_layers_starts_with_a_change_in_place(results):
    assert {f"{index}" for index in range(0, 24, 2)} <= set(results["checkpointing"]["again"])


def test_only_optimizers_that_are_fused_on_every_version_are_told_to_be(results):
    fused = [optimizer for optimizer in OPTIMIZERS if results[optimizer]["fused"]]
    assert fused == ["sgd", "adam", "adamw"]
