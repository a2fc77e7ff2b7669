//! The one way to change or to watch a run from outside.
//!
//! The core knows its clients only as [`Interceptor`]s, which sit on a stack in the thread's
//! context. The trait comes first here, then the stack, and then the functions through which the
//! core calls the hooks.

use std::any::Any;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use oomph_memory::{Origin, Refused};
use smallvec::SmallVec;

use crate::context::{self, Restore};
use crate::device::Device;
use crate::dispatch::{Op, Outcome, Precision};
use crate::error::Error;
use crate::graph::Saved;
use crate::tensor::{Tensor, lock};

/// Changes or watches what runs on this thread, from [`install`] until its guard is dropped.
///
/// The hooks of the interceptors in force are called from the outermost to the innermost. An
/// interceptor hides any outer one of its own type. No hook is called under a device's lock or
/// while the context is borrowed, so a hook may run operations, drop tensors and raise errors.
pub(crate) trait Interceptor: Any {
    /// The work that this interceptor applies to. Asked whenever the stack changes.
    fn reach(&self) -> Reach;

    /// Called for each [`Event`].
    #[track_caller]
    fn notice(&self, _event: &Event<'_>) {}

    /// Called when a layer above the core starts some work, such as the call of a module. That
    /// layer describes the work with a type of its own, and goes by any change to the description.
    /// A guard that is returned lives until the work ends.
    fn enter(&self, _work: &mut dyn Any) -> Option<Guard> {
        None
    }

    /// Called before anything else is done for an operation. A guard that is returned lives until
    /// the operation has been recorded.
    fn before_operation(&self, _op: &dyn Op, _inputs: &[&Tensor]) -> Option<Guard> {
        None
    }

    /// Asked by operations that choose the type of their result. If any interceptor says yes, they
    /// also offer their inputs to [`Self::cast_input`].
    fn mixes_precision(&self) -> bool {
        false
    }

    /// Called for each input of an operation that prefers a precision. The first tensor that is
    /// returned takes the input's place.
    fn cast_input(&self, _input: &Tensor, _precision: Precision) -> Option<Tensor> {
        None
    }

    /// Called when an operation is about to run, with its inputs after any cast. A guard that is
    /// returned lives until the operation has been recorded.
    fn before_forward(&self, _op: &dyn Op, _inputs: &[&Tensor]) -> Option<Guard> {
        None
    }

    /// Called when an operation has run, before it joins the graph. The graph keeps whatever is
    /// then in `outcome.saved`.
    fn after_operation(&self, _operation: &Operation<'_>, _outcome: &mut Outcome) {}

    /// Called for each tensor that is about to be kept for backward, after all calls of
    /// [`Self::after_operation`]. The hook may put a stand-in in the tensor's place.
    fn store(&self, _saved: &mut Saved) {}

    /// Called when the value of a simulated tensor is read. The first number that is returned is
    /// read in place of NaN.
    fn simulated_value(&self) -> Option<f64> {
        None
    }

    /// Called when a device has refused a request, before any evidence is gathered. The first
    /// [`Response::Retry`] has the request made again, so it must follow some progress.
    fn on_refusal(&self, _device: &Device, _refused: &Refused) -> Response {
        Response::GiveUp
    }
}

/// The work that an interceptor applies to. One that is installed within narrower work, such as
/// backward, applies to that work in any case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// The operations that the user's code calls.
    Forward,
    /// Those, and the operations of backward.
    ForwardAndBackward,
    /// Also all work under [`context::plain`]: the inside of an operation, replays and updates.
    Everything,
}

/// Something that the core tells interceptors, and that needs no answer.
pub(crate) enum Event<'a> {
    /// A device is about to be asked for a block.
    Allocating {
        device: &'a Device,
        bytes: usize,
        #[cfg_attr(not(test), expect(dead_code, reason = "only tests ask who makes a request"))]
        origin: &'a Origin,
    },
    /// A tensor or a view was made, or a change in place gave it a new history.
    TensorMade(&'a Tensor),
    /// A method that is no operation, such as `set_grad`, is about to use a tensor.
    Using { method: &'a str, tensor: &'a Tensor },
    /// The values of a tensor are about to be handed to the user's code.
    ReadingValues,
    /// A kernel is about to do so much arithmetic, as [`oomph_kernels::Kernel::work`] counts it.
    Work(f64),
    /// The graph got the node of this number. Later nodes have higher numbers.
    NodeRecorded(u64),
    /// Backward has gone through the node of this number.
    NodeDifferentiated(u64),
    /// A call of `backward` is about to start.
    BackwardStarting,
    /// [`catch`](crate::catch) is about to hand this error to the user's code.
    Caught(&'a Error),
}

/// An operation that has run, with all that is needed to run it again.
pub(crate) struct Operation<'a> {
    pub(crate) op: &'a Arc<dyn Op>,
    /// The inputs, after any cast.
    pub(crate) inputs: &'a [&'a Tensor],
    /// Which inputs need a gradient. It is empty when nothing is recorded.
    pub(crate) needs_grad: &'a [bool],
    /// The state of the random numbers before it ran.
    pub(crate) random_state: u64,
}

