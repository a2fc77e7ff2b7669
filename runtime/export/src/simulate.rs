//! Trials of a model on a simulated card.

use std::cell::Cell;

use anyhow::{Context, Result};
use oomph::imported::{self, Change, ImportedJob};
use oomph::report::Advice;
use oomph::{Device, memory_stats, memory_summary, peak};

use crate::answer::OnCard;
use crate::batch::Bounds;

/// A loop around a model, of which one size is open.
pub struct Workload<'a> {
    /// Runs with a size on the current device, whose peaks are then those of the last step.
    pub run: &'a (dyn Fn(usize) + Sync),
    /// The size that was asked about.
    pub size: usize,
    pub size_kind: SizeKind,
    /// The other sizes that can be tried, if any.
    pub allowed: Option<Bounds>,
    pub is_training: bool,
    /// The changes that every run has.
    pub standing: Vec<Change>,
    /// The remedies to try, if not those for any model.
    pub remedies: Option<Vec<Change>>,
}

/// What a search varies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SizeKind {
    Batch,
    /// The length of a context.
    Tokens,
}

impl Workload<'_> {
    pub fn job(&self) -> ImportedJob<'_> {
        ImportedJob { code: self.run, standing: &self.standing }
    }

    fn note_largest(&self, result: &mut OnCard, largest: usize, allowed: Bounds) {
        match self.size_kind {
            SizeKind::Tokens => result.max_seq = Some(largest),
            SizeKind::Batch => {
                result.max_batch = Some(largest);
                result.max_batch_is_export_limit = largest == allowed.most;
            }
        }
    }
}

/// One trial, with no search.
pub fn measure(workload: &Workload<'_>, device: &Device) -> Result<OnCard> {
    // A trial has a device of its own, so only the job itself can read that device's peak.
    let second_step = Cell::new(None);
    let code = &|size| {
        (workload.run)(size);
        let tensor_bytes =
            memory_stats().requested_bytes.all.peak - memory_summary().workspace_bytes;
        second_step.set(Some((tensor_bytes, peak())));
    };
    let trial = device.scope(|| ImportedJob { code, ..workload.job() }.measure(workload.size))?;
    let (peak_tensor_bytes, peak) = second_step.take().context("it needs more than a petabyte")?;

    let card = device.card().context("the device has no card")?;
    Ok(OnCard {
        card: card.name.clone(),
        available: card.capacity - card.context,
        fits: trial.fits,
        peak_tensor_bytes,
        peak_allocated: trial.peak_allocated,
        peak_reserved: trial.peak_reserved,
        max_batch: None,
        max_batch_is_export_limit: false,
        max_seq: None,
        peak,
    })
}

/// A snapshot of one trial. If that does not fit, it is from a card with no limit.
pub fn record(workload: &Workload<'_>, device: &Device) -> Result<Vec<u8>> {
    let snapshot = Cell::new(Vec::new());
    let code = &|size| {
        (workload.run)(size);
        snapshot.set(imported::snapshot());
    };
    device.scope(|| ImportedJob { code, ..workload.job() }.measure(workload.size))?;
    Ok(snapshot.take())
}

/// A trial, and the search for the largest size if that is not fixed.
pub fn measure_and_search(workload: &Workload<'_>, device: &Device) -> Result<OnCard> {
    let mut result = measure(workload, device)?;
    if let Some(allowed) = workload.allowed {
        let largest = device.scope(|| workload.job().largest(workload.size, allowed.range()))?;
        workload.note_largest(&mut result, largest, allowed);
    }
    Ok(result)
}

/// The same, and each remedy that applies, with the largest size that fits under it.
pub fn measure_and_advise(workload: &Workload<'_>, device: &Device) -> Result<(OnCard, Advice)> {
    let mut result = measure(workload, device)?;
    let Workload { size, allowed, ref remedies, .. } = *workload;
    let job = workload.job();
    let mut advice =
        device.scope(|| job.remedies(size, allowed.map(Bounds::range), remedies.as_deref()))?;
    if !workload.is_training {
        advice.fixes.retain(|fix| !fix.needs_training());
    }
    if let Some(allowed) = allowed {
        // Advice goes without a search that fails. Made again, that search gives its error.
        let search = || device.scope(|| job.largest(size, allowed.range()));
        let largest = advice.max.map_or_else(search, Ok)?;
        workload.note_largest(&mut result, largest, allowed);
    }
    Ok((result, advice))
}
