//! One run of a program under some changes.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::process::ExitStatus;
use std::sync::Mutex;

use anyhow::{Context, Result};
use oomph_diagnosis::{Change, Prescription, ProgramReport, Survey, Trial};

use crate::{Scratch, Simulation, Steps};

/// What stands for the batch in a program's arguments.
const BATCH_PLACEHOLDER: &str = "{batch}";
/// `oomph.remedies` reads its [`Order`] from this, and makes a survey if it is set.
const ORDER_VARIABLE: &str = "OOMPH_TRIAL";
const SURVEY_FILE: &str = "survey.json";
/// PyTorch reads whichever of these its version knows.
const ALLOCATOR_VARIABLES: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];
/// A card on which any program has room.
const ROOMY_CAPACITY: u64 = 2 << 40;
/// The second update is the first with the optimizer's state, and the third finds its cache.
const STEPS_OF_A_SHORT_RUN: NonZeroU64 = NonZeroU64::new(3).unwrap();

/// Runs a simulation to its end, without showing its output. It is called from several threads.
pub type Runner<'a> = &'a (dyn Fn(&Simulation) -> Result<Finished> + Sync);

/// What a run has shown.
pub struct Finished {
    pub(super) report: ProgramReport,
    /// Empty unless the simulation was [`surveyed`].
    pub(super) survey: Survey,
}

impl Finished {
    /// Reads what a run has left, as [`Simulation::evidence`] does.
    pub fn read(simulation: &Simulation, scratch: &Scratch, status: ExitStatus) -> Result<Self> {
        Self::with_report(ProgramReport::new(&simulation.evidence(scratch, status)?), scratch)
    }

    /// The same for a run that has been diagnosed.
    pub fn with_report(report: ProgramReport, scratch: &Scratch) -> Result<Self> {
        let survey = match std::fs::read(scratch.root().join(SURVEY_FILE)) {
            Ok(json) => serde_json::from_slice(&json).context("cannot read the run's survey")?,
            Err(_) => Survey::default(),
        };
        Ok(Self { report, survey })
    }
}

/// Whether `{batch}` stands in a program's arguments.
pub fn has_batch_argument(simulation: &Simulation) -> bool {
    let arguments = &simulation.program.arguments;
    arguments.iter().any(|word| word.to_string_lossy().contains(BATCH_PLACEHOLDER))
}

/// The program as it is, with this value of `{batch}`, in a run that also makes a survey.
pub fn surveyed(simulation: &Simulation, batch_argument: Option<usize>) -> Simulation {
    let prescription = &Prescription::default();
    let order = Order { prescription, repeats_batches: false, wants_holders: true };
    under(simulation, &order, batch_argument)
}

/// What `oomph.remedies` is told.
#[derive(serde::Serialize)]
struct Order<'a> {
    #[serde(flatten)]
    prescription: &'a Prescription,
    repeats_batches: bool,
    wants_holders: bool,
}

fn under(base: &Simulation, order: &Order<'_>, batch: Option<usize>) -> Simulation {
    let mut simulation = base.clone();
    let prescription = order.prescription;
    let order = serde_json::to_string(order).expect("an order is plain data");
    simulation.variables.push((ORDER_VARIABLE.into(), order.into()));
    if let Some(option) = prescription.allocator {
        let variables = ALLOCATOR_VARIABLES.map(|name| (name.into(), option.setting().into()));
        simulation.variables.extend(variables);
    }
    if let Some(batch) = prescription.batch_argument.or(batch) {
        for word in &mut simulation.program.arguments {
            if let Some(text) = word.to_str() {
                *word = OsString::from(text.replace(BATCH_PLACEHOLDER, &batch.to_string()));
            }
        }
    }
    simulation
}

/// The same run, for the first steps of training only.
pub(super) fn cut_short(simulation: &Simulation) -> Simulation {
    Simulation { steps: Some(Steps::Count(STEPS_OF_A_SHORT_RUN)), ..simulation.clone() }
}

/// The same run on a card that has room for it.
pub(super) fn with_room(simulation: &Simulation) -> Simulation {
    Simulation { capacity: Some(ROOMY_CAPACITY), ..simulation.clone() }
}

