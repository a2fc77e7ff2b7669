//! Where a Python program does the things that remedies change, as one whole run has shown it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

/// The facts that `oomph.remedies.survey` gathers.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Survey {
    /// The user's files and cells, by their names in a report.
    pub(crate) files: BTreeMap<String, SourceFile>,
    pub(crate) work: Work,
    pub(crate) trainer: Option<Trainer>,
    pub(crate) optimizers: Vec<UsedOptimizer>,
    /// The largest model that trains.
    pub(crate) model: Option<Model>,
    pub(crate) batch: Option<Batch>,
    /// An entry for each place that runs backward. It is `None` where a library does.
    pub(crate) backward_passes: Vec<Option<Backward>>,
    /// The same for the steps of optimizers.
    pub(crate) updates: Vec<Option<Update>>,
    pub(crate) accumulation: Option<Accumulation>,
    /// The statements that call a model.
    pub(crate) calls: Vec<Span>,
    /// Those that record a graph which no backward pass goes through.
    pub(crate) idle_calls: Vec<Span>,
    pub(crate) has_bitsandbytes: bool,
    /// The value of `{batch}`, if the command line has that.
    #[serde(skip)]
    pub batch_argument: Option<usize>,
}

/// A range of the bytes of a file's text.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Span {
    pub path: String,
    pub start: usize,
    pub end: usize,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct SourceFile {
    pub text: String,
    /// The imports at its top level, and the modules that they make known by their own names.
    pub imports: Vec<Span>,
    pub modules: BTreeSet<String>,
    /// The statements at its top level.
    pub statements: Vec<Span>,
    /// Its assignments that take several lines, at any level.
    pub long_assignments: Vec<Span>,
    /// All names that it uses.
    pub names: BTreeSet<String>,
}

/// The arithmetic up to the end of the first backward pass.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub(crate) struct Work {
    pub operations: f64,
    pub in_half_precision: f64,
    pub is_recomputed: bool,
}

