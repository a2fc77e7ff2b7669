//! The launch of `update.cu`, an optimizer's whole step for one parameter.

use crate::cuda::arguments::{Elements, UpdateArguments};
use crate::cuda::families::{UPDATE, UPDATE_CODED};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::kernel::{Update, UpdateRule};

pub(super) fn update(queue: &Queue<'_>, update: &Update<'_>) -> Queued {
    let tensors =
        update.views().map(|view| view.map_or_else(Elements::default, |view| queue.elements(view)));
    let common = UpdateArguments {
        rule: update.rule.into(),
        step_size: update.step_size,
        weight_decay: update.weight_decay,
        shrink: update.shrink,
        tensors,
        loops: update.walk().into(),
        ..Default::default()
    };
    let arguments = match update.rule {
        UpdateRule::Descent => common,
        UpdateRule::Momentum { momentum, nesterov } => {
            UpdateArguments { momentum, nesterov: nesterov.into(), ..common }
        }
        UpdateRule::Adam { betas, eps, correction } => {
            UpdateArguments { betas, eps, correction, ..common }
        }
        UpdateRule::RootOfSquares { shares, eps, momentum } => {
            UpdateArguments { betas: shares, eps, momentum, ..common }
        }
    };
    if let Some(codings) = &update.codings {
        let levels = codings.each_ref().map(|coding| queue.elements(&coding.levels));
        let scales = codings.each_ref().map(|coding| queue.elements(&coding.scales));
        let grid = Grid::thread_for_each(arguments.loops.count);
        let arguments = UpdateArguments { levels, scales, ..arguments };
        return queue.launch(UPDATE_CODED, update.parameter.dtype, grid, &arguments);
    }
    let grid = Grid::thread_for_items(arguments.loops.count);
    queue.launch(UPDATE, update.parameter.dtype, grid, &arguments)
}
