//! The layout of `record.json`. `oomph/record.py` writes it, and its classes say what the fields mean.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result};
use oomph_diagnosis::{Ending, GuessKind, LoopOver, StoreForm, StoredTensor, UpkeepKind};
use oomph_memory::{HostMemory, Site};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

/// Reads one of the probe's files.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || -> Result<T> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
    parse().with_context(|| format!("cannot read the run's record {}", path.display()))
}

/// Reads a number of steps. No run has so many that sums of them would overflow.
fn steps<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    u32::deserialize(deserializer).map(u64::from)
}

#[derive(Deserialize)]
pub(super) struct Record {
    pub ending: Ending,
    pub error: Option<String>,
    pub torch: String,
    pub cards: Cards,
    pub training_steps: u64,
    pub backward_passes: u64,
    pub has_evaluated: bool,
    pub tunes_cudnn: bool,
    pub has_workers: bool,
    #[serde(default)]
    pub lacks_hub_kernels: bool,
    pub loops: Vec<Loop>,
    pub walks: BTreeMap<usize, WalkTime>,
    #[serde(default)]
    pub guesses: Vec<Guess>,
    pub stores: Vec<Store>,
    pub upkeep: Vec<Upkeep>,
    pub faults: Vec<String>,
    pub real: Option<Real>,
}

impl Record {
    /// A card's level at the end and at each walk.
    pub fn levels_on(&self, device: usize) -> impl Iterator<Item = Level> {
        let at_walks = self.walks.values().map(|walk| &walk.cards);
        at_walks.chain([&self.cards]).map(move |cards| cards.on(device))
    }
}

/// What only the record of a real run has.
#[derive(Clone, Deserialize)]
pub(super) struct Real {
    pub snapshot: Option<String>,
    pub card: Option<String>,
    pub host_name: String,
    pub host_peak: u64,
    pub host_room: Option<u64>,
    pub failures: u64,
    pub failed_at: Option<f64>,
    pub rank: Option<u64>,
    pub local_rank: Option<u64>,
    pub world_size: Option<u64>,
    pub worker: Option<Worker>,
}

/// What only that of a loader's worker has.
#[derive(Clone, Deserialize)]
pub(super) struct Worker {
    pub workers: u64,
    pub persists: bool,
    pub dataset: String,
    pub longest: Option<(String, u64)>,
    pub copied: Vec<(u64, u64)>,
}

/// The level of each card, or of none before CUDA has started.
#[derive(Deserialize)]
pub(super) struct Cards(Vec<Level>);

impl Cards {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The blocks that all cards have handed out.
    pub fn total_time(&self) -> u64 {
        self.0.iter().map(|level| level.time).sum()
    }

    pub fn on(&self, device: usize) -> Level {
        self.0.get(device).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Level {
    pub time: u64,
    pub allocated: u64,
    pub requested: u64,
    pub reserved: u64,
    pub blocks: u64,
    pub peak_allocated: u64,
    pub peak_reserved: u64,
}

impl From<Level> for oomph_diagnosis::Level {
    fn from(Level { allocated, requested, reserved, blocks, .. }: Level) -> Self {
        Self { allocated, requested, reserved, blocks }
    }
}

#[derive(Deserialize)]
pub(super) struct Loop {
    pub passes: Vec<Pass>,
    pub pass_count: u64,
    pub epochs: Option<Pass>,
    #[serde(deserialize_with = "steps")]
    pub steps: u64,
    pub recent: Option<Pass>,
}

#[derive(Deserialize)]
pub(super) struct Pass {
    pub over: LoopOver,
    pub site: Option<Line>,
    pub before: Cards,
    pub is_close_look: bool,
    pub length: Option<u64>,
    pub taken: u64,
    pub most_passes: Option<u64>,
    #[serde(deserialize_with = "steps")]
    pub steps: u64,
    pub readings: Vec<Reading>,
    pub stride: NonZeroU32,
    #[serde(deserialize_with = "steps")]
    pub steps_before: u64,
    pub trains: bool,
    pub was_cut: bool,
    pub is_complete: bool,
    pub is_part_of_a_step: bool,
}

impl Pass {
    /// Whether its steps are those that the user would count.
    pub fn has_steps_of_the_program(&self) -> bool {
        self.over != LoopOver::Tokens && !self.is_part_of_a_step
    }
}

#[derive(Deserialize)]
pub(super) struct Reading {
    pub cards: Cards,
    pub host_before: Host,
    pub host_after: Host,
    pub walk: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Host {
    pub heap: Option<u64>,
    pub resident: u64,
}

impl From<Host> for HostMemory {
    fn from(host: Host) -> Self {
        let mut memory = Self::default();
        memory.heap_bytes = host.heap;
        memory.resident_bytes = Some(host.resident);
        memory
    }
}

/// When a walk was made.
#[derive(Deserialize)]
pub(super) struct WalkTime {
    pub cards: Cards,
    pub host: Host,
    pub is_at_failure: bool,
}

/// A line of the user's code.
#[derive(Deserialize)]
pub(super) struct Line {
    path: String,
    line: u32,
}

impl Line {
    pub fn to_site(&self, code: Option<&str>) -> Site {
        Site::Frame {
            path: printable(&self.path).into(),
            line: self.line,
            function: "".into(),
            code: code.map(|code| printable(code).into()),
        }
    }
}

/// The text without control characters, which could drive the terminal.
pub(super) fn printable(text: &str) -> String {
    oomph_pytorch::printable(text.as_bytes())
}

#[derive(Deserialize)]
pub(super) struct Guess {
    site: Option<Line>,
    code: Option<String>,
    kind: GuessKind,
    operation: String,
    library: Option<String>,
    count: u64,
}

impl From<Guess> for oomph_diagnosis::Guess {
    fn from(Guess { site, code, kind, operation, library, count }: Guess) -> Self {
        let site = site.map(|line| line.to_site(code.as_deref()));
        Self { site, kind, operation, library, count }
    }
}

#[derive(Deserialize)]
pub(super) struct Store {
    site: Line,
    form: StoreForm,
    target: String,
    name: String,
    keys: Vec<String>,
    depth: usize,
    split: Option<StoredTensor>,
}

impl From<Store> for oomph_diagnosis::Store {
    fn from(Store { site, form, target, name, keys, depth, split }: Store) -> Self {
        let tensor = split.map(|split| StoredTensor {
            before: printable(&split.before),
            value: printable(&split.value),
            after: printable(&split.after),
            ..split
        });
        Self { site: site.to_site(None), form, target, name, keys, depth, tensor }
    }
}

#[derive(Deserialize)]
pub(super) struct Upkeep {
    site: Line,
    kind: UpkeepKind,
    name: String,
}

impl From<Upkeep> for oomph_diagnosis::Upkeep {
    fn from(Upkeep { site, kind, name }: Upkeep) -> Self {
        Self { site: site.to_site(None), kind, name }
    }
}
