//! Places the probe's walks in the history of one card.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use oomph_diagnosis::{Look, RecordedRun};
use oomph_memory::{Block, History, Lifetime};
use oomph_pytorch::{input, recorded_runs};

use crate::record::facts::{self, Level, Record};
use crate::record::walk::Walk;

/// One card's history, and the walks that belong to it.
pub(super) struct CardRecord {
    pub device: usize,
    history: Arc<History>,
    /// The time of the history at which its trace starts.
    start: u64,
    /// The probe's clock when the snapshot was saved.
    clock_at_end: u64,
    /// The card at each walk.
    level_at_walks: BTreeMap<usize, Level>,
    /// Whether each walk was saved with the blocks that were alive, as in a real run.
    walks_have_blocks: bool,
    room: u64,
    folder: PathBuf,
}

impl CardRecord {
    pub fn new(run: &RecordedRun, record: &Record, folder: &Path, room: u64) -> Self {
        let device = run.device as usize;
        Self {
            device,
            history: run.history.clone(),
            start: run.start,
            clock_at_end: record.cards.on(device).time,
            level_at_walks: record
                .walks
                .iter()
                .map(|(&number, walk)| (number, walk.cards.on(device)))
                .collect(),
            walks_have_blocks: record.real.is_some(),
            room,
            folder: folder.to_owned(),
        }
    }

    /// The history's time for a reading of the probe's clock. The two differ once the trace of a
    /// long run has lost its start.
    pub fn time_of(&self, clock: u64) -> u64 {
        self.history.now.saturating_sub(self.clock_at_end.saturating_sub(clock))
    }

    /// Whether the trace reaches back to a reading of the clock.
    pub fn has_history_at(&self, clock: u64) -> bool {
        self.clock_at_end.saturating_sub(clock) <= self.history.now - self.start
    }

    /// Whether the blocks that were alive at a walk are known.
    pub fn can_look_at(&self, walk: usize) -> bool {
        let level = self.level_at_walks.get(&walk);
        level.is_some_and(|level| self.walks_have_blocks || self.has_history_at(level.time))
    }

    /// The blocks that were alive at a walk, and what the variables reached of them.
    pub fn look(&self, number: usize) -> Result<Look> {
        Ok(self.looks(&[number])?.remove(0))
    }

    /// The same for several walks in their order. A block has the same serial number in each.
    pub fn looks(&self, numbers: &[usize]) -> Result<Vec<Look>> {
        let mut looks: Vec<Look> = Vec::new();
        for &number in numbers {
            let walk: Walk = facts::read(&self.folder.join(format!("walk-{number}.json")))?;
            let (time, blocks) = if self.has_history_at(self.level_at(numbers[0])?.time) {
                let time = self.time_of(self.level_at(number)?.time);
                (time, self.traced_blocks(&walk, time))
            } else {
                numbered_after(looks.last(), self.saved_blocks(number)?)
            };
            let by_address: HashMap<u64, _> =
                blocks.iter().map(|block| (block.address, block)).collect();
            let block_at = |address| by_address.get(&address).map(|&block| block.clone());
            let holdings = walk.holdings(self.device as u64, block_at);
            looks.push(Look { time, blocks, room: self.room, holdings });
        }
        Ok(looks)
    }

    fn level_at(&self, walk: usize) -> Result<Level> {
        self.level_at_walks.get(&walk).copied().context("the record lacks one of its walks")
    }

    fn saved_blocks(&self, walk: usize) -> Result<Vec<Block>> {
        if self.level_at(walk)?.blocks == 0 {
            return Ok(Vec::new());
        }
        let path = self.folder.join(format!("walk-{walk}.blocks"));
        let snapshot =
            input::snapshot(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let runs = recorded_runs(&snapshot, None);
        let own = runs.iter().filter(|run| run.device == self.device as u64);
        Ok(own.flat_map(|run| &run.history.lifetimes).map(|alive| alive.block.clone()).collect())
    }

    fn traced_blocks(&self, walk: &Walk, time: u64) -> Vec<Block> {
        let reached: HashSet<u64> = walk.addresses(self.device as u64).collect();
        // A block that went before the next one was made can have gone before the walk or after.
        let is_alive = |lifetime: &&Lifetime| match lifetime.freed_at {
            Some(freed) if freed == time => reached.contains(&lifetime.block.address),
            Some(freed) => freed > time,
            None => true,
        };
        let alive = self.history.made_before(time).iter().filter(is_alive);
        alive.map(|lifetime| lifetime.block.clone()).collect()
    }

    /// The most bytes that were allocated from one reading of the clock to another, given the
    /// bytes at the first.
    pub fn highest(&self, clocks: std::ops::Range<u64>, allocated_at_start: u64) -> u64 {
        let times = self.time_of(clocks.start)..self.time_of(clocks.end);
        let mut changes = vec![0i64; (times.end - times.start) as usize];
        let mut level = 0;
        for lifetime in self.history.made_before(times.end) {
            let size = lifetime.block.size as i64;
            if lifetime.freed_at.is_some_and(|freed| freed <= times.start) {
                continue;
            }
            match lifetime.block.serial.checked_sub(times.start) {
                Some(offset) => changes[offset as usize] += size,
                None => level += size,
            }
            if let Some(freed) = lifetime.freed_at.filter(|freed| times.contains(freed)) {
                changes[(freed - times.start) as usize] -= size;
            }
        }
        let mut highest = allocated_at_start;
        for change in changes {
            level += change;
            highest = highest.max(level as u64);
        }
        highest
    }
}

/// Puts blocks in order where no trace does: those that an earlier look had come first. Returns them
/// with the time after the last.
fn numbered_after(earlier: Option<&Look>, mut blocks: Vec<Block>) -> (u64, Vec<Block>) {
    let mut time = earlier.map_or(0, |look| look.time);
    let earlier_blocks = earlier.iter().flat_map(|look| &look.blocks);
    let known: HashMap<u64, &Block> = earlier_blocks.map(|block| (block.address, block)).collect();
    for block in &mut blocks {
        match known.get(&block.address) {
            Some(old) if (old.size, &old.origin.site) == (block.size, &block.origin.site) => {
                block.serial = old.serial;
            }
            _ => {
                block.serial = time;
                time += 1;
            }
        }
    }
    blocks.sort_by_key(|block| block.serial);
    (time, blocks)
}
