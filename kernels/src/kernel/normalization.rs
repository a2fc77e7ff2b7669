//! The sums and the element-wise steps from which every normalisation is built.

use super::operand::Operand;
use crate::buffer::View;
use crate::coded::coded_enum;
use crate::dtype::DType;

/// The number of operands of a [`Normalization`].
pub(crate) const NORM_OPERANDS: usize = 7;
/// The tensors of a walk over those operands and the result, which comes last.
pub(crate) const NORM_TENSORS: usize = NORM_OPERANDS + 1;

/// A formula over seven operands, none of whose terms is ever written out.
pub struct Normalization<'a> {
    /// What to compute.
    pub formula: Formula,
    /// `[x, mean, scale, weight, other, offset, slope]`, each broadcast to `shape`.
    pub operands: [Operand<'a>; NORM_OPERANDS],
    /// The shape of `x`.
    pub shape: &'a [usize],
    /// The type to compute in.
    pub compute: DType,
    /// The result, of that shape.
    /// A sum's is contiguous, and lacks the last dimensions, which are summed.
    pub out: View<'a>,
}

coded_enum! {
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
}

impl Formula {
    /// What the sum is divided by, if the formula is a sum.
    pub fn divisor(self) -> Option<usize> {
        match self {
            Self::Affine | Self::InputGrad => None,
            Self::Squares(divisor) | Self::Weighted(divisor) | Self::Projected(divisor) => {
                Some(divisor)
            }
        }
    }
}
