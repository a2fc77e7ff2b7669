//! Diagnoses each new record while the program runs, to warn of growth and to explain failures.
//!
//! It has a thread of its own, so neither its time nor a panic in it can touch the program.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryIter};
use std::time::{Duration, Instant, SystemTime};

use oomph_diagnosis::{Ending, ProgramEvidence, ProgramReport};
use oomph_python::{Saved, Scratch};

const INTERVAL: Duration = Duration::from_millis(200);
/// After a diagnosis it rests so many times as long, to leave the processors to the program.
const REST_AFTER_WORK: u32 = 4;
/// A failure that ends the program gets the whole report instead. That end takes up to so long.
const WAIT_FOR_THE_END: Duration = Duration::from_secs(1);
const WAIT_AFTER_ERROR: Duration = Duration::from_secs(5);
/// So many failures are explained while the program runs, each of another kind.
const MOST_EXPLANATIONS: usize = 3;

/// The handle on the thread, which ends when this is dropped.
pub struct Lookout {
    messages: Receiver<String>,
    _is_wanted: Sender<()>,
}

impl Lookout {
    pub fn start(scratch: &Scratch) -> Self {
        let (sender, messages) = mpsc::channel();
        let (is_wanted, wanted) = mpsc::channel();
        let scratch = Scratch::at(scratch.root());
        let mut watch = Watch::default();
        let keep_watch = move || {
            let mut rest = INTERVAL;
            while wanted.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let start = Instant::now();
                for saved in Saved::all_in(&scratch) {
                    watch.look_at(&saved.folder).into_iter().for_each(|text| _ = sender.send(text));
                }
                rest = INTERVAL.max(start.elapsed() * REST_AFTER_WORK);
            }
        };
        // Without a thread, there is still the report at the end.
        _ = std::thread::Builder::new().spawn(keep_watch);
        Self { messages, _is_wanted: is_wanted }
    }

    /// What there is to say since the last call.
    pub fn messages(&self) -> TryIter<'_, String> {
        self.messages.try_iter()
    }
}

#[derive(Default)]
struct Watch {
    processes: HashMap<PathBuf, Process>,
    has_warned: bool,
    explained: HashSet<String>,
}

/// What has been seen of one process.
#[derive(Default)]
struct Process {
    saved_at: Option<SystemTime>,
    failures: u64,
    /// The explanation of a failure, and when it is due.
    held_back: Option<(String, Instant)>,
}

impl Watch {
    fn look_at(&mut self, folder: &Path) -> Vec<String> {
        let mut process = self.processes.remove(folder).unwrap_or_default();
        let mut messages = Vec::new();
        let saved_at = oomph_python::saved_at(folder);
        if std::mem::replace(&mut process.saved_at, saved_at) != saved_at
            && let Ok(evidence) = oomph_python::read_real(folder)
        {
            messages.extend(self.warning(&evidence));
            self.note_failure(&mut process, evidence);
        }
        let due = process.held_back.take_if(|(_, due)| *due <= Instant::now());
        messages.extend(due.map(|(explanation, _)| explanation));
        self.processes.insert(folder.to_owned(), process);
        messages
    }

    fn warning(&mut self, evidence: &ProgramEvidence) -> Option<String> {
        let has_failed = evidence.real.as_ref().is_some_and(|real| real.failures > 0);
        let is_too_late =
            evidence.ending != Ending::Running || (has_failed && !self.explained.is_empty());
        if self.has_warned || is_too_late {
            return None;
        }
        let warning = ProgramReport::new(evidence).warning()?;
        self.has_warned = true;
        Some(format!("\noomph: warning{}: {}\n\n", of_rank(evidence), warning.to_text()))
    }

    fn note_failure(&mut self, process: &mut Process, mut evidence: ProgramEvidence) {
        if evidence.ending == Ending::OutOfMemory
            && let Some((_, due)) = &mut process.held_back
        {
            *due = Instant::now() + WAIT_AFTER_ERROR;
        }
        let failures = evidence.real.as_ref().map_or(0, |real| real.failures);
        let is_new = std::mem::replace(&mut process.failures, failures) != failures;
        if !is_new || process.held_back.is_some() || self.explained.len() == MOST_EXPLANATIONS {
            return;
        }
        let wait =
            if evidence.ending == Ending::Running { WAIT_FOR_THE_END } else { WAIT_AFTER_ERROR };
        // Whether the program catches it is not known yet, and changes nothing about its cause.
        evidence.ending = Ending::OutOfMemory;
        let report = ProgramReport::new(&evidence);
        if let Some((kind, explanation)) = report.kind_of_failure().zip(report.failure_in_short())
            && self.explained.insert(kind)
        {
            let text = format!(
                "\noomph: the program{} still runs after a failure.\n{}\n\n",
                of_rank(&evidence),
                explanation.to_text()
            );
            process.held_back = Some((text, Instant::now() + wait));
        }
    }
}

fn of_rank(evidence: &ProgramEvidence) -> String {
    let rank = evidence.real.as_ref().and_then(|real| real.rank);
    rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default()
}
