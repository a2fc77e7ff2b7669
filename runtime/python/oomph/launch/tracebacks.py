"""Shows the program's error as Python would have without us."""

from __future__ import annotations

import linecache
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from oomph import imports, sites

# Our wrappers reach a kernel through these, where the program would have needed no Python.
_DISPATCHER_FILES = tuple(os.path.join(os.sep, "torch", name) for name in ["_ops.py", "library.py"])
_IMPORT_SYSTEM = "<frozen importlib._bootstrap"


def show(error: BaseException) -> None:
    """Prints an error that nobody has caught, through the program's own hook if it has one."""
    with ours_hidden(error):
        if sys.excepthook is sys.__excepthook__ and _passes_through_a_cell(error):
            # Before Python 3.13, the usual hook reads lines from files alone.
            traceback.print_exception(type(error), error, error.__traceback__)
            return
        try:
            sys.excepthook(type(error), error, error.__traceback__)
        except (Exception, SystemExit):
            sys.__excepthook__(type(error), error, error.__traceback__)


def hide_ours_in_threads() -> None:
    """Does the same for the errors that end other threads."""
    usual_hook = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        with ours_hidden(failure.exc_value):
            entries = _without_ours(failure.exc_traceback)
            facts = (failure.exc_type, failure.exc_value, entries, failure.thread)
            usual_hook(threading.ExceptHookArgs(facts))

    threading.excepthook = hook


@contextmanager
def ours_hidden(error: BaseException | None) -> Iterator[None]:
    """Takes our frames out of an error's tracebacks while it is shown."""
    originals = [(linked, linked.__traceback__) for linked in _linked_errors(error)]
    for linked, original in originals:
        linked.__traceback__ = _without_ours(original)
    try:
        yield
    finally:
        for linked, original in originals:
            linked.__traceback__ = original


def _linked_errors(error: BaseException | None) -> list[BaseException]:
    """An error with its causes, its contexts and the members of its groups."""
    found: dict[int, BaseException] = {}
    pending: list[object] = [error]
    while pending:
        linked = pending.pop()
        if isinstance(linked, BaseException) and id(linked) not in found:
            found[id(linked)] = linked
            pending += [linked.__cause__, linked.__context__]
            if isinstance(members := getattr(linked, "exceptions", None), tuple):
                pending += members
    return list(found.values())


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    follows_ours = False
    while entry is not None:
        file = _file_of(entry)
        if sites.is_ours(file):
            follows_ours = True
            if file == imports.__file__:
                _drop_import_system(kept)
        elif not (follows_ours and file.endswith(_DISPATCHER_FILES)):
            follows_ours = False
            kept.append(entry)
        entry = entry.tb_next

    rebuilt = None
    for entry in reversed(kept):
        rebuilt = TracebackType(rebuilt, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return rebuilt


def _drop_import_system(entries: list[TracebackType]) -> None:
    """Python hides these itself, but only where no other frame stands in their middle."""
    while entries and _file_of(entries[-1]).startswith(_IMPORT_SYSTEM):
        entries.pop()


def _file_of(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _passes_through_a_cell(error: BaseException) -> bool:
    files = {frame.f_code.co_filename for frame, _line in traceback.walk_tb(error.__traceback__)}
    return any(file in linecache.cache and not os.path.exists(file) for file in files)
