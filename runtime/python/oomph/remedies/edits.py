"""Runs the user's code with some lines changed, in memory only."""

from __future__ import annotations

import linecache
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType
from typing import TypedDict

from oomph import sites


class Edit(TypedDict):
    """Lines that take the place of others, from `line` on."""

    path: str
    line: int
    removed: list[str]
    added: list[str]


_edits: list[Edit] = []


def install(edits: list[Edit]) -> None:
    """Makes these edits apply to whatever is run or imported from now on."""
    _edits[:] = edits
    if not edits:
        return
    get_code = SourceFileLoader.get_code

    # The cache of bytecode is neither read nor written for an edited module.
    def get_edited_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not _edits_of(loader.path):
            return get_code(loader, name)
        source = of_file(loader.path, loader.get_data(loader.path))
        return compile(source, loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_edited_code  # type: ignore[assignment]


def of_file(filename: str, content: bytes) -> bytes | str:
    """What to compile for a file that has this content."""
    if not _edits_of(filename):
        return content
    text = of_text(filename, decode_source(content))
    # An entry with no time of change is never checked against the file.
    lines = [f"{line}\n" for line in text.split("\n")]
    linecache.cache[filename] = (len(text), None, lines, filename)
    return text


def of_text(name: str, text: str) -> str:
    """The text of a file or a cell, with its edits."""
    lines = text.split("\n")
    for edit in sorted(_edits_of(name), key=lambda edit: edit["line"], reverse=True):
        start = edit["line"] - 1
        lines[start : start + len(edit["removed"])] = edit["added"]
    return "\n".join(lines)


def _edits_of(filename: str) -> list[Edit]:
    return [edit for edit in _edits if edit["path"] == sites.shown_path(filename)]
