//! A convolution as a product of matrices that are never written out whole.
//!
//! Each group has three. The weights have a row for each filter and a column for each tap. The
//! patches have a row for each tap and a column for each window. The output has filters by windows.

use std::ops::Range;

use crate::buffer::View;
use crate::kernel::{Convolution, ConvolutionPass};

/// The matrices of `out = left × right`, in any form.
#[derive(Clone, Copy)]
pub(crate) struct Product<M> {
    pub(crate) left: M,
    pub(crate) right: M,
    pub(crate) out: M,
}

impl<M> Product<M> {
    pub(crate) fn map<T>(self, convert: impl Fn(M) -> T) -> Product<T> {
        Product { left: convert(self.left), right: convert(self.right), out: convert(self.out) }
    }

    /// The same product as `outᵀ = rightᵀ × leftᵀ`.
    pub(crate) fn transposed(self, transpose: impl Fn(M) -> M) -> Self {
        Self { left: self.right, right: self.left, out: self.out }.map(transpose)
    }
}

/// What a product does with the values that its result holds already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    Replace,
    Add,
}

impl WriteMode {
    pub(crate) fn add_if(adds: bool) -> Self {
        if adds { Self::Add } else { Self::Replace }
    }
}

/// A move through a tensor and through an image. Its parts wrap around, so that a window can start
/// in the padding, where a coordinate is huge.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub(crate) place: usize,
    pub(crate) y: usize,
    pub(crate) x: usize,
}

impl Step {
    /// A move that stays on the same pixel.
    pub(crate) fn plain(place: usize) -> Self {
        Self { place, y: 0, x: 0 }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            place: self.place.wrapping_add(other.place),
            y: self.y.wrapping_add(other.y),
            x: self.x.wrapping_add(other.x),
        }
    }

    fn times(self, count: usize) -> Self {
        Self {
            place: self.place.wrapping_mul(count),
            y: self.y.wrapping_mul(count),
            x: self.x.wrapping_mul(count),
        }
    }
}

/// One of the dimensions that an [`Axis`] is made of.
#[derive(Clone, Copy)]
pub(crate) struct Dim {
    pub(crate) size: usize,
    pub(crate) step: Step,
}

impl Dim {
    pub(crate) fn plain(size: usize, stride: usize) -> Self {
        Self { size, step: Step::plain(stride) }
    }

    fn of(view: &View<'_>, dim: usize) -> Self {
        Self::plain(view.layout.shape[dim], view.layout.strides[dim])
    }
}

/// The rows or the columns of a matrix, each of which stands for an index into three dimensions.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    /// Outermost first.
    pub(crate) dims: [Dim; 3],
}

impl Axis {
    /// An axis of evenly spaced entries.
    pub(crate) fn plain(size: usize, stride: usize) -> Self {
        let unused = Dim::plain(1, 0);
        Self { dims: [unused, unused, Dim::plain(size, stride)] }
    }

    /// The axis along one dimension of a view.
    pub(crate) fn along(view: &View<'_>, dim: usize) -> Self {
        Self::plain(view.layout.shape[dim], view.layout.strides[dim])
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().map(|dim| dim.size).product()
    }

    /// The distance in memory between most neighbours.
    pub(crate) fn innermost_stride(&self) -> usize {
        self.dims.iter().rfind(|dim| dim.size > 1).map_or(usize::MAX, |dim| dim.step.place)
    }

    /// The distance between neighbours, if it is the same for all.
    pub(crate) fn stride(&self) -> Option<usize> {
        let mut dims = self.dims.iter().rev().filter(|dim| dim.size > 1);
        let Some(inner) = dims.next() else { return Some(1) };
        let mut length = inner.size;
        for dim in dims {
            if dim.step.place != length * inner.step.place {
                return None;
            }
            length *= dim.size;
        }
        Some(inner.step.place)
    }

    /// How many of the first entries follow each other in memory.
    pub(crate) fn run_length(&self) -> usize {
        let mut length = 1;
        for dim in self.dims.iter().rev().filter(|dim| dim.size > 1) {
            if dim.step.place != length {
                break;
            }
            length *= dim.size;
        }
        length
    }

