"""Runs cells, and the code inside magics, in a notebook's namespace."""

from __future__ import annotations
import __future__

import ast
import inspect
import linecache
import sys
from collections.abc import Collection, Mapping
from types import CodeType
from typing import TYPE_CHECKING, Any

from oomph.launch import tracebacks
from oomph.launch.notebook import file, stand_ins, syntax
from oomph.remedies import edits

if TYPE_CHECKING:
    import asyncio


class Cells:
    """The state that lasts from cell to cell."""

    def __init__(self, namespace: dict[str, Any], magic_names: Collection[str]) -> None:
        self.namespace = namespace
        self._magic_names = magic_names
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._event_loop: asyncio.AbstractEventLoop | None = None

    def run_notebook(self, cells: list[file.Cell], name_prefix: str = "") -> None:
        """Runs cells up to the first error that no tag expects."""
        for cell in cells:
            if "skip-execution" in cell.tags:
                continue
            name = f"{name_prefix}cell {cell.number}"
            source = edits.of_text(name, cell.source)
            lines = [f"{line}\n" for line in source.split("\n")]
            # An entry with no time of change is never checked against a file.
            linecache.cache[name] = (len(source), None, lines, name)
            try:
                self._keep(cell.number, self.run(source, name))
            except Exception as error:
                if "raises-exception" not in cell.tags:
                    raise
                tracebacks.show(error)
                # Jupyter keeps these, and with them all variables of the frames that failed.
                sys.last_value = error
                sys.last_traceback = error.__traceback__

    def run(
        self,
        source: str,
        filename: str,
        first_line: int = 1,
        global_names: dict[str, Any] | None = None,
        local_names: Mapping[str, Any] | None = None,
    ) -> object:
        """Runs code in IPython's syntax, and returns the value that Jupyter would show."""
        bare_magics = {name for name in self._magic_names if name not in self.namespace}
        python = "\n" * (first_line - 1) + syntax.to_python(source, bare_magics)
        # `ast.parse` would put a frame of its own into the traceback of a syntax error.
        tree = compile(python, filename, "exec", self._flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        stand_ins.RedirectImports().visit(tree)
        shown = _take_shown_expression(tree, python)

        names = self.namespace if global_names is None else global_names
        statements = compile(tree, filename, "exec", self._flags, dont_inherit=True)
        self._flags |= statements.co_flags & __future__.annotations.compiler_flag
        self._evaluate(statements, names, local_names)
        if shown is None:
            return None
        expression = compile(shown, filename, "eval", self._flags, dont_inherit=True)
        return self._evaluate(expression, names, local_names)

    def _evaluate(
        self, code: CodeType, global_names: dict[str, Any], local_names: Mapping[str, Any] | None
    ) -> object:
        value = eval(code, global_names, local_names)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        import asyncio

        self._event_loop = self._event_loop or asyncio.new_event_loop()
        return self._event_loop.run_until_complete(value)

    def _keep(self, number: int, value: object) -> None:
        """Jupyter keeps the value of each cell, which is a well-known way to fill a card."""
        if value is None or isinstance(value, stand_ins.Inert):
            return
        outputs = self.namespace.setdefault("Out", {})
        if not isinstance(outputs, dict):
            return
        # It leaves `_` alone once the notebook has used that name itself.
        latest = next(reversed(outputs.values()), None)
        if self.namespace.get("_", latest) is latest:
            self.namespace["_"] = value
        outputs[number] = value


def _take_shown_expression(tree: ast.Module, python: str) -> ast.Expression | None:
    """Takes the last statement out of a cell, if it is an expression with no `;` after it."""
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr) or last.end_lineno is None:
        return None
    # Columns count bytes.
    rest_of_line = python.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
    if rest_of_line.lstrip().startswith(b";"):
        return None
    tree.body.pop()
    return ast.Expression(last.value)
