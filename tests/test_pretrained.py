"""Published weights, straight from Hugging Face."""

import json

import pytest
from harness import ROOT, oomph
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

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