/// How a trial is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// As `oomph python` would run the changed program.
    Whole,
    /// For the first steps of training only. What does not fit then never does.
    Short,
    /// Whole, on a card that has room.
    Roomy,
}

/// The figures of a trial.
#[derive(Debug, Clone, Copy)]
pub(super) struct Outcome {
    pub trial: Trial,
    /// Whether the run ended at a full card, so that its peaks say nothing.
    pub has_run_out: bool,
    pub leaks: bool,
    /// The arithmetic of a step.
    pub operations: f64,
}

/// The error is the program's own, or says why it left no record.
pub(super) type Measured = Result<Outcome, String>;

impl Outcome {
    pub fn of(finished: &Finished, batch: usize) -> Measured {
        let report = &finished.report;
        let Some(fits) = report.fits() else {
            return Err(report.error().unwrap_or("an error").into());
        };
        let mut trial = Trial::default();
        trial.argument = batch;
        trial.fits = fits;
        trial.peak_allocated = report.peak_allocated();
        trial.peak_reserved = report.peak_reserved();
        let operations = finished.survey.operations();
        Ok(Self {
            trial,
            has_run_out: report.has_run_out(),
            leaks: report.is_leaking(),
            operations,
        })
    }

    /// The outcome of a program that runs out of memory, given its run on a roomy card.
    pub fn without_room(mut self) -> Self {
        self.trial.fits = false;
        self
    }
}

/// Runs the trials of one program, and none of them twice.
pub(super) struct Trials<'a> {
    pub simulation: &'a Simulation,
    pub survey: &'a Survey,
    /// What the allocator can have of the card.
    pub available: u64,
    /// Whether the program's memory grows. Only then are its holders worth the time to find them.
    pub grows: bool,
    runner: Runner<'a>,
    done: Mutex<Vec<(Prescription, Manner, Measured)>>,
}

impl<'a> Trials<'a> {
    pub fn new(
        simulation: &'a Simulation,
        survey: &'a Survey,
        available: u64,
        grows: bool,
        runner: Runner<'a>,
    ) -> Self {
        Self { simulation, survey, available, grows, runner, done: Mutex::default() }
    }

    pub fn run(&self, changes: &[Change], manner: Manner) -> Measured {
        let prescription = Prescription::new(self.survey, changes);
        let done = || self.done.lock().expect("nothing panics with this lock");
        if let Some((.., known)) = done()
            .iter()
            .find(|(other, its_manner, _)| *other == prescription && *its_manner == manner)
        {
            return known.clone();
        }

        let repeats_batches = self.survey.can_repeat_batches();
        let order =
            Order { prescription: &prescription, repeats_batches, wants_holders: self.grows };
        let mut simulation = under(self.simulation, &order, self.survey.batch_argument);
        match manner {
            Manner::Whole => {}
            Manner::Short => simulation = cut_short(&simulation),
            Manner::Roomy => simulation = with_room(&simulation),
        }
        let batch = changes.iter().find_map(Change::new_batch).or(self.survey.batch_size());
        let measured = match (self.runner)(&simulation) {
            Ok(finished) => Outcome::of(&finished, batch.unwrap_or(0)),
            Err(error) => Err(format!("{error:#}")),
        };
        done().push((prescription, manner, measured.clone()));
        measured
    }

    pub fn fits(&self, changes: &[Change]) -> bool {
        self.run(changes, Manner::Whole).is_ok_and(|outcome| outcome.trial.fits)
    }

    /// Whether the program fits under some changes, and its true peak even if it does not.
    pub fn measure(&self, changes: &[Change]) -> Measured {
        let outcome = self.run(changes, Manner::Whole)?;
        if outcome.has_run_out {
            return self.run(changes, Manner::Roomy).map(Outcome::without_room);
        }
        Ok(outcome)
    }

    /// The same in one run fewer, if the tensors alone turn out too large for the card.
    pub fn measure_unlikely(&self, changes: &[Change]) -> Measured {
        let roomy = self.run(changes, Manner::Roomy)?;
        if roomy.trial.peak_allocated > self.available {
            return Ok(roomy.without_room());
        }
        self.measure(changes)
    }
}
