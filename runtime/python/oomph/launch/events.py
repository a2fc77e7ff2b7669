"""Tells the program `oomph` what happens in a run. `src/events.rs` describes each event."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# This is read at once, since the program may change its environment.
_FILE = os.environ.get("OOMPH_LAUNCH_EVENTS", os.devnull)
_place: dict[str, int] = {}


def speak_for(rank: int) -> None:
    """Adds a rank to this process's events from now on."""
    _place["rank"] = rank


def note(event: str, **facts: object) -> None:
    """Appends an event. It takes one write, since all processes share the file."""
    import json

    line = json.dumps({"event": event, **_place, **facts}) + "\n"
    with open(_FILE, "ab", buffering=0) as file:
        file.write(line.encode())


def printable(text: str) -> str:
    """The text without the lone surrogates that stand for bytes, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()


@contextmanager
def our_own_work() -> Iterator[None]:
    """Ends the process after an error, which the program must neither catch nor be blamed for."""
    try:
        yield
    except Exception:
        import traceback

        try:
            note("fault", traceback=printable(traceback.format_exc()))
        except OSError:
            traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
