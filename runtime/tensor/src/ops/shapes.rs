//! The shapes and layouts of results.

use oomph_kernels::{Dims, Layout};

use crate::tensor::Tensor;

/// The shape that all of these broadcast to, if there is one. Counted from the end, their sizes
/// have to be equal or 1.
pub(super) fn broadcast(shapes: &[&[usize]]) -> Option<Dims> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let mut common = Dims::from_elem(1, rank);
    for shape in shapes {
        for (common_size, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *common_size == 1 {
                *common_size = size;
            } else if size != 1 && size != *common_size {
                return None;
            }
        }
    }
    Some(common)
}

/// The layout of an element-wise result. As in PyTorch, the result has no gaps, and keeps the order
/// in memory of the first input that has its whole shape.
pub(super) fn layout_like(shape: &[usize], inputs: &[&Tensor]) -> Layout {
    let model = inputs
        .iter()
        .map(|input| input.layout())
        .find(|layout| *layout.shape == *shape && !layout.is_broadcast());
    match model {
        Some(layout) if !layout.is_contiguous() => {
            Layout::in_order(shape, layout.memory_order().into_iter())
        }
        _ => Layout::contiguous(shape),
    }
}

/// The shape that a reduction over `dims` leaves.
pub(super) fn reduced(shape: &[usize], dims: &[usize], keepdim: bool) -> Dims {
    if keepdim { with_ones_at(shape, dims) } else { without_dims(shape, dims) }
}

/// The shape in which each of `dims` has size 1, and which so broadcasts back to `shape`.
pub(super) fn with_ones_at(shape: &[usize], dims: &[usize]) -> Dims {
    let mut result = Dims::from(shape);
    for &dim in dims {
        result[dim] = 1;
    }
    result
}

/// The shape that is left without `dims`.
pub(super) fn without_dims(shape: &[usize], dims: &[usize]) -> Dims {
    (0..shape.len()).filter(|dim| !dims.contains(dim)).map(|dim| shape[dim]).collect()
}

/// The number of elements that a reduction over `dims` combines into each result.
pub(super) fn count_over(shape: &[usize], dims: &[usize]) -> usize {
    dims.iter().map(|&dim| shape[dim]).product()
}
