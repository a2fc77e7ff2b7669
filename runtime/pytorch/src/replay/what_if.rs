//! A recorded run under other options, or on another card.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use oomph_diagnosis::{DeviceWhatIf, Outcome, Tried, WhatIf};
use oomph_memory::{Action, AllocatorConfig, Card, DeviceRecording, InvalidInput};

use crate::evidence::Run;
use crate::replay::check::Check;
use crate::replay::script::calls_of;
use crate::replay::simulate::{EarlierBlocks, Simulation, Space};
use crate::snapshot::Snapshot;
use crate::start::Start;

/// The options that a search tries, beside the recorded ones. Among equals the first wins.
const SEARCHED_OPTIONS: [&str; 12] = [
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

impl Question {
    /// The options to run under. The recorded ones come first, as the baseline.
    fn configs(&self, recorded: &AllocatorConfig) -> Result<Vec<AllocatorConfig>, InvalidInput> {
        let mut configs = vec![recorded.clone()];
        if let Some(conf) = &self.conf {
            configs.push(conf.clone());
        }
        if self.search {
            for options in SEARCHED_OPTIONS {
                configs.push(options.parse()?);
            }
        }
        Ok(configs)
    }
}

/// Makes the requests of each device's trace again.
pub fn what_if(snapshot: &Snapshot, question: &Question) -> Result<WhatIf, InvalidInput> {
    let mut devices = Vec::new();
    for recording in &snapshot.devices {
        let omissions = snapshot.omissions_of(recording);
        if !omissions.shows_lifetimes() {
            return Err(omissions.refusal(recording.device));
        }
        if recording.count(Action::is_request) > 0 {
            devices.push(answer(snapshot, recording, question)?);
        }
    }
    if devices.is_empty() {
        return Err(InvalidInput::new(
            "it has no trace, so there are no requests to make again. Call \
             `torch.cuda.memory._record_memory_history()` before the run",
        ));
    }
    let card = question.card.as_ref().map(|card| card.name.clone());
    let tried = if question.search { Tried::Search } else { Tried::AsAsked };
    let mut report = WhatIf::new(devices, card, tried);
    report.caveat = question.conf.as_ref().and_then(AllocatorConfig::caveat);
    Ok(report)
}

fn answer(
    snapshot: &Snapshot,
    recording: &DeviceRecording,
    question: &Question,
) -> Result<DeviceWhatIf, InvalidInput> {
    let recorded_config = snapshot.config_of(recording)?;
    let omissions = snapshot.omissions_of(recording);
    let start = Start::of(recording, &recorded_config, &omissions)?;
    let check = Check::in_best_order(snapshot, recording, &start, &recorded_config);
    let run = Run::new(snapshot, recording);

    let space = match &question.card {
        Some(card) => space_of_card(card),
        None => recorded_space(recording, &run, &check),
    };
    let configs = question.configs(&recorded_config)?;
    if space.room.is_none() && configs.iter().any(|config| config.fraction.is_some()) {
        return Err(InvalidInput::new(
            "it does not show the card's size, of which a memory fraction is a part. Add `--card`",
        ));
    }

    let simulation = Simulation {
        start: &start,
        births: check.births.as_deref(),
        earlier_blocks: placement_of_earlier_blocks(&start, &configs, &recorded_config),
        calls: calls_of(recording, &start),
        recorded: &run,
    };
    let in_recorded_order = |config: AllocatorConfig| config.with_tie_break(check.tie_break);
    // A simulation that passes where the recording failed cannot judge a fix for that failure.
    let misses_failure = run.failure.as_ref().is_some_and(|failure| {
        let space_at_failure = Space { room: Some(failure.room()), ..space };
        simulation.run(&in_recorded_order(recorded_config), space_at_failure).fits
    });
    let configs: Vec<AllocatorConfig> = configs.into_iter().map(in_recorded_order).collect();
    let tried = measure_each(&simulation, &configs, space);

    Ok(DeviceWhatIf {
        device: recording.device,
        allocations: check.report.allocations,
        addresses_predicted: check.report.addresses_predicted,
        room: space.room,
        outcome: tried.last().expect("the recorded options are always tried").clone(),
        recorded_peak_allocated: run.peak_allocated,
        recorded_peak_reserved: run.peak_reserved,
        misses_failure,
        has_failure: recording.last_failure().is_some(),
        bytes_placed_afresh: match simulation.earlier_blocks {
            EarlierBlocks::InPlace => 0,
            EarlierBlocks::PlacedAfresh => simulation.earlier_bytes(),
        },
        tried,
        omitted_actions: omissions,
    })
}

fn space_of_card(card: &Card) -> Space {
    Space { room: Some(card.available()), context: card.context }
}

/// The card that the run was on, as far as the recording shows it.
fn recorded_space(recording: &DeviceRecording, run: &Run, check: &Check) -> Space {
    // A retry shows that the card was full.
    let room_by_retry = run.peak_reserved.filter(|_| check.report.retries > 0);
    Space {
        room: run.room().or(room_by_retry),
        context: recording.driver.map_or(0, |driver| driver.outside(recording.reserved())),
    }
}

fn placement_of_earlier_blocks(
    start: &Start,
    configs: &[AllocatorConfig],
    recorded: &AllocatorConfig,
) -> EarlierBlocks {
    // Other options would have led to another starting layout.
    // To be compared, all runs start alike.
    let has_other_options = configs.iter().any(|config| config != recorded);
    // The recorded ranges would grow into each other on a larger card.
    let has_ranges = start.segments.iter().any(|segment| segment.is_expandable);
    if has_other_options || has_ranges || !start.unplaced.is_empty() {
        EarlierBlocks::PlacedAfresh
    } else {
        EarlierBlocks::InPlace
    }
}

/// Measures each set of options, as many at a time as there are cores. More would only push each
/// other's blocks out of the processor's cache.
fn measure_each(
    simulation: &Simulation<'_>,
    configs: &[AllocatorConfig],
    space: Space,
) -> Vec<Outcome> {
    let outcomes: Vec<OnceLock<Outcome>> = configs.iter().map(|_| OnceLock::new()).collect();
    let next_index = AtomicUsize::new(0);
    let measure_the_rest = || loop {
        let index = next_index.fetch_add(1, Ordering::Relaxed);
        let Some(config) = configs.get(index) else { break };
        outcomes[index].get_or_init(|| simulation.measure(config, space));
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 0..cores.min(configs.len()) {
            scope.spawn(measure_the_rest);
        }
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}
