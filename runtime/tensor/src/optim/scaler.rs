//! Loss scaling, which keeps small gradients from vanishing in `f16`.

use std::collections::{HashMap, HashSet};

use super::Optimizer;
use crate::error::fail;
use crate::{DType, Tensor, context};

/// Scales a loss up and its gradients down again, and skips a step in which they overflow. On a
/// simulated device it takes them as finite.
///
/// ```
/// use oomph::prelude::*;
///
/// let model = nn::Linear::new(8, 2);
/// let mut optimizer = optim::SGD::new(model.parameters(), 0.1);
/// let mut scaler = optim::GradScaler::new();
/// let loss = autocast(DType::F16, || model.forward(&Tensor::randn([4, 8])).square().mean());
/// scaler.scale(&loss).backward();
/// scaler.step(&mut optimizer);
/// scaler.update();
/// ```
#[derive(Debug, crate::Holds)]
pub struct GradScaler {
    scale: f64,
    growth_interval: usize,
    good_steps: usize,
    /// Whether the gradients were finite, for each optimizer unscaled since the last update.
    finite: HashMap<Vec<usize>, bool>,
    /// Those of them that have stepped, whose next gradients would not be scaled back.
    stepped: HashSet<Vec<usize>>,
}

impl Default for GradScaler {
    fn default() -> Self {
        Self {
            scale: 65536.0,
            growth_interval: 2000,
            good_steps: 0,
            finite: HashMap::new(),
            stepped: HashSet::new(),
        }
    }
}

fn identity(optimizer: &(impl Optimizer + ?Sized)) -> Vec<usize> {
    optimizer.params().iter().map(Tensor::identity).collect()
}

impl GradScaler {
    /// A scale of 65,536, which halves after an overflow and doubles after 2,000 steps without one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the scale to start with.
    #[track_caller]
    pub fn init_scale(self, scale: f64) -> Self {
        if !(scale.is_finite() && scale > 0.0) {
            fail!(InvalidInput, "GradScaler", "needs a scale above 0, not {scale}");
        }
        Self { scale, ..self }
    }

    /// Sets after how many steps without an overflow the scale doubles.
    pub fn growth_interval(self, growth_interval: usize) -> Self {
        Self { growth_interval, ..self }
    }

    /// The current scale.
    pub fn get_scale(&self) -> f64 {
        self.scale
    }

    /// The loss to call backward on.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Tensor {
        loss.to_dtype(loss.dtype().promote(DType::F32)) * self.scale
    }

    /// Scales the gradients back now, as clipping needs. It does that once for each update.
    #[track_caller]
    pub fn unscale_(&mut self, optimizer: &(impl Optimizer + ?Sized)) {
        context::note_caller();
        let _plain = context::plain();
        if self.stepped.contains(&identity(optimizer)) {
            fail!(
                InvalidInput,
                "GradScaler",
                "has stepped this optimizer already. Call `update()` at the end of each iteration"
            );
        }
        let factor = 1.0 / self.scale;
        self.finite.entry(identity(optimizer)).or_insert_with(|| {
            let grads = Vec::from_iter(optimizer.params().iter().filter_map(Tensor::grad));
            if grads.iter().any(|grad| grad.dtype() == DType::F16) {
                fail!(InvalidDType, "unscale_", "cannot scale f16 gradients back. Keep the parameters in f32, and use `autocast`");
            }
            // A sum is finite only if all its terms are, and needs no tensor of their size.
            let total = grads.iter().map(|grad| grad.mul_(factor).sum()).reduce(|total, sum| total.add_(sum.to(total.device())));
            total.is_none_or(|total| total.device().is_simulated() || total.item().is_finite())
        });
    }

    /// Steps the optimizer unless its gradients overflowed, and returns whether it did.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) -> bool {
        self.unscale_(optimizer);
        let is_finite = self.finite[&identity(optimizer)];
        if is_finite {
            optimizer.step();
        }
        self.stepped.insert(identity(optimizer));
        is_finite
    }

    /// Adapts the scale. Call it once in each iteration, after all steps.
    pub fn update(&mut self) {
        self.stepped.clear();
        self.good_steps += 1;
        if self.finite.drain().any(|(_, is_finite)| !is_finite) {
            (self.scale, self.good_steps) = (self.scale / 2.0, 0);
        } else if self.good_steps >= self.growth_interval {
            (self.scale, self.good_steps) = (self.scale * 2.0, 0);
        }
    }
}
