"""`oomph fit` on archives from torch.export."""

import copy
import json
import random
import re
import struct
import zipfile
from pathlib import Path

import pytest
from harness import oomph

MIB = 1 << 20
EXPORTS = Path(__file__).parent / "pytorch/exports"
# The exit codes.
OK = 0
BAD_FILE = 1
MISUSE = 2
PEAKS = json.loads((EXPORTS / "peaks.json").read_text())
REFERENCE_PEAKS = json.loads((EXPORTS / "reference/peaks.json").read_text())
GRAPH = "model/models/model.json"

# PyTorch's peaks for these were counted on meta tensors. The other archives are single operations,
# which really ran on the CPU.
MODELS = [
    *["mlp", "mlp_static", "mlp_frozen", "mlp_half", "mlp_decomposed"],
    *["cnn", "cnn_eval", "cnn_channels_last", "cnn_decomposed", "unet", "volumes"],
    *["lstm", "gru", "rnn", "translator", "tied_decoder"],
]
OPERATIONS = [name for name in PEAKS if name not in MODELS]
# A run on the CPU also counts what a GPU leaves on the host: Adam's step counter, and the seed and
# the offset of each of three calls of attention.
STEP_COUNTER_BYTES = 4
RANDOM_STATE_BYTES = {"biased_attention": 3 * 16, "masked_attention": 3 * 16}
# Tiny tensors that PyTorch has at the peak, and that `oomph fit` does not simulate.
UNSIMULATED_BYTES = {
    "clamp": 4,  # a zero in backward
    "cross_entropy_each": 2 * 4,  # the total weight of two calls
    "cross_entropy_smooth": 2 * (4 + 8),  # the same, and their counts of labels
    "nll_loss": 3 * 4,  # the total weight of three calls
    "prelu": 8 * 4,  # the gradient of the slopes, which exists before its terms are freed
}


def fit(model, *options):
    path = model if isinstance(model, Path) else EXPORTS / f"{model}.pt2"
    return oomph("fit", path, *map(str, options))


def answer(model, *options):
    result = fit(model, "--json", *options)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("\n") == 1
    return json.loads(result.stdout)


def peak_tensor_bytes(model, *options):
    return answer(model, *options)["peak_tensor_bytes"]


def refusal(model, *options, code=BAD_FILE):
    result = fit(model, *options)
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    return result.stderr


def text_of(model):
    with zipfile.ZipFile(EXPORTS / f"{model}.pt2") as archive:
        return archive.read("archive/models/model.json").decode()


def nodes(program):
    return program["graph_module"]["graph"]["nodes"]


@pytest.fixture
def pack(tmp_path):
    """Writes an archive of a graph, if one is given, and of other entries."""

    def write(graph=None, entries=None):
        path = tmp_path / "model.pt2"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            if graph is not None:
                archive.writestr(GRAPH, graph if isinstance(graph, str) else json.dumps(graph))
            for name, data in (entries or {}).items():
                archive.writestr(name, data)
        return path

    return write


@pytest.mark.parametrize("name", MODELS)
def test_a_models_peak_is_pytorchs_to_the_byte(name):
    assert peak_tensor_bytes(name) == PEAKS[name]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("resnet18", 11_689_512),
        ("resnet50", 25_557_032),
        ("transformer_encoder", 3_159_040),
        ("gpt2", 124_439_808),
    ],
)
def test_a_full_size_models_peak_is_pytorchs_to_the_byte(name, parameters):
    found = answer(f"reference/{name}", "--card", "v100-32")
    assert found["peak_tensor_bytes"] == REFERENCE_PEAKS[name]
    assert found["parameters"] == parameters


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operations_peak_is_pytorchs_but_for_the_listed_bytes(name):
    on_the_host = STEP_COUNTER_BYTES + RANDOM_STATE_BYTES.get(name, 0)
    assert peak_tensor_bytes(name) == PEAKS[name] - on_the_host - UNSIMULATED_BYTES.get(name, 0)


