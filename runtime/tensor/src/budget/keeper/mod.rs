//! What looks after the recorded tensors of one device: it frees them, and brings them back.
//!
//! A keeper lives as long as a budget or one of its tensors does, and any thread may call it. Its
//! lock is never held while an operation runs or a tensor is dropped.

mod claim;
mod record;
mod restore;

use std::sync::{Arc, Mutex, Weak};

pub(super) use claim::Hold;
use oomph_diagnosis::{BudgetReport, BudgetUse, OutOfMemory, OverBudget};
use oomph_kernels::DeviceMemory;
use oomph_memory::Refused;
pub(super) use restore::Recomputation;

use super::lineage::Lineage;
use super::terms::{TermId, Terms};
use crate::device::Device;
use crate::error::Error;
use crate::tensor::lock;

/// Each device that has had a budget, for as long as it exists.
static DEVICES: Mutex<Vec<Known>> = Mutex::new(Vec::new());

struct Known {
    memory: Weak<DeviceMemory>,
    keeper: Weak<Keeper>,
    last_budget: Option<BudgetUse>,
}

fn with_known<T>(device: &Device, work: impl FnOnce(&mut Known) -> T) -> Option<T> {
    let is_wanted = |known: &&mut Known| known.memory.as_ptr() == Arc::as_ptr(device.memory());
    lock(&DEVICES).iter_mut().find(is_wanted).map(work)
}

/// The figures of a device's budget, or else those of its last one.
pub(super) fn report_on(device: &Device) -> BudgetReport {
    let (keeper, last) =
        with_known(device, |known| (known.keeper.upgrade(), known.last_budget)).unwrap_or_default();
    let (present, evicted_bytes) = keeper.map_or((None, 0), |keeper| {
        keeper.with(|state| {
            keeper.note_peak(&mut state.terms);
            (state.terms.latest(), state.lineage.evicted_bytes())
        })
    });
    BudgetReport::new(device.to_string(), present, last, evicted_bytes)
}

pub(super) struct Keeper {
    device: Device,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lineage: Lineage,
    terms: Terms,
    /// Whether a call of [`Keeper::with`] is dropping recipes.
    is_discarding: bool,
}

impl Keeper {
    /// The device's keeper, which is made if it has none.
    pub(super) fn of(device: &Device) -> Arc<Self> {
        let mut devices = lock(&DEVICES);
        devices.retain(|known| known.memory.strong_count() > 0);
        let memory = Arc::downgrade(device.memory());
        let position = devices.iter().position(|known| known.memory.ptr_eq(&memory));
        let position = position.unwrap_or_else(|| {
            devices.push(Known { memory, keeper: Weak::new(), last_budget: None });
            devices.len() - 1
        });
        let known = &mut devices[position];
        known.keeper.upgrade().unwrap_or_else(|| {
            let keeper = Arc::new(Self { device: device.clone(), state: Mutex::default() });
            known.keeper = Arc::downgrade(&keeper);
            keeper
        })
    }

    /// The device's keeper, if a budget is in force there.
    pub(super) fn with_budget_on(device: &Device) -> Option<Arc<Self>> {
        let keeper = with_known(device, |known| known.keeper.upgrade())??;
        let has_budget = lock(&keeper.state).terms.limit().is_some();
        has_budget.then_some(keeper)
    }

    #[cfg(feature = "cells")]
    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = work(&mut state);
        // A user's operation can own tensors, whose drop comes back here and discards further
        // recipes. Those are left to this loop, since the chain can be too long for recursion.
        while !state.is_discarding {
            let discarded = state.lineage.take_discarded();
            if discarded.is_empty() {
                break;
            }
            state.is_discarding = true;
            drop(state);
            drop(discarded);
            state = lock(&self.state);
            state.is_discarding = false;
        }
        result
    }

    fn reserved(&self) -> u64 {
        self.device.memory().inspect(|ledger| ledger.stats().reserved_bytes.all.current)
    }

    /// Puts a budget in force. An error has the fewest bytes that the device could get down to.
    pub(super) fn start_term(&self, bytes: u64) -> Result<TermId, u64> {
        let memory = self.device.memory();
        self.with(|State { lineage, terms, .. }| {
            self.note_peak(terms);
            let limit = terms.limit().map_or(bytes, |outer| outer.min(bytes));
            memory.set_limit(Some(limit));
            while self.reserved() > limit {
                if !lineage.evict_one() {
                    memory.set_limit(terms.limit());
                    return Err(self.reserved());
                }
                memory.empty_cache();
            }
            self.note_peak(terms);
            Ok(terms.start(bytes))
        })
    }

    pub(super) fn end_term(&self, id: TermId) {
        let figures = self.with(|State { terms, .. }| {
            self.note_peak(terms);
            let figures = terms.end(id);
            self.device.memory().set_limit(terms.limit());
            figures
        });
        with_known(&self.device, |known| known.last_budget = figures);
    }

    /// The device's own peak will not do, since the user can reset that.
    fn note_peak(&self, terms: &mut Terms) {
        let peak = self.device.memory().take_recent_reserved_peak();
        terms.count(|figures| figures.peak_reserved = figures.peak_reserved.max(peak));
    }

    pub(super) fn figures(&self) -> Option<BudgetUse> {
        lock(&self.state).terms.latest()
    }

    /// Adds to the figures of each budget in force.
    pub(super) fn count(&self, count: impl Fn(&mut BudgetUse)) {
        lock(&self.state).terms.count(count);
    }

    /// Frees tensors until a request for so many bytes can be served, or none is left to free.
    pub(super) fn make_room(&self, bytes: usize) {
        while !self.device.memory().prepare(bytes) && self.evict_one() {}
    }

    /// Frees the tensor that is the least missed, and returns whether there was one.
    pub(super) fn evict_one(&self) -> bool {
        self.with(|State { lineage, terms, .. }| {
            let has_evicted = lineage.evict_one();
            terms.count(|figures| figures.evictions += u64::from(has_evicted));
            has_evicted || lineage.give_up_kept()
        })
    }

    /// The error for a request that finds no room, although all that could be freed has been.
    pub(super) fn failure(&self, refused: Refused) -> Error {
        let over = self.with(|State { lineage, terms, .. }| OverBudget {
            budget_bytes: terms.limit().unwrap_or_default(),
            in_use_bytes: lineage.evictable_bytes(),
            evicted_bytes: lineage.evicted_bytes(),
        });
        self.device.out_of_memory(refused, |live| OutOfMemory::over_budget(live, over))
    }
}
