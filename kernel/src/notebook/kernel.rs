//! An engine on a thread of its own, so that a cell which never returns cannot hold up a run.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use crate::engine::{self, Engine, Failure, Frontend, Interrupter, Output};
use crate::jupyter::output_content;
use crate::terminal::BuildProgress;

/// The kind of the failure that a cell gets when its time is up.
pub const TIMEOUT: &str = "Timeout";
/// How often a wait looks at the clock.
const TICK: Duration = Duration::from_millis(50);
/// How long an interrupted cell has before a second interrupt kills it.
const GRACE: Duration = Duration::from_secs(1);
/// How long after the first interrupt the engine is left behind.
const PATIENCE: Duration = Duration::from_secs(10);

/// One notebook's engine.
pub struct Kernel {
    cells: Sender<(u32, String)>,
    events: Receiver<Event>,
    /// `None` once it has been left behind.
    thread: Option<JoinHandle<()>>,
    interrupter: Interrupter,
    /// How many of the interrupts came from the time limit.
    own_interrupts: u32,
    /// Whether the user has pressed Ctrl-C.
    pub was_interrupted: bool,
    /// Whether a cell has said `:quit`.
    pub wants_to_quit: bool,
}

/// What came of a cell.
pub struct Execution {
    /// Each with the kind and the content of its message.
    pub outputs: Vec<(&'static str, Value)>,
    pub failure: Option<Failure>,
}

enum Event {
    Shown(Output),
    Ended { failure: Option<Failure>, wants_to_quit: bool },
}

impl Frontend for Sender<Event> {
    fn show(&mut self, output: Output) {
        _ = self.send(Event::Shown(output));
    }
}

impl Kernel {
    /// Starts an engine, and waits until it is ready, which the first time takes a long build.
    pub fn start(device: Option<String>) -> Result<Self> {
        let interrupter = Interrupter::on_signal()?;
        let ((cells, queue), (mut sender, events)) =
            (mpsc::channel::<(u32, String)>(), mpsc::channel());
        let engines_interrupter = interrupter.clone();
        let thread = engine::thread().spawn(move || {
            let mut engine = Engine::start(device, engines_interrupter);
            for (count, source) in queue {
                let failure = engine.execute(count, &source, &mut sender).err();
                _ = sender.send(Event::Ended { failure, wants_to_quit: engine.wants_to_quit() });
            }
        })?;
        let mut kernel = Self {
            cells,
            events,
            thread: Some(thread),
            interrupter,
            own_interrupts: 0,
            was_interrupted: false,
            wants_to_quit: false,
        };
        // This changes nothing. If it fails, so does the first cell that needs the compiler.
        kernel.execute(0, ":version", None);
        Ok(kernel)
    }

    /// Runs a cell, and stops it once it has taken longer than `limit`.
    pub fn execute(&mut self, count: u32, source: &str, limit: Option<Duration>) -> Execution {
        // A new cell would forget a Ctrl-C that came after the last one.
        if self.notice_ctrl_c() {
            return Execution { outputs: Vec::new(), failure: Some(Failure::interrupted()) };
        }
        _ = self.cells.send((count, source.to_owned()));
        let (started, mut stopping_since) = (Instant::now(), None);
        let (mut outputs, mut building) = (Vec::new(), None);
        let failure = loop {
            match self.events.recv_timeout(TICK) {
                Ok(Event::Shown(Output::Building(package))) => {
                    BuildProgress::update(&mut building, package)
                }
                Ok(Event::Shown(Output::Gauge(_))) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Event::Shown(output)) => outputs.push(output_content(output, count)),
                Ok(Event::Ended { failure, wants_to_quit }) => {
                    self.wants_to_quit = wants_to_quit;
                    break failure;
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break Some(Failure::new("Toolchain", "The engine has stopped."));
                }
            }
            if self.notice_ctrl_c() || limit.is_some_and(|limit| started.elapsed() > limit) {
                let waited = stopping_since.get_or_insert_with(Instant::now).elapsed();
                if waited > PATIENCE {
                    self.thread = None;
                    break None;
                }
                if self.interrupter.count() < if waited < GRACE { 1 } else { 2 } {
                    self.own_interrupts += 1;
                    self.interrupter.interrupt();
                }
            }
        };
        let failure = match limit.filter(|_| stopping_since.is_some()) {
            _ if self.notice_ctrl_c() => Some(Failure::interrupted()),
            Some(limit) => Some(timeout(limit)),
            None => failure,
        };
        Execution { outputs, failure }
    }

    fn notice_ctrl_c(&mut self) -> bool {
        self.was_interrupted |= self.interrupter.count() > self.own_interrupts;
        self.was_interrupted
    }

    /// Waits until the engine has cleaned up, unless it was left behind.
    pub fn stop(self) {
        drop(self.cells);
        _ = self.thread.map(JoinHandle::join);
    }
}

fn timeout(limit: Duration) -> Failure {
    let seconds = limit.as_secs();
    Failure::new(
        TIMEOUT,
        format!("The cell took longer than {seconds} s. `--timeout SECONDS` changes the limit."),
    )
}
