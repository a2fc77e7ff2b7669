"""`oomph explain` on pasted messages."""

import json
import random
import textwrap

import pytest
from harness import ROOT, oomph

GIB = 1 << 30
REAL = ROOT.parent / "shared/reference/oom_messages.jsonl"
KEYS = [
    *["framework", "requested", "capacity", "allocated", "reserved", "free"],
    *["reserved_unallocated", "other_processes", "allowed", "verdict", "also"],
]


def message(requested=2, free=1, allocated=12, cached=0.5, gpu=0, extra=""):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested:.2f} GiB. "
        f"GPU {gpu} has a total capacity of 16.00 GiB of which {free:.2f} GiB is free. {extra}"
        f"Of the allocated memory {allocated:.2f} GiB is allocated by PyTorch, "
        f"and {cached:.2f} GiB is reserved by PyTorch but unallocated."
    )


def prefixed(prefix, text):
    return "\n".join(prefix + line for line in textwrap.fill(text, 50).splitlines())


SAVED = {
    "plain": lambda text: text.encode(),
    "traceback": lambda text: (
        f'Traceback:\n  File "a.py", line 3\n    y = f(x)\n{text}\n$'.encode()
    ),
    "crlf": lambda text: textwrap.fill(text, 60).replace("\n", "\r\n").encode(),
    "cut anywhere": lambda text: "\n".join(text[at:][:37] for at in range(0, 900, 37)).encode(),
    "colours": lambda text: text.replace(" ", "\x1b[0m \x1b[1;31m").encode(),
    "markdown": lambda text: prefixed("> ", text.replace(" GiB", " **GiB**")).encode(),
    "logger": lambda text: prefixed("2025-01-02 10:11:12,345 ERROR [train.py:7] ", text).encode(),
    "ray": lambda text: prefixed("(Worker pid=77) [rank1]: ", text).encode(),
    "compose": lambda text: prefixed("trainer-1  | ", text).encode(),
    "powershell": lambda text: textwrap.fill(text, 80).replace("\n", "\r\n").encode("utf-16"),
    "json": lambda text: json.dumps({"error": f"\x1b[31m{text}"}).encode(),
}


@pytest.fixture
def explain(tmp_path):
    def run(content):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        done = oomph("explain", tmp_path / "log", "--json", PATH="")
        assert done.returncode == 0, (done.stderr, content)
        return json.loads(done.stdout)

    return run


@pytest.mark.skipif(not REAL.exists(), reason="../shared is absent")
@pytest.mark.parametrize("way", SAVED)
def test_every_real_message_gets_its_figures_and_its_verdict(explain, way):
    for line in REAL.read_text().splitlines():
        expected = json.loads(line)
        found = explain(SAVED[way](expected["text"]))
        assert [found[key] for key in KEYS] == [expected[key] for key in KEYS], expected["id"]


@pytest.mark.parametrize("way", SAVED)
def test_a_message_reads_the_same_however_it_was_saved(explain, way):
    found = explain(SAVED[way](message(extra="Process 12 has 14.00 GiB memory in use. ")))
    figures = [2 * GIB, 16 * GIB, 12 * GIB, 25 * GIB // 2, GIB, GIB // 2, 0, None]
    assert [found[key] for key in KEYS[1:-2]] == figures and found["others"] == []


@pytest.mark.parametrize(
    ("text", "verdict", "advice"),
    [
        (message(requested=17), "request_exceeds_card", "broadcast"),
        (message(allocated=7, free=8, extra="8.00 GiB allowed; "), "limit", "memory_fraction"),
        (message(allocated=9, cached=5), "fragmentation", "expandable_segments:True"),
        (message(allocated=4), "other_processes", "nvidia-smi"),
        (message(allocated=14), "live_tensors", "torch.no_grad()"),
        (message(allocated=4, free=11), "not_enough_information", "_record_memory_history"),
        ("RuntimeError: CUDA error: out of memory", "not_enough_information", "_dump_snapshot"),
        ("epoch 3: 41%|####  | 41/100 [00:10<00:14]Killed\n", "host_memory", "psutil"),
        ("run.sh: line 4:  812 Killed      python train.py", "host_memory", "psutil"),
        ("DataLoader worker (pid 7) is killed by signal: Killed.", "host_memory", "num_workers"),
        ("Bus error. Perhaps the workers are out of shared memory", "host_memory", "--shm-size"),
    ],
)
def test_each_verdict_comes_with_its_advice(explain, text, verdict, advice):
    assert explain(text)["verdict"] == verdict
    assert advice in oomph("explain", "-", script=text, PATH="").stdout


def test_ranks_whose_lines_are_mixed_are_told_apart(explain):
    ranks = [
        prefixed(f"[rank{gpu}]: ", message(allocated=14 - 10 * gpu, gpu=gpu)) for gpu in [0, 1]
    ]
    mixed = "\n".join(map("\n".join, zip(*map(str.splitlines, ranks), strict=True)))
    found = explain(f"{mixed}\n{mixed}\nexitcode: -9")
    verdicts = [(each["gpu"], each["verdict"]) for each in [found, *found["others"]]]
    assert verdicts == [(0, "live_tensors"), (1, "other_processes")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "it is empty"),
        (b"loss 0.3\nthe job was not Killed by anyone\n", "no out-of-memory error"),
        (b"\x80\x04}.", "pickle"),
        (None, "over 64 MiB"),
    ],
)
def test_what_is_no_message_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content or bytes(65 << 20))
    done = oomph("explain", tmp_path / "log")
    assert done.returncode == 1 and cause in done.stderr and "log" in done.stderr


def test_damaged_messages_never_crash_it():
    chance = random.Random(1)
    for _ in range(150):
        words = message(extra="Process 1 has 3 GiB. 9 GiB allowed; ").split()
        for _ in range(4):
            words[chance.randrange(len(words))] = chance.choice(
                ["0", "9" * 30, "é", "EiB", "\n", ""]
            )
        done = oomph("explain", "-", script=" ".join(words))
        assert done.returncode == 0 or "no out-of-memory error" in done.stderr, words


def test_a_notebook_explains_a_file_too(kernel, tmp_path):
    (tmp_path / "my log").write_text(message(allocated=14))
    assert "<title>tensors 14.00 GiB" in kernel.run(f":explain '{tmp_path}/my log'").shown(
        "text/html"
    )
    assert kernel.json(f":explain --json '{tmp_path}/my log'")["verdict"] == "live_tensors"
