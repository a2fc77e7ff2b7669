"""Tells the user's own lines from those of libraries, and names them."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

OUR_FOLDER = os.path.dirname(__file__) + os.sep
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# Parts of the paths of the files that PyTorch writes and then imports.
GENERATED_CODE = ("torchinductor", "_remote_module_non_scriptable")

# The program may change its folder later, and a line has to keep its name.
_starting_folder = os.getcwd() + os.sep
_adopted_paths: list[str] = []
# Gives the name of an IPython cell by its file, where there are such cells.
_name_of_cell: Callable[[str], str | None] | None = None
_files_of_cells: dict[str, str] = {}


class Site(NamedTuple):
    """A line of the user's code. A notebook's path is its cell, such as `cell 3`."""

    path: str
    line: int


def adopt(path: str) -> None:
    """Counts an installed package or file as the user's code, since it is the program."""
    _adopted_paths.append(os.path.join(path, "") if os.path.isdir(path) else path)
    is_users.cache_clear()


def name_cells(name_of_cell: Callable[[str], str | None] | None) -> None:
    """Counts the files that this function has a name for as the user's cells."""
    global _name_of_cell
    _name_of_cell = name_of_cell
    is_users.cache_clear()


def _cell_name(filename: str) -> str | None:
    name = None if _name_of_cell is None else _name_of_cell(filename)
    if name is not None:
        _files_of_cells[name] = filename
    return name


def is_ours(filename: str) -> bool:
    """Whether a file is part of this package."""
    return filename.startswith(OUR_FOLDER)


@functools.cache
def is_users(filename: str) -> bool:
    """Whether code with this file name is the user's own."""
    if filename.startswith(tuple(_adopted_paths)) or _cell_name(filename) is not None:
        return True
    is_generated = filename.startswith("<") or any(part in filename for part in GENERATED_CODE)
    is_installed = not PACKAGE_FOLDERS.isdisjoint(filename.split(os.sep))
    is_pythons = filename.startswith(STANDARD_LIBRARY)
    return not (is_generated or is_installed or is_pythons or is_ours(filename))


def shown_path(filename: str) -> str:
    """The name of a user's file in a report, which is relative to where the program started."""
    return _cell_name(filename) or filename.removeprefix(_starting_folder)


def code_of(site: Site) -> str:
    """The text of a line, without its indentation."""
    path = _files_of_cells.get(site.path, site.path)
    filename = path if path in linecache.cache else os.path.join(_starting_folder, path)
    return linecache.getline(filename, site.line).strip()


def users_files() -> list[str]:
    """The file names of the user's modules and cells."""
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    # A lazy module would be imported by a look at its attributes.
    namespaces = [ModuleType.__getattribute__(module, "__dict__") for module in modules]
    filenames = {namespace.get("__file__") for namespace in namespaces} | set(linecache.cache)
    return sorted(name for name in filenames if isinstance(name, str) and is_users(name))


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame, and then each of its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def users_site(frame: FrameType | None) -> Site | None:
    """The innermost line of the user's among a frame and its callers."""
    while frame is not None:
        filename = frame.f_code.co_filename
        if is_users(filename):
            return Site(shown_path(filename), frame.f_lineno)
        frame = frame.f_back
    return None


def users_path(frame: FrameType | None) -> tuple[tuple[CodeType, int], ...]:
    """The way by which the user's code got here. It is the same in each round of a loop."""
    frames = (outer for outer in outwards(frame) if is_users(outer.f_code.co_filename))
    return tuple((outer.f_code, outer.f_lasti) for outer in frames)


def is_called_by_user(frame: FrameType | None) -> bool:
    """Whether the first code outside this package, from a frame outwards, is the user's."""
    for outer in outwards(frame):
        filename = outer.f_code.co_filename
        if not is_ours(filename):
            return is_users(filename)
    return False
