"""`oomph python` from the command line to the program and back. Most of these import no torch."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from harness import PATIENCE, oomph, processes_in, wait_until
from python_harness import PYTHON, command_line, simulate

DESCRIBES_ITSELF = """
import json, pickle, sys
class Made: pass
main = sys.modules["__main__"]
print(json.dumps({
    "argv": sys.argv, "path": sys.path, "name": __name__, "file": __file__, "package": __package__,
    "spec": __spec__ and __spec__.name, "loader": type(__loader__).__name__,
    "names": sorted(set(vars(main)) - {"__annotations__"}), "input": sys.stdin.read(),
    "pickles": type(pickle.loads(pickle.dumps(Made()))) is Made, "text": "é",
}))
"""


def plain_python(*arguments, cwd, stdin=""):
    return subprocess.run(
        [PYTHON, "-B", *arguments], cwd=cwd, input=stdin, capture_output=True, text=True
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def last_line(text):
    return text.splitlines()[-1]


@pytest.mark.parametrize("program", ["in folder/main.py", "link.py", "in folder", "-m tool.run"])
def test_a_program_sees_what_python_shows_it(program, tmp_path):
    write(tmp_path / "tool/__init__.py", "")
    write(tmp_path / "tool/run.py", DESCRIBES_ITSELF)
    write(tmp_path / "in folder/__main__.py", "\ufeff" + DESCRIBES_ITSELF)
    declared = "# coding: latin-1" + DESCRIBES_ITSELF.replace("\n", "\r\n")
    (tmp_path / "in folder/main.py").write_bytes(declared.encode("latin-1"))
    (tmp_path / "link.py").symlink_to("in folder/main.py")
    arguments = ["--json", "--card", "x", "--", "-m", "", "a b", "--help"]

    if program.startswith("-m"):
        expected = plain_python(*program.split(), *arguments, cwd=tmp_path, stdin="typed")
        run = simulate("tool.run", "-m", args=arguments, cwd=tmp_path, stdin="typed")
    else:
        expected = plain_python(program, *arguments, cwd=tmp_path, stdin="typed")
        run = simulate(Path(program), args=arguments, cwd=tmp_path, stdin="typed")
    assert json.loads(run.stdout) == json.loads(expected.stdout)
    caution, error = run.stderr.splitlines()
    assert "t4 is simulated" in caution and "losses, accuracies and timings" in caution
    assert error == "error: the program never imported torch, so there is nothing to report"
    assert run.returncode == 1


def test_the_users_path_sitecustomize_and_preloaded_library_still_work(tmp_path):
    write(tmp_path / "own/sitecustomize.py", "import builtins; builtins.customized = 'yes'")
    write(tmp_path / "own/helper.py", "")
    # A module of the user's may have the name of one that the launcher has.
    write(tmp_path / "events.py", "owner = 'user'")
    source = """
        import events, helper, subprocess, sys
        print(customized, events.owner, "libanl" in open("/proc/self/maps").read())
        subprocess.run([sys.executable, "-c", "import helper; print(customized)"])
    """
    env = {"PYTHONPATH": str(tmp_path / "own"), "LD_PRELOAD": "libanl.so.1"}
    assert simulate(source, cwd=tmp_path, env=env).stdout == "yes user True\nyes\n"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def fail():\n  try: {}[1]\n  except KeyError: [].apend(1)\nfail()", "AttributeError"),
        ("print('never')\nif True print(1)", "SyntaxError"),
        ("import sys; sys.exit('no data')", "sys.exit(1)"),
        ("import sys; sys.exit(3)", "sys.exit(3)"),
        # The guard awaits this module, so our loader is in the middle of its import.
        ("import wandb", "ZeroDivisionError"),
    ],
)
def test_an_error_looks_as_it_does_under_python(source, name, tmp_path):
    write(tmp_path / "wandb.py", "1 / 0")
    run = simulate(source, cwd=tmp_path)
    _caution, *shown, error = run.stderr.splitlines()
    assert shown == plain_python("train.py", cwd=tmp_path).stderr.splitlines()
    assert error == f"error: the program failed with {name} before it imported torch"
    assert (run.returncode, run.stdout) == (1, "")


def test_handlers_run_at_the_end_and_no_thread_holds_up_a_failure():
    assert simulate("import atexit; atexit.register(print, 'last')").stdout == "last\n"
    stuck = "import threading; threading.Thread(target=threading.Event().wait).start(); 1 / 0"
    assert "failed with ZeroDivisionError" in simulate(stuck).stderr


@pytest.mark.parametrize(
    ("source", "sentence"),
    [
        ("import os; os._exit(0)", "left with exit code 0, so there is no report. `os._exit`"),
        ("import os; os.abort()", "was ended by signal 6 (Aborted)"),
        ("import os; os.kill(os.getpid(), 9)", "when the host runs out of memory"),
        # The fork's failure is not the program's.
        ("import os\nif os.fork(): os.wait()\nelse: 1 / 0", "never imported torch"),
    ],
)
def test_a_run_with_no_record_says_why(source, sentence):
    run = simulate(source)
    assert sentence in last_line(run.stderr) and run.returncode == 1


@pytest.mark.parametrize(
    ("arguments", "code", "problem"),
    [
        ("--steps 3 train.py", 2, "name the card to simulate, such as `--card t4`"),
        ("train.py --card t4", 2, "before the program"),
        ("--card t5 train.py", 2, "Did you mean `t4`?"),
        ("--card t4", 2, "<PROGRAM>"),
        ("--card t4 --stps 3 train.py", 2, "--steps"),
        ("--card t4 --steps 0 train.py", 2, "a number from 1 on, or `all`"),
        ("--card t4 --gpus 0 train.py", 2, "1..=16"),
        ("--card t4 --device cpu train.py", 2, "takes no `--device`"),
        ("--card t4 --html ./train.py train.py", 2, "would write over a program"),
        ("--card t4 --snapshot link train.py", 2, "would write over a program"),
        ("--card t4 --html train.py -m train", 2, "would write over a program"),
        ("--card t4 --html out --snapshot ./out train.py", 2, "name the same file"),
        ("--card t4 --html nowhere/out.html train.py", 1, "there is no folder"),
        ("--card t4 --snapshot . train.py", 1, "it is a folder"),
        ("--card t4 missing.py", 1, "cannot read missing.py"),
        ("--card t4 --python nowhere train.py", 1, "there is no Python at `nowhere`"),
        ("--card t4 --python false train.py", 1, "false is no working Python"),
    ],
)
def test_a_wrong_command_line_is_refused_before_the_run(
    arguments, code, problem, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "train.py", "print('ran')")
    (tmp_path / "link").symlink_to("train.py")
    done = oomph("python", *arguments.split())
    assert (done.returncode, done.stdout) == (code, "") and problem in done.stderr, done.stderr
    assert (tmp_path / "train.py").read_text() == "print('ran')"


def test_a_missing_module_is_named():
    assert "has no module `nothing.here`" in last_line(simulate("nothing.here", "-m").stderr)


def environment_with(folder, version=None, cuda=None, hip=None, packages=()):
    """A virtual environment with no pip, whose PyTorch has nothing but its version."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [site_packages] = folder.glob("lib/*/site-packages")
    for package in packages:
        write(site_packages / package / "__init__.py", "")
    if version:
        write(site_packages / "torch/__init__.py", "raise AssertionError('imported')")
        facts = f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}"
        write(site_packages / "torch/version.py", facts)
    return folder / "bin/python"


def complaint(*options, **env):
    env = {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "PATH": "/nowhere"} | env
    done = oomph("python", "--card", "t4", *options, "-m", "this", **env)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


@pytest.mark.parametrize(
    ("torch", "problem", "arguments"),
    [
        ({}, "has no PyTorch", "torch"),
        ({"version": "2.7.1+cpu"}, "for the CPU", "--force-reinstall torch==2.7.1"),
        ({"version": "2.8.0+rocm6", "hip": "6"}, "for ROCm", "--force-reinstall torch==2.8.0"),
        ({"version": "2.4.0+cpu"}, "for the CPU", "--force-reinstall 'torch>=2.6'"),
        ({"version": "2.5.1", "cuda": "12.4"}, "needs 2.6 or later", "--upgrade 'torch>=2.6'"),
    ],
)
def test_a_wrong_pytorch_gets_its_pip_line(torch, problem, arguments, tmp_path):
    packages = ["pip", "torchvision"] if torch else ["pip"]
    python = environment_with(tmp_path / "an env", **torch, packages=packages)
    message = complaint("--python", tmp_path / "an env")
    line = " ".join([f"'{python}' -m pip install", arguments, *packages[1:]])
    assert problem in message and f"\n    {line}\n" in message


def test_the_active_environment_comes_first_and_need_not_have_pip(tmp_path):
    virtual = environment_with(tmp_path / "virtual")
    conda = environment_with(tmp_path / "conda")
    on_path = environment_with(tmp_path / "other")
    env = {"PATH": str(on_path.parent)}
    assert f"{on_path} -m ensurepip && {on_path} -m pip install torch" in complaint(**env)
    env["CONDA_PREFIX"] = str(tmp_path / "conda")
    assert f"{conda} has no PyTorch" in complaint(**env)
    env["VIRTUAL_ENV"] = str(tmp_path / "virtual")
    write(on_path.parent / "uv", "")
    assert f"uv pip install --python {virtual} torch" in complaint(**env)
    assert f"{on_path} has no PyTorch" in complaint("--python", "python", **env)
    assert "there is no Python on the PATH" in complaint()


def test_an_old_python_is_refused(tmp_path):
    python = environment_with(tmp_path / "old")
    [site_packages] = tmp_path.glob("old/lib/*/site-packages")
    write(site_packages / "old.pth", "import sys; sys.version_info = (3, 8, 18)")
    assert f"{python} is Python 3.8, and oomph needs 3.9" in complaint("--python", python)


