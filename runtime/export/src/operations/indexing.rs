//! Operations that follow indices.

use oomph::imported::MemoryOnlyOp;
use oomph::{DType, Tensor};

use crate::call::Call;
use crate::operations::table::{Row, one, several};
use crate::operations::views;

pub const TABLE: &[Row] = &[
    one("embedding", |call| call.tensor("indices").embedding(call.input())),
    one("gather", |call| call.input().gather(call.int("dim", 0), call.tensor("index"))),
    one("index_select", |call| {
        call.input().index_select(call.int("dim", 0), &call.tensor("index").flatten(0))
    }),
    one("index.Tensor _unsafe_index", index),
    one("index_put scatter.src scatter.value scatter_add", |call| put(call, call.memory_only())),
    one("index_put_ scatter_.src scatter_.value scatter_add_", |call| {
        put(call, call.memory_only().in_place())
    }),
    one("slice_scatter", |call| scatter_view(call, |whole| views::slice(call, whole))),
    one("select_scatter", |call| {
        scatter_view(call, |whole| whole.select(call.int("dim", 0), call.int("index", 0)))
    }),
    several("sort topk", with_indices),
];

/// Backward needs the indices, and not the tensor that they point into.
fn index(call: &Call<'_>) -> Tensor {
    let inputs = call.all_tensors();
    call.memory_only().saving(1..inputs.len()).run(&inputs)
}

/// Writes values at indices. Backward needs the indices.
fn put(call: &Call<'_>, operation: MemoryOnlyOp) -> Tensor {
    let mut inputs = vec![call.input()];
    inputs.extend(call.tensor_list("indices"));
    inputs.extend(call.tensor_list("index"));
    let operation = operation.saving(1..inputs.len());
    if let Some(values) = call.optional_tensor("values").or(call.optional_tensor("src")) {
        inputs.push(values);
    }
    operation.run(&inputs)
}

/// A copy with `src` written into a view of it.
fn scatter_view(call: &Call<'_>, view: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let whole = call.input().copy();
    view(&whole).copy_(call.tensor("src"));
    whole
}

/// Values, and the indices that backward puts their gradients at.
pub fn with_indices(call: &Call<'_>) -> Vec<Tensor> {
    let mut operation = call.memory_only().with_extra(&call.result_shape(), DType::I64);
    // PyTorch's pooling saves its input too.
    if call.step.name.contains("pool") {
        operation = operation.saving([0]);
    }
    let (values, indices) = operation.run_with_extra(&[call.input()]);
    vec![call.arranged(values), indices]
}
