"""Sets arguments of a library's class that no line of the user's calls, as a parser does."""

from __future__ import annotations

import ast
import functools
from types import ModuleType
from typing import Any, TypedDict

from oomph.imports import when_imported


class Keyword(TypedDict):
    """An argument for each object that is made of a class. `value` is a Python literal."""

    module: str
    class_name: str
    name: str
    value: str


def install(keywords: list[Keyword]) -> None:
    """Has each class take its keyword, once its module is imported."""
    for keyword in keywords:
        when_imported(keyword["module"], functools.partial(_set, keyword))


def _set(keyword: Keyword, module: ModuleType) -> None:
    made = getattr(module, keyword["class_name"])
    name = keyword["name"]
    value = ast.literal_eval(keyword["value"])
    # Each subclass of a data class has an `__init__` of its own, which calls only this.
    method = "__post_init__" if hasattr(made, "__post_init__") else "__init__"
    construct = getattr(made, method)

    @functools.wraps(construct)
    def construct_with_keyword(instance: Any, *args: Any, **kwargs: Any) -> None:
        if method == "__init__":
            kwargs[name] = value
        else:
            setattr(instance, name, value)
        construct(instance, *args, **kwargs)

    setattr(made, method, construct_with_keyword)
