//! The launches of attention: in tiles on the tensor cores where those apply, and else plainly.

mod plain;
mod problem;
mod tiles;
mod trial;

use std::sync::LazyLock;

use super::images::images;
use crate::cuda::arguments::Images;
use crate::cuda::queue::{Queue, Queued};
use crate::error::BackendError;
use crate::kernel::Attention;
use problem::Problem;
use tiles::Tiles;

/// The variable with which a user keeps to the plain kernels.
const CHOICE: &str = "OOMPH_CUDA_ATTENTION";

static WANTS_TILES: LazyLock<Result<bool, String>> =
    LazyLock::new(|| match std::env::var_os(CHOICE).unwrap_or_default() {
        choice if choice.is_empty() || choice == "tiles" => Ok(true),
        choice if choice == "plain" => Ok(false),
        other => Err(format!("{CHOICE} has to be `plain` or `tiles`, not {other:?}")),
    });

pub(super) fn attend(queue: &Queue<'_>, attention: &Attention<'_>) -> Queued {
    let problem = describe(queue, attention);
    // The bias is read in the type of the queries.
    let has_one_type = attention.bias.as_ref().is_none_or(|bias| bias.dtype == problem.dtype);
    if WANTS_TILES.clone().map_err(BackendError::Driver)?
        && has_one_type
        && let Some(tiles) = Tiles::suiting(queue.gpu, &problem)
        && trial::passes(queue, tiles)?
    {
        return tiles.launch(queue, attention.pass, &problem);
    }
    plain::launch(queue, attention.pass, &problem, images(queue, attention.summed()))
}

fn describe(queue: &Queue<'_>, attention: &Attention<'_>) -> Problem {
    let [result, grad]: [Images; 2] = match &attention.result_and_grad {
        Some(views) => views.each_ref().map(|view| images(queue, view)),
        None => Default::default(),
    };
    Problem {
        dtype: attention.query.dtype,
        causal: attention.causal,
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
        out: images(queue, &attention.out),
    }
}
