//! The sums and the element-wise steps from which every normalisation is built.

use crate::{DType, Operand, View};

/// A formula over seven operands, none of whose terms is ever written out.
pub struct Normalization<'a> {
    /// What to compute.
    pub formula: Formula,
    /// `[x, mean, scale, weight, other, offset, slope]`, each broadcast to `shape`.
    pub operands: [Operand<'a>; 7],
    /// The shape of `x`.
    pub shape: &'a [usize],
    /// The type to compute in.
    pub compute: DType,
    /// Has that shape. For a sum it is contiguous, and lacks the last dimensions, which are summed.
    pub out: View<'a>,
}

/// What a [`Normalization`] computes, where `n` is `(x - mean) * scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// `n * weight + other`.
    Affine,
    /// `scale * (other * weight - offset - n * slope)`.
    InputGrad,
    /// The sum of `n * n`, divided by this.
    Squares(usize),
    /// The sum of `other * weight`, divided by this.
    Weighted(usize),
    /// The sum of `other * weight * n`, divided by this.
    Projected(usize),
}

impl Formula {
    /// What the sum is divided by, if it is one.
    pub fn divisor(self) -> Option<usize> {
        match self {
            Self::Affine | Self::InputGrad => None,
            Self::Squares(divisor) | Self::Weighted(divisor) | Self::Projected(divisor) => {
                Some(divisor)
            }
        }
    }
}
