"""Names the file of a cell's code after its prompt, such as `In[3]`."""

from __future__ import annotations

import linecache
import re
from typing import Any

# The terminal's names have the number. A kernel's have only a hash of the cell's text.
_NUMBERED = re.compile(r"<ipython-input-(\d+)-\w+>")
_HASHED = re.compile(r"(ipykernel_\d+/|ipython-input-)\w+\.py$")


class CellNames:
    """The names of one shell's cells."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._known: dict[str, str | None] = {}
        self._adopted: dict[str, str] = {}

    def name_of(self, filename: str) -> str | None:
        """The name of the cell whose code has this file name, if it is one."""
        if filename not in self._known:
            self._known[filename] = self._adopted.get(filename) or self._look_up(filename)
        return self._known[filename]

    def start_cell(self) -> None:
        """A cell that runs again keeps its file, and gets a new number."""
        self._known.clear()

    def adopt(self, filename: str) -> None:
        """Counts code that a magic has compiled as the running cell."""
        self._adopted[filename] = f"In[{len(self._inputs()) - 1}]"
        self._known.pop(filename, None)

    def _inputs(self) -> list[str]:
        inputs: list[str] = self._shell.history_manager.input_hist_parsed
        return inputs

    def _look_up(self, filename: str) -> str | None:
        if numbered := _NUMBERED.fullmatch(filename):
            return f"In[{numbered[1]}]"
        # IPython 7, which Colab has, keeps no table of its cells' files.
        number = getattr(self._shell.compile, "_filename_map", {}).get(filename)
        if number is None and _HASHED.search(filename):
            text = "".join(linecache.getlines(filename)).rstrip()
            inputs = enumerate(self._inputs())
            number = max((at for at, code in inputs if code.rstrip() == text), default=None)
        return None if number is None else f"In[{number}]"
