//! A memory budget in words: what it has cost, and what kept a run from fitting.

use oomph_memory::Role;
use oomph_memory::units::{counted, format_size};

use crate::analysis::breakdown::Breakdown;
use crate::analysis::budget::{BudgetReport, OverBudget};
use crate::render::document::Document;
use crate::words::report::Report;

/// Below this share, a whole percentage would read as nothing.
const LEAST_WHOLE_PERCENT: f64 = 0.01;

/// A share of arithmetic that was added, such as `12%`.
pub(crate) fn percent_more(share: f64) -> String {
    if share > 0.0 && share < LEAST_WHOLE_PERCENT {
        return "under 1%".into();
    }
    format!("{:.0}%", 100.0 * share)
}

/// Says that tensors are missing from a report on memory, if any are.
pub(crate) fn evicted_sentence(evicted_bytes: u64) -> Option<String> {
    (evicted_bytes > 0).then(|| {
        format!(
            "The budget has freed {} of live tensors. They take no memory now, and are computed again when they are used.",
            format_size(evicted_bytes)
        )
    })
}

impl BudgetReport {
    fn cost_sentence(&self) -> String {
        let peak = format_size(self.peak_reserved);
        if self.evictions == 0 {
            return format!("Reserved memory has peaked at {peak}, and nothing had to be freed.");
        }
        format!(
            "Reserved memory has peaked at {peak}, for {} and {} more arithmetic.",
            counted(self.evictions, "eviction"),
            percent_more(self.extra_compute)
        )
    }
}

impl Report for BudgetReport {
    fn document(&self) -> Document {
        let device = &self.device;
        let cost = self.cost_sentence();
        let conclusion = match (self.budget_bytes, self.ended_bytes) {
            (Some(bytes), _) => format!("{device} has a budget of {}. {cost}", format_size(bytes)),
            (None, Some(bytes)) => {
                format!("{device} has no budget now. Its last was {}. {cost}", format_size(bytes))
            }
            (None, None) => {
                format!("{device} has no budget. Set one with `:budget 7GiB` or `:budget card`.")
            }
        };
        let evicted = evicted_sentence(self.evicted_bytes);
        evicted.into_iter().fold(Document::new(conclusion), Document::paragraph)
    }
}

impl OverBudget {
    /// Says what could not be freed, of all that was `alive` when a request failed.
    pub(crate) fn cause(&self, alive: &Breakdown, cached: u64, requested: u64) -> String {
        let allocated: u64 = alive.roles.values().sum();
        let mut parts: Vec<(u64, String)> = Vec::new();
        for role in Role::NEEDED.into_iter().chain([Role::Workspace]) {
            parts.push((alive.bytes_of(role), format!("of {role}")));
        }
        parts.push((self.in_use_bytes, "that the running operation reads".into()));
        let named: u64 = parts.iter().map(|(bytes, _)| bytes).sum();
        parts.push((allocated.saturating_sub(named), "that cannot be computed again".into()));

        parts.retain(|&(bytes, _)| bytes > 0);
        parts.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let parts: Vec<String> =
            parts.iter().map(|(bytes, what)| format!("{} {what}", format_size(*bytes))).collect();
        let opening = format!(
            "The budget of {} has no room for {} more",
            format_size(self.budget_bytes),
            format_size(requested)
        );
        if parts.is_empty() {
            return format!("{opening}.");
        }
        let mut cause = format!(
            "{opening}, since {} cannot be freed: {}.",
            format_size(allocated),
            parts.join(", ")
        );
        if allocated + requested <= self.budget_bytes {
            cause +=
                &format!(" Another {} is lost in the gaps between those.", format_size(cached));
        }
        cause
    }

    /// What to do, given the bytes that the failed request would have had reserved, and the most
    /// that the device has.
    pub(crate) fn next_step(&self, needed: u64, room: u64) -> String {
        let shrink = "A smaller batch shrinks what one operation needs. A tensor from before the budget, from the host or from backward cannot be computed again.";
        if needed > room {
            return format!("The device has no room for a larger budget. {shrink}");
        }
        format!("Getting past this line takes a budget of about {}. {shrink}", format_size(needed))
    }
}
