"""Runs a script or a module as `python` itself does."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from types import ModuleType

from oomph import sites
from oomph.remedies import edits

# Python's own way to run `-m`. The public `run_module` would drop the globals at the end.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


class Refusal(Exception):
    """The program cannot be run at all, for the reason that the message gives."""


def new_main_module() -> ModuleType:
    """An empty `__main__`. It stays in `sys.modules`, where pickle and the probe look for it."""
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = module
    return module


def look_first_in(folder: str) -> None:
    """Makes the modules in a folder importable, unless `PYTHONSAFEPATH` forbids it."""
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)


def run_script(path: str, arguments: list[str]) -> None:
    """Does what `python PATH ARGUMENTS` does. A folder or a zip file needs a `__main__.py`."""
    sys.argv[:] = [path, *arguments]
    file = os.path.abspath(path)
    main = new_main_module()
    if finder := pkgutil.get_importer(file):
        if finder.find_spec("__main__") is None:
            raise Refusal(f"{path} is no script, and has no `__main__.py`")
        sys.path.insert(0, file)
        _run_module_as_main("__main__", alter_argv=False)
        return

    try:
        with open(file, "rb") as script:
            source = script.read()
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    look_first_in(os.path.dirname(os.path.realpath(file)))
    if not sites.is_users(file):
        sites.adopt(file)
    vars(main).update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
    # Given bytes, the compiler heeds a byte order mark and a declared encoding.
    exec(compile(edits.of_file(file, source), file, "exec", dont_inherit=True), vars(main))


def run_module(name: str, arguments: list[str]) -> None:
    """Does what `python -m NAME ARGUMENTS` does."""
    sys.argv[:] = ["-m", *arguments]
    new_main_module()
    look_first_in(os.getcwd())
    adopt_package_of(name)
    _run_module_as_main(name)


def adopt_package_of(name: str) -> None:
    """The lines of an installed program are the user's, since no others led to them."""
    outermost = name.partition(".")[0]
    spec = find_spec(outermost) if outermost else None
    if spec is None:
        hint = " Leave out `-m` to run a file." if name.endswith((".py", ".ipynb")) else ""
        raise Refusal(f"{sys.executable} has no module `{name}`.{hint}")
    # Its modules only run another program, as those of the standard library do.
    if outermost == "torch":
        return
    for place in spec.submodule_search_locations or [spec.origin or ""]:
        if not sites.PACKAGE_FOLDERS.isdisjoint(place.split(os.sep)):
            sites.adopt(place)
