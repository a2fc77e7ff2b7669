"""The `%` and `%%` commands. The tables at the end list them."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import NamedTuple

from oomph.launch.notebook import commands, file
from oomph.launch.notebook.cells import Cells
from oomph.launch.notebook.notes import note

# The options of `%timeit` and `%prun`, such as `-n 10 -r3 -q`.
_TIMING_OPTIONS = re.compile(r"(?:-[nrpslTD][ ]*\S+\s+|-[qotc]\s+)*")
_SHELLS = {"bash", "sh", "zsh"}


class Use(NamedTuple):
    """One use of a magic. A line magic has no body."""

    name: str
    line: str
    body: str | None
    frame: FrameType
    cells: Cells

    def expanded_line(self) -> str:
        """The line with its variables filled in."""
        return commands.expand(self.line, self.frame)

    def words(self) -> list[str]:
        """That line as a shell would split it."""
        return shlex.split(self.expanded_line(), comments=True)

    def run_code(self, keeps_variables: bool = True) -> object:
        """Runs the Python that the magic is about, as if it stood there alone."""
        frame = self.frame
        global_names = frame.f_globals if keeps_variables else {**frame.f_globals, **frame.f_locals}
        local_names = frame.f_locals if keeps_variables else None
        filename = frame.f_code.co_filename
        options = _TIMING_OPTIONS.match(self.line + " ")
        code = self.line[options.end() if options else 0 :]
        value = self.cells.run(code, filename, frame.f_lineno, global_names, local_names)
        if self.body is None:
            return value
        return self.cells.run(self.body, filename, frame.f_lineno + 1, global_names, local_names)


def _time(use: Use) -> object:
    """A time would mean nothing, so the code only runs."""
    return use.run_code()


def _timeit(use: Use) -> None:
    use.run_code(keeps_variables=False)


def _capture(use: Use) -> None:
    stdout = io.StringIO()
    stderr = io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        use._replace(line="").run_code()
    for variable in use.words():
        if variable.isidentifier():
            use.cells.namespace[variable] = SimpleNamespace(
                stdout=stdout.getvalue(),
                stderr=stderr.getvalue(),
                outputs=[],
                show=lambda: print(stdout.getvalue(), end=""),
            )


def _cd(use: Use) -> None:
    folder = use.expanded_line().removeprefix("-q ").strip("'\" ").replace("\\ ", " ")
    try:
        os.chdir(os.path.expanduser(folder or "~"))
    except OSError as error:
        # Jupyter goes on too.
        note(f"cannot change to {folder}: {error.strerror}")


def _env(use: Use) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", use.expanded_line(), maxsplit=1)
    if value:
        os.environ[name] = value[0]
        return None
    return os.environ.get(name) if name else dict(os.environ)


def _run(use: Use) -> None:
    words = use.words()
    options = []
    while words and words[0].startswith("-"):
        options.append(words.pop(0))
    if not words:
        raise ValueError("`%run` needs the name of a file")
    if words[0].endswith(".ipynb"):
        use.cells.run_notebook(file.read_cells(words[0]), name_prefix=f"{words[0]}, ")
        return

    notebooks_argv = sys.argv
    sys.argv = words
    namespace = use.cells.namespace
    shared = namespace if "-i" in options else None
    try:
        if "-m" in options:
            made = runpy.run_module(words[0], shared, "__main__", alter_sys=True)
        else:
            script = os.path.abspath(words[0] if os.path.exists(words[0]) else f"{words[0]}.py")
            sys.path.insert(0, os.path.dirname(script))
            made = runpy.run_path(script, shared, "__main__")
        namespace.update({name: made[name] for name in made if not name.startswith("__")})
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
    finally:
        sys.argv = notebooks_argv


def _reset(use: Use) -> None:
    namespace = use.cells.namespace
    targets = {word for word in use.words() if not word.startswith("-")}
    if not targets:
        for name in set(namespace) - {"get_ipython", "display"}:
            if not name.startswith("__"):
                del namespace[name]
    if not targets or "out" in targets:
        namespace.pop("_", None)
        namespace["Out"] = {}


def _xdel(use: Use) -> None:
    namespace = use.cells.namespace
    value = namespace.pop(use.words()[-1])
    for holder in [namespace, namespace.get("Out", {})]:
        for key in [key for key in holder if holder[key] is value]:
            del holder[key]


def _load_extension(use: Use) -> None:
    """The run is watched already, so oomph's own extension has nothing to add."""
    if use.words() != ["oomph"]:
        skip(use)


