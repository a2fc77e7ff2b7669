"""What runs the user's code, such as IPython or a leak check, and how a walk has to see it."""

from __future__ import annotations

from types import FrameType
from typing import Any


class Runner:
    """Tells a walk of the variables that it keeps for the user, and of what is only its own."""

    def variables(self) -> dict[str, list[Any]]:
        """Its own variables. Each has all the values that go when it is freed."""
        return {}

    def arguments(self) -> dict[str, Any]:
        """What the user has handed it. These count only where no variable has them."""
        return {}

    def hides(self, name: str, value: object) -> bool:
        """Whether an entry of the user's namespace is no variable, or one of `variables`."""
        return False

    def hides_calls_in(self, package: str) -> bool:
        """Whether the running functions of a library only serve to run the user's code."""
        return False

    def machinery(self) -> list[object]:
        """Its own objects, which a walk does not follow."""
        return []


active: list[Runner] = []


def package_of(frame: FrameType) -> str:
    """The name of the outermost package that a frame's code is in."""
    module = dict.get(frame.f_globals, "__name__")
    return module.partition(".")[0] if type(module) is str else ""
