//! The launches of `fill.cu`, whose values depend only on an element's position.

use crate::buffer::View;
use crate::cuda::arguments::{ArangeArguments, RandomArguments};
use crate::cuda::families::{ARANGE, RANDOM};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued, loops_over, number};
use crate::dtype::{DType, Scalar};
use crate::kernel::Distribution;

pub(super) fn random(
    queue: &Queue<'_>,
    distribution: Distribution,
    state: u64,
    out: &View<'_>,
) -> Queued {
    let parameters = match distribution {
        Distribution::Uniform(low, high) => [number(low), number(high)],
        Distribution::Normal(mean, deviation) => [number(mean), number(deviation)],
        Distribution::Bernoulli(chance) => [number(chance), number(0)],
        Distribution::Integer(low, high) => [number(low), number(high)],
    };
    let arguments = RandomArguments {
        distribution: distribution.into(),
        parameters,
        state,
        digits: out.dtype.digits().into(),
        out: queue.elements(out),
        loops: loops_over(&out.layout),
    };
    queue.launch(RANDOM, DType::F64, Grid::thread_for_each(arguments.loops.count), &arguments)
}

pub(super) fn arange(queue: &Queue<'_>, start: Scalar, step: Scalar, out: &View<'_>) -> Queued {
    let arguments = ArangeArguments {
        start: number(start),
        step: number(step),
        out: queue.elements(out),
        loops: loops_over(&out.layout),
    };
    let grid = Grid::thread_for_each(arguments.loops.count);
    queue.launch(ARANGE, out.dtype.widest_of_its_kind(), grid, &arguments)
}
