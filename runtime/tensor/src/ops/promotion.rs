//! PyTorch's rule for the type in which operands of different types are combined.

use oomph_kernels::{DType, Scalar};

use crate::tensor::Tensor;

/// The kinds of elements. Each can hold the values of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Category {
    Bool,
    Integer,
    Float,
}

impl Category {
    pub(super) fn of(dtype: DType) -> Self {
        if dtype.is_floating_point() {
            Self::Float
        } else if dtype == DType::Bool {
            Self::Bool
        } else {
            Self::Integer
        }
    }
}

/// The common type of the operands seen so far, in each of three ranks.
///
/// An operand of a lower rank counts only if it is of a higher [`Category`]. So `f16` values times
/// the number 0.5 stay `f16`, while integers times 0.5 become `f32`.
#[derive(Default)]
pub(super) struct Promotion {
    with_dimensions: Option<DType>,
    without_dimensions: Option<DType>,
    numbers: Option<DType>,
}

impl Promotion {
    pub(super) fn add_tensor(&mut self, tensor: &Tensor) {
        if tensor.dim() > 0 {
            widen(&mut self.with_dimensions, tensor.dtype());
        } else {
            widen(&mut self.without_dimensions, tensor.dtype());
        }
    }

    pub(super) fn add_number(&mut self, value: Scalar) {
        widen(&mut self.numbers, value.dtype());
    }

    /// The type of all operands together.
    pub(super) fn common_type(self) -> DType {
        let by_rank = [self.with_dimensions, self.without_dimensions, self.numbers];
        let combine = |higher_rank, lower_rank| {
            if Category::of(lower_rank) > Category::of(higher_rank) {
                lower_rank
            } else {
                higher_rank
            }
        };
        by_rank.into_iter().flatten().reduce(combine).unwrap_or(DType::F32)
    }
}

fn widen(common: &mut Option<DType>, dtype: DType) {
    *common = Some(common.map_or(dtype, |so_far| so_far.promote(dtype)));
}
