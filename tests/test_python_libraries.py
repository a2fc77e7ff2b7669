"""Ordinary programs on popular libraries run unchanged on a simulated card, along their usual path.

Each program in `programs/` runs once. Sizes are checked against arithmetic.
"""

import json
import math
import re
from pathlib import Path

import pytest
from language_models import write_hollow_weights
from python_harness import simulate

PROGRAMS = Path(__file__).parent / "programs"
OFFLINE = {"HF_HUB_OFFLINE": "1"}
MIB = 2**20
# The allocator rounds each request up to this. A block of over 1 MiB may also keep a rest of up to
# 1 MiB, which is too small to split off.
GRAIN = 512

LLAMA_LAYERS = 32
LLAMA_WIDTH = 4096
LLAMA_INNER_WIDTH = 11008
LLAMA_VOCABULARY = 32000
# Rank 16, on two projections of each layer, with two factors each.
LORA_WEIGHTS = LLAMA_LAYERS * 2 * 2 * 16 * LLAMA_WIDTH


def llama_shapes():
    """The shape of each weight of Llama 7B, by its name in a checkpoint."""
    shapes = {
        "model.embed_tokens.weight": [LLAMA_VOCABULARY, LLAMA_WIDTH],
        "model.norm.weight": [LLAMA_WIDTH],
        "lm_head.weight": [LLAMA_VOCABULARY, LLAMA_WIDTH],
    }
    of_a_layer = {
        **{f"self_attn.{part}_proj": [LLAMA_WIDTH, LLAMA_WIDTH] for part in "qkvo"},
        "mlp.gate_proj": [LLAMA_INNER_WIDTH, LLAMA_WIDTH],
        "mlp.up_proj": [LLAMA_INNER_WIDTH, LLAMA_WIDTH],
        "mlp.down_proj": [LLAMA_WIDTH, LLAMA_INNER_WIDTH],
        "input_layernorm": [LLAMA_WIDTH],
        "post_attention_layernorm": [LLAMA_WIDTH],
    }
    for layer in range(LLAMA_LAYERS):
        for name, shape in of_a_layer.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
    return shapes


LLAMA_WEIGHTS = sum(map(math.prod, llama_shapes().values()))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Llama 7B in half precision. The file is one hole, so it takes no room on the disk."""
    folder = tmp_path_factory.mktemp("llama")
    configuration = {"model_type": "llama", "dtype": "float16"}
    (folder / "config.json").write_text(json.dumps(configuration))
    return write_hollow_weights(folder, llama_shapes(), "F16")


def run_healthy(name, *options, args=()):
    """Runs a program that fits, leaks nothing, and needs nothing that oomph lacks."""
    run = simulate(PROGRAMS / name, *options, args=args, env=OFFLINE)
    assert run.returncode == 0, run.stdout + run.stderr
    report = run.report
    assert report["fits"] is True, report["verdict"]
    assert not report["leaking"], report["causes"]
    assert report["unmodelled_calls"] == []
    assert [gap for gap in report["unseen"] if gap["kind"] == "fault"] == []
    return run


def guessed_lines(name, run):
    """The text of each line that is a guess, with the library in which it was made."""
    lines = (PROGRAMS / name).read_text().splitlines()
    return {
        (lines[int(guess["site"].rpartition(":")[2]) - 1].strip(), guess["library"])
        for guess in run.report["guesses"]
    }


def saved_files(run):
    return {Path(path).name for path in run.report["held_back_files"]}


def printed_number(run, label):
    return int(re.search(rf"^{label}: (\d+)$", run.stdout, re.MULTILINE)[1])


def assert_bytes(measured, exact, tensors, large=0):
    """Blocks are their tensors' bytes, and at most what the allocator adds to so many of them."""
    assert exact <= measured <= exact + tensors * GRAIN + large * MIB


def test_resnet_with_a_scaler_and_loader_workers():
    run = run_healthy("resnet_scaler.py")
    # A skipped step would have halved the scale.
    assert "validated with scale 65536.0" in run.stdout
    assert "best.pt" in saved_files(run)
    assert {"workers", "cudnn_workspace"} <= {gap["kind"] for gap in run.report["unseen"]}
    roles = run.report["roles"]
    weights = 11_181_642
    running_statistics = 9600
    assert_bytes(roles["parameter"], 4 * (weights + running_statistics), tensors=122, large=8)
    assert_bytes(roles["optimizer_state"], 4 * weights, tensors=62, large=8)
    assert guessed_lines("resnet_scaler.py", run) == {
        ("if not torch.isfinite(loss):", None),
        ("if total < best:", None),
    }


