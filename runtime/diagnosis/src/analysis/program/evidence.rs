//! All that a run of a Python program has shown.

use oomph_memory::{Card, Site};
use serde::{Deserialize, Serialize};

use crate::analysis::holdings::Holdings;
use crate::analysis::leak::{Level, Look, Reading};
use crate::analysis::program::real::RealRun;
use crate::analysis::recorded::RecordedRun;

/// The input of a [`ProgramReport`](crate::ProgramReport).
#[derive(Debug, Clone)]
pub struct ProgramEvidence {
    /// What the program ran on.
    pub setting: Setting,
    /// What a real run adds. `None` if it was simulated.
    pub real: Option<RealRun>,
    /// How the run ended.
    pub ending: Ending,
    /// The last line of the traceback, if it ended with one.
    pub error: Option<String>,
    /// The version of PyTorch.
    pub torch_version: String,
    /// The evidence on each card that the program used. There is at least one.
    pub runs: Vec<RecordedRun>,
    /// The steps of training, or else those of the program's longest loop.
    pub steps: u64,
    /// Whether the program ran a backward pass.
    pub has_trained: bool,
    /// Whether it called a model in evaluation mode.
    pub has_evaluated: bool,
    /// Whether the run ended while a text was being generated, whose cache grows by design.
    pub ended_in_generation: bool,
    /// Whether it lets cuDNN try its algorithms, with `torch.backends.cudnn.benchmark`.
    pub tunes_cudnn: bool,
    /// Whether a data loader had worker processes.
    pub has_workers: bool,
    /// Whether transformers was kept from using kernels of its hub.
    pub lacks_hub_kernels: bool,
    /// One pass through each of its loops.
    pub passes: Vec<WatchedPass>,
    /// Where a made-up value decided something.
    pub guesses: Vec<Guess>,
    /// The tracebacks of errors in oomph's own hooks, which the program never saw.
    pub faults: Vec<String>,
    /// The statements of the user's code that store a value.
    pub stores: Vec<Store>,
    /// The places at which it joins or bounds a container.
    pub upkeep: Vec<Upkeep>,
}

/// What a program ran on, and what that did not let it do.
#[derive(Debug, Clone)]
pub struct Setting {
    /// The card.
    pub card: Card,
    /// How many of them there were.
    pub gpus: usize,
    /// NVIDIA's functions that were called, and did nothing though they may matter.
    pub unmodelled_calls: Vec<String>,
    /// The files that the program meant to write or remove.
    pub held_back_files: Vec<String>,
    /// The requests that it meant to send.
    pub held_back_requests: Vec<String>,
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The program reached its end.
    Finished,
    /// oomph had seen enough.
    Stopped,
    /// A card had no room for a request.
    OutOfMemory,
    /// The program raised another error.
    Failed,
    /// In a real run, the host refused a request, or killed the program for lack of RAM.
    OutOfHostMemory,
    /// A signal ended a real run.
    Signalled,
    /// A real run has no recorded end.
    Running,
}

/// What a loop goes over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoopOver {
    /// The batches of a data loader.
    Batches,
    /// Steps of training that no data loader feeds.
    Updates,
    /// Calls of a model that no data loader feeds, with no backward pass between them.
    Calls,
    /// The tokens of a generated text.
    Tokens,
    /// The passes of a training loop.
    Epochs,
}

/// One pass through a loop, as seen on the card that gained most in it.
#[derive(Debug, Clone)]
pub struct WatchedPass {
    /// What the loop goes over.
    pub over: LoopOver,
    /// The user's line that drives it.
    pub site: Option<Site>,
    /// Whether its steps run backward.
    pub trains: bool,
    /// The steps that ran.
    pub steps: u64,
    /// The steps from one reading to the next. A long, real run is not read after each.
    pub stride: u64,
    /// The steps that the loop had had when the readings began.
    pub steps_before: u64,
    /// If the steps are a loader's batches as seen in one of its workers, how many of those it has.
    pub workers: Option<u64>,
    /// The steps of a whole pass, where that is known.
    pub whole_steps: Option<u64>,
    /// Whether oomph ended the pass, and let the program go on.
    pub was_cut: bool,
    /// How often the whole program would start the loop, where that is known.
    pub passes: Option<u64>,
    /// The steps that all passes have had so far.
    pub steps_so_far: u64,
    /// Whether the run ended in a pass through this loop.
    pub is_running: bool,
    /// Whether a backward pass came after its calls, as after those of an unrolled model.
    pub may_be_one_step: bool,
    /// For a loop over epochs, the steps of training in each.
    pub steps_of_an_epoch: Option<u64>,
    /// The number of blocks before the first step.
    pub start_time: u64,
    /// The card at that time.
    pub before: Level,
    /// A reading after each step of a leak check, which covers the first steps of the pass. Empty
    /// where too few steps ran for one.
    pub readings: Vec<Reading>,
    /// The looks that this check asks for.
    pub looks: Vec<Look>,
    /// What the variables reached some time after the pass, while the program still ran.
    pub afterwards: Option<Holdings>,
}

