"""Reads which of a Rust crate's modules name which, from `crate::` and `super::` paths."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ModulePath = tuple[str, ...]

COMMENTS_AND_STRINGS = re.compile(
    r"""//[^\n]* | r(\#+)".*?"\1 | \br"[^"]*" | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
# Unit tests stand at the end of their file, and may use anything.
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\buse\s+([^;]+);")
OUTER_USE = re.compile(r"^(?:pub\S* )?use [^;]+;", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


@dataclass(frozen=True)
class Dependency:
    """A module that names something in another."""

    user: ModulePath
    used: ModulePath


def code_of(file: Path) -> str:
    """A file without its comments, strings and unit tests."""
    return UNIT_TESTS.sub("", COMMENTS_AND_STRINGS.sub(" ", file.read_text()))


def imports(code: str) -> Iterator[tuple[str, ModulePath]]:
    """Each name that a `use` brings in, with its path as written."""
    for tree in USE.findall(code):
        flat = "".join(re.sub(r"\s+as\s+", "=", tree).split())
        while "{" in flat:
            flat = INNERMOST_GROUP.sub(_spread_group, flat)
        for entry in filter(None, flat.split(",")):
            written, _, alias = entry.partition("=")
            path = tuple(written.removesuffix("::self").split("::"))
            yield alias or path[-1], path


def _spread_group(group: re.Match[str]) -> str:
    prefix, entries = group.groups()
    return ",".join(prefix + entry for entry in entries.split(",") if entry)


class Crate:
    """The modules of one `src` folder."""

    def __init__(self, source: Path) -> None:
        self.code: dict[ModulePath, str] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            is_folder = parts[-1] == "mod" or parts in [("lib",), ("main",)]
            self.code[parts[:-1] if is_folder else parts] = code_of(file)

    def dependencies(self) -> set[Dependency]:
        """A name that is imported through a re-export counts for the module that defines it."""
        found = set()
        for module, code in self.code.items():
            paths = [path for _, path in imports(code)]
            paths += [tuple(path.split("::")) for path in INLINE_PATH.findall(code)]
            for path in paths:
                used = self._resolve(module, path)
                if used is not None and used != module:
                    found.add(Dependency(module, used))
        return found

    def _resolve(self, module: ModulePath, path: ModulePath) -> ModulePath | None:
        """The module that a path written in `module` leads to, or `None` for another crate."""
        if path[0] not in ["crate", "super", "self"] and (*module, path[0]) not in self.code:
            return None
        for name in path:
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.code:
                module = (*module, name)
            elif name != "self":
                return self._home_of(name, module)
        return module

    def _home_of(self, name: str, module: ModulePath) -> ModulePath | None:
        """The module that defines what is called `name` in `module`."""
        for imported, path in imports("".join(OUTER_USE.findall(self.code[module]))):
            # A macro is exported under its own name.
            if imported == name and path != (name,):
                return self._resolve(module, path)
        return module


def among_children(dependencies: set[Dependency], parent: ModulePath) -> dict[str, set[str]]:
    """For each module directly in `parent`, the siblings that it or its parts use."""
    depth = len(parent)
    graph: dict[str, set[str]] = {}
    for dependency in dependencies:
        ends = [dependency.user, dependency.used]
        if all(len(end) > depth and end[:depth] == parent for end in ends):
            user, used = (end[depth] for end in ends)
            if user != used:
                graph.setdefault(user, set()).add(used)
    return graph
