//! Filling the part of a tensor that a mask or a diagonal marks.

use oomph_kernels::{DType, Function, Scalar};

use super::checks::{check_fits_into, check_mask};
use super::launch::apart_from;
use super::shapes::broadcast;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// Puts `value` into its first input wherever the second, a mask, is true.
struct MaskedFill {
    value: Scalar,
    effect: Effect,
}

impl MaskedFill {
    const MASK: usize = 1;
}

impl Op for MaskedFill {
    fn name(&self) -> &'static str {
        if self.effect == Effect::InPlace { "masked_fill_" } else { "masked_fill" }
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let mask = call.input(Self::MASK);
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

        let out = if self.effect == Effect::InPlace {
            check_fits_into(self.name(), &shape, input);
            input.clone()
        } else {
            call.empty(&shape, input.dtype())
        };
        let operands = [apart_from(&out, mask).into(), self.value.into(), input.into()];
        call.map(Function::Where, &operands, input.dtype(), &out);
        call.save(Self::MASK);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        vec![Some(grad.masked_fill(&back.input(Self::MASK), 0))]
    }
}

/// A diagonal this far out misses every matrix, and adding a row's number to it cannot overflow.
const FARTHEST_DIAGONAL: i64 = i64::MAX / 2;

#[derive(Clone, Copy)]
enum Side {
    Lower,
    Upper,
}

/// Keeps a diagonal of each matrix and one side of it, and zeroes the other side.
#[derive(Clone, Copy)]
struct Triangle {
    kept: Side,
    diagonal: i64,
}

impl Op for Triangle {
    fn name(&self) -> &'static str {
        match self.kept {
            Side::Lower => "tril",
            Side::Upper => "triu",
        }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let &[.., row_count, column_count] = input.shape() else {
            fail!(InvalidShape, self.name(), "needs a matrix, not {:?}", input.shape())
        };
        let out = call.empty(input.shape(), input.dtype());

        let rows = input.positions(row_count);
        let columns = input.positions(column_count);
        let diagonal = self.diagonal.clamp(-FARTHEST_DIAGONAL, FARTHEST_DIAGONAL);
        let diagonal_columns = rows.add_(diagonal).unsqueeze(1);
        let is_kept = match self.kept {
            Side::Lower => Function::Le,
            Side::Upper => Function::Ge,
        };

        // The result holds the mask first, so that the mask needs no memory.
        call.map(is_kept, &[columns.into(), diagonal_columns.into()], DType::I64, &out);
        call.map(Function::Where, &[(&out).into(), input.into(), 0.into()], input.dtype(), &out);
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(dispatch(*self, &[grad]))]
    }
}

impl Tensor {
    /// A copy with `value` where `mask` is true. Saves the mask.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Into<Scalar>) -> Self {
        dispatch(MaskedFill { value: value.into(), effect: Effect::New }, &[self, mask])
    }

    /// [`Tensor::masked_fill`] in place.
    #[track_caller]
    pub fn masked_fill_(&self, mask: &Self, value: impl Into<Scalar>) -> Self {
        dispatch(MaskedFill { value: value.into(), effect: Effect::InPlace }, &[self, mask])
    }

    /// A copy with zeros above a diagonal, of which 0 is the main one. Saves nothing.
    #[track_caller]
    pub fn tril(&self, diagonal: i64) -> Self {
        dispatch(Triangle { kept: Side::Lower, diagonal }, &[self])
    }

    /// A copy with zeros below a diagonal. Saves nothing.
    #[track_caller]
    pub fn triu(&self, diagonal: i64) -> Self {
        dispatch(Triangle { kept: Side::Upper, diagonal }, &[self])
    }
}