# The administrator could remove a read-only folder in any case.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
LEAVES_THINGS_BEHIND = """
    import multiprocessing.shared_memory, os, signal, subprocess, sys, tempfile, time
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sh", "-c", "sleep 600 &"], start_new_session=True)
    memory = multiprocessing.shared_memory.SharedMemory(create=True, size=1)
    folder = tempfile.mkdtemp()
    open(folder + "/file", "w").close()
    os.chmod(folder, 0o500)
    print(memory.name, folder)
    sys.stdin.readline()
    os.abort()
"""


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL", "crash"])
def test_no_process_and_no_file_is_left(how, tmp_path_factory):
    script = write(tmp_path_factory.mktemp("work") / "train.py", LEAVES_THINGS_BEHIND)
    temporary = tmp_path_factory.mktemp("t")
    with subprocess.Popen(
        # Under `nohup` or in the background, the tests themselves ignore some signals.
        ["env", "--default-signal", *WITHOUT_PRIVILEGE, *command_line(), script],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        memory, made = process.stdout.readline().split()
        assert Path(made).resolve().is_relative_to(temporary)
        # The program's TMPDIR is another, which may be a link.
        programs_temporary = Path(made).parent
        wait_until(lambda: processes_in(programs_temporary, "sleep"))
        if how == "crash":
            process.stdin.close()
        else:
            os.killpg(process.pid, signal.Signals[how])
        code = process.wait(PATIENCE)

    if how in ["SIGINT", "crash"]:
        assert code == (130 if how == "SIGINT" else 1)
    else:
        wait_until(lambda: not processes_in(temporary))
    assert processes_in(temporary) == processes_in(programs_temporary) == []
    assert list(temporary.iterdir()) == [] and not programs_temporary.is_symlink()
    assert not Path("/dev/shm", memory).exists()


def test_on_a_terminal_the_program_has_one_too_and_its_streams_keep_their_order(tmp_path):
    source = """
        import os, sys
        print(sys.stdout.isatty(), sys.stderr.isatty(), os.get_terminal_size().columns, input())
        for number in range(200):
            print(number, file=sys.stderr if number % 2 else sys.stdout, end=" ")
    """
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 77))
    command = ["setsid", "--ctty", "--wait", *command_line(), write(tmp_path / "a.py", source)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        os.write(ours, b"typed\n")
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    numbers = "".join(f"{number} " for number in range(200))
    assert f"True True 77 typed\r\n{numbers}\r\n".encode() in shown


def test_bytes_pass_unchanged_and_an_unfinished_line_is_ended():
    run = simulate("import os; os.write(1, b'\\xff\\x00 end'); os.write(2, b'bar')")
    assert run.stdout == "\\xff\x00 end\n" and "\nbar\nerror: " in run.stderr


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    """An installed module with loader workers, under a TMPDIR that is too long for a socket."""
    folder = tmp_path_factory.mktemp("whole")
    source = """
        import sys, threading, time
        import torch

        class Numbers(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, index): return torch.tensor(index)

        def late():
            global kept
            time.sleep(0.3)
            kept = torch.empty(8 << 20, device="cuda:1")

        if __name__ == "__main__":
            for way in ["fork", "spawn", "forkserver"]:
                loader = torch.utils.data.DataLoader(
                    Numbers(), num_workers=1, multiprocessing_context=way
                )
                print(way, [int(batch) for batch in loader])
            print(torch.cuda.device_count(), type(torch.__loader__).__name__, end="")
            threading.Thread(target=late).start()
            sys.exit(0)
    """
    write(folder / "site-packages/tool/__init__.py", "")
    write(folder / "site-packages/tool/train.py", source)
    temporary = folder / ("long name " * 10)
    temporary.mkdir()
    env = {"PYTHONPATH": str(folder / "site-packages"), "TMPDIR": str(temporary)}
    files = ["--html", "page.html", "--snapshot", "run.pickle"]
    options = ["--gpus", 2, "--steps", "all", "--deny", *files, "-m"]
    return folder, simulate("tool.train", *options, cwd=folder, env=env)


def test_loader_workers_start_in_each_way(whole_run):
    _folder, run = whole_run
    *printed, _report = run.stdout.splitlines()
    assert printed == ["fork [0, 1]", "spawn [0, 1]", "forkserver [0, 1]", "2 SourceFileLoader"]
    assert run.returncode == 0, run.stderr


def test_the_globals_are_alive_at_the_end_which_waits_for_threads(whole_run):
    _folder, run = whole_run
    assert run.report["peak_allocated"] == 32 << 20
    assert [holder["path"] for holder in run.report["holders"]] == ["kept"]


def test_the_page_and_the_snapshot_are_written_and_name_an_installed_modules_line(whole_run):
    folder, _run = whole_run
    assert "GPU memory of tool.train" in (folder / "page.html").read_text()
    assert "train.py:12" in oomph("explain", folder / "run.pickle").stdout


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--deny"], 1)])
def test_running_out_of_memory_is_an_answer_unless_it_is_denied(options, code):
    run = simulate("import torch; torch.empty(1 << 40, device='cuda')", *options)
    assert run.report["fits"] is False and run.returncode == code


def test_an_error_inside_our_hooks_shows_none_of_their_frames(tmp_path):
    source = """
        import torch
        model = torch.nn.Linear(4, 4).cuda()
        try:
            model(torch.ones(2, 3, device="cuda"))
        except RuntimeError as error:
            raise ValueError("bad batch") from error
    """
    run = simulate(source, cwd=tmp_path)
    lines = [line for line in run.stderr.splitlines() if line.startswith("  File ")]
    files = [Path(line.split('"')[1]).name for line in lines]
    assert files == ["train.py", "module.py", "module.py", "linear.py", "train.py"], run.stderr
    assert run.returncode == 1 and "ValueError: bad batch" in json.dumps(run.report)


def test_training_in_another_process_stops_the_run():
    source = """
        import os, torch
        if os.fork() == 0:
            optimizer = torch.optim.SGD([torch.empty(1, device="cuda", requires_grad=True)])
            while True:
                optimizer.step()
        os.wait()
    """
    run = simulate(source)
    assert "the program trains in another process" in last_line(run.stderr), run.stderr
    assert run.returncode == 1


def test_the_drivers_allocator_is_replaced_with_a_note():
    source = """
        import os
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
        import torch
        print(torch.ones(1, device="cuda").device, torch.cuda.get_allocator_backend())
    """
    run = simulate(source)
    assert run.returncode == 0 and "cuda:0 native" in run.stdout, run.stderr
    assert "`backend:cudaMallocAsync` is not modelled" in run.stderr


def test_a_program_stops_when_its_reader_has_gone(tmp_path):
    (tmp_path / "talk.py").write_text("while True: print('again')")
    pipeline = ["bash", "-c", '"$@" | head -2; exit "${PIPESTATUS[0]}"', "bash"]
    done = subprocess.run(
        [*pipeline, *command_line(), tmp_path / "talk.py"], capture_output=True, timeout=PATIENCE
    )
    assert done.returncode == 1 and b"error" not in done.stderr


def test_a_number_can_be_raised_to_a_tensor_on_the_card():
    source = """
        import torch
        x = torch.arange(3.0, device="cuda")
        print((10.0**x).tolist(), torch.ldexp(x, x).tolist(), torch.float_power(2, x).tolist())
    """
    run = simulate(source)
    assert "[1.0, 10.0, 100.0] [0.0, 2.0, 8.0] [1.0, 2.0, 4.0]" in run.stdout, run.stderr
