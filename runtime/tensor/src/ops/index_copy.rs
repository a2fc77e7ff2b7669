//! Overwriting the entries that a list of indices names, as a static cache of keys and values does.

use oomph_kernels::{Kernel, Layout};

use super::checks::{check_indices, check_writable};
use crate::context;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

const NAME: &str = "index_copy_";

const TABLE: usize = 0;
const INDEX: usize = 1;
const SOURCE: usize = 2;

struct IndexCopy {
    dim: usize,
}

impl Op for IndexCopy {
    fn name(&self) -> &'static str {
        NAME
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let table = call.input(TABLE);
        let source = call.input(SOURCE);
        let index = table.repeat_list(NAME, self.dim, call.input(INDEX));
        check_indices(NAME, &index);
        check_writable(NAME, table);
        if source.shape() != index.shape() {
            fail!(
                InvalidShape,
                NAME,
                "needs a source of {:?}, not {:?}",
                index.shape(),
                source.shape()
            );
        }
        if source.dtype() != table.dtype() {
            fail!(
                InvalidDType,
                NAME,
                "cannot write {} into {}. Convert the source with `to_dtype`",
                source.dtype(),
                table.dtype()
            );
        }

        // Entries move, so even a tensor with the table's own layout could be overwritten too soon.
        let apart =
            |read: &Tensor| if read.shares_storage(table) { read.copy() } else { read.clone() };
        call.launch(Kernel::Scatter {
            dim: self.dim,
            table: table.elements(),
            index: apart(&index).elements(),
            values: apart(source).elements(),
        });

        call.save(INDEX);
        // PyTorch keeps the source, though its gradient needs only the shape.
        if call.needs(SOURCE) {
            call.save(SOURCE);
        }
        table.clone()
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let dim = self.dim as isize;
        let index = back.input(INDEX);
        let of_table = back.grad_of(TABLE, || {
            let zeros = grad.new_zeros_as(Layout::default()).expand(back.shape(SOURCE));
            grad.index_copy(dim, &index, &zeros)
        });
        vec![of_table, None, back.grad_of(SOURCE, || grad.index_select(dim, &index))]
    }
}

impl Tensor {
    /// Overwrites the entries of one dimension that a list of indices names with those of `source`.
    /// Saves the indices and the source.
    #[track_caller]
    pub fn index_copy_(&self, dim: isize, index: &Self, source: &Self) -> Self {
        dispatch(IndexCopy { dim: self.axis(NAME, dim) }, &[self, index, source])
    }

    /// [`Tensor::index_copy_`] on a copy.
    #[track_caller]
    pub fn index_copy(&self, dim: isize, index: &Self, source: &Self) -> Self {
        context::note_caller();
        self.copy_as("index_copy", None, self.dtype()).index_copy_(dim, index, source)
    }
}