def test_the_largest_batch_fits_and_the_next_does_not():
    largest = answer("cnn", "--card", "1GiB")["max_batch"]
    full = answer("cnn", "--card", "1GiB", "--batch", largest)
    beyond = answer("cnn", "--card", "1GiB", "--batch", largest + 1)
    assert full["fits"] and not beyond["fits"]
    assert beyond["peak_tensor_bytes"] > full["peak_tensor_bytes"] > 400 * MIB
    assert full["peak_tensor_bytes"] < full["peak_allocated"]
    assert full["peak_allocated"] <= full["peak_reserved"] <= full["available"]


def test_a_model_that_does_not_fit_gets_its_need_and_remedies_in_python():
    options = ["--card", "1GiB", "--batch", 1200]
    text = fit("translator", *options).stdout
    assert text.startswith("Training Translator with a batch of 1,200 does not fit on 1GiB.")
    assert "torch.autocast(" in text and "use_reentrant=False" in text and "::" not in text

    found = answer("translator", *options)
    assert sum(found["roles"].values()) == found["peak_allocated"] > found["available"]
    assert found["modules"][0]["module"].startswith("Translator.core")

    fixes = {fix["name"]: fix for fix in found["fixes"]}
    assert fixes["checkpointing"]["peak_allocated"] < 0.8 * found["peak_allocated"]
    assert fixes["smaller batch"]["argument"] == found["max_batch"]
    mixed = answer("translator", *options, "--precision", "bf16")
    assert fixes["autocast"]["peak_allocated"] == pytest.approx(mixed["peak_allocated"], rel=0.01)


def test_each_remedy_has_the_largest_batch_that_fits_with_it():
    def fixes(batch):
        found = answer("cnn", "--card", "1GiB", "--batch", batch)
        return {fix["name"]: fix for fix in found["fixes"]}

    largest = fixes(8)["autocast"]["max"]
    assert largest > answer("cnn", "--card", "1GiB")["max_batch"]
    assert fixes(largest)["autocast"]["fits"] and not fixes(largest + 1)["autocast"]["fits"]
    row = rf"\n  autocast .* yes +{largest:,} "
    assert re.search(row, fit("cnn", "--card", "1GiB").stdout)


def test_checkpoints_find_the_layers_of_a_llama_within_peft():
    options = ["--card", "1GiB", "--batch", 64]
    found = answer("other/peft_llama", *options)
    assert (found["fits"], found["recommended"]) == (False, "checkpointing")
    code = fit("other/peft_llama", *options).stdout.partition("Try this first:")[2]
    assert "for block in model.base_model.model.model.layers.children():" in code


@pytest.mark.parametrize(
    ("optimizer", "tensors_per_parameter"),
    [
        ("sgd", 0),
        ("momentum", 1),
        ("nesterov", 1),
        ("adagrad", 1),
        ("rmsprop", 1),
        ("adam", 2),
        ("adamw", 2),
    ],
)
def test_each_optimizer_keeps_its_state(optimizer, tensors_per_parameter):
    roles = answer("mlp", "--optimizer", optimizer)["roles"]
    expected = tensors_per_parameter * roles["parameter"]
    assert roles["optimizer_state"] == pytest.approx(expected, rel=0.1)


def test_inference_keeps_only_the_weights_and_two_layers_results():
    inputs = 784
    hidden = 2048
    classes = 10
    weights = 4 * ((inputs + 1) * hidden + (hidden + 1) * classes)
    batch = 1000
    # The input, and dropout's input, mask and result.
    expected = weights + batch * (4 * inputs + (4 + 1 + 4) * hidden)
    assert peak_tensor_bytes("mlp", "--inference", "--batch", batch) == expected


