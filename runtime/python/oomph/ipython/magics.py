"""The `%` commands. Their docstrings are what `%why?` shows."""

from __future__ import annotations

import argparse
import ast
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from IPython.core.error import UsageError

from oomph.ipython.notebook import Notebook, errors_as_notes, show
from oomph.questions.program import NoAnswer


class Leak(AssertionError):
    """The error of `%%leak_check --deny`. Its message is the report."""

    def _render_traceback_(self) -> list[str]:
        return [f"Leak: {self}"]


class _Options(argparse.ArgumentParser):
    """The options of one magic."""

    def __init__(self, magic: str, *flags: str) -> None:
        super().__init__(prog=magic, add_help=False, allow_abbrev=False)
        for flag in flags:
            self.add_argument(flag, action="store_true")

    def read(self, line: str) -> argparse.Namespace:
        words = line.partition("#")[0].replace(",", " ").split()
        return self.parse_intermixed_args(words)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}. `{self.prog}?` describes it.")


def why(notebook: Notebook, line: str) -> None:
    """%why [--json]

    Explains the last out-of-memory error, from what was recorded at that moment.
    """
    options = _Options("%why", "--json").read(line)
    with errors_as_notes():
        notebook.ask("why", options.json, failure=notebook.session().last_failure())


def who_holds(notebook: Notebook, line: str) -> None:
    """%who_holds [NAME ...] [--json]

    Shows what each variable holds, and what dropping it would free. With names, it lists their
    parts. `Out` and `sys.last_traceback` count as variables.
    """
    parser = _Options("%who_holds", "--json")
    parser.add_argument("names", nargs="*")
    options = parser.read(line)
    # A global of another module has a dot in its name, as in `utils.cache`.
    _refuse_unknown(notebook, [name for name in options.names if "." not in name])
    with errors_as_notes():
        notebook.ask("who", options.json, names=options.names)


def memory_summary(notebook: Notebook, line: str) -> None:
    """%memory_summary [--full] [--json]

    Shows the GPU's use by role, and the host's. `--full` adds PyTorch's own table.
    """
    options = _Options("%memory_summary", "--full", "--json").read(line)
    with errors_as_notes():
        notebook.ask("memory_summary", options.json, full=options.full)


def empty_cache(notebook: Notebook, line: str) -> None:
    """%empty_cache [--json]

    Gives cached memory back to the driver, and lists the tensors that pin the rest.
    """
    options = _Options("%empty_cache", "--json").read(line)
    with errors_as_notes():
        notebook.ask("empty_cache", options.json, released=notebook.session().empty_cache())


def timeline(notebook: Notebook, line: str) -> None:
    """%timeline [--since-mark] [--json]

    Draws the GPU's memory over time, since `%load_ext oomph` or since `%mark`.
    """
    options = _Options("%timeline", "--since-mark", "--json").read(line)
    mark = _mark_of(notebook) if options.since_mark else None
    with errors_as_notes():
        notebook.ask("timeline", options.json, mark=mark)


def mark(notebook: Notebook, line: str) -> None:
    """%mark

    Marks this moment, for `%leak_check` and `%timeline --since-mark`.
    """
    _Options("%mark").read(line)
    with errors_as_notes():
        notebook.mark = notebook.session().moment()


def free(notebook: Notebook, line: str) -> None:
    """%free [NAME ...]

    Drops variables, and then collects cycles. It also takes `Out`, `Out[5]`, `_` and
    `sys.last_traceback`, and drops all of IPython's copies of those.
    """
    parser = _Options("%free")
    parser.add_argument("names", nargs="*")
    names = parser.read(line).names
    _refuse_unknown(notebook, names)
    notebook.keepsakes.free(names)


def leak_check(notebook: Notebook, line: str, cell: str | None = None) -> None:
    """%%leak_check [--steps N] [--deny] [--json]

    Really runs the cell several times, and shows what grows and who holds it. `--deny` makes a
    leak an error. The line magic `%leak_check` lists what was allocated since `%mark` and is alive.
    """
    if cell is None:
        options = _Options("%leak_check", "--json").read(line)
        mark = _mark_of(notebook)
        with errors_as_notes():
            notebook.ask("since_mark", options.json, mark=mark)
        return

    parser = _Options("%%leak_check", "--deny", "--json")
    parser.add_argument("--steps", type=int)
    options = parser.read(line)
    code = _compiled(notebook, line, cell)
    shell = notebook.shell
    # A check without a verdict has to fail, or `--deny` would pass.
    try:
        session = notebook.session()
        from oomph.questions import leaks
        from oomph.steps.plan import FEWEST_STEPS

        if options.steps is not None and options.steps < FEWEST_STEPS:
            parser.error(f"it needs a number of at least {FEWEST_STEPS} after `--steps`")
        answer = leaks.check(
            session, lambda: exec(code, shell.user_global_ns, shell.user_ns), options.steps, code
        )
    except NoAnswer as error:
        raise UsageError(str(error)) from None
    is_denied = options.deny and answer.as_data()["leaking"]
    if options.json or not is_denied:
        show(answer, options.json)
    if is_denied:
        raise Leak(answer.text)


def _compiled(notebook: Notebook, line: str, cell: str) -> CodeType:
    """A cell's code, whose lines keep their numbers."""
    shell = notebook.shell
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = f"# %%leak_check {line}\n" + "\n" * blank_lines + shell.transform_cell(cell)
    filename = shell.compile.cache(source, shell.execution_count)
    notebook.cell_names.adopt(filename)
    tree: ast.Module = shell.transform_ast(shell.compile.ast_parse(source, filename))
    code: CodeType = shell.compile(tree, filename, "exec")
    return code


def _mark_of(notebook: Notebook) -> dict[str, Any]:
    if notebook.mark is None:
        raise UsageError(
            "There is no mark. Set one with `%mark`, or check a step in a cell that starts with "
            "`%%leak_check`."
        )
    return notebook.mark


def _refuse_unknown(notebook: Notebook, names: list[str]) -> None:
    for name in names:
        if not notebook.keepsakes.knows(name):
            raise UsageError(f"There is no variable `{name}`.")


_MAGICS: dict[Callable[..., None], str] = {
    why: "line",
    who_holds: "line",
    memory_summary: "line",
    empty_cache: "line",
    timeline: "line",
    mark: "line",
    free: "line",
    leak_check: "line_cell",
}


def register(notebook: Notebook) -> None:
    """Adds all magics to the notebook's shell."""
    for magic, kind in _MAGICS.items():
        bound = functools.update_wrapper(functools.partial(magic, notebook), magic)
        notebook.shell.register_magic_function(bound, kind, magic.__name__)


def unregister(shell: Any) -> None:
    """Removes them, for which IPython has no function."""
    manager = shell.magics_manager
    for magic in _MAGICS:
        for table in [*manager.magics.values(), vars(manager.user_magics)]:
            table.pop(magic.__name__, None)
