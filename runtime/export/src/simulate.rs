//! Trials of a model on simulated cards.

use std::cell::Cell;

use anyhow::{Context, Result};
use oomph::report::{Advice, Peak};
use oomph::{Device, imported, memory_stats, memory_summary, peak};
use serde::Serialize;

use super::training::Training;

/// What a batch needs on one card.
#[derive(Serialize)]
pub struct OnCard {
    pub card: String,
    /// The bytes that the card has for tensors: its capacity less CUDA's context.
    pub available: u64,
    pub fits: bool,
    /// The most bytes that tensors asked for in the second step, without cuBLAS's workspaces.
    pub peak_tensor_bytes: u64,
    pub peak_allocated: u64,
    pub peak_reserved: u64,
    /// `None` for a fixed batch, and 0 if no batch fits.
    pub max_batch: Option<usize>,
    /// Whether `max_batch` is the largest that the archive allows, with memory to spare.
    pub max_batch_is_export_limit: bool,
    #[serde(skip)]
    pub peak: Peak,
}

impl Training<'_> {
    /// One trial, with no search.
    pub fn measure(&self, device: &Device, batch: usize) -> Result<OnCard> {
        let second_step = Cell::new(None);
        let job = |batch| {
            self.run(batch);
            let requested = memory_stats().requested_bytes.all.peak;
            second_step.set(Some((requested - memory_summary().workspace_bytes, peak())));
        };
        let trial = device.scope(|| imported::measure(&job, batch))?;
        let (peak_tensor_bytes, peak) =
            second_step.take().context("it needs more than a petabyte")?;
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

    /// A trial, and the search for the largest batch.
    pub fn on_card(&self, device: &Device, batch: usize) -> Result<OnCard> {
        let mut result = self.measure(device, batch)?;
        let Some((least, most)) = self.sizes.allowed.clone().map(|it| it.into_inner()) else {
            return Ok(result);
        };
        result.max_batch_is_export_limit = self.measure(device, most).is_ok_and(|it| it.fits);
        let largest = match result.max_batch_is_export_limit {
            true => most,
            false => {
                device.scope(|| imported::largest(&|batch| self.run(batch.clamp(least, most))))?.max
            }
        };
        // Blocks do not always pack the same way, so the batch that was tried has the last word.
        result.max_batch = Some(if result.fits { largest.max(batch) } else { largest });
        Ok(result)
    }

    /// Each remedy that applies, run and measured.
    pub fn remedies(&self, device: &Device, batch: usize) -> Result<Advice> {
        let dynamic_batch = self.sizes.allowed.as_ref().map(|_| batch);
        let job = |smaller| self.run(dynamic_batch.map_or(batch, |_| smaller));
        let mut advice = device.scope(|| imported::remedies(&job, dynamic_batch))?;
        if self.loss.is_none() {
            let for_training = ["fused optimizer", "freeing gradients", "checkpointing"];
            advice.fixes.retain(|fix| !for_training.contains(&fix.name.as_str()));
        }
        Ok(advice)
    }
}
