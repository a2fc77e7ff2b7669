"""The kernel's processes and its folder, under interrupts and signals."""

import os
import signal
import stat
from pathlib import Path

import pytest
from harness import oomph, processes_in, running_kernel, wait_until

NEVER_COMPILES = "{ #[allow(long_running_const_eval)] const NEVER: u8 = loop {}; NEVER }"
BUSY = 'println!("begun"); loop { std::hint::spin_loop() }'
STARTS_A_PROGRAM = 'std::process::Command::new("sleep").arg("901").spawn()?;'
STARTS_A_DAEMON = 'std::process::Command::new("setsid").args(["-f", "sleep", "902"]).status()?;'


@pytest.fixture
def own_kernel(tmp_path):
    with running_kernel(TMPDIR=str(tmp_path)) as kernel:
        yield kernel


def start_compiling(kernel, temporary):
    """Returns the request of a cell for which the compiler is running, and always will be."""
    kernel.run("let kept = 5;")
    request = kernel.client.execute(NEVER_COMPILES)
    wait_until(lambda: processes_in(temporary, "ctx", "--force-warn=dropping_references"))
    return request


def test_an_interrupt_stops_the_compiler_or_a_shell_command_and_loses_nothing(own_kernel, tmp_path):
    request = start_compiling(own_kernel, tmp_path)
    own_kernel.manager.interrupt_kernel()
    assert own_kernel.finish(request).reply["ename"] == "Interrupted"
    wait_until(lambda: not processes_in(tmp_path, "ctx"))
    request = own_kernel.client.execute("!trap '' INT TERM; sleep 900")
    wait_until(lambda: processes_in(tmp_path, "sleep", "900"))
    own_kernel.manager.interrupt_kernel()
    assert own_kernel.finish(request).reply["ename"] == "Interrupted"
    assert own_kernel.run("kept + 1").shown() == "6"


def test_a_process_that_the_system_kills_names_what_is_lost(own_kernel, tmp_path):
    # The cell process is killed during a cell.
    cell = own_kernel.run(
        f"fn one() -> u8 {{ 1 }} let a = 1; {STARTS_A_PROGRAM} std::process::id()"
    )
    request = own_kernel.start(BUSY, "begun")
    os.kill(int(cell.shown()), signal.SIGKILL)
    message = own_kernel.finish(request).reply["evalue"]
    assert "ran out of memory" in message and "`a`" in message
    wait_until(lambda: not processes_in(tmp_path, "sleep"))

    # It is killed between two cells.
    cell = own_kernel.run("let b = one(); std::process::id()")
    os.kill(int(cell.shown()), signal.SIGKILL)
    process = Path("/proc", cell.shown())
    wait_until(lambda: len(list(process.glob("task/*"))) <= 1)
    assert "`b`" in own_kernel.run("let c = one();").stream("stderr")

    # evcxr is killed.
    request = own_kernel.start(BUSY, "begun")
    (evaluator,) = processes_in(tmp_path, "--as-evaluator")
    os.kill(evaluator, signal.SIGKILL)
    message = own_kernel.finish(request).reply["evalue"]
    assert "`c`" in message and "have to be defined again" in message
    assert own_kernel.run("Tensor::ones([3]).numel()").shown() == "3"
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("moment", ["starting", "compiling", "running"])
def test_nothing_outlives_a_killed_kernel(own_kernel, tmp_path, moment):
    if moment == "compiling":
        start_compiling(own_kernel, tmp_path)
    elif moment == "running":
        own_kernel.start(STARTS_A_PROGRAM + STARTS_A_DAEMON + BUSY, "begun")
        wait_until(lambda: len(processes_in(tmp_path, "sleep")) == 2)
    wait_until(lambda: list(tmp_path.iterdir()))
    own_kernel.manager.signal_kernel(signal.SIGKILL)
    wait_until(lambda: not processes_in(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_the_next_start_removes_the_folder_of_a_killed_keeper_and_no_other(own_kernel, tmp_path):
    own_kernel.run(":device")
    living = list(tmp_path.iterdir())
    others = set(processes_in(tmp_path))
    with running_kernel(TMPDIR=str(tmp_path)) as doomed:
        doomed.run(":device")
        (keeper,) = set(processes_in(tmp_path, "--as-keeper")) - others
        os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: set(processes_in(tmp_path)) == others)
    assert len(list(tmp_path.iterdir())) == 2
    assert oomph(script=":device", TMPDIR=str(tmp_path)).returncode == 0
    assert list(tmp_path.iterdir()) == living


def sockets(process):
    """The inodes of the sockets that a process has open."""
    opened = map(os.readlink, Path(f"/proc/{process}/fd").iterdir())
    return {name.removeprefix("socket:[").rstrip("]") for name in opened if "socket:[" in name}


def unnamed_sockets():
    """The inodes of the Unix sockets that have no address."""
    # Six figures precede the inode, and only an address can follow it.
    inode_column = 6
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return {row[inode_column] for row in rows if len(row) == inode_column + 1}


def test_the_private_channel_has_no_address_and_the_folder_is_closed(own_kernel, tmp_path):
    own_kernel.run(STARTS_A_PROGRAM)
    (folder,) = tmp_path.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    unnamed = unnamed_sockets()
    (program,) = processes_in(tmp_path, "sleep")
    helpers = set(processes_in(tmp_path)) - {program, own_kernel.manager.provisioner.pid}
    assert len(helpers) == 3 and not sockets(program)
    for process in helpers:
        assert sockets(process) and sockets(process) <= unnamed
