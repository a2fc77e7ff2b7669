"""`oomph.assert_no_leak` in a user's own pytest, on the CPU and on the null library's card."""

import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from harness import PATIENCE, ROOT
from ipython_harness import WITH_THE_PACKAGE
from manual import CODE_BLOCK, is_excerpt, lines_of
from null_card import null_card
from python_harness import PYTHON, simulate

USERS_TESTS = """
import collections
import pytest
import torch
import oomph

class Trainer:
    def __init__(self, device, keep):
        layers = torch.nn.Linear(64, 256), torch.nn.BatchNorm1d(256), torch.nn.Linear(256, 8)
        self.model = torch.nn.Sequential(*layers).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.batch = torch.randn(512, 64, device=device)
        self.recent = collections.deque(maxlen=3)
        self.history = []
        self.keep = keep

    def step(self):
        self.optimizer.zero_grad()
        out = self.model(self.batch)
        loss = out.square().mean()
        loss.backward()
        self.optimizer.step()
        self.recent.append(out.detach())
        self.history.append(self.keep(loss, out))
        print("a line for pytest to capture")
        return loss

KEEP = {
    "number": lambda loss, out: loss.item(),
    "graph": lambda loss, out: loss,
    "tensor": lambda loss, out: out.detach(),
}

@pytest.mark.parametrize("keep", KEEP)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training(device, keep):
    oomph.assert_no_leak(Trainer(device, KEEP[keep]).step, steps=12)

def test_heap():
    pages = []
    oomph.assert_no_leak(lambda: pages.append(bytearray(1 << 18)), steps=6)

def test_no_statement():
    weight, kept = torch.ones(9, requires_grad=True), []
    oomph.assert_no_leak(lambda: list.append(kept, weight.exp()), steps=6)

def test_default_steps():
    assert oomph.assert_no_leak(Trainer("cuda", KEEP["number"]).step)["steps"] >= 9

def test_too_few_steps():
    oomph.assert_no_leak(lambda: None, steps=2)

def test_no_function():
    oomph.assert_no_leak(torch.ones(1))

def test_the_recorder_is_left_as_it_was():
    assert not torch._C._cuda_isHistoryEnabled()
    torch.cuda.memory._record_memory_history()
    oomph.assert_no_leak(lambda: torch.ones(1, device="cuda"), steps=3)
    assert torch._C._cuda_isHistoryEnabled()
"""


def block_of_manual(language):
    blocks = CODE_BLOCK.finditer((ROOT / "docs/ipython.md").read_text())
    [body] = [block["body"] for block in blocks if block["language"] == language]
    return body


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """The message of each of the user's tests, which is None if it passed."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_memory.py").write_text(block_of_manual("python"))
    (folder / "test_trainer.py").write_text(USERS_TESTS)
    card = null_card(tmp_path_factory.mktemp("card"))
    subprocess.run(
        [PYTHON, "-m", "pytest", "--junit-xml=results.xml"],
        cwd=folder,
        env={**os.environ, **card, **WITH_THE_PACKAGE},
        timeout=PATIENCE,
    )
    cases = ElementTree.parse(folder / "results.xml").iter("testcase")
    return {case.get("name"): next((part.get("message") for part in case), None) for case in cases}


@pytest.mark.parametrize(
    "test",
    [
        "test_training[cpu-number]",
        "test_training[cuda-number]",
        "test_default_steps",
        "test_the_recorder_is_left_as_it_was",
    ],
)
def test_warm_up_is_no_leak(failures, test):
    assert failures[test] is None


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("test_training[cpu-graph]", "`step.__self__.history` keeps each step's graph alive"),
        ("test_training[cuda-graph]", "`step.__self__.history` keeps each step's graph alive"),
        ("test_training[cpu-tensor]", "history` keeps a growing collection of tensors on the host"),
        ("test_training[cuda-tensor]", "This step leaks 16.00 KiB"),
        ("test_training[cuda-tensor]", "test_trainer.py:24 self.history.append("),
        ("test_no_statement", "`kept` keeps each step's graph alive. "),
        ("test_heap", "`pages` keeps it as ordinary heap memory"),
        ("test_too_few_steps", "ValueError: a leak check needs at least 3 steps"),
        ("test_no_function", "TypeError: a leak check needs a function to call, not a Tensor"),
    ],
)
def test_the_message_says_what_is_wrong(failures, test, message):
    assert message in " ".join(failures[test].split())


def test_a_simulated_card_serves_pytest(tmp_path):
    on_card = block_of_manual("python").replace("512)", "512, device='cuda')")
    (tmp_path / "test_card.py").write_text(on_card)
    run = simulate("pytest", "--steps", "all", "-m", cwd=tmp_path)
    assert "AssertionError: This step leaks 256.00 KiB" in run.stdout, run.stdout + run.stderr
    assert "`outputs` keeps each step's graph alive" in run.stdout


def test_the_manual_shows_the_message(failures):
    message = failures["test_a_step_leaves_nothing_behind"]
    # The heap's share of a size varies from run to run.
    shown, actual = (
        re.sub(r"\d\.\d\d KiB", "", text) for text in [block_of_manual("text"), message]
    )
    assert is_excerpt(lines_of(shown), lines_of(actual)), message
