//! Bytes by the role that they serve.

use std::collections::BTreeMap;

use oomph_memory::{Block, Role};

/// Sums up blocks. Every role of a single process has an entry, even if no block serves it.
pub(crate) fn by_role<'a>(blocks: impl Iterator<Item = &'a Block>) -> BTreeMap<Role, u64> {
    let usual = Role::ALL.iter().filter(|role| !Role::OF_RANKS.contains(role));
    let mut roles: BTreeMap<Role, u64> = usual.map(|&role| (role, 0)).collect();
    for block in blocks {
        *roles.entry(block.origin.role).or_default() += block.size;
    }
    roles
}

/// The role with the most bytes and those bytes, unless there are no bytes at all.
pub(crate) fn largest_role(roles: &BTreeMap<Role, u64>) -> Option<(Role, u64)> {
    let in_use = roles.iter().map(|(&role, &bytes)| (role, bytes)).filter(|&(_, bytes)| bytes > 0);
    in_use.max_by_key(|&(_, bytes)| bytes)
}
