"""Asks for a look when the host fills up where no step ends, as while a data set is loaded.

A thread only reads figures. The look itself runs on the main thread as the handler of a signal, so
that it never races with the program. That signal is only pretended, and interrupts no system call.
"""

from __future__ import annotations

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from oomph import dispatcher, kernels, sites

SECONDS_BETWEEN_GAUGES = 0.1
# Programs and tools take the real-time signals from the two ends of their range.
UNUSED_SIGNAL = signal.SIGRTMAX - 7


def start(wants_look: Callable[[], bool], look: Callable[[], None]) -> None:
    """Starts the thread. The module `threading` does not list it, and nothing waits for it."""
    # Older versions of Python can only pretend Ctrl-C.
    if sys.version_info < (3, 10) or threading.current_thread() is not threading.main_thread():
        return

    @dispatcher.hide_from_compiler
    def look_now(_signal: int, interrupted: FrameType | None) -> None:
        if not _is_in_our_work(interrupted) and kernels.guarded(wants_look):
            kernels.guarded(look)

    def keep_watch() -> None:
        while signal.getsignal(UNUSED_SIGNAL) is look_now:
            if kernels.guarded(wants_look):
                _thread.interrupt_main(UNUSED_SIGNAL)  # type: ignore[arg-type]
            time.sleep(SECONDS_BETWEEN_GAUGES)

    if signal.getsignal(UNUSED_SIGNAL) == signal.SIG_DFL:
        signal.signal(UNUSED_SIGNAL, look_now)
        _thread.start_new_thread(keep_watch, ())


def _is_in_our_work(frame: FrameType | None) -> bool:
    """All of that is guarded. Our wrappers around the program's own calls are not."""
    return any(outer.f_code is kernels.guarded.__code__ for outer in sites.outwards(frame))