def test_each_loss_runs_and_the_models_own_goes_first():
    peaks = {
        loss: peak_tensor_bytes("lstm", "--loss", loss) for loss in ["sum", "mse", "l1", "bce"]
    }
    assert peaks["sum"] < min(peaks["mse"], peaks["l1"], peaks["bce"])
    assert answer("tied_decoder")["loss"] == "model"
    assert answer("tied_decoder", "--loss", "cross-entropy")["loss"] == "cross-entropy"
    assert "returns no scalar" in refusal("mlp", "--loss", "model")


def test_all_cards_give_a_table_that_agrees_with_each():
    table = answer("cnn", "--card", "all", "--batch", 9000)["cards"]
    cards = {row["card"]: row for row in table}
    assert cards["h100"]["fits"] and not cards["gtx1080"]["fits"]
    assert cards["t4"].items() <= answer("cnn", "--card", "t4", "--batch", 9000).items()
    assert "largest batch" in fit("cnn", "--card", "all").stdout


def test_a_fixed_batch_is_the_only_one():
    assert answer("mlp_static", "--card", "t4", "--batch", 64)["max_batch"] is None
    assert "fixed batch of 64" in refusal("mlp_static", "--batch", 8, code=MISUSE)


def test_the_range_of_the_batch_is_kept(pack):
    program = json.loads(text_of("mlp"))
    for bounds in program["range_constraints"].values():
        bounds.update(min_val=4, max_val=100)
    found = answer(pack(program), "--card", "t4")
    assert (found["max_batch"], found["max_batch_is_export_limit"]) == (100, True)
    for batch in (3, 101):
        assert "from 4 to 100" in refusal(pack(program), "--batch", batch, code=MISUSE)


def test_another_dynamic_size_can_be_set_or_be_the_batch():
    longer = answer("tied_decoder", "--size", "ids:1=500", "--size", "labels:1=500")
    assert longer["inputs"] == ["ids: i64 [8, 500]", "labels: i64 [8, 500]"]
    assert (
        peak_tensor_bytes("tied_decoder", "--batch-axis", 1, "--batch", 500)
        == longer["peak_tensor_bytes"]
    )


@pytest.mark.parametrize(
    "options, words",
    [
        (["--card", "rtx4099"], "Did you mean `rtx4090`?"),
        (["--batch", 0], "--batch"),
        (["--batch-axis", 7], "No input has an axis 7"),
        (["--size", "x:1=5"], "Its inputs are input"),
        (["--size", "input:1=5"], "not exported with a dynamic axis 1"),
        (["--size", "input:0=5"], "give `--batch`"),
        (["--inference", "--optimizer", "sgd"], "cannot be used with"),
    ],
)
def test_wrong_options_are_misuse(options, words):
    assert words in refusal("mlp", *options, code=MISUSE)


def test_the_mode_of_export_is_pointed_out():
    assert "eval mode" in fit("cnn_eval").stdout
    assert "training mode" in fit("cnn", "--inference").stdout
    notes = answer("cnn")["notes"] + answer("cnn_eval", "--inference")["notes"]
    assert " mode" not in " ".join(notes)


def test_a_caveat_that_voids_the_answer_comes_first(pack):
    warning = "There is no hardware for bf16 on t4"
    assert fit("mlp", "--card", "t4", "--precision", "bf16").stdout.startswith(warning)
    assert "bf16 on" not in fit("mlp", "--card", "l4", "--precision", "bf16").stdout
    in_bf16 = pack(text_of("mlp_half").replace('"dtype": 6', '"dtype": 13'))
    assert fit(in_bf16, "--card", "t4").stdout.startswith(warning)
    assert fit("cnn_eval", "--card", "t4").stdout.startswith("The model was exported in eval mode")

    overview = fit("mlp", "--precision", "bf16").stdout
    smallest = re.search(r"The smallest card that it fits on is (\S+)\.", overview)[1]
    assert smallest not in re.split("[ ,]", overview.splitlines()[0])


