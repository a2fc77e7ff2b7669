//! A live failure: its report, and the short form that is the error's message.

use std::cmp::Reverse;
use std::sync::Arc;

use oomph_memory::units::{counted, format_size, grouped};
use oomph_memory::{DeviceState, DriverMemory, Origin, Refusal, Refused, Role, Site};

use crate::analysis::breakdown::Breakdown;
use crate::analysis::budget::OverBudget;
use crate::analysis::diagnose::diagnose;
use crate::analysis::evidence::{
    Evidence, Figures, Language, LiveRefusal, MemoryKind, Request, Source, Variables,
};
use crate::analysis::finding::FindingKind;
use crate::analysis::growth::Growth;
use crate::analysis::holder::Survey;
use crate::analysis::holdings::Holdings;
use crate::analysis::pinned::PinnedSegment;
use crate::analysis::remedy::Remedy;
use crate::analysis::verdict::Verdict;
use crate::render::document::Document;
use crate::words::findings::ExplainedFinding;
use crate::words::holder::{CUT_THE_GRAPH, Holder, KEEP_LESS, Release, trap_sentences};
use crate::words::lines::request_phrase;
use crate::words::remedies::{ADVISE_ON_A_JOB, advice};
use crate::words::report::Report;
use crate::words::{causes, lines};

/// The rows of each table in the error and in `:why`.
pub(crate) const FAILURE_ROWS: usize = 5;
/// A variable is named as the main holder from this share of the live bytes on.
const MAIN_HOLDER_SHARE: f64 = 1.0 / 3.0;
/// Less than one part in so many of the live bytes would only put the failure off.
const PARTS_TO_BE_IN_THE_WAY: u64 = 10;
/// A finding opens the answer from this share of the live bytes on.
const LEADING_FINDING_SHARE: f64 = 1.0 / 6.0;
/// These findings are slips in the code. The error names them whatever its verdict is.
const SLIPS: [FindingKind; 3] =
    [FindingKind::UnusedGraph, FindingKind::SecondCopy, FindingKind::Concatenation];
/// A failure shows only the part of a step before it.
const REST_IS_UNKNOWN: &str =
    "The rest of the step is unknown, and may need more than the card has under any setting.";
const CHECK_AGAIN: &str =
    "After that, `:leak_check { one step }` shows whether a step still leaks.";
const STILL_HELD: &str = "Much of that memory is still held. `:who` shows by what.";
const KEPT_FROM_EARLIER: &str =
    "The notebook kept that from an earlier cell. Run the cell again once it is freed.";
const AFTER_THE_FACT: &str = "This failure was not recorded, so the answer goes by its message and by what is left. Run the cell again to see the lines, and any growth over steps.";
const CHECK_IN_IPYTHON: &str =
    "With one step in a cell, `%%leak_check` shows whether it still leaks.";
const HALF_APPLIED_STEP: &str = "The optimizer's step is half applied: it had changed some parameters or their state, and not the rest. Another `step()` would apply these gradients to those twice. For an exact run, load the weights again and make a new optimizer.";

/// An out-of-memory error. It describes the moment of failure, before unwinding freed anything.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The main cause.
    pub verdict: Verdict,
    /// Any further ones.
    pub also: Vec<Verdict>,
    /// The device's name.
    pub device: String,
    /// The figures of PyTorch's message.
    #[serde(flatten)]
    pub figures: Refusal,
    /// The bytes that the tensor needed.
    pub requested: u64,
    /// The tensor, and who asked for it.
    pub origin: Origin,
    /// Whether wholly free segments would have made room.
    pub empty_cache_helps: bool,
    /// What was alive.
    #[serde(flatten)]
    pub alive: Breakdown,
    /// What earlier steps had left behind, if anything.
    pub growth: Option<Growth>,
    /// The segments with the most cached bytes, and what pinned them.
    pub pinned_segments: Vec<PinnedSegment>,
    /// What a change to the code would save, the most first.
    pub findings: Vec<ExplainedFinding>,
    /// The variables that outlived the failure, with what they held then. Only cells have them.
    pub holders: Vec<Holder>,
    /// The failed cell's own variables, with what dropping each freed, the most first.
    pub dropped: Vec<Dropped>,
    /// Whether an optimizer's step had changed some parameters or state by then, and not the rest.
    pub half_applied_step: bool,
    /// The budget that had no room, if one was in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<OverBudget>,
    /// The number of blocks before the request.
    #[serde(skip)]
    time: u64,
    /// Whether most of what was alive is the graph of one pass through a list of layers.
    #[serde(skip)]
    is_one_pass: bool,
    #[serde(skip)]
    source: Source,
    /// What helps against the main cause.
    #[serde(skip)]
    remedy: Option<Remedy>,
    /// Whether the failure dropped any variable, even one that held no memory.
    #[serde(skip)]
    has_dropped_variables: bool,
    /// The bytes that were still allocated after unwinding, where that is known.
    #[serde(skip)]
    left_allocated: Option<u64>,
    /// A Python notebook's variables as they are now. Its traceback has joined them since.
    #[serde(skip)]
    present: Vec<Holder>,
    /// Whether only the message and what was left show the failure.
    #[serde(skip)]
    is_after_the_fact: bool,
}

