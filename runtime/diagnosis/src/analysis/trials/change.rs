//! The changes that can be made to a job.

use std::sync::Arc;

use oomph_memory::Site;

use super::Trial;
use crate::analysis::program::Repair;

/// One change to a job, whose effect `:advise` measures.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The optimizer takes its form with the fewest temporaries.
    LeanOptimizer(OptimizerKind),
    /// Gradients are freed right after each step.
    FreeGradients,
    /// The forward pass runs in mixed precision.
    Autocast {
        /// The type of products.
        half: HalfPrecision,
        /// Whether the job has a backward pass.
        is_training: bool,
    },
    /// Activations are computed again in backward.
    Checkpoints(CheckpointPlan),
    /// Tensors are freed and computed again, so that reserved memory stays within a size.
    Budget {
        /// The size, or `None` for all that the card has.
        bytes: Option<u64>,
    },
    /// The allocator gets an option.
    Allocator(AllocatorOption),
    /// Passes that no backward goes through record no graph.
    NoGrad {
        /// Their lines.
        lines: Vec<Site>,
        /// Whether one of those lines also runs for training, as a function for the loss does.
        are_shared: bool,
    },
    /// The job is called with a smaller argument, such as its batch size.
    SmallerArgument {
        /// The argument as it was.
        from: usize,
        /// The new one.
        to: usize,
    },
    /// A change that only a Python program can be given.
    OfProgram(ProgramChange),
    /// A change that only a job which builds a language model itself can make.
    OfModel(ModelChange),
}

/// The changes that transformers and peft offer for a language model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelChange {
    /// Each layer is computed again in backward.
    Checkpointing,
    /// The weights are loaded in this type.
    HalfWeights(HalfPrecision),
    /// Adam keeps its state in 8 bits.
    EightBitOptimizer,
    /// Only adapters on all linear layers are trained.
    Lora {
        /// Their rank.
        rank: usize,
    },
    /// The weights are stored as NF4.
    FourBitWeights {
        /// The type of products.
        half: HalfPrecision,
        /// Whether the job has a backward pass.
        is_training: bool,
        /// The rank of the adapters that a job needs if it has trained those weights.
        added_lora: Option<usize>,
    },
}

/// The changes that `oomph python --advise` has beyond those of `:advise`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProgramChange {
    /// The holders of leaks keep less.
    Release(Vec<Repair>),
    /// Adam keeps its state in 8 bits.
    EightBitOptimizer,
    /// Each update takes the gradients of several smaller batches.
    Accumulation {
        /// The batch as it was.
        from: usize,
        /// The new one.
        to: usize,
        /// How many of those go into an update.
        batches: usize,
        /// Whether they add up to the old batch, and no norm takes statistics over one.
        keeps_results: bool,
    },
}

impl Change {
    /// The argument or batch that it sets.
    pub fn new_batch(&self) -> Option<usize> {
        match *self {
            Self::SmallerArgument { to, .. }
            | Self::OfProgram(ProgramChange::Accumulation { to, .. }) => Some(to),
            _ => None,
        }
    }

    /// What it does to the job's results.
    pub fn results(&self) -> Results {
        match self {
            Self::FreeGradients
            | Self::Checkpoints(_)
            | Self::Budget { .. }
            | Self::Allocator(_)
            | Self::NoGrad { .. }
            | Self::OfProgram(ProgramChange::Release(_)) => Results::Same,
            Self::LeanOptimizer(_)
            | Self::OfProgram(ProgramChange::Accumulation { keeps_results: true, .. }) => {
                Results::Rounding
            }
            Self::Autocast { .. } => Results::HalfPrecision,
            Self::OfProgram(ProgramChange::EightBitOptimizer) => Results::EightBitState,
            Self::OfModel(change) => match change {
                ModelChange::Checkpointing => Results::Same,
                ModelChange::HalfWeights(_) => Results::HalfPrecision,
                ModelChange::EightBitOptimizer => Results::EightBitState,
                ModelChange::FourBitWeights { added_lora: None, .. } => Results::FourBitWeights,
                ModelChange::Lora { .. } | ModelChange::FourBitWeights { .. } => Results::Different,
            },
            Self::SmallerArgument { .. } | Self::OfProgram(ProgramChange::Accumulation { .. }) => {
                Results::Different
            }
        }
    }

    /// Its place in the order from the least trouble to the most.
    pub fn trouble(&self) -> u8 {
        match self {
            Self::NoGrad { .. } | Self::OfProgram(ProgramChange::Release(_)) => 0,
            Self::FreeGradients => 1,
            Self::LeanOptimizer(_) => 2,
            Self::Allocator(_) => 3,
            Self::Checkpoints(_)
            | Self::OfModel(ModelChange::Checkpointing)
            | Self::Budget { .. } => 4,
            Self::Autocast { .. } | Self::OfModel(ModelChange::HalfWeights(_)) => 5,
            Self::OfProgram(ProgramChange::EightBitOptimizer)
            | Self::OfModel(ModelChange::EightBitOptimizer) => 6,
            Self::SmallerArgument { .. } | Self::OfProgram(ProgramChange::Accumulation { .. }) => 7,
            Self::OfModel(ModelChange::Lora { .. }) => 8,
            Self::OfModel(ModelChange::FourBitWeights { .. }) => 9,
        }
    }