/// An object of a library's class.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Made {
    pub module: String,
    pub class_name: String,
    /// The user's file and line that led to it.
    pub site: Option<(String, u32)>,
    /// The call, if that line names the class itself.
    pub call: Option<Call>,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Call {
    pub whole: Span,
    pub function: Span,
    pub arguments: Vec<Argument>,
    /// Whether it has `*args` or `**kwargs`, which may hold any argument.
    pub has_spread: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Argument {
    pub keyword: Option<String>,
    pub whole: Span,
    pub value: Span,
}

/// What configures a library that owns the loop or the precision.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Trainer {
    pub library: Library,
    pub made: Made,
    pub accumulated_batches: usize,
    /// Whether its checkpoints are by default of the kind that frozen embeddings break.
    pub is_reentrant: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Library {
    Transformers,
    Lightning,
    Accelerate,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct UsedOptimizer {
    pub made: Made,
    pub is_pytorchs: bool,
    pub takes_fused: bool,
    pub is_fused: bool,
    pub is_single_tensor: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Model {
    pub handle: Option<Handle>,
    /// The paths of its repeated blocks, in which `*` stands for all children.
    pub blocks: Vec<String>,
    /// How many of them go into one checkpoint.
    pub every: usize,
    /// The method with which a model of transformers checkpoints itself.
    pub own_switch: Option<String>,
    /// Whether one of its modules has a `forward` of its own, in place of its class's.
    pub has_patched_forward: bool,
    pub is_in_training_mode: bool,
    pub has_batch_statistics: bool,
}

/// An expression for a model, and a statement beside which it can be used.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Handle {
    pub expression: String,
    pub statement: Span,
    pub is_after: bool,
}

/// The batch with which memory peaked.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Batch {
    pub size: usize,
    pub is_for_training: bool,
    /// The expressions that stand for it.
    pub places: Vec<Span>,
    /// What its loader has to give.
    pub samples: Option<usize>,
    pub bytes_of_a_sample: usize,
    /// Whether every sample of a loader had the same shape.
    pub is_uniform: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Backward {
    pub statement: Span,
    pub loss: Option<Loss>,
    /// The statements before it that compute the loss.
    pub forward: Option<Span>,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Loss {
    pub expression: Span,
    /// As in `loss.backward()`, and unlike `scaler.scale(loss)` or `fabric.backward(loss)`.
    pub is_receiver: bool,
    pub is_name: bool,
    pub needs_parentheses: bool,
}

/// A statement such as `optimizer.step()`.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Update {
    pub statement: Span,
    pub optimizer: Span,
    /// A statement before it that clips the gradients.
    pub clipping: Option<Span>,
    /// Whether no other optimizer steps after it with the gradients of the same backward pass.
    pub is_last: bool,
}

/// The statements that have to wait until several batches have been through backward.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Accumulation {
    pub update: Span,
    /// What has to move to the end of the update: its later parts, and an early `zero_grad()`.
    pub strays: Vec<Span>,
}

/// A loader with workers holds several batches in the host's RAM, so no trial has larger ones.
const MOST_BYTES_OF_A_BATCH: usize = 1 << 30;
/// No trial has a larger batch, whatever its samples are.
const LARGEST_BATCH: usize = 1 << 24;
/// Samples of this size are pictures or sound. Smaller ones may be tokens, whose masks decide shapes.
const LEAST_BYTES_OF_A_COSTLY_SAMPLE: usize = 64 << 10;

impl Survey {
    /// The program's batch size, if a trial can change it.
    pub fn batch_size(&self) -> Option<usize> {
        let is_settable = |batch: &&Batch| {
            !batch.places.is_empty() || self.trainer_of(Library::Transformers).is_some()
        };
        self.batch_argument.or(self.batch.as_ref().filter(is_settable).map(|batch| batch.size))
    }

    /// Whether that batch is the one of training.
    pub fn varies_training(&self) -> bool {
        let is_for_training = self.batch.as_ref().is_none_or(|batch| batch.is_for_training);
        self.trains() && (self.batch_argument.is_some() || is_for_training)
    }

    /// The largest batch that is worth a trial, and safe for the host.
    pub fn largest_useful_batch(&self) -> usize {
        let Some(batch) = &self.batch else { return LARGEST_BATCH };
        let affordable = MOST_BYTES_OF_A_BATCH / batch.bytes_of_a_sample.max(1);
        affordable.min(batch.samples.unwrap_or(usize::MAX)).min(LARGEST_BATCH)
    }

    /// Whether a trial can save time by loading only one batch.
    pub fn can_repeat_batches(&self) -> bool {
        let is_costly = |batch: &&Batch| batch.bytes_of_a_sample >= LEAST_BYTES_OF_A_COSTLY_SAMPLE;
        self.batch.as_ref().filter(is_costly).is_some_and(|batch| batch.is_uniform)
    }

    /// The arithmetic of a step, in floating-point operations.
    pub fn operations(&self) -> f64 {
        self.work.operations
    }

    pub(crate) fn trains(&self) -> bool {
        !self.backward_passes.is_empty()
    }

    pub(crate) fn trainer_of(&self, library: Library) -> Option<&Trainer> {
        self.trainer.as_ref().filter(|trainer| trainer.library == library)
    }

    /// The trainer that runs the loop, which Accelerate leaves to the user.
    pub(crate) fn owner_of_loop(&self) -> Option<&Trainer> {
        self.trainer.as_ref().filter(|trainer| trainer.library != Library::Accelerate)
    }

    /// The `TrainingArguments`, if they choose this optimizer.
    pub(crate) fn chooser_of(&self, optimizer: &UsedOptimizer) -> Option<&Trainer> {
        self.trainer_of(Library::Transformers).filter(|_| optimizer.made.call.is_none())
    }

    pub(crate) fn text_of(&self, span: &Span) -> &str {
        let file = self.files.get(&span.path);
        file.and_then(|file| file.text.get(span.start..span.end)).unwrap_or_default()
    }
}

impl Span {
    pub(crate) fn contains(&self, other: &Span) -> bool {
        self.path == other.path && self.start <= other.start && other.end <= self.end
    }
}

impl UsedOptimizer {
    /// Whether PyTorch has a form of it with fewer temporaries.
    pub(crate) fn can_be_leaner(&self) -> bool {
        let is_leanest = if self.takes_fused { self.is_fused } else { self.is_single_tensor };
        self.is_pytorchs && !is_leanest
    }

    /// Whether bitsandbytes has it with a state of 8 bits.
    pub(crate) fn has_eight_bit_twin(&self) -> bool {
        self.is_pytorchs && matches!(self.made.class_name.as_str(), "Adam" | "AdamW")
    }
}
