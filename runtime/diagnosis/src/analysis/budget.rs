//! What a memory budget has cost, and why one was not enough.

/// The figures of one budget, from its start.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct BudgetUse {
    /// The most bytes that may be reserved.
    pub budget_bytes: u64,
    /// The most that were.
    pub peak_reserved: u64,
    /// How often a tensor was freed to make room.
    pub evictions: u64,
    /// The arithmetic that the code would have done anyway.
    pub work: f64,
    /// The arithmetic that has brought tensors back.
    pub extra_work: f64,
}

impl BudgetUse {
    /// The arithmetic that has brought tensors back, as a share of all other.
    pub fn extra_compute(&self) -> f64 {
        if self.work > 0.0 { self.extra_work / self.work } else { 0.0 }
    }
}

/// What one budget costs a job.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct BudgetPoint {
    /// The most bytes that may be reserved.
    pub budget_bytes: u64,
    /// The arithmetic that this adds, as a share of the job's own.
    pub extra_compute: f64,
}

impl BudgetPoint {
    #[doc(hidden)]
    pub fn new(budget_bytes: u64, extra_compute: f64) -> Self {
        Self { budget_bytes, extra_compute }
    }
}

/// The answer of `:budget`. Once a budget has ended, the figures are still its own.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct BudgetReport {
    /// The device's name.
    pub device: String,
    /// The most bytes that may be reserved, or `None` if no budget is in force.
    pub budget_bytes: Option<u64>,
    /// The most bytes that were reserved under the budget.
    pub peak_reserved: u64,
    /// How often a tensor was freed to make room.
    pub evictions: u64,
    /// The arithmetic that has brought tensors back, as a share of all other: 0.25 for a quarter
    /// more. It is counted, not timed.
    pub extra_compute: f64,
    /// The bytes of the live tensors that are freed now.
    pub evicted_bytes: u64,
    /// The size of the last budget, if that has ended.
    #[serde(skip)]
    pub(crate) ended_bytes: Option<u64>,
}

impl BudgetReport {
    /// Reports on the budget that is `present`, or else on the `last` one.
    #[doc(hidden)]
    pub fn new(
        device: String,
        present: Option<BudgetUse>,
        last: Option<BudgetUse>,
        evicted_bytes: u64,
    ) -> Self {
        let figures = present.or(last).unwrap_or_default();
        Self {
            device,
            budget_bytes: present.map(|figures| figures.budget_bytes),
            peak_reserved: figures.peak_reserved,
            evictions: figures.evictions,
            extra_compute: figures.extra_compute(),
            evicted_bytes,
            ended_bytes: last.filter(|_| present.is_none()).map(|figures| figures.budget_bytes),
        }
    }
}

/// A budget at the moment when nothing more could be freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct OverBudget {
    /// The most bytes that may be reserved.
    pub budget_bytes: u64,
    /// The bytes that could have been freed, had the running operation not needed them.
    pub in_use_bytes: u64,
    /// The bytes of the live tensors that were freed.
    pub evicted_bytes: u64,
}
