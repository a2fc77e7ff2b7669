"""Writes a snapshot that knows what each block is: its tensor, role, operation, module and line.

PyTorch's own `recorder` has every allocation with its stack. Our `journal` has the kernels and the
roles, which `observer` notes as the program runs. `join` lays the two side by side by the clock,
and `snapshot` writes the outcome into PyTorch's own format.
"""

from __future__ import annotations

from oomph import activity, kernels
from oomph.ledger import empties, recorder, snapshot
from oomph.ledger.observer import Observer
from oomph.sites import Site

_observer = Observer()


def install() -> None:
    """Starts to record. `activity` and `kernels` have to be installed too."""
    recorder.install(_observer.request_fails)
    empties.install(_observer.journals)
    kernels.observers.append(_observer)
    # Another listener may end the run, and what it was told has to be in the journal by then.
    activity.listeners.insert(0, _observer)


def save(path: str) -> None:
    """Writes the snapshot. It allocates nothing on a card, so the clock stands still."""
    _observer.note_present()
    snapshot.write(path, _observer.journals)


def save_plain(path: str, with_trace: bool) -> None:
    """Writes a snapshot with what PyTorch's recorder alone knows, as in a real run."""
    snapshot.write(path, None, with_trace)


def site_of_node(sequence_number: int) -> Site | None:
    """The user's line that made the autograd node with this number."""
    return _observer.node_sites.get(sequence_number)
