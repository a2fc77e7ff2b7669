//! What a job costs under budgets of several sizes.

use oomph_diagnosis::{BudgetPoint, Change};
use oomph_memory::units::MIB;

use super::job::{Job, Run, Setup};
use crate::device::Limit;

/// A job that does not fit into this share of its own peak has nothing that a budget could free.
const FIRST_SHARE: f64 = 0.95;
/// From there, the range in which the smallest budget lies is halved so many times. That puts most
/// points where the curve is steep.
const HALVINGS: usize = 4;

/// A job's runs under budgets.
pub(super) struct Budgets<'a> {
    pub(super) job: &'a Job<'a>,
    /// The job as it is.
    pub(super) baseline: &'a Run,
}

impl Budgets<'_> {
    /// The run under a budget, or under that of the card, if the job fits into that.
    pub(super) fn run(&self, bytes: Option<u64>, limit: Limit) -> Option<Run> {
        let changes = &[Change::Budget { bytes }];
        let setup = Setup { changes, limit, ..Setup::new(self.baseline.trial.argument) };
        self.job.run(setup).ok().filter(|run| run.trial.fits)
    }

    /// The cost of a budget on a card of any size.
    pub(super) fn point(&self, bytes: u64) -> Option<BudgetPoint> {
        // The user gets to read and type whole mebibytes.
        let budget_bytes = bytes / MIB * MIB;
        let run = self.run(Some(budget_bytes), Limit::Unlimited)?;
        Some(BudgetPoint::new(budget_bytes, run.extra_compute(self.baseline)))
    }

    /// The budgets that were found to be enough, the smallest first.
    pub(super) fn curve(&self) -> Vec<BudgetPoint> {
        let mut enough = (FIRST_SHARE * self.baseline.trial.peak_allocated as f64) as u64;
        let Some(first) = self.point(enough) else { return Vec::new() };
        let mut points = vec![first];
        let mut too_small = 0;
        for _ in 0..HALVINGS {
            let middle = enough.midpoint(too_small);
            match self.point(middle) {
                Some(point) => {
                    points.insert(0, point);
                    enough = middle;
                }
                None => too_small = middle,
            }
        }
        points.dedup_by_key(|point| point.budget_bytes);
        points
    }
}
