"""`oomph python --advise` and `--card all`."""

import json
import textwrap

import pytest
from python_harness import side_by_side, simulate

# A trial agrees with the program edited by hand within this share.
AGREEMENT = 0.01

MODEL = """
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 4096), nn.GELU(), nn.Linear(4096, 256))

    def forward(self, x):
        return x + self.layers(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(2000, 256)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.head = nn.Linear(256, 2000)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x).flatten(0, 1)


def evaluate(model, batches):
\tlosses = []
\tfor tokens in batches:
\t\tscores = model(tokens.cuda())
\t\tloss = nn.functional.cross_entropy(scores, tokens.cuda().flatten())
\t\tlosses.append(loss)
\treturn losses
"""

TRAINING = """
import torch
import torch.nn.functional as F
from net import Net, evaluate

BATCH = 16  # größer
data = torch.randint(0, 2000, (64, 64))
batches = torch.utils.data.DataLoader(data, BATCH)
model = Net().cuda()
optimizer = torch.optim.AdamW(
    model.parameters(),
    lr=1e-3,
    foreach=True,  # the default
)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
sizes = set()
for epoch in range(2):
    for tokens in batches:
        tokens = tokens.cuda()
        optimizer.zero_grad()
        F.cross_entropy(model(tokens), tokens.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        sizes.update(tokens.shape)
        if scheduler is not None:
            scheduler.step()
    evaluate(model, batches)
"""

STEP = TRAINING[
    TRAINING.index("        optimizer.zero_grad()") : TRAINING.index("        sizes.up")
]
LOOP = "for epoch in range(2):\n"

# Each remedy as a person would write it, as pairs of old and new text.
BY_HAND = {
    "letting go of the leak": [("losses.append(loss)", "losses.append(loss.item())")],
    "no_grad": [("def evaluate", "import torch\n@torch.no_grad()\ndef evaluate")],
    "fused optimizer": [("foreach=True", "fused=True")],
    "8-bit optimizer": [
        (
            "optimizer = torch.optim.AdamW",
            "import bitsandbytes as b\noptimizer = b.optim.AdamW8bit",
        ),
        ("foreach=True,", ""),
    ],
    "allocator options": [
        (
            "import torch\n",
            'import os\nos.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"\n'
            "import torch\n",
        )
    ],
    "checkpointing": [
        ("x = block(x)", "x = checkpoint(block, x, use_reentrant=False)"),
        ("from torch import nn", "from torch import nn\nfrom torch.utils.checkpoint import *"),
    ],
    "autocast": [
        (LOOP, f"scaler = torch.amp.GradScaler()\n{LOOP}"),
        (
            STEP,
            """\
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(tokens), tokens.flatten())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
""",
        ),
    ],
    "smaller batch with accumulation": [
        ("BATCH = 16", "BATCH = 8"),
        ("    for tokens in batches:", "    for number, tokens in enumerate(batches, 1):"),
        (
            STEP,
            """\
        (F.cross_entropy(model(tokens), tokens.flatten()) / 2).backward()
        if number % 2 == 0:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
""",
        ),
    ],
}

TRAINER = """
import torch
import transformers

config = transformers.GPT2Config(n_layer=2, n_embd=256, n_head=4, vocab_size=500)
model = transformers.AutoModelForCausalLM.from_config(config)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 500, (16, 512))]
settings = {"per_device_train_batch_size": 8, "disable_tqdm": True}
arguments = transformers.TrainingArguments("out", **settings)
transformers.Trainer(model, arguments, train_dataset=rows).train()
"""

LIGHTNING = """
import lightning
import torch
from torch import nn


class Stack(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        pairs = [(nn.Conv1d(64, 64, 1), nn.GELU()) for _ in range(4)]
        self.layers = nn.Sequential(*(layer for pair in pairs for layer in pair))

    def training_step(self, batch):
        return self.layers(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, fused=True)


batches = torch.utils.data.DataLoader(torch.zeros(16, 64, 4096), batch_size=8)
lightning.Trainer(max_epochs=2).fit(Stack(), batches)
"""

BY_ARGUMENT = """
import sys
import torch
from torch import nn

batch = int(sys.argv[1].removeprefix("--batch="))
pairs = [(nn.Linear(4096, 4096), nn.GELU()) for _ in range(4)]
model = nn.Sequential(*(layer for pair in pairs for layer in pair)).cuda()
optimizer = torch.optim.Adam(model.parameters())
for step in range(3):
    loss = model(torch.randn(batch, 256, 4096, device="cuda")).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""

CARRIED_STATE = """
import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(512, 512)
        self.head = nn.Linear(512, 512)
        self.state = 0

    def forward(self, x):
        self.state = torch.tanh(self.cell(x) + self.state)
        return self.head(self.state)


