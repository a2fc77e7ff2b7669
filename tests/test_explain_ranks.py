"""`oomph explain` on the snapshots of a job's ranks."""

import gzip
import json
import os
import pickle
import random
import subprocess
import sys

import pytest
from harness import OOMPH, oomph
from recorder import CALL, LINEAR, MIB, TO, TORCH, Recorder, training, user
from synthetic_trace import long_run

LAYER = (LINEAR, CALL, user(21, "forward", "model.py"), CALL, user(7))
LOAD = ((TORCH + "serialization.py", 1500, "load"), user(2))


def save(path, snapshot):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = snapshot.snapshot() if isinstance(snapshot, Recorder) else snapshot
    path.write_bytes(pickle.dumps(content))
    return path


def job(folder, runs, name="rank{}.pickle"):
    return [save(folder / name.format(rank), run) for rank, run in enumerate(runs)]


def ask(*arguments):
    done = oomph("explain", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def text_of(*arguments):
    return " ".join(oomph("explain", *arguments).stdout.split())


def failing(mib, time_us=None, steps=4):
    """A run whose next batch asks for this much, of a card that has 100 MiB left."""
    run = training(steps)
    run.fail(mib, 100, *LAYER)
    if time_us:
        run.trace[-1]["time_us"] = time_us
    return run


def on_cards(runs):
    """One snapshot, with each run on the card of that index."""
    segments = [
        segment | {"device": card}
        for card, run in runs.items()
        for segment in run.snapshot()["segments"]
    ]
    traces = [runs[card].trace if card in runs else [] for card in range(8)]
    return {"segments": segments, "device_traces": traces}


@pytest.mark.parametrize(
    "name",
    [
        "rank{}.pickle",
        "snapshot_rank_{}.pkl",
        "iteration_10/rank{}_memory_snapshot.pickle",
        "rank-{}/oom.pickle",
        "node1_local_rank0_RANK{:05}_step200.pickle",
        "snapshot_{}.pickle",
    ],
)
def test_the_rank_with_the_longer_batch_is_named_whatever_the_files_are_called(tmp_path, name):
    runs = [training(4) for _ in range(12)]
    runs[10] = failing(1600)
    files = job(tmp_path, runs, name)
    report = ask(tmp_path)
    assert report == ask(*sorted(files))
    assert [rank["fits"] for rank in report["ranks"]] == [rank != 10 for rank in range(12)]
    assert report["first_failed_rank"] == report["main_rank"] == report["differs"]["rank"] == 10
    assert report["differs"]["kind"] == "longer_batch"
    sizes = [report["differs"][side]["bytes"] for side in ["tensor", "usual"]]
    assert sizes == [1600 * MIB, 400 * MIB]


def test_two_files_stay_a_difference_and_their_folder_is_a_job(tmp_path):
    files = job(tmp_path, [training(4), training(4)])
    assert "ranks" not in ask(*files)
    report = ask(tmp_path)
    assert (report["fits"], report["differs"], report["simulated"]) == (True, None, False)
    assert "no rank stands out" in text_of(tmp_path)


def test_the_clock_or_else_the_steps_tell_which_rank_failed_first(tmp_path):
    job(tmp_path / "timed", [failing(400, 3_000), failing(400, 1_000), failing(400, 2_000)])
    assert text_of(tmp_path / "timed").startswith(
        "Rank 1 ran out of memory first, before ranks 0, 2"
    )
    job(tmp_path / "counted", [failing(400, steps=6), failing(400, steps=6), failing(400)])
    assert ask(tmp_path / "counted")["first_failed_rank"] == 2
    job(tmp_path / "alike", [failing(400)] * 3)
    assert text_of(tmp_path / "alike").startswith("All 3 ranks ran out of memory.")


def test_a_rank_that_grows_is_named_with_its_line(tmp_path):
    job(tmp_path, [training(9), training(9, keeps=99), training(9)])
    differs = ask(tmp_path)["differs"]
    assert (differs["rank"], differs["kind"], differs["site"]) == (1, "leak", "model.py:22")
    assert differs["bytes_per_step"] == 20 * MIB


def test_other_work_in_one_rank_is_no_longer_batch(tmp_path):
    runs = [training(4) for _ in range(3)]
    runs[0].alloc(2000, user(40))
    job(tmp_path, runs)
    differs = ask(tmp_path)["differs"]
    assert (differs["rank"], differs["kind"]) == (0, "holds_more")
    assert differs["line"]["site"].endswith("train.py:40")


def test_tensors_of_every_rank_on_gpu_0_are_found_on_a_later_machine(tmp_path):
    visit = Recorder()
    visit.alloc(100, *LOAD)
    clean = [on_cards({card: training(4)}) for card in range(4)]
    crowded = [on_cards({0: visit, card: training(4)}) for card in range(4)]
    job(tmp_path / "clean", clean * 2)
    assert ask(tmp_path / "clean")["on_gpu_0"] is None
    job(tmp_path / "crowded", clean + crowded)
    crowding = ask(tmp_path / "crowded")["on_gpu_0"]
    assert (crowding["owner"], crowding["visitors"]) == (4, [5, 6, 7])
    assert crowding["reserved"] == 300 * MIB
    assert "map_location" in text_of(tmp_path / "crowded")


def test_bare_contexts_on_gpu_0_show_in_its_ranks_failure(tmp_path):
    crowded_out = Recorder()
    crowded_out.alloc(9000, TO, user(3))
    crowded_out.fail(400, 100, *LAYER)
    job(tmp_path, [crowded_out, *(on_cards({card: training(4)}) for card in range(1, 8))])
    report = ask(tmp_path, "--card", "t4")
    assert (report["verdict"], report["on_gpu_0"]["sign"]) == ("other_processes", "memory_outside")
    assert "set_device" in text_of(tmp_path, "--card", "t4")


def test_missing_damaged_and_stray_files_are_named_and_lose_nothing_else(tmp_path):
    files = job(tmp_path, [training(4)] * 6 + [failing(1600)], "iteration_10/rank{}.pickle")
    files[1].unlink()
    files[2].write_bytes(files[2].read_bytes()[:500])
    files[3].write_bytes(b"")
    files[4].with_suffix(".pickle.gz").write_bytes(gzip.compress(files[4].read_bytes()))
    files[4].unlink()
    save(tmp_path / "iteration_9/rank6.pickle", training(4))
    (tmp_path / "rank0.log").write_text("loss 1.0")
    os.mkfifo(tmp_path / "rank9.pickle")

    report = ask(tmp_path)
    assert [rank["rank"] for rank in report["ranks"]] == [0, 4, 5, 6]
    assert (report["first_failed_rank"], report["missing_ranks"]) == (6, [1])
    left_out = {os.path.relpath(it["name"], tmp_path): it["reason"] for it in report["left_out"]}
    assert left_out == {
        "iteration_10/rank2.pickle": "unreadable",
        "iteration_10/rank3.pickle": "unreadable",
        "iteration_9/rank6.pickle": "superseded",
        "rank0.log": "stray",
    }
    text = text_of(tmp_path)
    assert (
        "Rank 1 has left nothing here" in text and "rank3.pickle` is left out: it is empty" in text
    )


def test_a_folder_without_a_rank_is_an_error_that_says_what_is_looked_for(tmp_path):
    done = oomph("explain", tmp_path)
    assert done.returncode == 1 and "`rank0.pickle`" in done.stderr
    (tmp_path / "rank0.pickle").write_text("no snapshot")
    done = oomph("explain", tmp_path)
    assert done.returncode == 1 and "no rank can be read" in done.stderr


def test_the_page_explores_the_rank_that_failed(tmp_path):
    job(tmp_path / "job", [training(4), failing(1600), training(4)])
    ask(tmp_path / "job", "--html", tmp_path / "page.html")
    assert "Rank 1 has a longer batch" in (tmp_path / "page.html").read_text()


def peak_memory(*arguments):
    """Of the program alone. A direct child's figure would start at that of this process."""
    measure = (
        "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0)[2][2])"
    )
    command = [sys.executable, "-S", "-c", measure, OOMPH, "explain", *arguments]
    return int(subprocess.check_output(command).splitlines()[-1])


def test_64_ranks_take_about_the_memory_of_one(tmp_path):
    first = save(tmp_path / "rank0.pickle", long_run(3_000, random.Random(1)))
    for rank in range(1, 64):
        os.link(first, tmp_path / f"rank{rank}.pickle")
    assert peak_memory(tmp_path) < 1.5 * peak_memory(first)
