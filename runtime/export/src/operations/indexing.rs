//! Operations that follow indices.

use oomph::Tensor;
use oomph::imported::MemoryOnlyOp;

use crate::call::Call;
use crate::operations::table::{Row, one, several};
use crate::operations::views;

pub const TABLE: &[Row] = &[
    one("embedding", |call| call.tensor("indices").embedding(call.input())),
    one("gather", |call| call.input().gather(call.int("dim", 0), call.tensor("index"))),
    one("index_select", |call| call.input().index_select(call.int("dim", 0), &index_list(call))),
    one("index.Tensor _unsafe_index", index),
    one("index_put scatter.src scatter.value scatter_add", |call| put(call, call.memory_only())),
    one("index_put_ scatter_.src scatter_.value scatter_add_", |call| {
        put(call, call.memory_only().in_place())
    }),
    one("slice_scatter", |call| scatter_view(call, |whole| views::slice(call, whole))),
    one("select_scatter", |call| {
        scatter_view(call, |whole| whole.select(call.int("dim", 0), call.int("index", 0)))
    }),
    one("index_copy.default", |call| {
        call.input().index_copy(call.int("dim", 0), &index_list(call), call.tensor("source"))
    }),
    one("index_copy_.default", |call| {
        call.input().index_copy_(call.int("dim", 0), &index_list(call), call.tensor("source"))
    }),
    several("sort", |call| {
        let (values, indices) = call.input().sort(call.int("dim", -1), call.flag("descending"));
        vec![call.arranged(values), call.arranged(indices)]
    }),
    one("argsort", |call| {
        call.arranged(call.input().argsort(call.int("dim", -1), call.flag("descending")))
    }),
    several("topk", |call| {
        let (values, indices) = call.input().topk(call.count("k", 1), call.int("dim", -1));
        vec![values, indices]
    }),
];

/// The argument `index`, which may be a single number.
fn index_list(call: &Call<'_>) -> Tensor {
    call.tensor("index").flatten(0)
}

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
