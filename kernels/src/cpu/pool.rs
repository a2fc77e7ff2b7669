//! Maxima and means over sliding windows.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::elements::{Access, Elements, each_type};
use super::number::Stored;
use super::reduce::beats;
use super::{RUN, threads};
use crate::unfold::pieces;
use crate::{Layout, Reduction, View, Window};

/// The index `[n, c, y, x]` of each element, in row-major order.
pub(super) fn each_index(layout: &Layout) -> impl Iterator<Item = [usize; 4]> {
    let [_, c, h, w] = std::array::from_fn(|dim| layout.shape[dim]);
    (0..layout.numel()).map(move |i| [i / (c * h * w), i / (h * w) % c, i / w % h, i % w])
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

pub(super) fn max_pool(
    access: &Access<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
    indices: &View<'_>,
) {
    let (image, [_, channels, height, width]) =
        (&input.layout, std::array::from_fn(|dim| out.layout.shape[dim]));
    let lines = out.layout.numel() / width.max(1);
    threads::share_ranges(lines, width.saturating_mul(area(window) as usize), &|lines| {
        let [source, target, found] = [input, out, indices].map(|view| access.elements(view));
        let (mut values, mut positions) = ([0.0; RUN], [0; RUN]);
        for line in lines.take_while(|_| access.goes_on()) {
            let [n, c, y] = [line / (channels * height), line / height % channels, line % height];
            let (plane, rows) = (place(image, [n, c, 0, 0]), covered(window, image, 0, y));
            for columns in pieces(width, RUN) {
                each_type!(source, |cells| for (at, x) in columns.clone().enumerate() {
                    let columns = covered(window, image, 1, x);
                    let is_empty = rows.is_empty() || columns.is_empty();
                    let first =
                        if is_empty { 0 } else { rows.start * image.shape[3] + columns.start };
                    let (mut largest, mut position, mut row) =
                        (f64::NEG_INFINITY, first, rows.start);
                    while row < rows.end {
                        let (start, mut column) = (plane + row * image.strides[2], columns.start);
                        while column < columns.end {
                            let value: f64 = cells[start + column * image.strides[3]].get().load();
                            // Which one wins is as good as random, so a branch would be slow.
                            let wins = beats(Reduction::Max, value, largest);
                            position =
                                select_unpredictable(wins, row * image.shape[3] + column, position);
                            largest = f64::from_bits(select_unpredictable(
                                wins,
                                value.to_bits(),
                                largest.to_bits(),
                            ));
                            column += window.dilation[1];
                        }
                        row += window.dilation[0];
                    }
                    (values[at], positions[at]) = (largest, position as i64);
                });
                let first = [n, c, y, columns.start];
                target.store(
                    place(&out.layout, first),
                    out.layout.strides[3],
                    &values[..columns.len()],
                );
                found.store(
                    place(&indices.layout, first),
                    indices.layout.strides[3],
                    &positions[..columns.len()],
                );
            }
        }
    });
}

fn area(window: &Window) -> f64 {
    window.size[0] as f64 * window.size[1] as f64
}

pub(super) fn avg_pool(access: &Access<'_>, window: &Window, input: &View<'_>, out: &View<'_>) {
    let [source, target] = [input, out].map(|view| access.elements(view));
    for result in each_index(&out.layout) {
        let taps = taps(window, &input.layout, result);
        let sum: f64 = taps.map(|tap| source.get::<f64>(place(&input.layout, tap))).sum();
        target.set(place(&out.layout, result), sum / area(window));
    }
}

pub(super) fn avg_pool_grad(access: &Access<'_>, window: &Window, grad: &View<'_>, out: &View<'_>) {
    let [source, target] = [grad, out].map(|view| access.elements(view));
    for index in each_index(&out.layout) {
        let covering = |axis: usize| {
            let (at, stride) = (index[2 + axis] + window.padding[axis], window.stride[axis]);
            let first = (at + 1).saturating_sub(window.size[axis]).div_ceil(stride);
            first..grad.layout.shape[2 + axis].min(at / stride + 1)
        };
        let results =
            covering(0).flat_map(|y| covering(1).map(move |x| [index[0], index[1], y, x]));
        let sum =
            results.fold(0.0, |sum, result| sum + source.get::<f64>(place(&grad.layout, result)));
        target.set(place(&out.layout, index), sum / area(window));
    }
}
