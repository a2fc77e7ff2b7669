"""Names modules by their place in their model, such as `ResNet.layer1.0.conv1`.

A module does not know its parents, so they are noted as it is registered. Only weak references and
ids are kept: a module may be unhashable, and has to die when the program lets go of it.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from oomph import uncompiled

# These packages wrap a whole model, and add nothing to the names of its layers.
WRAPPER_PACKAGES = (
    "torch.nn.parallel.",
    "torch.distributed.",
    "torch._dynamo.",
    "peft.",
    "deepspeed.runtime.engine",
)
# A wrapper has its model under one of these names.
WRAPPED = {
    "module",
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
    "base_model",
    "model",
}
# The modules of these packages stand for a part of the module that calls them.
COMPILER_PACKAGES = ("torch._dynamo.", "torch.fx.")

Names = dict[int, str]


@dataclasses.dataclass
class _Known:
    """What is known of one module."""

    # Its callback forgets all this when the module dies.
    module: weakref.ref[Any]
    parents: list[weakref.ref[Any]] = dataclasses.field(default_factory=list)
    # The names in the model whose root it is, and the count of registrations when they were given.
    names: Names = dataclasses.field(default_factory=dict)
    named_at: int = 0


_known: dict[int, _Known] = {}
_registrations = 0


def install() -> None:
    """Starts to note which module is part of which."""
    restore = torch.nn.Module.__setstate__

    @uncompiled.passed_over
    def registered(parent: Any, name: str, child: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            uncompiled.run(_note_parent, parent, child)

    # A copied or unpickled module gets its parts without registering them.
    @functools.wraps(restore)
    def restore_and_note(module: Any, state: Any) -> None:
        restore(module, state)
        for name, child in module.__dict__.get("_modules", {}).items():
            registered(module, name, child)

    torch.nn.modules.module.register_module_module_registration_hook(registered)
    torch.nn.Module.__setstate__ = restore_and_note


def names_around(module: Any) -> Names:
    """The name of each module, by its id, in the whole model that this one is part of."""
    root = _root_of(module)
    known = _known_of(root)
    if known.named_at != _registrations or id(module) not in known.names:
        names: Names = {}
        _name_parts(root, _class_of(_unwrapped(root)), names)
        known.names = names
        known.named_at = _registrations
    return known.names


def names_of_stranger(module: Any) -> Names:
    """The same for a module that is no part of its caller's model.

    One with weights is another model. Any other is only a step of its caller, and has no name.
    """
    is_generated = type(module).__module__.startswith(COMPILER_PACKAGES)
    if is_generated or next(module.parameters(), None) is None:
        return {}
    return names_around(module)


def _own_type(module: Any) -> type:
    """`fully_shard` gives a module a new class, which derives from the one that it had."""
    first, *others = type(module).__bases__
    return others[0] if first.__name__ == "FSDPModule" and others else type(module)


def _class_of(module: Any) -> str:
    name = _own_type(module).__name__
    # TorchScript has one class for all modules.
    return str(module.original_name) if name == "RecursiveScriptModule" else name


def _known_of(module: Any) -> _Known:
    key = id(module)
    if key not in _known:
        # Called with the dead reference, which serves as the default.
        forget = functools.partial(_known.pop, key)
        _known[key] = _Known(weakref.ref(module, forget))
    return _known[key]


def _note_parent(parent: Any, child: Any) -> None:
    global _registrations
    _registrations += 1
    if child is None:
        return
    known = _known_of(child)
    known.parents = [earlier for earlier in known.parents if earlier() is not None]
    if not any(earlier() is parent for earlier in known.parents):
        known.parents.append(weakref.ref(parent))


def _root_of(module: Any) -> Any:
    visited = set()
    while id(module) not in visited:
        visited.add(id(module))
        module = next(_parents_of(module), module)
    return module


def _parents_of(module: Any) -> Iterator[Any]:
    """The living modules that still have this one as a part, the earliest first."""
    for reference in _known_of(module).parents:
        parent = reference()
        if parent is not None and any(part is module for _, part in _parts_of(parent)):
            yield parent


def _parts_of(module: Any) -> list[tuple[str, Any]]:
    return [(name, part) for name, part in module._modules.items() if part is not None]


def _wrapped_by(module: Any) -> Any | None:
    """The model inside, if this module is only a wrapper."""
    if not _own_type(module).__module__.startswith(WRAPPER_PACKAGES):
        return None
    return next((part for name, part in _parts_of(module) if name in WRAPPED), None)


def _unwrapped(module: Any) -> Any:
    inner = _wrapped_by(module)
    return module if inner is None else _unwrapped(inner)


def _name_parts(module: Any, path: str, names: Names) -> None:
    if id(module) in names:
        return
    names[id(module)] = path
    wrapped = _wrapped_by(module)
    for name, part in _parts_of(module):
        _name_parts(part, path if part is wrapped else f"{path}.{name}", names)
