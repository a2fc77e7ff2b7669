//! Softmax and its gradient, one row at a time.

use super::elements::{Access, Elements};
use super::number::Number;
use super::simd::widely;
use super::sums::{fold, sum};
use super::{RUN, threads};
use crate::View;

/// One row of `N` views, read and written in runs so that its length needs no scratch space.
struct Row<'a, T, const N: usize> {
    /// Each view's elements, start and step. The last is the result.
    views: [(Elements<'a>, usize, usize); N],
    length: usize,
    runs: &'a mut [[T; RUN]; N],
}

/// The loop gets vectors only with its own copy of what `value` has captured.
#[inline(always)]
fn compute<T: Number, const N: usize>(
    value: &(impl Fn([T; N]) -> T + Copy),
    runs: &mut [[T; RUN]; N],
    length: usize,
) {
    let value = *value;
    for at in 0..length.min(RUN) {
        let result = value(runs.each_ref().map(|run| run[at]));
        runs[N - 1][at] = result;
    }
}

impl<T: Number, const N: usize> Row<'_, T, N> {
    /// Computes a value from the inputs at each position, and gives `take` each run with its start.
    fn pass(&mut self, value: impl Fn([T; N]) -> T + Copy, mut take: impl FnMut(usize, &[T])) {
        for first in (0..self.length).step_by(RUN) {
            let (length, runs) = (RUN.min(self.length - first), &mut *self.runs);
            for (&(elements, start, step), run) in self.views[..N - 1].iter().zip(&mut *runs) {
                elements.load(start + first * step, step, &mut run[..length]);
            }
            widely(
                #[inline(always)]
                || compute(&value, runs, length),
            );
            take(first, &runs[N - 1][..length]);
        }
    }

    fn sum(&mut self, value: impl Fn([T; N]) -> T + Copy) -> f64 {
        let mut total = 0.0;
        self.pass(value, |_, values| total += sum(values).to_f64());
        total
    }

    fn write(&mut self, value: impl Fn([T; N]) -> T + Copy) {
        let (elements, start, step) = self.views[N - 1];
        self.pass(value, |first, values| elements.store(start + first * step, step, values));
    }
}

fn each_row<T: Number, const N: usize>(
    access: &Access<'_>,
    views: [&View<'_>; N],
    visit: impl Fn(&mut Row<'_, T, N>) + Sync,
) {
    let last = views[0].layout.rank() - 1;
    let length = views[0].layout.shape[last];
    threads::share_ranges(views[0].layout.numel() / length.max(1), 4 * length, &|rows| {
        let mut runs = [[T::ZERO; RUN]; N];
        for row in rows.take_while(|_| access.goes_on()) {
            let views = views.map(|view| {
                (
                    access.elements(view),
                    view.layout.offset_of(row * length),
                    view.layout.strides[last],
                )
            });
            visit(&mut Row { views, length, runs: &mut runs });
        }
    });
}

/// The largest of `start` and some values. A NaN is passed over.
pub(super) fn largest<T: Number>(values: &[T], start: T) -> T {
    let larger = |best: T, value: T| if value > best { value } else { best };
    widely(
        #[inline(always)]
        || fold(values, start, larger, larger),
    )
}

pub(super) fn softmax<T: Number>(access: &Access<'_>, log: bool, input: &View<'_>, out: &View<'_>) {
    each_row::<T, 2>(access, [input, out], |row| {
        let mut top = T::from_f64(f64::NEG_INFINITY);
        row.pass(|[score, _]| score, |_, scores| top = largest(scores, top));
        let sum = row.sum(
            #[inline(always)]
            move |[score, _]| score.sub(top).exp(),
        );
        if log {
            let log_sum = T::from_f64(sum.ln());
            row.write(move |[score, _]| score.sub(top).sub(log_sum));
        } else {
            row.write(
                #[inline(always)]
                move |[score, _]| score.sub(top).exp().div(T::from_f64(sum)),
            );
        }
    });
}

pub(super) fn softmax_grad<T: Number>(
    access: &Access<'_>,
    log: bool,
    grad: &View<'_>,
    result: &View<'_>,
    out: &View<'_>,
) {
    each_row::<T, 3>(access, [grad, result, out], |row| {
        if log {
            let sum = T::from_f64(row.sum(|[grad, ..]| grad));
            row.write(
                #[inline(always)]
                move |[grad, result, _]| grad.sub(result.exp().mul(sum)),
            );
        } else {
            let sum = T::from_f64(row.sum(|[grad, result, _]| grad.mul(result)));
            row.write(move |[grad, result, _]| result.mul(grad.sub(sum)));
        }
    });
}
