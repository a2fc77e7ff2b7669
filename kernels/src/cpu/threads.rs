//! The threads that share a kernel's work. How it is cut never changes a result.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// Fewer elements than this are not worth waking a thread for.
const LEAST_SHARE: usize = 1 << 15;

/// The thread that launches a kernel works too, so this has one fewer than [`count`].
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let asked = ["OOMPH_NUM_THREADS", "OMP_NUM_THREADS"].into_iter();
    let asked = asked
        .filter_map(|name| std::env::var(name).ok()?.trim().parse().ok())
        .find(|&count| count > 0);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let helpers = asked.map_or(cores, |asked: usize| asked.min(4 * cores)) - 1;
    let builder =
        ThreadPoolBuilder::new().num_threads(helpers).thread_name(|at| format!("oomph-cpu-{at}"));
    let pool = (helpers > 0).then(|| builder.build().ok())??;
    // All of it happens now, so that no later step of a leak check sees the heap grow.
    pool.broadcast(|_| {
        let mut clock = 0;
        // SAFETY: it stores one clock id, and the thread is alive.
        if unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0 {
            CLOCKS.lock().unwrap_or_else(PoisonError::into_inner).push(clock);
        }
        super::product::prepare_thread();
    });
    Some(pool)
});

static CLOCKS: Mutex<Vec<libc::clockid_t>> = Mutex::new(Vec::new());

/// The clocks that count how long each helping thread has computed.
pub(crate) fn helper_clocks() -> Vec<libc::clockid_t> {
    CLOCKS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// How many threads there are for work on so many elements.
pub(super) fn count(elements: usize) -> usize {
    match elements / LEAST_SHARE {
        0 | 1 => 1,
        most => HELPERS.as_ref().map_or(1, |pool| pool.current_num_threads() + 1).min(most),
    }
}

/// Calls `work` with each number below `tasks`, which together touch so many elements. No task may
/// write an element that another one touches.
pub(super) fn share(tasks: usize, elements: usize, work: &(dyn Fn(usize) + Sync)) {
    let helpers = count(elements).min(tasks).saturating_sub(1);
    let Some(pool) = (helpers > 0).then(|| HELPERS.as_ref()).flatten() else {
        return (0..tasks).for_each(work);
    };
    let next = AtomicUsize::new(0);
    let take_tasks = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|&number| number < tasks).for_each(work);
    };
    pool.in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| take_tasks()));
        take_tasks();
    });
}

/// Like [`share`], with ranges of `0..items`, each of which touches so many elements.
pub(super) fn share_ranges(
    items: usize,
    elements_each: usize,
    work: &(dyn Fn(Range<usize>) + Sync),
) {
    let elements = items.saturating_mul(elements_each);
    // Several for each thread, since one of them may be slower or start late.
    let tasks = match count(elements) {
        1 => 1,
        threads => 4 * threads,
    };
    let size = items.div_ceil(tasks).max(1);
    share(items.div_ceil(size), elements, &|task| work(task * size..items.min((task + 1) * size)));
}
