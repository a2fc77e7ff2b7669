//! The budgets that are in force on a device, and what each has cost.

use oomph_diagnosis::BudgetUse;

/// Operations may run again so many times as often as they first ran. The leanest schedule that is
/// of any use, for a chain in logarithmic memory, needs about a third of that.
pub(super) const MOST_REPLAYS_PER_OPERATION: u64 = 25;
/// So many replays are over in a moment, however few operations there were.
const LEAST_CREDIT: u64 = 5_000;

pub(super) type TermId = u64;

/// The time for which one budget is in force.
struct Term {
    id: TermId,
    figures: BudgetUse,
}

/// Budgets nest, so all count what happens, and the smallest is the limit.
#[derive(Default)]
pub(super) struct Terms {
    in_force: Vec<Term>,
    started: TermId,
    /// The replays that the operations so far have not paid for.
    debt: u64,
}

impl Terms {
    pub(super) fn start(&mut self, bytes: u64) -> TermId {
        self.started += 1;
        let figures = BudgetUse { budget_bytes: bytes, ..BudgetUse::default() };
        self.in_force.push(Term { id: self.started, figures });
        self.started
    }

    pub(super) fn end(&mut self, id: TermId) -> Option<BudgetUse> {
        self.debt = 0;
        let position = self.in_force.iter().position(|term| term.id == id)?;
        Some(self.in_force.remove(position).figures)
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.in_force.iter().map(|term| term.figures.budget_bytes).min()
    }

    pub(super) fn latest(&self) -> Option<BudgetUse> {
        self.in_force.last().map(|term| term.figures)
    }

    pub(super) fn count(&mut self, count: impl Fn(&mut BudgetUse)) {
        self.in_force.iter_mut().for_each(|term| count(&mut term.figures));
    }

    /// Notes that the user's code has got one step further.
    pub(super) fn note_progress(&mut self) {
        self.debt = self.debt.saturating_sub(MOST_REPLAYS_PER_OPERATION);
    }

    /// Notes a replay, and returns whether there have been too many for a lineage of so many steps.
    /// The count then starts again, so that the user can go on with something else.
    pub(super) fn note_replay_is_too_many(&mut self, steps: usize) -> bool {
        self.debt += 1;
        let credit = LEAST_CREDIT.max(MOST_REPLAYS_PER_OPERATION * steps as u64);
        let is_too_many = self.debt > credit && !self.in_force.is_empty();
        if is_too_many {
            self.debt = 0;
        }
        is_too_many
    }
}
