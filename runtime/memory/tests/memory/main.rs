//! The allocator, from outside.

mod properties;
mod rules;

use oomph_memory::{Allocator, Capped, SimulatedDriver};

/// An allocator with these options, on a simulated card that has no context.
fn allocator(capacity: u64, options: &str) -> Allocator<Capped> {
    let driver = Capped::new(Box::new(SimulatedDriver::default()), capacity, 0);
    Allocator::new(driver, options.parse().unwrap())
}