/// A variable that a failure dropped.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Its name.
    pub variable: String,
    /// What that freed.
    pub bytes: u64,
}

/// The variable that is most to blame.
struct MainHolder<'a> {
    variable: &'a str,
    bytes: u64,
    /// Whether the failure dropped it, and with it the graphs of earlier steps.
    has_dropped_graphs: bool,
    /// Whether it is a model or an optimizer.
    is_needed: bool,
    /// The variable, unless the failure dropped it.
    survivor: Option<&'a Holder>,
}

impl MainHolder<'_> {
    fn sentence(&self) -> String {
        let variable = self.variable;
        let size = format_size(self.bytes);
        if let Some(survivor) = self.survivor.filter(|survivor| survivor.shares_graphs) {
            format!("{} keep the same graphs, and together held {size}.", survivor.joint_names())
        } else if self.has_dropped_graphs {
            format!("`{variable}` keeps each step's graph, and held {size}.")
        } else {
            format!("`{variable}` held {size}.")
        }
    }
}

impl OutOfMemory {
    /// Diagnoses a request that a live device has refused.
    #[doc(hidden)]
    pub fn new(live: LiveRefusal) -> Self {
        let refused = live.refused.clone();
        let device = live.state.device.clone();
        Self::of_evidence(&Evidence::of_refusal(live), refused, device)
    }

    /// Diagnoses a request that a budget had no room for, as if the device were no larger.
    #[doc(hidden)]
    pub fn over_budget(mut live: LiveRefusal, budget: OverBudget) -> Self {
        let figures = live.refused.refusal;
        let capacity = budget.budget_bytes.min(figures.driver.room(figures.reserved));
        let free = capacity.saturating_sub(figures.reserved);
        live.refused.refusal.driver = DriverMemory { capacity, free };
        Self { figures, budget: Some(budget), ..Self::new(live) }
    }

    /// Diagnoses a request that PyTorch has refused in a notebook, if the evidence has all its
    /// figures. `present` has the notebook's variables as they are now.
    #[doc(hidden)]
    pub fn in_notebook(evidence: &Evidence, present: &Holdings) -> Option<Self> {
        let figures = evidence.failure.as_ref()?.figures;
        let request = evidence.request()?;
        let driver = DriverMemory { capacity: figures.capacity?, free: figures.free? };
        let mut refusal = Refusal::on(driver, figures.allocated?, figures.reserved?);
        refusal.tried = figures.tried;
        refusal.allowed = figures.allowed;
        let refused = Refused { refusal, bytes: request.bytes, origin: (*request.origin).clone() };
        evidence.moment.as_ref()?;
        let device = evidence.history.as_ref()?.device.clone();
        let present = Survey::new(present, u64::MAX).holders.into_iter().map(Holder::new).collect();
        let mut report = Self { present, ..Self::of_evidence(evidence, refused, device) };
        report.holders.retain(|holder| !holder.is_passed_along());
        if report.is_after_the_fact {
            // This traceback is the failure's own, and so was no cause of it.
            report.holders.retain(|holder| !holder.is_the_last_traceback());
        }
        Some(report)
    }

