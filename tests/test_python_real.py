"""`oomph python` with no card: the program runs for real, and is watched."""

import json
import os
import re
import shutil
import signal
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import OOMPH, PATIENCE, ROOT
from manual import CODE_BLOCK, INPUTS, is_excerpt, lines_of
from null_card import null_card
from python_harness import MOST_RUNS_AT_ONCE, PYTHON, Simulated

PROGRAMS = Path(__file__).parent / "real"
MIB = 1 << 20
WATCH = [str(OOMPH), "python", "--python", PYTHON]
TORCHRUN = [PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
# What Slurm gives the fourth task of a step.
SRUN = ["env", "SLURM_JOB_ID=77", "SLURM_PROCID=3", "SLURM_LOCALID=1", "SLURM_STEP_NUM_TASKS=4"]

# Each takes an import of PyTorch, so they run side by side and the tests share them.
JOBS = {
    "ranks": [*WATCH, "--json", "--ranks", "2", "ranks.py"],
    "torchrun": [*TORCHRUN, "--no-python", *WATCH, "--evidence", "job", "ranks.py", "stops"],
    "spawn": [*WATCH, "--json", "ranks.py", "spawn"],
    "manual": [*WATCH, "photos.py"],
    "plain": [PYTHON, "training.py"],
    "cache": [*WATCH, "--json", "--deny", "--evidence", "kept", "training.py", "cache", "slow"],
    "broken": [*WATCH, "--json", "--deny", "-m", "training", "sabotage"],
    "workers": [*WATCH, "--json", "training.py", "cache", "names", "workers", "killed"],
    "healthy": [*WATCH, "--evidence", "kept", "training.py", "workers", "killed", "all"],
    "loading": [*SRUN, *WATCH, "--json", "loading.py"],
    "late": [*WATCH, "--json", "--evidence", "kept", "--html", "page.html", "on_card.py", "late"],
    "caught": [*WATCH, "--json", "--snapshot", "run.pickle", "on_card.py", "caught"],
}


@dataclass
class Run(Simulated):
    """What a command has printed, and the folder that it ran in."""

    folder: Path

    @property
    def own_output(self) -> str:
        return self.stdout.splitlines()[0]

    def explain(self, name: str) -> Simulated:
        command = [OOMPH, "explain", "--json", name]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return Simulated(done.stdout, done.stderr, done.returncode)


def run_in(folder, command, env=None, stdin=""):
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        start_new_session=True,
    )
    return Run(done.stdout, done.stderr, done.returncode, folder)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    # The tests' PyTorch cannot be imported without a stand-in for NVIDIA's libraries.
    card = null_card(tmp_path_factory.mktemp("card"), "1GiB")
    temporary = str(tmp_path_factory.mktemp("tmp"))
    env = {**card, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": temporary}
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_RUNS_AT_ONCE))
    started = {}
    for name, command in JOBS.items():
        folder = shutil.copytree(PROGRAMS, tmp_path_factory.mktemp(name), dirs_exist_ok=True)
        shutil.copy(INPUTS / "photos.py", folder)
        started[name] = pool.submit(run_in, folder, command, env)
    yield lambda name: started[name].result()
    pool.shutdown(cancel_futures=True)


def test_the_manual_shows_what_a_run_prints(runs):
    # That block cannot be a `console` one, since the tests' PyTorch needs the stand-in.
    block = CODE_BLOCK.search((ROOT / "docs/real-runs.md").read_text())
    command, *shown = lines_of(block["body"])
    assert command == "$ oomph python photos.py"
    assert is_excerpt(shown, lines_of(runs("manual").stdout)), runs("manual").stdout


def test_it_changes_no_weight_and_no_random_number_and_writes_its_files(runs):
    plain, watched = runs("plain"), runs("cache")
    assert plain.own_output.startswith("100 ")
    assert watched.own_output == plain.own_output
    saved = [(run.folder / "model.pt").read_bytes() for run in (plain, watched)]
    assert saved[0] == saved[1]


def test_ram_that_grows_with_every_batch_gets_its_holder_and_one_warning(runs):
    run = runs("cache")
    report = run.report
    assert (report["simulated"], report["steps"], report["fits"]) == (False, 100, True)
    (cause,) = report["causes"]
    assert (cause["kind"], cause["holder"]) == ("host_heap", "loader.dataset.cache")
    assert cause["host_bytes_per_step"] == pytest.approx(MIB, rel=0.01)
    assert "training.py" in json.dumps(cause["site"])
    assert report["leaking"] and run.returncode == 1
    assert run.stderr.count("oomph: warning") == 1 and "`loader.dataset.cache`" in run.stderr
    assert run.explain("kept").report["causes"] == report["causes"]


