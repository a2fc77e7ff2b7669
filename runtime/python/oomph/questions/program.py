"""Finds the program `oomph`, and has it answer one question."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The program's first argument in this role.
ROLE = "--as-python-oracle"
# The layout of a question. It has to be the one that `src/questions` reads.
VERSION = 1

_PACKAGE = Path(__file__).resolve().parent.parent


class NoAnswer(RuntimeError):
    """oomph cannot answer, for the reason in the message."""


@dataclass(frozen=True)
class Answer:
    """A report in its three forms."""

    text: str
    html: str
    json: str

    def as_data(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        data: dict[str, Any] = json.loads(self.json)
        return data


def ask(question: dict[str, Any]) -> dict[str, Any]:
    """The program's reply, which `Reply` in `src/questions/mod.rs` describes."""
    program = find()
    text = json.dumps({"version": VERSION, **question}, ensure_ascii=False)
    try:
        done = subprocess.run(
            [program, ROLE], input=text.encode(errors="replace"), capture_output=True
        )
    except OSError as error:
        raise NoAnswer(f"oomph cannot start its program {program}: {error.strerror}") from None
    problem = done.stderr.decode(errors="replace").strip()
    if ROLE in problem:
        raise NoAnswer(f"The program {program} is older than the package in {_PACKAGE}.")
    if done.returncode != 0:
        raise NoAnswer(problem or f"The program {program} ended with code {done.returncode}.")
    reply: dict[str, Any] = json.loads(done.stdout)
    return reply


def find() -> str:
    """The program that `OOMPH_PROGRAM` names, or else this package's own, or else the `PATH`'s."""
    found = os.environ.get("OOMPH_PROGRAM") or next(
        (str(path) for path in _installed_with_us() if path.is_file()), shutil.which("oomph")
    )
    if found is None:
        raise NoAnswer(
            "The program `oomph` is missing. Install oomph's wheel, or name the program in "
            "OOMPH_PROGRAM."
        )
    return found


def _installed_with_us() -> Iterator[Path]:
    """A notebook's `PATH` often lacks the environment that its kernel runs in."""
    folder = _PACKAGE.parent
    for distribution in importlib.metadata.distributions(name="oomph", path=[str(folder)]):
        # This is where `pip install --target` puts it, whatever its list of files says.
        yield folder / "bin/oomph"
        for file in distribution.files or []:
            if file.name == "oomph":
                yield (folder / file).resolve()
