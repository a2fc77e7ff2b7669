//! What only the order of a trace tells: where steps end, and whom a block without a line serves.

use std::sync::Arc;

use oomph_diagnosis::{Loop, LoopKind};
use oomph_memory::{BEFORE_THE_RECORDING, Card, Lifetime, Origin, Phase, Role, Site, Stack};
use rustc_hash::FxHashMap;

/// Fewer rounds than this are no loop.
const LEAST_ROUNDS: usize = 3;

/// The last call of `backward()`. Its work is done on another thread, whose stacks lack the call.
#[derive(Default)]
pub(super) struct BackwardCall {
    site: Option<Site>,
    /// Whether other stacks have frames, so that having none means something.
    has_frames: bool,
}

impl BackwardCall {
    fn claims(&self, stack: &Stack) -> bool {
        !stack.has_users_line
            && (stack.origin.phase == Phase::Backward || stack.is_empty && self.has_frames)
    }

    pub fn origin_of(&self, stack: &Stack) -> Arc<Origin> {
        if !self.claims(stack) {
            return stack.origin.clone();
        }
        let mut origin = Origin::clone(&stack.origin);
        if stack.is_empty {
            (origin.role, origin.phase, origin.operation) =
                (Role::Gradient, Phase::Backward, "backward");
        }
        origin.site = self.site.clone().or(origin.site);
        Arc::new(origin)
    }
}

fn with_role(life: &mut Lifetime, role: Role, known: &mut FxHashMap<Arc<Origin>, Arc<Origin>>) {
    let origin = &mut life.block.origin;
    let changed = known.entry(origin.clone()).or_insert_with(|| {
        let mut changed = Origin::clone(origin);
        changed.role = role;
        Arc::new(changed)
    });
    *origin = changed.clone();
}

/// Corrects what single stacks suggested. `stacks` belong to the last of the lives.
pub(super) fn settle_origins(lives: &mut [Lifetime], stacks: &[Option<&Stack>]) -> BackwardCall {
    let has_frames = stacks.iter().flatten().any(|stack| stack.origin.site.is_some());
    let (mut call, mut claimed) = (BackwardCall { site: None, has_frames }, FxHashMap::default());
    let (earlier, traced) = lives.split_at_mut(lives.len() - stacks.len());
    for (life, stack) in
        traced.iter_mut().zip(stacks).filter_map(|(life, stack)| Some((life, (*stack)?)))
    {
        if stack.starts_backward && stack.origin.site != call.site {
            call.site = stack.origin.site.clone();
            claimed.clear();
        } else if call.claims(stack) {
            life.block.origin =
                claimed.entry(stack.path).or_insert_with(|| call.origin_of(stack)).clone();
        }
    }
    let mut unseen = Origin::default();
    unseen.operation = BEFORE_THE_RECORDING;
    let unseen = Arc::new(unseen);
    for life in earlier
        .iter_mut()
        .filter(|life| !stacks.is_empty() && *life.block.origin == Origin::default())
    {
        life.block.origin = unseen.clone();
    }
    // What an optimizer frees within its step is not its state. Our own snapshots know their roles.
    let (mut temporaries, mut workspaces) = Default::default();
    for run in traced.chunk_by_mut(|a, b| a.block.origin.phase == b.block.origin.phase) {
        let end = run[run.len() - 1].block.serial + 1;
        for life in run.iter_mut().filter(|life| life.block.origin.dtype.is_empty()) {
            match (life.freed_at, life.block.origin.role) {
                (Some(freed), Role::OptimizerState) if freed <= end => {
                    with_role(life, Role::Other, &mut temporaries)
                }
                (None, _) if life.block.requested_size == Card::workspace_for(false) => {
                    with_role(life, Role::Workspace, &mut workspaces);
                }
                _ => {}
            }
        }
    }
    call
}

/// Optimizers tell best, then backward passes, then the rhythm of the user's own loop.
/// Training comes first, and then any loop after it, such as an evaluation.
pub(super) fn find_loops(lives: &[Lifetime], stacks: &[Option<&Stack>]) -> Vec<Loop> {
    let traced = &lives[lives.len() - stacks.len()..];
    let starts_backward = |stack: &Option<&Stack>| stack.is_some_and(|it| it.starts_backward);
    // Hooks interrupt a backward pass, so its call is a better start than a change of phase.
    let has_calls = stacks.iter().any(starts_backward);
    let (mut optimizer, mut backward, mut before) = (Vec::new(), Vec::new(), Phase::Forward);
    for (life, stack) in traced.iter().zip(stacks) {
        let phase = life.block.origin.phase;
        let is_new = std::mem::replace(&mut before, phase) != phase;
        let (ends, is_new) = match phase {
            Phase::Optimizer => (&mut optimizer, is_new),
            Phase::Backward => {
                (&mut backward, if has_calls { starts_backward(stack) } else { is_new })
            }
            _ => continue,
        };
        ends.pop_if(|_| !is_new);
        ends.push(life.block.serial + 1);
    }
    // An optimizer that works in place allocates only in its first step.
    let last_backward_but_one = backward.iter().rev().nth(1).copied().unwrap_or(0);
    let keeps_up = |ends: &[u64]| {
        ends.len() >= LEAST_ROUNDS && ends[ends.len() - 1] > last_backward_but_one / 2
    };
    let ends = if keeps_up(&optimizer) || backward.is_empty() { optimizer } else { backward };
    let from = traced.partition_point(|life| Some(&life.block.serial) < ends.last());
    // The layers of an unfinished step have a rhythm too.
    let step = ends.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(from as u64);
    let is_long = (traced.len() - from) as u64 > step + step / 4;
    let rhythm = is_long.then(|| by_rhythm(&traced[from..], &stacks[from..]));
    [Loop { ends, kind: LoopKind::Marked }].into_iter().chain(rhythm.flatten()).collect()
}

/// A round starts with the first block that some line outside all modules makes.
fn by_rhythm(lives: &[Lifetime], stacks: &[Option<&Stack>]) -> Option<Loop> {
    let mut times = FxHashMap::<u64, Vec<u64>>::default();
    let mut before = None;
    for stack in stacks.iter().flatten() {
        if std::mem::replace(&mut before, stack.outer_path) != stack.outer_path && before.is_some()
        {
            times.entry(stack.path).or_default();
        }
    }
    for (life, stack) in lives.iter().zip(stacks) {
        if let Some(times) = stack.and_then(|stack| times.get_mut(&stack.path)) {
            times.push(life.block.serial);
        }
    }
    let mut loops = Vec::from_iter(times.into_values().filter(|times| times.len() >= LEAST_ROUNDS));
    let span = |times: &Vec<u64>| times[times.len() - 1] - times[0];
    let widest = loops.iter().map(span).max()?;
    loops.retain(|times| span(times) >= widest / 2 && span(times) >= lives.len() as u64 / 3);
    // An inner loop is more frequent, and logging rarer, than most lines of the main loop.
    loops.sort_unstable_by_key(|times| (times.len(), times[0]));
    let usual = loops.chunk_by(|a, b| a.len() == b.len()).rev().max_by_key(|same| same.len())?;
    let first = &lives[(usual[0][0] - lives[0].block.serial) as usize];
    Some(Loop {
        ends: usual[0][1..].to_vec(),
        kind: LoopKind::Rhythm { line: first.block.origin.site.clone() },
    })
}
