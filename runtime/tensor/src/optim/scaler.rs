//! Loss scaling, which keeps small gradients from vanishing in `f16`.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use oomph_kernels::DType;
use oomph_macros::Holds;
use oomph_memory::Phase;

use super::Optimizer;
use crate::context;
use crate::error::fail;
use crate::nn::StateDict;
use crate::resume::{StateReader, StateWriter, Stateful, or_refuse};
use crate::tensor::Tensor;

/// PyTorch's defaults: the scale to start with,
/// and the steps without an overflow after which it grows.
const INITIAL_SCALE: f64 = 65536.0;
const GROWTH_INTERVAL: usize = 2000;

/// Tells optimizers apart, by the identities of their parameters.
type OptimizerId = Vec<usize>;

/// Scales a loss up and its gradients down again, and skips a step in which they overflow. On a
/// simulated device it takes them as finite.
///
/// After a failure, either the call or the whole iteration can be repeated. The gradients are
/// scaled back exactly once in both cases.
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
#[derive(Debug, Holds)]
pub struct GradScaler {
    scale: f64,
    growth_interval: usize,
    /// The steps since the scale last changed.
    good_steps: usize,
    /// How many losses it has scaled.
    losses: AtomicU64,
    /// The optimizers whose gradients were scaled back since the last update.
    unscaled: HashMap<OptimizerId, Unscaled>,
    /// The optimizers that have stepped since then. Their next gradients would not be scaled back.
    stepped: HashSet<OptimizerId>,
}

/// Gradients that have been scaled back.
#[derive(Debug, Holds)]
struct Unscaled {
    /// `None` until that has been computed, which can fail and be tried again.
    are_finite: Option<bool>,
    /// The serial numbers of their storages.
    storages: HashSet<u64>,
    /// How many losses the scaler had scaled by then.
    losses: u64,
    /// Whether they were handed to the optimizer.
    has_begun_step: bool,
}

impl Unscaled {
    /// Whether the iteration was given up after a failure, and these gradients come from a new one.
    fn is_outdated(&self, grads: &[Tensor], losses: u64) -> bool {
        let are_replaced = grads.iter().all(|grad| !self.storages.contains(&grad.storage_serial()));
        let has_failed = self.are_finite.is_none() || self.has_begun_step;
        losses > self.losses && (are_replaced || has_failed)
    }
}

impl Default for GradScaler {
    fn default() -> Self {
        Self {
            scale: INITIAL_SCALE,
            growth_interval: GROWTH_INTERVAL,
            good_steps: 0,
            losses: AtomicU64::new(0),
            unscaled: HashMap::new(),
            stepped: HashSet::new(),
        }
    }
}

fn identity(optimizer: &(impl Optimizer + ?Sized)) -> OptimizerId {
    optimizer.params().iter().map(Tensor::identity).collect()
}

/// Multiplies all gradients by a factor. That takes no memory, so nothing stops it halfway.
fn multiply(grads: &[Tensor], factor: f64) {
    if grads.iter().any(|grad| grad.dtype() == DType::F16) {
        fail!(
            InvalidDType,
            "unscale_",
            "cannot scale f16 gradients back. Keep the parameters in f32, and use `autocast`"
        );
    }
    // An interrupt waits in this phase.
    let _phase = context::set(|context| &mut context.phase, Phase::Optimizer);
    for grad in grads {
        grad.mul_(factor);
    }
}

fn are_finite(grads: &[Tensor]) -> bool {
    // A sum is finite only if all its terms are, and needs no tensor of their size.
    let sums = grads.iter().map(Tensor::sum);
    let total = sums.reduce(|total, sum| total.add_(sum.to(total.device())));
    total.is_none_or(|total| total.device().is_simulated() || total.item().is_finite())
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
        self.losses.fetch_add(1, Ordering::Relaxed);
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
        let grads: Vec<Tensor> = optimizer.params().iter().filter_map(Tensor::grad).collect();
        let losses = *self.losses.get_mut();
        let id = identity(optimizer);
        if self.unscaled.get(&id).is_some_and(|earlier| earlier.is_outdated(&grads, losses)) {
            self.unscaled.remove(&id);
        }
        let unscaled = self.unscaled.entry(id).or_insert_with(|| {
            multiply(&grads, 1.0 / self.scale);
            let storages = grads.iter().map(Tensor::storage_serial).collect();
            Unscaled { are_finite: None, storages, losses, has_begun_step: false }
        });
        unscaled.are_finite.get_or_insert_with(|| are_finite(&grads));
    }

    /// Steps the optimizer unless its gradients overflowed, and returns whether it did.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) -> bool {
        self.unscale_(optimizer);
        let unscaled = self.unscaled.get_mut(&identity(optimizer)).expect("it was just unscaled");
        let is_finite = unscaled.are_finite == Some(true);
        if is_finite {
            unscaled.has_begun_step = true;
            optimizer.step();
        }
        self.stepped.insert(identity(optimizer));
        is_finite
    }

    /// Adapts the scale. Call it once in each iteration, after all steps.
    pub fn update(&mut self) {
        self.stepped.clear();
        self.good_steps += 1;
        if self.unscaled.drain().any(|(_, unscaled)| unscaled.are_finite == Some(false)) {
            self.scale /= 2.0;
            self.good_steps = 0;
        } else if self.good_steps >= self.growth_interval {
            self.scale *= 2.0;
            self.good_steps = 0;
        }
    }
}

impl GradScaler {
    fn from_state(state: &StateDict) -> Result<Self, String> {
        let state = StateReader::new(state, "GradScaler")?;
        let scale = state.number("scale")?;
        if scale.is_nan() || scale < 0.0 {
            return Err(format!("its scale is {scale}"));
        }
        let growth_interval = state.bits("growth_interval")? as usize;
        let good_steps = state.count("growth_tracker")? as usize;
        Ok(Self { scale, growth_interval, good_steps, ..Self::default() })
    }
}

/// Save it between iterations, after [`GradScaler::update`].
impl Stateful for GradScaler {
    fn state_dict(&self) -> StateDict {
        let mut state = StateWriter::new("GradScaler");
        state.number("scale", self.scale);
        state.count("growth_interval", self.growth_interval as u64);
        state.count("growth_tracker", self.good_steps as u64);
        state.finish()
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        *self = or_refuse(Self::from_state(state));
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        Self::from_state(state).map(drop)
    }
}
