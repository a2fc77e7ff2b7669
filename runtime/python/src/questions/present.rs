//! A running process, as its latest record shows it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use oomph_diagnosis::{Holdings, Look, ProgramEvidence, RecordedRun, Who};
use oomph_memory::DeviceState;

use super::stats;
use crate::record::read_real;

/// The evidence of one moment, which a walk has seen.
pub(super) struct Present {
    pub evidence: ProgramEvidence,
    /// That walk, as seen from each run's card. With no card in use, there is one empty run.
    looks: Vec<Look>,
    has_card: bool,
    current_device: u64,
}

/// One card at that moment.
#[derive(Clone, Copy)]
pub(super) struct Card<'a> {
    pub run: &'a RecordedRun,
    look: &'a Look,
}

impl Present {
    pub fn read(folder: &Path, current_device: u64) -> Result<Self> {
        let mut evidence = read_real(folder)?;
        // After an error in the probe, the latest walk or snapshot may be an old one.
        if let Some(fault) = evidence.faults.first() {
            bail!("an error in oomph itself:\n{fault}");
        }
        match evidence.real.take() {
            Some(real) if !real.last_looks.is_empty() => Ok(Self {
                evidence,
                looks: real.last_looks,
                has_card: real.has_card,
                current_device,
            }),
            _ => bail!("the record has no look at the variables"),
        }
    }

    /// The cards that have been used.
    pub fn cards(&self) -> impl DoubleEndedIterator<Item = Card<'_>> {
        let all = self.evidence.runs.iter().zip(&self.looks).map(|(run, look)| Card { run, look });
        all.filter(|_| self.has_card)
    }

    pub fn on(&self, device: u64) -> Option<Card<'_>> {
        self.cards().find(|card| card.run.device == device)
    }

    /// The card that a question is about: the current one, or the fullest if that is empty.
    pub fn card(&self) -> Option<Card<'_>> {
        let current = self.on(self.current_device).filter(|card| card.allocated() > 0);
        current.or_else(|| self.cards().rev().max_by_key(Card::allocated))
    }

    /// What the variables hold on that card, or else on the host.
    pub fn who(&self) -> Who {
        let Some(card) = self.card() else {
            return Who::on_the_host(self.looks[0].holdings.clone().of_a_notebook());
        };
        let mut state = card.state(None);
        state.stats.allocated_bytes.all.current = card.allocated();
        Who::new(&card.holdings(), &state)
    }
}

impl Card<'_> {
    pub fn holdings(&self) -> Holdings {
        self.look.holdings.clone().of_a_notebook()
    }

    /// The card's segments, with the counters of `torch.cuda.memory_stats()`.
    pub fn state(&self, counters: Option<&BTreeMap<String, i64>>) -> DeviceState {
        let history = &self.run.history;
        DeviceState {
            device: history.device.clone(),
            driver: history.driver,
            stats: counters.map(stats::read).unwrap_or_default(),
            allocations: history.now,
            segments: self.run.segments_at_dump.clone(),
        }
    }

    /// The time of the history so many allocations ago, or its start.
    pub fn time_before(&self, allocations: u64) -> u64 {
        self.run.history.now.saturating_sub(allocations).max(self.run.start)
    }

    /// The blocks that were made since its last failure. Without one, it is the most there can be.
    pub fn allocations_since_failure(&self) -> u64 {
        let moment = self.run.at_failure.as_ref().and_then(|failure| failure.moment.as_ref());
        moment.map_or(u64::MAX, |moment| self.run.history.now - moment.time)
    }

    fn allocated(&self) -> u64 {
        let blocks = self.run.segments_at_dump.iter().flat_map(|segment| segment.allocated());
        blocks.map(|block| block.size).sum()
    }
}
