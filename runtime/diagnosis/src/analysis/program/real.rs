//! What only a real run shows: where it ran, how it ended, and what its loaders' workers kept.

use oomph_memory::units::{KIB, MIB};
use serde::Serialize;

use crate::analysis::leak::{LeakCause, Look};

/// Counting the references to fewer elements than this touches few pages.
const MANY_ELEMENTS: u64 = 50_000;
/// Workers copy notably once they have copied this much together, after their first batches.
const NOTABLE_COPIES: u64 = 16 * MIB;
const LEAST_COPIED_PER_BATCH: u64 = 16 * KIB;
/// Any worker copies some of the interpreter's pages in so many batches.
const BATCHES_OF_WARM_UP: u64 = 3;

/// The circumstances of a real run. Its fields are its JSON keys.
#[derive(Debug, Clone, Serialize)]
pub struct RealRun {
    /// The machine.
    pub host_name: String,
    /// The process's rank in its job.
    pub rank: Option<u64>,
    /// Its rank on this machine.
    pub local_rank: Option<u64>,
    /// The number of ranks.
    pub world_size: Option<u64>,
    /// Whether it has used a card. If not, the evidence has one empty run.
    pub has_card: bool,
    /// The most bytes that the process has had in RAM.
    pub host_peak: u64,
    /// How much more the host could give it at its last record.
    pub host_room: Option<u64>,
    /// How many requests a card has refused, also those that the trace has lost.
    pub failures: u64,
    /// The time of the last of them or of the program's error, in seconds since 1970.
    pub failed_at: Option<f64>,
    /// When the process was seen to end.
    pub ended_at: Option<f64>,
    /// Its exit code.
    pub exit_code: Option<i32>,
    /// The signal that has ended it.
    pub signal: Option<i32>,
    /// The latest walk, as seen from each run's card.
    #[serde(skip)]
    pub last_looks: Vec<Look>,
    /// If the process is a loader's worker, all of that loader's.
    #[serde(skip)]
    pub workers: Option<Workers>,
    /// For each loader, what its workers have copied.
    #[serde(skip)]
    pub copies: Vec<WorkerCopies>,
}

/// The workers of one loader.
#[derive(Debug, Clone, Copy)]
pub struct Workers {
    /// How many there are.
    pub count: u64,
    /// Whether they outlast an epoch. Otherwise what they keep goes with them.
    pub persist: bool,
}

/// The pages of the main process that a forked worker has copied. Python writes to each object that
/// it reads, to count the references to it.
#[derive(Debug, Clone)]
pub struct WorkerCopies {
    /// The data set's longest container, such as `dataset.samples`.
    pub holder: String,
    /// The way from the data set to it, such as `.samples`.
    pub part: String,
    /// Its length.
    pub elements: u64,
    /// The number of workers.
    pub workers: u64,
    /// Some numbers of batches, each with the bytes that one worker had copied by then.
    pub bytes_after_batches: Vec<(u64, u64)>,
}

impl WorkerCopies {
    /// The cause, if the workers have kept copying and the container explains that.
    pub(crate) fn cause(&self) -> Option<LeakCause> {
        let mut readings = self.bytes_after_batches.clone();
        readings.retain(|&(batches, _)| batches >= BATCHES_OF_WARM_UP);
        // A collection of cycles copies much at one stroke, and then no more.
        let rises =
            readings.windows(2).filter(|pair| pace(pair[0], pair[1]) >= LEAST_COPIED_PER_BATCH);
        let (&first, &last) = readings.first().zip(readings.last())?;
        let copied = last.1.saturating_sub(first.1).saturating_mul(self.workers);
        let is_cause =
            self.elements >= MANY_ELEMENTS && rises.count() >= 2 && copied >= NOTABLE_COPIES;
        let holder = Some(self.holder.clone());
        is_cause.then(|| LeakCause { holder, ..LeakCause::of_heap(pace(first, last)) })
    }

    /// The bytes that one worker had copied when it was last seen.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes_after_batches.last().map_or(0, |&(_, bytes)| bytes)
    }

    /// Names the container after the variable that leads to it most directly.
    pub(super) fn name_after_variable(&mut self, look: &Look) {
        let tallies = look.holdings.tally(&[], 0);
        let paths = tallies.keys().filter_map(|(path, _)| path.as_deref());
        let up_to_part =
            |path: &str| Some(path[..path.find(&self.part)? + self.part.len()].to_owned());
        let shortest = paths.filter_map(up_to_part).min_by_key(String::len);
        if let Some(holder) = shortest.filter(|_| !self.part.is_empty()) {
            self.holder = holder;
        }
    }
}

/// The bytes for each batch between two readings.
fn pace((first_batches, first_bytes): (u64, u64), (batches, bytes): (u64, u64)) -> u64 {
    bytes.saturating_sub(first_bytes) / batches.saturating_sub(first_batches).max(1)
}
