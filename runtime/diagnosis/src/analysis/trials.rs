//! What running a job under remedies has shown, as data.

use std::sync::Arc;

use oomph_memory::Site;

/// A remedy has helped if it saves more than one part in this many of the peak.
const HELPS_ONE_IN: u64 = 100;
/// Reserved memory moves in whole segments, so it has to fall by more to count.
const HELPS_RESERVED_ONE_IN: u64 = 20;
/// A saving is worth some trouble from one part in this many on.
const WORTHWHILE_ONE_IN: u64 = 10;
/// Up to this share of extra arithmetic is no cost to speak of.
const NEGLIGIBLE_COMPUTE: f64 = 0.02;

/// One run of a job on a fresh card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The job's argument.
    pub argument: usize,
    /// Whether it ran to its end on the card.
    pub fits: bool,
    /// The most bytes in live blocks. If it does not fit, this is from a card with no limit.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver, in that same run.
    pub peak_reserved: u64,
}

impl Trial {
    /// Whether it fits where `other` does not, or needs a hundredth less of the card.
    pub fn improves_on(&self, other: &Self) -> bool {
        if self.fits != other.fits {
            return self.fits;
        }
        self.peak_allocated < other.peak_allocated - other.peak_allocated / HELPS_ONE_IN
            || saves(self.peak_reserved, other.peak_reserved, HELPS_RESERVED_ONE_IN)
    }

    /// Whether it fits where `other` does not, or needs a tenth less.
    #[doc(hidden)]
    pub fn is_far_better_than(&self, other: &Self) -> bool {
        if self.fits != other.fits {
            return self.fits;
        }
        saves(self.peak_allocated, other.peak_allocated, WORTHWHILE_ONE_IN)
            || saves(self.peak_reserved, other.peak_reserved, WORTHWHILE_ONE_IN)
    }

    /// Whether this run, which fits, is all that a job needs: the job did not fit, or the run saves
    /// enough to be worth a change.
    pub(crate) fn is_enough_for(&self, baseline: &Self) -> bool {
        !baseline.fits || saves(self.peak_allocated, baseline.peak_allocated, WORTHWHILE_ONE_IN)
    }
}

/// Whether `new` is less than `old` by more than one part in so many.
fn saves(new: u64, old: u64, one_in: u64) -> bool {
    new < old / one_in * (one_in - 1)
}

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
    /// The allocator gets an option.
    Allocator(AllocatorOption),
    /// These lines, whose graphs no backward pass needs, record none.
    NoGrad(Vec<Site>),
    /// The job is called with a smaller argument, such as its batch size.
    SmallerArgument {
        /// The argument as it was.
        from: usize,
        /// The new one.
        to: usize,
    },
}

impl Change {
    /// What it does to the job's results.
    pub fn results(&self) -> Results {
        match self {
            Self::FreeGradients | Self::Checkpoints(_) | Self::Allocator(_) | Self::NoGrad(_) => {
                Results::Same
            }
            Self::LeanOptimizer(_) => Results::Rounding,
            Self::Autocast { .. } => Results::HalfPrecision,
            Self::SmallerArgument { .. } => Results::Different,
        }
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
    /// Whether PyTorch has a fused kernel for its rule.
    /// If not, the single-tensor form is the leanest.
    pub fn has_fused_form(self) -> bool {
        !matches!(self, Self::RmsProp | Self::Custom)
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
    /// A run of modules at one depth.
    Modules {
        /// The modules.
        level: ModuleLevel,
        /// The length of a run.
        every: usize,
    },
    /// A run of operations, for a job with no modules to go by.
    Operations {
        /// The length of a run.
        every: usize,
    },
}

/// The modules at one depth within a model.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ModuleLevel {
    /// How many modules are around them. The model itself has 0.
    pub depth: usize,
    /// The path of the module that calls the most of them. It is empty at depth 0.
    pub parent: Arc<str>,
    /// Whether that parent is a `Sequential`.
    pub is_in_sequential: bool,
    /// The path of one of them.
    pub example: Arc<str>,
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
    /// It is another computation.
    Different,
}

/// What a fix is made of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Recipe {
    Single(Change),
    /// The changes that were left of all together, which can be one or none.
    Combination(Vec<Change>),
}

impl Default for Recipe {
    fn default() -> Self {
        Self::Combination(Vec::new())
    }
}

impl Recipe {
    pub(crate) fn changes(&self) -> &[Change] {
        match self {
            Self::Single(change) => std::slice::from_ref(change),
            Self::Combination(changes) => changes,
        }
    }

    /// The largest effect of any of its changes.
    pub(crate) fn results(&self) -> Results {
        self.changes().iter().map(Change::results).max().unwrap_or_default()
    }

    /// Whether it is a combination that says nothing that the single changes do not.
    pub(crate) fn is_redundant(&self) -> bool {
        matches!(self, Self::Combination(changes) if changes.len() <= 1)
    }

    /// What it costs the user, given the share of arithmetic that it adds.
    pub(crate) fn cost(&self, extra_compute: f64) -> Cost {
        Cost {
            // Nobody minds another rounding.
            results: self.results().max(Results::Rounding),
            adds_compute: extra_compute > NEGLIGIBLE_COMPUTE,
            is_combination: matches!(self, Self::Combination(changes) if !changes.is_empty()),
            restructures_model: matches!(self, Self::Single(Change::Checkpoints(_))),
        }
    }
}

/// What a fix costs the user. An earlier field outweighs all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    results: Results,
    adds_compute: bool,
    is_combination: bool,
    restructures_model: bool,
}
