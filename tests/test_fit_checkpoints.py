"""`oomph fit` on an export of a model that had checkpoints."""

import json

import pytest
from harness import ROOT, oomph

EXPORTS = ROOT / "tests/pytorch/exports/other"
NOTE = "an export leaves those out"


def answer(name, *options):
    done = oomph("fit", EXPORTS / f"{name}.pt2", "--card", "t4", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", ["checkpointed", "reentrant"])
def test_lost_checkpoints_are_named_and_can_be_put_back(name):
    plain, lost, restored = answer("unchecked"), answer(name), answer(name, "--checkpoint")
    assert NOTE in str(lost["notes"])
    assert NOTE not in str(
        [plain["notes"], restored["notes"], answer(name, "--inference")["notes"]]
    )
    assert lost["peak_tensor_bytes"] == plain["peak_tensor_bytes"]
    assert restored["peak_tensor_bytes"] < 0.6 * lost["peak_tensor_bytes"]
