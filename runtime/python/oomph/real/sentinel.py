"""Asks for a look when the host fills up where no step ends, as while a data set is loaded.

A thread only reads figures. The look itself runs on the main thread, between two instructions as a
signal's handler does, so that it never races with the program.
"""

from __future__ import annotations

import _thread
import ctypes
import sys
import time
from collections.abc import Callable

from oomph import dispatcher, kernels, sites

SECONDS_BETWEEN_GAUGES = 0.1

_PendingCall = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, _PendingCall, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


def start(wants_look: Callable[[], bool], look: Callable[[], None]) -> None:
    """Starts the thread. The module `threading` does not list it, and nothing waits for it."""
    is_pending = False

    @dispatcher.hide_from_compiler
    def look_now(_argument: object) -> int:
        nonlocal is_pending
        if not _interrupts_us():
            kernels.guarded(look)
        is_pending = False
        return 0

    def keep_watch(call: object) -> None:
        nonlocal is_pending
        while True:
            time.sleep(SECONDS_BETWEEN_GAUGES)
            if not is_pending and kernels.guarded(wants_look):
                is_pending = True
                if _add_pending_call(call, None) != 0:
                    is_pending = False

    _thread.start_new_thread(keep_watch, (_PendingCall(look_now),))


def _interrupts_us() -> bool:
    """Whether the main thread is in work of ours, all of which is guarded."""
    frames = sites.outwards(sys._getframe(1))
    return any(frame.f_code is kernels.guarded.__code__ for frame in frames)
