"""oomph's state in one shell."""

from __future__ import annotations

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from IPython.display import display

from oomph import runners, sites
from oomph.imports import when_imported
from oomph.ipython.cell_names import CellNames
from oomph.ipython.keepsakes import Keepsakes
from oomph.questions.program import Answer, NoAnswer

if TYPE_CHECKING:
    from oomph.questions.session import Session

# An error without these words is not worth a question. The program judges the others.
_SIGNS_OF_A_FAILURE = re.compile(
    r"out of memory|OutOfMemory|MemoryError|alloc_failed|(can't|cannot|unable to|not enough) "
    r"(allocate|memory)|ResourceExhausted",
    re.IGNORECASE,
)


class Notebook:
    """Follows a shell from `%load_ext oomph` until it is closed."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.cell_names = CellNames(shell)
        self.keepsakes = Keepsakes(shell)
        # The cards' clocks and the host's memory at `%mark`.
        self.mark: dict[str, Any] | None = None
        self._session: Session | None = None
        self._is_closed = False

    def open(self) -> None:
        """Starts to watch, at once or else with the notebook's own `import torch`."""
        sites.name_cells(self.cell_names.name_of)
        runners.active.append(self.keepsakes)
        when_imported("torch", self._start_quietly)

    def close(self) -> None:
        """Leaves the shell and PyTorch as they were."""
        self._is_closed = True
        runners.active.remove(self.keepsakes)
        sites.name_cells(None)
        if self._session is not None:
            from oomph.questions import session

            session.lasting = None
            self._session.close()

    def is_watching(self) -> bool:
        """Whether PyTorch has been imported, and the record has started."""
        return self._session is not None

    def session(self) -> Session:
        """The record. If the notebook has not imported PyTorch yet, this does."""
        try:
            import torch  # noqa: F401
        except ImportError as error:
            raise NoAnswer(f"oomph needs PyTorch, which cannot be imported: {error}") from None
        return self._start()

    def ask(self, kind: str, as_json: bool = False, **details: object) -> None:
        """Shows the program's answer, if it has one."""
        reply = self.session().reply_to(kind, **details)
        if "answer" in reply:
            show(Answer(**reply["answer"]), as_json)

    def _start(self) -> Session:
        from oomph.questions import session

        if self._session is None:
            self._session = session.lasting = session.Session()
            self._session.record()
        return self._session

    def _start_quietly(self, _torch: object) -> None:
        if not self._is_closed:
            with errors_as_notes():
                self._start()


def show(answer: Answer, as_json: bool) -> None:
    """Shows a report as HTML and as text, or prints its JSON on one line."""
    if as_json:
        print(answer.json)
    else:
        display({"text/plain": answer.text, "text/html": answer.html}, raw=True)


def may_be_about_memory(error: BaseException | None) -> bool:
    """Libraries often raise an error of their own from PyTorch's."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        last_lines = "".join(traceback.format_exception_only(type(error), error))
        if _SIGNS_OF_A_FAILURE.search(last_lines):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


@contextlib.contextmanager
def errors_as_notes() -> Iterator[None]:
    """Prints an error of ours. Raising it would fail the cell, and replace the last traceback."""
    try:
        yield
    except NoAnswer as error:
        print(f"oomph: {error}", file=sys.stderr)
    except Exception:
        print(f"oomph: an error in oomph itself:\n{traceback.format_exc()}", file=sys.stderr)
