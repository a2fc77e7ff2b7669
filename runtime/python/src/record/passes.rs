//! Picks one pass of each loop, and the longest leak check that its walks allow.

use anyhow::Result;
use oomph_diagnosis::{Ending, Holdings, LeakWatch, LoopOver, Reading, WatchedPass};
use oomph_memory::units::KIB;

use crate::record::card::CardRecord;
use crate::record::facts::{Loop, Pass, Record};

/// Recording a block takes less of the heap than this, with its stack and the probe's notes.
const MOST_HEAP_FOR_A_BLOCK: u64 = 16 * KIB;
/// The recording of a real run has no notes, and stops growing once it has so many blocks.
const BLOCKS_OF_A_REAL_RECORDING: u64 = 34_000;
const MOST_HEAP_FOR_A_REAL_BLOCK: u64 = 4 * KIB;

/// The passes that were looked at closely.
pub(super) fn watched(record: &Record, cards: &[CardRecord]) -> Result<Vec<WatchedPass>> {
    let mut all = Vec::new();
    for known in &record.loops {
        let close_looks = known.passes.iter().filter(|pass| pass.is_close_look);
        let Some(pass) = close_looks.rev().max_by_key(|pass| pass.steps) else { continue };
        let mut of_steps = with_check(record, pass, cards)?;
        // A made-up loss can end a program early, so its code is asked first.
        let has_finished = record.ending == Ending::Finished;
        let most_passes = pass.most_passes.filter(|_| !(has_finished && record.real.is_some()));
        let passes = most_passes.or(has_finished.then_some(known.pass_count));
        of_steps.passes = passes;
        of_steps.steps_so_far = known.steps;
        of_steps.is_running =
            known.passes.last().is_some_and(|last| !last.was_cut && !last.is_complete);
        of_steps.afterwards = afterwards(record, known, pass, busiest(pass, cards))?;
        let steps_of_an_epoch = of_steps.whole_steps;
        let of_recent_steps = known.recent.as_ref().map(|recent| with_check(record, recent, cards));
        let of_recent_steps = of_recent_steps.transpose()?.map(|recent| WatchedPass {
            steps: of_steps.steps,
            whole_steps: of_steps.whole_steps,
            passes,
            steps_so_far: known.steps,
            is_running: of_steps.is_running,
            may_be_one_step: of_steps.may_be_one_step,
            afterwards: of_steps.afterwards.clone(),
            ..recent
        });
        all.push(of_steps);
        all.extend(of_recent_steps);

        if let Some(epochs) = &known.epochs {
            let mut of_epochs = with_check(record, epochs, cards)?;
            of_epochs.steps_of_an_epoch = steps_of_an_epoch;
            of_epochs.whole_steps = passes;
            all.push(of_epochs);
        }
    }
    // A loop that the program left by itself has had all of its steps.
    if record.ending == Ending::Finished {
        for pass in all.iter_mut().filter(|pass| !pass.was_cut && pass.over != LoopOver::Epochs) {
            pass.whole_steps = Some(pass.steps);
        }
    }
    Ok(all)
}

/// The card that gained the most over a pass. Among equals the first wins.
fn busiest<'a>(pass: &Pass, cards: &'a [CardRecord]) -> &'a CardRecord {
    let gain = |card: &&CardRecord| {
        let requested = |step: usize| match pass.readings.get(step) {
            Some(reading) => reading.cards.on(card.device).requested,
            None => 0,
        };
        let last = pass.readings.len().saturating_sub(1);
        requested(last).saturating_sub(requested(last / 2))
    };
    cards.iter().rev().max_by_key(gain).expect("the program has used a card")
}

fn with_check(record: &Record, pass: &Pass, cards: &[CardRecord]) -> Result<WatchedPass> {
    let card = busiest(pass, cards);
    let before = pass.before.on(card.device);
    let mut watched = WatchedPass {
        over: pass.over,
        site: pass.site.as_ref().map(|line| line.to_site(None)),
        trains: pass.trains,
        steps: pass.steps,
        stride: pass.stride.get().into(),
        steps_before: pass.steps_before,
        workers: None,
        whole_steps: whole_steps(pass),
        was_cut: pass.was_cut,
        passes: Some(1),
        steps_so_far: pass.steps,
        is_running: false,
        may_be_one_step: pass.is_part_of_a_step,
        steps_of_an_epoch: None,
        start_time: card.time_of(before.time),
        before: before.into(),
        readings: Vec::new(),
        looks: Vec::new(),
        afterwards: None,
    };
    let mut lengths = (LeakWatch::MIN_STEPS..=pass.readings.len()).rev();
    let with_walks = |steps| Some((steps, walks_of_check(pass, steps, card)?));
    let Some((steps, walks)) = lengths.find_map(with_walks) else { return Ok(watched) };

    watched.readings = readings(record, pass, steps, card);
    watched.looks = card.looks(&walks)?;
    let [warm_up, ..] = LeakWatch::steps_with_a_look(steps);
    if !card.has_history_at(pass.readings[warm_up - 1].cards.on(card.device).time) {
        // Without a trace, all that is known is which blocks came after the first look.
        watched.start_time = watched.looks[0].time;
    }
    Ok(watched)
}