/// An interceptor's answer to a refused request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Response {
    /// The interceptor has freed something.
    Retry,
    /// The request fails, unless another interceptor frees something.
    GiveUp,
}

/// Any value whose drop ends what a hook has started.
pub(crate) type Guard = Box<dyn Any>;

/// The guards of one round of hooks. They nest, so the last one is dropped first.
#[derive(Default)]
#[must_use]
pub(crate) struct Guards(SmallVec<[Guard; 1]>);

impl Guards {
    /// Puts an interceptor in force until these guards are dropped.
    pub(crate) fn install<I: Interceptor>(&mut self, interceptor: Rc<I>) {
        self.keep(install(interceptor));
    }

    /// Drops a value along with these guards.
    pub(crate) fn keep(&mut self, guard: impl Any) {
        self.0.push(Box::new(guard));
    }
}

impl Drop for Guards {
    fn drop(&mut self) {
        while let Some(guard) = self.0.pop() {
            drop(guard);
        }
    }
}

/// Interceptors from the outermost to the innermost. A list never changes, so a clone is cheap and
/// stays valid while hooks install others. The empty list allocates nothing.
#[derive(Clone, Default)]
pub(crate) struct List(Option<Rc<[Rc<dyn Interceptor>]>>);

impl FromIterator<Rc<dyn Interceptor>> for List {
    fn from_iter<I: IntoIterator<Item = Rc<dyn Interceptor>>>(interceptors: I) -> Self {
        let mut interceptors = interceptors.into_iter().peekable();
        if interceptors.peek().is_none() { Self(None) } else { Self(Some(interceptors.collect())) }
    }
}

/// The interceptors of a thread.
#[derive(Clone, Default)]
pub(crate) struct Stack {
    in_force: List,
    /// The part of them that reaches everything. Every operation needs it, so it is kept ready.
    pervasive: List,
}

impl Stack {
    fn new(in_force: List) -> Self {
        Self { pervasive: in_force.reaching(Reach::Everything), in_force }
    }

    /// Only the interceptors that reach at least so far.
    pub(crate) fn reaching(&self, reach: Reach) -> Self {
        let in_force = match reach {
            Reach::Everything => self.pervasive.clone(),
            _ => self.in_force.reaching(reach),
        };
        Self { in_force, pervasive: self.pervasive.clone() }
    }
}

/// Puts an interceptor in force until the guard is dropped.
pub(crate) fn install<I: Interceptor>(interceptor: Rc<I>) -> Restore<Stack> {
    let outer = in_force();
    let still_visible = outer.iter().filter(|other| !(&***other as &dyn Any).is::<I>());
    let list = still_visible.cloned().chain([interceptor as Rc<dyn Interceptor>]).collect();
    context::set(|context| &mut context.modes.interceptors, Stack::new(list))
}

/// Makes the interceptor that a thread starts with.
type Maker = fn() -> Rc<dyn Interceptor>;

/// A maker is listed once for each guard that asks for it.
static FOR_NEW_THREADS: Mutex<Vec<Maker>> = Mutex::new(Vec::new());

