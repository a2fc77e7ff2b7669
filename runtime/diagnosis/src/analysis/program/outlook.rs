//! What grows in each loop of a short run, and where that leads in the whole one.

use std::cmp::Reverse;

use oomph_memory::Site;
use oomph_memory::units::{GIB, KIB, MIB};

use crate::analysis::leak::{LeakCause, LeakReport, LeakWatch};
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::program::evidence::{LoopOver, ProgramEvidence, StoreForm, WatchedPass};
use crate::analysis::program::extent::Extent;
use crate::analysis::program::fix::store_of;

/// An evaluation may gather this much of its results on the host. That is what it is for.
const HARMLESS_RESULTS_ON_HOST: u64 = 4 * GIB;
/// The test after training may gather one part in so many of the card.
const PARTS_FOR_RESULTS_ON_CARD: u64 = 100;
/// Any loop may keep this much on the host over the whole run.
const HARMLESS_ON_HOST: u64 = 32 * MIB;
/// A real run shows even a list of numbers grow. Less heap than this in a step is such a log.
const HEAP_OF_A_LOG: u64 = 16 * KIB;
/// A leak explains a failure once it has taken one part in so many of the card.
const PARTS_TO_EXPLAIN_A_FAILURE: u64 = 10;
/// A further holder in the same loop is named from one part in so many of the first one's bytes.
const PARTS_FOR_A_FURTHER_CAUSE: u64 = 100;

/// What grows over the steps of one loop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rise {
    /// The holder with the most, and any others that keep different tensors.
    pub causes: Vec<LeakCause>,
    pub over: LoopOver,
    pub trains: bool,
    /// The user's line that drives the loop.
    pub loop_site: Option<Site>,
    /// What the card gains in a step.
    pub bytes_per_step: u64,
    /// For a loop over epochs, the steps of training in each.
    pub steps_of_an_epoch: Option<u64>,
    /// The steps that ran and added to the pile.
    pub steps: u64,
    /// Those of them that came before the growth was noticed.
    pub steps_before: u64,
    /// The steps that the leak check covered.
    pub steps_checked: u64,
    /// If it is in a loader's workers, how many of those there are.
    pub workers: Option<u64>,
    /// Whether the run ended in this loop.
    pub is_running: bool,
    pub extent: Extent,
    /// Whether the growth is a fault, and not a buffer or a cache that is being filled.
    pub is_leak: bool,
}

impl Rise {
    /// The step of the program in which the card would be full, also for a loop over epochs.
    pub fn steps_until_full(&self) -> Option<u64> {
        Some(self.extent.full_in_step?.saturating_mul(self.steps_of_an_epoch.unwrap_or(1)))
    }

    /// What the card has gained so far, or else the host.
    pub fn bytes_so_far(&self) -> u64 {
        let pace = if self.bytes_per_step > 0 {
            self.bytes_per_step
        } else {
            self.causes[0].host_bytes_per_step
        };
        pace.saturating_mul(self.steps.saturating_sub(self.steps_before))
    }

    /// Whether a request would have fitted without the pile. The trace of a real run may be too
    /// short to show that.
    pub fn explains_failure(&self, requested: u64, capacity: u64) -> bool {
        let least = requested.max(capacity / PARTS_TO_EXPLAIN_A_FAILURE);
        self.is_leak && self.bytes_per_step > 0 && self.bytes_so_far() >= least
    }

    /// What the card would still gain before the growth ends.
    pub fn bytes_to_come(&self) -> u64 {
        let steps = self.extent.ends_after.map_or(0, |end| end.saturating_sub(self.steps));
        steps.saturating_mul(self.bytes_per_step)
    }
}

