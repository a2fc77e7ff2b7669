//! Maxima and means over sliding windows.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::elements::{Access, Elements};
use super::number::Number;
use super::reduce::beats;
use super::simd::{LANES, widely};
use super::{RUN, threads};
use crate::unfold::pieces;
use crate::{Layout, Reduction, View, Window};

fn index_of(number: usize, [_, c, h, w]: [usize; 4]) -> [usize; 4] {
    [number / (c * h * w), number / (h * w) % c, number / w % h, number % w]
}

/// Fills `out` with a value for each index `[n, c, y, x]`, made of about so many elements of `input`.
pub(super) fn fill_images(
    access: &Access<'_>,
    [input, out]: [&View<'_>; 2],
    elements_each: usize,
    value: impl Fn([usize; 4], Elements<'_>) -> f64 + Sync,
) {
    let shape = std::array::from_fn(|dim| out.layout.shape[dim]);
    threads::share_ranges(out.layout.numel(), elements_each, &|numbers| {
        let [source, target] = [input, out].map(|view| access.elements(view));
        for index in numbers.take_while(|_| access.goes_on()).map(|at| index_of(at, shape)) {
            target.set(place(&out.layout, index), value(index, source));
        }
    });
}

pub(super) fn place(layout: &Layout, index: [usize; 4]) -> usize {
    index.iter().zip(&layout.strides).fold(layout.offset, |sum, (at, stride)| sum + at * stride)
}

/// From the first element of `image` that a window covers along an axis, to past its last.
fn covered(window: &Window, image: &Layout, axis: usize, result: usize) -> Range<usize> {
    let (corner, padding, dilation) =
        (result * window.stride[axis], window.padding[axis], window.dilation[axis]);
    let skipped = if corner < padding { (padding - corner).next_multiple_of(dilation) } else { 0 };
    let end = (corner + (window.size[axis] - 1) * dilation + 1).saturating_sub(padding);
    corner + skipped - padding..end.min(image.shape[2 + axis])
}

/// The elements of `image` that the window of one result covers.
fn taps(window: &Window, image: &Layout, result: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    let along =
        move |axis| covered(window, image, axis, result[2 + axis]).step_by(window.dilation[axis]);
    along(0).flat_map(move |y| along(1).map(move |x| [result[0], result[1], y, x]))
}

/// The largest element so far in each of a run of windows, and where it is in its plane.
struct Maxima<T> {
    values: [T; RUN],
    /// Negative until a window has met an element.
    positions: [i64; RUN],
    candidates: [T; RUN],
}

impl<T: Number> Maxima<T> {
    /// Shows some of the windows one more element each. Places and positions have a start and a step.
    fn meet(
        &mut self,
        windows: Range<usize>,
        (source, places): (Elements<'_>, [usize; 2]),
        [first, step]: [usize; 2],
    ) {
        let candidates = &mut self.candidates[..windows.len()];
        source.load(places[0], places[1], candidates);
        let best = self.values[windows.clone()].iter_mut().zip(&mut self.positions[windows]);
        widely(
            #[inline(always)]
            || {
                for (at, ((value, position), &mut candidate)) in best.zip(candidates).enumerate() {
                    let wins = (*position < 0) | beats(Reduction::Max, candidate, *value);
                    *value = select_unpredictable(wins, candidate, *value);
                    *position = select_unpredictable(wins, (first + at * step) as i64, *position);
                }
            },
        );
    }
}

pub(super) fn max_pool<T: Number>(
    access: &Access<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
    indices: &View<'_>,
) {
    let (image, mut shape) = (&input.layout, std::array::from_fn(|dim| out.layout.shape[dim]));
    // Neighbours in a row are pooled together, or in narrow results those of all channels.
    let along_rows = shape[3] >= shape[1].min(LANES) && window.size[1] <= image.shape[3];
    let dim = if along_rows { 3 } else { 1 };
    let length = std::mem::replace(&mut shape[dim], 1);
    let (stride, padding, width) = (window.stride[1], window.padding[1], image.shape[3]);
    let work = length.saturating_mul(area(window) as usize);
    threads::share_ranges(shape.iter().product(), work, &|lines| {
        let source = access.elements(input);
        let mut maxima =
            Maxima { values: [T::ZERO; RUN], positions: [0; RUN], candidates: [T::ZERO; RUN] };
        for (line, run) in lines.flat_map(|line| pieces(length, RUN).map(move |run| (line, run))) {
            let mut first = index_of(line, shape);
            first[dim] = run.start;
            maxima.values[..run.len()].fill(T::from_f64(f64::NEG_INFINITY));
            maxima.positions[..run.len()].fill(-1);
            let rows = covered(window, image, 0, first[2]).step_by(window.dilation[0]);
            for y in rows.take_while(|_| access.goes_on()) {
                let mut meet = |windows: Range<usize>, x: usize, steps: [usize; 2]| {
                    let places = [place(image, [first[0], first[1], y, x]), steps[0]];
                    maxima.meet(windows, (source, places), [y * width + x, steps[1]]);
                };
                if !along_rows {
                    let columns = covered(window, image, 1, first[3]).step_by(window.dilation[1]);
                    columns.for_each(|x| meet(0..run.len(), x, [image.strides[1], 0]));
                    continue;
                }
                for tap in (0..window.size[1]).map(|tap| tap * window.dilation[1]) {
                    let reaching = |x: usize| (x + padding).saturating_sub(tap).div_ceil(stride);
                    let (start, end) = (reaching(0).max(run.start), reaching(width).min(run.end));
                    if start < end {
                        let (windows, x) =
                            (start - run.start..end - run.start, start * stride + tap);
                        meet(windows, x - padding, [stride * image.strides[3], stride]);
                    }
                }
            }
            let positions = &mut maxima.positions[..run.len()];
            positions.iter_mut().for_each(|position| *position = (*position).max(0));
            let [values_at, positions_at] = [out, indices].map(|view| place(&view.layout, first));
            access.elements(indices).store(positions_at, indices.layout.strides[dim], positions);
            access.elements(out).store(
                values_at,
                out.layout.strides[dim],
                &maxima.values[..run.len()],
            );
        }
    });
}

fn area(window: &Window) -> f64 {
    window.size[0] as f64 * window.size[1] as f64
}

/// Fills `out` with the sum of some elements of `input` for each index, over the window's area.
fn means<Terms: Iterator<Item = [usize; 4]>>(
    access: &Access<'_>,
    window: &Window,
    [input, out]: [&View<'_>; 2],
    terms: impl Fn([usize; 4]) -> Terms + Sync,
) {
    fill_images(access, [input, out], area(window) as usize, |index, source| {
        let values = terms(index).map(|term| source.get::<f64>(place(&input.layout, term)));
        values.fold(0.0, |sum, value| sum + value) / area(window)
    });
}

pub(super) fn avg_pool(access: &Access<'_>, window: &Window, input: &View<'_>, out: &View<'_>) {
    means(access, window, [input, out], |result| taps(window, &input.layout, result));
}

pub(super) fn avg_pool_grad(access: &Access<'_>, window: &Window, grad: &View<'_>, out: &View<'_>) {
    means(access, window, [grad, out], |index| {
        let covering = move |axis: usize| {
            let (at, stride) = (index[2 + axis] + window.padding[axis], window.stride[axis]);
            let first = (at + 1).saturating_sub(window.size[axis]).div_ceil(stride);
            first..grad.layout.shape[2 + axis].min(at / stride + 1)
        };
        covering(0).flat_map(move |y| covering(1).map(move |x| [index[0], index[1], y, x]))
    });
}
