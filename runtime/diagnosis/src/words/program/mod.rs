//! The answer of `oomph python`. This file gathers it, `prose` writes it, `cause` says who keeps
//! memory and how to stop that, `rise` says where growth leads, and `limits` says what the run could not see.

mod cause;
mod limits;
mod prose;
mod rank;
mod real;
mod rise;

use serde::Serialize;

use crate::analysis::breakdown::Breakdown;
use crate::analysis::diagnose::diagnose;
use crate::analysis::evidence::{Evidence, Language};
use crate::analysis::program::outlook::{self, Rise};
use crate::analysis::program::unseen::{self, Unseen};
use crate::analysis::program::{Ending, Guess, ProgramEvidence, RealRun, Repair};
use crate::analysis::recorded::RecordedRun;
use crate::analysis::remedy::Remedy;
use crate::analysis::timeline::Timeline;
use crate::analysis::verdict::Verdict;
use crate::words::findings::ExplainedFinding;
use crate::words::holder::Holder;
use crate::words::program::cause::ProgramCause;
use crate::words::recorded::RecordedFailure;

/// The answer of `oomph python`. Its fields are its JSON keys.
#[derive(Debug, Clone, Serialize)]
pub struct ProgramReport {
    simulated: bool,
    card: String,
    torch: String,
    /// Whether the whole run would fit. `None` if the program failed for another reason.
    fits: Option<bool>,
    /// Why it does not.
    verdict: Option<Verdict>,
    ending: Ending,
    error: Option<String>,
    steps: u64,
    /// The card that failed, or else the fullest. Figures are about this one.
    main_device: u64,
    peak_allocated: u64,
    peak_reserved: u64,
    /// What the allocator could have of the card.
    available: u64,
    leaking: bool,
    /// The step in which a leak fills the card, counted from the start.
    steps_until_full: Option<u64>,
    /// What leaks, the most pressing first.
    causes: Vec<ProgramCause>,
    /// The variables at the failure, or else when the card was fullest between operations.
    holders: Vec<Holder>,
    findings: Vec<ExplainedFinding>,
    /// What was alive at the failure, or else at the peak.
    #[serde(flatten)]
    alive: Breakdown,
    /// The last request that failed, also if the program went on.
    failure: Option<RecordedFailure>,
    devices: Vec<DevicePeak>,
    guesses: Vec<Guess>,
    unseen: Vec<Unseen>,
    unmodelled_calls: Vec<String>,
    held_back_files: Vec<String>,
    held_back_requests: Vec<String>,
    /// Where a real run took place, and how it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    real: Option<RealRun>,
    /// The variable that held the most at a failure which a real run has survived.
    #[serde(skip)]
    holder_at_failure: Option<Holder>,
    /// All that grows, leak or not.
    #[serde(skip)]
    rises: Vec<Rise>,
    #[serde(skip)]
    remedies: Vec<Remedy>,
    /// A real run that is killed leaves none.
    #[serde(skip)]
    has_trace: bool,
    #[serde(skip)]
    timeline: Timeline,
}

/// How full one card got.
#[derive(Debug, Clone, Serialize)]
struct DevicePeak {
    device: u64,
    peak_allocated: u64,
    peak_reserved: u64,
    ooms: u64,
}