def _free(use: Use) -> None:
    """oomph's `%free`, for the copies that `Cells` keeps."""
    namespace = use.cells.namespace
    outputs = namespace.get("Out", {})
    for name in use.line.replace(",", " ").split():
        if name == "sys.last_traceback":
            sys.last_value = sys.last_traceback = None
        elif name.partition("[")[0] == "Out":
            for number in [number for number in outputs if name in ("Out", f"Out[{number}]")]:
                if outputs.pop(number) is namespace.get("_"):
                    del namespace["_"]
        else:
            namespace.pop(name, None)
    gc.collect()


def _empty_cache(use: Use) -> None:
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def _question(use: Use) -> None:
    note(f"skipped `%{use.name}`, since the report comes at the end of the run")


def _leak_check(use: Use) -> None:
    note("`%%leak_check` runs its code once here, since the report comes at the end of the run")
    use._replace(line="").run_code()


def _program(use: Use) -> None:
    commands.run(f"{use.name} {use.expanded_line()}")


def _writefile(use: Use) -> None:
    *options, path = use.words()
    mode = "a" if {"-a", "--append"} & set(options) else "w"
    with open(os.path.expanduser(path), mode, encoding="utf-8") as written:
        written.write((use.body or "").removesuffix("\n") + "\n")


def _bash(use: Use) -> None:
    exit_code = commands.run(use.body or "")
    if exit_code != 0 and "--no-raise-error" not in use.line:
        raise subprocess.CalledProcessError(exit_code, f"%%{use.name}")


def _script(use: Use) -> None:
    if _SHELLS.isdisjoint(use.words()[:1]):
        skip(use)
    else:
        _bash(use)


def skip(use: Use) -> None:
    """What happens for a magic that is in no table."""
    if use.body is None:
        note(f"skipped `%{use.name}`, which oomph does not know")
    else:
        note(f"skipped the whole cell, since oomph does not know `%%{use.name}`")


Magic = Callable[[Use], object]

LINE_MAGICS: dict[str, Magic] = {
    "cd": _cd,
    "pwd": lambda use: os.getcwd(),
    "env": _env,
    "set_env": _env,
    "run": _run,
    "time": _time,
    "prun": _time,
    "timeit": _timeit,
    "reset": _reset,
    "xdel": _xdel,
    "sx": lambda use: commands.output_of(use.expanded_line()),
    **dict.fromkeys(["cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir"], _program),
    **dict.fromkeys(["conda", "mamba", "micromamba", "pip", "uv"], _program),
    **dict.fromkeys(["load_ext", "reload_ext", "unload_ext"], _load_extension),
    # These come with `%load_ext oomph`.
    "free": _free,
    "empty_cache": _empty_cache,
    **dict.fromkeys(
        ["leak_check", "mark", "memory_summary", "timeline", "who_holds", "why"], _question
    ),
    # These only change how things are shown, or matter only when files are edited.
    **dict.fromkeys(["autoreload", "config", "matplotlib"], lambda use: None),
}

CELL_MAGICS: dict[str, Magic] = {
    "time": _time,
    "prun": _time,
    "timeit": _timeit,
    "capture": _capture,
    "leak_check": _leak_check,
    "writefile": _writefile,
    "file": _writefile,
    "script": _script,
    **dict.fromkeys(["bash", "sh", "shell"], _bash),
}
