//! The blocks of one moment, by role, by module and by line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use oomph_memory::{Block, Role};

use crate::analysis::lines;
use crate::analysis::lines::LineUse;

pub(crate) const MODULE_ROWS: usize = 4;

/// What was alive at one moment.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Bytes by what they are used for.
    pub roles: BTreeMap<Role, u64>,
    /// Bytes by the module that made them, the most first. What no module made is left out.
    pub modules: Vec<ModuleUse>,
    /// Bytes by the line that made them, the most first.
    pub lines: Vec<LineUse>,
}

/// The live blocks that a module and its parts made.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ModuleUse {
    /// Such as `ResNet.layer1`.
    pub module: String,
    /// Their bytes, padding included.
    pub bytes: u64,
}

/// Groups by the shortest paths that tell at least three parts apart, and then opens any group that
/// has most of the bytes in a few parts.
fn by_module(blocks: &[&Block]) -> Vec<ModuleUse> {
    let mut leaves = HashMap::<&str, u64>::new();
    for block in blocks.iter().filter(|block| block.origin.role != Role::Workspace) {
        if let Some(module) = &block.origin.module {
            *leaves.entry(module).or_default() += block.size;
        }
    }
    let grouped = |depth: usize| {
        let mut groups = BTreeMap::<&str, u64>::new();
        for (path, bytes) in &leaves {
            // A line in a Python package has no parts.
            let dot = path.match_indices('.').nth(depth).filter(|_| !path.contains(".py:"));
            let end = dot.map_or(path.len(), |dot| dot.0);
            *groups.entry(&path[..end]).or_default() += bytes;
        }
        groups
    };
    let depth = (0..4).find(|&depth| grouped(depth).len() >= leaves.len().min(3)).unwrap_or(4);
    let (mut groups, total) = (grouped(depth), leaves.values().sum::<u64>());
    for depth in depth + 1..=4 {
        let Some((&large, _)) = groups.iter().find(|group| *group.1 > total / 2) else { break };
        let mut parts = grouped(depth);
        parts.retain(|part, _| {
            part.strip_prefix(large).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        });
        if parts.len() > 2 * MODULE_ROWS {
            break;
        }
        groups.remove(large);
        groups.extend(parts);
    }
    let uses = groups.into_iter();
    let mut uses =
        Vec::from_iter(uses.map(|(path, bytes)| ModuleUse { module: path.into(), bytes }));
    uses.sort_by_key(|module| Reverse(module.bytes));
    uses
}

pub(crate) fn by_role<'a>(blocks: impl Iterator<Item = &'a Block>) -> BTreeMap<Role, u64> {
    let mut roles: BTreeMap<Role, u64> = Role::ALL.iter().map(|&role| (role, 0)).collect();
    blocks.for_each(|block| *roles.entry(block.origin.role).or_default() += block.size);
    roles
}

impl Breakdown {
    pub(crate) fn new(blocks: &[&Block]) -> Self {
        let roles = by_role(blocks.iter().copied());
        Self { roles, modules: by_module(blocks), lines: lines::by_line(blocks.iter().copied()) }
    }

    /// The bytes that serve one role.
    pub fn bytes_of(&self, role: Role) -> u64 {
        self.roles.get(&role).copied().unwrap_or(0)
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.roles.values().sum()
    }

    /// The bytes of which no line is known.
    pub(crate) fn bytes_without_line(&self) -> u64 {
        self.lines.iter().filter(|line| line.site.is_none()).map(|line| line.bytes).sum()
    }
}
