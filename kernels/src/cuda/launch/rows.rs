//! The launches in which a team of threads works on each row: reductions, norms and softmax.

use crate::buffer::View;
use crate::cuda::arguments::{
    Elements, ITEMS, Loops, Neighbours, NormalizeArguments, ReduceArguments, SoftmaxArguments,
    Teams,
};
use crate::cuda::families::{Family, NORMALIZE, NORMALIZE_SUM, REDUCE, SOFTMAX, SOFTMAX_GRAD};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued, loops_over};
use crate::dtype::DType;
use crate::kernel::{Normalization, Operand, Reduction};
use crate::layout::{Dims, Layout};
use crate::walk::Walk;

/// About as many blocks as keep a large card busy.
const ENOUGH_BLOCKS: u64 = 1024;
/// Cutting a row into parts pays only while each thread keeps this many elements.
const LEAST_ELEMENTS_PER_THREAD: u64 = 4 * ITEMS;

/// Teams that suit the strides of the loops' first tensor.
fn teams_for<const N: usize>(rows: &Loops<N>, within_row: &Loops<N>) -> Teams {
    let innermost_stride = |loops: &Loops<N>| loops.strides[0][0];
    let neighbours = if rows.count == 1 || innermost_stride(within_row) <= innermost_stride(rows) {
        Neighbours::WithinRow
    } else {
        Neighbours::AcrossRows
    };
    Teams::new(rows.count, within_row.count, neighbours)
}

/// Combines all but the first `kept` dimensions, into contiguous results.
pub(super) fn reduce(
    queue: &Queue<'_>,
    reduction: Reduction,
    input: &View<'_>,
    kept: usize,
    out: &View<'_>,
    indices: Option<&View<'_>>,
) -> Queued {
    assert!(out.layout.is_contiguous());
    assert!(indices.is_none_or(|indices| indices.layout.is_contiguous()));

    let dims: Dims = (0..input.layout.rank()).collect();
    let rows = loops_over(&input.layout.permuted(&dims[..kept]));
    let mut row = input.layout.permuted(&dims[kept..]);
    // Only indices depend on the order within a row.
    if indices.is_none() {
        row = row.permuted(&row.memory_order());
    }
    let within_row = loops_over(&row);

    let whole = ReduceArguments {
        reduction: reduction.into(),
        divisor: if reduction == Reduction::Mean { within_row.count } else { 1 },
        input: queue.elements(input),
        input_indices: 0,
        out: queue.elements(out),
        indices: indices.map_or(0, |indices| queue.address(indices)),
        teams: teams_for(&rows, &within_row),
        rows,
        within_row,
    };
    reduce_in_parts(queue, whole, input.dtype, |grid, arguments| {
        queue.launch(REDUCE, input.dtype, grid, arguments)
    })
}

/// Lets `first_launch` reduce the rows. If they are few and long, it only reduces parts of them
/// into the scratch space, and a second launch combines those.
fn reduce_in_parts(
    queue: &Queue<'_>,
    whole: ReduceArguments,
    dtype: DType,
    first_launch: impl FnOnce(Grid, &ReduceArguments) -> Queued,
) -> Queued {
    let scratch = queue.gpu.scratch;
    let rows = whole.rows.count;
    let blocks = whole.teams.blocks(rows);
    let partial_dtype = dtype.widest_of_its_kind();

    let worthwhile = whole.within_row.count / (whole.teams.width * LEAST_ELEMENTS_PER_THREAD);
    let to_fill_the_card = ENOUGH_BLOCKS / blocks.max(1);
    let fitting = scratch.part_bytes() / partial_dtype.size() as u64 / rows.max(1);
    let parts = worthwhile.min(to_fill_the_card).min(fitting);
    if parts <= 1 {
        return first_launch(Grid::of_blocks(blocks), &whole);
    }

    let [values_part, indices_part, _] = scratch.parts();
    let partials = Elements::new(values_part, partial_dtype);
    let partial_indices = if whole.indices == 0 { 0 } else { indices_part };
    let first = ReduceArguments { divisor: 1, out: partials, indices: partial_indices, ..whole };
    first_launch(Grid { x: blocks, y: parts }, &first)?;

    let layout = Layout::contiguous(&[rows as usize, parts as usize]);
    let second = ReduceArguments {
        input: partials,
        input_indices: partial_indices,
        teams: Teams::new(rows, parts, Neighbours::WithinRow),
        rows: loops_over(&layout.permuted(&[0])),
        within_row: loops_over(&layout.permuted(&[1])),
        ..whole
    };
    queue.launch(REDUCE, dtype, Grid::of_blocks(second.teams.blocks(rows)), &second)
}