def test_errors_of_ours_stop_nothing_and_are_reported(runs):
    run = runs("broken")
    assert run.own_output == runs("plain").own_output and run.returncode == 0
    assert "Traceback" not in run.stderr
    assert "sabotaged" in json.dumps(run.report["unseen"])
    assert not list(run.folder.glob("oomph-evidence*"))


def test_a_killed_program_is_explained_with_what_its_workers_keep_and_copy(runs):
    run = runs("workers")
    assert run.returncode == -signal.SIGKILL
    report = run.report
    assert (report["ending"], report["real"]["signal"]) == ("signalled", signal.SIGKILL)
    causes = {cause["holder"]: cause for cause in report["causes"]}
    assert set(causes) == {"loader.dataset.cache", "loader.dataset.names"}
    assert causes["loader.dataset.cache"]["host_bytes_per_step"] == pytest.approx(MIB, rel=0.01)
    assert [cause["workers"] for cause in causes.values()] == [2, 2]
    kept = re.search(r"the evidence is kept, for `oomph explain (.*)`", run.stderr)
    assert kept and run.explain(kept[1]).report["causes"] == report["causes"]


def test_evidence_outlives_a_kill_of_oomph_too_and_a_healthy_run_has_no_warning(runs):
    run = runs("healthy")
    assert run.returncode == -signal.SIGKILL and run.stdout == ""
    assert "`oomph explain kept`" in run.stderr and "warning" not in run.stderr
    report = run.explain("kept").report
    assert (report["ending"], report["steps"], report["leaking"]) == ("running", 81, False)
    assert report["unseen"] == []


def test_ram_that_fills_outside_any_loop_gets_its_holder(runs):
    run = runs("loading")
    assert run.returncode == 1 and run.stderr.rstrip().endswith("MemoryError")
    report = run.report
    assert (report["verdict"], report["fits"]) == ("host_memory", False)
    assert report["holders"][0]["variable"] == "pieces"
    assert run.own_output == "seen before the failure: True"


def test_an_error_of_the_programs_signal_handler_is_not_taken_for_ours(runs):
    assert "timed out: True" in runs("loading").stdout


def test_a_task_of_slurm_has_its_ranks_folder(runs):
    real = runs("loading").explain("oomph-evidence-77/rank-3").report["real"]
    assert (real["rank"], real["local_rank"], real["world_size"]) == (3, 1, 4)
    assert real["host_name"] == os.uname().nodename and real["failed_at"] <= real["ended_at"]


def test_ranks_that_a_program_spawns_are_watched(runs):
    differs = runs("spawn").report["differs"]
    assert (differs["rank"], differs["holder"]) == (1, "seen")


def test_a_leak_that_starts_late_on_a_card_is_warned_of_and_explains_the_failure(runs):
    run = runs("late")
    report = run.report
    assert (report["verdict"], report["fits"], run.returncode) == ("growth", False, 1)
    (cause,) = report["causes"]
    assert (cause["holder"], cause["bytes_per_step"]) == ("kept", MIB)
    assert report["holders"][0]["variable"] == "kept"
    (forecast,) = re.findall(r"oomph: warning: .* in about ([\d,]+) steps", run.stderr)
    assert int(forecast.replace(",", "")) == pytest.approx(report["steps"], rel=0.05)
    assert "oomph/" not in run.stderr.partition("Traceback")[2]
    assert "kept" in (run.folder / "page.html").read_text()


def test_the_record_of_a_long_run_is_bounded(runs):
    folder = runs("late").folder / "kept"
    record = json.loads((folder / "record.json").read_text())
    assert record["training_steps"] > 3000
    passes = [one for loop in record["loops"] for one in loop["passes"]]
    assert sum(len(one["readings"]) for one in passes) < 81
    assert len(list(folder.glob("walk-*.json"))) == len(record["walks"]) < 20
    assert len(list(folder.glob("snapshot-*"))) == 1


def test_a_failure_that_is_caught_in_every_step_is_explained_once_while_it_runs(runs):
    run = runs("caught")
    assert run.stderr.count("out of memory") == 1 and "ballast" in run.stderr
    report = run.report
    assert (report["fits"], report["real"]["failures"], run.returncode) == (True, 100, 0)
    assert report["failure"]["recovered"]
    assert run.explain("run.pickle").returncode == 0


