//! Kernels that follow a tensor of indices.

use super::elements::{Access, RUN};
use super::number::Number;
use crate::buffer::View;
use crate::error::BackendError;
use crate::kernel::indexing::Indexing;
use crate::unfold::WriteMode;
use crate::walk::Walk;

fn checked(index: i64, size: usize) -> Result<usize, BackendError> {
    match usize::try_from(index) {
        Ok(entry) if entry < size => Ok(entry),
        _ => Err(BackendError::IndexOutOfRange { index, size, earlier: None }),
    }
}

/// A run of the values of a gather or a scatter.
struct Run<'a> {
    /// The place in the table that each value's index names.
    table_places: &'a [usize],
    /// The place of the first value.
    start: usize,
    step: usize,
}

/// Visits the values in runs, up to the first run with an index that is out of range.
fn each_run(
    access: &Access<'_>,
    indexing: &Indexing<'_>,
    mut visit: impl FnMut(Run<'_>),
) -> Result<(), BackendError> {
    let size = indexing.table.layout.shape[indexing.dim];
    let stride = indexing.table.layout.strides[indexing.dim];
    let walk = indexing.walk();
    let [table_step, index_step, value_step] = walk.steps();
    let source = access.elements(indexing.index);
    let mut indices = [0i64; RUN];
    let mut places = [0; RUN];

    let mut follow = |[table_start, index_start, value_start]: [usize; 3], length: usize| {
        source.load(index_start, index_step, &mut indices[..length]);
        for (at, &index) in indices[..length].iter().enumerate() {
            let wraps = indexing.from_end && (-(size as i64)..0).contains(&index);
            let entry = checked(if wraps { index + size as i64 } else { index }, size)?;
            places[at] = table_start + at * table_step + entry * stride;
        }
        visit(Run { table_places: &places[..length], start: value_start, step: value_step });
        Ok(())
    };
    let mut outcome = Ok(());
    walk.runs(RUN, |starts, length| {
        if outcome.is_ok() {
            outcome = follow(starts, length);
        }
    });
    outcome
}

pub(super) fn gather<T: Number>(
    access: &Access<'_>,
    indexing: &Indexing<'_>,
) -> Result<(), BackendError> {
    let table = access.elements(indexing.table);
    let out = access.elements(indexing.values);
    let mut values = [T::ZERO; RUN];
    each_run(access, indexing, |run| {
        let values = &mut values[..run.table_places.len()];
        table.gather(run.table_places, values);
        out.store(run.start, run.step, values);
    })
}

pub(super) fn scatter_add<T: Number>(
    access: &Access<'_>,
    indexing: &Indexing<'_>,
) -> Result<(), BackendError> {
    into_table::<T>(access, indexing, WriteMode::Add)
}

pub(super) fn scatter<T: Number>(
    access: &Access<'_>,
    indexing: &Indexing<'_>,
) -> Result<(), BackendError> {
    into_table::<T>(access, indexing, WriteMode::Replace)
}

fn into_table<T: Number>(
    access: &Access<'_>,
    indexing: &Indexing<'_>,
    mode: WriteMode,
) -> Result<(), BackendError> {
    let table = access.elements(indexing.table);
    let source = access.elements(indexing.values);
    let mut values = [T::ZERO; RUN];
    each_run(access, indexing, |run| {
        source.load(run.start, run.step, &mut values[..run.table_places.len()]);
        for (&place, &value) in run.table_places.iter().zip(&values) {
            match mode {
                WriteMode::Add => table.add(place, value),
                WriteMode::Replace => table.set(place, value),
            }
        }
    })
}

/// Visits the place in `scores` that each row's label names, for the rows that are not ignored.
fn each_labelled(
    access: &Access<'_>,
    scores: &View<'_>,
    labels: &View<'_>,
    ignore: i64,
    mut visit: impl FnMut(usize),
) -> Result<(), BackendError> {
    let source = access.elements(labels);
    let classes = scores.layout.shape[labels.layout.rank()];
    for (row, label_place) in labels.layout.offsets().enumerate() {
        let label = source.get::<i64>(label_place);
        if label != ignore {
            visit(scores.layout.offset_of(row * classes + checked(label, classes)?));
        }
    }
    Ok(())
}

pub(super) fn nll_loss(
    access: &Access<'_>,
    log_probs: &View<'_>,
    labels: &View<'_>,
    ignore: i64,
    out: &View<'_>,
    count: &View<'_>,
) -> Result<(), BackendError> {
    let source = access.elements(log_probs);
    let mut sum = 0.0;
    let mut rows = 0.0;
    each_labelled(access, log_probs, labels, ignore, |place| {
        sum -= source.get::<f64>(place);
        rows += 1.0;
    })?;
    access.elements(out).set(out.layout.offset, sum / rows);
    access.elements(count).set(count.layout.offset, rows);
    Ok(())
}

pub(super) fn nll_loss_grad(
    access: &Access<'_>,
    grad: &View<'_>,
    labels: &View<'_>,
    ignore: i64,
    count: &View<'_>,
    out: &View<'_>,
) -> Result<(), BackendError> {
    let only_value = |view: &View<'_>| access.elements(view).get::<f64>(view.layout.offset);
    let score_grad = -only_value(grad) / only_value(count);

    let target = access.elements(out);
    let walk = Walk::following(&out.layout, [Some(&out.layout)]);
    let [step] = walk.steps();
    walk.runs(RUN, |[place], length| target.store(place, step, &[0f32; RUN][..length]));

    each_labelled(access, out, labels, ignore, |place| target.set(place, score_grad))
}
