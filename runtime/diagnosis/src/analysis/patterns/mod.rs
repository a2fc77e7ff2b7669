//! What stands out among the blocks of one moment. The rules look at shapes and roles, and at which
//! blocks an operation read.

mod copies;
mod passes;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use copies::{SecondCopy, concatenation, joins};
use oomph_memory::{Block, History, Mark, Origin, Phase, Role};
pub(crate) use passes::is_one_pass_over_layers;
use passes::several_passes;

use crate::analysis::finding::{Finding, Pattern};

/// Broadcasts, logits and several passes are all ordinary. They stand out from this share of all
/// bytes on.
const LARGE_SHARE: f64 = 0.25;
/// The name of the operation whose result shows the logits of a loss.
pub const LOG_SOFTMAX: &str = "log_softmax";
/// From so many classes on, scores can outweigh a network's other results.
const MANY_CLASSES: usize = 4096;
/// Batches of uneven lengths differ by less than this factor.
const FAR_LARGER: u64 = 8;

/// What the shapes and the roles of some blocks show.
pub(crate) fn in_blocks(blocks: &[&Block], history: &History) -> Vec<Finding> {
    let mut findings: Vec<Finding> = optimizer_temporaries(blocks).into_iter().collect();
    // The other rules need shapes and module paths, which PyTorch's stacks do not have.
    let exact = select(blocks, Origin::is_exact);
    if exact.is_empty() {
        return findings;
    }
    let total_bytes: u64 = blocks.iter().map(|block| block.size).sum();
    let ordinary =
        [broadcast(&exact, history), logits(&exact, history), several_passes(&exact, history)];
    for finding in ordinary.into_iter().flatten() {
        if finding.bytes as f64 >= LARGE_SHARE * total_bytes as f64 {
            findings.push(finding);
        }
    }
    findings
}

/// The failed step's blocks, if its request is far larger than the same operation's in earlier
/// steps.
pub(crate) fn larger_step(
    request: &Block,
    blocks: &[&Block],
    history: &History,
) -> Option<Finding> {
    // An optimizer's tensors follow the weights that it trains, and not the batch.
    if !request.origin.is_exact() || request.origin.phase == Phase::Optimizer {
        return None;
    }
    let step_start = last_step_end(request.serial, history)?;
    let earlier = history.made_before(step_start).iter().map(|lifetime| &lifetime.block);
    let usual = earlier
        .filter(|block| block.origin.in_loop() == request.origin.in_loop())
        .max_by_key(|block| block.size)?;
    if request.size / FAR_LARGER < usual.size {
        return None;
    }
    let of_this_step: Vec<&Block> =
        blocks.iter().copied().filter(|block| block.serial >= step_start).collect();
    let pattern =
        Pattern::LargerStep { request: request.origin.clone(), usual: usual.origin.clone() };
    Finding::of(pattern, &of_this_step)
}

/// The graph that a model in eval mode has recorded up to a failed request.
pub(crate) fn graph_of_evaluation(
    request: &Block,
    alive: &[&Block],
    history: &History,
) -> Option<Finding> {
    if request.origin.phase != Phase::Forward || trains_in_eval_mode(history) {
        return None;
    }
    Finding::of(Pattern::GraphOfEvaluation, &select(alive, |origin| origin.is_of_evaluation))
}

/// Whether the last backward pass went through a model in eval mode, as it does with frozen batch
/// statistics or for an input's gradient. Such a graph is meant.
fn trains_in_eval_mode(history: &History) -> bool {
    let Some(&end) = history.times_of(Mark::Backward).last() else { return false };
    let mut earlier = history.made_before(end).iter().map(|lifetime| &lifetime.block.origin);
    let loss = earlier.rfind(|origin| {
        origin.phase == Phase::Forward && origin.role == Role::Activation && !origin.no_grad
    });
    loss.is_some_and(|origin| origin.is_of_evaluation)
}

/// The tensors of the one broadcast shape that holds the most bytes.
fn broadcast(blocks: &[&Block], history: &History) -> Option<Finding> {
    let mut bytes_by_shape = HashMap::<&[usize], u64>::new();
    for block in select(blocks, is_passing) {
        *bytes_by_shape.entry(&block.origin.shape).or_default() += block.size;
    }
    let cause = recent_origins(blocks, history)
        .filter(|origin| origin.phase == Phase::Forward && !origin.broadcast_from.is_empty())
        .max_by_key(|origin| bytes_by_shape.get(&origin.shape[..]))?;
    let same_shape = select(blocks, |origin| is_passing(origin) && origin.shape == cause.shape);
    let finding = Finding::of(Pattern::Broadcast { cause: cause.clone() }, &same_shape)?;
    Some(Finding { site: cause.site.clone(), ..finding })
}

/// What an optimizer allocated in its step and does not keep as state.
fn optimizer_temporaries(blocks: &[&Block]) -> Option<Finding> {
    let temporaries =
        select(blocks, |origin| origin.phase == Phase::Optimizer && origin.role == Role::Other);
    let step = temporaries.last()?.origin.site.clone();
    Finding::of(Pattern::OptimizerTemporaries { step }, &temporaries)
}

/// The tensors that have the size of the largest softmax over many classes.
fn logits(blocks: &[&Block], history: &History) -> Option<Finding> {
    let classes_of = |origin: &Origin| origin.shape.last().copied().unwrap_or(0);
    let elements_of = |origin: &Origin| origin.shape.iter().product::<usize>();
    let scores = recent_origins(blocks, history)
        .filter(|origin| origin.operation == LOG_SOFTMAX && classes_of(origin) >= MANY_CLASSES)
        .max_by_key(|origin| elements_of(origin))?;
    let classes = classes_of(scores);
    let elements = elements_of(scores);
    let same_size = select(blocks, |origin| {
        is_passing(origin) && elements_of(origin) == elements && classes_of(origin) == classes
    });
    let finding = Finding::of(Pattern::Logits { rows: elements / classes, classes }, &same_size)?;
    Some(Finding { site: scores.site.clone(), ..finding })
}

fn select<'a>(blocks: &[&'a Block], is_wanted: impl Fn(&Origin) -> bool) -> Vec<&'a Block> {
    blocks.iter().copied().filter(|block| is_wanted(&block.origin)).collect()
}

/// Whether a block belongs to one step, and not to the whole run.
fn is_passing(origin: &Origin) -> bool {
    !matches!(origin.role, Role::Parameter | Role::OptimizerState | Role::Workspace)
        && !Role::OF_RANKS.contains(&origin.role)
}

fn last_step_end(time: u64, history: &History) -> Option<u64> {
    history.step_ends().into_iter().rfind(|&end| end <= time)
}

/// The origins of these blocks, and of all that their step has made. The cause of a large tensor
/// may be freed already.
fn recent_origins<'a>(
    blocks: &[&'a Block],
    history: &'a History,
) -> impl Iterator<Item = &'a Arc<Origin>> {
    let newest = blocks.iter().map(|block| block.serial).max().unwrap_or(0);
    let step_start = last_step_end(newest, history).unwrap_or(0);
    let made = history.made_before(newest + 1).iter().map(|lifetime| &lifetime.block);
    let made_in_step = made.filter(move |block| block.serial >= step_start);
    blocks.iter().copied().chain(made_in_step).map(|block| &block.origin)
}