def test_a_leak_in_one_rank_of_a_job_over_gloo_names_the_rank_and_its_holder(runs):
    run = runs("ranks")
    assert run.returncode == 0, run.stderr
    for report in [run.report, run.explain("oomph-evidence").report]:
        assert [rank["leaking"] for rank in report["ranks"]] == [False, True]
        assert (report["differs"]["rank"], report["differs"]["holder"]) == (1, "seen")
        assert [cause["holder"] for cause in report["causes"]] == ["seen"]
    text = run_in(run.folder, [OOMPH, "explain", "oomph-evidence"]).stdout
    conclusion = text.partition("\n\n")[0]
    assert "rank 1" in conclusion.lower() and "`seen`" in conclusion


def test_a_rank_that_torchrun_ends_has_left_its_evidence(runs):
    run = runs("torchrun")
    assert run.returncode == 1
    failed, ended = (run.explain(f"job/rank-{rank}").report for rank in (0, 1))
    assert run.explain("job").report["first_failed_rank"] == 0
    assert failed["error"] == "ValueError: a bad batch"
    assert (ended["real"]["signal"], ended["real"]["world_size"]) == (signal.SIGTERM, 2)
    assert [cause["holder"] for cause in ended["causes"]] == ["seen"]


def written(folder, source):
    (folder / "train.py").write_text(textwrap.dedent(source))
    return [*WATCH, "train.py"]


def test_it_has_the_arguments_the_input_and_the_exit_code_of_plain_python(tmp_path):
    source = "import sys; print(sys.argv, sys.path, __name__, input()); sys.exit(7)"
    watched = run_in(tmp_path, [*written(tmp_path, source), "--json", "-m"], stdin="typed\n")
    plain = run_in(tmp_path, [PYTHON, "train.py", "--json", "-m"], stdin="typed\n")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 7)
    assert "never imported torch" in watched.stderr


def test_a_notebook_runs_for_real(tmp_path):
    cell = {"cell_type": "code", "source": "open('made', 'w').write('by a cell')"}
    (tmp_path / "a.ipynb").write_text(json.dumps({"nbformat": 4, "cells": [cell]}))
    assert run_in(tmp_path, [*WATCH, "a.ipynb"]).returncode == 0
    assert (tmp_path / "made").read_text() == "by a cell"


def test_a_daemon_outlives_the_run(tmp_path):
    source = """
        import subprocess
        null = subprocess.DEVNULL
        daemon = subprocess.Popen(["sleep", "60"], stdout=null, stderr=null, start_new_session=True)
        print(daemon.pid)
    """
    daemon = int(run_in(tmp_path, written(tmp_path, source)).stdout)
    assert ") Z " not in Path(f"/proc/{daemon}/stat").read_text()
    os.kill(daemon, signal.SIGKILL)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_reaches_the_program_once_and_ends_oomph_as_it_ends_that(tmp_path, send):
    source = """
        import signal, time
        for number in (signal.SIGUSR1, signal.SIGINT):
            signal.signal(number, lambda number, _: print(number, flush=True))
        print("ready", flush=True)
        time.sleep(60)
    """
    command = written(tmp_path, source)
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=tmp_path, **options) as run:
        assert run.stdout.readline() == "ready\n"
        for number in (signal.SIGUSR1, signal.SIGINT):
            send(run.pid, number)
            assert run.stdout.readline() == f"{number:d}\n"
            # A second one would come in this time.
            time.sleep(0.5)
        send(run.pid, signal.SIGTERM)
        assert run.stdout.read() == ""
    assert run.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "code", "problem"),
    [
        ("train.py --card t4", 2, "before the program"),
        ("train.py --card=t4", 2, "before the program"),
        ("--steps all train.py", 2, "`--steps` is for a simulation"),
        ("--gpus 2 train.py", 2, "`--gpus` is for a simulation"),
        ("--advise train.py", 2, "`--advise` is for a simulation"),
        ("--no-guard train.py", 2, "`--no-guard` is for a simulation"),
        ("--card t4 --evidence kept train.py", 2, "`--evidence` is for a real run"),
        ("--evidence train.py train.py", 1, "cannot write the evidence to train.py"),
    ],
)
def test_a_mistake_starts_no_real_run(tmp_path, arguments, code, problem):
    written(tmp_path, "open('made', 'w')")
    run = run_in(tmp_path, [*WATCH, *arguments.split()])
    assert problem in run.stderr and run.returncode == code
    assert not (tmp_path / "made").exists()


def test_only_an_earlier_runs_evidence_is_cleared_from_its_folder(tmp_path):
    for name in ["record.json", "notes.json", "rank-3/record.json", "rank-3/weights.pt"]:
        (tmp_path / "kept" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "kept" / name).write_text("")
    written(tmp_path, "")
    run_in(tmp_path, [*WATCH, "--evidence", "kept", "train.py"])
    left = {path.name for path in (tmp_path / "kept").rglob("*.*")}
    assert left == {"notes.json", "weights.pt"}