/// See [`install_on_new_threads`].
#[must_use]
pub(crate) struct ForNewThreads(Maker);

/// Gives an interceptor to each thread that first uses the runtime before the guard is dropped. The
/// thread keeps it for life.
pub(crate) fn install_on_new_threads(make: Maker) -> ForNewThreads {
    lock(&FOR_NEW_THREADS).push(make);
    ForNewThreads(make)
}

impl Drop for ForNewThreads {
    fn drop(&mut self) {
        let mut makers = lock(&FOR_NEW_THREADS);
        if let Some(own) = makers.iter().position(|&make| std::ptr::fn_addr_eq(make, self.0)) {
            makers.remove(own);
        }
    }
}

/// What is in force on a thread that has not used the runtime yet.
pub(crate) fn of_new_thread() -> Stack {
    let mut interceptors: Vec<_> = lock(&FOR_NEW_THREADS).iter().map(|make| make()).collect();
    interceptors.sort_by_key(|interceptor| (&**interceptor as &dyn Any).type_id());
    interceptors.dedup_by_key(|interceptor| (&**interceptor as &dyn Any).type_id());
    Stack::new(interceptors.into_iter().collect())
}

/// Hides the interceptors that do not reach so far, until the guard is dropped.
pub(crate) fn keep_reaching(reach: Reach) -> Restore<Stack> {
    let stack = context::read(|context| context.modes.interceptors.clone());
    context::set(|context| &mut context.modes.interceptors, stack.reaching(reach))
}

/// The interceptor of this type that is in force, if any.
pub(crate) fn find<I: Interceptor>() -> Option<Rc<I>> {
    in_force().iter().find_map(|interceptor| (interceptor.clone() as Rc<dyn Any>).downcast().ok())
}

/// The interceptors in force. A thread that is ending has none.
pub(crate) fn in_force() -> List {
    context::try_read(|context| context.modes.interceptors.in_force.clone()).unwrap_or_default()
}

/// Tells the interceptors in force of an event.
#[track_caller]
pub(crate) fn notify(event: Event<'_>) {
    for interceptor in in_force().iter() {
        interceptor.notice(&event);
    }
}

/// Shows some work to the interceptors in force. See [`Interceptor::enter`].
pub(crate) fn enter(work: &mut dyn Any) -> Guards {
    in_force().collect_guards(|interceptor| interceptor.enter(work))
}

impl List {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Rc<dyn Interceptor>> {
        self.0.as_deref().unwrap_or_default().iter()
    }

    pub(crate) fn mixes_precision(&self) -> bool {
        self.iter().any(|interceptor| interceptor.mixes_precision())
    }

    /// Calls a hook of each interceptor, and keeps the guards that it returns.
    pub(crate) fn collect_guards(
        &self,
        mut hook: impl FnMut(&dyn Interceptor) -> Option<Guard>,
    ) -> Guards {
        let mut guards = Guards::default();
        for interceptor in self.iter() {
            if let Some(guard) = hook(&**interceptor) {
                guards.0.push(guard);
            }
        }
        guards
    }

    /// Offers a tensor that is about to be kept for backward to each interceptor.
    pub(crate) fn store(&self, saved: &mut Saved) {
        for interceptor in self.iter() {
            interceptor.store(saved);
        }
    }

