//! Softmax and its gradient, one row at a time.

use super::elements::{Access, Elements, RUN};
use super::number::Number;
use super::simd::widely;
use super::sums::{largest, sum};
use super::threads;
use crate::buffer::View;
use crate::walk::pieces;

/// An element takes several passes, which last about as long as so many element-wise steps.
const WORK_PER_ELEMENT: usize = 4;

pub(super) fn softmax<T: Number>(access: &Access<'_>, log: bool, input: &View<'_>, out: &View<'_>) {
    each_row::<T, 2>(access, [input, out], |row| {
        let mut top = T::minus_infinity();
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

/// Visits each row along the last dimension of some views of one shape. The last view is written.
fn each_row<T: Number, const N: usize>(
    access: &Access<'_>,
    views: [&View<'_>; N],
    visit: impl Fn(&mut Row<'_, T, N>) + Sync,
) {
    let layout = &views[0].layout;
    let last = layout.rank() - 1;
    let length = layout.shape[last];
    let row_count = layout.numel() / length.max(1);
    threads::share_ranges(row_count, WORK_PER_ELEMENT * length, &|rows| {
        let mut runs = [[T::ZERO; RUN]; N];
        for row in rows.take_while(|_| access.goes_on()) {
            let lines = views.map(|view| Line {
                elements: access.elements(view),
                start: view.layout.offset_of(row * length),
                step: view.layout.strides[last],
            });
            visit(&mut Row { lines, length, runs: &mut runs });
        }
    });
}

/// Where a row lies in one view.
#[derive(Clone, Copy)]
struct Line<'a> {
    elements: Elements<'a>,
    start: usize,
    step: usize,
}

/// One row of `N` views, read and written in runs so that its length needs no scratch space.
struct Row<'a, T, const N: usize> {
    /// The inputs, and last the result.
    lines: [Line<'a>; N],
    length: usize,
    runs: &'a mut [[T; RUN]; N],
}

impl<T: Number, const N: usize> Row<'_, T, N> {
    const OUT: usize = N - 1;

    /// Computes a `value` from the inputs at each position, and gives `take` each run of values
    /// with the position of its first.
    fn pass(&mut self, value: impl Fn([T; N]) -> T + Copy, mut take: impl FnMut(usize, &[T])) {
        for positions in pieces(self.length, RUN) {
            let length = positions.len();
            let runs = &mut *self.runs;
            for (line, run) in self.lines[..Self::OUT].iter().zip(&mut *runs) {
                let start = line.start + positions.start * line.step;
                line.elements.load(start, line.step, &mut run[..length]);
            }
            widely(
                #[inline(always)]
                || Self::compute(&value, runs, length),
            );
            take(positions.start, &runs[Self::OUT][..length]);
        }
    }

    #[inline(always)]
    fn compute(value: &(impl Fn([T; N]) -> T + Copy), runs: &mut [[T; RUN]; N], length: usize) {
        // The loop gets vectors only with its own copy of what `value` has captured.
        let value = *value;
        for at in 0..length.min(RUN) {
            let result = value(runs.each_ref().map(|run| run[at]));
            runs[Self::OUT][at] = result;
        }
    }

    fn sum(&mut self, value: impl Fn([T; N]) -> T + Copy) -> f64 {
        let mut total = 0.0;
        self.pass(value, |_, values| total += sum(values).to_f64());
        total
    }

    fn write(&mut self, value: impl Fn([T; N]) -> T + Copy) {
        let Line { elements, start, step } = self.lines[Self::OUT];
        self.pass(value, |first, values| elements.store(start + first * step, step, values));
    }
}
