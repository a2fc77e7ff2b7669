"""What IPython keeps alive by itself: the last traceback, and the value of each cell.

It keeps each in several places, so `del` frees neither. Here all copies go under one name, which
`words/holder/notebook.rs` knows too.
"""

from __future__ import annotations

import gc
import re
import sys
import traceback
from typing import Any

from oomph.runners import Runner, package_of

LAST_TRACEBACK = "sys.last_traceback"
OUTPUTS = "Out"

_ERROR_NAMES = ("last_traceback", "last_value", "last_exc", "last_type")
_LATEST_OUTPUTS = ("_", "__", "___")
_SHELL_PACKAGES = {"IPython", "asyncio", "ipykernel", "runpy", "tornado", "traitlets", "zmq"}
_ALIAS = re.compile(r"_{1,3}|_\d+")
_INPUT = re.compile(r"In|_i{1,3}|_i\d+")
_ONE_OUTPUT = re.compile(r"Out\[(\d+)\]")


class Keepsakes(Runner):
    """Shows a walk what a shell keeps, and lets go of it."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def variables(self) -> dict[str, list[Any]]:
        shell = self._shell
        errors = [getattr(sys, name, None) for name in _ERROR_NAMES]
        errors.append(getattr(shell.InteractiveTB, "tb", None))
        errors.append(getattr(shell.last_execution_result, "error_in_exec", None))
        variables: dict[str, list[Any]] = {LAST_TRACEBACK: errors, OUTPUTS: [self._outputs()]}

        in_outputs = set(map(id, self._outputs().values()))
        for name in filter(_ALIAS.fullmatch, {*shell.user_ns, *shell.user_ns_hidden}):
            copies = [shell.user_ns_hidden.get(name), getattr(shell.displayhook, name, None)]
            variables[name] = [value for value in copies if id(value) not in in_outputs]
            if self._is_users(name):
                variables[name].append(shell.user_ns[name])
        return variables

    def hides(self, name: str, value: object) -> bool:
        if _ALIAS.fullmatch(name) or value is self._outputs():
            return True
        return _INPUT.fullmatch(name) is not None and not self._is_users(name)

    def hides_calls_in(self, package: str) -> bool:
        return package in _SHELL_PACKAGES

    def machinery(self) -> list[object]:
        shell = self._shell
        parts = ["displayhook", "history_manager", "InteractiveTB", "kernel", "user_ns_hidden"]
        own = [shell, shell.last_execution_result, *(getattr(shell, part, None) for part in parts)]
        # A traceback starts in the functions that have run the cell.
        error = getattr(sys, "last_value", None)
        for frame, _line in traceback.walk_tb(getattr(error, "__traceback__", None)):
            if self.hides_calls_in(package_of(frame)):
                own.append(frame)
        return own

    def knows(self, name: str) -> bool:
        """Whether `free` takes this name."""
        if one_output := _ONE_OUTPUT.fullmatch(name):
            return int(one_output[1]) in self._outputs()
        is_own = name in (LAST_TRACEBACK, OUTPUTS) or _ALIAS.fullmatch(name) is not None
        return is_own or name in self._shell.user_ns

    def free(self, names: list[str]) -> None:
        """Drops variables of the shell's or the user's, and collects the cycles that they leave."""
        for name in names:
            if name == LAST_TRACEBACK:
                self._free_traceback()
            elif name == OUTPUTS and not self._is_users(OUTPUTS):
                self._free_outputs(list(self._outputs()))
            elif one_output := _ONE_OUTPUT.fullmatch(name):
                self._free_outputs([int(one_output[1])])
            else:
                self._shell.user_ns.pop(name, None)
                self._free_alias(name)
        gc.collect()

    def _outputs(self) -> dict[int, Any]:
        outputs: dict[int, Any] = self._shell.history_manager.output_hist
        return outputs

    def _is_users(self, name: str) -> bool:
        """Whether the user has assigned this name, as in `_, logits = model(x)`."""
        shell = self._shell
        return name in shell.user_ns and shell.user_ns[name] is not shell.user_ns_hidden.get(name)

    def _free_traceback(self) -> None:
        for name in _ERROR_NAMES:
            vars(sys).pop(name, None)
        self._shell.InteractiveTB.tb = None
        self._shell.last_execution_result = None

    def _free_outputs(self, numbers: list[int]) -> None:
        shell = self._shell
        outputs = self._outputs()
        dropped = {id(outputs[number]) for number in numbers if number in outputs}
        for number in numbers:
            outputs.pop(number, None)
            self._free_alias(f"_{number}")
        for name in _LATEST_OUTPUTS:
            copies = (shell.user_ns_hidden.get(name), getattr(shell.displayhook, name))
            if any(id(value) in dropped for value in copies):
                self._free_alias(name)
        shell.last_execution_result = None

    def _free_alias(self, name: str) -> None:
        """Drops the shell's copies under a name, and leaves a value that the user has put there."""
        shell = self._shell
        if not self._is_users(name):
            shell.user_ns.pop(name, None)
        shell.user_ns_hidden.pop(name, None)
        if name in _LATEST_OUTPUTS:
            setattr(shell.displayhook, name, "")
