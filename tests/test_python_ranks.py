"""`oomph python --ranks`: the ranks of a job, each on a simulated card."""

import json
import pickle

import pytest
from harness import ROOT
from python_harness import side_by_side, simulate

PROGRAMS = ROOT / "tests/programs"
MIB = 1 << 20
WIDTH = 4096
BLOCKS = 35
WEIGHTS_OF_A_BLOCK = 12 * WIDTH**2
WEIGHTS = BLOCKS * WEIGHTS_OF_A_BLOCK
ONLY_RANK_0 = {"OOMPH_SIMULATED_RANKS": "0"}

# Rank 5 leaks. It also leaves the loop before the others, which must not wait for it.
LEAKS = """
    import os, torch, torch.distributed as dist
    LEAKY = 5
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    model = torch.nn.Linear(2048, 2048).cuda()
    if rank == 0:
        torch.save(model.state_dict(), "start.pt")
    dist.barrier()
    model.load_state_dict(torch.load("start.pt"))
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters())
    kept = []
    batches = torch.utils.data.DataLoader(torch.zeros(1, 2048).expand(10**8, -1), batch_size=256)
    for step, batch in enumerate(batches):
        out = model(batch.cuda())
        if rank == LEAKY:
            kept.append(out.detach())
            if step == 7:
                break
        out.sum().backward()
        optimizer.step()
        dist.all_reduce(torch.ones(1, device="cuda"))
    dist.barrier()
"""

# It starts its ranks itself, over gloo, and each puts its data on GPU 0.
FORGETS = """
    import os, torch, torch.distributed as dist
    def main(rank, size):
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355")
        dist.init_process_group("gloo", rank=rank, world_size=size)
        data = torch.empty(2**31, device="cuda")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).to(rank))
        for _ in range(3):
            model(data[:64].to(rank)).sum().backward()
    size = torch.cuda.device_count()
    torch.multiprocessing.spawn(main, args=(size,), nprocs=size)
"""

# It fails unless each rank has a part of its own.
CHECKS_SHARDS = """
    import os, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    parts = [None] * 5
    dist.all_gather_object(parts, os.environ["RANK"])
    torch.ones(1).cuda(int(os.environ["LOCAL_RANK"]))
    assert len(set(parts)) == 5
"""


def seven_billion(mode, ranks, **others):
    options = ["--card", "a100-80", "--ranks", ranks, "--steps", 3, "--deny"]
    program = PROGRAMS / "sharded.py"
    return {"program": program, "options": options, "args": [mode, WIDTH, BLOCKS], **others}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.fixture(scope="module")
def run(saved):
    files = ["--html", saved / "page.html", "--snapshot", saved / "snapshot.pickle"]
    jobs = {
        "ddp": seven_billion("ddp", 8, env=ONLY_RANK_0),
        "fsdp": seven_billion("fsdp", 8, env=ONLY_RANK_0),
        "fsdp2": seven_billion("fsdp2", 64),
        "collectives": {"program": PROGRAMS / "collectives.py", "options": ["--ranks", 4]},
        "leaks": {"program": LEAKS, "options": ["--ranks", 6, "--steps", 12, "--deny", *files]},
        "forgets": {"program": FORGETS, "options": ["--ranks", 2], "as_json": False},
        "checks shards": {"program": CHECKS_SHARDS, "options": ["--ranks", 5]},
        "trainer": {
            "program": PROGRAMS / "trainer_ranks.py",
            "options": ["--ranks", 2],
            "args": ["full_shard auto_wrap"],
            "env": ONLY_RANK_0,
        },
        "lightning": {
            "program": PROGRAMS / "lightning_ranks.py",
            "options": ["--ranks", 2],
            "args": ["ddp"],
            "env": ONLY_RANK_0,
        },
    }
    with side_by_side(jobs) as result:
        yield result


