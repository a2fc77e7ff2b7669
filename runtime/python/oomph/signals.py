"""Tells the errors of the program's signal handlers from our own."""

from __future__ import annotations

import functools
import signal
import traceback


def is_from_handler(error: BaseException) -> bool:
    """Whether a handler has raised an error while our code ran, as for a timeout.

    Such an error is the program's, and has to reach it.
    """
    entries = traceback.walk_tb(error.__traceback__)
    codes = {id(frame.f_code) for frame, _line in entries}
    return any(id(_code_of(signal.getsignal(number))) in codes for number in signal.Signals)


def _code_of(handler: object) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    function = handler if hasattr(handler, "__code__") else type(handler).__call__
    return getattr(function, "__code__", None)
