"""Notes where the program makes its optimizers and its trainer."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from oomph import activity, kernels, sites
from oomph.imports import when_imported
from oomph.remedies import text
from oomph.remedies.text import Call, Line
from oomph.sites import Site
from oomph.steps.libraries import LIGHTNING_PACKAGES

TRAINING_ARGUMENTS = "transformers.training_args"


@dataclass
class Made:
    """An object of a library's class. It has a `call` if the user's own line names that class."""

    module: str
    class_name: str
    site: Site | None
    call: Call | None


@dataclass
class Optimizer:
    """An optimizer that has taken a step."""

    made: Made
    is_pytorchs: bool
    takes_fused: bool
    is_fused: bool
    is_single_tensor: bool


@dataclass
class Trainer:
    """What configures a library that owns the loop or the precision."""

    library: str
    made: Made
    accumulated_batches: int = 1
    # Before version 5, transformers takes the kind of checkpoint that frozen embeddings break.
    is_reentrant: bool = False


def after_call(owner: Any, method: str, note: Callable[[Any], None]) -> None:
    """Has `note` see the object after each call of a class's method."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def call_and_note(instance: Any, *args: Any, **kwargs: Any) -> None:
        original(instance, *args, **kwargs)
        kernels.guarded(note, instance)

    setattr(owner, method, call_and_note)


def users_line() -> Line | None:
    """The user's line that is running."""
    return next(reversed(text.path_to(sys._getframe())), None)


def made_here(instance: Any, base: type | None = None) -> Made:
    """Describes an object that is being made, as one of its own class or of `base`."""
    line = users_line()
    call = line and text.call_at(line, type(instance).__name__)
    known = base or type(instance)
    return Made(
        module=known.__module__,
        class_name=known.__name__,
        site=sites.users_site(sys._getframe()),
        call=text.describe_call(line.filename, call) if line and call else None,
    )


class Makers(activity.Listener):
    """Watches the constructors."""

    def __init__(self) -> None:
        self.optimizers: list[Optimizer] = []
        self.trainer: Trainer | None = None
        self._unused: weakref.WeakKeyDictionary[Any, Made] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        """Starts to watch."""
        activity.listeners.append(self)
        after_call(torch.optim.Optimizer, "__init__", self._note_optimizer)
        when_imported(TRAINING_ARGUMENTS, self._watch_transformers)
        when_imported("accelerate.accelerator", self._watch_accelerate)
        for package in LIGHTNING_PACKAGES:
            when_imported(f"{package}.trainer.trainer", self._watch_lightning)

    def step_starts(self, optimizer: Any) -> None:
        if made := self._unused.pop(optimizer, None):
            described = Optimizer(
                made=made,
                is_pytorchs=made.module.startswith("torch.optim."),
                takes_fused="fused" in inspect.signature(type(optimizer)).parameters,
                is_fused=bool(optimizer.defaults.get("fused")),
                is_single_tensor=optimizer.defaults.get("foreach", False) is False,
            )
            if described not in self.optimizers:
                self.optimizers.append(described)

    def _note_optimizer(self, optimizer: Any) -> None:
        self._unused[optimizer] = made_here(optimizer)

    def _watch_transformers(self, module: ModuleType) -> None:
        def note(arguments: Any) -> None:
            major_version = int(sys.modules["transformers"].__version__.partition(".")[0])
            self.trainer = self.trainer or Trainer(
                library="transformers",
                made=made_here(arguments, module.TrainingArguments),
                accumulated_batches=arguments.gradient_accumulation_steps,
                is_reentrant=major_version < 5,
            )

        after_call(module.TrainingArguments, "__post_init__", note)

    def _watch_lightning(self, module: ModuleType) -> None:
        def note(trainer: Any) -> None:
            made = made_here(trainer, module.Trainer)
            batches = trainer.accumulate_grad_batches
            self.trainer = self.trainer or Trainer("lightning", made, batches)

        after_call(module.Trainer, "__init__", note)

    def _watch_accelerate(self, module: ModuleType) -> None:
        def note(accelerator: Any) -> None:
            made = made_here(accelerator, module.Accelerator)
            self.trainer = self.trainer or Trainer("accelerate", made)

        after_call(module.Accelerator, "__init__", note)
