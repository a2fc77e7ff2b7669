//! Launches the kernel behind norms and variances. It sums or combines normalised values without
//! writing them out, so none of those operations needs a temporary of its input's size.

use oomph_kernels::{DType, Formula, Kernel, Layout, Normalization, Operand};

use super::shapes::{count_over, with_ones_at, without_dims};
use crate::dispatch::Call;
use crate::tensor::Tensor;

/// The operands of a [`Formula`], which broadcast to `x`. An absent one changes nothing.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) x: &'a Tensor,
    /// With `scale`, it gives the normalised values `(x - mean) * scale`.
    pub(super) mean: Option<&'a Tensor>,
    pub(super) scale: Option<&'a Tensor>,
    pub(super) weight: Option<&'a Tensor>,
    /// The bias in a norm's forward, and the result's gradient in its backward.
    pub(super) other: Option<&'a Tensor>,
    /// The part of the input's gradient that comes through the mean.
    pub(super) offset: Option<&'a Tensor>,
    /// The part that comes through the variance, as a multiple of the normalised values.
    pub(super) slope: Option<&'a Tensor>,
}

impl<'a> Terms<'a> {
    /// `x` with no other term.
    pub(super) fn of(x: &'a Tensor) -> Self {
        Self { x, mean: None, scale: None, weight: None, other: None, offset: None, slope: None }
    }

    /// Computes a formula that has a value for each element of `x`, into a contiguous `out`.
    pub(super) fn write_elements(self, call: &Call<'_>, formula: Formula, out: &Tensor) {
        self.write_sums(call, formula, &[], out);
    }

    /// Computes a formula that is a sum over `dims`, into a contiguous `out`.
    pub(super) fn write_sums(
        self,
        call: &Call<'_>,
        formula: Formula,
        dims: &[usize],
        out: &Tensor,
    ) {
        let x = self.x;
        // The kernel sums over the last dimensions.
        let operand = |term: Option<&'a Tensor>, neutral: i64| match term {
            Some(tensor) => {
                let repeated = tensor.layout().broadcast_to(x.shape());
                let layout = repeated.expect("the shapes were checked").with_last(dims);
                Operand::View(tensor.elements_as(layout))
            }
            None => Operand::Scalar(neutral.into()),
        };
        let summand = |term| operand(term, 0);
        let factor = |term| operand(term, 1);

        call.launch(Kernel::Normalize(Normalization {
            formula,
            operands: [
                summand(Some(x)),
                summand(self.mean),
                factor(self.scale),
                factor(self.weight),
                summand(self.other),
                summand(self.offset),
                summand(self.slope),
            ],
            shape: &x.layout().with_last(dims).shape,
            compute: statistics_type(x),
            out: out.elements_as(Layout::contiguous(&without_dims(x.shape(), dims))),
        }));
    }

    /// Like [`Terms::write_sums`], into a new tensor in which `dims` have size 1.
    pub(super) fn sums(self, call: &Call<'_>, formula: Formula, dims: &[usize]) -> Tensor {
        let sums = call.empty(&with_ones_at(self.x.shape(), dims), statistics_type(self.x));
        self.write_sums(call, formula, dims, &sums);
        sums
    }
}

/// The type of sums over `x`. Half precision would lose the small terms of a long sum.
pub(super) fn statistics_type(x: &Tensor) -> DType {
    x.dtype().promote(DType::F32)
}

/// The means of `x` over `dims`, which stay with size 1.
pub(super) fn means(call: &Call<'_>, x: &Tensor, dims: &[usize]) -> Tensor {
    let terms = Terms { other: Some(x), ..Terms::of(x) };
    terms.sums(call, Formula::Weighted(count_over(x.shape(), dims)), dims)
}
