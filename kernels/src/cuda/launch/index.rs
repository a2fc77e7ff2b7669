//! The launches of `index.cu`, which follow a tensor of indices.

use super::map::zero;
use crate::buffer::View;
use crate::cuda::arguments::{Bounds, IndexArguments, LossArguments};
use crate::cuda::families::{Family, NLL_LOSS, NLL_LOSS_GRAD};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::DType;
use crate::kernel::indexing::Indexing;
use crate::walk::Walk;

fn bounds(queue: &Queue<'_>, table: &View<'_>, dim: usize) -> Bounds {
    Bounds {
        size: table.layout.shape[dim] as u64,
        stride: table.layout.strides[dim] as u64,
        tag: queue.tag.into(),
        fault: queue.fault,
    }
}

/// Launches a gather or a scatter.
pub(super) fn follow(
    queue: &Queue<'_>,
    family: Family<IndexArguments>,
    dtype: DType,
    indexing: &Indexing<'_>,
) -> Queued {
    let arguments = IndexArguments {
        table: queue.elements(indexing.table),
        index: queue.address(indexing.index),
        from_end: indexing.from_end.into(),
        values: queue.elements(indexing.values),
        bounds: bounds(queue, indexing.table, indexing.dim),
        loops: indexing.walk().into(),
    };
    queue.launch(family, dtype, Grid::thread_for_items(arguments.loops.count), &arguments)
}

/// The tensors of the negative log-likelihood, or of its gradient.
pub(super) struct LossTensors<'a> {
    /// The log-probabilities, or their gradient.
    pub(super) scores: &'a View<'a>,
    pub(super) labels: &'a View<'a>,
    /// The loss, or its gradient.
    pub(super) loss: &'a View<'a>,
    pub(super) count: &'a View<'a>,
}

fn loss_arguments(queue: &Queue<'_>, tensors: &LossTensors<'_>, ignored: i64) -> LossArguments {
    let LossTensors { scores, labels, loss, count } = *tensors;
    let rows = Walk::new(&labels.layout.shape, [Some(&scores.layout), Some(&labels.layout)]);
    LossArguments {
        scores: queue.elements(scores),
        labels: queue.address(labels),
        loss: queue.elements(loss),
        counted: queue.elements(count),
        ignored,
        classes: bounds(queue, scores, labels.layout.rank()),
        rows: rows.into(),
    }
}

pub(super) fn nll_loss(queue: &Queue<'_>, tensors: &LossTensors<'_>, ignored: i64) -> Queued {
    let arguments = loss_arguments(queue, tensors, ignored);
    queue.launch(NLL_LOSS, DType::F64, Grid::of_blocks(1), &arguments)
}

pub(super) fn nll_loss_grad(queue: &Queue<'_>, tensors: &LossTensors<'_>, ignored: i64) -> Queued {
    zero(queue, tensors.scores)?;
    let arguments = loss_arguments(queue, tensors, ignored);
    queue.launch(NLL_LOSS_GRAD, DType::F64, Grid::thread_for_each(arguments.rows.count), &arguments)
}
