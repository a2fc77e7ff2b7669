"""`oomph install`, `oomph replay`, and what happens without a toolchain."""

import json
import pickle

import pytest
from harness import OOMPH, oomph, running_kernel

MIB = 1 << 20


def snapshot():
    """What PyTorch records for two small tensors in one segment."""
    frames = [{"filename": "train.py", "line": 1, "name": "é"}]
    base = 0x7F0000000000
    events = [("segment_alloc", base, 2 * MIB), ("alloc", base, 4), ("alloc", base + 512, 600)]
    blocks = [(512, "active_allocated"), (1024, "active_allocated"), (2 * MIB - 1536, "inactive")]
    segment = {
        "device": 0,
        "address": base,
        "total_size": 2 * MIB,
        "segment_pool_id": (0, 0),
        "blocks": [{"size": size, "state": state, "frames": frames} for size, state in blocks],
    }
    trace = [
        {"action": action, "addr": address, "size": size, "frames": frames}
        for action, address, size in events
    ]
    return {"segments": [segment], "device_traces": [trace]}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_replay_reads_what_python_pickles_with_no_toolchain(tmp_path, protocol):
    (tmp_path / "s.pickle").write_bytes(pickle.dumps(snapshot(), protocol))
    done = oomph("replay", tmp_path / "s.pickle", "--json", PATH="")
    (device,) = json.loads(done.stdout)["devices"]
    expected = {
        "device": 0,
        "allocations": 2,
        "addresses_predicted": 2,
        "peak_allocated": 1536,
        "peak_reserved": 2 * MIB,
    }
    assert {key: device[key] for key in expected} == expected


def test_replay_refuses_a_truncated_file_and_executes_nothing(tmp_path):
    class Touches:
        def __reduce__(self):
            return (open, (str(tmp_path / "touched"), "w"))

    for content, cause in [
        (pickle.dumps(snapshot())[:-40], "truncated"),
        (pickle.dumps({"segments": [Touches()]}), "class"),
    ]:
        (tmp_path / "s.pickle").write_bytes(content)
        done = oomph("replay", tmp_path / "s.pickle")
        assert done.returncode == 1 and cause in done.stderr and "s.pickle" in done.stderr
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("flag", "variable", "folder"),
    [("--user", "JUPYTER_DATA_DIR", ""), ("--sys-prefix", "VIRTUAL_ENV", "share/jupyter")],
)
def test_install_registers_the_program(tmp_path, flag, variable, folder):
    assert oomph("install", flag, **{variable: str(tmp_path)}).returncode == 0
    spec = json.loads((tmp_path / folder / "kernels/oomph/kernel.json").read_text())
    assert OOMPH.samefile(spec["argv"][0]) and spec["language"] == "rust"


def test_an_unknown_card_is_refused_with_the_nearest():
    done = oomph("--card", "a100-81", PATH="")
    assert done.returncode == 2 and "Did you mean `a100-80`?" in done.stderr


def test_a_missing_toolchain_is_explained():
    done = oomph(script="1 + 1", PATH="")
    assert done.returncode == 1 and "`rustc` is not on the PATH" in done.stderr
    with running_kernel(PATH="") as kernel:
        assert "rustup.rs" in kernel.fail("1 + 1", "Toolchain")
        assert ":device" in kernel.run(":help").shown()
