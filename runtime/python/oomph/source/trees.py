"""The syntax trees of the user's files."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings

from oomph.launch.notebook import syntax

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@functools.lru_cache(maxsize=16)
def parsed(filename: str) -> ast.Module:
    """A file's or a cell's tree. It is empty if that cannot be read as Python."""
    source = "".join(linecache.getlines(filename))
    if not filename.endswith(".py"):
        source = syntax.to_python(source, bare_magics=())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.parse("")


def last_line(node: ast.stmt | ast.expr) -> int:
    """The line on which a node ends."""
    return node.end_lineno or node.lineno


def spans(node: ast.AST, line: int) -> bool:
    """Whether a statement or an expression has this line."""
    return isinstance(node, (ast.stmt, ast.expr)) and node.lineno <= line <= last_line(node)


def called_name(call: ast.Call) -> str:
    """The last name of what is called, such as `cat` in `torch.cat(parts)`."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def last_name(target: ast.expr) -> str:
    """The last name of a variable or its part, such as `history` in `self.history["loss"]`."""
    if isinstance(target, ast.Subscript):
        return last_name(target.value)
    if isinstance(target, ast.Call) and isinstance(target.func, ast.Attribute):
        # As in `seen.setdefault(key, []).append(loss)`.
        return last_name(target.func.value)
    return str(getattr(target, "attr", None) or getattr(target, "id", ""))
