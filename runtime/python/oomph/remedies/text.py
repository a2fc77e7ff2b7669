"""Places in the user's source, as ranges of bytes that oomph can rewrite."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

from oomph import sites
from oomph.source import trees


class Line(NamedTuple):
    """A line that has run. Lines of one call of a function have the same `function`."""

    filename: str
    number: int
    function: int


# The user's lines that led somewhere, the outermost first.
Path = tuple[Line, ...]


@dataclass(frozen=True, order=True)
class Span:
    """A range of the bytes of a file's text."""

    path: str
    start: int
    end: int


@dataclass
class Argument:
    """One argument of a call."""

    keyword: str | None
    whole: Span
    value: Span


@dataclass
class Call:
    """A call that stands in the user's code. `has_spread` is for `*args` and `**kwargs`."""

    whole: Span
    function: Span
    arguments: list[Argument]
    has_spread: bool


@dataclass
class File:
    """What it takes to add lines to a file or a cell."""

    text: str
    # Its imports at the top level, and the modules that these make known by their own names.
    imports: list[Span]
    modules: list[str]
    statements: list[Span]
    # Its assignments that take several lines, at any level.
    long_assignments: list[Span]
    names: list[str]


def path_to(frame: FrameType | None) -> Path:
    """The user's lines among a frame and its callers."""
    lines = [
        Line(outer.f_code.co_filename, outer.f_lineno, id(outer.f_code))
        for outer in sites.outwards(frame)
        if sites.is_users(outer.f_code.co_filename)
    ]
    return tuple(reversed(lines))


def span(filename: str, first: ast.AST, last: ast.AST | None = None) -> Span:
    """The text of a node, or of all from one node to another."""
    starts = _line_starts(filename)
    head, tail = vars(first), vars(last or first)
    return Span(
        sites.shown_path(filename),
        starts[head["lineno"] - 1] + head["col_offset"],
        starts[tail["end_lineno"] - 1] + tail["end_col_offset"],
    )


@functools.cache
def _line_starts(filename: str) -> list[int]:
    lengths = (len(line.encode()) for line in linecache.getlines(filename))
    return [0, *itertools.accumulate(lengths)]


class Nesting(NamedTuple):
    """A statement, and the block that it stands in."""

    statement: ast.stmt
    block: list[ast.stmt]

    @property
    def position(self) -> int:
        """Its place in that block."""
        return self.block.index(self.statement)


def statements_around(line: Line) -> list[Nesting]:
    """The statements that have a line, the outermost first.

    Those that share their lines with others, as in `if done: break`, are left out.
    """
    around: list[Nesting] = []
    parent: ast.AST = trees.parsed(line.filename)
    while inner := _statement_in(parent, line.number):
        if _has_own_lines(line.filename, inner.statement):
            around.append(inner)
        parent = inner.statement
    return around


def _statement_in(parent: ast.AST, number: int) -> Nesting | None:
    clauses = [*getattr(parent, "handlers", ()), *getattr(parent, "cases", ())]
    for owner in (parent, *clauses):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(owner, field, [])
            for statement in block:
                if trees.spans(statement, number):
                    return Nesting(statement, block)
    return None


def _has_own_lines(filename: str, statement: ast.stmt) -> bool:
    first = linecache.getline(filename, statement.lineno).encode()
    last = linecache.getline(filename, trees.last_line(statement)).encode()
    rest = last[statement.end_col_offset :].strip()
    is_elif = first.lstrip().startswith(b"elif") and isinstance(statement, ast.If)
    is_first = not first[: statement.col_offset].strip()
    return is_first and not is_elif and (not rest or rest.startswith(b"#"))


def statement_at(line: Line) -> Span | None:
    """The smallest run of whole lines that is a statement and has this line."""
    around = statements_around(line)
    if not around or isinstance(around[-1].statement, trees.DEFINITIONS):
        return None
    return span(line.filename, around[-1].statement)


def call_at(line: Line, name: str) -> ast.Call | None:
    """The call of this name on a line, if there is just one."""
    calls = [
        node
        for node in ast.walk(trees.parsed(line.filename))
        if isinstance(node, ast.Call)
        and trees.spans(node, line.number)
        and trees.called_name(node) == name
    ]
    return calls[0] if len(calls) == 1 else None


def describe_call(filename: str, call: ast.Call) -> Call:
    """Where the parts of a call are."""
    arguments = [
        Argument(None, span(filename, value), span(filename, value)) for value in call.args
    ]
    for keyword in call.keywords:
        value = span(filename, keyword.value)
        arguments.append(Argument(keyword.arg, span(filename, keyword), value))
    has_list = any(isinstance(value, ast.Starred) for value in call.args)
    return Call(
        whole=span(filename, call),
        function=span(filename, call.func),
        arguments=sorted(arguments, key=lambda argument: argument.whole),
        has_spread=has_list or any(keyword.arg is None for keyword in call.keywords),
    )


def describe_file(filename: str) -> File:
    """A file's text and its top level."""
    tree = trees.parsed(filename)
    imports = [node for node in tree.body if isinstance(node, (ast.Import, ast.ImportFrom))]
    plain = [alias for node in imports if isinstance(node, ast.Import) for alias in node.names]
    names = set()
    for node in ast.walk(tree):
        for field in ("id", "arg", "name", "asname"):
            if isinstance(name := getattr(node, field, None), str):
                names.add(name)
    return File(
        text="".join(linecache.getlines(filename)),
        imports=[span(filename, node) for node in imports],
        modules=[alias.name for alias in plain if alias.asname is None],
        statements=[_with_decorators(filename, statement) for statement in tree.body],
        long_assignments=[
            span(filename, node)
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign) and trees.last_line(node) > node.lineno
        ],
        names=sorted(names),
    )


def _with_decorators(filename: str, statement: ast.stmt) -> Span:
    decorators = getattr(statement, "decorator_list", [])
    return span(filename, decorators[0] if decorators else statement, statement)
