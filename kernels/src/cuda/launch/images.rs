//! The launches over tensors of four dimensions: pooling, resampling and attention.

use std::array::from_fn;

use super::rows::reduce;
use crate::buffer::View;
use crate::cuda::arguments::{
    AttendArguments, Images, PoolArguments, ResampleArguments, THREADS, Teams,
};
use crate::cuda::families::{ATTEND, ATTEND_LOG_SUMS, AVG_POOL, AVG_POOL_GRAD, MAX_POOL, RESAMPLE};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::DType;
use crate::kernel::{Attention, AttentionPass, Reduction, Resampling, Window};

/// The dimensions before the height and the width: the sample and the channel.
const LEADING_DIMS: usize = 2;

fn images(queue: &Queue<'_>, view: &View<'_>) -> Images {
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

pub(super) fn attend(queue: &Queue<'_>, attention: &Attention<'_>) -> Queued {
    let out = images(queue, &attention.out);
    let [batch, heads, rows, columns] = out.sizes;
    let columns_per_block = columns.next_power_of_two().min(THREADS);
    let [result, grad] = match &attention.result_and_grad {
        Some(views) => views.each_ref().map(|view| images(queue, view)),
        None => Default::default(),
    };
    let arguments = AttendArguments {
        pass: attention.pass.into(),
        causal: attention.causal.into(),
        scale: attention.scale,
        kept_share: attention.kept_share,
        state: attention.state,
        query: images(queue, &attention.query),
        key: images(queue, &attention.key),
        value: images(queue, &attention.value),
        bias: attention.bias.as_ref().map(|bias| images(queue, bias)).unwrap_or_default(),
        log_sums: images(queue, &attention.log_sums),
        result,
        grad,
        summed: images(queue, attention.summed()),
        out,
        teams: Teams { width: THREADS / columns_per_block, adjacent: false.into() },
    };

    let family = if attention.pass == AttentionPass::LogSums { ATTEND_LOG_SUMS } else { ATTEND };
    let grid = Grid { x: batch * heads * rows, y: columns.div_ceil(columns_per_block) };
    queue.launch(family, attention.query.dtype, grid, &arguments)
}