    fn of_evidence(evidence: &Evidence, refused: Refused, device: String) -> Self {
        let Refused { refusal: figures, bytes: requested, origin } = refused;
        let time = evidence.moment.as_ref().expect("the evidence has a moment").time;
        let diagnosis = diagnose(evidence);
        let verdicts = diagnosis.verdicts.expect("the evidence has a failure");
        let cache = diagnosis.cache;
        Self {
            verdict: verdicts.main,
            also: verdicts.also,
            device,
            figures,
            requested,
            origin,
            empty_cache_helps: cache.as_ref().is_some_and(|cache| cache.emptying_helps),
            alive: diagnosis.alive.expect("the evidence has a moment"),
            growth: diagnosis.steps.and_then(|steps| steps.left_behind),
            pinned_segments: cache.map(|cache| cache.pinned_segments).unwrap_or_default(),
            findings: ExplainedFinding::all(&diagnosis.findings, evidence.source.language),
            holders: diagnosis.holders.into_iter().map(Holder::new).collect(),
            dropped: Vec::new(),
            half_applied_step: false,
            budget: None,
            time,
            is_one_pass: diagnosis.is_one_pass,
            source: evidence.source,
            remedy: diagnosis.remedies.first().copied(),
            has_dropped_variables: false,
            left_allocated: None,
            present: Vec::new(),
            is_after_the_fact: evidence.segments.is_none(),
        }
    }

    /// Records what the variables that outlived the failure hold of what was alive then. A cell's
    /// variables can be looked at only once it has unwound. `mutable` names those of the cell's
    /// variables that are, and `allocated` is what the device has now.
    #[doc(hidden)]
    pub fn note_holders(&mut self, holdings: Holdings, mutable: &[&str], allocated: u64) {
        self.holders = self.holders_in(holdings);
        self.left_allocated = Some(allocated);
        if self.verdict == Verdict::Growth {
            self.holders.iter_mut().for_each(|holder| holder.note_filled_by_steps(mutable));
        }
    }

    /// Records which holders have let go since, so that nobody is told to free them again.
    /// `holdings` are those of the present, as seen from the device that failed.
    #[doc(hidden)]
    pub fn note_released(&mut self, holdings: Holdings) {
        let present = self.holders_in(holdings);
        for holder in &mut self.holders {
            let still_holds =
                |now: &Holder| now.variable == holder.variable && now.bytes > holder.bytes / 2;
            if !present.iter().any(still_holds) {
                holder.release = Release::Done;
            }
        }
    }

    fn holders_in(&self, holdings: Holdings) -> Vec<Holder> {
        let variables = Some(Variables { holdings, time: self.time });
        let diagnosis = diagnose(&Evidence { variables, ..Evidence::new(self.source) });
        diagnosis.holders.into_iter().map(Holder::new).collect()
    }

    /// Records what unwinding freed with a variable. Shadowed variables of one name count together.
    #[doc(hidden)]
    pub fn note_dropped(&mut self, variable: &str, bytes: u64) {
        self.has_dropped_variables = true;
        match self.dropped.iter_mut().find(|dropped| dropped.variable == variable) {
            Some(shadowed) => shadowed.bytes += bytes,
            None if bytes > 0 => self.dropped.push(Dropped { variable: variable.into(), bytes }),
            None => {}
        }
        self.dropped.sort_by_key(|dropped| Reverse(dropped.bytes));
    }

    /// The figures in PyTorch's own words, so that `oomph explain` and search engines know them.
    fn figures_sentence(&self) -> String {
        let figures = &self.figures;
        let memory = match self.source.memory {
            MemoryKind::Host => "CPU",
            MemoryKind::Gpu => "CUDA",
        };
        let allowed = self.budget.map(|budget| budget.budget_bytes).or(figures.allowed);
        let allowed = allowed.map(|allowed| format!("{} allowed; ", format_size(allowed)));
        format!(
            "{memory} out of memory. Tried to allocate {}. Device {} has a total capacity of {} of which {} is free. \
             {}Of the allocated memory {} is allocated by oomph, and {} is reserved by oomph but unallocated.",
            figures.tried.map_or("more than 1EB memory".to_owned(), format_size),
            self.device,
            format_size(figures.driver.capacity),
            format_size(figures.driver.free),
            allowed.unwrap_or_default(),
            format_size(figures.allocated),
            format_size(figures.cached()),
        )
    }

