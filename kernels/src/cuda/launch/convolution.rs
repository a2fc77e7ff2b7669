//! Gives a convolution to cuDNN where that takes it, and else to the products of tiles.

use std::array::from_fn;
use std::sync::{Mutex, PoisonError};

use super::map::zero;
use super::product::convolve_in_tiles;
use crate::buffer::View;
use crate::cuda::arguments::WIDE_BYTES;
use crate::cuda::cudnn::{Cudnn, Dnn, Problem, Tensors};
use crate::cuda::queue::{Queue, Queued};
use crate::cuda::switches::{Factors, Switches};
use crate::error::BackendError;
use crate::kernel::{Convolution, ConvolutionPass};

pub(super) fn convolve(queue: &mut Queue<'_>, convolution: &Convolution<'_>) -> Queued {
    let switches = Switches::current();
    let factors = switches.convolution_factors(queue.gpu.info.architecture);
    if switches.uses_cudnn
        && suits_cudnn(queue, convolution)
        && try_cudnn(queue, convolution, factors)?
    {
        return Ok(());
    }
    convolve_in_tiles(queue, convolution, factors)
}

/// cuDNN gets only the plain case. A pass that adds to its result could not be done over.
fn suits_cudnn(queue: &Queue<'_>, convolution: &Convolution<'_>) -> bool {
    let Convolution { input, weight, output, accumulate, .. } = convolution;
    let is_plain = |view: &View<'_>| {
        let is_aligned = queue.address(view).is_multiple_of(WIDE_BYTES);
        is_aligned && view.layout.numel() > 0 && view.layout.is_contiguous()
    };
    !accumulate && [input, weight, output].into_iter().all(is_plain)
}

/// Whether cuDNN has done the pass.
fn try_cudnn(
    queue: &Queue<'_>,
    convolution: &Convolution<'_>,
    factors: Factors,
) -> Result<bool, BackendError> {
    let Convolution { pass, window, groups, ref input, ref weight, ref output, .. } = *convolution;
    queue.gpu.context.enter()?;
    let Some(dnn) = handle(queue, output) else { return Ok(false) };
    let mut dnn = dnn.lock().unwrap_or_else(PoisonError::into_inner);

    let shape = |view: &View<'_>| from_fn(|dim| view.layout.shape[dim]);
    let shapes = Tensors { input: shape(input), weight: shape(weight), output: shape(output) };
    let problem = Problem { pass, dtype: output.dtype, factors, window, groups, shapes };
    let Some(plan) = dnn.plan(problem) else { return Ok(false) };

    let start = |view| queue.address(view);
    let starts = Tensors { input: start(input), weight: start(weight), output: start(output) };
    // SAFETY: the context is current, and the memory is that of checked views or scratch.
    let mut attempt = || unsafe { dnn.convolve(problem, plan, starts) }.is_some();
    if attempt() {
        return Ok(true);
    }
    queue.gpu.make_room(&output.buffer)?;
    if attempt() {
        return Ok(true);
    }

    dnn.give_up(problem);
    // The tiles add to the input's gradient, which cuDNN may have written in part.
    if pass == ConvolutionPass::InputGrad {
        zero(queue, input)?;
    }
    Ok(false)
}

/// cuDNN is large, so only a program's first convolution loads it.
fn handle<'a>(queue: &Queue<'a>, tensor: &View<'_>) -> Option<&'a Mutex<Dnn>> {
    let gpu = queue.gpu;
    let open = || {
        let library = Cudnn::find(gpu.cuda_major, gpu.info.architecture)?;
        let create = || library.create(gpu.scratch.whole());
        create().or_else(|| gpu.make_room(&tensor.buffer).ok().and_then(|()| create()))
    };
    gpu.dnn.get_or_init(|| open().map(Mutex::new)).as_ref()
}
