//! An optimizer's whole step for one parameter.

use crate::buffer::View;
use crate::coded::coded_enum;
use crate::walk::Walk;

/// `parameter -= step_size * direction`, where the rule turns the gradient into a direction.
pub struct Update<'a> {
    /// How the direction and the new state come about.
    pub rule: UpdateRule,
    /// The learning rate, with any correction.
    pub step_size: f64,
    /// This multiple of the parameter is first added to the gradient.
    pub weight_decay: f64,
    /// The parameter is first multiplied by this, as AdamW does.
    pub shrink: f64,
    /// What is updated.
    pub parameter: View<'a>,
    /// The parameter's gradient, which stays as it is.
    pub grad: View<'a>,
    /// As many tensors of the parameter's shape as the rule keeps.
    pub state: &'a [View<'a>],
    /// For Adam in 8 bits, what the bytes of its two tensors of state stand for.
    pub codings: Option<[Coding<'a>; 2]>,
}

/// State in bytes has a scale for each block of this many elements.
pub const STATE_BLOCK: usize = 256;
/// The values that a byte can stand for.
pub const STATE_LEVELS: usize = 256;

/// A byte of state stands for its level times the scale of its block. Blocks follow the parameter's
/// order in memory.
pub struct Coding<'a> {
    /// [`STATE_LEVELS`] rising numbers up to 1, without gaps.
    pub levels: View<'a>,
    /// The largest magnitude in each block, without gaps. The update writes them anew.
    pub scales: View<'a>,
}

/// The tensors of an update: the parameter, its gradient, and up to two of state.
pub(crate) const UPDATE_TENSORS: usize = 4;
/// The gradient's position among those. The gradient is the only one that is not written back.
pub(crate) const UPDATE_GRAD: usize = 1;
/// The position of the first tensor of state.
pub(crate) const UPDATE_STATE: usize = 2;

impl<'a> Update<'a> {
    pub(crate) fn views(&self) -> [Option<&View<'a>>; UPDATE_TENSORS] {
        [Some(&self.parameter), Some(&self.grad), self.state.first(), self.state.get(1)]
    }

    /// A walk over [`Self::views`], in the parameter's order.
    pub(crate) fn walk(&self) -> Walk<UPDATE_TENSORS> {
        let layouts = self.views().map(|view| view.map(|view| &view.layout));
        Walk::following(&self.parameter.layout, layouts)
    }
}

coded_enum! {
    /// The part of an [`Update`] in which optimizers differ.
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub enum UpdateRule {
        /// The gradient itself, with no state.
        Descent,
        /// A velocity.
        Momentum {
            /// How much of the velocity carries over.
            momentum: f64,
            /// Whether the step looks ahead.
            nesterov: bool,
        },
        /// The means of the gradient and of its square.
        Adam {
            /// How slowly each mean moves.
            betas: [f64; 2],
            /// What is added to the denominator.
            eps: f64,
            /// What the root of the second mean is divided by, since it started from zero.
            correction: f64,
        },
        /// The gradient over the root of its past squares, as in Adagrad and RMSprop. The state is
        /// those squares and, with a momentum, a velocity.
        RootOfSquares {
            /// The factors of the squares so far and of the new one.
            shares: [f64; 2],
            /// What is added to the root.
            eps: f64,
            /// How much of the velocity carries over.
            momentum: f64,
        },
    }
}