    /// The cause, and who is most to blame.
    pub(crate) fn conclusion(&self) -> String {
        let request =
            Request { bytes: self.requested, origin: Arc::new(self.origin.clone()), stream: 0 };
        let figures = Figures::from(&self.figures);
        let cause = causes::of_live_failure(self.verdict, &figures, &request, self.growth.as_ref());
        let cause = match self
            .budget
            .map(|budget| budget.cause(&self.alive, self.figures.cached(), self.requested))
        {
            Some(over_budget) if self.verdict == Verdict::Growth => {
                format!("{over_budget} {cause}")
            }
            Some(over_budget) => return over_budget,
            None => cause,
        };
        match self.blame() {
            Some(blame) => format!("{cause} {blame}"),
            None => cause,
        }
    }

    fn blame(&self) -> Option<String> {
        if let Some(finding) = self.leading_finding() {
            let mut sentences = vec![finding.explanation.clone()];
            if SLIPS.contains(&finding.kind) {
                let holder = self.main_holder().filter(|holder| !holder.is_needed);
                sentences.extend(holder.map(|holder| holder.sentence()));
                sentences.extend(self.further_growth());
            }
            return Some(sentences.join(" "));
        }
        let is_about_tensors =
            !matches!(self.verdict, Verdict::RequestExceedsCard | Verdict::Fragmentation)
                && self.figures.allocated >= self.figures.outside();
        if !is_about_tensors {
            return None;
        }
        let blame = match self.main_holder() {
            Some(holder) => holder.sentence(),
            None => format!("The largest part is {}.", self.alive.largest_part()?),
        };
        if !self.is_one_pass {
            return Some(blame);
        }
        let size = format_size(self.alive.bytes_of(Role::Activation));
        Some(format!(
            "{size} are the activations of one forward pass, which each layer keeps for backward. {blame}"
        ))
    }

    /// Growth that is a cause, and not the main one.
    fn further_growth(&self) -> Option<String> {
        let growth = self.growth.as_ref().filter(|_| self.also.contains(&Verdict::Growth))?;
        Some(format!("It has also grown over {}.", counted(growth.steps, "step")))
    }