    /// The move from the first entry to each of `entries`.
    pub(crate) fn steps(&self, entries: Range<usize>) -> impl ExactSizeIterator<Item = Step> {
        let [outer, middle, inner] = self.dims;
        let start_of_line = move |line: usize| {
            let outer_index = line / middle.size.max(1);
            let middle_index = line % middle.size.max(1);
            outer.step.times(outer_index).plus(middle.step.times(middle_index))
        };

        // Counting along the innermost dimension spares most entries the divisions.
        let mut line = entries.start / inner.size.max(1);
        let mut inner_index = entries.start % inner.size.max(1);
        let mut next = start_of_line(line).plus(inner.step.times(inner_index));
        entries.map(move |_| {
            if inner_index == inner.size {
                line += 1;
                inner_index = 0;
                next = start_of_line(line);
            }
            let step = next;
            next = next.plus(inner.step);
            inner_index += 1;
            step
        })
    }
}

/// A matrix for each group, whose entries are scattered over a view.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub(crate) view: &'a View<'a>,
    /// From the view's first element to the first entry.
    origin: Step,
    pub(crate) group_stride: usize,
    pub(crate) rows: Axis,
    pub(crate) columns: Axis,
    /// The height and the width of the image. An entry outside it is zero.
    pub(crate) image: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// A matrix with no padding.
    pub(crate) fn plain(
        view: &'a View<'a>,
        group_stride: usize,
        rows: Axis,
        columns: Axis,
    ) -> Self {
        Self { view, origin: Step::default(), group_stride, rows, columns, image: [1, 1] }
    }

    /// The matrix that starts so many places further on.
    pub(crate) fn moved(self, places: usize) -> Self {
        Self { origin: self.origin.plus(Step::plain(places)), ..self }
    }

    pub(crate) fn origin_of(&self, group: usize) -> Step {
        self.origin.plus(Step::plain(self.group_stride).times(group))
    }

    pub(crate) fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }
}

impl<'a> Convolution<'a> {
    /// The product that computes this pass.
    pub(crate) fn as_product(&'a self) -> Product<Matrix<'a>> {
        let weights = self.row_for_each_filter(&self.weight, 0, [1, 2, 3]);
        let outputs = self.row_for_each_filter(&self.output, 1, [0, 2, 3]);
        let patches = self.patches();
        match self.pass {
            ConvolutionPass::Forward => Product { left: weights, right: patches, out: outputs },
            ConvolutionPass::WeightGrad => {
                Product { left: outputs, right: patches.transposed(), out: weights }
            }
            ConvolutionPass::InputGrad => {
                Product { left: weights.transposed(), right: outputs, out: patches }
            }
        }
    }

    /// Whether entries of the product share elements of the result, and so have to be added.
    pub(crate) fn result_overlaps(&self) -> bool {
        self.pass == ConvolutionPass::InputGrad
    }

    pub(crate) fn write_mode(&self) -> WriteMode {
        WriteMode::add_if(self.accumulate || self.result_overlaps())
    }

    fn row_for_each_filter(
        &self,
        view: &'a View<'a>,
        filter_dim: usize,
        column_dims: [usize; 3],
    ) -> Matrix<'a> {
        let filters_per_group = self.weight.layout.shape[0] / self.groups;
        let stride = view.layout.strides[filter_dim];
        let rows = Axis::plain(filters_per_group, stride);
        let columns = Axis { dims: column_dims.map(|dim| Dim::of(view, dim)) };
        Matrix::plain(view, filters_per_group * stride, rows, columns)
    }

    fn patches(&'a self) -> Matrix<'a> {
        let window = &self.window;
        let shape = &self.input.layout.shape;
        let strides = &self.input.layout.strides;
        let channels_per_group = self.weight.layout.shape[1];
        let down = Step { place: strides[2], y: 1, x: 0 };
        let across = Step { place: strides[3], y: 0, x: 1 };

        let taps = [
            Dim::plain(channels_per_group, strides[1]),
            Dim { size: window.size[0], step: down.times(window.dilation[0]) },
            Dim { size: window.size[1], step: across.times(window.dilation[1]) },
        ];
        let windows = [
            Dim::of(&self.input, 0),
            Dim { size: self.output.layout.shape[2], step: down.times(window.stride[0]) },
            Dim { size: self.output.layout.shape[3], step: across.times(window.stride[1]) },
        ];
        let [up, left] = window.padding.map(usize::wrapping_neg);
        Matrix {
            view: &self.input,
            origin: down.times(up).plus(across.times(left)),
            group_stride: channels_per_group * strides[1],
            rows: Axis { dims: taps },
            columns: Axis { dims: windows },
            image: [shape[2], shape[3]],
        }
    }
}
