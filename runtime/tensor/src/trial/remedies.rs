//! Each remedy as an interceptor, which does to a job what a line added to its code would do.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use oomph_diagnosis::{Change, HalfPrecision, ModelChange};
use oomph_kernels::DType;
use oomph_memory::Site;

use super::checkpoints;
use super::observer::{Observer, extends_forward_graph};
use crate::autocast::Autocast;
use crate::budget::{self, Budget, budget_report};
use crate::context;
use crate::device::Device;
use crate::dispatch::Op;
use crate::error::{Error, ErrorKind};
use crate::interceptor::{self, Event, Guard, Guards, Interceptor, Reach};
use crate::optim::{OptimizerStep, ZeroGrad};
use crate::tensor::{Tensor, WeakTensor};

/// The run that is about to start.
pub(super) struct Stage<'a> {
    pub(super) card: &'a Device,
    pub(super) observer: &'a Rc<Observer>,
    /// The numbers of its passes that no backward will go through, if a change needs them.
    pub(super) idle_passes: Option<BTreeSet<usize>>,
}

/// Puts a change in force for a run, until `guards` is dropped.
pub(super) fn apply(change: &Change, stage: &Stage<'_>, guards: &mut Guards) {
    let observer = stage.observer.clone();
    match change {
        Change::LeanOptimizer(_) => guards.install(Rc::new(LeanOptimizer)),
        Change::FreeGradients => guards.install(Rc::new(FreeGradients::default())),
        Change::Autocast { half, .. } => {
            let dtype = match half {
                HalfPrecision::F16 => DType::F16,
                HalfPrecision::BF16 => DType::BF16,
            };
            let autocast = Autocast::new(Some(dtype));
            guards.install(autocast.clone());
            guards.install(Rc::new(AutocastPerPass { autocast }));
        }
        Change::Checkpoints(plan) => checkpoints::place(plan, observer, guards),
        Change::NoGrad { lines, .. } => {
            let passes = stage.idle_passes.clone();
            guards.install(Rc::new(NoGrad { lines: lines.clone(), passes, observer }));
        }
        Change::Allocator(option) => {
            stage.card.memory().configure(option.setting().parse().expect("each option is valid"));
        }
        Change::Budget { bytes } => {
            let bytes = bytes.unwrap_or_else(|| budget::room_on(stage.card));
            let budget = Budget::start(stage.card, bytes).expect("the card is empty");
            guards.install(Rc::new(GiveUpIfCostly(budget)));
            guards.keep(budget::enforce());
        }
        Change::OfModel(change) => {
            let mut changes = model_changes();
            changes.push(*change);
            guards.install(Rc::new(ModelChanges(changes)));
        }
        // The job is simply called with another argument.
        Change::SmallerArgument { .. } | Change::OfProgram(_) => {}
    }
}

/// A budget that more than doubles the arithmetic is no remedy.
const MOST_EXTRA_COMPUTE: f64 = 1.0;
/// A run that has got to this share is not worth finishing, although the rest of it may cost less.
const HOPELESS_EXTRA_COMPUTE: f64 = 3.0;

/// Whether a run that has ended on this card had a budget that cost too much.
pub(super) fn has_cost_too_much(changes: &[Change], card: &Device) -> bool {
    changes.iter().any(|change| matches!(change, Change::Budget { .. }))
        && card.scope(budget_report).extra_compute > MOST_EXTRA_COMPUTE
}

/// Ends a run whose budget costs far too much, as one that does not fit.
struct GiveUpIfCostly(Budget);

impl Interceptor for GiveUpIfCostly {
    fn reach(&self) -> Reach {
        Reach::ForwardAndBackward
    }

    fn before_operation(&self, _: &dyn Op, _: &[&Tensor]) -> Option<Guard> {
        if self.0.extra_compute() > HOPELESS_EXTRA_COMPUTE && !std::thread::panicking() {
            Error::new(ErrorKind::OutOfMemory, "The budget is too tight.").raise()
        }
        None
    }
}

/// The changes that the running job is to make to its own model.
pub fn model_changes() -> Vec<ModelChange> {
    interceptor::find::<ModelChanges>().map(|found| found.0.clone()).unwrap_or_default()
}

/// Only carries its list to the job.
struct ModelChanges(Vec<ModelChange>);

impl Interceptor for ModelChanges {
    fn reach(&self) -> Reach {
        Reach::Everything
    }
}

/// Has each optimizer take its lean form.
struct LeanOptimizer;

impl Interceptor for LeanOptimizer {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn enter(&self, work: &mut dyn Any) -> Option<Guard> {
        let step = work.downcast_mut::<OptimizerStep>()?;
        step.uses_lean_form = step.has_lean_form;
        None
    }
}

/// Frees the gradients right after each step, and never keeps them as zeros.
#[derive(Default)]
struct FreeGradients {
    /// The parameters of each optimizer that has cleared its gradients, by their storage.
    parameters: RefCell<BTreeMap<u64, WeakTensor>>,
    /// Whether backward has run since the last forward pass.
    is_after_backward: Cell<bool>,
}

impl FreeGradients {
    /// An optimizer that implements `step` itself passes no hook. That it has stepped shows when
    /// the next forward pass starts.
    fn free_after_unseen_steps(&self) {
        for parameter in self.parameters.borrow().values().filter_map(WeakTensor::upgrade) {
            if parameter.has_changed_since_backward() {
                parameter.set_grad(None);
            }
        }
    }
}

impl Interceptor for FreeGradients {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn notice(&self, event: &Event<'_>) {
        if matches!(event, Event::BackwardStarting) {
            self.is_after_backward.set(true);
        }
    }

    fn enter(&self, work: &mut dyn Any) -> Option<Guard> {
        if let Some(step) = work.downcast_mut::<OptimizerStep>() {
            step.frees_gradients = true;
        } else if let Some(call) = work.downcast_mut::<ZeroGrad>() {
            call.set_to_none = true;
            let mut known = self.parameters.borrow_mut();
            for parameter in &call.parameters {
                known.insert(parameter.storage_serial(), parameter.downgrade());
            }
        }
        None
    }

    fn before_operation(&self, _: &dyn Op, inputs: &[&Tensor]) -> Option<Guard> {
        if self.is_after_backward.get() && extends_forward_graph(inputs) {
            self.is_after_backward.set(false);
            self.free_after_unseen_steps();
        }
        None
    }
}

/// Makes an autocast around the whole job act as one around each forward pass and its loss.
struct AutocastPerPass {
    autocast: Rc<Autocast>,
}

impl Interceptor for AutocastPerPass {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn notice(&self, event: &Event<'_>) {
        if matches!(event, Event::BackwardStarting) {
            self.autocast.forget_casts();
        }
    }
}

/// Runs some of the job's lines under `no_grad`.
struct NoGrad {
    lines: Vec<Site>,
    /// Where the lines also run for training, only these passes of them.
    passes: Option<BTreeSet<usize>>,
    observer: Rc<Observer>,
}

impl Interceptor for NoGrad {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn before_operation(&self, _: &dyn Op, inputs: &[&Tensor]) -> Option<Guard> {
        if !extends_forward_graph(inputs) {
            return None;
        }
        let pass = self.observer.seen().passes.current()?;
        let is_idle = self.passes.as_ref().is_none_or(|idle| idle.contains(&pass.number));
        if !is_idle || !self.lines.contains(&pass.line) {
            return None;
        }
        Some(Box::new(context::set(|context| &mut context.modes.no_grad, true)))
    }
}
