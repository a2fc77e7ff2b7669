"""Replays of snapshots from real GPUs, which lie beside the checkout."""

import json

import pytest
from harness import ROOT, oomph

RECORDINGS = ROOT.parent / "shared/recordings"
FIGURES = ["allocations", "segment_events", "peak_allocated", "peak_reserved", "ooms"]
# The number that the README and docs/allocator.md state.
ADDRESSES = 22_666


@pytest.mark.skipif(not RECORDINGS.exists(), reason="../shared/recordings is absent")
def test_every_address_and_peak_of_the_real_recordings_is_predicted():
    addresses = 0
    for entry in json.loads((RECORDINGS / "index.json").read_text()):
        done = oomph("replay", RECORDINGS / entry["file"], "--json")
        assert done.returncode == 0, (entry["file"], done.stdout, done.stderr)
        devices = {device["device"]: device for device in json.loads(done.stdout)["devices"]}
        for trace in entry["traces"]:
            ours = devices[trace["device"]]
            assert [ours[key] for key in FIGURES] == [trace[key] for key in FIGURES], entry["file"]
            assert ours["addresses_predicted"] == ours["allocations"], entry["file"]
            addresses += ours["addresses_predicted"]
    assert addresses == ADDRESSES
