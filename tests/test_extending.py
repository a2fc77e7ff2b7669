"""A user's operation and optimizer, written in cells, under `:peak`, `:advise` and checkpoints."""

import pytest

MIB = 1 << 20
LAYERS = 8
WEIGHT_BYTES = LAYERS * 4 * MIB

SWISH = """
use oomph::autograd::{Backward, Call, Grads, Op};

struct Swish;

impl Op for Swish {
    fn name(&self) -> &'static str { "swish" }

    fn forward(&self, call: &mut Call) -> Tensor {
        call.save(0);
        call.input(0).sigmoid().mul_(call.input(0))
    }

    fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
        let x = back.input(0);
        let gate = x.sigmoid();
        vec![Some(grad * &gate * (&x - &x * &gate + 1.0))]
    }
}"""

SIGNUM = """
struct Signum { parameters: Vec<Tensor>, means: Vec<Tensor>, lr: f64 }

impl Signum {
    fn new(parameters: Vec<Tensor>) -> Self {
        let means = parameters.iter().map(Tensor::zeros_like).collect();
        Self { parameters, means, lr: 1e-3 }
    }
}

impl Optimizer for Signum {
    fn params(&self) -> &[Tensor] { &self.parameters }

    fn update_params(&mut self) {
        for (parameter, mean) in self.parameters.iter().zip(&self.means) {
            let Some(grad) = parameter.grad() else { continue };
            mean.lerp_(&grad, 0.1);
            parameter.sub_(mean.sign() * self.lr);
        }
    }

    fn lr(&self) -> f64 { self.lr }
    fn set_lr(&mut self, lr: f64) { self.lr = lr }
}"""

TRAINING = """
#[derive(Module)]
struct Layer { linear: nn::Linear }

impl Forward for Layer {
    fn compute(&self, x: &Tensor) -> Tensor { Swish.apply(&[&self.linear.forward(x)]) }
}

fn train(batch: usize, checkpoint_every: usize, frees_gradients: bool) -> Signum {
    let layers = (0..8).map(|_| Layer { linear: nn::Linear::new(1024, 1024).without_bias() });
    let model = layers.collect::<nn::Sequential>().checkpoint_every(checkpoint_every);
    let mut optimizer = Signum::new(model.parameters());
    for _ in 0..2 {
        let loss = model.forward(&Tensor::randn([batch, 1024])).sum();
        // This puts the peak before `zero_grad`, while the last step's gradients are alive.
        drop(Tensor::zeros([batch, 8 * 1024]));
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        if frees_gradients { optimizer.zero_grad(); }
    }
    optimizer
}"""


@pytest.fixture(scope="module")
def extended(kernel):
    """A kernel that has each definition from a cell of its own."""
    for cell in (SWISH, SIGNUM, TRAINING):
        kernel.run(cell)
    return kernel


def peak_of(kernel, call):
    kernel.run(f":device sim t4\n:reset_peak\n{call};")
    return kernel.json(":peak --json")


def test_a_checkpoint_replays_an_operation_from_an_earlier_cell(extended):
    extended.run("""
        :device cpu
        let x = Tensor::randn([16]).requires_grad_(true);
        let loss = checkpoint(|| Swish.apply(&[&(&x * 2)]).square().sum());""")
    shown = extended.run("""
        loss.backward();
        let doubled = &x * 2;
        let expected = autograd::grad(&(doubled.sigmoid() * &doubled).square().sum(), &[&x], false);
        (x.grad().unwrap() - &expected[0]).abs().max().item()""").shown()
    assert float(shown) < 1e-4


def test_the_peak_names_the_operation_and_knows_the_optimizers_state_and_phase(extended):
    peak = peak_of(extended, "train(8192, 0, false)")
    assert peak["roles"]["optimizer_state"] == WEIGHT_BYTES
    swish = next(line for line in peak["lines"] if line["operation"] == "swish")
    assert swish["role"] == "activation" and swish["site"].startswith("cell 3, line")
    assert "swish" in extended.run(":peak").shown()

    assert peak_of(extended, "train(1, 0, false)")["reached_by"]["phase"] == "optimizer"


def test_who_sees_the_optimizers_state(extended):
    extended.run(":device sim t4\nlet optimizer = train(1, 0, true);")
    holder = extended.json(":who optimizer --json")["holders"][0]
    assert holder["freed_if_dropped"] == 2 * WEIGHT_BYTES
    extended.run(":del optimizer")


def test_advice_has_the_peaks_of_the_edited_job_and_offers_no_fused_form(extended):
    advice = extended.json(":advise n = 8192 --card t4 --json { train(n, 0, false) }")
    fixes = {fix["name"]: fix for fix in advice["fixes"]}
    assert "fused optimizer" not in fixes
    assert advice["optimizer_steps"] == 2 and not advice["failed"]
    assert fixes["checkpointing"]["lines"] == ["nn::sequential![…].checkpoint_every(3)"]

    edited = {"checkpointing": "train(8192, 3, false)", "freeing gradients": "train(8192, 0, true)"}
    for remedy, call in edited.items():
        by_hand = peak_of(extended, call)["peak_allocated"]
        assert fixes[remedy]["peak_allocated"] == by_hand < advice["baseline"]["peak_allocated"]
