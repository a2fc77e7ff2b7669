//! Blocks that were alive at the peak and never used again, by what kept them.

use std::collections::BTreeMap;

use super::{Finding, FindingKind};
use crate::snapshot::Block;
use crate::{History, Life, Phase, Role, Site};

/// An operation allocates its result among this many blocks.
const BLOCKS_OF_AN_OPERATION: u64 = 3;

/// `peak_time` blocks had been made at the peak. Those that are still alive may yet be used.
pub(super) fn findings(peak_time: u64, alive: &[&Life], history: &History) -> Vec<Finding> {
    let mut groups = BTreeMap::<FindingKind, Vec<&Block>>::new();
    for life in alive {
        let times = life.usage.last.filter(|&last| last < peak_time).zip(life.freed_at);
        if let Some(kind) = times.and_then(|(used, freed)| keeper(life, used, freed, history)) {
            groups.entry(kind).or_default().push(&life.block);
        }
    }
    // During backward, a finished gradient waits for the optimizer whatever the code does.
    if alive.last().is_some_and(|last| last.block.origin.phase != Phase::Forward) {
        groups.remove(&FindingKind::OldGradients);
    }
    let describe = |(kind, blocks): (FindingKind, Vec<&Block>)| {
        Finding::of(kind, &blocks, |size, at| words(kind, size, at))
    };
    groups.into_iter().filter_map(describe).collect()
}

fn keeper(life: &Life, used: u64, freed: u64, history: &History) -> Option<FindingKind> {
    let origin = &life.block.origin;
    match (origin.role, origin.phase) {
        (Role::Gradient, _) => return Some(FindingKind::OldGradients),
        (Role::Activation | Role::Other, Phase::Forward) => {}
        _ => return None,
    }
    if life.usage.awaited_backward {
        return Some(FindingKind::UnusedGraph);
    }
    // The line that was running at a time is that of the last block made before it.
    let line_at = |time: u64| history.made_at(time - 1)?.block.origin.site.as_ref();
    let (made_on, used_on, freed_on) = (origin.site.as_ref()?, line_at(used)?, line_at(freed)?);
    // An operation with several results touches the first once the last exists.
    let last_user = &history.made_at(used - 1)?.block.origin;
    let is_consumed = used > life.block.serial + 1
        && (last_user.in_loop() != origin.in_loop() || last_user.shape == origin.shape);
    let is_replaced = (freed.saturating_sub(BLOCKS_OF_AN_OPERATION).max(used)..freed)
        .filter_map(|time| history.made_at(time))
        .any(|new| new.block.origin.in_loop() == origin.in_loop());
    let name = bound_names(made_on).next();
    let rebinds = |line: &Site| {
        bound_names(line).skip(usize::from(line == made_on)).any(|other| Some(other) == name)
    };
    let continues = |line: &Site| line.code().is_some_and(|code| code.starts_with('.'));
    // A result that a function or a module returned has another line than the chain that it starts.
    let starts_chain = name.is_none() && used_on.code().is_some_and(|code| code.contains(")."));
    let is_one_statement = (used_on == freed_on || continues(freed_on))
        && (made_on == used_on || starts_chain || continues(used_on));
    Some(match () {
        () if is_replaced && !(is_consumed && used_on == freed_on) => FindingKind::PreviousValue,
        () if rebinds(used_on) || rebinds(freed_on) => FindingKind::Shadowed,
        () if is_consumed && is_one_statement => FindingKind::Chain,
        () => FindingKind::Unused,
    })
}

/// The names that follow `let` on a line.
fn bound_names(line: &Site) -> impl Iterator<Item = &str> {
    let words = line.code().unwrap_or_default().split(|c: char| !(c.is_alphanumeric() || c == '_'));
    let words = words.filter(|word| !word.is_empty() && *word != "mut");
    words.clone().zip(words.skip(1)).filter(|pair| pair.0 == "let").map(|pair| pair.1)
}

fn words(kind: FindingKind, size: &str, at: &str) -> [String; 2] {
    let (what, fix) = match kind {
        FindingKind::UnusedGraph => (
            "was saved for a backward pass that never came",
            "Run that code under `no_grad(|| …)`.",
        ),
        FindingKind::OldGradients => (
            "were the last step's gradients, which nothing read again",
            "Call `zero_grad()` right after `step()`.",
        ),
        FindingKind::PreviousValue => (
            "was a variable's previous value, which stays until the new one exists",
            "Drop it first, or declare it inside the loop.",
        ),
        FindingKind::Chain => (
            "was kept only by a chain of calls, whose results all live to the end of the statement",
            "Assign one operation at a time: `x = f(&x);`.",
        ),
        FindingKind::Shadowed => (
            "was kept only by a shadowed `let`, which lives to the end of its scope",
            "Write `let mut x` once, and then `x = f(&x);`.",
        ),
        _ => (
            "was kept after its last use",
            "Bind it to a variable, and `drop` that once you are done.",
        ),
    };
    [format!("{size} {what}, above all from {at}."), fix.into()]
}
