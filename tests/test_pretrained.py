"""Published weights, straight from Hugging Face."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, oomph
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from null_card import null_card
from python_harness import PYTHON

EXPECTED = ROOT / "runtime/tensor/tests/runtime/pytorch/values.safetensors"


def literal(path):
    return json.dumps(str(path), ensure_ascii=False)


def test_resnet18_gives_pytorchs_logits():
    try:
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    script = f"""
        let model = models::ResNet::resnet18(1000);
        model.load_weights({literal(weights)});
        model.eval();
        let waves = (Tensor::arange(0, 2 * 3 * 224 * 224).double() / 100).pow(1.2).sin();
        let logits = no_grad(|| model.forward(&waves.float().view([2, 3, 224, 224])));
        let expected = nn::load({literal(EXPECTED)})["resnet18"].clone();
        println!("{{}} {{}}", (logits - &expected).abs().max().item(), expected.std().item());
    """
    done = oomph("--device", "cpu", script=script)
    assert done.returncode == 0, done.stderr
    difference, spread = map(float, done.stdout.split())
    print(f"the largest difference is {difference:.1e}")
    assert difference < 1e-3 and spread > 0.5


def test_smollm2_gives_transformers_logits_and_tokens(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        hf_hub_download(name, "config.json")
        folder = Path(hf_hub_download(name, "model.safetensors")).parent
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    expected = tmp_path / "expected.safetensors"
    command = [PYTHON, ROOT / "tests/programs/pretrained_logits.py", folder, expected]
    subprocess.run(command, env=os.environ | null_card(tmp_path), timeout=PATIENCE, check=True)
    script = f"""
        let config = models::DecoderConfig::read({literal(folder)}).with_dtype(DType::F32);
        let model = models::Decoder::load(&config, {literal(folder)});
        let expected = nn::load({literal(expected)});
        let logits = no_grad(|| model.forward(&expected["ids"]));
        let tokens = model.generate(&expected["ids"], models::GenerateOptions::new(4));
        assert_eq!(tokens.to_vec::<i64>(), expected["tokens"].to_vec::<i64>());
        println!("{{}}", (logits - &expected["logits"]).abs().max().item());
    """
    done = oomph("--device", "cpu", script=script)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 1e-3
