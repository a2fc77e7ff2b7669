//! What the kernels over tensors of the shape `[n, c, h, w]` share.

use super::elements::{Access, Elements};
use super::threads;
use crate::buffer::View;
use crate::layout::Layout;

/// The position `[n, c, y, x]` of an element.
pub(super) type Index = [usize; 4];

/// The dimension of the height. Axis 0 of a window runs along it, and axis 1 along the next.
pub(super) const FIRST_SPATIAL_DIM: usize = 2;

pub(super) fn shape_of(view: &View<'_>) -> [usize; 4] {
    std::array::from_fn(|dim| view.layout.shape[dim])
}

/// The index of the element that has this number in row-major order.
pub(super) fn index_of(number: usize, shape: [usize; 4]) -> Index {
    let [_, c, h, w] = shape;
    [number / (c * h * w), number / (h * w) % c, number / w % h, number % w]
}

pub(super) fn place(layout: &Layout, index: Index) -> usize {
    index.iter().zip(&layout.strides).fold(layout.offset, |sum, (at, stride)| sum + at * stride)
}

/// Fills `out` with a `value` for each index, which reads about `reads_each` elements of `input`.
pub(super) fn fill_images(
    access: &Access<'_>,
    input: &View<'_>,
    out: &View<'_>,
    reads_each: usize,
    value: impl Fn(Index, Elements<'_>) -> f64 + Sync,
) {
    let shape = shape_of(out);
    threads::share_ranges(out.layout.numel(), reads_each, &|numbers| {
        let source = access.elements(input);
        let target = access.elements(out);
        for number in numbers {
            if !access.goes_on() {
                return;
            }
            let index = index_of(number, shape);
            target.set(place(&out.layout, index), value(index, source));
        }
    });
}
