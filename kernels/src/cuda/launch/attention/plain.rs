//! The plain kernels, which take any type and width on any card. A block writes one row.

use super::problem::{COLUMNS, Problem, ROWS};
use crate::cuda::arguments::{AttendArguments, Images, THREADS, Teams};
use crate::cuda::families::{ATTEND, ATTEND_LOG_SUMS};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::kernel::AttentionPass;

/// `summed` is the tensor whose rows the pass sums.
pub(super) fn launch(
    queue: &Queue<'_>,
    pass: AttentionPass,
    problem: &Problem,
    summed: Images,
) -> Queued {
    let columns = problem.out.sizes[COLUMNS];
    let columns_per_block = columns.next_power_of_two().min(THREADS);
    let arguments = AttendArguments {
        pass: pass.into(),
        causal: problem.causal.into(),
        scale: problem.scale,
        kept_share: problem.kept_share,
        state: problem.state,
        group_size: problem.group_size(),
        query: problem.query,
        key: problem.key,
        value: problem.value,
        bias: problem.bias,
        log_sums: problem.log_sums,
        result: problem.result,
        grad: problem.grad,
        summed,
        out: problem.out,
        teams: Teams { width: THREADS / columns_per_block, adjacent: false.into() },
    };

    let family = if pass == AttentionPass::LogSums { ATTEND_LOG_SUMS } else { ATTEND };
    let rows = problem.all_heads() * problem.out.sizes[ROWS];
    let grid = Grid { x: rows, y: columns.div_ceil(columns_per_block) };
    queue.launch(family, problem.dtype, grid, &arguments)
}
