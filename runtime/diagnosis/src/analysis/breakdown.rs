//! The blocks of one moment, by role, by module and by line.

use std::collections::BTreeMap;

use oomph_memory::{Block, Role};

use crate::analysis::lines::{LineUse, by_line};
use crate::analysis::modules::{ModuleUse, by_module};
use crate::analysis::roles::by_role;

/// The blocks that were alive at one moment.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Bytes by what they are used for.
    pub roles: BTreeMap<Role, u64>,
    /// Bytes by the module that made them, the most first. Blocks that no module made are left out.
    pub modules: Vec<ModuleUse>,
    /// Bytes by the line that made them, the most first.
    pub lines: Vec<LineUse>,
}

impl Breakdown {
    pub(crate) fn new(blocks: &[&Block]) -> Self {
        Self {
            roles: by_role(blocks.iter().copied()),
            modules: by_module(blocks),
            lines: by_line(blocks.iter().copied()),
        }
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
