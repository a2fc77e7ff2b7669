//! The blocks of one moment, by role, by module and by line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::lines::{self, LineUse, shortened};
use super::{Document, Table};
use crate::Role;
use crate::snapshot::Block;
use crate::units::format_size;

const MODULE_ROWS: usize = 4;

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

pub(super) fn by_role<'a>(blocks: impl Iterator<Item = &'a Block>) -> BTreeMap<Role, u64> {
    let mut roles: BTreeMap<Role, u64> = Role::ALL.iter().map(|&role| (role, 0)).collect();
    blocks.for_each(|block| *roles.entry(block.origin.role).or_default() += block.size);
    roles
}

impl Breakdown {
    pub(super) fn new(blocks: &[&Block]) -> Self {
        let roles = by_role(blocks.iter().copied());
        Self { roles, modules: by_module(blocks), lines: lines::by_line(blocks.iter().copied()) }
    }

    /// The bytes that serve one role.
    pub fn bytes_of(&self, role: Role) -> u64 {
        self.roles.get(&role).copied().unwrap_or(0)
    }

    /// The largest part, such as `13.00 GiB of activations`.
    pub(super) fn largest_part(&self) -> Option<String> {
        let (&role, &bytes) = self.roles.iter().max_by_key(|role| role.1)?;
        let line = self.lines.iter().find(|line| line.role == role)?;
        // "Other" says nothing, so the line has to.
        Some(if role == Role::Other || line.bytes > bytes / 2 {
            let what = if line.blocks > 1 { "tensors such as " } else { "" };
            let (size, place) = (format_size(line.bytes), lines::place(line.site.as_ref()));
            format!("{size} in {what}{}, from `{}` at {place}", line.largest, line.operation)
        } else {
            format!("{} of {role}", format_size(bytes))
        })
    }

    pub(super) fn add_to(&self, document: Document, line_rows: usize) -> Document {
        let total = self.roles.values().sum::<u64>().max(1) as f64;
        let table = |title: &str, rows: Vec<(String, u64)>| {
            let mut table = Table::new(&[title, ">size", ">share"]);
            for (name, bytes) in rows.into_iter().filter(|row| row.1 > 0) {
                let share = bytes as f64 / total;
                let cells = [name, format_size(bytes), format!("{:.0}%", 100.0 * share)];
                table.row_with_bar(cells, share);
            }
            table
        };
        let roles = self.roles.iter().map(|(role, &bytes)| (role.to_string(), bytes));
        let modules =
            self.modules.iter().take(MODULE_ROWS).filter(|row| row.bytes as f64 >= total / 200.0);
        let modules = modules.map(|row| (shortened(&row.module, 48), row.bytes));
        document
            .side_by_side(table("role", roles.collect()), table("module", modules.collect()))
            .table(lines::table("size", &self.lines, line_rows))
    }
}
