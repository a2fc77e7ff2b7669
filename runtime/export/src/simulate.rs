//! Trials of a model on a simulated card.

use std::cell::Cell;

use anyhow::{Context, Result};
use oomph::report::Advice;
use oomph::{Device, imported, memory_stats, memory_summary, peak};

use crate::answer::OnCard;
use crate::training::Training;

/// One trial of a batch, with no search.
pub fn measure(training: &Training<'_>, device: &Device, batch: usize) -> Result<OnCard> {
    // A trial has a device of its own, so only the job itself can read that device's peak.
    let second_step = Cell::new(None);
    let job = |batch| {
        training.run(batch);
        let tensor_bytes =
            memory_stats().requested_bytes.all.peak - memory_summary().workspace_bytes;
        second_step.set(Some((tensor_bytes, peak())));
    };
    let trial = device.scope(|| imported::measure(&job, batch))?;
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
        peak,
    })
}

/// A trial of a batch, and the search for the largest one if the batch is dynamic.
pub fn measure_and_search(
    training: &Training<'_>,
    device: &Device,
    batch: usize,
) -> Result<OnCard> {
    let mut result = measure(training, device, batch)?;
    let Some(allowed) = training.sizes.allowed_batches else { return Ok(result) };

    let at_limit = measure(training, device, allowed.most);
    result.max_batch_is_export_limit = at_limit.is_ok_and(|at_limit| at_limit.fits);
    let largest = if result.max_batch_is_export_limit {
        allowed.most
    } else {
        let job = |batch: usize| training.run(batch.clamp(allowed.least, allowed.most));
        device.scope(|| imported::largest(&job))?.max
    };
    // Blocks do not always pack the same way, so the batch that was tried has the last word.
    result.max_batch = Some(if result.fits { largest.max(batch) } else { largest });
    Ok(result)
}

/// Runs and measures each remedy that applies.
pub fn try_remedies(training: &Training<'_>, device: &Device, batch: usize) -> Result<Advice> {
    let mut advice = if training.sizes.allowed_batches.is_some() {
        device.scope(|| imported::remedies(&|smaller| training.run(smaller), Some(batch)))?
    } else {
        device.scope(|| imported::remedies(&|_| training.run(batch), None))?
    };
    if training.objective.is_none() {
        advice.fixes.retain(|fix| !fix.needs_training());
    }
    Ok(advice)
}