def test_stored_weights_say_which_are_tied(pack):
    def parameters(entries):
        config = {
            f"{module}.weight": {"path_name": entry, "use_pickle": False}
            for module, entry in zip(["table", "shared", "head"], entries, strict=True)
        }
        files = {f"model/data/weights/{entry}": b"values" for entry in entries}
        files["model/data/weights/model_weights_config.json"] = json.dumps({"config": config})
        return answer(pack(text_of("tied_decoder"), files))["parameters"]

    vocabulary = 4000
    width = 64
    tied = parameters(["one", "one", "one"])
    assert tied == answer("tied_decoder")["parameters"]
    assert parameters(["one", "two", "three"]) == tied + 2 * vocabulary * width


@pytest.mark.parametrize("version", ["2_5", "2_6"])
def test_a_weight_that_an_older_archive_lists_twice_counts_once(version):
    found = answer(f"other/tied_{version}", "--card", "t4")
    parameters = 4000 * 64 + 64 * 65
    assert found["parameters"] == parameters
    assert found["roles"]["parameter"] == pytest.approx(4 * parameters, abs=512)
    assert found["roles"]["optimizer_state"] == 2 * found["roles"]["parameter"]
    assert "`head.weight` has several names" in found["notes"][0]


def test_an_archive_that_cannot_show_a_tie_says_so():
    notes = " ".join(answer("other/tied_2_4", "--card", "t4")["notes"])
    assert "`table.weight` and `head.weight` both count" in notes


def test_an_archive_of_pytorch_2_4(pack):
    text = text_of("translator").replace('"requires_grad": true', '"requires_grad": false')
    assert '"-Infinity"' in text
    entries = {"serialized_exported_program.json": text.replace('"-Infinity"', "-Infinity")}
    found = answer(pack(entries=entries | {"serialized_state_dict.pt": b"\x80 never read"}))
    assert found["peak_tensor_bytes"] == peak_tensor_bytes("translator")
    assert "all were trained" in found["notes"][0]


def test_zip64_records_as_long_as_the_first_entry_do_not_mislead(pack):
    """PyTorch adds such records, which a reader can take for junk in front of the archive."""
    record_bytes = 44
    version = 45
    path = pack(entries={"resnet18/data/weights/weight_0": b"", GRAPH: text_of("mlp")})
    end_record_bytes = 22
    body = path.read_bytes()[:-end_record_bytes]
    end = path.read_bytes()[-end_record_bytes:]
    count, size, start = struct.unpack("<10xHII2x", end)
    header = struct.pack("<4sQHH8x", b"PK\6\6", record_bytes, version, version)
    record = header + struct.pack("<4Q", count, count, size, start)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, len(body), 1)
    path.write_bytes(body + record + locator + end)
    assert peak_tensor_bytes(path) == peak_tensor_bytes("mlp")


def test_all_missing_operations_are_listed(pack):
    text = text_of("mlp").replace("aten.relu.", "aten.fft_rfft.").replace("aten.linear", "my.fused")
    lines = refusal(pack(text)).splitlines()
    assert lines[1:] == ["    aten.fft_rfft.default", "    my.fused.default"]


def test_a_result_that_differs_from_the_record_is_an_error(pack):
    program = json.loads(text_of("mlp"))
    program["graph_module"]["graph"]["tensor_values"]["relu"]["sizes"][1] = {"as_int": 7}
    words = "oomph's result is f32 [64, 2048], and the archive records f32 [64, 7]"
    assert words in refusal(pack(program))


