//! ATen's operations in terms of the runtime's. Each allocates and saves what PyTorch's does on CUDA.
//!
//! Nothing here has values, so an argument that changes only those is not passed on. Where the
//! runtime has no such operation, an [`MemoryOnlyOp`](oomph::imported::MemoryOnlyOp) states its memory.

mod einsum;
mod elementwise;
mod images;
mod indexing;
mod layers;
mod recurrent;
mod reductions;
mod views;

use std::collections::HashMap;
use std::sync::LazyLock;

use oomph::Tensor;

use super::call::Call;

#[derive(Clone, Copy)]
pub enum Operation {
    One(fn(&Call<'_>) -> Tensor),
    /// It may leave out the last results, which then must not be read.
    Several(fn(&Call<'_>) -> Vec<Tensor>),
}

/// Each operation after its names. A name without an overload stands for all of them.
type Table = &'static [(&'static str, Operation)];

/// These compute numbers, whose expressions the archive records, or check something.
const NO_TENSOR: Table = &[(
    "sym_size sym_numel sym_stride sym_storage_offset sym_constrain_range item _local_scalar_dense \
     sym_constrain_range_for_size _assert_scalar _assert_async _assert_tensor_metadata",
    Operation::Several(|_| Vec::new()),
)];

/// The operation for a target such as `aten.add.Tensor`, and its name.
pub fn find(target: &str) -> Option<(&'static str, Operation)> {
    static ALL: LazyLock<HashMap<&str, Operation>> = LazyLock::new(|| {
        let tables = [
            NO_TENSOR,
            elementwise::TABLE,
            images::TABLE,
            indexing::TABLE,
            layers::TABLE,
            reductions::TABLE,
            views::TABLE,
        ];
        let rows = tables.into_iter().flatten();
        rows.flat_map(|&(names, it)| names.split(' ').map(move |name| (name, it))).collect()
    });
    let is_arithmetic =
        ["_operator.", "math.", "torch.sym_"].iter().any(|it| target.starts_with(it));
    let full = if is_arithmetic { "sym_size.int" } else { target.strip_prefix("aten.")? };
    let (name, _) =
        full.split_once('.').filter(|(_, overload)| overload.rsplit('_').next() != Some("out"))?;
    let (name, operation) = ALL.get_key_value(full).or_else(|| ALL.get_key_value(name))?;
    Some((name.split('.').next()?, *operation))
}