def main():
    model = Recurrent().cuda()
    first = torch.optim.SGD(model.cell.parameters(), 0.1, fused=True)
    second = torch.optim.SGD(model.head.parameters(), 0.1, fused=True)
    for step in range(9):
        loss = model(torch.randn(4096, 512, device="cuda")).mean()
        loss.backward(retain_graph=True)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        first.step()
        second.step()
        model.zero_grad()


main()
"""


def write(folder, files, replacements=()):
    folder.mkdir()
    for old, _ in replacements:
        assert sum(text.count(old) for text in files.values()) == 1, old
    for name, text in files.items():
        for old, new in replacements:
            text = text.replace(old, new)
        (folder / name).write_text(text)
    return {"program": folder / "train.py", "cwd": folder}


def with_edits(files, edits):
    """The files with the lines that a report names."""
    lines = {name: text.split("\n") for name, text in files.items()}
    for edit in reversed(edits):
        place = slice(edit["line"] - 1, edit["line"] - 1 + len(edit["removed"]))
        assert lines[edit["path"]][place] == edit["removed"]
        lines[edit["path"]][place] = edit["added"]
    return {name: "\n".join(text) for name, text in lines.items()}


def fixes_of(report):
    return {fix["name"]: fix for fix in report["fixes"]}


def reasons_of(report):
    return {remedy["name"]: remedy["reason"] for remedy in report["not_applied"]}


def code_of(fix):
    return "\n".join(fix["lines"])


def assert_agree(fixes, jobs):
    with side_by_side(jobs) as result_of:
        for name in jobs:
            by_hand = result_of(name).report
            assert fixes[name]["fits"] == by_hand["fits"], name
            peak = pytest.approx(by_hand["peak_allocated"], rel=AGREEMENT)
            assert fixes[name]["peak_allocated"] == peak, name


FILES = {"train.py": TRAINING, "net.py": MODEL}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    job = write(tmp_path_factory.mktemp("advice") / "plain", FILES)
    done = simulate(job["program"], "--advise", cwd=job["cwd"])
    assert done.returncode == 0, done.stderr
    assert {file.name: file.read_text() for file in job["cwd"].iterdir()} == FILES
    return done.report


def test_each_remedy_has_the_peak_of_the_program_edited_by_hand(plain, tmp_path):
    fixes = fixes_of(plain)
    assert set(fixes) == set(BY_HAND), plain["not_applied"]
    jobs = {name: write(tmp_path / name, FILES, edits) for name, edits in BY_HAND.items()}
    assert_agree(fixes, jobs)
    for name in ["letting go of the leak", "no_grad", "checkpointing"]:
        assert fixes[name]["peak_allocated"] < 0.9 * plain["peak_allocated"]
    assert fixes["8-bit optimizer"]["peak_allocated"] < 0.95 * plain["peak_allocated"]
    assert "fault" not in [gap["kind"] for gap in plain["unseen"]]
    assert fixes["checkpointing"]["extra_compute"] > 0.05
    assert fixes["smaller batch with accumulation"]["extra_compute"] == pytest.approx(0)


def test_a_leak_is_mended_first_even_where_the_program_fits(plain):
    assert plain["fits"] and plain["leaking"]
    assert (plain["recommended"], plain["still_leaks"]) == ("letting go of the leak", False)
    assert fixes_of(plain)["letting go of the leak"]["lines"] == [
        "# net.py, in place of line 33:\n\t\tlosses.append(loss.item())"
    ]
    # The search ends with the data, and says so.
    assert (plain["batch"], plain["max_batch"]) == (16, 64)
    assert not fixes_of(plain)["letting go of the leak"]["is_limit"]


def test_the_edits_keep_the_layout_and_the_meaning_of_the_step(plain):
    def edited(name):
        return "".join(with_edits(FILES, fixes_of(plain)[name]["edits"]).values())

    scaled = BY_HAND["autocast"][1][1].replace('"cuda"', '"cuda", torch.float16')
    assert f"scaler = torch.amp.GradScaler()\n{LOOP}" in edited("autocast")
    assert scaled in edited("autocast")
    accumulated = """\
        tokens = tokens.cuda()
        (F.cross_entropy(model(tokens), tokens.flatten()) / 2).backward()
        if next(batch_numbers) % 2 == 0:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if scheduler is not None:
                scheduler.step()
            optimizer.zero_grad()
        sizes.update(tokens.shape)
    evaluate(model, batches)
