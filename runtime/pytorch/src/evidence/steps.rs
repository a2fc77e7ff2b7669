//! Finds where the steps of a recorded run end. PyTorch does not record that.
//!
//! Training shows in the phases of its blocks. Any other loop shows only in its rhythm: the same
//! stacks come back again and again.

use oomph_diagnosis::{Loop, LoopKind, main_rhythm};
use oomph_memory::{Lifetime, Phase, Stack};
use rustc_hash::FxHashMap;

/// Fewer rounds than this are no loop.
const LEAST_ROUNDS: usize = 3;
/// A line makes no more blocks than this in a row, unless it is a loop of its own.
const MOST_BLOCKS_OF_A_LINE: usize = 8;

/// The loop of training, and then any loop after it, such as an evaluation.
///
/// `traced` has the blocks that the trace made, and `stacks` has the stack of each.
pub(super) fn find_loops(traced: &[Lifetime], stacks: &[Option<&Stack>]) -> Vec<Loop> {
    let ends = training_step_ends(traced, stacks);
    let end_of_training = ends.last().copied().unwrap_or(0);
    let trained = traced.partition_point(|lifetime| lifetime.block.serial < end_of_training);
    let shortest_step = ends.windows(2).map(|pair| pair[1] - pair[0]).min();

    let mut loops = vec![Loop { ends, kind: LoopKind::Marked }];
    if is_longer_than_a_step(traced.len() - trained, shortest_step.unwrap_or(trained as u64))
        && let Some(later_loop) = loop_by_rhythm(&traced[trained..], &stacks[trained..])
    {
        loops.push(later_loop);
    }
    loops
}

/// The layers of an unfinished step have a rhythm too, and must not be taken for a loop.
fn is_longer_than_a_step(blocks: usize, blocks_of_a_step: u64) -> bool {
    // Steps differ a little in their number of blocks.
    let slack = blocks_of_a_step / 4;
    blocks as u64 > blocks_of_a_step + slack
}

/// The ends of the optimizer's steps, or else the ends of the backward passes.
fn training_step_ends(traced: &[Lifetime], stacks: &[Option<&Stack>]) -> Vec<u64> {
    let starts_backward = |stack: &Option<&Stack>| stack.is_some_and(|stack| stack.starts_backward);
    // Hooks interrupt a backward pass, so its call is a better start than a change of phase.
    let has_backward_calls = stacks.iter().any(starts_backward);

    let mut optimizer = PassEnds::default();
    let mut backward = PassEnds::default();
    let mut previous_phase = Phase::Forward;
    for (lifetime, stack) in traced.iter().zip(stacks) {
        let phase = lifetime.block.origin.phase;
        let ends = match phase {
            Phase::Optimizer => Some(&mut optimizer),
            Phase::Backward => Some(&mut backward),
            _ => None,
        };
        let starts_pass = if phase == Phase::Backward && has_backward_calls {
            starts_backward(stack)
        } else {
            phase != previous_phase
        };
        match ends {
            Some(ends) if starts_pass => ends.start_pass(lifetime),
            Some(ends) => ends.extend_pass(lifetime),
            None => {}
        }
        previous_phase = phase;
    }

    if backward.times.is_empty() || optimizer.keeps_up_with(&backward) {
        optimizer.times
    } else {
        backward.times
    }
}

/// The time just after the last block of each backward pass, or of each step of an optimizer.
#[derive(Default)]
struct PassEnds {
    times: Vec<u64>,
}

impl PassEnds {
    fn start_pass(&mut self, first: &Lifetime) {
        self.times.push(first.block.serial + 1);
    }

    fn extend_pass(&mut self, latest: &Lifetime) {
        self.times.pop();
        self.start_pass(latest);
    }

    /// Whether these passes go on into the second half of the others. An optimizer that works in
    /// place does not, because it allocates only in its first step.
    fn keeps_up_with(&self, others: &Self) -> bool {
        // The last of the others may be unfinished.
        let last_but_one = others.times.iter().rev().nth(1).copied().unwrap_or(0);
        let halfway = last_but_one / 2;
        self.times.len() >= LEAST_ROUNDS && self.times.last().is_some_and(|&last| last > halfway)
    }
}

/// A round starts with the first block that some line outside all modules makes.
fn loop_by_rhythm(lifetimes: &[Lifetime], stacks: &[Option<&Stack>]) -> Option<Loop> {
    let recurring = recurrences(lifetimes, stacks);
    let mut candidates = recurring.iter().map(Vec::as_slice).collect();
    // A main loop lasts for a third of the trace.
    let starts = once_a_round(main_rhythm(&mut candidates, lifetimes.len() as u64 / 3)?);

    let first_block = &lifetimes[(starts[0] - lifetimes[0].block.serial) as usize].block;
    Some(Loop {
        ends: starts[1..].to_vec(),
        kind: LoopKind::Rhythm { line: first_block.origin.site.clone() },
    })
}

/// All operations of a line have one stack, so a few of its blocks in a row start only one round.
fn once_a_round(times: &[u64]) -> Vec<u64> {
    let runs: Vec<&[u64]> = times.chunk_by(|time, next| time + 1 == *next).collect();
    if runs.len() < LEAST_ROUNDS || runs.iter().any(|run| run.len() > MOST_BLOCKS_OF_A_LINE) {
        return times.to_vec();
    }
    runs.iter().map(|run| run[0]).collect()
}

/// The times at which each stack made a block, for the stacks that come back. Only those count that
/// make the first block of a line outside all modules.
fn recurrences(lifetimes: &[Lifetime], stacks: &[Option<&Stack>]) -> Vec<Vec<u64>> {
    let mut times_by_path: FxHashMap<u64, Vec<u64>> = FxHashMap::default();
    let mut previous_outer_path = None;
    for stack in stacks.iter().flatten() {
        if stack.outer_path.is_some() && stack.outer_path != previous_outer_path {
            times_by_path.entry(stack.path).or_default();
        }
        previous_outer_path = stack.outer_path;
    }

    for (lifetime, stack) in lifetimes.iter().zip(stacks) {
        if let Some(stack) = stack
            && let Some(times) = times_by_path.get_mut(&stack.path)
        {
            times.push(lifetime.block.serial);
        }
    }
    times_by_path.into_values().filter(|times| times.len() >= LEAST_ROUNDS).collect()
}
