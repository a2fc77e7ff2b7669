//! Random programs give the same bits under a budget as without one.

use oomph::autograd::{Backward, Call, Grads, Op};
use oomph::prelude::*;

use super::{bits_of, on_the_cpu};
use crate::extending::Swish;

/// A tensor has 512 KiB, or half of that in `bf16`. So four share a page of the small pool.
const ROWS: usize = 8192;
const COLUMNS: usize = 16;
const SEEDS: u64 = 16;

/// Reads a tensor that is none of its inputs, and that the program changes.
struct AddHidden(Tensor);

impl Op for AddHidden {
    fn name(&self) -> &'static str {
        "add_hidden"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        call.input(0) + &self.0
    }

    fn backward(&self, grad: &Tensor, _: &Backward) -> Grads {
        vec![Some(grad.clone())]
    }
}

#[derive(Module)]
struct Model {
    linear: nn::Linear,
    norm: nn::BatchNorm1d,
    /// Is changed in place all the time, and is in no graph.
    shift: Tensor,
}

/// One random operation, or a few that go together. Only some can be differentiated twice.
fn extend(chance: &mut fastrand::Rng, model: &Model, pool: &[Tensor]) -> Tensor {
    let x = &pool[pool.len() - 1 - chance.usize(..pool.len().min(2))];
    let y = &pool[chance.usize(..pool.len())];
    match chance.usize(..19) {
        0 => x.tanh(),
        1 => (x * y).sin(),
        2 => x + y * 0.5,
        3 => model.linear.forward(x),
        4 => model.norm.forward(x),
        5 => x.dropout(0.3, true),
        6 => (x * 1.5).add_(y).relu_(),
        7 => {
            let whole = x + 1.0;
            let before = whole.narrow(1, 0, 8) * 2.0;
            whole.narrow(1, 4, 8).mul_(0.5).add_(&before);
            whole.tanh()
        }
        8 => Tensor::cat(&x.chunk(2, 1).into_iter().rev().collect::<Vec<_>>(), 1),
        9 => x.t().softmax(0).t(),
        10 => autocast(DType::BF16, || model.linear.forward(&model.linear.forward(x))).float(),
        11 => checkpoint(|| model.linear.forward(&x.tanh()).dropout(0.1, true).sin()),
        12 => Swish.apply(&[x]),
        13 => x + Tensor::randn_like(x) * 0.1,
        14 => {
            let shifted = (x + &model.shift).tanh();
            model.shift.add_(0.25);
            shifted
        }
        15 => {
            let hidden = Tensor::ones([COLUMNS]);
            let sum = AddHidden(hidden.clone()).apply(&[x]);
            hidden.zero_();
            sum.cos()
        }
        16 => (x + Tensor::from_vec(vec![chance.f32(); COLUMNS], [COLUMNS])).tanh(),
        17 => {
            // The running statistics are read here, and changed by the next pass that trains.
            model.norm.eval();
            let normalized = no_grad(|| model.norm.forward(y));
            model.norm.train();
            x * normalized.tanh()
        }
        _ => x.layer_norm([COLUMNS], None, None, 1e-5),
    }
}

/// Trains for two steps, and returns a digest of all that it computed.
fn run(seed: u64) -> Vec<u64> {
    let mut chance = fastrand::Rng::with_seed(seed);
    let model = Model {
        linear: nn::Linear::new(COLUMNS, COLUMNS),
        norm: nn::BatchNorm1d::new(COLUMNS),
        shift: Tensor::zeros([COLUMNS]),
    };
    let mut optimizer = optim::Adam::new(model.parameters(), 0.01).fused(chance.bool());
    let mut digests = Vec::new();
    let mut kept = Vec::new();
    for _ in 0..2 {
        optimizer.zero_grad_with(chance.bool());
        let input = Tensor::randn([ROWS, COLUMNS]);
        let mut pool = vec![model.linear.forward(&input)];
        for _ in 0..40 {
            pool.push(extend(&mut chance, &model, &pool));
            if pool.len() > 4 {
                let old = pool.remove(chance.usize(..pool.len() - 1));
                match chance.usize(..20) {
                    0 => kept.push(old.detach()),
                    1 => digests.push(bits_of(&old)),
                    _ => {}
                }
            }
        }
        let mut loss = pool.iter().map(|x| x.square().mean()).reduce(|a, b| a + b).unwrap();
        if chance.bool() {
            let point = input.copy().requires_grad_(true);
            let score = model.linear.forward(&Swish.apply(&[&point]).tanh()).sin().sum();
            loss = &loss + autograd::grad(&score, &[&point], true)[0].square().mean();
        }
        if chance.bool() {
            loss.backward_with(None, true);
        }
        loss.backward();
        digests.extend(model.parameters().iter().filter_map(Tensor::grad).map(|g| bits_of(&g)));
        optimizer.step();
        // These were computed from the weights as they were.
        digests.extend(pool.iter().chain([&loss]).map(bits_of));
    }
    digests.extend(kept.iter().chain(model.state_dict().values()).map(bits_of));
    digests.push(get_rng_state());
    digests
}

#[test]
fn results_and_gradients_are_the_same_bit_for_bit_and_the_budget_holds() {
    let mut under_pressure = 0;
    for seed in 0..SEEDS {
        let (expected, peak, workspaces) =
            on_the_cpu(|| (run(seed), max_memory_allocated(), memory_summary().workspace_bytes));
        on_the_cpu(|| {
            let share = 0.45 + 0.4 * fastrand::Rng::with_seed(seed).f64();
            // Each workspace can leave most of a page unused.
            let bytes = workspaces + 4 * MIB + (share * (peak - workspaces) as f64) as u64;
            let found = budget(bytes, || run(seed));
            assert!(found == expected, "seed {seed}");

            let report = budget_report();
            assert!(max_memory_reserved() <= bytes, "seed {seed}");
            assert_eq!(report.peak_reserved, max_memory_reserved());
            assert_eq!(memory_stats().num_ooms, 0);
            assert_eq!(crate::tensor_bytes(), 0, "seed {seed} leaves nothing behind");
            under_pressure += u64::from(report.extra_compute > 0.0);
        });
    }
    assert!(
        under_pressure >= SEEDS * 3 / 4,
        "only {under_pressure} programs computed anything again"
    );
}