@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "the file is empty"),
        ((EXPORTS / "cnn.pt2").read_bytes()[:-30], "truncated"),
        (b"\x80\x02cos\nsystem\n.", "a pickle"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"import torch", "no zip file"),
        ({"model/data.pkl": b""}, "a checkpoint from `torch.save`"),
        ({"model/data.pkl": b"", "model/constants.pkl": b""}, "TorchScript"),
        ({"model/data/aotinductor/model/a.so": b""}, "AOTInductor"),
        ({GRAPH: b"{}"}, "missing field `graph_module`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_a_wrong_file_is_named(content, words, pack):
    path = pack(entries=content if isinstance(content, dict) else None)
    if isinstance(content, bytes):
        path.write_bytes(content)
    assert words in refusal(path)


def test_a_missing_file_and_a_folder(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.pt2")
    assert "it is a folder" in refusal(tmp_path)


def test_the_limits(pack):
    assert "the limit is 256.00 MiB" in refusal(pack(" " * (256 * MIB + 1)))
    nested = '{"as_sym_int": ' * 500 + '{"as_int": 1}' + "}" * 500
    assert "recursion limit" in refusal(pack(text_of("mlp").replace('{"as_bool": true}', nested)))
    program = json.loads(text_of("mlp"))
    nodes(program)[:] = [{"target": "a", "inputs": [], "outputs": []}] * 100_001
    assert "more than 100000 operations" in refusal(pack(program))
    assert "petabyte" in refusal("mlp", "--batch", 1 << 39)


def test_names_cannot_steer_a_terminal(pack):
    shown = fit(pack(text_of("translator").replace("Translator", "A\\u001b[2JB"))).stdout
    assert "A[2JB" in shown and "\x1b" not in shown


def places(value):
    """Each container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places(value[key])


def mutate(program, rng, targets):
    """Gives one operation another name, or one value an extreme or another value of its type."""
    if rng.random() < 0.3:
        rng.choice(nodes(program))["target"] = rng.choice(targets)
        return

    anywhere = list(places(rng.choice([program, nodes(program)])))
    kind = rng.choice([int, int, str, list, bool])
    candidates = [(owner, key) for owner, key in anywhere if type(owner[key]) is kind] or anywhere
    owner, key = rng.choice(candidates)
    donor, donor_key = rng.choice(candidates)
    if kind is int:
        owner[key] = rng.choice([0, 1, -1, -7, 3, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)])
    else:
        owner[key] = copy.deepcopy(donor[donor_key])


def assert_ends_cleanly(path, seed):
    result = fit(path, "--json")
    assert result.returncode in (OK, BAD_FILE, MISUSE), (seed, result.stderr)
    assert "panicked" not in result.stderr, (seed, result.stderr)
    return result.returncode


def test_mutated_graphs_never_panic(pack):
    texts = [text_of(name) for name in PEAKS]
    targets = sorted({node["target"] for text in texts for node in nodes(json.loads(text))})
    codes = set()
    for seed in range(600):
        rng = random.Random(seed)
        program = json.loads(rng.choice(texts))
        mutate(program, rng, targets)
        codes.add(assert_ends_cleanly(pack(program), seed))
    assert {OK, BAD_FILE} <= codes


def test_mutated_bytes_never_panic(tmp_path):
    path = tmp_path / "model.pt2"
    original = (EXPORTS / "mlp.pt2").read_bytes()
    for seed in range(200):
        rng = random.Random(seed)
        data = bytearray(original)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
        path.write_bytes(data)
        assert_ends_cleanly(path, seed)


def test_a_notebook_gives_the_same_answer(kernel):
    command = f":fit '{EXPORTS}/mlp.pt2' --card t4"
    assert kernel.json(f"{command} --json") == answer("mlp", "--card", "t4")
    assert "<table>" in kernel.run(command).shown("text/html")
    assert "No such file" in kernel.fail(":fit absent.pt2", "File")


def test_a_notebook_takes_a_config_or_its_folder(kernel):
    folder = Path(__file__).parents[1] / "runtime/tensor/tests/runtime/decoders/mistral"
    expected = answer(folder, "--card", "t4", "--generate")
    for path in [folder, folder / "config.json"]:
        assert kernel.json(f":fit '{path}' --card t4 --generate --json") == expected