/// What grows in all loops, the most pressing first.
pub(crate) fn rises(evidence: &ProgramEvidence) -> Vec<Rise> {
    // What grows with each step also grows with each epoch and each layer, and is named for the steps.
    let is_secondary = |pass: &WatchedPass| pass.over == LoopOver::Epochs || pass.may_be_one_step;
    let mut passes: Vec<&WatchedPass> = evidence.passes.iter().collect();
    passes.sort_by_key(|pass| is_secondary(pass));

    let mut rises: Vec<Rise> = Vec::new();
    let mut found: Vec<LeakCause> = Vec::new();
    for pass in passes {
        let Some(report) = pass.leak_check() else { continue };
        let mut causes = report.causes.clone();
        causes.retain(|cause| keeps_something(cause, pass, evidence));
        if evidence.real.is_some() {
            causes.retain(|cause| !is_trifle_on_host(cause, &report));
        }
        let is_another_view = pass.steps_before > 0 || pass.workers.is_some();
        if is_another_view {
            causes.retain(|cause| !found.iter().any(|other| other.holder == cause.holder));
        }
        if is_secondary(pass) {
            causes.retain(|cause| !is_among(cause, &found));
        }
        found.extend(causes.iter().cloned());
        rises.extend(rise(pass, evidence, &report, distinct(causes)));
    }
    rises.sort_by_key(|rise| {
        (!rise.extent.overflows, !rise.is_leak, rise.steps_until_full().unwrap_or(u64::MAX))
    });

    // Several loops can show one holder, as those of a GAN's two optimizers do.
    let mut named: Vec<LeakCause> = Vec::new();
    rises.retain_mut(|rise| {
        rise.causes.retain(|cause| !is_among(cause, &named));
        named.extend(rise.causes.iter().cloned());
        !rise.causes.is_empty()
    });
    rises
}

fn is_among(cause: &LeakCause, others: &[LeakCause]) -> bool {
    others.iter().any(|other| other.holder == cause.holder && other.site == cause.site)
}

/// A tensor also gets larger with each step where the batches are sorted by length. It keeps the
/// earlier steps only if its graph gets longer, or if the code adds to it.
fn keeps_something(cause: &LeakCause, pass: &WatchedPass, evidence: &ProgramEvidence) -> bool {
    let only_swells = cause.tensors_per_step == 0 && cause.operations_per_step == 0;
    if !only_swells || cause.kind == LeakKind::HostHeap {
        return true;
    }
    // The code of a library is not read, and its evaluations do join their results.
    let is_a_librarys = cause.holder.as_ref().is_none_or(|holder| holder.contains("():"));
    let is_added_to =
        store_of(cause, &evidence.stores).is_some_and(|store| store.form == StoreForm::Adds);
    is_added_to || pass.over == LoopOver::Tokens || (is_a_librarys && !pass.trains)
}

/// Whether heap grows too little to matter. Libraries fill caches that no variable shows.
fn is_trifle_on_host(cause: &LeakCause, report: &LeakReport) -> bool {
    let gained = cause.host_bytes_per_step.saturating_mul(report.steps as u64);
    let is_vague = cause.holder.is_none() || cause.host_bytes_per_step < HEAP_OF_A_LOG;
    cause.kind == LeakKind::HostHeap && is_vague && gained < HARMLESS_ON_HOST
}

impl WatchedPass {
    /// The leak check over its steps, unless too few have run.
    pub fn leak_check(&self) -> Option<LeakReport> {
        if self.readings.len() < LeakWatch::MIN_STEPS {
            return None;
        }
        let sees_all_variables = true;
        let mut watch =
            LeakWatch::new(self.readings.len(), self.start_time, self.before, sees_all_variables);
        let mut looks = self.looks.iter().cloned();
        let mut look = || looks.next().expect("the evidence has each look that the check asks for");
        let mut readings = self.readings.iter();
        let report = readings.find_map(|reading| watch.after_step(reading.clone(), &mut look))?;
        Some(in_single_steps(report, self.stride))
    }
}

/// Gives the paces for one step, where the check has taken `stride` of them for one.
fn in_single_steps(mut report: LeakReport, stride: u64) -> LeakReport {
    report.steps *= stride as usize;
    report.steps_until_full = report.steps_until_full.map(|steps| steps.saturating_mul(stride));
    report.device_bytes_per_step = report.device_bytes_per_step.div_ceil(stride);
    report.peak_bytes_per_step = report.peak_bytes_per_step.div_ceil(stride);
    report.host_bytes_per_step = report.host_bytes_per_step.div_ceil(stride);
    for cause in &mut report.causes {
        cause.tensors_per_step = cause.tensors_per_step.div_ceil(stride);
        cause.bytes_per_step = cause.bytes_per_step.div_ceil(stride);
        cause.host_bytes_per_step = cause.host_bytes_per_step.div_ceil(stride);
        cause.operations_per_step = cause.operations_per_step.div_ceil(stride);
    }
    report
}

