//! Each remedy as an interceptor, which does to a job what a line added to its code would do.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use oomph_diagnosis::{Change, CheckpointPlan, HalfPrecision};
use oomph_kernels::DType;
use oomph_memory::Site;

use super::observer::{Observer, extends_forward_graph};
use crate::autocast::Autocast;
use crate::checkpoint::{self, Checkpoint, Tape};
use crate::context;
use crate::device::Device;
use crate::dispatch::Op;
use crate::interceptor::{self, Event, Guard, Guards, Interceptor, Reach};
use crate::nn::ModuleCall;
use crate::optim::{OptimizerStep, ZeroGrad};
use crate::tensor::{Tensor, WeakTensor};

/// Puts a change in force for the job that is about to run on `card`, until `guards` is dropped.
pub(super) fn apply(change: &Change, card: &Device, observer: &Rc<Observer>, guards: &mut Guards) {
    let observer = observer.clone();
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
        Change::Checkpoints(plan) => {
            let checkpoint = Rc::new(Checkpoint::default());
            guards.install(checkpoint.clone());
            guards.install(Rc::new(PlaceCheckpoints { plan: plan.clone(), checkpoint, observer }));
        }
        Change::NoGrad(lines) => guards.install(Rc::new(NoGrad { lines: lines.clone(), observer })),
        Change::Allocator(option) => {
            card.memory().configure(option.setting().parse().expect("each option is valid"));
        }
        // The job is simply called with another argument.
        Change::SmallerArgument { .. } => {}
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

/// Puts checkpoints around modules or operations.
struct PlaceCheckpoints {
    plan: CheckpointPlan,
    /// A run of several calls has no scope of its own. So one checkpoint is around the whole job,
    /// and gets a new tape for each run.
    checkpoint: Rc<Checkpoint>,
    observer: Rc<Observer>,
}

impl PlaceCheckpoints {
    /// Starts the next run if the call at this position, counted from 1, is the first of one.
    /// Nothing starts within a checkpoint of the job's own.
    fn start_run_at(&self, position: usize, run_length: usize) {
        if !(position - 1).is_multiple_of(run_length) || !context::is_grad_enabled() {
            return;
        }
        let innermost = interceptor::find::<Checkpoint>();
        if innermost.is_some_and(|innermost| Rc::ptr_eq(&innermost, &self.checkpoint)) {
            self.checkpoint.switch_to(Some(Tape::new(None)));
        }
    }
}

impl Interceptor for PlaceCheckpoints {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    /// Backward ends any run that the return of a module has not.
    fn notice(&self, event: &Event<'_>) {
        if matches!(event, Event::BackwardStarting) {
            self.checkpoint.switch_to(None);
        }
    }

    fn enter(&self, work: &mut dyn Any) -> Option<Guard> {
        let call = work.downcast_ref::<ModuleCall>()?;
        let CheckpointPlan::Modules { ref level, every } = self.plan else { return None };
        let is_planned = call.depth == level.depth;
        let is_parent = call.depth + 1 == level.depth;

        if every == 1 {
            if is_planned {
                return Some(Box::new(checkpoint::start_region()));
            }
        } else if is_parent {
            let checkpoint = self.checkpoint.clone();
            return Some(Box::new(EndOfLastRun { earlier: checkpoint.tape(), checkpoint }));
        } else if is_planned {
            let position = self.observer.seen().levels[call.depth].calls;
            self.start_run_at(position, every);
        }
        None
    }

    fn before_operation(&self, _: &dyn Op, inputs: &[&Tensor]) -> Option<Guard> {
        if let CheckpointPlan::Operations { every } = self.plan
            && extends_forward_graph(inputs)
        {
            let position = self.observer.seen().operations;
            self.start_run_at(position, every);
        }
        None
    }
}

/// Ends the last run of a module's parts when the module returns.
struct EndOfLastRun {
    checkpoint: Rc<Checkpoint>,
    earlier: Option<Arc<Tape>>,
}

impl Drop for EndOfLastRun {
    fn drop(&mut self) {
        self.checkpoint.switch_to(self.earlier.take());
    }
}

/// Runs some of the job's lines under `no_grad`.
struct NoGrad {
    lines: Vec<Site>,
    observer: Rc<Observer>,
}

impl Interceptor for NoGrad {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn before_operation(&self, _: &dyn Op, inputs: &[&Tensor]) -> Option<Guard> {
        if !extends_forward_graph(inputs) || !self.lines.contains(&self.observer.seen().line()?) {
            return None;
        }
        Some(Box::new(context::set(|context| &mut context.modes.no_grad, true)))
    }
}
