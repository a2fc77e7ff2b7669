//! Maxima and means over sliding windows.

use super::elements::Access;
use super::reduce::beats;
use crate::{Layout, Reduction, View, Window};

/// The index `[n, c, y, x]` of each element, in row-major order.
pub(super) fn each_index(layout: &Layout) -> impl Iterator<Item = [usize; 4]> {
    let [_, c, h, w] = std::array::from_fn(|dim| layout.shape[dim]);
    (0..layout.numel()).map(move |i| [i / (c * h * w), i / (h * w) % c, i / w % h, i % w])
}

pub(super) fn place(layout: &Layout, index: [usize; 4]) -> usize {
    index.iter().zip(&layout.strides).fold(layout.offset, |sum, (at, stride)| sum + at * stride)
}

/// The elements of `image` that the window of one result covers.
fn taps(window: &Window, image: &Layout, result: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    let along = move |axis: usize| {
        let corner = result[2 + axis] * window.stride[axis];
        (0..window.size[axis])
            .filter_map(move |tap| {
                (corner + tap * window.dilation[axis]).checked_sub(window.padding[axis])
            })
            .take_while(move |&at| at < image.shape[2 + axis])
    };
    along(0).flat_map(move |y| along(1).map(move |x| [result[0], result[1], y, x]))
}

pub(super) fn max_pool(
    access: &Access<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
    indices: &View<'_>,
) {
    let [source, target, found] = [input, out, indices].map(|view| access.elements(view));
    for result in each_index(&out.layout) {
        let values = taps(window, &input.layout, result).map(|tap| {
            (source.get::<f64>(place(&input.layout, tap)), tap[2] * input.layout.shape[3] + tap[3])
        });
        let (largest, at) = values
            .reduce(|best, next| if beats(Reduction::Max, next.0, best.0) { next } else { best })
            .unwrap_or((f64::NEG_INFINITY, 0));
        target.set(place(&out.layout, result), largest);
        found.set(place(&indices.layout, result), at as i64);
    }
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
