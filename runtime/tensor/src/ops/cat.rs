//! Joining tensors. Nothing is saved for backward,
//! and each part's gradient is a view of the whole's.

use std::borrow::Borrow;

use oomph_kernels::{DType, Dims};

use crate::context;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// Copies all its inputs into one tensor, one after another along `dim`.
struct Cat {
    name: &'static str,
    dim: usize,
}

impl Cat {
    /// The shape of the result. Fails unless the parts agree in all other dimensions.
    fn joined_shape(&self, parts: &[&Tensor]) -> Dims {
        let dim = self.dim;
        let first = parts[0].shape();
        let mut shape = Dims::from(first);
        shape[dim] = 0;
        for part in parts {
            let agrees = |other: usize| other == dim || part.shape()[other] == first[other];
            if part.dim() != first.len() || !(0..first.len()).all(agrees) {
                fail!(
                    InvalidShape,
                    self.name,
                    "cannot join {first:?} and {:?} along dimension {dim}: their other sizes differ",
                    part.shape()
                );
            }
            shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
        }
        shape
    }
}

impl Op for Cat {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let parts = call.inputs();
        let dtype = parts.iter().map(|part| part.dtype()).fold(DType::Bool, DType::promote);
        let out = call.empty(&self.joined_shape(parts), dtype);

        let mut start = 0;
        for part in parts {
            let length = part.shape()[self.dim];
            let place = out.alias(out.layout().narrowed(self.dim, start, length));
            call.copy(part, &place);
            start += length;
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut grads = Grads::new();
        let mut start = 0;
        for index in 0..back.input_count() {
            let length = back.shape(index)[self.dim];
            grads.push(back.grad_of(index, || grad.narrow(self.dim as isize, start, length)));
            start += length;
        }
        grads
    }
}

/// Joins at least one part along `dim`.
#[track_caller]
fn join(name: &'static str, parts: &[&Tensor], dim: isize) -> Tensor {
    let Some(first) = parts.first() else { fail!(InvalidInput, name, "needs at least one tensor") };
    dispatch(Cat { name, dim: first.axis(name, dim) }, parts)
}

impl Tensor {
    /// Joins tensors along one of their dimensions.
    #[track_caller]
    pub fn cat(parts: &[impl Borrow<Self>], dim: isize) -> Self {
        let parts: Vec<&Self> = parts.iter().map(Borrow::borrow).collect();
        join("cat", &parts, dim)
    }

    /// Joins tensors of one shape along a new dimension.
    #[track_caller]
    pub fn stack(parts: &[impl Borrow<Self>], dim: isize) -> Self {
        context::note_caller();
        let parts: Vec<&Self> = parts.iter().map(Borrow::borrow).collect();
        if let Some(other) = parts.iter().find(|part| part.shape() != parts[0].shape()) {
            fail!(
                InvalidShape,
                "stack",
                "needs equal shapes, not {:?} and {:?}",
                parts[0].shape(),
                other.shape()
            );
        }
        let slices: Vec<Self> = parts.iter().map(|part| part.unsqueeze(dim)).collect();
        join("stack", &slices.iter().collect::<Vec<_>>(), dim)
    }
}
