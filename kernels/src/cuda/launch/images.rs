//! The launches over tensors of four dimensions: pooling and resampling.

use std::array::from_fn;

use super::rows::reduce;
use crate::buffer::View;
use crate::cuda::arguments::{Images, PoolArguments, ResampleArguments};
use crate::cuda::families::{AVG_POOL, AVG_POOL_GRAD, MAX_POOL, RESAMPLE};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::DType;
use crate::kernel::{Reduction, Resampling, Window};

/// The dimensions before the height and the width: the sample and the channel.
const LEADING_DIMS: usize = 2;

pub(super) fn images(queue: &Queue<'_>, view: &View<'_>) -> Images {
    Images {
        elements: queue.elements(view),
        sizes: from_fn(|dim| view.layout.shape[dim] as u64),
        strides: from_fn(|dim| view.layout.strides[dim] as u64),
    }
}

fn thread_for_each(out: &View<'_>) -> Grid {
    Grid::thread_for_each(out.layout.numel() as u64)
}

/// Such a window is pooled as a reduction, since one thread for an image would leave the card idle.
fn covers_whole_image(window: &Window, input: &View<'_>) -> bool {
    window.size == input.layout.shape[LEADING_DIMS..]
        && window.padding == [0; 2]
        && window.dilation == [1; 2]
}

fn pool_arguments(
    queue: &Queue<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
) -> PoolArguments {
    let words = |pair: [usize; 2]| pair.map(|value| value as u64);
    PoolArguments {
        size: words(window.size),
        stride: words(window.stride),
        padding: words(window.padding),
        dilation: words(window.dilation),
        input: images(queue, input),
        out: images(queue, out),
        indices: 0,
    }
}

pub(super) fn max_pool(
    queue: &Queue<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
    indices: &View<'_>,
) -> Queued {
    if covers_whole_image(window, input) {
        return reduce(queue, Reduction::Max, input, LEADING_DIMS, out, Some(indices));
    }
    assert!(indices.layout.steps_like(&out.layout));
    let mut arguments = pool_arguments(queue, window, input, out);
    arguments.indices = queue.address(indices);
    queue.launch(MAX_POOL, out.dtype, thread_for_each(out), &arguments)
}

pub(super) fn avg_pool(
    queue: &Queue<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
) -> Queued {
    if covers_whole_image(window, input) {
        return reduce(queue, Reduction::Mean, input, LEADING_DIMS, out, None);
    }
    let arguments = pool_arguments(queue, window, input, out);
    queue.launch(AVG_POOL, out.dtype, thread_for_each(out), &arguments)
}

pub(super) fn avg_pool_grad(
    queue: &Queue<'_>,
    window: &Window,
    grad: &View<'_>,
    out: &View<'_>,
) -> Queued {
    let arguments = pool_arguments(queue, window, grad, out);
    queue.launch(AVG_POOL_GRAD, out.dtype, thread_for_each(out), &arguments)
}

pub(super) fn resample(queue: &Queue<'_>, resampling: &Resampling<'_>) -> Queued {
    let arguments = ResampleArguments {
        sampling: resampling.sampling.into(),
        transposed: resampling.transposed.into(),
        scale: resampling.scale,
        input: images(queue, resampling.input()),
        out: images(queue, resampling.out()),
    };
    queue.launch(RESAMPLE, DType::F64, thread_for_each(resampling.out()), &arguments)
}
