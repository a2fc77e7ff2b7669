"""Names the cause of GPU memory trouble, from inside a Python program.

In IPython, Jupyter or Colab, start with `%load_ext oomph`. In a test, call `assert_no_leak`.

This package gathers facts only. The verdicts and their words are in the program `oomph`.
"""

# Every process of `oomph python` imports this file, so it imports nothing until it is used.
from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

__all__ = ["assert_no_leak"]


def assert_no_leak(step: Callable[[], object], steps: int | None = None) -> dict[str, Any]:
    """Calls `step` again and again, and raises `AssertionError` if memory keeps growing.

    The first third of the calls is warm-up. Without `steps`, there are 9 calls, and up to 243 where
    those take under 5 seconds. The error's message is the report, which names the holder. With no
    leak, it returns the report's JSON object.
    """
    __tracebackhide__ = True  # pytest then shows the failure at the caller's line.
    from oomph.questions import leaks, session

    with session.borrowed() as current:
        answer = leaks.check(current, step, steps, getattr(step, "__code__", None))
    report = answer.as_data()
    if report["leaking"]:
        raise AssertionError(answer.text)
    return report


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext oomph`."""
    from oomph.ipython import extension

    extension.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%unload_ext oomph`."""
    from oomph.ipython import extension

    extension.unload()
