//! Where a real run takes place: in a shell, as under plain `python`, or in a cell.

use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cli::outcome::{Answer, Exit};
use crate::engine::{Cell, Stream};
use crate::processes;
use crate::processes::signals::{self, Relay};
use crate::program::{CellConsole, Console, Interrupted};
use crate::terminal;

const TICK: Duration = Duration::from_millis(20);
/// An interrupted program may take so long to save its work. Then it is killed.
const GRACE: Duration = Duration::from_secs(10);
/// A daemon of the program's can keep its streams open, so the last output gets only so long.
const WAIT_FOR_OUTPUT: Duration = Duration::from_millis(500);
const BACKLOG: usize = 16;
const PIECE_BYTES: usize = 64 << 10;

/// Connects a real run to its user.
pub trait Surroundings {
    /// Called once, before the program starts.
    fn connect(&mut self, command: &mut Command) -> Result<()>;

    /// Called again and again while it runs. It waits a moment, and passes on what comes.
    fn pause(&mut self, program: u32);

    /// Shows words of our own beside the program's.
    fn tell(&mut self, text: &str);

    /// Called when the program has ended.
    fn finish(&mut self) {}

    /// Called last, with the answer if there is one to give. `has_passed` is the verdict of `--deny`.
    fn conclude(
        &mut self,
        answer: Result<Option<Answer>>,
        status: ExitStatus,
        has_passed: bool,
    ) -> Result<Answer>;
}

/// The program has this process's own streams, terminal and group.
pub struct InShell(Relay);

impl InShell {
    pub fn new() -> Self {
        Self(Relay::begin())
    }
}

impl Surroundings for InShell {
    fn connect(&mut self, command: &mut Command) -> Result<()> {
        self.0.hand_down(command);
        Ok(())
    }

    fn pause(&mut self, program: u32) {
        self.0.pass_on_to(program, TICK);
    }

    fn tell(&mut self, text: &str) {
        terminal::print_error(text);
    }

    fn conclude(
        &mut self,
        answer: Result<Option<Answer>>,
        status: ExitStatus,
        has_passed: bool,
    ) -> Result<Answer> {
        match answer {
            // The program may have left its last line unfinished.
            Ok(Some(Answer { report, wants_json, .. })) => {
                terminal::print(&format!(
                    "\n{}\n",
                    if wants_json { report.json } else { report.text }
                ));
            }
            Ok(None) => {}
            Err(error) => terminal::print_error(&format!("oomph: there is no report: {error:#}\n")),
        }
        if status.success() && !has_passed {
            std::process::exit(Exit::Failure as i32);
        }
        signals::end_like(status)
    }
}

/// The program prints into a cell, whose interrupt is its Ctrl-C.
pub struct InCell<'a> {
    console: CellConsole<'a>,
    pieces: Option<Receiver<(Stream, Vec<u8>)>>,
    interrupted_at: Option<Instant>,
}

impl<'a> InCell<'a> {
    pub fn new(cell: Cell<'a>) -> Self {
        Self { console: CellConsole::new(cell), pieces: None, interrupted_at: None }
    }

    /// Shows the next piece of output. Returns whether more can come.
    fn show_output(&mut self) -> bool {
        match self.pieces.as_ref().map(|pieces| pieces.recv_timeout(TICK)) {
            Some(Ok((stream, bytes))) => self.console.show(stream, &bytes),
            Some(Err(RecvTimeoutError::Timeout)) => {}
            _ => return false,
        }
        true
    }
}

impl Surroundings for InCell<'_> {
    fn connect(&mut self, command: &mut Command) -> Result<()> {
        let streams = self.console.streams()?;
        command.stdin(Stdio::null()).stdout(streams.stdout).stderr(streams.stderr);
        command.process_group(0).env("PYTHONUNBUFFERED", "1");
        let (sender, pieces) = mpsc::sync_channel(BACKLOG);
        for (stream, mut source) in streams.sources {
            let sender = sender.clone();
            std::thread::spawn(move || {
                let mut buffer = vec![0; PIECE_BYTES];
                while let Ok(length @ 1..) = source.read(&mut buffer) {
                    _ = sender.send((stream, buffer[..length].to_vec()));
                }
            });
        }
        self.pieces = Some(pieces);
        Ok(())
    }

    fn pause(&mut self, program: u32) {
        if !self.show_output() {
            std::thread::sleep(TICK);
        }
        match self.interrupted_at {
            Some(time) if time.elapsed() > GRACE => processes::kill_group(program),
            None if self.console.is_interrupted() => {
                self.interrupted_at = Some(Instant::now());
                signals::interrupt_group(program);
            }
            _ => {}
        }
    }

    fn tell(&mut self, text: &str) {
        self.console.show(Stream::Stderr, text.as_bytes());
    }

    fn finish(&mut self) {
        let start = Instant::now();
        while self.show_output() && start.elapsed() < WAIT_FOR_OUTPUT {}
        self.console.finish();
    }

    fn conclude(
        &mut self,
        answer: Result<Option<Answer>>,
        status: ExitStatus,
        has_passed: bool,
    ) -> Result<Answer> {
        ensure!(
            self.interrupted_at.is_none() && status.signal() != Some(libc::SIGINT),
            Interrupted
        );
        let answer = answer?.context("the first rank has the report")?;
        Ok(Answer { is_success: status.success() && has_passed, ..answer })
    }
}
