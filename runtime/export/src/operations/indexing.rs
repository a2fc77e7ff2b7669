//! Operations that follow indices.

use oomph::{DType, Tensor};

use super::Operation::{One, Several};
use super::{Call, Table, views};

pub const TABLE: Table = &[
    ("embedding", One(|c| c.tensor("indices").embedding(c.x()))),
    ("gather", One(|c| c.x().gather(c.int("dim", 0), c.tensor("index")))),
    ("index_select", One(|c| c.x().index_select(c.int("dim", 0), &c.tensor("index").flatten(0)))),
    ("index.Tensor _unsafe_index", One(index)),
    ("index_put scatter.src scatter.value scatter_add", One(|c| put(c, false))),
    ("index_put_ scatter_.src scatter_.value scatter_add_", One(|c| put(c, true))),
    ("slice_scatter", One(|c| scatter_view(c, |whole| views::slice(c, whole)))),
    (
        "select_scatter",
        One(|c| scatter_view(c, |it| it.select(c.int("dim", 0), c.int("index", 0)))),
    ),
    ("sort topk", Several(with_indices)),
];

fn index(call: &Call<'_>) -> Tensor {
    let inputs = call.all();
    call.memory_only().saving(1..inputs.len()).run(&inputs)
}

fn put(call: &Call<'_>, is_in_place: bool) -> Tensor {
    let indices = [call.list("indices"), call.list("index")].concat();
    let values = call.optional("values").or(call.optional("src"));
    let op = call.memory_only().saving(1..=indices.len());
    let inputs = Vec::from_iter([call.x()].into_iter().chain(indices).chain(values));
    if is_in_place { op.in_place() } else { op }.run(&inputs)
}

/// A copy with `src` written into a view of it.
fn scatter_view(call: &Call<'_>, view: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let whole = call.x().copy();
    view(&whole).copy_(call.tensor("src"));
    whole
}

/// Values, and the indices that backward puts their gradients at.
pub fn with_indices(call: &Call<'_>) -> Vec<Tensor> {
    let op = call.memory_only().with_extra(&call.shape(), DType::I64);
    let keeps_input = call.step.name.contains("pool");
    let (values, indices) = op.saving(keeps_input.then_some(0)).run_with_extra(&[call.x()]);
    vec![call.arranged(values), indices]
}
