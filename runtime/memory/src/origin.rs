//! Where a block came from and what it is for.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::site::{Calls, Site};

/// What a block is used for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A model's weights.
    Parameter,
    /// A gradient, kept or still on its way through backward.
    Gradient,
    /// What an optimizer keeps between steps.
    OptimizerState,
    /// A result of the forward pass.
    Activation,
    /// What DDP copies gradients into, to sum them over the ranks.
    GradientBucket,
    /// Weights that are put together from all ranks' shards for a while, as by FSDP.
    GatheredParameter,
    /// cuBLAS's scratch space.
    Workspace,
    /// Inputs, temporaries and anything else.
    #[default]
    Other,
}

impl Role {
    /// Every role, in the order of reports.
    pub const ALL: &[Role] = &[
        Role::Parameter,
        Role::Gradient,
        Role::OptimizerState,
        Role::Activation,
        Role::GradientBucket,
        Role::GatheredParameter,
        Role::Workspace,
        Role::Other,
    ];

    /// The roles that training cannot do without, whoever holds their blocks.
    #[doc(hidden)]
    pub const NEEDED: [Role; 5] = [
        Role::Parameter,
        Role::Gradient,
        Role::OptimizerState,
        Role::GradientBucket,
        Role::GatheredParameter,
    ];

    /// The roles that only a job of several ranks has.
    #[doc(hidden)]
    pub const OF_RANKS: [Role; 2] = [Role::GradientBucket, Role::GatheredParameter];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::Parameter => "parameters",
            Role::Gradient => "gradients",
            Role::OptimizerState => "optimizer state",
            Role::Activation => "activations",
            Role::GradientBucket => "DDP buckets",
            Role::GatheredParameter => "gathered parameters",
            Role::Workspace => "cuBLAS workspace",
            Role::Other => "other",
        })
    }
}

/// The part of a training step in which a block was allocated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Anything outside backward and the optimizer.
    #[default]
    Forward,
    /// Inside `backward()`.
    Backward,
    /// Inside an optimizer's `step()`.
    Optimizer,
}

/// What the ledger knows about a block. It is plain data, and keeps no tensor alive.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The shape of the tensor that the block was made for.
    pub shape: Vec<usize>,
    /// The type of its elements.
    pub dtype: &'static str,
    /// What the block is used for now.
    pub role: Role,
    /// The operation that made it.
    pub operation: &'static str,
    /// The part of the step that made it.
    pub phase: Phase,
    /// The module that was running, such as `TextCnn.filters.0`.
    pub module: Option<Arc<str>>,
    /// The user's line that was running.
    pub site: Option<Site>,
    /// The shapes of the operands, where broadcasting made the result larger than each of them.
    pub broadcast_from: Vec<Vec<usize>>,
    /// The stack that a snapshot has for the request, if it has Python's frames.
    #[doc(hidden)]
    #[serde(skip)]
    pub calls: Option<Calls>,
    /// Where a snapshot names no module, the line of an installed package that the site led to.
    #[doc(hidden)]
    #[serde(skip)]
    pub library_line: Option<Arc<str>>,
    /// Whether a snapshot says that it was made under `no_grad`, and so is no part of a graph.
    #[doc(hidden)]
    #[serde(skip)]
    pub no_grad: bool,
    /// Whether it was recorded for backward in a graph that goes through a model in eval mode.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_of_evaluation: bool,
    /// Whether the block before it was made within the same call of an outermost module.
    #[doc(hidden)]
    #[serde(skip)]
    pub continues_call: bool,
    /// The serial numbers of the blocks of the operation's first inputs. Only a request has them:
    /// they differ in each step, so the ledger moves them into the block's lifetime.
    #[doc(hidden)]
    #[serde(skip)]
    pub inputs: [Option<u64>; 3],
}

impl Origin {
    /// The tensor's type and shape, such as `f32 [64, 784]`.
    pub fn tensor(&self) -> String {
        format!("{} {:?}", self.dtype, self.shape)
    }

    /// Whether oomph's own ledger recorded the origin. An origin that was read from PyTorch's
    /// stacks is a guess, and has no type or shape.
    #[doc(hidden)]
    pub fn is_exact(&self) -> bool {
        !self.dtype.is_empty()
    }

    /// The part of the origin that stays the same from one round of a loop to the next.
    #[doc(hidden)]
    pub fn in_loop(&self) -> PlaceInLoop<'_> {
        PlaceInLoop {
            site: self.site.as_ref(),
            module: self.module.as_deref().or(self.library_line.as_deref()),
            operation: self.operation,
            phase: self.phase,
        }
    }
}

/// Stands for the operation of a block that is older than its snapshot's trace and has no stack.
pub const BEFORE_THE_RECORDING: &str = "before the recording";

/// An origin without its sizes, which is equal from one round of a loop to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PlaceInLoop<'a> {
    site: Option<&'a Site>,
    module: Option<&'a str>,
    operation: &'static str,
    phase: Phase,
}
