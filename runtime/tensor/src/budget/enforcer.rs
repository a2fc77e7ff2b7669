//! The interceptor: it shows a thread's operations to the keepers, and has them make room.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use oomph_kernels::Buffer;
use oomph_memory::{Phase, Refused};
use smallvec::SmallVec;

use super::keeper::{Hold, Keeper, Recomputation};
use crate::context::{self, Restore};
use crate::device::Device;
use crate::dispatch::{Effect, Op, Outcome};
use crate::interceptor::{self, Event, Guard, Interceptor, Operation, Reach, Response, Stack};
use crate::tensor::{Tensor, next_storage_serial};

/// Has this thread keep to the budgets of all devices, until the guard is dropped.
pub(crate) fn enforce() -> Option<Restore<Stack>> {
    let is_enforced = interceptor::find::<Enforcer>().is_some();
    (!is_enforced).then(|| interceptor::install(Rc::new(Enforcer::default())))
}

pub(super) fn new() -> Rc<dyn Interceptor> {
    Rc::new(Enforcer::default())
}

#[derive(Default)]
struct Enforcer {
    /// What is running, the innermost last. Operations within another are not listed.
    activities: Rc<RefCell<Vec<Activity>>>,
}

enum Activity {
    Operation(Running),
    Recomputation(Arc<Keeper>),
}

/// An operation that runs for the first time.
struct Running {
    keeper: Arc<Keeper>,
    /// Tells the operation from those within it.
    op_address: usize,
    /// Any earlier storage is from outside the operation.
    first_storage: u64,
    input_storages: SmallVec<[u64; 4]>,
    /// Keeps the inputs from being freed.
    _input_blocks: Vec<Arc<Buffer>>,
    /// The values that it overwrites, if those can be computed again.
    overwritten: Option<Hold>,
    work: f64,
    /// Whether its inputs alone decide its results, as far as has been seen.
    is_repeatable: bool,
}

impl Running {
    /// A user's operation can read a tensor that is none of its inputs, and that can change unseen.
    fn note_inner(&mut self, op: &dyn Op, inputs: &[&Tensor]) {
        let is_known =
            |serial| serial >= self.first_storage || self.input_storages.contains(&serial);
        self.is_repeatable &=
            op.is_repeatable() && inputs.iter().all(|input| is_known(input.storage_serial()));
    }
}

/// Ends the innermost activity.
struct End(Rc<RefCell<Vec<Activity>>>);

impl Drop for End {
    fn drop(&mut self) {
        let ended = self.0.borrow_mut().pop();
        drop(ended);
    }
}

fn address_of(op: &dyn Op) -> usize {
    std::ptr::from_ref(op).addr()
}

/// Computing a gradient again would take all of backward so far, and an update all of the step. A
/// backward pass that records a graph is a forward pass itself.
fn is_worth_recording() -> bool {
    match context::phase() {
        Phase::Forward => true,
        Phase::Backward => context::is_grad_enabled(),
        _ => false,
    }
}

impl Enforcer {
    fn begin(&self, activity: Activity) -> Guard {
        self.activities.borrow_mut().push(activity);
        Box::new(End(self.activities.clone()))
    }

    fn count_work(&self, work: f64) {
        match self.activities.borrow_mut().last_mut() {
            Some(Activity::Recomputation(keeper)) => {
                keeper.count(|figures| figures.extra_work += work);
            }
            Some(Activity::Operation(running)) => {
                running.work += work;
                running.keeper.count(|figures| figures.work += work);
            }
            // The replay of a checkpoint passes no hook.
            None => {
                if let Some(keeper) = Keeper::with_budget_on(&Device::current()) {
                    keeper.count(|figures| figures.work += work);
                }
            }
        }
    }
}

impl Interceptor for Enforcer {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn notice(&self, event: &Event<'_>) {
        match *event {
            Event::Allocating { device, bytes, .. } => {
                if let Some(keeper) = Keeper::with_budget_on(device) {
                    keeper.make_room(bytes);
                }
            }
            Event::Work(work) => self.count_work(work),
            // What plain Rust makes of the values costs an unknown time, and may not repeat.
            Event::ReadingValues => {
                if let Some(Activity::Operation(running)) = self.activities.borrow_mut().last_mut()
                {
                    running.is_repeatable = false;
                }
            }
            _ => {}
        }
    }

    fn enter(&self, work: &mut dyn Any) -> Option<Guard> {
        let Recomputation(keeper) = work.downcast_ref()?;
        Some(self.begin(Activity::Recomputation(keeper.clone())))
    }

    fn before_forward(&self, op: &dyn Op, inputs: &[&Tensor]) -> Option<Guard> {
        // A view is just another layout of a storage, and needs no values.
        if op.effect() == Effect::View {
            return None;
        }
        if let Some(activity) = self.activities.borrow_mut().last_mut() {
            if let Activity::Operation(running) = activity {
                running.note_inner(op, inputs);
            }
            return None;
        }

        let device = inputs.first().map_or_else(Device::current, |input| input.device().clone());
        let keeper = Keeper::with_budget_on(&device)?;
        let _input_blocks = keeper.start_operation(inputs);
        let is_repeatable = op.is_repeatable() && is_worth_recording();
        let is_in_place = op.effect() == Effect::InPlace;
        let overwritten = (is_in_place && is_repeatable).then(|| keeper.hold(inputs[0])).flatten();
        Some(self.begin(Activity::Operation(Running {
            keeper,
            op_address: address_of(op),
            first_storage: next_storage_serial(),
            input_storages: inputs.iter().map(|input| input.storage_serial()).collect(),
            _input_blocks,
            is_repeatable: is_repeatable && (overwritten.is_some() || !is_in_place),
            overwritten,
            work: 0.0,
        })))
    }

    fn after_operation(&self, operation: &Operation<'_>, outcome: &mut Outcome) {
        let mut activities = self.activities.borrow_mut();
        let Some(Activity::Operation(running)) = activities.last_mut() else { return };
        if running.op_address != address_of(&**operation.op) || !running.is_repeatable {
            return;
        }
        let keeper = running.keeper.clone();
        let overwritten = running.overwritten.take();
        let Running { work, first_storage, .. } = *running;
        drop(activities);
        keeper.record(operation, outcome, first_storage, overwritten, work);
    }

    /// Room was made already, unless there is none or another thread has taken it.
    fn on_refusal(&self, device: &Device, refused: &Refused) -> Response {
        let Some(keeper) = Keeper::with_budget_on(device) else { return Response::GiveUp };
        if keeper.evict_one() { Response::Retry } else { keeper.failure(refused.clone()).raise() }
    }
}
