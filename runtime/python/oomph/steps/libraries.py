"""What a short run needs to know about the libraries that own a program's loops."""

from __future__ import annotations

import functools
import sys
from types import FrameType, ModuleType
from typing import Any

from oomph import kernels, sites
from oomph.imports import when_imported
from oomph.steps import plan
from oomph.steps.calls import Calls
from oomph.steps.passes import Over, Pass
from oomph.steps.watch import Watch

LIGHTNING_PACKAGES = ["lightning.pytorch", "pytorch_lightning"]


class Generation:
    """Follows `generate` of transformers token by token, and ends a long text early."""

    def __init__(self, watch: Watch, calls: Calls) -> None:
        self._watch = watch
        self._calls = calls
        self._current: Pass | None = None

    def install(self, module: ModuleType) -> None:
        """Takes the module `transformers.generation.utils`."""
        generate = module.GenerationMixin.generate
        is_done = module.StoppingCriteriaList.__call__

        @functools.wraps(generate)
        def generate_and_note(model: Any, *args: Any, **kwargs: Any) -> Any:
            outer = self._current
            with self._calls.as_one_call(model):
                current = kernels.guarded(self._begin_pass, sys._getframe(1))
                self._current = current
                try:
                    text = generate(model, *args, **kwargs)
                finally:
                    self._current = outer
            if current is not None:
                current.is_complete = not current.was_cut
            return text

        @functools.wraps(is_done)
        def is_done_or_cut(criteria: Any, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
            done = is_done(criteria, input_ids, *args, **kwargs)
            if kernels.guarded(self._is_cut_after_token, criteria, input_ids.shape[-1]):
                done.fill_(True)
            return done

        module.GenerationMixin.generate = generate_and_note
        module.StoppingCriteriaList.__call__ = is_done_or_cut

    def _begin_pass(self, caller: FrameType) -> Pass:
        key = (Over.TOKENS, sites.users_path(caller))
        return self._watch.begin_pass(key, Over.TOKENS, sites.users_site(caller))

    def _is_cut_after_token(self, criteria: Any, length: int) -> bool:
        current = self._current
        if current is None:
            return False
        current.taken += 1
        if criteria.max_length is not None:
            current.length = current.taken + max(criteria.max_length - length, 0)
        self._watch.end_step(current)
        current.was_cut |= self._watch.has_seen_enough(current)
        return current.was_cut


def evaluate_after_short_epoch(watch: Watch, module: ModuleType) -> None:
    """A `Trainer` that evaluates every so many steps would never get to it in a short run."""
    end_epoch = module.DefaultFlowCallback.on_epoch_end

    @functools.wraps(end_epoch)
    def end_and_evaluate(flow: Any, args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
        control = end_epoch(flow, args, state, control, **kwargs)
        was_cut = any(done.was_cut for loop in watch.loops.values() for done in loop.passes)
        if args.eval_strategy == "steps" and was_cut and state.global_step < state.eval_steps:
            control.should_evaluate = True
        return control

    module.DefaultFlowCallback.on_epoch_end = end_and_evaluate


def validate_early(module: ModuleType) -> None:
    """Lightning validates after a batch of a certain number, which a short pass does not have."""
    set_up = module._FitLoop.setup_data

    @functools.wraps(set_up)
    def set_up_and_advance(loop: Any) -> None:
        set_up(loop)
        trainer = loop.trainer
        if getattr(trainer, "val_check_batch", None):
            trainer.val_check_batch = min(trainer.val_check_batch, plan.USUAL_STEPS)
            trainer.check_val_every_n_epoch = 1

    module._FitLoop.setup_data = set_up_and_advance


def install(watch: Watch, calls: Calls) -> None:
    """Prepares each library once the program imports it."""
    follow_texts = functools.partial(kernels.guarded, Generation(watch, calls).install)
    when_imported("transformers.generation.utils", follow_texts)
    if not watch.plan.is_default:
        return
    evaluate = functools.partial(evaluate_after_short_epoch, watch)
    when_imported("transformers.trainer_callback", evaluate)
    for package in LIGHTNING_PACKAGES:
        when_imported(f"{package}.loops.fit_loop", validate_early)
