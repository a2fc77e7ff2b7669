//! Times each report on 100,000 live tensors, beside the time that making those tensors takes.
//!
//! `cargo run --release -p oomph-runtime --example report_time`

use std::time::Instant;

use oomph::prelude::*;
use oomph::report::Report;

const TENSORS: usize = 100_000;

fn main() {
    set_device("sim t4");
    let (weight, started) = (Tensor::ones([1]).requires_grad_(true), Instant::now());
    // Each has a graph and one of many shapes, and the temporaries fill the history.
    let make = |at: usize| (Tensor::zeros([1 + at % 5000]).exp() + &weight).tanh();
    let mut all = Vec::from_iter((0..TENSORS).map(make));
    let making = started.elapsed().as_secs_f64();
    println!("making {TENSORS} tensors: {:.0} ms\n", 1e3 * making);
    println!("{:<14} {:>6} {:>10} {:>6}", "report", "ms", "of making", "lines");
    let time = |name: &str, report: &mut dyn FnMut() -> String| {
        let (started, text) = (Instant::now(), report());
        let took = started.elapsed().as_secs_f64();
        println!(
            "{name:<14} {:>6.0} {:>10.2} {:>6}",
            1e3 * took,
            took / making,
            text.lines().count()
        );
    };
    time("who", &mut || who!(all, weight).render().text);
    time("peak", &mut || peak().render().text);
    time("timeline", &mut || timeline().render().text);
    time("segments", &mut || segments().render().text);
    time("why", &mut || {
        catch(|| Tensor::zeros([7 << 29])).expect_err("that does not fit");
        why().render().text
    });
    time("leak_check", &mut || leak_check_with(3, &mut all, |all| all.push(make(0))).render().text);
}
