//! The launch of `update.cu`, an optimizer's whole step for one parameter.

use crate::cuda::arguments::{Bundles, Elements, Loops, UpdateArguments};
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

    let dtype = update.parameter.dtype;
    let loops = update.walk().into();
    let (family, arguments) = if let Some(codings) = &update.codings {
        let levels = codings.each_ref().map(|coding| queue.elements(&coding.levels));
        let scales = codings.each_ref().map(|coding| queue.elements(&coding.scales));
        let bundles = Bundles::adjacent(&loops, 1);
        (UPDATE_CODED, UpdateArguments { levels, scales, bundles, ..arguments })
    } else {
        let starts = update.views().map(|view| queue.start(view?));
        let bundles = Bundles::new(&loops, &Loops::default(), starts, dtype);
        (UPDATE, UpdateArguments { bundles, ..arguments })
    };
    queue.launch(family, dtype, Grid::thread_for_each(arguments.bundles.count), &arguments)
}