    /// Whether it saves anything, by a run with it and one without. Only an allocator's option gets
    /// credit for a smaller cache. Under any other change, that is luck.
    pub fn saves(&self, with: &Trial, without: &Trial) -> bool {
        match self {
            Self::Allocator(_) => with.improves_on(without),
            // A short run shows little of what a leak would come to.
            Self::OfProgram(ProgramChange::Release(_)) => true,
            _ => with.has_smaller_tensors_than(without),
        }
    }

    /// Whether it only ever takes tensors away, and adds neither arithmetic nor error.
    pub fn shrinks_tensors_for_free(&self) -> bool {
        matches!(
            self,
            Self::NoGrad { .. }
                | Self::FreeGradients
                | Self::LeanOptimizer(_)
                | Self::OfProgram(ProgramChange::Release(_))
        )
    }

    /// Whether it has parts of a model computed again in backward.
    pub(crate) fn is_checkpointing(&self) -> bool {
        matches!(self, Self::Checkpoints(_) | Self::OfModel(ModelChange::Checkpointing))
    }

    /// Whether it can help only a job that has a backward pass.
    pub fn needs_training(&self) -> bool {
        matches!(self, Self::LeanOptimizer(_) | Self::FreeGradients | Self::Checkpoints(_))
    }
}

/// An optimizer, as far as advice tells them apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the variants are named after their optimizers")]
pub enum OptimizerKind {
    Adagrad,
    Adam,
    AdamW,
    RmsProp,
    Sgd,
    UnfusedNesterov,
    /// One that the user has written.
    Custom,
}

impl OptimizerKind {
    /// The name of its type, which is the same in oomph and in PyTorch.
    pub fn name(self) -> &'static str {
        match self {
            Self::Adagrad => "Adagrad",
            Self::Adam => "Adam",
            Self::AdamW => "AdamW",
            Self::RmsProp => "RMSprop",
            Self::Sgd => "SGD",
            Self::UnfusedNesterov => "UnfusedNesterov",
            Self::Custom => "Optimizer",
        }
    }

    /// Whether PyTorch has a fused kernel for its rule.
    /// If not, the single-tensor form is the leanest.
    pub fn has_fused_form(self) -> bool {
        !matches!(self, Self::RmsProp | Self::Custom)
    }

    /// Whether every supported PyTorch has that kernel on CUDA. Up to 2.11, Adagrad's is only for
    /// the CPU.
    pub fn is_fused_in_every_pytorch(self) -> bool {
        self.has_fused_form() && self != Self::Adagrad
    }
}

/// A floating-point type of 16 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HalfPrecision {
    /// IEEE's, whose narrow range needs the loss to be scaled.
    F16,
    /// The one with the range of `f32`, which older cards lack.
    BF16,
}

/// What each checkpoint goes around.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CheckpointPlan {
    /// A run of modules that one parent calls in a row.
    Modules {
        /// The modules. None of them runs within another.
        sets: Vec<ModuleSet>,
        /// The length of a run.
        every: usize,
    },
    /// A run of operations, for a job with no modules to go by.
    Operations {
        /// The length of a run.
        every: usize,
    },
}

impl CheckpointPlan {
    /// Whether only an edit of the model's `forward` can place them. Otherwise they can be put
    /// around its modules from outside.
    pub fn needs_edit_of_model(&self) -> bool {
        match self {
            Self::Modules { sets, every } => {
                *every > 1 && !sets.iter().all(|set| set.is_in_sequential)
            }
            Self::Operations { .. } => true,
        }
    }
}

/// The modules of one parent whose paths differ only in numbers, such as a transformer's layers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModuleSet {
    /// Their path, with a `*` for each number that differs among them, such as `Gpt2.h.*`.
    pub name: Arc<str>,
    /// Their path with a `*` for every number, by which a run knows them.
    pub pattern: Arc<str>,
    /// How many modules are around them. The model itself has 0.
    pub depth: usize,
    /// Whether they are the numbered layers of a `Sequential`.
    pub is_in_sequential: bool,
}

impl ModuleSet {
    /// The name of the `Sequential` whose layers they are, for a set that is in one.
    pub(crate) fn sequential(&self) -> &str {
        self.name.strip_suffix(".*").unwrap_or(&self.name)
    }
}

/// An option of the allocator that can lessen fragmentation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocatorOption {
    /// Segments grow and shrink in place.
    ExpandableSegments,
    /// Large blocks are not split.
    MaxSplitSize,
    /// Sizes are rounded up to fewer classes.
    RoundUpSizes,
}

impl AllocatorOption {
    /// All of them, the one with the fewest drawbacks first.
    pub const ALL: [Self; 3] = [Self::ExpandableSegments, Self::MaxSplitSize, Self::RoundUpSizes];

    /// The option in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.
    pub fn setting(self) -> &'static str {
        match self {
            Self::ExpandableSegments => "expandable_segments:True",
            Self::MaxSplitSize => "max_split_size_mb:128",
            Self::RoundUpSizes => "roundup_power2_divisions:4",
        }
    }
}

/// What a remedy does to results.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Results {
    /// Nothing.
    #[default]
    Same,
    /// The same formula is rounded differently.
    Rounding,
    /// They are computed in half precision.
    HalfPrecision,
    /// The optimizer's state is kept in 8 bits.
    EightBitState,
    /// The weights are rounded to 4 bits.
    FourBitWeights,
    /// It is another computation.
    Different,
}
