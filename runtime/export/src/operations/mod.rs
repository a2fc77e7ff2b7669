//! ATen's operations in terms of the runtime's.
//! Each allocates and saves what PyTorch's does on CUDA.
//!
//! Nothing here has values, so an argument that changes only values is not passed on. Where the
//! runtime has no such operation, a [`MemoryOnlyOp`](oomph::imported::MemoryOnlyOp) states its
//! memory. The numbers in its `saving` are indices into the tensors that it is run on.
//!
//! To support another operation, add a row to the `TABLE` of the file that it belongs in.

mod elementwise;
mod images;
mod indexing;
mod layers;
mod recurrent;
mod reductions;
mod table;
mod views;

use std::collections::HashMap;
use std::sync::LazyLock;

use oomph::Tensor;

use crate::call::Call;
use crate::operations::table::{Row, several};
use crate::program::OperationId;

/// These compute numbers, whose expressions the archive records, or check something.
const WITHOUT_TENSORS: &[Row] = &[several(
    "sym_size sym_numel sym_stride sym_storage_offset sym_constrain_range item _local_scalar_dense \
     sym_constrain_range_for_size _assert_scalar _assert_async _assert_tensor_metadata",
    |_| Vec::new(),
)];

/// Targets that start with one of these are Python's arithmetic on sizes.
const ARITHMETIC: [&str; 3] = ["_operator.", "math.", "torch.sym_"];

/// Every operation. An [`OperationId`] is an index into this.
static ROWS: LazyLock<Vec<&Row>> = LazyLock::new(|| {
    let tables = [
        WITHOUT_TENSORS,
        elementwise::TABLE,
        images::TABLE,
        indexing::TABLE,
        layers::TABLE,
        reductions::TABLE,
        views::TABLE,
    ];
    tables.into_iter().flatten().collect()
});

static IDS_BY_NAME: LazyLock<HashMap<&str, OperationId>> = LazyLock::new(|| {
    let mut ids = HashMap::new();
    for (index, row) in ROWS.iter().enumerate() {
        ids.extend(row.names.split(' ').map(|name| (name, OperationId(index))));
    }
    ids
});

/// An operation that oomph has.
pub struct Operation {
    pub id: OperationId,
    /// ATen's name, without the overload.
    pub name: &'static str,
}

/// The operation for a node's target, such as `aten.add.Tensor`.
pub fn find(target: &str) -> Option<Operation> {
    // Arithmetic makes no tensor, just as reading a size does not.
    let is_arithmetic = ARITHMETIC.iter().any(|prefix| target.starts_with(prefix));
    let full_name = if is_arithmetic { "sym_size.int" } else { target.strip_prefix("aten.")? };
    let (name, overload) = full_name.split_once('.')?;
    // An overload that writes into a given tensor allocates differently from the others.
    if overload == "out" || overload.ends_with("_out") {
        return None;
    }
    let (listed, &id) =
        IDS_BY_NAME.get_key_value(full_name).or_else(|| IDS_BY_NAME.get_key_value(name))?;
    Some(Operation { id, name: &listed[..name.len()] })
}

/// Runs the operation of a step, and returns its results.
pub fn run(call: &Call<'_>) -> Vec<Tensor> {
    let OperationId(index) = call.step.operation;
    ROWS[index].run(call)
}
