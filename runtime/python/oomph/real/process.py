"""What every Python process of a real run gets, before any of the user's code.

Python itself runs the program, so its arguments, its signals and its exit code are as ever.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any

from oomph.imports import when_imported

if TYPE_CHECKING:
    from oomph.real.program import ProgramProbe

# `src/real/mod.rs` describes these variables. They are read before the program can clear them.
_EVIDENCE = os.environ.get("OOMPH_EVIDENCE")
_NOTICES = os.environ.get("OOMPH_NOTICES", "")
_MODULE = os.environ.get("OOMPH_MODULE")
# A `python` that is a script of the shell may stand between us and the interpreter.
_IS_MAIN = os.environ.get("OOMPH_REAL_MAIN", str(os.getpid())) == str(os.getpid())
_MAIN_PROCESS = os.getpid() if _IS_MAIN else None

# The probe of this process, once it has imported torch.
probe: ProgramProbe | None = None


@functools.cache
def prepare() -> None:
    """Has the probe start at the end of `import torch`."""
    if _EVIDENCE is None:
        return
    if _IS_MAIN:
        os.environ["OOMPH_REAL_MAIN"] = str(os.getpid())
        with _harmless():
            from oomph.real import place

            # The ranks of a job start at different times, so each clears its own folder.
            if place.rank_from_launcher() is None:
                place.clear(_EVIDENCE)
                place.clear_ranks(_EVIDENCE, first=0)
    when_imported("torch", _start)


@contextlib.contextmanager
def _harmless() -> Iterator[None]:
    """Keeps an error of ours from the program, where the probe cannot note it."""
    try:
        yield
    except Exception as error:
        # A daemon may outlive the run, and then has nobody to report to.
        if os.path.isdir(_NOTICES):
            with contextlib.suppress(Exception):
                problem = f"{type(error).__name__}: {error}"
                print(f"oomph: the run goes on unwatched, after {problem}", file=sys.__stderr__)


def _start(_torch: ModuleType) -> None:
    global probe
    assert _EVIDENCE is not None
    with _harmless():
        from oomph.launch import programs
        from oomph.real.program import ProgramProbe

        probe = ProgramProbe(_EVIDENCE, _NOTICES, is_main=os.getpid() == _MAIN_PROCESS)
        _await_end(probe)
        if _MODULE is not None and _MODULE.partition(".")[0] in sys.modules:
            programs.adopt_package_of(_MODULE)
        probe.install()


def _await_end(started: ProgramProbe) -> None:
    import multiprocessing.process

    from oomph import kernels
    from oomph.launch import tracebacks

    usual_hook = sys.excepthook
    process_class = multiprocessing.process.BaseProcess
    run_target = process_class.run

    def show_error(
        kind: type[BaseException], error: BaseException, entries: TracebackType | None
    ) -> None:
        # Python would first wait for threads, which may wait for the part that has failed.
        with tracebacks.ours_hidden(error):
            usual_hook(kind, error, error.__traceback__)
        if not sys.flags.inspect:
            kernels.guarded(started.end, error)

    def at_exit() -> None:
        # The program may have put a hook of its own in the place of ours.
        kernels.guarded(started.end, getattr(sys, "last_value", None))

    @functools.wraps(run_target)
    def run_and_end(process: Any) -> None:
        """A process of `multiprocessing` catches its errors, and may skip Python's end."""
        kernels.guarded(started.note_target, process._target, process._args)
        try:
            run_target(process)
        except BaseException as error:
            # `torch.multiprocessing.spawn` turns a rank's error into `sys.exit(1)`.
            cause = error.__context__ if isinstance(error, SystemExit) else error
            kernels.guarded(started.end, cause)
            raise
        kernels.guarded(started.end, None)

    sys.excepthook = show_error
    tracebacks.hide_ours_in_threads()
    atexit.register(at_exit)
    process_class.run = run_and_end  # type: ignore[method-assign, assignment]
