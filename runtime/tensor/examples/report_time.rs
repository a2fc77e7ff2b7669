//! Times each report on 100,000 live tensors, beside the time that making those tensors takes.
//!
//! `cargo run --release -p oomph-runtime --example report_time`

use std::time::{Duration, Instant};

use oomph::prelude::*;
use oomph::report::Report;

const TENSORS: usize = 100_000;
const SHAPES: usize = 5000;
/// 14 GiB of `f32`, which fits on an empty T4 but not beside the other tensors.
const TOO_MANY_ELEMENTS: usize = 7 << 29;

/// Makes a report, renders it, and prints a row of the table.
fn time<R: Report>(name: &str, making: Duration, report: impl FnOnce() -> R) {
    let start = Instant::now();
    let text = report().render().text;
    let took = start.elapsed();

    let share = took.div_duration_f64(making);
    println!("{name:<14} {:>6} {share:>10.2} {:>6}", took.as_millis(), text.lines().count());
}

fn main() {
    set_device("sim t4");
    let weight = Tensor::ones([1]).requires_grad_(true);
    // Each tensor has a graph and one of many shapes, and the temporaries fill the history.
    let make = |index: usize| (Tensor::zeros([1 + index % SHAPES]).exp() + &weight).tanh();

    let start = Instant::now();
    let mut all: Vec<Tensor> = (0..TENSORS).map(make).collect();
    let making = start.elapsed();
    println!("making {TENSORS} tensors: {} ms\n", making.as_millis());

    println!("{:<14} {:>6} {:>10} {:>6}", "report", "ms", "of making", "lines");
    time("who", making, || who!(all, weight));
    time("peak", making, peak);
    time("timeline", making, timeline);
    time("segments", making, segments);
    time("why", making, || {
        catch(|| Tensor::zeros([TOO_MANY_ELEMENTS])).expect_err("that does not fit");
        why()
    });
    time("leak_check", making, || leak_check_with(3, &mut all, |all| all.push(make(0))));
}