/// A line at which a made-up value decided something.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Guess {
    /// The user's line.
    pub site: Option<Site>,
    /// What was decided.
    pub kind: GuessKind,
    /// The operation that used the value.
    pub operation: String,
    /// The package in which that ran, unless it was the user's own code.
    pub library: Option<String>,
    /// How often.
    pub count: u64,
}

/// What a made-up value decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuessKind {
    /// The size of a tensor.
    Shape,
    /// Which way the program went.
    Branch,
}

/// A statement that puts a value into a variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Store {
    /// Its line.
    pub site: Site,
    /// Whether the variable keeps what it had.
    pub form: StoreForm,
    /// The text of what is stored into, such as `self.history["loss"]`.
    pub target: String,
    /// The last name in that, such as `history`.
    pub name: String,
    /// The constant keys after that name, such as `loss`.
    pub keys: Vec<String>,
    /// How many containers lie between that name and the value.
    pub depth: usize,
    /// Where the statement has the stored tensor, if that shows.
    pub tensor: Option<StoredTensor>,
}

/// How a statement stores its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreForm {
    /// As `losses.append(loss)` and `total += loss` do.
    Adds,
    /// As `state = cell(x, state)` does.
    Replaces,
}

/// A statement's text, cut around the tensor that it stores.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct StoredTensor {
    /// Such as `losses.append(`.
    pub before: String,
    /// Such as `loss`.
    pub value: String,
    /// Such as `)`.
    pub after: String,
    /// Whether a method can be called on the value only in parentheses.
    pub needs_parentheses: bool,
    /// Whether the value is a parameter or a loop's variable, which may be a number at other times.
    pub is_passed_in: bool,
}

/// Something that the user's code does with a container, and that a short run may not get to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upkeep {
    /// Its line.
    pub site: Site,
    /// What it is.
    pub kind: UpkeepKind,
    /// The container's last name.
    pub name: String,
}

/// The kinds of [`Upkeep`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpkeepKind {
    /// Its tensors are made into one, which needs their memory a second time.
    Joins,
    /// Under some condition, it is emptied, shortened or not added to.
    Bounds,
}

impl ProgramEvidence {
    /// Takes in the evidence of a loader's worker, which stands for all of them.
    pub fn add_worker(&mut self, worker: Self) {
        let (Some(own), Some(real)) = (&mut self.real, worker.real) else { return };
        for mut copies in real.copies {
            if let Some(look) = real.last_looks.first() {
                copies.name_after_variable(look);
            }
            own.copies.push(copies);
        }
        let Some(workers) = real.workers else { return };
        let of_loaders = self.passes.iter().filter(|pass| pass.over == LoopOver::Batches);
        // Which loop it serves is not known, so it is given the longest.
        let served = of_loaders.filter(|pass| pass.workers.is_none()).max_by_key(|pass| pass.steps);
        let whole_steps = served.and_then(|pass| pass.whole_steps);
        let passes = if workers.persist { served.and_then(|pass| pass.passes) } else { Some(1) };
        let steps_served =
            served.map_or(0, |pass| if workers.persist { pass.steps_so_far } else { pass.steps });
        // Each batch is loaded by one worker, so one's growth in a batch is that of all in a step.
        for pass in worker.passes {
            self.passes.push(WatchedPass {
                workers: Some(workers.count),
                trains: true,
                steps_so_far: steps_served.max(pass.steps.saturating_mul(workers.count)),
                whole_steps,
                passes,
                ..pass
            });
        }
    }

    /// Whether the whole run has been seen, so that there is nothing to carry forward.
    pub(crate) fn has_finished_for_real(&self) -> bool {
        self.real.is_some() && self.ending == Ending::Finished
    }

    /// Whether the program may have failed only because an evaluation was cut short, as when it
    /// compares its predictions with all labels.
    pub fn has_failed_after_short_evaluation(&self) -> bool {
        let is_short_evaluation =
            |pass: &WatchedPass| pass.over == LoopOver::Batches && !pass.trains && pass.was_cut;
        self.ending == Ending::Failed && self.passes.iter().any(is_short_evaluation)
    }
}