/// Many variables lead to one pile. It is named once, by the holder that has it most directly.
fn distinct(mut causes: Vec<LeakCause>) -> Vec<LeakCause> {
    causes.sort_by_cached_key(|cause| {
        let path = cause.holder.as_deref();
        let hops = path.map_or(usize::MAX, |path| path.matches(['.', '[']).count());
        // The newest loss reaches the same growing graph as the state that carries it on.
        (Reverse(cause.tensors_per_step), cause.is_one_tensor, cause.holds_numbers(), hops)
    });
    let mut kept: Vec<LeakCause> = Vec::new();
    for cause in causes {
        if !kept.iter().any(|earlier| is_same_pile(earlier, &cause)) {
            kept.push(cause);
        }
    }
    kept.sort_by_key(|cause| Reverse(cause.bytes_per_step + cause.host_bytes_per_step));
    kept
}

fn is_same_pile(first: &LeakCause, second: &LeakCause) -> bool {
    let pace = |cause: &LeakCause| (cause.kind, cause.tensors_per_step, cause.operations_per_step);
    let is_one_graph = first.kind == LeakKind::Graph && second.is_one_tensor;
    let has_same_bytes = first.bytes_per_step == second.bytes_per_step
        && (first.tensors_per_step > 0 || first.host_bytes_per_step == second.host_bytes_per_step);
    pace(first) == pace(second) && (is_one_graph || first.site == second.site && has_same_bytes)
}

fn rise(
    pass: &WatchedPass,
    evidence: &ProgramEvidence,
    report: &LeakReport,
    mut causes: Vec<LeakCause>,
) -> Option<Rise> {
    let main = causes.first()?.clone();
    let size = |cause: &LeakCause| cause.bytes_per_step + cause.host_bytes_per_step;
    causes.retain(|cause| {
        let is_large = size(cause) >= size(&main) / PARTS_FOR_A_FURTHER_CAUSE && !cause.is_a_log();
        *cause == main || cause.kind == LeakKind::Graph || is_large
    });

    let extent = Extent::of(pass, &main, report, evidence);
    // The calls of an unrolled model pile up only until the backward pass that follows them.
    if pass.may_be_one_step && (extent.is_let_go || pass.afterwards.is_none()) {
        return None;
    }
    let is_leak = match main.kind {
        _ if pass.over == LoopOver::Tokens => false,
        _ if extent.overflows => true,
        _ if extent.has_fixed_bound => false,
        LeakKind::Graph => true,
        _ if extent.is_let_go || extent.bounded_at.is_some() || main.is_a_log() => false,
        _ => !is_bearable(pass, &main, &extent, evidence),
    };
    Some(Rise {
        over: pass.over,
        trains: pass.trains,
        loop_site: pass.site.clone(),
        bytes_per_step: report.device_bytes_per_step,
        steps_of_an_epoch: pass.steps_of_an_epoch,
        steps: if extent.is_let_go { pass.steps } else { pass.steps_so_far },
        steps_before: pass.steps_before,
        steps_checked: report.steps as u64,
        workers: pass.workers,
        is_running: pass.is_running,
        extent,
        is_leak,
        causes,
    })
}

/// Whether a loop of known length gathers results, and not much of them.
fn is_bearable(
    pass: &WatchedPass,
    cause: &LeakCause,
    extent: &Extent,
    evidence: &ProgramEvidence,
) -> bool {
    let stays_below = |steps: Option<u64>, bytes_per_step: u64, most: u64| {
        steps.is_some_and(|steps| steps.saturating_mul(bytes_per_step) <= most)
    };
    if cause.bytes_per_step > 0 {
        let is_final_test = evidence.has_trained && !pass.trains && pass.passes == Some(1);
        let most = evidence.setting.card.capacity / PARTS_FOR_RESULTS_ON_CARD;
        return is_final_test && stays_below(pass.whole_steps, cause.bytes_per_step, most);
    }
    let on_host = cause.host_bytes_per_step;
    // A real run that never trains has no evaluation, and is there to show where its RAM goes.
    let is_evaluation = !pass.trains && (evidence.real.is_none() || evidence.has_trained);
    stays_below(extent.ends_after, on_host, HARMLESS_ON_HOST)
        || (is_evaluation && stays_below(pass.whole_steps, on_host, HARMLESS_RESULTS_ON_HOST))
}
