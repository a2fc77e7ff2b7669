//! Which blocks a tensor keeps in memory, for reports such as `:who`.
//!
//! That is its own block, unless it was freed, and any block that would stay for its sake. So what
//! dropping a variable frees comes out right under a budget too.

use std::sync::Arc;

use oomph_kernels::Buffer;
use rustc_hash::FxHashMap;

use super::{Lineage, Loss, ValueId};
use crate::tracer::SharedPointer;

/// A block that a tensor keeps, alone or with others.
pub(in crate::budget) struct Share {
    pub(in crate::budget) block: Arc<Buffer>,
    /// Counts all tensors that keep the block.
    pub(in crate::budget) pointer: SharedPointer,
    /// Whether the block has the tensor's own values.
    pub(in crate::budget) is_own: bool,
}

/// The blocks that would outlive their storage.
#[derive(Default)]
pub(super) struct Sharing {
    /// For each such block, the live values that it stays for.
    keepers: FxHashMap<ValueId, Vec<ValueId>>,
    /// The other way round.
    kept_for: FxHashMap<ValueId, Vec<ValueId>>,
}

impl Lineage {
    pub(in crate::budget) fn shares_of(&mut self, id: ValueId) -> Vec<Share> {
        let sharing = self.sharing.take().unwrap_or_else(|| self.find_sharing());
        let share = |&shared: &ValueId| {
            let block = self.block(shared)?;
            let keepers = sharing.keepers.get(&shared).into_iter().flatten().chain([&shared]);
            let owners = keepers.map(|keeper| self.owners(*keeper)).sum();
            let pointer = SharedPointer { address: Arc::as_ptr(&block).addr(), owners };
            Some(Share { block, pointer, is_own: shared == id })
        };
        let kept = sharing.kept_for.get(&id).into_iter().flatten();
        let shares = [&id].into_iter().chain(kept).filter_map(share).collect();
        self.sharing = Some(sharing);
        shares
    }

    /// How many tensors have a value. A storage that was overwritten has another by now.
    fn owners(&self, id: ValueId) -> usize {
        let value = &self.values[&id];
        if value.claims > 0 { value.storage.owners() } else { 0 }
    }

    fn find_sharing(&self) -> Sharing {
        let mut sharing = Sharing::default();
        let mut in_memory =
            Vec::from_iter(self.values.keys().filter(|id| self.values[id].block.is_some()));
        // A value's dependents are later, and so are known by the time that it is reached.
        in_memory.sort_unstable_by(|earlier, later| later.cmp(earlier));
        for &id in in_memory {
            let mut keepers = Vec::new();
            for dependent in self.dependents_that_would_keep(id) {
                if self.values[&dependent].claims > 0 {
                    keepers.push(dependent);
                } else {
                    keepers.extend(sharing.keepers.get(&dependent).into_iter().flatten());
                }
            }
            keepers.sort_unstable();
            keepers.dedup();
            for &keeper in &keepers {
                sharing.kept_for.entry(keeper).or_default().push(id);
            }
            sharing.keepers.insert(id, keepers);
        }
        sharing
    }

    fn dependents_that_would_keep(&self, id: ValueId) -> Vec<ValueId> {
        let value = &self.values[&id];
        let is_constant = value.source.is_none();
        if !is_constant && value.demand == 0 {
            return Vec::new();
        }
        let mut dependents = self.dependents(id);
        let is_kept = self.kept.contains(&id);
        if !(is_kept || is_constant && self.is_worth_keeping(id, &dependents, Loss::Dropped)) {
            dependents.retain(|dependent| self.values[dependent].is_missing);
        }
        dependents
    }
}