impl ProgramReport {
    /// Diagnoses a run, and carries what grows in it forward.
    pub fn new(evidence: &ProgramEvidence) -> Self {
        let has_run_out = evidence.ending == Ending::OutOfMemory;
        let main = main_run(evidence);
        let fatal = fatal_failure(main, evidence);
        let diagnosis = diagnose(fatal.unwrap_or(&main.at_peak));
        let survived = main.at_failure.as_ref().filter(|_| fatal.is_none()).map(diagnose);
        let mut failure = RecordedFailure::new(main, survived.as_ref().unwrap_or(&diagnosis));
        let holders_at_failure = survived.into_iter().flat_map(|survived| survived.holders);
        let holder_at_failure =
            holders_at_failure.filter(|_| evidence.real.is_some()).map(Holder::new).next();
        if let Some(failure) = &mut failure {
            failure.recovered = fatal.is_none();
        }

        let rises = outlook::rises(evidence);
        let overflows = rises.first().is_some_and(|rise| rise.extent.overflows);
        if let Some(failure) = failure.as_mut().filter(|_| evidence.real.is_some()) {
            let capacity = evidence.setting.card.capacity;
            let is_of_a_leak =
                rises.iter().any(|rise| rise.explains_failure(failure.requested, capacity));
            if is_of_a_leak && failure.verdict == Verdict::LiveTensors {
                failure.verdict = Verdict::Growth;
            }
        }
        let verdict = match &diagnosis.verdicts {
            Some(verdicts) => {
                Some(failure.as_ref().map_or(verdicts.main, |failure| failure.verdict))
            }
            None if evidence.ending == Ending::OutOfHostMemory => Some(Verdict::HostMemory),
            // The error came from outside the allocator, or from another process.
            None if has_run_out => Some(Verdict::NotEnoughInformation),
            None => overflows.then_some(Verdict::Growth),
        };
        let all_holders = diagnosis.holders.into_iter().chain(diagnosis.host_holders);
        let holders: Vec<Holder> = all_holders.map(Holder::new).collect();
        let leaks = rises.iter().filter(|rise| rise.is_leak);
        let mut causes: Vec<ProgramCause> =
            leaks.clone().flat_map(|rise| ProgramCause::all_of(rise, evidence)).collect();
        causes.extend(ProgramCause::all_of_copying(evidence));
        let has_grown_until_full =
            fatal.is_some() && verdict == Some(Verdict::Growth) && !evidence.ended_in_generation;
        if has_grown_until_full && causes.is_empty() {
            let growth = diagnosis.steps.as_ref().and_then(|steps| steps.left_behind.as_ref());
            causes.extend(ProgramCause::at_failure(&holders, growth, evidence));
        }
        let steps_until_full = if has_grown_until_full {
            Some(
                leaks
                    .map(|rise| rise.steps + u64::from(rise.is_running))
                    .next()
                    .unwrap_or(evidence.steps + 1),
            )
        } else {
            let going_on = rises.iter().filter(|rise| rise.is_leak || rise.extent.overflows);
            going_on.filter_map(Rise::steps_until_full).next()
        };

        let available = evidence.setting.card.available();
        let mut timeline = Timeline::new(&main.history, main.start);
        timeline.capacity_bytes = available;
        let has_ended_otherwise =
            matches!(evidence.ending, Ending::Failed | Ending::Signalled | Ending::Running);
        let is_undecided = has_ended_otherwise && verdict.is_none();
        Self {
            simulated: evidence.real.is_none(),
            card: evidence.setting.card.name.clone(),
            torch: evidence.torch_version.clone(),
            fits: (!is_undecided).then_some(verdict.is_none()),
            verdict,
            ending: evidence.ending,
            error: evidence.error.clone(),
            steps: evidence.steps,
            main_device: main.device,
            peak_allocated: main.peak_allocated,
            peak_reserved: main.peak_reserved,
            available,
            leaking: has_grown_until_full || !causes.is_empty(),
            steps_until_full,
            causes,
            holders,
            findings: ExplainedFinding::all(&diagnosis.findings, Language::Python),
            alive: diagnosis.alive.expect("the evidence of a recorded run has a moment"),
            failure,
            devices: evidence.runs.iter().map(DevicePeak::of).collect(),
            guesses: evidence.guesses.clone(),
            unseen: unseen::gaps(evidence),
            unmodelled_calls: evidence.setting.unmodelled_calls.clone(),
            held_back_files: evidence.setting.held_back_files.clone(),
            held_back_requests: evidence.setting.held_back_requests.clone(),
            real: evidence.real.clone().map(|real| RealRun { last_looks: Vec::new(), ..real }),
            holder_at_failure,
            rises,
            remedies: diagnosis.remedies,
            has_trace: evidence.real.is_none() || main.history.now > main.start,
            timeline,
        }
    }

    /// Whether the program does not fit or leaks, which `--deny` makes a failure.
    pub fn is_denied(&self) -> bool {
        self.fits == Some(false) || self.leaking
    }

    /// Whether the whole run would fit. `None` if the program failed for another reason.
    pub fn fits(&self) -> Option<bool> {
        self.fits
    }

    /// The most bytes in tensors on the main card.
    pub fn peak_allocated(&self) -> u64 {
        self.peak_allocated
    }

    /// The most bytes that the allocator had of it.
    pub fn peak_reserved(&self) -> u64 {
        self.peak_reserved
    }

    /// What the allocator could have of it.
    pub fn available(&self) -> u64 {
        self.available
    }

    /// Whether it leaks.
    pub fn is_leaking(&self) -> bool {
        self.leaking
    }

    /// Whether a card's failure has ended the run.
    pub fn has_run_out(&self) -> bool {
        self.ending == Ending::OutOfMemory
    }

    /// The last line of the program's traceback.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Whether anything grows, leak or not.
    pub fn grows(&self) -> bool {
        self.leaking || !self.rises.is_empty()
    }

    /// What stops each leak.
    pub fn repairs(&self) -> Vec<Repair> {
        self.causes.iter().map(ProgramCause::repair).collect()
    }

    /// Whether the program failed for another reason than memory.
    pub fn has_failed(&self) -> bool {
        self.ending == Ending::Failed
    }

    /// The index of the card that failed, or else of the fullest.
    pub fn main_device(&self) -> u64 {
        self.main_device
    }
}

impl DevicePeak {
    fn of(run: &RecordedRun) -> Self {
        Self {
            device: run.device,
            peak_allocated: run.peak_allocated,
            peak_reserved: run.peak_reserved,
            ooms: run.failures,
        }
    }
}

/// The card that failed, or else the fullest. Among equals the first wins.
fn main_run(evidence: &ProgramEvidence) -> &RecordedRun {
    let rank = |run: &&RecordedRun| (fatal_failure(run, evidence).is_some(), run.peak_allocated);
    evidence.runs.iter().rev().max_by_key(rank).expect("the program has used a card")
}

/// A failure ended the run if its error did, or if the program caught it only to give up.
fn fatal_failure<'a>(run: &'a RecordedRun, evidence: &ProgramEvidence) -> Option<&'a Evidence> {
    let has_run_out = evidence.ending == Ending::OutOfMemory;
    // A real run is saved at a failure, and may have gone on long after that record.
    let saw_the_end = !matches!(evidence.ending, Ending::Running | Ending::Signalled);
    let has_given_up = saw_the_end && run.allocations_after_failure() == Some(0);
    if has_run_out || has_given_up { run.at_failure.as_ref() } else { None }
}
