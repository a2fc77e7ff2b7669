//! Reads what the probe has written, and makes the evidence of it.
//!
//! `facts` and `walk` have the layouts of the files. `card` places the walks in one card's history,
//! and `passes` picks the pass of each loop that a leak check can judge. `real` and `end` add
//! what a real run has.

mod card;
mod end;
mod facts;
mod passes;
mod real;
mod walk;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use oomph_diagnosis::{Ending, LoopOver, ProgramEvidence, RecordedRun, Setting, Variables};
use oomph_pytorch::{KnownSteps, input, recorded_runs_with};

use crate::record::card::CardRecord;
use crate::record::facts::{Record, WalkTime};

pub(crate) use end::END;
pub use end::ProcessEnd;
pub use real::{read_real, real_snapshot, saved_at};

/// The file of facts. The probe writes it last, so all others are whole once it exists.
pub(crate) const RECORD: &str = "record.json";
/// The file of the memory snapshot.
pub(crate) const SNAPSHOT: &str = "snapshot.pickle";

/// Reads the record in the probe's folder.
pub(crate) fn read(folder: &Path, setting: Setting) -> Result<ProgramEvidence> {
    let record: Record = facts::read(&folder.join(RECORD))?;
    let snapshot =
        input::snapshot(&folder.join(SNAPSHOT)).context("cannot read the snapshot of the run")?;
    let runs = recorded_runs_with(&snapshot, Some(&setting.card), &known_steps(&record));
    ensure!(!runs.is_empty(), "the snapshot of the run is empty");

    let room = setting.card.available();
    let cards: Vec<CardRecord> =
        runs.iter().map(|run| CardRecord::new(run, &record, folder, room)).collect();
    evidence_of(record, setting, runs, &cards)
}

fn evidence_of(
    record: Record,
    setting: Setting,
    mut runs: Vec<RecordedRun>,
    cards: &[CardRecord],
) -> Result<ProgramEvidence> {
    let passes = passes::watched(&record, cards)?;
    for (run, card) in runs.iter_mut().zip(cards) {
        add_variables(run, card, &record.walks)?;
    }

    Ok(ProgramEvidence {
        setting,
        real: None,
        ending: record.ending,
        steps: steps_of(&record),
        has_trained: record.backward_passes > 0,
        ended_in_generation: ended_in_generation(&record),
        has_evaluated: record.has_evaluated,
        tunes_cudnn: record.tunes_cudnn,
        has_workers: record.has_workers,
        lacks_hub_kernels: record.lacks_hub_kernels,
        error: record.error.as_deref().map(facts::printable),
        torch_version: record.torch,
        faults: record.faults,
        runs,
        passes,
        guesses: record.guesses.into_iter().map(Into::into).collect(),
        upkeep: record.upkeep.into_iter().map(Into::into).collect(),
        stores: record.stores.into_iter().map(Into::into).collect(),
    })
}

/// Where the steps of each loop ended. Epochs and tokens would be taken for steps of training.
fn known_steps(record: &Record) -> Vec<KnownSteps> {
    let on_card = |device: usize| {
        let mut loops = Vec::new();
        for known in &record.loops {
            let of_steps = known.passes.iter().filter(|pass| pass.has_steps_of_the_program());
            let readings = of_steps.flat_map(|pass| &pass.readings);
            let ends: Vec<u64> = readings.map(|reading| reading.cards.on(device).time).collect();
            if !ends.is_empty() {
                loops.push(ends);
            }
        }
        KnownSteps { device: device as u64, allocations: record.cards.on(device).time, loops }
    };
    (0..record.cards.count()).map(on_card).collect()
}

fn ended_in_generation(record: &Record) -> bool {
    let mut last_passes = record.loops.iter().filter_map(|known| known.passes.last());
    last_passes.any(|pass| pass.over == LoopOver::Tokens && !pass.is_complete && !pass.was_cut)
}

/// The steps of training, or else those of the longest loop.
fn steps_of(record: &Record) -> u64 {
    if record.backward_passes > 0 {
        return record.training_steps;
    }
    let steps_of_loop = |known: &facts::Loop| {
        let passes = known.passes.iter().filter(|pass| pass.over != LoopOver::Tokens);
        // A call is counted when the next one starts, and the last of a loop has no next.
        let last_call = |pass: &facts::Pass| {
            pass.over == LoopOver::Calls && (pass.is_complete || record.ending == Ending::Finished)
        };
        let last_calls = passes.clone().filter(|pass| last_call(pass)).count() as u64;
        passes.map(|_| known.steps + last_calls).next().unwrap_or(0)
    };
    record.loops.iter().map(steps_of_loop).max().unwrap_or(0)
}

/// Gives the failure the walk that was made at it, and the peak the walk that saw the most.
fn add_variables(
    run: &mut RecordedRun,
    card: &CardRecord,
    walks: &BTreeMap<usize, WalkTime>,
) -> Result<()> {
    let variables_in = |number: Option<usize>| -> Result<Option<Variables>> {
        let Some(number) = number else { return Ok(None) };
        Ok(Some(Variables { holdings: card.look(number)?.holdings, time: u64::MAX }))
    };
    let usable = walks.keys().copied().filter(|&number| card.can_look_at(number));
    let size = |number: &usize| {
        let WalkTime { cards, host, .. } = &walks[number];
        match run.history.now {
            0 => host.heap.unwrap_or(host.resident),
            _ => cards.on(card.device).allocated,
        }
    };
    let fullest = usable.clone().filter(|number| !walks[number].is_at_failure).max_by_key(size);
    run.at_peak.variables = variables_in(fullest)?;
    if let Some(at_failure) = &mut run.at_failure {
        let last_failure = usable.filter(|number| walks[number].is_at_failure).max();
        at_failure.variables = variables_in(last_failure)?;
    }
    Ok(())
}
