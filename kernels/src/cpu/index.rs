//! Kernels that follow a tensor of indices.

use super::RUN;
use super::elements::Access;
use super::number::Number;
use crate::walk::Walk;
use crate::{BackendError, View};

fn checked(index: i64, size: usize) -> Result<usize, BackendError> {
    let entry = usize::try_from(index).ok().filter(|&entry| entry < size);
    entry.ok_or(BackendError::IndexOutOfRange { index, size, earlier: None })
}

/// Calls `visit` for each run of `values`, with the places in `table` that its indices name, and
/// with its own start and step.
fn each_run(
    access: &Access<'_>,
    dim: usize,
    [table, index, values]: [&View<'_>; 3],
    mut visit: impl FnMut(&[usize], usize, usize),
) -> Result<(), BackendError> {
    let mut rows = table.layout.clone();
    let (size, stride) = (rows.shape[dim], std::mem::take(&mut rows.strides[dim]));
    let walk = Walk::following(&values.layout, [&rows, &index.layout, &values.layout].map(Some));
    let (steps, indices) = (walk.steps(), access.elements(index));
    let (mut entries, mut places, mut outcome) = ([0i64; RUN], [0; RUN], Ok(()));
    walk.runs(RUN, |starts, length| {
        indices.load(starts[1], steps[1], &mut entries[..length]);
        outcome = outcome.clone().and_then(|()| {
            for (at, &entry) in entries[..length].iter().enumerate() {
                places[at] = starts[0] + at * steps[0] + checked(entry, size)? * stride;
            }
            visit(&places[..length], starts[2], steps[2]);
            Ok(())
        });
    });
    outcome
}

pub(super) fn gather<T: Number>(
    access: &Access<'_>,
    dim: usize,
    table: &View<'_>,
    index: &View<'_>,
    out: &View<'_>,
) -> Result<(), BackendError> {
    let (source, target, mut run) = (access.elements(table), access.elements(out), [T::ZERO; RUN]);
    each_run(access, dim, [table, index, out], |places, start, step| {
        source.gather(places.iter().copied().map(Some), &mut run);
        target.store(start, step, &run[..places.len()]);
    })
}

pub(super) fn scatter_add<T: Number>(
    access: &Access<'_>,
    dim: usize,
    table: &View<'_>,
    index: &View<'_>,
    values: &View<'_>,
) -> Result<(), BackendError> {
    let (source, target, mut run) =
        (access.elements(values), access.elements(table), [T::ZERO; RUN]);
    each_run(access, dim, [table, index, values], |places, start, step| {
        source.load(start, step, &mut run[..places.len()]);
        places.iter().zip(&run).for_each(|(&place, &value)| target.add(place, value));
    })
}

/// The place in `scores` that each row's label names, for the rows that are not ignored.
fn labelled<'a>(
    access: &'a Access<'_>,
    scores: &'a View<'_>,
    labels: &'a View<'_>,
    ignore: i64,
) -> impl Iterator<Item = Result<usize, BackendError>> {
    let (elements, classes) = (access.elements(labels), scores.layout.shape[labels.layout.rank()]);
    let rows = labels.layout.offsets().map(move |place| elements.get::<i64>(place)).enumerate();
    rows.filter(move |row| row.1 != ignore).map(move |(row, label)| {
        Ok(scores.layout.offset_of(row * classes + checked(label, classes)?))
    })
}

pub(super) fn nll_loss(
    access: &Access<'_>,
    log_probs: &View<'_>,
    labels: &View<'_>,
    ignore: i64,
    out: &View<'_>,
    count: &View<'_>,
) -> Result<(), BackendError> {
    let (source, mut sum, mut rows) = (access.elements(log_probs), 0.0, 0.0);
    for place in labelled(access, log_probs, labels, ignore) {
        sum -= source.get::<f64>(place?);
        rows += 1.0;
    }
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
    let [grad, count] =
        [grad, count].map(|view| access.elements(view).get::<f64>(view.layout.offset));
    let (target, walk) = (access.elements(out), Walk::following(&out.layout, [Some(&out.layout)]));
    walk.runs(RUN, |[place], length| target.store(place, walk.steps()[0], &[0f32; RUN][..length]));
    for place in labelled(access, out, labels, ignore) {
        target.set(place?, -grad / count);
    }
    Ok(())
}