def test_trainer_evaluates_and_saves():
    run = run_healthy("trainer.py")
    assert "eval_loss" in run.stdout
    assert {"model.safetensors", "optimizer.pt"} <= saved_files(run)
    width = 256
    embeddings = (5000 + 1024) * width
    layer = 12 * width**2 + 13 * width
    weights = embeddings + 2 * layer + 2 * width
    assert_bytes(run.report["roles"]["parameter"], 4 * weights, tensors=28, large=1)
    assert_bytes(run.report["roles"]["optimizer_state"], 8 * weights, tensors=3 * 28, large=2)
    # Neither its check for NaN nor its logging is a guess. Its choice of the best model may be.
    assert guessed_lines("trainer.py", run) <= {("trainer.train()", "transformers")}


def test_lora_on_7b():
    run = run_healthy("lora.py", "--card", "a100-40gb")
    roles = run.report["roles"]
    # The two buffers of rotary frequencies take a grain each.
    assert roles["parameter"] == 2 * LLAMA_WEIGHTS + 4 * LORA_WEIGHTS + 2 * GRAIN
    assert roles["optimizer_state"] == 8 * LORA_WEIGHTS
    assert roles["activation"] > roles["other"]
    assert printed_number(run, "host KiB") < 2 * MIB
    assert run.report["guesses"] == []


def test_qlora_on_7b(checkpoint):
    run = run_healthy("qlora.py", args=[checkpoint])
    in_half_precision = (2 * LLAMA_VOCABULARY + 2 * LLAMA_LAYERS + 1) * LLAMA_WIDTH
    in_four_bits = LLAMA_WEIGHTS - in_half_precision
    # 64 weights share a scale of one byte, and 256 of those share one of four bytes.
    scales = in_four_bits // 64 + 4 * in_four_bits // (64 * 256)
    exact = 2 * in_half_precision + in_four_bits // 2 + scales
    # Only a feed-forward block's three matrices leave a rest in their segments. A quantised matrix
    # has five small tensors with it.
    loaded = printed_number(run, "loaded bytes")
    assert_bytes(loaded, exact, tensors=5 * 7 * LLAMA_LAYERS, large=3 * LLAMA_LAYERS)
    # Each moment takes a byte, and 256 of them share a scale. The two tables of codes are shared.
    moments = 2 * (LORA_WEIGHTS + 4 * LORA_WEIGHTS // 256)
    assert run.report["roles"]["optimizer_state"] == moments + 2 * 1024
    assert printed_number(run, "host KiB") < 2 * MIB
    assert run.report["guesses"] == []


def test_generate_reaches_its_full_length():
    run = run_healthy("generate.py")
    for way in ["greedy", "sampled", "beams", "sampled beams"]:
        assert f"{way}: 20 tokens" in run.stdout.splitlines()
    [(line, library)] = guessed_lines("generate.py", run)
    assert "model.generate(" in line
    assert library == "transformers"


def test_packed_lstm_has_its_true_lengths():
    run = run_healthy("packed_lstm.py")
    words = sum(range(20, 52))
    printed = {line for line in run.stdout.splitlines() if line.startswith("packed")}
    assert printed == {f"packed {words}, kept {words}"}
    assert run.report["guesses"] == []
    # Each of two directions has four gates over its input and its state, with two biases.
    layers = sum(2 * 4 * 256 * (inputs + 256 + 2) for inputs in (128, 2 * 256))
    assert run.report["roles"]["parameter"] == 4 * (10_000 * 128 + layers)


def test_lightning_validates_and_saves():
    run = run_healthy("lightning_fit.py")
    assert "validated in 16-mixed" in run.stdout
    assert any(name.endswith(".ckpt") for name in saved_files(run))
    weights = (256 + 1) * 2048 + (2048 + 1) * 10
    assert_bytes(run.report["roles"]["optimizer_state"], 8 * weights, tensors=8, large=2)
    # Early stopping compares made-up losses.
    fit = "trainer.fit(Classifier(), loader(20_000), loader(256))"
    assert (fit, "lightning") in guessed_lines("lightning_fit.py", run)


def test_device_map_spreads_a_model_over_two_cards(checkpoint):
    run = run_healthy("two_cards.py", "--gpus", 2, args=[checkpoint])
    assert "devices: ['cuda:0', 'cuda:1']" in run.stdout
    assert "tokens: 20" in run.stdout
    assert {"kind": "hub_kernels"} in run.report["unseen"]
    # Each card has half of the layers and one embedding, so they differ only by the last norm.
    first, second = (device["peak_allocated"] for device in run.report["devices"])
    half = 4 * (LLAMA_WEIGHTS - LLAMA_WIDTH) // 2
    assert min(first, second) > half
    assert_bytes(run.report["roles"]["parameter"], half, tensors=2 + 4 * LLAMA_WIDTH // GRAIN)
