"""The part of `--advise` that runs in the program.

`survey` notes where the program's own code makes its optimizer, calls its model and so on. From
that, oomph writes each remedy as changed lines. `edits` and `keywords` put those into effect for a
trial, and leave the user's files as they are. `repeats` makes a trial quicker.
"""

from __future__ import annotations

import json
import os
from typing import Any

from oomph.imports import when_imported
from oomph.remedies import edits, keywords

# What a trial is to do, as `Order` in `src/advice/trial.rs` writes it.
_ORDER = "OOMPH_TRIAL"


def prepare() -> None:
    """Sets a trial up, if this run is one. The probe has to be waiting for torch already."""
    if _ORDER not in os.environ:
        return
    order = json.loads(os.environ[_ORDER])
    edits.install(order["edits"])
    keywords.install(order["keywords"])
    when_imported("torch", lambda _torch: _start(order))


def _start(order: dict[str, Any]) -> None:
    from oomph.launch import events

    with events.our_own_work():
        from oomph import holders
        from oomph.remedies import repeats, survey

        holders.are_wanted = order["wants_holders"]
        if order["repeats_batches"]:
            repeats.install()
        survey.install()