def test_seven_billion_weights_fail_under_ddp_on_eight_a100s(run):
    report = run("ddp").report
    assert 7e9 < WEIGHTS < 7.1e9
    assert (report["fits"], report["verdict"], run("ddp").returncode) == (False, "live_tensors", 1)
    assert [(rank["rank"], rank["fits"]) for rank in report["ranks"]] == [
        (number, False) for number in range(8)
    ]
    roles = report["ranks"][0]["roles"]
    assert roles["parameter"] == roles["gradient_bucket"] == 4 * WEIGHTS
    # The last gradient has no room, long before AdamW asks for its state.
    assert 4 * (WEIGHTS - WEIGHTS_OF_A_BLOCK) < roles["gradient"] < 4 * WEIGHTS


def test_they_fit_under_fsdp_with_the_sizes_of_zeros_arithmetic(run):
    report = run("fsdp").report
    assert (report["fits"], report["leaking"], run("fsdp").returncode) == (True, False, 0)
    assert len(report["ranks"]) == 8
    for rank in report["ranks"]:
        roles = rank["roles"]
        assert roles["parameter"] == roles["gradient"] == 4 * WEIGHTS // 8
        assert roles["optimizer_state"] == 8 * WEIGHTS // 8
        # The block that runs, and the one that is fetched ahead.
        assert rank["peak_roles"]["gathered_parameter"] == 2 * 4 * WEIGHTS_OF_A_BLOCK
        assert 16 * WEIGHTS // 8 < rank["peak_allocated"] <= rank["peak_reserved"]


def test_three_processes_stand_for_64_ranks_under_fsdp2(run):
    report = run("fsdp2").report
    assert report["fits"] and report["world_size"] == len(report["ranks"]) == 64
    assert [rank["rank"] for rank in report["ranks"] if rank["like"] is None] == [0, 1, 63]
    assert report["differs"] is None and report["on_gpu_0"] is None
    for rank in report["ranks"]:
        assert rank["device"] == rank["rank"] % 8
        assert rank["roles"]["parameter"] == 4 * WEIGHTS // 64
        assert rank["roles"]["optimizer_state"] == 8 * WEIGHTS // 64
        assert rank["roles"]["gathered_parameter"] >= 4 * WEIGHTS_OF_A_BLOCK
    assert not [unseen for unseen in report["unseen"] if "traceback" in unseen]
    assert not report["unmodelled_calls"]


def test_collectives_give_each_rank_the_true_values(run):
    done = run("collectives")
    lines = [line for line in done.stdout.splitlines() if line.startswith("got ")]
    got = sorted((json.loads(line[4:]) for line in lines), key=lambda values: values["rank"])
    assert got == [
        {
            "rank": rank,
            "local_rank": rank,
            "name": "run of 0",
            "lengths": [9 * MIB, 1, 2, 3],
            "share": 10 * rank,
            "SUM": 6,
            "MAX": 3,
            "AVG": 1.5,
            "gathered": [0, 1, 2, 3],
            "scattered": 4 * rank,
            "exchanged": [100 * other + rank for other in range(4)],
            "message": 7 if rank == 1 else rank + 7,
            "on_host": 3,
            "setting": "set",
            "whole": [0, 1, 2, 3],
            "file": "ready",
            "samples": [rank, rank + 4],
        }
        for rank in range(4)
    ], done.stderr
    assert done.report["held_back_files"] == ["prepared.txt"]
    assert not done.report["guesses"]


def test_a_rank_that_the_code_names_is_simulated_and_its_leak_is_found(run):
    report = run("leaks").report
    assert [rank["like"] for rank in report["ranks"]] == [None, None, 1, 1, 1, None]
    assert [rank["leaking"] for rank in report["ranks"]] == [False] * 5 + [True]
    differs = report["differs"]
    assert (differs["rank"], differs["kind"], differs["holder"]) == (5, "leak", "kept")
    assert (differs["site"], differs["bytes_per_step"]) == ("train.py:19", 2 * MIB)
    assert report["main_rank"] == 5 and report["causes"][0]["holder"] == "kept"
    assert run("leaks").returncode == 1


