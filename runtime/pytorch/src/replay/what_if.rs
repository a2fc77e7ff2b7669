//! A recorded run under other options, or on another card.

use oomph_diagnosis::{DeviceWhatIf, Outcome, WhatIf};
use oomph_memory::{Action, AllocatorConfig, Card, DeviceRecording, InvalidInput};

use super::replay_best;
use crate::evidence::{FailedRequest, Run};
use crate::replay::script::{Script, Space};
use crate::snapshot::Snapshot;
use crate::start;

/// What a search tries, beside the recorded options. Among equals the first wins.
const SETTINGS: [&str; 12] = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:1024",
    "max_split_size_mb:512",
    "max_split_size_mb:256",
    "max_split_size_mb:128",
    "max_split_size_mb:64",
    "max_split_size_mb:32",
    "roundup_power2_divisions:16",
    "roundup_power2_divisions:8",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:2",
];

/// What to change. With nothing set, it is the recorded run.
#[derive(Debug, Clone, Default)]
pub struct Question {
    /// Options in place of the recorded ones.
    pub conf: Option<AllocatorConfig>,
    /// Another card.
    pub card: Option<Card>,
    /// Whether to try many options, and pick the best.
    pub search: bool,
}

/// Makes the requests of each device's trace again.
pub fn what_if(snapshot: &Snapshot, question: &Question) -> Result<WhatIf, InvalidInput> {
    let has_requests = |it: &&DeviceRecording| {
        it.count(|action| matches!(action, Action::Alloc | Action::Oom)) > 0
    };
    let traced = snapshot.devices.iter().filter(has_requests);
    let devices = traced.map(|recording| ask(snapshot, recording, question));
    let devices: Vec<_> = devices.collect::<Result<_, _>>()?;
    if devices.is_empty() {
        return Err(InvalidInput::new(
            "it has no trace, so there are no requests to make again. Call `torch.cuda.memory._record_memory_history()` before the run",
        ));
    }
    Ok(WhatIf::new(devices, question.card.as_ref().map(|card| card.name.clone()), question.search))
}

fn ask(
    snapshot: &Snapshot,
    recording: &DeviceRecording,
    question: &Question,
) -> Result<DeviceWhatIf, InvalidInput> {
    let recorded = snapshot.config_of(recording)?;
    let (exact, tie_break) = replay_best(recording, &recorded, None)?;
    let (run, start) = (Run::new(snapshot, recording), start::undo(recording, &recorded)?);
    let space = match &question.card {
        Some(card) => {
            Space { room: Some(card.capacity.saturating_sub(card.context)), context: card.context }
        }
        None => Space {
            // A retry shows that the card was full.
            room: run.room().or((exact.retries > 0).then_some(run.peak_reserved)),
            context: recording.driver.map_or(0, |driver| driver.outside(recording.reserved())),
        },
    };
    let mut configs = vec![recorded.clone()];
    configs.extend(question.conf.clone());
    for setting in SETTINGS.iter().filter(|_| question.search) {
        configs.push(setting.parse()?);
    }
    if space.room.is_none() && configs.iter().any(|config| config.fraction.is_some()) {
        return Err(InvalidInput::new(
            "it does not show the card's size, of which a memory fraction is a part. Add `--card`",
        ));
    }
    // Other options would have led to another starting layout, so then all runs start without one.
    let script = Script::new(recording, &start, &run);
    let keeps_layout = script.can_keep_layout() && configs.iter().all(|config| *config == recorded);
    let as_recorded = |failure: &FailedRequest| Space { room: Some(failure.room()), ..space };
    let control = run.failure.as_ref().map(|it| {
        script.run(&recorded.clone().with_tie_break(tie_break), as_recorded(it), keeps_layout)
    });
    let outcomes: Vec<Outcome> = std::thread::scope(|scope| {
        let measure = |config: AllocatorConfig| {
            let script = &script;
            scope.spawn(move || {
                script.measure(&config.with_tie_break(tie_break), space, keeps_layout)
            })
        };
        let threads = Vec::from_iter(configs.into_iter().map(measure));
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    Ok(DeviceWhatIf {
        device: recording.device,
        allocations: exact.allocations,
        addresses_predicted: exact.addresses_predicted,
        room: space.room,
        outcome: outcomes[outcomes.len() - 1].clone(),
        recorded_peak_allocated: run.peak_allocated,
        recorded_peak_reserved: run.peak_reserved,
        misses_failure: control.is_some_and(|outcome| outcome.fits),
        has_failure: run.failure.is_some(),
        bytes_placed_afresh: if keeps_layout { 0 } else { script.earlier_bytes() },
        tried: outcomes,
    })
}
