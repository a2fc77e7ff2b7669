"""Which statements of a training step `--advise` delays, moves or unscales."""

import sys
import textwrap
from pathlib import Path

import pytest

# The program carries this folder, so nothing may be written into it.
sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[1] / "runtime" / "python"))
from oomph.remedies import training  # noqa: E402
from oomph.remedies.text import Line  # noqa: E402


class Step:
    """Source text whose lines say in a comment whether they run backward or an optimizer."""

    def __init__(self, folder, source):
        self.source = textwrap.dedent(source)
        file = folder / "step.py"
        file.write_text(self.source)
        lines = list(enumerate(self.source.splitlines(), 1))
        self.passes, self.updates = (
            [(Line(str(file), number, 0),) for number, line in lines if line.endswith(mark)]
            for mark in ["# backward", "# update"]
        )

    def text_of(self, span):
        return span and self.source[span.start : span.end].replace("  # update", "")


@pytest.mark.parametrize(
    ("before", "after", "delayed", "moved"),
    [
        (["o.zero_grad()"], ["losses.update(loss)", "bar.update()"], [], ["o.zero_grad()"]),
        (["m.zero_grad()", "o.zero_grad()"], [], [], ["m.zero_grad()", "o.zero_grad()"]),
        (
            [],
            ["model_ema.update(m)", "o.zero_grad()"],
            ["model_ema.update(m)", "o.zero_grad()"],
            [],
        ),
        ([], ["n += 1", "lr.step()", "o.zero_grad()"], [], ["lr.step()", "o.zero_grad()"]),
        ([], ["o.zero_grad()", "if i % 9 == 0: lr.step()"], ["o.zero_grad()"], []),
        (["if i % 2: o.zero_grad()"], ["o.zero_grad()"], None, None),
        ([], [], None, None),
    ],
)
def test_accumulation_delays_all_of_an_update_and_no_more(tmp_path, before, after, delayed, moved):
    lines = [*before, "loss.backward()  # backward", "o.step()  # update", *after, ""]
    step = Step(tmp_path, "\n".join(lines))
    found = training.describe_accumulation(*step.passes, *step.updates)
    if delayed is None:
        assert found is None
    else:
        assert step.text_of(found.update).split("\n") == ["o.step()", *delayed]
        assert [step.text_of(stray) for stray in found.strays] == moved


def test_accumulation_clips_only_the_gathered_gradients(tmp_path):
    source = """
        loss.backward()  # backward
        scaler.unscale_(o)
        norm = clip_grad_norm_(weights, 1)
        log(norm)
        scaler.step(o)  # update
        scaler.update()
        o.zero_grad()
    """
    step = Step(tmp_path, source)
    found = training.describe_accumulation(*step.passes, *step.updates)
    delayed = step.text_of(found.update)
    assert delayed.startswith("scaler.unscale_(o)") and delayed.endswith("o.zero_grad()")


def test_each_optimizer_of_a_gan_has_its_own_clipping(tmp_path):
    source = """
        critic_loss.backward()  # backward
        clip_grad_norm_(critic, 1)
        for_critic.step()  # update
        forger_loss.backward()  # backward
        clip_grad_norm_(forger, 1)
        for_forger.step()  # update
        for_encoder.step()  # update
        scheduler.step()
    """
    step = Step(tmp_path, source)
    found = [training.describe_update(path, step.updates, step.passes) for path in step.updates]
    assert [(step.text_of(each.clipping), each.is_last) for each in found] == [
        ("clip_grad_norm_(critic, 1)", True),
        ("clip_grad_norm_(forger, 1)", False),
        ("clip_grad_norm_(forger, 1)", True),
    ]
