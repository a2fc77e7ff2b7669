"""The main process: it runs the program between the probe's start and its finish."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Literal, NoReturn

from oomph import remedies
from oomph.imports import before_import, when_imported
from oomph.launch import backend, events, other_processes, programs, tracebacks
from oomph.ranks import world

# What a program lacks that expects torchrun, and how PyTorch says so.
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR")
SIGNS_OF_NO_RANKS = ("using env:// rendezvous", "Default process group has not been initialized")


class Watch:
    """Starts the probe once the program has imported torch, and finishes it."""

    def __init__(self, folder: str, steps: str) -> None:
        self._folder = folder
        self._steps = _read_steps(steps)
        self._has_started = False

    def start(self, _torch: ModuleType) -> None:
        """Called at the end of `import torch`, which may be in a forked process."""
        if not other_processes.is_main():
            return
        with events.our_own_work():
            from oomph import probe

            probe.start(self._folder, self._steps)
        self._has_started = True

    def finish(self, failure: BaseException | None) -> None:
        """Says how the program has ended, and has the probe write its record."""
        with events.our_own_work():
            name = None if failure is None else _name_of(failure)
            events.note("ended", failure=name, has_imported_torch=self._has_started)
            if self._has_started:
                from oomph import probe

                probe.finish(failure)


def main(folder: str, steps: str, kind: str, program: str, *arguments: str) -> NoReturn:
    """Runs the program, and ends the process."""
    other_processes.become_main()
    job = world.announced()
    if job is not None:
        rank = job.enter()
        events.speak_for(rank)
        folder = job.folder_of(rank)
    events.note("started")
    tracebacks.hide_ours_in_threads()
    watch = Watch(folder, steps)
    before_import("torch", backend.use_native)
    when_imported("torch", watch.start)
    if job is not None:
        when_imported("torch", lambda _torch: _become_rank(job, rank))
    remedies.prepare()

    failure: BaseException | None = None
    try:
        _run(kind, program, list(arguments))
    except programs.Refusal as refusal:
        events.note("refused", problem=events.printable(str(refusal)))
        _leave(1)
    except SystemExit as request:
        if request.code not in (None, 0):
            failure = request
    except BaseException as error:
        failure = error

    exit_code = _announce(failure)
    # The program may have forked, and then each fork comes back here.
    if not other_processes.is_main():
        sys.exit(exit_code)
    if job is None and _needs_ranks(failure):
        events.note("needs_ranks")
    if failure is None:
        _wait_for_threads()
        watch.finish(None)
        atexit._run_exitfuncs()
    else:
        # Python would now wait for threads and processes, which may wait for the part that failed.
        watch.finish(failure)
    # After a rank that fails, torchrun would end the others before they have written their records.
    _leave(exit_code if job is None else 0)


def _become_rank(job: world.World, rank: int) -> None:
    if other_processes.is_main():
        with events.our_own_work():
            from oomph.ranks import hooks

            hooks.install(job, rank)


def _needs_ranks(failure: BaseException | None) -> bool:
    if isinstance(failure, KeyError):
        return str(failure).strip("'") in RANK_VARIABLES
    is_pytorchs = isinstance(failure, (ValueError, RuntimeError))
    return is_pytorchs and any(sign in str(failure) for sign in SIGNS_OF_NO_RANKS)


def _run(kind: str, program: str, arguments: list[str]) -> None:
    if kind == "script":
        programs.run_script(program, arguments)
    elif kind == "module":
        programs.run_module(program, arguments)
    else:
        from oomph.launch.notebook.shell import run_notebook

        run_notebook(program, arguments)


def _read_steps(steps: str) -> int | Literal["all", "whole_evaluations"] | None:
    if steps == "default":
        return None
    if steps == "whole_evaluations":
        return "whole_evaluations"
    return "all" if steps == "all" else int(steps)


def _announce(failure: BaseException | None) -> int:
    """Prints what Python prints at such an end, and returns its exit code."""
    if failure is None:
        return 0
    if not isinstance(failure, SystemExit):
        tracebacks.show(failure)
    elif isinstance(failure.code, int):
        return failure.code
    else:
        print(failure.code, file=sys.stderr)
    return 1


def _name_of(failure: BaseException) -> str:
    if isinstance(failure, SystemExit):
        return f"sys.exit({failure.code if isinstance(failure.code, int) else 1})"
    return type(failure).__name__


def _wait_for_threads() -> None:
    """A program has not ended while a thread of its own is at work."""
    others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
    if any(not thread.daemon for thread in others):
        # Python calls this itself at its end. It also tells the idle threads of pools to stop.
        threading._shutdown()  # type: ignore[attr-defined]


def _leave(exit_code: int) -> NoReturn:
    """Taking the modules apart one by one, as Python does, would only keep the report waiting."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(exit_code & 0xFF)
