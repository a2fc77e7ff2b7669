//! What stands out among the blocks of one moment. Each rule looks at structure alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::lines::{by_line, place};
use crate::snapshot::Block;
use crate::units::{format_size, grouped};
use crate::{History, Origin, Phase, Role, Site};

/// Memory that a change to the code would save.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Why it is there.
    pub kind: FindingKind,
    /// How much it is.
    pub bytes: u64,
    /// The line that made most of it.
    pub site: Option<Site>,
    /// What it is, in a sentence.
    pub explanation: String,
    /// What to do about it.
    pub fix: String,
}

/// The kinds of [`Finding`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A result that broadcasting made larger than each of its operands.
    Broadcast,
    /// A failed step whose tensors are far larger than those of the steps before it.
    LargerStep,
    /// The temporaries of an optimizer's step.
    OptimizerTemporaries,
    /// Scores for a great many classes, with their softmax and their gradients.
    Logits,
    /// The graphs of several passes through one model, all alive at once.
    SeveralPasses,
    /// What was saved for a backward pass that never came.
    UnusedGraph,
    /// A variable's old value, which lives until the new one exists.
    PreviousValue,
    /// The last step's gradients, kept through the next forward pass.
    OldGradients,
    /// Results in a chain of calls, which live to the end of their statement.
    Chain,
    /// The values of shadowed `let`s, which live to the end of their scope.
    Shadowed,
    /// Values that a variable kept after their last use.
    Unused,
}

/// A finding has to be this share of all bytes: one in so many.
const LEAST_SHARE: u64 = 20;
/// From so many classes on, scores can outweigh a network's other results.
const MANY_CLASSES: usize = 4096;
/// Batches of uneven lengths differ by less than this factor.
const FAR_LARGER: u64 = 8;

impl Finding {
    /// `words` gets the size and the place, and returns the explanation and the fix.
    pub(super) fn of(
        kind: FindingKind,
        blocks: &[&Block],
        words: impl FnOnce(&str, &str) -> [String; 2],
    ) -> Option<Self> {
        let largest = by_line(blocks.iter().copied()).into_iter().next()?;
        let bytes = blocks.iter().map(|block| block.size).sum();
        let at = format!("`{}` at {}", largest.operation, place(largest.site.as_ref()));
        let [explanation, fix] = words(&format_size(bytes), &at);
        Some(Self { kind, bytes, site: largest.site, explanation, fix })
    }

    pub(super) fn text(&self) -> String {
        format!("{} {}", self.explanation, self.fix)
    }
}

/// Keeps those that matter beside `total` bytes, the largest first.
pub(super) fn ranked(mut findings: Vec<Finding>, total: u64) -> Vec<Finding> {
    findings.retain(|finding| finding.bytes >= total / LEAST_SHARE);
    // A slip in the shapes explains whatever else is large, and any other finding can explain why
    // several passes are alive.
    findings.sort_by_key(|finding| {
        let kind = finding.kind;
        (
            kind != FindingKind::Broadcast,
            kind == FindingKind::SeveralPasses,
            Reverse(finding.bytes),
            kind,
        )
    });
    findings
}

/// What the shapes and the roles of some blocks show.
pub(super) fn in_blocks(blocks: &[&Block], history: &History) -> Vec<Finding> {
    let total: u64 = blocks.iter().map(|block| block.size).sum();
    let large = |finding: &Finding| finding.bytes >= total / 4;
    let (broadcast, logits) = (broadcast(blocks, history).filter(large), logits(blocks, history));
    [
        broadcast,
        optimizer_temporaries(blocks),
        logits.filter(large),
        several_passes(blocks).filter(large),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn select<'a>(blocks: &[&'a Block], is_wanted: impl Fn(&Origin) -> bool) -> Vec<&'a Block> {
    blocks.iter().copied().filter(|block| is_wanted(&block.origin)).collect()
}

fn elements(origin: &Origin) -> usize {
    origin.shape.iter().product()
}

fn is_passing(origin: &Origin) -> bool {
    !matches!(origin.role, Role::Parameter | Role::OptimizerState | Role::Workspace)
}

/// The origins of these blocks, and of all made since the step before the last one ended. What
/// caused a large tensor may be freed already.
fn recent<'a>(blocks: &[&'a Block], history: &'a History) -> impl Iterator<Item = &'a Origin> {
    let end = blocks.iter().map(|block| block.serial).max().unwrap_or(0);
    let start = history.step_ends().into_iter().rfind(|&step| step <= end).unwrap_or(0);
    let made = history.lives.iter().map(|life| &life.block);
    let made = made.filter(move |block| (start..=end).contains(&block.serial));
    blocks.iter().copied().chain(made).map(|block| &*block.origin)
}

