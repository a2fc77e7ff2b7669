"""Finds a program's variables, and names them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from oomph import runners, sites
from oomph.holders import classes, frames, objects
from oomph.holders.walker import Walker

_THIS_FOLDER = os.path.dirname(__file__) + os.sep
# IPython's own entries in a notebook's namespace. `Out` and `_` are the user's to clear.
_SHELL_NAMES = {"_oh", "_ih", "_dh", "exit", "quit", "get_ipython"}


class Namespace(NamedTuple):
    """The globals of a module."""

    module: str
    variables: dict[str, Any]


class Roots:
    """The namespaces and running frames of a program."""

    def __init__(self, running: Sequence[FrameType]) -> None:
        """`running` has the innermost frame first."""
        self._running = running
        self._runners = list(runners.active)
        self._runners_variables: dict[str, list[Any]] = {}
        for runner in self._runners:
            self._runners_variables.update(runner.variables())
        self._users_frames: list[FrameType] = []
        self._library_frames: list[FrameType] = []
        for frame in reversed(running):
            if sites.is_users(frame.f_code.co_filename):
                self._users_frames.append(frame)
            elif not (sites.is_ours(frame.f_code.co_filename) or self._is_a_runners(frame)):
                self._library_frames.append(frame)

        self.libraries: list[Namespace] = []
        self.ours: list[Namespace] = []
        self._users: dict[int, Namespace] = {}
        for namespace in _imported_namespaces():
            if classes.is_users_namespace(namespace.variables):
                self._users.setdefault(id(namespace.variables), namespace)
            elif classes.is_our_module(namespace.module):
                self.ours.append(namespace)
            else:
                self.libraries.append(namespace)
        # Code that `runpy` or `exec` runs may belong to no module.
        for frame in self._users_frames:
            name = dict.get(frame.f_globals, "__name__")
            namespace = Namespace(name if type(name) is str else "__main__", frame.f_globals)
            self._users.setdefault(id(frame.f_globals), namespace)

    def _is_a_runners(self, frame: FrameType) -> bool:
        return any(runner.hides_calls_in(runners.package_of(frame)) for runner in self._runners)

    def ids(self) -> set[int]:
        """The namespaces and frames themselves, which no variable is to be blamed for."""
        namespaces = [*self.libraries, *self.ours, *self._users.values()]
        machinery = [part for runner in self._runners for part in runner.machinery()]
        others = map(id, [*self._running, *machinery])
        return {*(id(namespace.variables) for namespace in namespaces), *others}

    def freed_with_their_copies(self) -> set[int]:
        """The objects that a library holds only as a runner's copy of one of its variables."""
        return {id(value) for values in self._runners_variables.values() for value in values}

    def add_users_variables(self, walker: Walker) -> None:
        """Walks from the user's globals, and from the locals of the user's running functions."""
        for frame in self._users_frames:
            variables = frames.variables_of(frame)
            for name in frame.f_code.co_cellvars:
                # Deleting such a variable empties it in the closures too.
                walker.aliases.add((objects.captured(name), id(variables.get(name))))

        names = Names()
        for namespace in self._users.values():
            for name, value in _named_globals(namespace):
                if not any(runner.hides(name, value) for runner in self._runners):
                    walker.add_variable(names.claim(name), [value])
        for name, values in self._runners_variables.items():
            walker.add_variable(names.claim(name), values)
        for frame in self._users_frames:
            borrowed = frames.borrowed_names(frame)
            for name, value in frames.variables_of(frame).items():
                if name not in borrowed or id(value) not in walker.number_of:
                    shown = names.claim(name, f"{frame.f_code.co_name}():{name}")
                    walker.add_variable(shown, [value])

        for runner in self._runners:
            for name, value in runner.arguments().items():
                if id(value) not in walker.number_of:
                    walker.add_variable(names.claim(name), [value])

        # A class that was defined in a function may be known only to its instances.
        for cls in walker.classes:
            for ancestor in classes.ancestry(cls):
                if id(ancestor) not in walker.number_of and classes.is_users(ancestor):
                    name = names.claim(classes.name_of(ancestor))
                    walker.add_variable(name, [ancestor])

    def add_library_locals(self, walker: Walker) -> None:
        """Walks from the locals of libraries' running functions that nothing has reached yet."""
        names = Names()
        for frame in self._library_frames:
            for name, value in named_locals(frame):
                if id(value) not in walker.number_of:
                    walker.add_variable(names.claim(name), [value])

    def add_temporaries(self, walker: Walker) -> None:
        """Walks from the arguments of running calls, such as `a - b` in `(a - b).square()`."""
        # Python does not show a frame's stack, but our wrappers have what the calls were given.
        wrappers = [frame for frame in _callers() if sites.is_ours(frame.f_code.co_filename)]
        arguments = [value for frame in wrappers for value in frames.collected_arguments(frame)]
        walker.add_variable("<temporary>", arguments)

    def other_frames(self) -> Iterator[FrameType]:
        """The program's frames on all threads, beyond those that were given."""
        given = set(map(id, self._running))
        for frame in _callers():
            if id(frame) not in given and not sites.is_ours(frame.f_code.co_filename):
                yield frame


class Names:
    """Gives each variable a name of its own."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, *choices: str) -> str:
        """The first choice that is free, or else the last one with a number."""
        name = next((choice for choice in choices if choice not in self._taken), choices[-1])
        number = 1
        while name in self._taken:
            number += 1
            name = f"{choices[-1]}#{number}"
        self._taken.add(name)
        return name


def named_locals(frame: FrameType) -> list[tuple[str, Any]]:
    """A frame's variables, with names that say whose they are: `Trainer.evaluate():all_preds`."""
    variables = frames.variables_of(frame)
    module = dict.get(frame.f_globals, "__name__")
    function = frame.f_code.co_name
    if "self" in variables:
        function = f"{classes.name_of(type(variables['self']))}.{function}"
    elif type(module) is str and module != "__main__":
        function = f"{module.partition('.')[0]}.{function}"
    return [(f"{function}():{name}", value) for name, value in variables.items()]


def _callers() -> list[FrameType]:
    """The running frames of all threads, each thread's outermost first, without the walk's own."""
    # A frame that got into its own variables would be a cycle, and keep all of them alive.
    callers: list[FrameType] = []
    for thread in sys._current_frames().keys() - {threading.get_ident()}:
        callers += reversed(list(sites.outwards(sys._current_frames().get(thread))))
    own_thread = filter(_is_outside_the_walk, sites.outwards(sys._getframe()))
    return callers + list(own_thread)[::-1]


def _is_outside_the_walk(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_THIS_FOLDER)


def _imported_namespaces() -> Iterator[Namespace]:
    """The globals of all modules, with the main one first, since its names are the plainest."""
    modules = list(sys.modules.items())
    for name, module in sorted(modules, key=lambda entry: entry[0] != "__main__"):
        if issubclass(type(module), ModuleType):
            yield Namespace(name, classes.globals_of(module))


def _named_globals(namespace: Namespace) -> Iterator[tuple[str, Any]]:
    prefix = "" if namespace.module == "__main__" else f"{namespace.module}."
    is_notebook = "get_ipython" in namespace.variables
    for name, value in list(dict.items(namespace.variables)):
        if type(name) is not str or (is_notebook and name in _SHELL_NAMES):
            continue
        is_pythons = name.startswith("__") and name.endswith("__") and name.strip("_") != ""
        if not is_pythons:
            yield prefix + name, value
