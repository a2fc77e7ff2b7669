//! How far a growth goes in the whole run, and whether the card has room for that.

use oomph_memory::Site;

use crate::analysis::holdings::{Holdings, Tally};
use crate::analysis::leak::{LeakCause, LeakReport};
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::program::evidence::{LoopOver, ProgramEvidence, UpkeepKind, WatchedPass};
use crate::analysis::program::fix::upkeep_of;

/// A run of unknown length is taken to have this many steps. Few trainings have more.
const STEPS_OF_A_LONG_RUN: u64 = 1_000_000;
/// A buffer that the code bounds is taken to be full after this many steps.
const STEPS_OF_A_BUFFER: u64 = 1_000;

/// Where a growth leads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Extent {
    /// The step in which the card would be full, if the growth went on for ever.
    pub full_in_step: Option<u64>,
    /// Whether that step is the one in which a real run's host would be full, and not its card.
    pub is_on_host: bool,
    /// The number of steps after which the growth ends, where it is known to.
    pub ends_after: Option<u64>,
    /// Whether the whole run would fill the card.
    pub overflows: bool,
    /// The line that joins the pile into one tensor, if the card is full only then.
    pub overflows_at_join: Option<Site>,
    /// Whether the pile goes once a pass is over.
    pub is_let_go: bool,
    /// Whether the holder is a container with a limit, such as `deque(maxlen=100)`.
    pub has_fixed_bound: bool,
    /// The line that seems to bound the holder at a size that is not known.
    pub bounded_at: Option<Site>,
}

impl Extent {
    pub fn of(
        pass: &WatchedPass,
        cause: &LeakCause,
        report: &LeakReport,
        evidence: &ProgramEvidence,
    ) -> Self {
        let upkeep = &evidence.upkeep;
        let bound = bound_of(pass, cause);
        let is_let_go = pass.over == LoopOver::Tokens || is_let_go(pass, cause);
        let passes = if is_let_go { Some(1) } else { pass.passes };
        let whole_run =
            pass.whole_steps.zip(passes).map(|(steps, passes)| steps.saturating_mul(passes));
        let has_finished = evidence.has_finished_for_real();
        let is_over = has_finished && !is_let_go;
        let whole_run = if is_over { Some(pass.steps_so_far) } else { whole_run };
        let ends_after = [bound, whole_run].into_iter().flatten().min();

        let bounded_at = upkeep_of(cause, UpkeepKind::Bounds, upkeep).cloned();
        let long_run = STEPS_OF_A_LONG_RUN / pass.steps_of_an_epoch.unwrap_or(1).max(1);
        let mut last_step = ends_after.unwrap_or(long_run);
        if bounded_at.is_some() {
            last_step = last_step.min(STEPS_OF_A_BUFFER);
        }
        let on_host = host_full_in_step(pass, cause, evidence);
        let full_in_step = on_host.or(full_in_step(pass, report));
        let fills_card = !has_finished && full_in_step.is_some_and(|step| step <= last_step);

        // A pass that was cut short has joined a smaller pile than a whole one will.
        let fills_half =
            full_in_step.zip(pass.whole_steps).is_some_and(|(full, steps)| full <= 2 * steps);
        let is_copied = cause.kind == LeakKind::Collection && pass.was_cut && bound.is_none();
        let overflows_at_join = upkeep_of(cause, UpkeepKind::Joins, upkeep)
            .filter(|_| is_copied && bounded_at.is_none() && fills_half && !fills_card)
            .cloned();
        Self {
            full_in_step,
            is_on_host: on_host.is_some(),
            ends_after,
            overflows: fills_card || overflows_at_join.is_some(),
            overflows_at_join,
            is_let_go,
            has_fixed_bound: bound.is_some(),
            bounded_at,
        }
    }
}

fn full_in_step(pass: &WatchedPass, report: &LeakReport) -> Option<u64> {
    let more_steps = report.steps_until_full?;
    // A card that was not full in the steps that ran cannot have been full in one of them.
    Some((pass.steps_before + report.steps as u64).saturating_add(more_steps).max(pass.steps) + 1)
}

/// The step in which the host would be full, for a real run that leaks only there.
fn host_full_in_step(
    pass: &WatchedPass,
    cause: &LeakCause,
    evidence: &ProgramEvidence,
) -> Option<u64> {
    let room = evidence.real.as_ref()?.host_room?;
    let more_steps = room.checked_div(cause.host_bytes_per_step)?;
    (cause.bytes_per_step == 0 && !cause.is_a_log()).then(|| pass.steps_so_far + more_steps + 1)
}

/// The step in which the holder is full, if it is a container with a fixed bound.
fn bound_of(pass: &WatchedPass, cause: &LeakCause) -> Option<u64> {
    let holder = cause.holder.as_ref()?;
    let first = pass.looks.first()?.holdings.bound_of(holder)?;
    let last = pass.looks.last()?.holdings.bound_of(holder)?;
    // A growing list of bounded containers has no bound itself.
    if first.limit != last.limit {
        return None;
    }
    Some((pass.readings.len() as u64 * pass.stride * last.limit).div_ceil(last.length.max(1)))
}

/// Whether the holder had lost most of its pile some time after the pass.
fn is_let_go(pass: &WatchedPass, cause: &LeakCause) -> bool {
    let (Some(afterwards), [first, .., last], Some(_)) =
        (&pass.afterwards, &pass.looks[..], &cause.holder)
    else {
        return false;
    };
    let size = |holdings: &Holdings| {
        let tallies = holdings.tally(&[], 0);
        tallies.get(&(cause.holder.clone(), cause.kind)).map_or(0, size_of_pile)
    };
    // A graph also reaches the model's weights, so only the gain tells.
    size(afterwards) < size(&first.holdings).midpoint(size(&last.holdings))
}

fn size_of_pile(tally: &Tally) -> u64 {
    tally.bytes + tally.host_tensor_bytes + tally.heap + tally.operations.len() as u64
}
