//! Launching the kernel that sums and combines normalised values without writing them out.

use oomph_kernels::{DType, Formula, Kernel, Layout, Normalization, Operand};

use super::reduce::reduced;
use crate::Tensor;
use crate::dispatch::Call;

/// The operands of a [`Formula`], which broadcast to `x`. An absent one changes nothing.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) x: &'a Tensor,
    pub(super) mean: Option<&'a Tensor>,
    pub(super) scale: Option<&'a Tensor>,
    pub(super) weight: Option<&'a Tensor>,
    pub(super) other: Option<&'a Tensor>,
    pub(super) offset: Option<&'a Tensor>,
    pub(super) slope: Option<&'a Tensor>,
}

impl<'a> Terms<'a> {
    pub(super) fn of(x: &'a Tensor) -> Self {
        Self { x, mean: None, scale: None, weight: None, other: None, offset: None, slope: None }
    }

    /// Computes into a contiguous `out`, summing over `dims` if the formula is a sum.
    pub(super) fn write(self, call: &Call<'_>, formula: Formula, dims: &[usize], out: &Tensor) {
        let Self { x, mean, scale, weight, other, offset, slope } = self;
        let operands =
            [(Some(x), 0), (mean, 0), (scale, 1), (weight, 1), (other, 0), (offset, 0), (slope, 0)];
        let operands = operands.map(|(tensor, neutral)| match tensor {
            Some(tensor) => {
                let layout =
                    tensor.layout().broadcast_to(x.shape()).expect("the shapes were checked");
                Operand::View(tensor.elements_as(layout.with_last(dims)))
            }
            None => Operand::Scalar(neutral.into()),
        });
        call.launch(Kernel::Normalize(Normalization {
            formula,
            operands,
            shape: &x.layout().with_last(dims).shape,
            compute: x.dtype().promote(DType::F32),
            out: out.elements_as(Layout::contiguous(&reduced(x.shape(), dims, false))),
        }));
    }

    /// A new tensor of sums in at least single precision, in which `dims` have size 1.
    pub(super) fn sums(self, call: &Call<'_>, formula: Formula, dims: &[usize]) -> Tensor {
        let sums =
            call.empty(&reduced(self.x.shape(), dims, true), self.x.dtype().promote(DType::F32));
        self.write(call, formula, dims, &sums);
        sums
    }
}

/// The number of elements that a sum over `dims` has.
pub(super) fn count(shape: &[usize], dims: &[usize]) -> usize {
    dims.iter().map(|&dim| shape[dim]).product()
}

/// The means over `dims`, as [`Terms::sums`] would give them.
pub(super) fn means(call: &Call<'_>, x: &Tensor, dims: &[usize]) -> Tensor {
    Terms { other: Some(x), ..Terms::of(x) }.sums(
        call,
        Formula::Weighted(count(x.shape(), dims)),
        dims,
    )
}
