//! Corrects the origins that single stacks suggested, by what the order of the trace shows.

use std::sync::Arc;

use oomph_memory::{
    BEFORE_THE_RECORDING, BlockState, Card, Lifetime, Origin, Phase, Role, Segment, Site, Stack,
};
use rustc_hash::FxHashMap;

/// A call of `backward()`. Its work is done on another thread, whose stacks lack the call.
pub(super) struct BackwardCall {
    /// The user's line that made the call.
    site: Option<Site>,
    /// Whether other stacks in the trace have frames, so that an empty stack means something.
    trace_has_frames: bool,
}

impl BackwardCall {
    /// Whether a request with this stack is part of the call's work.
    fn claims(&self, stack: &Stack) -> bool {
        let is_in_backward = stack.origin.phase == Phase::Backward;
        let is_on_thread_without_python = stack.is_empty && self.trace_has_frames;
        !stack.has_users_line && (is_in_backward || is_on_thread_without_python)
    }

    /// The origin of a request that came after this call and before the next.
    pub fn origin_of(&self, stack: &Stack) -> Arc<Origin> {
        if !self.claims(stack) {
            return stack.origin.clone();
        }
        let mut origin = Origin::clone(&stack.origin);
        if stack.is_empty {
            origin.role = Role::Gradient;
            origin.phase = Phase::Backward;
            origin.operation = "backward";
        }
        origin.site = self.site.clone().or(origin.site);
        Arc::new(origin)
    }
}

/// Gives every block its final origin, and returns the last call of `backward()`.
///
/// `stacks` belong to the last of the lifetimes, which are those that the trace made.
pub(super) fn settle(lifetimes: &mut [Lifetime], stacks: &[Option<&Stack>]) -> BackwardCall {
    let (earlier, traced) = lifetimes.split_at_mut(lifetimes.len() - stacks.len());
    if !traced.is_empty() {
        label_unknown_earlier_blocks(earlier);
    }
    let last_call = attribute_to_backward_calls(traced, stacks);
    correct_guessed_roles(traced);
    last_call
}

/// Gives the occupied blocks of these segments the origins of their lifetimes.
pub(super) fn copy_to_blocks(lifetimes: &[Lifetime], segments: &mut [Segment]) {
    for block in segments.iter_mut().flat_map(|segment| &mut segment.blocks) {
        if block.state != BlockState::Free
            && let Some(lifetime) = lifetimes.get(block.serial as usize)
            && lifetime.block.address == block.address
        {
            block.origin = lifetime.block.origin.clone();
        }
    }
}

fn label_unknown_earlier_blocks(earlier: &mut [Lifetime]) {
    let mut label = Origin::default();
    label.operation = BEFORE_THE_RECORDING;
    let label = Arc::new(label);
    for lifetime in earlier {
        if *lifetime.block.origin == Origin::default() {
            lifetime.block.origin = label.clone();
        }
    }
}

/// Gives the blocks of each backward pass the line of its call, and returns the last call.
fn attribute_to_backward_calls(traced: &mut [Lifetime], stacks: &[Option<&Stack>]) -> BackwardCall {
    let trace_has_frames = stacks.iter().flatten().any(|stack| stack.origin.site.is_some());
    let mut call = BackwardCall { site: None, trace_has_frames };
    // Blocks with the same stack under the same call share one origin.
    let mut origins_by_path: FxHashMap<u64, Arc<Origin>> = FxHashMap::default();
    for (lifetime, stack) in traced.iter_mut().zip(stacks) {
        let Some(stack) = stack else { continue };
        if stack.starts_backward && stack.origin.site != call.site {
            call.site = stack.origin.site.clone();
            origins_by_path.clear();
        } else if call.claims(stack) {
            let origin = origins_by_path.entry(stack.path).or_insert_with(|| call.origin_of(stack));
            lifetime.block.origin = origin.clone();
        }
    }
    call
}

fn correct_guessed_roles(traced: &mut [Lifetime]) {
    // Blocks that shared an origin and get the same role still share one.
    let mut corrected: FxHashMap<(Arc<Origin>, Role), Arc<Origin>> = FxHashMap::default();
    let is_same_phase = |earlier: &Lifetime, later: &Lifetime| {
        earlier.block.origin.phase == later.block.origin.phase
    };
    for phase in traced.chunk_by_mut(is_same_phase) {
        let end_of_phase = phase[phase.len() - 1].block.serial + 1;
        for lifetime in phase {
            let Some(role) = better_role(lifetime, end_of_phase) else { continue };
            let origin = &mut lifetime.block.origin;
            let with_role = corrected.entry((origin.clone(), role)).or_insert_with(|| {
                let mut copy = Origin::clone(origin);
                copy.role = role;
                Arc::new(copy)
            });
            *origin = with_role.clone();
        }
    }
}

/// The role that a block's fate shows, if that differs from what its stack suggested.
fn better_role(lifetime: &Lifetime, end_of_phase: u64) -> Option<Role> {
    let block = &lifetime.block;
    // oomph's own snapshots record their roles.
    if block.origin.is_exact() {
        return None;
    }
    match lifetime.freed_at {
        // A block that an optimizer frees within its step is a temporary, and not its state.
        Some(freed) if block.origin.role == Role::OptimizerState && freed <= end_of_phase => {
            Some(Role::Other)
        }
        // Only cuBLAS keeps a block of this odd size. Hopper's round size could be any tensor's.
        None if block.requested_size == Card::workspace_for(false) => Some(Role::Workspace),
        _ => None,
    }
}
