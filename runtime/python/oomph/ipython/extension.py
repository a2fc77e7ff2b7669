"""Loads and unloads the extension, and explains a cell's error."""

from __future__ import annotations

import sys
from typing import Any

from oomph.ipython import magics
from oomph.ipython.notebook import Notebook, errors_as_notes, may_be_about_memory


class _Extension:
    """What has been added to one shell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._notebook = Notebook(shell)
        # The id of the last error before the running cell. The error itself would hold tensors.
        self._earlier_error = id(_last_error())
        self._events = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}

    def install(self) -> None:
        self._notebook.open()
        magics.register(self._notebook)
        for event, callback in self._events.items():
            self._shell.events.register(event, callback)
        # Most users load the extension because a cell has just failed.
        self._explain(_last_error())

    def remove(self) -> None:
        for event, callback in self._events.items():
            self._shell.events.unregister(event, callback)
        magics.unregister(self._shell)
        self._notebook.close()

    def _before_cell(self, _info: object) -> None:
        self._earlier_error = id(_last_error())
        self._notebook.cell_names.start_cell()
        with errors_as_notes():
            if self._notebook.is_watching():
                self._notebook.session().start_cell()

    def _after_cell(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        # In older versions, `%%time` shows an error and then lets its cell succeed.
        if error is None and id(_last_error()) != self._earlier_error:
            error = _last_error()
        if not isinstance(error, magics.Leak):
            self._explain(error)

    def _explain(self, error: BaseException | None) -> None:
        with errors_as_notes():
            if not self._notebook.is_watching():
                return
            session = self._notebook.session()
            if may_be_about_memory(error):
                session.note_failure(error)
                self._notebook.ask("error", failure=session.last_failure())
            elif session.has_unnoted_failure():
                session.note_failure(None)


def _last_error() -> BaseException | None:
    return getattr(sys, "last_value", None)


_loaded: _Extension | None = None


def load(shell: Any) -> None:
    """Adds the magics to a shell, and starts to watch."""
    global _loaded
    unload()
    _loaded = _Extension(shell)
    _loaded.install()


def unload() -> None:
    """Takes all that back."""
    global _loaded
    if _loaded is not None:
        _loaded.remove()
        _loaded = None