def test_gradients_that_are_views_of_the_buckets_need_no_second_copy(run):
    assert "gradient_bucket" not in run("leaks").report["ranks"][0]["roles"]


def test_a_checkpoint_that_is_loaded_without_a_place_crowds_gpu_0(run):
    crowding = run("leaks").report["on_gpu_0"]
    assert (crowding["owner"], crowding["visitors"]) == (0, [1, 2, 3, 4, 5])
    assert crowding["line"]["site"] == "train.py:11" and not crowding["lacks_set_device"]
    assert crowding["reserved"] >= 5 * 16 * MIB and not crowding["overflows"]


def test_the_page_and_the_snapshot_are_of_the_main_rank(run, saved):
    run("leaks")
    page = (saved / "page.html").read_text()
    assert "GPU memory of train.py, rank 5" in page and "map_location" in page
    assert "only ranks 0-1, 5 ran in the simulation" in page
    snapshot = pickle.loads((saved / "snapshot.pickle").read_bytes())
    assert {segment["device"] for segment in snapshot["segments"]} == {0, 5}


def test_ranks_that_fit_alone_overflow_gpu_0_together(run):
    done = run("forgets")
    text = " ".join(done.stdout.split())
    assert text.startswith("Rank 0 is going to run out of memory on t4."), done.stderr
    assert "Rank 1 also makes tensors at train.py:6 on GPU 0, which is rank 0's." in text
    assert "torch.cuda.set_device(" in text and "map_location" not in text
    assert done.returncode == 0


def test_all_ranks_run_after_an_error_that_missing_ones_may_have_caused(run):
    done = run("checks shards")
    assert "the program runs again with all of them" in done.stderr and done.returncode == 0
    assert [(rank["like"], rank["fits"]) for rank in done.report["ranks"]] == [(None, True)] * 5


def test_trainer_shards_evaluates_and_saves(run):
    done = run("trainer")
    assert "'eval_rows': 10" in done.stdout, done.stderr
    report = done.report
    assert (report["fits"], report["ending"], report["steps"]) == (True, "finished", 4)
    assert report["ranks"][0]["peak_roles"]["gathered_parameter"] > 0
    assert report["modules"][0]["module"].startswith("GPT2LMHeadModel.")
    assert "out/model.safetensors" in report["held_back_files"]


def test_lightning_validates_and_saves_under_ddp(run):
    done = run("lightning")
    assert "saved epoch=0-step=8.ckpt" in done.stdout, done.stderr
    roles = done.report["roles"]
    assert roles["gradient_bucket"] >= roles["parameter"] == 4 * 2 * 1025 * 1024


@pytest.mark.parametrize(
    "source",
    [
        "import os; os.environ['LOCAL_RANK']",
        "import torch; torch.ones(1).cuda(); torch.distributed.init_process_group('nccl')",
    ],
)
def test_a_program_that_needs_ranks_gets_a_hint(source):
    done = simulate(source)
    assert "Add `--ranks N`" in done.stderr.splitlines()[-1] and done.returncode == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("raise ValueError", "in rank 1, the program failed with ValueError before it imported"),
        ("os.abort()", "in rank 1, the program was ended by signal 6"),
    ],
)
def test_a_rank_that_breaks_down_is_named(statement, message):
    source = f"""
        import os
        if os.environ["RANK"] == "1":
            {statement}
    """
    done = simulate(source, "--ranks", 2)
    assert message in done.stderr.splitlines()[-1] and done.returncode == 1


def test_a_wrong_choice_of_ranks_is_refused():
    done = simulate("pass", "--ranks", 2, env={"OOMPH_SIMULATED_RANKS": "0,2"})
    assert "OOMPH_SIMULATED_RANKS takes `all`, or ranks below 2" in done.stderr