    fn reaching(&self, reach: Reach) -> Self {
        self.iter().filter(|interceptor| interceptor.reach() >= reach).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::error::{ErrorKind, catch};
    use crate::graph::StandIn;
    use crate::tracer::{SharedPointer, Tracer};

    /// Lists the operations that it sees.
    struct Log {
        reach: Reach,
        names: RefCell<Vec<&'static str>>,
    }

    impl Log {
        fn new(reach: Reach) -> Rc<Self> {
            Rc::new(Self { reach, names: RefCell::default() })
        }
    }

    impl Interceptor for Log {
        fn reach(&self) -> Reach {
            self.reach
        }

        fn before_operation(&self, op: &dyn Op, _: &[&Tensor]) -> Option<Guard> {
            self.names.borrow_mut().push(op.name());
            None
        }
    }

    fn on_a_small_card(test: impl FnOnce()) {
        Device::new("sim 64MiB context=0").unwrap().scope(test);
    }

    fn mebibytes(count: usize) -> Tensor {
        Tensor::zeros([count << 18])
    }

    #[test]
    fn an_interceptor_sees_as_far_as_it_reaches() {
        let cases = [
            (Reach::Forward, false, false),
            (Reach::ForwardAndBackward, true, false),
            (Reach::Everything, true, true),
        ];
        for (reach, sees_backward, sees_plain_work) in cases {
            on_a_small_card(|| {
                let input = Tensor::ones([]).requires_grad_(true);
                let log = Log::new(reach);
                let _installed = install(log.clone());

                let output = input.sin();
                assert_eq!(log.names.take(), ["sin"]);
                output.backward();
                assert_eq!(!log.names.take().is_empty(), sees_backward, "{reach:?}");
                let _plain = context::plain();
                input.sin();
                assert_eq!(!log.names.take().is_empty(), sees_plain_work, "{reach:?}");
            });
        }
    }

    #[test]
    fn an_interceptor_hides_an_outer_one_of_its_type_until_it_ends() {
        on_a_small_card(|| {
            let input = Tensor::ones([]);
            let outer = Log::new(Reach::Forward);
            let inner = Log::new(Reach::Forward);
            let _outer = install(outer.clone());
            {
                let _inner = install(inner.clone());
                input.sin();
            }
            input.exp();
            assert_eq!(inner.names.take(), ["sin"]);
            assert_eq!(outer.names.take(), ["exp"]);
        });
    }

    /// Stands in for a saved tensor, and holds it until it is evicted.
    struct Evictable {
        values: std::sync::Mutex<Option<Tensor>>,
        shape: Vec<usize>,
    }

    impl StandIn for Evictable {
        fn restore(&self) -> Tensor {
            let kept = self.values.lock().unwrap().clone();
            kept.unwrap_or_else(|| Tensor::zeros(&self.shape))
        }

        fn show(&self, _: SharedPointer, _: &mut Tracer) {}
    }

    /// Evicts one saved tensor at each refusal, the oldest first.
    #[derive(Default)]
    struct Evictor {
        resident: RefCell<Vec<Arc<Evictable>>>,
        evictions: Cell<usize>,
    }

    impl Interceptor for Evictor {
        fn reach(&self) -> Reach {
            Reach::Everything
        }

        fn store(&self, saved: &mut Saved) {
            let Some(values) = saved.in_place().cloned() else { return };
            let shape = values.shape().to_vec();
            let stand_in = Arc::new(Evictable { values: Some(values).into(), shape });
            self.resident.borrow_mut().push(stand_in.clone());
            saved.replace_with_copy(stand_in);
        }

        fn on_refusal(&self, _: &Device, _: &Refused) -> Response {
            if self.resident.borrow().is_empty() {
                return Response::GiveUp;
            }
            // Freeing a block takes the device's lock, which therefore must not be held here.
            self.resident.borrow_mut().remove(0).values.lock().unwrap().take();
            self.evictions.set(self.evictions.get() + 1);
            Response::Retry
        }
    }

    #[test]
    fn a_refused_request_is_made_again_once_an_interceptor_has_freed_something() {
        let chain = || (0..12).fold(mebibytes(12).requires_grad_(true), |x, _| x.tanh());
        on_a_small_card(|| {
            let evictor = Rc::new(Evictor::default());
            let installed = install(evictor.clone());
            let output = chain();
            assert_eq!(evictor.evictions.get(), 8);
            let was_explained = || crate::device::last_failure::with(|last| last.is_some());
            assert!(!was_explained());

            let hopeless = catch(|| mebibytes(60)).unwrap_err();
            assert!(hopeless.out_of_memory().is_some() && was_explained());
            assert_eq!(evictor.evictions.get(), 12);

            drop((output, installed));
            assert_eq!(catch(chain).unwrap_err().kind(), ErrorKind::OutOfMemory);
        });
    }
}