fn broadcast(blocks: &[&Block], history: &History) -> Option<Finding> {
    let mut bytes_by_shape = HashMap::<&[usize], u64>::new();
    for block in blocks.iter().filter(|block| is_passing(&block.origin)) {
        *bytes_by_shape.entry(&block.origin.shape).or_default() += block.size;
    }
    let cause = recent(blocks, history)
        .filter(|origin| origin.phase == Phase::Forward && !origin.broadcast_from.is_empty())
        .max_by_key(|origin| bytes_by_shape.get(&origin.shape[..]))?;
    let operands = Vec::from_iter(cause.broadcast_from.iter().map(|shape| format!("{shape:?}")));
    let same = select(blocks, |origin| is_passing(origin) && origin.shape == cause.shape);
    let finding = Finding::of(FindingKind::Broadcast, &same, |size, _| {
        let (operands, at) = (operands.join(" and "), place(cause.site.as_ref()));
        [
            format!(
                "`{}` at {at} broadcasts {operands} to {:?}, and tensors of that shape need {size}.",
                cause.operation, cause.shape
            ),
            "If that is a slip, give both the same shape with `squeeze` or `view`. If not, work in chunks.".into(),
        ]
    })?;
    Some(Finding { site: cause.site.clone(), ..finding })
}

/// The failed `request`, which is the last of the blocks, beside what its operation needed before.
pub(super) fn larger_step(blocks: &[&Block], history: &History) -> Option<Finding> {
    let (request, start) = (blocks.last()?, *history.step_ends().last()?);
    let earlier =
        history.lives.iter().map(|life| &life.block).take_while(|block| block.serial < start);
    let usual = earlier
        .filter(|block| block.origin.in_loop() == request.origin.in_loop())
        .max_by_key(|block| block.size)?;
    let mut new = blocks.to_vec();
    new.retain(|block| block.serial >= start && request.size / FAR_LARGER >= usual.size);
    Finding::of(FindingKind::LargerStep, &new, |_, _| {
        let (now, before) = (&request.origin, usual.origin.tensor());
        [
            format!(
                "This step is far larger than earlier ones, in which `{}` needed {before} at most, not {}.",
                now.operation,
                now.tensor()
            ),
            "Look for an outlier in the data, and cap the size of a sample.".into(),
        ]
    })
}

pub(super) fn optimizer_temporaries(blocks: &[&Block]) -> Option<Finding> {
    let temporaries =
        select(blocks, |origin| origin.phase == Phase::Optimizer && origin.role == Role::Other);
    let at = place(temporaries.last()?.origin.site.as_ref());
    Finding::of(FindingKind::OptimizerTemporaries, &temporaries, |size, _| {
        [
            format!("{size} are temporaries of the optimizer's step at {at}, not its state."),
            "An optimizer with `.fused(true)` needs none.".into(),
        ]
    })
}

/// A model's first layer runs once in each pass, where a later one can be in a loop.
fn several_passes(blocks: &[&Block]) -> Option<Finding> {
    let mut models = BTreeMap::<&str, Vec<&Block>>::new();
    for &block in blocks.iter().filter(|block| block.origin.role == Role::Activation) {
        if let Some((model, _)) = block.origin.module.as_ref().and_then(|path| path.split_once('.'))
        {
            models.entry(model).or_default().push(block);
        }
    }
    let (mut counts, mut all) = (Vec::new(), Vec::new());
    for (model, made) in models {
        let largest_of_first = |first: &&Block| {
            let same = made.iter().filter(|it| it.origin.in_loop() == first.origin.in_loop());
            same.max_by_key(|it| it.requested_size)
        };
        let first = made.iter().min_by_key(|block| block.serial).and_then(largest_of_first)?;
        // All models of one type have the same paths, so their passes count together.
        if let passes @ 2.. = made.iter().filter(|block| block.origin == first.origin).count() {
            counts.push(format!("{passes} through `{model}`"));
            all.extend(made);
        }
    }
    Finding::of(FindingKind::SeveralPasses, &all, |size, _| {
        [
            format!("{size} are the graphs of several passes that are alive at once: {}.", counts.join(", ")),
            "Call backward on each term of the loss as soon as it exists, or put each pass into a `checkpoint`. One that needs no gradient belongs under `no_grad`.".into(),
        ]
    })
}

fn logits(blocks: &[&Block], history: &History) -> Option<Finding> {
    let classes = |origin: &Origin| origin.shape.last().copied().unwrap_or(0);
    let scores = recent(blocks, history)
        .filter(|origin| origin.operation == "log_softmax" && classes(origin) >= MANY_CLASSES)
        .max_by_key(|origin| elements(origin))?;
    let same = select(blocks, |origin| {
        is_passing(origin)
            && (elements(origin), classes(origin)) == (elements(scores), classes(scores))
    });
    let finding = Finding::of(FindingKind::Logits, &same, |size, _| {
        let [rows, classes] =
            [elements(scores) / classes(scores), classes(scores)].map(|n| grouped(n as u64));
        let at = place(scores.site.as_ref());
        [
            format!(
                "{size} are the logits of the loss at {at}, with their softmax and gradients: {rows} rows of {classes} classes each."
            ),
            "Compute the last layer and the loss for a chunk of rows at a time, each in a `checkpoint`.".into(),
        ]
    })?;
    Some(Finding { site: scores.site.clone(), ..finding })
}
