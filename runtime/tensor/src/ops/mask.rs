//! Filling the part of a tensor that a mask or a diagonal marks.

use oomph_kernels::{DType, Function, Scalar};
use smallvec::smallvec;

use super::arithmetic::check_mask;
use super::pointwise::{apart_from, broadcast, check_target};
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;

struct MaskedFill(Scalar, Effect);

impl Op for MaskedFill {
    fn name(&self) -> &'static str {
        if self.1 == Effect::InPlace { "masked_fill_" } else { "masked_fill" }
    }

    fn effect(&self) -> Effect {
        self.1
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (input, mask) = (call.input(0), call.input(1));
        check_mask(self.name(), mask);
        let Some(shape) = broadcast(&[input.shape(), mask.shape()]) else {
            fail!(
                InvalidShape,
                self.name(),
                "cannot mask {:?} with {:?}",
                input.shape(),
                mask.shape()
            )
        };
        let out = if self.1 == Effect::InPlace {
            input.clone()
        } else {
            call.empty(&shape, input.dtype())
        };
        check_target(self.name(), &out, &shape);
        call.map(
            Function::Where,
            &[apart_from(&out, mask).into(), self.0.into(), input.into()],
            input.dtype(),
            &out,
        );
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(grad.masked_fill(&back.input(1), 0))]
    }
}

#[derive(Clone, Copy)]
struct Triangle {
    is_lower: bool,
    diagonal: i64,
}

impl Op for Triangle {
    fn name(&self) -> &'static str {
        if self.is_lower { "tril" } else { "triu" }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let &[.., rows, columns] = input.shape() else {
            fail!(InvalidShape, self.name(), "needs a matrix, not {:?}", input.shape())
        };
        let out = call.empty(input.shape(), input.dtype());
        let [rows, columns] = [rows, columns].map(|count| input.positions(count));
        let edge = rows.add_(self.diagonal.clamp(i64::MIN / 2, i64::MAX / 2)).unsqueeze(1);
        // The result holds the mask first, so that the mask needs no memory.
        let is_kept = if self.is_lower { Function::Le } else { Function::Ge };
        call.map(is_kept, &[columns.into(), edge.into()], DType::I64, &out);
        call.map(Function::Where, &[(&out).into(), input.into(), 0.into()], input.dtype(), &out);
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(*self, &[grad]))]
    }
}

impl Tensor {
    /// A copy with `value` where `mask` is true. Saves the mask.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Into<Scalar>) -> Self {
        dispatch(MaskedFill(value.into(), Effect::New), &[self, mask])
    }

    /// [`Tensor::masked_fill`] in place.
    #[track_caller]
    pub fn masked_fill_(&self, mask: &Self, value: impl Into<Scalar>) -> Self {
        dispatch(MaskedFill(value.into(), Effect::InPlace), &[self, mask])
    }

    /// A copy with zeros above a diagonal, of which 0 is the main one. Saves nothing.
    #[track_caller]
    pub fn tril(&self, diagonal: i64) -> Self {
        dispatch(Triangle { is_lower: true, diagonal }, &[self])
    }

    /// A copy with zeros below a diagonal. Saves nothing.
    #[track_caller]
    pub fn triu(&self, diagonal: i64) -> Self {
        dispatch(Triangle { is_lower: false, diagonal }, &[self])
    }
}
