"""Chooses the ranks that can differ from the others, so that only those need a process."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from pathlib import Path

# Each process takes seconds to import PyTorch, and most of a GiB.
LARGEST_WHOLE_WORLD = 4
MOST_NAMED_RANKS = 5
MOST_FILES = 64
# The user's own choice: `all`, or ranks with commas between them.
VARIABLE = "OOMPH_SIMULATED_RANKS"
# The names of a rank end so, in PyTorch, Accelerate and Lightning.
RANK_NAMES = ("rank", "process_index")


def choose(size: int, script: Path | None) -> tuple[list[int], int]:
    """The ranks to run, and the one among them that stands for the rest.

    The first rank logs and saves, and the last gets what remains of an uneven split.
    """
    if wish := os.environ.get(VARIABLE, "").strip():
        running = _read_wish(wish, size)
        return running, running[min(1, len(running) - 1)]
    if size <= LARGEST_WHOLE_WORLD:
        return list(range(size)), 0
    named = sorted(rank for rank in _named_ranks(script) if 0 < rank < size)
    special = {0, size - 1, *named[:MOST_NAMED_RANKS]}
    ordinary = next((rank for rank in range(size) if rank not in special), 0)
    return sorted(special | {ordinary}), ordinary


def _read_wish(wish: str, size: int) -> list[int]:
    if wish == "all":
        return list(range(size))
    words = [word.strip() for word in wish.split(",")]
    if not all(word.isdecimal() and int(word) < size for word in words):
        raise ValueError(f"{VARIABLE} takes `all`, or ranks below {size} such as `0,1`: {wish}")
    return sorted({0, *map(int, words)})


def _named_ranks(script: Path | None) -> set[int]:
    """The numbers that the program compares a rank with, as in `if rank == 5`."""
    nodes = [node for tree in _trees(script) for node in ast.walk(tree)] if script else []
    constants = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, (ast.Constant, ast.Tuple))
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    named: set[int] = set()
    for comparison in (node for node in nodes if isinstance(node, ast.Compare)):
        sides = [comparison.left, *comparison.comparators]
        if any(map(_is_rank, sides)):
            for side in sides:
                named.update(_numbers_in(constants.get(getattr(side, "id", ""), side)))
    return named


def _is_rank(node: ast.expr) -> bool:
    return ast.unparse(node).lower().rstrip("()[]'\"").endswith(RANK_NAMES)


def _numbers_in(node: ast.expr) -> Iterator[int]:
    for element in getattr(node, "elts", [node]):
        if isinstance(element, ast.Constant) and str(element.value).isdecimal():
            yield int(str(element.value))


def _trees(script: Path) -> Iterator[ast.Module]:
    """The script, and the modules beside it that it imports."""
    files = [script]
    for file in files:
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            # Running the program will say what is wrong with it.
            continue
        yield tree
        for name in _imports_of(tree):
            imported = script.parent / (name.replace(".", os.sep) + ".py")
            if imported not in files and len(files) < MOST_FILES and imported.is_file():
                files.append(imported)


def _imports_of(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
