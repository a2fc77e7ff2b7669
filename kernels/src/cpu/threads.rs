//! The threads that share a kernel's work. How the work is cut never changes a result.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::scratch;

/// Fewer elements than this are not worth waking a thread for.
const LEAST_SHARE: usize = 1 << 15;
/// A thread gets several tasks, since one of the threads may be slower or start late.
const TASKS_PER_THREAD: usize = 4;
/// A request for more threads than this is taken for a mistake.
const MOST_THREADS_PER_CORE: usize = 4;

/// The thread that launches a kernel works too, so this pool has one thread fewer than [`count`].
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(start_helpers);

static CLOCKS: Mutex<Vec<libc::clockid_t>> = Mutex::new(Vec::new());

fn start_helpers() -> Option<ThreadPool> {
    let helpers = wanted_threads() - 1;
    if helpers == 0 {
        return None;
    }
    let pool = ThreadPoolBuilder::new()
        .num_threads(helpers)
        .thread_name(|number| format!("oomph-cpu-{number}"))
        .build()
        .ok()?;
    // Each helper allocates now, so that no later step of a leak check sees the heap grow.
    pool.broadcast(|_| {
        register_clock();
        scratch::prepare_thread();
    });
    Some(pool)
}

/// As many threads as the environment asks for, and else one for each core.
fn wanted_threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for variable in ["OOMPH_NUM_THREADS", "OMP_NUM_THREADS"] {
        if let Ok(text) = std::env::var(variable)
            && let Ok(asked) = text.trim().parse::<usize>()
            && asked > 0
        {
            return asked.min(MOST_THREADS_PER_CORE * cores);
        }
    }
    cores
}

fn register_clock() {
    let mut clock = 0;
    // SAFETY: the call stores one clock id, and the thread is alive.
    if unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0 {
        CLOCKS.lock().unwrap_or_else(PoisonError::into_inner).push(clock);
    }
}

/// The clocks that count how long each helping thread has computed.
pub(crate) fn helper_clocks() -> Vec<libc::clockid_t> {
    CLOCKS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// How many threads there are for work on so many elements. Small work never starts the pool.
pub(super) fn count(elements: usize) -> usize {
    let worthwhile = elements / LEAST_SHARE;
    if worthwhile <= 1 {
        return 1;
    }
    let helpers = HELPERS.as_ref().map_or(0, ThreadPool::current_num_threads);
    worthwhile.min(helpers + 1)
}

/// Calls `work` with each number below `tasks`, which together touch so many `elements`. No task
/// may write an element that another one touches.
pub(super) fn share(tasks: usize, elements: usize, work: &(dyn Fn(usize) + Sync)) {
    let helpers = count(elements).min(tasks).saturating_sub(1);
    let pool = if helpers > 0 { HELPERS.as_ref() } else { None };
    let Some(pool) = pool else {
        (0..tasks).for_each(work);
        return;
    };

    let next_task = AtomicUsize::new(0);
    let take_tasks = || {
        loop {
            let task = next_task.fetch_add(1, Ordering::Relaxed);
            if task >= tasks {
                return;
            }
            work(task);
        }
    };
    pool.in_place_scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(|_| take_tasks());
        }
        take_tasks();
    });
}

/// Like [`share`], with ranges of `0..items`. Each item touches `elements_each` elements.
pub(super) fn share_ranges(
    items: usize,
    elements_each: usize,
    work: &(dyn Fn(Range<usize>) + Sync),
) {
    let elements = items.saturating_mul(elements_each);
    let tasks = match count(elements) {
        1 => 1,
        threads => TASKS_PER_THREAD * threads,
    };
    let size = items.div_ceil(tasks).max(1);
    share(items.div_ceil(size), elements, &|task| work(task * size..items.min((task + 1) * size)));
}