/// The steps that a whole pass would have. A library may take several batches for each.
fn whole_steps(pass: &Pass) -> Option<u64> {
    let steps = pass.steps;
    if pass.is_complete {
        return Some(steps);
    }
    let items_of_a_step = pass.taken.saturating_sub(1).div_ceil(steps.max(1)).max(1);
    Some(pass.length?.div_ceil(items_of_a_step))
}

/// The walks that a check over so many steps needs, if all were made.
fn walks_of_check(pass: &Pass, steps: usize, card: &CardRecord) -> Option<[usize; 3]> {
    let walk_after = |step: usize| pass.readings[step - 1].walk;
    let [first, second, third] = LeakWatch::steps_with_a_look(steps).map(walk_after);
    Some([first?, second?, third?]).filter(|walks| walks.iter().all(|&walk| card.can_look_at(walk)))
}

fn readings(record: &Record, pass: &Pass, steps: usize, card: &CardRecord) -> Vec<Reading> {
    let level_after = |step: usize| pass.readings[step - 1].cards.on(card.device);
    let highest_in = |step: usize| {
        let previous = level_after(step - 1);
        let level = level_after(step);
        if card.has_history_at(previous.time) && previous.time <= level.time {
            card.highest(previous.time..level.time, previous.allocated)
        } else {
            // Where memory grows, the peak so far is that of the latest step.
            level.peak_allocated.max(level.allocated)
        }
    };
    let [_, middle, last] = LeakWatch::steps_with_a_look(steps);
    let was_alone = heap_outgrows_the_recording(record, pass, steps);

    let mut readings = Vec::new();
    for (step, reading) in (1..).zip(&pass.readings[..steps]) {
        let level = reading.cards.on(card.device);
        readings.push(Reading {
            level: level.into(),
            // Only these two steps are asked how high they went, and finding that out is costly.
            highest: if step == middle || step == last {
                highest_in(step)
            } else {
                level.allocated
            },
            host_before: reading.host_before.into(),
            host_after: reading.host_after.into(),
            was_alone,
        });
    }
    readings
}

/// The recording shares the program's heap. So the heap's total says something of the program only
/// where it grows by far more than the recording can. Smaller growth shows in the holders.
fn heap_outgrows_the_recording(record: &Record, pass: &Pass, steps: usize) -> bool {
    let [warm_up, ..] = LeakWatch::steps_with_a_look(steps);
    let clock_after = |step: usize| pass.readings[step - 1].cards.total_time();
    let blocks = clock_after(steps).saturating_sub(clock_after(warm_up));
    let recording = match record.real {
        Some(_) => blocks.min(BLOCKS_OF_A_REAL_RECORDING) * MOST_HEAP_FOR_A_REAL_BLOCK,
        None => blocks * MOST_HEAP_FOR_A_BLOCK,
    };
    let mut gained = 0;
    for reading in &pass.readings[warm_up..steps] {
        let (Some(before), Some(after)) = (reading.host_before.heap, reading.host_after.heap)
        else {
            return false;
        };
        gained += after as i64 - before as i64;
    }
    // An epoch also saves, logs and starts workers, which leaves the heap too uneven to judge.
    pass.over != LoopOver::Epochs && gained > recording as i64
}

/// What the variables reached in the loop's next pass, or else in the last loop after this one.
fn afterwards(
    record: &Record,
    known: &Loop,
    pass: &Pass,
    card: &CardRecord,
) -> Result<Option<Holdings>> {
    let Some(last) = pass.readings.last() else { return Ok(None) };
    let starts_later = |other: &&Pass| other.before.total_time() >= last.cards.total_time();
    // Without a card the clock stands still, but walks are numbered in order.
    let last_walk = pass.readings.iter().filter_map(|reading| reading.walk).max();
    let walks_in = |other: &Pass| -> Vec<usize> {
        let walks = other.readings.iter().filter_map(|reading| reading.walk);
        walks.filter(|&walk| Some(walk) > last_walk).collect()
    };
    let is_another = |other: &&Pass| !std::ptr::eq(*other, pass);
    let in_next_pass =
        known.passes.iter().filter(is_another).filter(starts_later).flat_map(walks_in).min();

    // Only a pass that has ended can have let go of anything.
    let all_passes = record.loops.iter().flat_map(|other| &other.passes);
    let later = all_passes.filter(is_another).filter(starts_later);
    let in_later_loop = later.flat_map(walks_in).max().filter(|_| pass.was_cut || pass.is_complete);

    match in_next_pass.or(in_later_loop).filter(|&walk| card.can_look_at(walk)) {
        Some(walk) => Ok(Some(card.look(walk)?.holdings)),
        None => Ok(None),
    }
}
