//! Looking up the rows of a table by their ids. It saves the ids, and its gradient is a dense
//! tensor of the table's size.

use oomph_kernels::{DType, Dims, Kernel, Layout, View};

use super::checks::check_indices;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// The place of the ids among the inputs of both operations.
const IDS: usize = 1;

/// A table `[words, width]` as the gather and scatter kernels need it: with as many dimensions as
/// the result `[..ids, width]`. The words run along the first, and repeat over those in between.
fn table_for_kernel<'a>(table: &'a Tensor, ids: &Tensor) -> View<'a> {
    let mut shape = Dims::from(ids.shape());
    shape[0] = table.shape()[0];
    shape.push(table.shape()[1]);

    let mut strides = Dims::from_elem(0, ids.dim());
    strides[0] = table.stride()[0];
    strides.push(table.stride()[1]);

    table.elements_as(Layout { shape, strides, offset: table.layout().offset })
}

/// The ids as `[..ids, width]`, in which each repeats for every number of its row.
fn ids_for_kernel(ids: &Tensor, width: usize) -> View<'_> {
    let mut layout = ids.layout().clone();
    layout.shape.push(width);
    layout.strides.push(0);
    ids.elements_as(layout)
}

/// The inputs are the table and the ids.
struct Embedding {
    /// The row that gets no gradient.
    padding: Option<usize>,
}

impl Op for Embedding {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let table = call.input(0);
        let ids = call.input(IDS);
        let width = table.shape()[1];

        let out = call.empty(&[ids.shape(), &[width]].concat(), table.dtype());
        call.launch(Kernel::Gather {
            dim: 0,
            table: table_for_kernel(table, ids),
            index: ids_for_kernel(ids, width),
            from_end: false,
            out: out.elements(),
        });
        call.save(IDS);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let op = EmbeddingGrad { table_shape: back.shape(0).into(), padding: self.padding };
        vec![Some(dispatch(op, &[grad, &back.input(IDS)]))]
    }
}

/// Sums the gradients of all uses of each row. The inputs are those gradients and the ids.
struct EmbeddingGrad {
    table_shape: Dims,
    padding: Option<usize>,
}

impl Op for EmbeddingGrad {
    fn name(&self) -> &'static str {
        "embedding_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let grad = call.input(0);
        let ids = call.input(IDS);
        let width = self.table_shape[1];

        // In bf16, the sum for a frequent word would stop growing after 256 uses.
        let out = call.empty(&self.table_shape, grad.dtype().promote(DType::F32));
        call.fill(&out, 0.into());
        call.launch(Kernel::ScatterAdd {
            dim: 0,
            table: table_for_kernel(&out, ids),
            index: ids_for_kernel(ids, width),
            from_end: false,
            values: grad.elements(),
        });
        if let Some(row) = self.padding {
            call.fill(&out.select(0, row), 0.into());
        }
        call.save(IDS);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let ids = back.input(IDS);
        let rows = dispatch(Embedding { padding: self.padding }, &[grad, &ids]);
        let without_padding = match self.padding {
            Some(row) => rows.masked_fill(&ids.eq(row).unsqueeze(-1), 0),
            None => rows,
        };
        vec![Some(without_padding)]
    }
}

impl Tensor {
    /// For each of these ids, that row of `weight`. Saves the ids.
    #[track_caller]
    pub fn embedding(&self, weight: &Self) -> Self {
        self.embedding_with(weight, None)
    }

    /// Like [`Tensor::embedding`], where the row `padding_idx` gets no gradient.
    #[track_caller]
    pub fn embedding_with(&self, weight: &Self, padding_idx: Option<usize>) -> Self {
        let name = "embedding";
        check_indices(name, self);
        let &[words, _] = weight.shape() else {
            fail!(InvalidShape, name, "needs a weight of [words, width], not {:?}", weight.shape())
        };
        if let Some(row) = padding_idx
            && row >= words
        {
            fail!(InvalidIndex, name, "found no row {row} for padding in {:?}", weight.shape());
        }

        if self.dim() == 0 {
            return self.unsqueeze(0).embedding_with(weight, padding_idx).squeeze(0);
        }
        dispatch(Embedding { padding: padding_idx }, &[weight, self])
    }
}
