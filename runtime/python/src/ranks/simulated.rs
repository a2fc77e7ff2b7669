//! The ranks of a simulated run.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Result, bail};
use oomph_diagnosis::{Ending, LeftOut, Rank, RankEvidence, Reason, Setting, World};

use crate::events::{LaunchEvent, RankEvent};
use crate::ranks::Ranks;
use crate::scratch::Scratch;
use crate::{ending, record};

/// Few machines have more cards.
const MOST_RANKS_PER_NODE: usize = 8;

/// The cards of each machine in a world of this size. All machines have the same number.
pub fn per_node(size: usize) -> usize {
    (1..=MOST_RANKS_PER_NODE).rfind(|&cards| size.is_multiple_of(cards)).unwrap_or(1)
}

/// Reads what the ranks have left, once torchrun has ended with `status`.
pub fn read(scratch: &Scratch, status: ExitStatus, size: u64, setting: &Setting) -> Result<Ranks> {
    let events = scratch.rank_events();
    let (running, ordinary) = started_ranks(&events, status)?;
    let folder_of = |rank: u64| scratch.probe_folder().join(format!("rank-{rank}"));
    let evidence_of = |rank: u64| record::read(&folder_of(rank), setting.clone());
    let per_node = setting.gpus as u64;

    let mut ranks = Vec::new();
    let mut left_out = Vec::new();
    for &number in running {
        let own: Vec<LaunchEvent> = (events.iter().filter(|it| it.rank == Some(number)))
            .map(|it| it.event.clone())
            .collect();
        if !folder_of(number).join(record::RECORD).exists() {
            let problem = ending::without_record(&own, ExitStatus::default());
            let reason = Reason::Unreadable { rank: number, problem };
            left_out.push(LeftOut { name: format!("rank {number}"), reason });
            continue;
        }
        let evidence = evidence_of(number)?;
        let has_failed = evidence.ending == Ending::Failed;
        let mut rank = Rank::of(number, &RankEvidence::Program(evidence.into()))?;
        // Which rank runs out of memory first goes by their steps, which no load on this machine moves.
        rank.failed_at = place_of_failure(&events, number).filter(|_| has_failed);
        place_on_card(&mut rank, &own, per_node);
        ranks.push(rank);
    }
    check_left_out(&left_out, &events, ranks.is_empty())?;

    if let Some(model) = ranks.iter().find(|rank| rank.rank == ordinary).cloned() {
        let others = (0..size).filter(|rank| !running.contains(rank));
        ranks.extend(others.map(|rank| model.twin(rank, rank % per_node)));
        ranks.sort_by_key(|rank| rank.rank);
    }
    let world =
        World { ranks, size, card: Some(setting.card.clone()), is_simulated: true, left_out };
    let main_rank = world.main_rank();
    let main = RankEvidence::Program(evidence_of(main_rank)?.into());
    Ok(Ranks { world, main, snapshot: Some(folder_of(main_rank).join(record::SNAPSHOT)) })
}

/// The ranks that ran and the one that stands for the rest, unless the job has broken down.
fn started_ranks(events: &[RankEvent], status: ExitStatus) -> Result<(&[u64], u64)> {
    let all: Vec<LaunchEvent> = events.iter().map(|it| it.event.clone()).collect();
    if all.contains(&LaunchEvent::TrainsElsewhere) {
        bail!(
            "a rank starts another process that trains. Give oomph the training script itself, \
             since `--ranks` has torchrun start the ranks"
        );
    }
    let mut started = None;
    for RankEvent { rank, event } in events {
        match event {
            LaunchEvent::Refused { problem } => bail!(problem.clone()),
            LaunchEvent::Died { exit_code } => {
                // Python gives a signal as a negative code.
                let raw = if *exit_code < 0 { -exit_code } else { exit_code << 8 };
                let ending = ending::sudden_end(ExitStatus::from_raw(raw));
                bail!("in rank {}, {ending}", rank.unwrap_or_default())
            }
            LaunchEvent::World { running, ordinary } => started = Some((&running[..], *ordinary)),
            _ => {}
        }
    }
    match started {
        Some(started) if all.contains(&LaunchEvent::Started) => Ok(started),
        _ => bail!(ending::without_record(&[], status)),
    }
}

/// A rank may have no work on a card. One that has failed before it got there is an error.
fn check_left_out(left_out: &[LeftOut], events: &[RankEvent], is_all: bool) -> Result<()> {
    let first_to_fail = events.iter().find(|it| it.event.is_failure()).and_then(|it| it.rank);
    let mut problems = left_out.iter().filter_map(|left_out| match &left_out.reason {
        Reason::Unreadable { rank, problem } => Some((*rank, problem)),
        _ => None,
    });
    let of_failure = problems.clone().find(|&(rank, _)| Some(rank) == first_to_fail);
    match of_failure.or(problems.next().filter(|_| is_all)) {
        Some((rank, problem)) => bail!("in rank {rank}, {problem}"),
        None => Ok(()),
    }
}

fn place_of_failure(events: &[RankEvent], rank: u64) -> Option<f64> {
    let place = events.iter().position(|it| it.rank == Some(rank) && it.event.is_failure());
    place.map(|place| place as f64)
}

/// A program that hides the other ranks' cards from each rank has its own as GPU 0.
fn place_on_card(rank: &mut Rank, events: &[LaunchEvent], per_node: u64) {
    for event in events {
        if let LaunchEvent::HasCards { count, default } = event
            && *count == per_node
        {
            rank.own_card = Some(rank.rank % per_node);
            rank.default_card = Some(*default);
        }
    }
}
