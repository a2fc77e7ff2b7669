"""Repeats a step for a leak check, as often as the program asks for."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable
from types import CodeType
from typing import Any

from oomph import runners, sites
from oomph.questions.program import Answer
from oomph.questions.session import Session
from oomph.steps.plan import FEWEST_STEPS


class _Check(runners.Runner):
    """Shows a walk the step, which no variable may have."""

    def __init__(self, step: Callable[[], object]) -> None:
        self._step = step

    def arguments(self) -> dict[str, Any]:
        return {"step": self._step}

    def hides_calls_in(self, package: str) -> bool:
        # The step has returned, so the libraries that still run are its callers, such as pytest.
        return True


def check(
    session: Session, step: Callable[[], object], steps: int | None, code: CodeType | None
) -> Answer:
    """Runs `step` so many times, or else until the program has seen enough, and gives the report.

    `code` is the user's code in the step, whose lines are the first suspects.
    """
    __tracebackhide__ = True
    if not callable(step):
        raise TypeError(f"a leak check needs a function to call, not a {type(step).__name__}")
    if steps is not None and (type(steps) is not int or steps < FEWEST_STEPS):
        raise ValueError(
            f"a leak check needs at least {FEWEST_STEPS} steps to tell growth from warm-up, "
            f"not {steps!r}"
        )
    # Earlier garbage that went during the check would hide a leak.
    gc.collect()
    runner = _Check(step)
    runners.active.append(runner)
    try:
        return _repeat(session, step, steps, code)
    finally:
        runners.active.remove(runner)


def _repeat(
    session: Session, step: Callable[[], object], steps: int | None, code: CodeType | None
) -> Answer:
    __tracebackhide__ = True
    started = time.monotonic()
    current = session.probe.begin_check(steps, sites.users_site(sys._getframe()))
    progress = {"steps": steps or FEWEST_STEPS, "has_seemed_to_leak": False}
    while True:
        while current.steps < progress["steps"]:
            step()
            session.probe.end_step(current)
        reply = session.reply_to(
            "leak_check",
            progress=progress,
            is_open_ended=steps is None,
            seconds=time.monotonic() - started,
            step=code and sites.Site(sites.shown_path(code.co_filename), code.co_firstlineno),
        )
        if "go_on" not in reply:
            return Answer(**reply["answer"])
        progress = reply["go_on"]