"""
    assert "An update now takes 2" in code_of(fixes_of(plain)["smaller batch with accumulation"])
    assert accumulated in edited("smaller batch with accumulation")
    assert "BATCH = 8  # größer" in edited("smaller batch with accumulation")
    assert "\t\twith torch.no_grad():\n\t\t\tscores = model(" in edited("no_grad")
    assert "    fused=True,\n    foreach=None,  # the default\n" in edited("fused optimizer")


def test_a_models_own_state_and_two_optimizers_keep_their_meaning(tmp_path):
    files = {"train.py": CARRIED_STATE}
    job = write(tmp_path / "advised", files)
    fixes = fixes_of(simulate(job["program"], "--advise", cwd=job["cwd"]).report)

    def edited(name):
        return with_edits(files, fixes[name]["edits"])["train.py"]

    cut = "retain_graph=True)\n        model.state = model.state.detach()\n"
    assert cut in edited("letting go of the leak")
    scaled = """\
        scaler.unscale_(first)
        scaler.unscale_(second)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(first)
        scaler.step(second)
        scaler.update()
"""
    assert scaled in edited("autocast")


def test_a_remedy_that_only_slows_a_leak_says_so_and_no_scaler_meets_a_manual_update():
    program = """
        import torch

        model = torch.nn.Linear(1024, 1024).cuda()
        kept = []
        for step in range(9):
            results = model(torch.randn(4096, 1024, device="cuda"))
            results.mean().backward()
            model.weight.data -= model.weight.grad
            kept.append({"results": results.detach()})
    """
    report = simulate(program, "--advise").report
    assert reasons_of(report)["autocast"] == "oomph found no line of yours to change for it."
    report = simulate(program, "--advise", "--card", "a10").report
    assert (report["recommended"], report["still_leaks"]) == ("autocast", True)


def test_trainer_gets_fields_of_its_arguments_also_where_no_line_names_them(tmp_path):
    files = {"train.py": TRAINER}
    job = write(tmp_path / "advised", files)
    report = simulate(job["program"], "--advise", "--card", "a10", cwd=job["cwd"]).report
    fields = {
        "autocast": "bf16=True",
        "checkpointing": "gradient_checkpointing=True",
        "8-bit optimizer": 'optim="adamw_bnb_8bit"',
    }
    fixes = fixes_of(report)
    jobs = {}
    for name, field in fields.items():
        assert fixes[name]["lines"] == [
            f"# For the TrainingArguments that train.py:9 makes:\n{field}"
        ]
        jobs[name] = write(tmp_path / name, files, [("**settings", f"**settings, {field}")])
    name = "smaller batch with accumulation"
    assert "per_device_train_batch_size=4" in code_of(fixes[name])
    assert "gradient_accumulation_steps=2" in code_of(fixes[name])
    jobs[name] = write(tmp_path / name, files, [(": 8,", ': 4, "gradient_accumulation_steps": 2,')])
    assert_agree(fixes, {name: {**job, "options": ["--card", "a10"]} for name, job in jobs.items()})
    assert reasons_of(report)["fused optimizer"] == "The program has it already."


def test_lightning_gets_flags_of_its_trainer_in_a_notebook(tmp_path):
    definition, _, training = LIGHTNING.partition("batches = ")
    sources = ["%matplotlib inline" + definition, "!true\nbatches = " + training]
    cells = [{"cell_type": "code", "metadata": {}, "source": source} for source in sources]
    (tmp_path / "fit.ipynb").write_text(json.dumps({"cells": cells, "nbformat": 4}))
    report = simulate(tmp_path / "fit.ipynb", "--advise", cwd=tmp_path).report
    fixes = fixes_of(report)
    flags = {
        "autocast": [("max_epochs=2", 'max_epochs=2, precision="16-mixed"')],
        "smaller batch with accumulation": [
            ("max_epochs=2", "max_epochs=2, accumulate_grad_batches=2"),
            ("batch_size=8", "batch_size=4"),
        ],
    }
    for name, replacements in flags.items():
        assert all(new in code_of(fixes[name]) for _, new in replacements)
        assert code_of(fixes[name]).startswith("# cell 2, in place of line")
    files = {"train.py": LIGHTNING}
    assert_agree(fixes, {name: write(tmp_path / name, files, flags[name]) for name in flags})
    assert fixes["checkpointing"]["peak_allocated"] < 0.9 * report["peak_allocated"]
    assert reasons_of(report)["8-bit optimizer"] == "Its optimizer has no such form."


def test_the_largest_batches_are_limits_and_the_cheapest_fix_fits(tmp_path):
    options = ["--card", "2GiB"]
    done = simulate(
        BY_ARGUMENT, *options, "--advise", "--batch", 32, "--deny", args=["--batch={batch}"]
    )
    report = done.report
    assert (done.returncode, report["fits"], report["batch"]) == (1, False, 32)
    fix = fixes_of(report)[report["recommended"]]
    assert fix["fits"] and fix["results"] in ("same", "rounding")
    assert "# On the command line, " in code_of(fix)
    assert not fixes_of(report)["fused optimizer"]["fits"]

    largest = report["max_batch"]
    edited = with_edits({"train.py": textwrap.dedent(BY_ARGUMENT)}, fix["edits"])["train.py"]
    runs = {
        "largest": (BY_ARGUMENT, largest),
        "beyond": (BY_ARGUMENT, largest + 1),
        "fixed": (edited, fix["argument"]),
    }
    jobs = {
        name: {"program": program, "options": options, "args": [batch]}
        for name, (program, batch) in runs.items()
    }
    with side_by_side(jobs) as result_of:
        assert [result_of(name).report["fits"] for name in runs] == [True, False, True]
        assert result_of("fixed").report["peak_allocated"] == fix["peak_allocated"]


def test_remedies_combine_where_none_is_enough_and_a_failing_one_says_so():
    program = BY_ARGUMENT.replace("batch, 256", "32, 256").replace(
        "    loss.backward()",
        "    assert loss.dtype == torch.float32, 'too coarse'\n    loss.backward()",
    )
    text = simulate(program, "--card", "2GiB", "--advise", args=[0], as_json=False).stdout
    words = " ".join(text.split())
    assert "The cheapest fix is checkpointing + 8-bit optimizer: it fits" in words
    assert "autocast The program fails under it: AssertionError: too coarse" in words
    assert "smaller batch oomph found no batch size." in words


def test_all_cards_are_sorted_into_those_that_would_do():
    done = simulate(BY_ARGUMENT, "--card", "all", args=[450])
    cards = {card["card"]: card for card in done.report["cards"]}
    assert [cards[name]["fits"] for name in ["t4", "rtx3060", "rtx4090", "h100"]] == [
        False,
        False,
        True,
        True,
    ]
    for card in cards.values():
        assert not card["fits"] or card["peak_allocated"] < card["available"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--card", "all", "--advise"], "`--advise` needs one card"),
        (["--advise", "--batch", "4"], "which no argument of the program has"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(options, message):
    done = simulate("raise SystemExit('it ran')", *options)
    assert done.returncode == 2
    assert message in done.stderr


def test_advice_reaches_each_rank_and_finds_a_batch_where_none_is_given():
    program = """
        import sys
        import torch

        torch.distributed.init_process_group("nccl")
        torch.cuda.set_device(torch.distributed.get_rank())
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4096, 4096).cuda())
        optimizer = torch.optim.SGD(model.parameters(), 0.1, fused=True)
        critic = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(4096, 1)).cuda()
        features = []
        critic[0].register_forward_hook(lambda _layer, _inputs, result: features.append(result))
        rows = torch.zeros(32, 8, 4096)
        for batch in torch.utils.data.DataLoader(rows, int(sys.argv[1])):
            optimizer.zero_grad()
            critic(model(batch.cuda().repeat(1, 512, 1)))
            features.pop().square().mean().backward()
            optimizer.step()
    """
    report = simulate(program, "--advise", "--ranks", 2, args=["{batch}"]).report
    assert (report["batch"], report["max_batch"], report["fits"]) == (32, 32, True), report
    assert [(rank["rank"], rank["fits"]) for rank in report["ranks"]] == [(0, True), (1, True)]
    # The critic's result is dropped, but a hook has taken the loss from within it.
    assert reasons_of(report)["no_grad"] == "No line records a graph in vain."
    halved = fixes_of(report)["smaller batch with accumulation"]
    assert halved["peak_allocated"] == pytest.approx(report["peak_allocated"] / 2, rel=0.05)
