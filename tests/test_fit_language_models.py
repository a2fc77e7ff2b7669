"""`oomph fit` on a Hugging Face config.json."""

import json
import math
import re

import pytest
from harness import ROOT, oomph
from language_models import LLAMA_3_8B, MISTRAL_7B, weight_shapes, write_hollow_model
from python_harness import side_by_side

BAD_FILE = 1
MISUSE = 2
PROGRAM = ROOT / "tests/programs/language_model.py"
EXPORTS = ROOT / "tests/pytorch/exports"
CARD = "a100-80"
# Few layers keep a run short, and leave the most weight to all that is not a layer's.
SHALLOW = MISTRAL_7B | {"num_hidden_layers": 2}
# Each entry is one run of Python.
JOBS = {
    "plain": (
        LLAMA_3_8B,
        ["--seq 1024 --lora 16", "--seq 2048 --lora 16 --checkpoint", "--seq 8192 --generate"],
    ),
    "quantised": (
        LLAMA_3_8B,
        ["--seq 1024 --lora 16 --quantize nf4", "--seq 2048 --lora 16 --quantize nf4 --checkpoint"],
    ),
    "shallow": (
        SHALLOW,
        [
            "--seq 512",
            "--seq 30001 --generate",
            "--seq 4000 --batch 4 --generate --quantize int8",
            "--seq 4000 --lora 16 --quantize int8 --checkpoint",
            "--seq 8192 --lora 8 --lora-targets q_proj,v_proj --checkpoint",
            "--seq 2048 --lora 16 --quantize nf4-double --precision bf16",
        ],
    ),
}


def write_config(folder, config):
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    return path


def answer(path, options):
    done = oomph("fit", path, "--json", *options.split())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(path, options="", code=BAD_FILE):
    done = oomph("fit", path, *options.split())
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    return " ".join(done.stderr.split())


@pytest.fixture
def shallow(tmp_path):
    return write_config(tmp_path, SHALLOW)


@pytest.fixture(scope="module")
def in_python(tmp_path_factory):
    """Gives the folder of a run of Python, and the peak of each of its jobs."""
    folders = {
        name: write_hollow_model(tmp_path_factory.mktemp(name), config)
        for name, (config, _) in JOBS.items()
    }
    shared = {"program": PROGRAM, "options": ["--card", CARD], "env": {"HF_HUB_OFFLINE": "1"}}
    runs = {name: shared | {"args": [folders[name], *jobs]} for name, (_, jobs) in JOBS.items()}
    with side_by_side(runs) as run_of:

        def result(name):
            run = run_of(name)
            peaks = dict(re.findall(r"^peak of (.*): (\d+)$", run.stdout, re.M))
            assert list(peaks) == JOBS[name][1], run.stdout + run.stderr
            return folders[name], peaks

        yield result


@pytest.mark.parametrize("name", JOBS)
def test_the_peak_is_that_of_transformers_and_peft(in_python, name):
    folder, peaks = in_python(name)
    for options, peak in peaks.items():
        ours = answer(folder, f"--card {CARD} {options}")["peak_allocated"]
        assert ours == pytest.approx(int(peak), rel=0.02), options


def test_the_largest_batch_and_each_fix_are_those_of_a_run(shallow):
    job = "--card rtx3060 --seq 2048 --lora 16"
    found = answer(shallow, f"{job} --batch 8")
    assert not found["fits"]
    assert found["parameters"] == sum(map(math.prod, weight_shapes(SHALLOW).values()))
    largest = found["max_batch"]
    assert answer(shallow, f"{job} --batch {largest}")["fits"]
    assert not answer(shallow, f"{job} --batch {largest + 1}")["fits"]

    fixes = {fix["name"]: fix for fix in found["fixes"]}
    for name, option, code in [
        ("checkpointing", "--checkpoint", "gradient_checkpointing=True  # in TrainingArguments"),
        ("autocast", "--precision bf16", "bf16=True  # in TrainingArguments"),
        ("4-bit weights", "--quantize nf4", "BitsAndBytesConfig(load_in_4bit=True"),
    ]:
        assert code in fixes[name]["lines"][0]
        asked = answer(shallow, f"{job} --batch 8 {option}")
        assert asked["peak_allocated"] == fixes[name]["peak_allocated"], name
        assert name not in [fix["name"] for fix in asked["fixes"]]
    assert fixes["smaller batch"]["lines"][0].startswith(f"per_device_train_batch_size={largest} ")