pub(super) fn normalize(queue: &Queue<'_>, step: &Normalization<'_>) -> Queued {
    let Normalization { formula, operands, shape, compute, out } = step;
    let mut arguments = NormalizeArguments {
        formula: (*formula).into(),
        operands: queue.operands(operands),
        out: queue.elements(out),
        ..Default::default()
    };
    let Some(divisor) = formula.divisor() else {
        arguments.rows = Walk::following(&out.layout, Operand::layouts(operands, Some(out))).into();
        let grid = Grid::thread_for_each(arguments.rows.count);
        return queue.launch(NORMALIZE, *compute, grid, &arguments);
    };

    assert!(out.layout.is_contiguous());
    let layouts = Operand::layouts(operands, None);
    let kept = out.layout.rank();
    arguments.rows = Walk::ordered(shape, layouts, 0..kept).into();
    arguments.within_row = Walk::ordered(shape, layouts, kept..shape.len()).into();
    arguments.teams = teams_for(&arguments.rows, &arguments.within_row);

    // The parts of a long row are combined as those of any other sum are.
    let whole = ReduceArguments {
        reduction: Reduction::Sum.into(),
        divisor: divisor as u64,
        out: arguments.out,
        teams: arguments.teams,
        rows: Loops { count: arguments.rows.count, ..Default::default() },
        within_row: Loops { count: arguments.within_row.count, ..Default::default() },
        ..Default::default()
    };
    reduce_in_parts(queue, whole, *compute, |grid, first| {
        arguments.divisor = first.divisor;
        arguments.out = first.out;
        queue.launch(NORMALIZE_SUM, *compute, grid, &arguments)
    })
}

pub(super) fn softmax(queue: &Queue<'_>, log: bool, input: &View<'_>, out: &View<'_>) -> Queued {
    // The forward kernel has no earlier result to read.
    launch_softmax(queue, SOFTMAX, log, input, input, out)
}

pub(super) fn softmax_grad(
    queue: &Queue<'_>,
    log: bool,
    grad: &View<'_>,
    result: &View<'_>,
    out: &View<'_>,
) -> Queued {
    launch_softmax(queue, SOFTMAX_GRAD, log, grad, result, out)
}

fn launch_softmax(
    queue: &Queue<'_>,
    family: Family<SoftmaxArguments>,
    log: bool,
    input: &View<'_>,
    result: &View<'_>,
    out: &View<'_>,
) -> Queued {
    let views = [input, result, out];
    let shape = &input.layout.shape;
    let last = shape.len() - 1;
    let length = shape[last] as u64;
    let rows = Loops::from(Walk::new(&shape[..last], views.map(|view| Some(&view.layout))));
    let neighbours =
        if out.layout.strides[last] == 1 { Neighbours::WithinRow } else { Neighbours::AcrossRows };

    let arguments = SoftmaxArguments {
        is_log: log.into(),
        tensors: views.map(|view| queue.elements(view)),
        length,
        steps: views.map(|view| view.layout.strides[last] as u64),
        teams: Teams::new(rows.count, length, neighbours),
        rows,
    };
    let grid = Grid::of_blocks(arguments.teams.blocks(rows.count));
    queue.launch(family, out.dtype, grid, &arguments)
}
