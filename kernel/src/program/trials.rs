//! Runs many simulations of a program side by side, and shows only how many are done.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use oomph_memory::units::counted;
use oomph_python::Simulation;
use oomph_python::advice::{Finished, Runner};

use super::client::{Interrupted, Run};
use super::console::Console;
use super::streams::Streams;
use crate::engine::Stream;

/// A trial can take more than a gigabyte of RAM, and its loaders have workers of their own.
const MOST_AT_ONCE: usize = 4;
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// So much of a trial's error stream is kept, to say why it left no record.
const KEPT_BYTES: usize = 4096;

/// Calls `work` with a runner that its threads can share, while `console` shows the progress.
pub fn with_trials<Output: Send>(
    console: &mut dyn Console,
    work: impl FnOnce(Runner<'_>) -> Result<Output> + Send,
) -> Result<Output> {
    let is_interrupted = AtomicBool::new(false);
    let done = AtomicUsize::new(0);
    // A trial takes one of these tickets for as long as it runs.
    let (give_back, tickets) = mpsc::channel();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (0..cores.min(MOST_AT_ONCE)).for_each(|_| _ = give_back.send(()));
    let tickets = Mutex::new(tickets);

    let runner = |simulation: &Simulation| {
        _ = tickets.lock().expect("nothing panics with this lock").recv();
        let finished = run_quietly(simulation, &is_interrupted);
        done.fetch_add(1, Ordering::Relaxed);
        _ = give_back.send(());
        finished
    };
    let output = std::thread::scope(|scope| {
        let worker = scope.spawn(|| work(&runner));
        while !worker.is_finished() {
            std::thread::sleep(REFRESH_INTERVAL);
            is_interrupted.store(console.is_interrupted(), Ordering::Relaxed);
            let count = counted(done.load(Ordering::Relaxed) as u64, "trial");
            console.show_progress(&format!("oomph: {count} done"));
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    console.finish();
    ensure!(!console.is_interrupted(), Interrupted);
    output
}

fn run_quietly(simulation: &Simulation, is_interrupted: &AtomicBool) -> Result<Finished> {
    let mut console = QuietConsole { is_interrupted, errors: Vec::new() };
    ensure!(!console.is_interrupted(), Interrupted);
    let run = Run::to_end(simulation, &mut console)?;
    Finished::read(simulation, &run.scratch, run.status).map_err(|error| {
        let errors = String::from_utf8_lossy(&console.errors);
        // The first line is our own caution.
        match errors.trim_end().lines().skip(1).last() {
            Some(last_line) => anyhow!("{error:#}. Its last words were: {last_line}"),
            None => error,
        }
    })
}

struct QuietConsole<'a> {
    is_interrupted: &'a AtomicBool,
    errors: Vec<u8>,
}

impl Console for QuietConsole<'_> {
    fn streams(&self) -> io::Result<Streams> {
        Streams::piped()
    }

    fn has_input(&self) -> bool {
        false
    }

    fn show(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Stderr {
            self.errors.extend(bytes);
            self.errors.drain(..self.errors.len().saturating_sub(KEPT_BYTES));
        }
    }

    fn show_progress(&mut self, _line: &str) {}

    fn finish(&mut self) {}

    fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }
}