def test_training_all_weights_is_told_of_adapters_also_in_a_combination(shallow):
    found = answer(shallow, "--card 4GiB --seq 2048 --batch 2")
    fixes = {fix["name"]: fix for fix in found["fixes"]}
    assert {"LoRA", "QLoRA", "fused optimizer"} <= fixes.keys()
    in_eight_bits = answer(shallow, "--card 4GiB --seq 2048 --batch 2 --optimizer adamw8bit")
    assert in_eight_bits["peak_allocated"] == fixes["8-bit optimizer"]["peak_allocated"]
    best = fixes["best combination"]
    assert {"LoRA", "checkpointing"} <= set(best["parts"])
    assert best["peak_allocated"] < fixes["LoRA"]["peak_allocated"]


def test_generation_gives_the_longest_context(shallow):
    job = "--card t4 --generate --weights fp16 --batch 2"
    found = answer(shallow, f"{job} --seq 100000")
    longest = found["max_seq"]
    assert answer(shallow, f"{job} --seq {longest}")["fits"]
    assert not answer(shallow, f"{job} --seq {longest + 1}")["fits"]
    assert found["recommended"] == "shorter context"
    assert "made for at most 32,768 tokens" in str(found["notes"])
    assert "--weights fp16" in str(answer(shallow, "--card t4 --generate")["notes"])


def test_a_page_is_written(shallow, tmp_path):
    answer(tmp_path, f"--card {CARD} --generate --html {tmp_path}/page.html")
    assert "MistralForCausalLM" in (tmp_path / "page.html").read_text()
    assert oomph("fit", tmp_path, "--html", shallow).returncode != 0
    assert json.loads(shallow.read_text()) == SHALLOW


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_from_windows_reads_the_same(shallow, encoding):
    expected = answer(shallow, "--generate")
    shallow.write_text(json.dumps(SHALLOW, indent=2), encoding=encoding, newline="\r\n")
    assert answer(shallow, "--generate") == expected


def test_a_model_that_was_saved_quantised_counts_so(shallow, tmp_path):
    expected = answer(shallow, "--generate --quantize nf4")
    saved = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    write_config(tmp_path, SHALLOW | {"quantization_config": saved})
    assert answer(shallow, "--generate") == expected


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "not valid JSON"),
        ('{"model_type": "llama",', "not valid JSON"),
        ("[" * 10_000, "not valid JSON"),
        ("[]", "not a JSON object"),
        ("{}", "no `model_type`"),
        ({"model_type": "gpt2"}, '"gpt2"'),
        ({"model_type": "qwen3_moe"}, '"qwen3_moe"'),
        ({"architectures": ["MistralForSequenceClassification"]}, "SequenceClassification"),
        ({"hidden_size": "4096"}, "`hidden_size`"),
        ({"hidden_size": 4097}, "`hidden_size`"),
        ({"num_attention_heads": 0}, "`num_attention_heads`"),
        ({"num_key_value_heads": 5}, "`num_key_value_heads`"),
        ({"num_hidden_layers": 10**9}, "`num_hidden_layers`"),
        ({"vocab_size": -1}, "`vocab_size`"),
        ({"rope_scaling": {"rope_type": "longrope"}}, '"longrope"'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "lacks `low_freq_factor`"),
        ({"quantization_config": {"quant_method": "awq"}}, '"awq"'),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_config_that_cannot_be_used_points_to_python(shallow, config, cause):
    shallow.write_text(config if isinstance(config, str) else json.dumps(SHALLOW | config))
    message = refusal(shallow)
    assert cause in message
    assert "oomph python" in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--quantize nf4", "--lora"),
        ("--lora 8 --lora-targets query", "q_proj, k_proj"),
        ("--lora-targets q_proj", "--lora"),
        ("--generate --checkpoint", "--checkpoint"),
        ("--size input_ids:1=5", "--seq"),
        ("--seq 0", "--seq"),
        ("--seq 99999999999", "at most"),
    ],
)
def test_options_that_make_no_sense(shallow, options, cause):
    message = refusal(shallow, options, MISUSE)
    assert cause in message
    assert ".rs" not in message


def test_an_absurd_job_is_refused(shallow):
    assert "cannot simulate" in refusal(shallow, "--seq 16777216 --batch 16777216")


def test_an_export_takes_only_checkpoints():
    model = EXPORTS / "tied_decoder.pt2"
    assert "config.json" in refusal(model, "--lora 8", MISUSE)
    job = "--card t4 --batch 64"
    [fix] = [fix for fix in answer(model, job)["fixes"] if fix["name"] == "checkpointing"]
    placed = answer(model, f"{job} --checkpoint")
    assert placed["peak_allocated"] == fix["peak_allocated"]
    assert any(fix["lines"][0] in note for note in placed["notes"])
    assert "checkpointing" not in [fix["name"] for fix in placed["fixes"]]
