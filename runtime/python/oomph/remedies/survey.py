"""Writes the facts from which oomph makes remedies, as `Survey` in the diagnosis describes them."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import os

from oomph import activity, kernels, probe, sites
from oomph.remedies import text, training
from oomph.remedies.batches import Batches
from oomph.remedies.blocks import Blocks
from oomph.remedies.makers import Makers
from oomph.remedies.passes import Passes
from oomph.remedies.text import Line, Span
from oomph.remedies.work import Counter


class Survey:
    """The watchers of one run."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._batches = Batches()
        self._blocks = Blocks()
        self._counter = Counter()
        self._makers = Makers()
        self._passes = Passes()

    def install(self) -> None:
        """Starts to watch, and has the facts written with the probe's record."""
        self._batches.install()
        self._makers.install()
        activity.listeners.extend([self._blocks, self._counter, self._passes])
        kernels.observers.extend([self._counter, self._passes])
        probe.finishers.append(self._write)

    def _write(self) -> None:
        passes = self._passes
        steps, updates = passes.backward_passes, passes.updates
        has_one_step = len(steps) == len(updates) == 1
        facts = {
            "files": {
                sites.shown_path(filename): text.describe_file(filename)
                for filename in sites.users_files()
                if not filename.endswith((".so", ".pyc"))
            },
            "work": self._counter.work,
            "trainer": self._makers.trainer,
            "optimizers": self._makers.optimizers,
            "model": self._blocks.model,
            "batch": self._batches.describe(),
            "backward_passes": [training.describe_backward(*step) for step in steps.items()],
            "updates": [training.describe_update(path, updates, steps) for path in updates],
            "accumulation": (
                training.describe_accumulation(*steps, *updates) if has_one_step else None
            ),
            "calls": _statements_at([path[-1] for path in passes.calls if path]),
            "idle_calls": _statements_at(passes.idle_lines()),
            "has_bitsandbytes": importlib.util.find_spec("bitsandbytes") is not None,
        }
        with open(self._file, "w") as file:
            json.dump(facts, file, default=dataclasses.asdict)


def _statements_at(lines: list[Line]) -> list[Span]:
    return sorted({statement for line in lines if (statement := text.statement_at(line))})


def install() -> None:
    """Starts the survey. The ranks of a job run the same code, so the first speaks for all."""
    if os.environ.get("RANK", "0") == "0":
        scratch = os.path.dirname(os.environ["OOMPH_LAUNCH_EVENTS"])
        Survey(os.path.join(scratch, "survey.json")).install()
