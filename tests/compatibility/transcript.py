"""Transcripts: commands, each followed by facts about its answer.

    $ oomph explain error.txt --json
    exit 0
    .verdict = "fragmentation"
    .others[].gpu: integer
    .allowed: any

A release is compatible if each recorded fact still holds. So it may add keys, options and entries
of a list, and it may reword its prose. A key that was null is recorded as `any`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from harness import PATIENCE, Kernel, running_kernel

PROMPT = "$ "
CONTINUATION = "  "
# This stands for the program's path in a recorded `kernel.json`.
PROGRAM = "{program}"
JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# The keys whose values are recorded too. They depend neither on the machine nor on any wording.
NAMES = "verdict also kind name role phase framework results optimizer loss precision card options"
ANSWERS = "fits leaking empty_cache_helps recovered max max_batch is_limit main_device"
FIGURES = """requested capacity allocated reserved free reserved_unallocated other_processes allowed
capacity_bytes free_bytes allocated_bytes reserved_bytes released_bytes freed_bytes new_bytes
peak_allocated peak_reserved peak_tensor_bytes allocated_at_dump reserved_at_dump freed_if_dropped
device_bytes_per_step bytes_per_step allocations addresses_predicted ooms parameters batch"""
KEYS_WITH_VALUES = {*NAMES.split(), *ANSWERS.split(), *FIGURES.split()}
# A timeline may pick other moments to show.
LISTS_WITHOUT_VALUES = (".points[]",)


@dataclass
class Entry:
    """A shell command or a cell, with the comments above it and the facts below it."""

    command: str
    comments: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)


@dataclass
class Facts:
    """What is true of an answer. `implied` has weaker facts, which a recording can do without."""

    stated: list[str] = field(default_factory=list)
    implied: set[str] = field(default_factory=set)

    def to_record(self) -> list[str]:
        return [fact for fact in dict.fromkeys(self.stated) if fact not in self.implied]

    def missing(self, recorded: list[str]) -> list[str]:
        known = self.implied.union(self.stated)
        return [fact for fact in recorded if fact not in known]

    def add_output(self, text: str) -> None:
        if text.startswith("{"):
            self.add_json("", json.loads(text))
        elif "Usage: oomph" in text:
            self.add_help(text)

    def add_help(self, text: str) -> None:
        commands = text.partition("Commands:\n")[2].partition("\n\n")[0]
        self.stated += [f"command {name}" for name in re.findall(r"^  (\w+)", commands, re.M)]
        for short, long in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", text, re.M):
            self.stated += [f"option {name}" for name in (short, long) if name]

    def add_json(self, path: str, value: Any) -> None:
        if value is None:
            self.stated.append(f"{path}: any")
            return
        self.implied.add(f"{path}: any")
        typed = f"{path}: {JSON_TYPES[type(value)]}"

        if value and isinstance(value, dict):
            self.implied.add(typed)
            for key, part in value.items():
                self.add_json(f"{path}.{key}", part)
        elif value and isinstance(value, list):
            self.implied.add(typed)
            for part in value:
                self.add_json(f"{path}[]", part)
        elif not isinstance(value, dict | list) and has_fixed_value(path):
            self.implied.add(typed)
            self.stated.append(f"{path} = {json.dumps(value)}")
        else:
            self.stated.append(typed)


def has_fixed_value(path: str) -> bool:
    key = path.rpartition(".")[2].removesuffix("[]")
    return key in KEYS_WITH_VALUES and not path.startswith(LISTS_WITHOUT_VALUES)


def read(file: Path) -> list[Entry]:
    entries: list[Entry] = []
    comments: list[str] = []
    for line in file.read_text().splitlines():
        if line.startswith("#"):
            comments.append(line)
        elif line.startswith(PROMPT):
            entries.append(Entry(line.removeprefix(PROMPT), comments))
            comments = []
        elif line.startswith(CONTINUATION):
            entries[-1].command += "\n" + line.removeprefix(CONTINUATION)
        elif line:
            entries[-1].facts.append(line)
    return entries


def write(file: Path, entries: list[Entry]) -> None:
    paragraphs = []
    for entry in entries:
        command = PROMPT + entry.command.replace("\n", "\n" + CONTINUATION)
        paragraphs.append("\n".join([*entry.comments, command, *entry.facts]) + "\n")
    file.write_text("\n".join(paragraphs))


@dataclass
class Sandbox:
    """A program, and a copy of a release's folder for it to work in."""

    program: Path
    folder: Path

    @classmethod
    def create(cls, program: Path, release: Path, temporary: Path) -> "Sandbox":
        folder = Path(shutil.copytree(release, temporary / "work"))
        (folder / "bin").mkdir()
        (folder / "bin/oomph").symlink_to(program)
        return cls(program, folder)

    def shell(self, command: str) -> Facts:
        """Runs a line of `program.txt`."""
        path = [self.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=os.environ | {"PATH": os.pathsep.join(map(str, path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=PATIENCE,
        )
        facts = Facts([f"exit {done.returncode}"])
        facts.add_output(done.stdout)
        return facts

    @contextmanager
    def kernel(self) -> Iterator[Kernel]:
        """Starts the program as Jupyter would from the `kernel.json` that the release installed."""
        spec = json.loads((self.folder / "kernel.json").read_text())
        spec["argv"] = [str(self.program) if word == PROGRAM else word for word in spec["argv"]]
        installed = self.folder / "jupyter/kernels/oomph/kernel.json"
        installed.parent.mkdir(parents=True)
        installed.write_text(json.dumps(spec))

        # `:clear_cache` must not empty the user's own.
        cache = str(self.folder / "cache")
        with (
            patch.dict(os.environ, JUPYTER_PATH=str(self.folder / "jupyter")),
            running_kernel("env", "--chdir", self.folder, XDG_CACHE_HOME=cache) as kernel,
        ):
            yield kernel


def run_cell(kernel: Kernel, code: str) -> Facts:
    """Runs a cell of `session.txt`."""
    cell = kernel.finish(kernel.client.execute(code))
    error = cell.reply.get("ename")
    facts = Facts([f"error {error}" if error else "ok"])
    facts.add_output(cell.stream())
    if code == ":help":
        facts.stated += [f"command {name}" for name in re.findall(r"(?<!\S):\w+", cell.shown())]
    return facts
