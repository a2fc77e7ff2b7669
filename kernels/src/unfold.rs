//! A convolution as a product of matrices that are never written out whole.
//!
//! Each group has three. The weights have a row for each filter and a column for each tap. The
//! patches have a row for each tap and a column for each window. The output has filters by windows.

use std::ops::Range;

use crate::{Convolution, ConvolutionPass, View};

/// A move through a tensor and through an image. It wraps, so that it can start in the padding.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub(crate) place: usize,
    pub(crate) y: usize,
    pub(crate) x: usize,
}

impl Step {
    fn plain(place: usize) -> Self {
        Self { place, y: 0, x: 0 }
    }

    pub(crate) fn plus(self, times: usize, other: Self) -> Self {
        let add = |from: usize, by: usize| from.wrapping_add(by.wrapping_mul(times));
        Self {
            place: add(self.place, other.place),
            y: add(self.y, other.y),
            x: add(self.x, other.x),
        }
    }
}

/// The rows or the columns of a matrix, each of which stands for an index into three dimensions.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub(crate) dims: [(usize, Step); 3],
}

impl Axis {
    pub(crate) fn plain(size: usize, stride: usize) -> Self {
        Self { dims: [(1, Step::default()), (1, Step::default()), (size, Step::plain(stride))] }
    }

    fn over(view: &View<'_>, dims: [usize; 3]) -> Self {
        Self {
            dims: dims.map(|dim| (view.layout.shape[dim], Step::plain(view.layout.strides[dim]))),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().map(|dim| dim.0).product()
    }

    /// The distance between most neighbours.
    pub(crate) fn innermost_stride(&self) -> usize {
        self.dims.iter().rfind(|dim| dim.0 > 1).map_or(usize::MAX, |dim| dim.1.place)
    }

    /// How many of the first entries follow each other in memory.
    pub(crate) fn run_length(&self) -> usize {
        let mut length = 1;
        for &(size, step) in self.dims.iter().rev().filter(|dim| dim.0 > 1) {
            if step.place != length {
                break;
            }
            length *= size;
        }
        length
    }

    /// The move to each of some entries.
    pub(crate) fn steps(&self, entries: Range<usize>) -> impl ExactSizeIterator<Item = Step> {
        let [(_, outer), (middle_size, middle), (inner_size, inner)] = self.dims;
        let (mut line, mut along) =
            (entries.start / inner_size.max(1), entries.start % inner_size.max(1));
        let start_of = move |line: usize| {
            Step::default()
                .plus(line / middle_size.max(1), outer)
                .plus(line % middle_size.max(1), middle)
        };
        let mut next = start_of(line).plus(along, inner);
        entries.map(move |_| {
            if along == inner_size {
                (line, along) = (line + 1, 0);
                next = start_of(line);
            }
            let step = next;
            (next, along) = (next.plus(1, inner), along + 1);
            step
        })
    }
}

/// A matrix for each group, whose entries are scattered over a view. Those outside the image are zero.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub(crate) view: &'a View<'a>,
    /// From the view's first element to the first entry.
    origin: Step,
    pub(crate) group_stride: usize,
    pub(crate) rows: Axis,
    pub(crate) columns: Axis,
    pub(crate) image: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub(crate) fn plain(
        view: &'a View<'a>,
        group_stride: usize,
        rows: Axis,
        columns: Axis,
    ) -> Self {
        Self { view, origin: Step::default(), group_stride, rows, columns, image: [1, 1] }
    }

    pub(crate) fn origin_of(&self, group: usize) -> Step {
        self.origin.plus(group, Step::plain(self.group_stride))
    }

    pub(crate) fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }
}

/// Cuts `0..length` into ranges of at most `size`.
pub(crate) fn pieces(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(size).map(move |start| start..length.min(start + size))
}

impl<'a> Convolution<'a> {
    /// The two factors and the result of its pass, and whether the result is added, since its
    /// entries overlap.
    pub(crate) fn as_product(&'a self) -> ([Matrix<'a>; 3], bool) {
        let Self { pass, window, groups, input, weight, output } = self;
        let (filters, channels) = (weight.layout.shape[0] / groups, weight.layout.shape[1]);
        let per_filter = |view: &'a View<'a>, dim: usize, columns| {
            let stride = view.layout.strides[dim];
            Matrix::plain(
                view,
                filters * stride,
                Axis::plain(filters, stride),
                Axis::over(view, columns),
            )
        };
        let (weights, outputs) =
            (per_filter(weight, 0, [1, 2, 3]), per_filter(output, 1, [0, 2, 3]));
        let (shape, strides) = (&input.layout.shape, &input.layout.strides);
        let (down, across) =
            (Step { place: strides[2], y: 1, x: 0 }, Step { place: strides[3], y: 0, x: 1 });
        let moved = |by: [usize; 2]| {
            [Step::default().plus(by[0], down), Step::default().plus(by[1], across)]
        };
        let slide = |count: usize, stride: usize, sizes: &[usize], by| {
            let [down, across] = moved(by);
            Axis { dims: [(count, Step::plain(stride)), (sizes[0], down), (sizes[1], across)] }
        };
        let [up, left] = moved(window.padding.map(usize::wrapping_neg));
        let patches = Matrix {
            view: input,
            origin: up.plus(1, left),
            group_stride: channels * strides[1],
            rows: slide(channels, strides[1], &window.size, window.dilation),
            columns: slide(shape[0], strides[0], &output.layout.shape[2..], window.stride),
            image: [shape[2], shape[3]],
        };
        match pass {
            ConvolutionPass::Forward => ([weights, patches, outputs], false),
            ConvolutionPass::WeightGrad => ([outputs, patches.transposed(), weights], false),
            ConvolutionPass::InputGrad => ([weights.transposed(), outputs, patches], true),
        }
    }
}