    fn main_holder(&self) -> Option<MainHolder<'_>> {
        let graphs_pile_up = self.verdict == Verdict::Growth
            && self.growth.as_ref().is_some_and(|growth| growth.is_graph);
        let is_much =
            |bytes: u64| bytes as f64 >= MAIN_HOLDER_SHARE * self.figures.allocated as f64;
        let stands_out = |holder: &Holder| is_much(holder.weight) && !holder.is_needed;
        let in_the_way = self.kept_in_the_way().filter(|_| !self.holders.iter().any(stands_out));
        let kept = in_the_way.or(self.holders.first()).map(|holder| MainHolder {
            variable: &holder.variable,
            bytes: holder.weight,
            has_dropped_graphs: false,
            is_needed: holder.is_needed,
            survivor: Some(holder),
        });
        let dropped = self.dropped.first().map(|dropped| MainHolder {
            variable: &dropped.variable,
            bytes: dropped.bytes,
            has_dropped_graphs: graphs_pile_up,
            is_needed: false,
            survivor: None,
        });
        let largest = kept.into_iter().chain(dropped).max_by_key(|holder| holder.bytes)?;
        (is_much(largest.bytes) || in_the_way.is_some()).then_some(largest)
    }

    /// What a notebook kept by itself, if the request would have fitted without that.
    fn kept_in_the_way(&self) -> Option<&Holder> {
        let lacking = self.requested.saturating_sub(self.figures.driver.free);
        let least = lacking.max(self.figures.allocated / PARTS_TO_BE_IN_THE_WAY);
        let mut own = self.holders.iter().filter(|holder| holder.is_the_notebooks());
        own.find(|holder| self.verdict == Verdict::LiveTensors && holder.freed_if_dropped >= least)
    }

    fn leading_finding(&self) -> Option<&ExplainedFinding> {
        self.findings.first().filter(|finding| self.could_lead(finding))
    }

    /// Whether a finding says more than the name of the main holder would.
    pub(crate) fn could_lead(&self, finding: &ExplainedFinding) -> bool {
        if !matches!(self.verdict, Verdict::RequestExceedsCard | Verdict::LiveTensors) {
            return false;
        }
        if SLIPS.contains(&finding.kind) {
            return self.verdict == Verdict::LiveTensors && finding.bytes >= self.requested;
        }
        let needed: u64 = Role::NEEDED.iter().map(|&role| self.alive.bytes_of(role)).sum();
        let held_needlessly =
            self.main_holder().map_or(0, |holder| holder.bytes).saturating_sub(needed);
        let is_large = finding.bytes >= held_needlessly
            && finding.bytes as f64 >= LEADING_FINDING_SHARE * self.figures.allocated as f64;
        is_large || finding.kind == FindingKind::OptimizerTemporaries
    }

    /// Adds what to do next.
    pub(crate) fn add_next_steps(&self, document: Document) -> Document {
        match self.source.language {
            Language::Rust => document.paragraph(self.next_step()),
            Language::Python => {
                self.next_steps_in_ipython().into_iter().fold(document, Document::paragraph)
            }
        }
    }

    /// What helps against the cause, and then the lines that free what the notebook still holds.
    fn next_steps_in_ipython(&self) -> Vec<String> {
        let blames_holder = matches!(self.verdict, Verdict::Growth | Verdict::LiveTensors)
            && self.leading_finding().is_none();
        let holder = self.main_holder().filter(|holder| blames_holder && !holder.is_needed);
        let then = holder.and_then(|holder| holder.survivor);
        // A function's local variable lives on in the traceback, and has no name there.
        let now = then.filter(|then| !then.is_the_notebooks()).and_then(|then| {
            self.present
                .iter()
                .find(|now| now.variable == then.variable && now.bytes > then.bytes / 2)
        });

        let slip = then.and_then(Holder::fix);
        let mut advice = match (now, slip) {
            (Some(now), _) if self.verdict == Verdict::Growth && now.fix().is_none() => {
                format!("{KEEP_LESS} {}", now.how_to_free(&self.present))
            }
            // Without stacks, a model cannot be told from what the user may be done with.
            (Some(now), _) if self.is_after_the_fact => {
                format!("{} {}", self.against_cause_in_python(), now.remedy(&self.present))
            }
            (Some(now), _) => now.remedy(&self.present),
            (None, _) if then.is_some_and(Holder::is_the_notebooks) => KEPT_FROM_EARLIER.into(),
            (None, Some(fix)) => fix.into(),
            (None, None) => self.against_cause_in_python(),
        };
        if self.verdict == Verdict::Growth {
            advice = format!("{advice} {CHECK_IN_IPYTHON}");
        }
        let mut paragraphs = [vec![advice], trap_sentences(&self.present, now)].concat();
        if self.is_after_the_fact {
            paragraphs.push(AFTER_THE_FACT.into());
        }
        paragraphs
    }

    fn against_cause_in_python(&self) -> String {
        if let Some(finding) = self.leading_finding() {
            return finding.fix.clone();
        }
        let against_cause = advice(self.remedy.unwrap_or(Remedy::DoLessAtOnce), Language::Python);
        match self.verdict {
            Verdict::Fragmentation => format!("{against_cause} {REST_IS_UNKNOWN}"),
            _ => against_cause.into(),
        }
    }

    /// What to do next in a cell or a Cargo project.
    fn next_step(&self) -> String {
        if let Some(budget) = self.budget.filter(|_| self.verdict != Verdict::Growth) {
            let Refusal { reserved, driver, .. } = self.figures;
            return budget.next_step(reserved + self.requested, driver.room(reserved));
        }
        if let Some(finding) = self.leading_finding() {
            return finding.fix.clone();
        }
        let language = self.source.language;
        let measure_the_step = advice(Remedy::ShrinkTheStep, language);
        let against_cause = self.remedy.map_or(measure_the_step, |remedy| advice(remedy, language));
        let holder = self.main_holder().filter(|holder| !holder.is_needed);
        match (self.verdict, holder.as_ref().and_then(|holder| holder.survivor)) {
            (Verdict::RequestExceedsCard, _) => {
                let longest = self.origin.shape.iter().copied().max().unwrap_or(0);
                format!(
                    "Check that shape, above all its dimension of {}. {against_cause}",
                    grouped(longest as u64)
                )
            }
            (Verdict::Growth, _) => self.against_growth(holder.as_ref(), against_cause),
            (Verdict::LiveTensors, Some(survivor)) => survivor.remedy(&self.holders),
            // `:advise` measures what each remedy saves, which beats any guess from the roles.
            (Verdict::LiveTensors | Verdict::NotEnoughInformation, _) => measure_the_step.into(),
            (Verdict::Fragmentation, _) => {
                format!("{against_cause} {REST_IS_UNKNOWN} {ADVISE_ON_A_JOB}")
            }
            _ => against_cause.into(),
        }
    }

    /// A leak check runs the step, so it is offered only where that has its variables and its room.
    fn against_growth(&self, holder: Option<&MainHolder<'_>>, find_holder: &str) -> String {
        let Some(holder) = holder else {
            let is_much =
                |bytes: u64| bytes as f64 >= MAIN_HOLDER_SHARE * self.growth_bytes() as f64;
            let before_growth = self.figures.allocated.saturating_sub(self.growth_bytes());
            let left_of_growth = self.left_allocated.map(|left| left.saturating_sub(before_growth));
            return if left_of_growth.is_some_and(is_much) {
                STILL_HELD.into()
            } else if self.has_dropped_variables {
                format!("Make the failed cell's variables again. Then {find_holder}")
            } else {
                find_holder.into()
            };
        };
        match holder.survivor {
            Some(survivor)
                if survivor.outlives_remedy(&self.holders) && !self.has_dropped_variables =>
            {
                format!("{} {CHECK_AGAIN}", survivor.remedy(&self.holders))
            }
            Some(survivor) => survivor.remedy(&self.holders),
            None if holder.has_dropped_graphs => CUT_THE_GRAPH.into(),
            None => KEEP_LESS.into(),
        }
    }

    fn growth_bytes(&self) -> u64 {
        self.growth.as_ref().map_or(0, |growth| growth.bytes)
    }

    /// Says that what filled the device is gone, if that is so and nothing has been allocated since.
    /// What is left is then not to blame.
    pub(crate) fn aftermath(&self, state: &DeviceState) -> Option<String> {
        let is_fresh = state.device == self.device && state.allocations == self.time;
        let left = state.stats.allocated_bytes.all.current;
        if !is_fresh || left as f64 >= MAIN_HOLDER_SHARE * self.figures.allocated as f64 {
            return None;
        }
        let holder = self.main_holder().map(|holder| format!(" {}", holder.sentence()));
        Some(format!(
            "Most of the {} at the last failure has been freed since.{} `:why` has that moment.",
            format_size(self.figures.allocated),
            holder.unwrap_or_default()
        ))
    }

    /// Adds the operation that failed, with its line of code.
    pub(crate) fn add_request(&self, document: Document) -> Document {
        let request = if self.origin.is_exact() {
            request_phrase(&self.origin)
        } else {
            format!(
                "A request for {} failed{}, at {}",
                format_size(self.requested),
                lines::during(self.origin.phase),
                lines::place(self.origin.site.as_ref())
            )
        };
        let document = document.paragraph(format!("{request}."));
        match self.origin.site.as_ref().and_then(Site::code) {
            Some(code) => document.verbatim(format!("    {code}")),
            None => document,
        }
    }
}

impl Report for OutOfMemory {
    fn document(&self) -> Document {
        let document = match self.source.language {
            Language::Rust => Document::new(self.figures_sentence()).paragraph(self.conclusion()),
            // PyTorch's own message stands right above.
            Language::Python => Document::new(self.conclusion()),
        };
        let mut document = self.add_request(document).table(lines::table(
            "alive",
            &self.alive.lines,
            FAILURE_ROWS,
        ));
        if self.half_applied_step {
            document = document.paragraph(HALF_APPLIED_STEP);
        }
        let document = self.add_next_steps(document);
        let slip = self.findings.first().filter(|finding| SLIPS.contains(&finding.kind));
        match slip.filter(|slip| !self.could_lead(slip)) {
            Some(slip) => document.paragraph(slip.text()),
            None => document,
        }
    }
}

impl std::error::Error for OutOfMemory {}
