//! Runs a program many times: under each remedy, with other batches, or on other cards.
//!
//! A `trial` is one such run. The `adviser` chooses them for `--advise`, with `sizes` for the
//! largest batch and `combine` for several remedies at once. `cards` chooses them for `--card all`.
//! The caller owns the processes, and decides how many run side by side.

mod adviser;
mod cards;
mod combine;
mod sizes;
mod trial;

pub use adviser::advise;
pub use cards::compare_cards;
pub use sizes::filling_argument;
pub use trial::{Finished, Runner, has_batch_argument, surveyed};

/// Calls a function on each item, all at once, and keeps their order.
fn side_by_side<Item: Sync, Output: Send>(
    items: &[Item],
    work: impl Fn(&Item) -> Output + Sync,
) -> Vec<Output> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(joined).collect()
    })
}

fn joined<Output>(thread: std::thread::ScopedJoinHandle<'_, Output>) -> Output {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
