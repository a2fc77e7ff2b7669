//! The launches of `order.cu`: running sums, and sorting.

use crate::buffer::View;
use crate::cuda::arguments::{Loops, Neighbours, RunningSumArguments, SortArguments, Teams};
use crate::cuda::families::{RUNNING_SUM, SORT_CHOOSE, SORT_STEP};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::walk::Walk;

pub(super) fn running_sum(
    queue: &Queue<'_>,
    reversed: bool,
    input: &View<'_>,
    out: &View<'_>,
) -> Queued {
    let layouts = [&input.layout, &out.layout];
    let shape = &input.layout.shape;
    let last = shape.len() - 1;
    let length = shape[last] as u64;
    let rows = Loops::from(Walk::new(&shape[..last], layouts.map(Some)));
    let neighbours =
        if out.layout.strides[last] == 1 { Neighbours::WithinRow } else { Neighbours::AcrossRows };

    let arguments = RunningSumArguments {
        reversed: reversed.into(),
        input: queue.elements(input),
        out: queue.elements(out),
        length,
        steps: layouts.map(|layout| layout.strides[last] as u64),
        teams: Teams::new(rows.count, length, neighbours),
        rows,
    };
    let grid = Grid::of_blocks(arguments.teams.blocks(rows.count));
    queue.launch(RUNNING_SUM, out.dtype.widest_of_its_kind(), grid, &arguments)
}

/// Chooses the wanted positions of each row, and then sorts them where they lie.
pub(super) fn sort(
    queue: &Queue<'_>,
    descending: bool,
    input: &View<'_>,
    indices: &View<'_>,
) -> Queued {
    if indices.layout.numel() == 0 {
        return Ok(());
    }
    let shape = &input.layout.shape;
    let last = shape.len() - 1;
    let layouts = [&input.layout, &indices.layout];
    let count = indices.layout.shape[last] as u64;
    let mut arguments = SortArguments {
        descending: descending.into(),
        input: queue.elements(input),
        length: shape[last] as u64,
        steps: layouts.map(|layout| layout.strides[last] as u64),
        rows: Walk::new(&shape[..last], layouts.map(Some)).into(),
        indices: queue.address(indices),
        count,
        pairs: count.next_power_of_two() / 2,
        ..Default::default()
    };
    let rows = arguments.rows.count;
    queue.launch(SORT_CHOOSE, input.dtype, Grid::of_blocks(rows), &arguments)?;

    // Each round merges the sorted groups of the one before in pairs.
    let grid = Grid::thread_for_each(rows * arguments.pairs);
    for round in 0..count.next_power_of_two().ilog2() {
        for step in (0..=round).rev() {
            arguments.half = 1 << step;
            arguments.mirrored = (step == round).into();
            queue.launch(SORT_STEP, input.dtype, grid, &arguments)?;
        }
    }
    Ok(())
}
