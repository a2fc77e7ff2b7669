//! The launches in which a team of threads works on each row: reductions, norms and softmax.

use crate::buffer::View;
use crate::cuda::arguments::{
    Bundles, Elements, IndexAddress, Loops, Neighbours, NormalizeArguments, ReduceArguments,
    SoftmaxArguments, Teams,
};
use crate::cuda::bundles::Start;
use crate::cuda::families::{Family, NORMALIZE, NORMALIZE_SUM, REDUCE, SOFTMAX, SOFTMAX_GRAD};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::DType;
use crate::kernel::{Normalization, Operand, Reduction};
use crate::layout::{Dims, Layout};
use crate::walk::Walk;

/// About as many blocks as keep a large card busy.
const ENOUGH_BLOCKS: u64 = 1024;
/// Cutting a row into parts pays only while each thread keeps this many bundles.
const LEAST_BUNDLES_PER_THREAD: u64 = 4;

/// The rows of some tensors, as they are shared out among threads.
struct Rows<const N: usize> {
    teams: Teams,
    rows: Loops<N>,
    within_row: Bundles<N>,
}

impl<const N: usize> Rows<N> {
    /// The teams suit the strides of the first tensor.
    fn new(rows: Walk<N>, within_row: Walk<N>, starts: [Start; N], compute: DType) -> Self {
        let runs_along_rows = rows.len() == 1 || within_row.steps()[0] <= rows.steps()[0];
        let neighbours =
            if runs_along_rows { Neighbours::WithinRow } else { Neighbours::AcrossRows };
        let rows = Loops::from(rows);
        let within_row = Bundles::new(&within_row.into(), &rows, starts, compute);
        Self {
            teams: Teams::for_bundles(rows.count, within_row.count, neighbours),
            rows,
            within_row,
        }
    }

    fn blocks(&self) -> u64 {
        self.teams.blocks(self.rows.count)
    }
}

/// The rows of a reduction, which are all but the first `kept` dimensions.
fn rows_to_reduce(layout: &Layout, kept: usize, start: Start, compute: DType) -> Rows<2> {
    let dims: Dims = (0..layout.rank()).collect();
    let rows = Walk::ordered(&layout.shape, [Some(layout), None], 0..kept);
    let row = layout.permuted(&dims[kept..]);
    let indices = Layout::contiguous(&row.shape);
    // Each element knows its index, so they can be read in any order.
    let within_row = Walk::following(&row, [Some(&row), Some(&indices)]);
    Rows::new(rows, within_row, [start, None], compute)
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

    let mut layout = input.layout.clone();
    // Where no index is asked for, this lets the loops within a row merge.
    if indices.is_none() {
        let row_order = layout.memory_order().into_iter().filter(|&dim| dim >= kept);
        layout = layout.with_last(&row_order.collect::<Dims>());
    }
    let length: usize = layout.shape[kept..].iter().product();
    let rows = rows_to_reduce(&layout, kept, queue.start(input), input.dtype);
    let results = Results {
        reduction,
        divisor: if reduction == Reduction::Mean { length as u64 } else { 1 },
        out: queue.elements(out),
        indices: indices.map_or(0, |indices| queue.address(indices)),
    };
    reduce_in_parts(queue, &rows, results, input.dtype, |grid, first| {
        let arguments = first.arguments(queue.elements(input), 0, &rows);
        queue.launch(REDUCE, input.dtype, grid, &arguments)
    })
}

/// What a reduction makes of each row, and where that goes.
#[derive(Clone, Copy)]
struct Results {
    reduction: Reduction,
    divisor: u64,
    out: Elements,
    indices: IndexAddress,
}

impl Results {
    fn arguments(
        self,
        input: Elements,
        input_indices: IndexAddress,
        rows: &Rows<2>,
    ) -> ReduceArguments {
        let Self { reduction, divisor, out, indices } = self;
        let Rows { teams, rows, within_row } = *rows;
        let reduction = reduction.into();
        ReduceArguments {
            reduction,
            divisor,
            input,
            input_indices,
            out,
            indices,
            teams,
            rows,
            within_row,
        }
    }
}

/// Lets `first_launch` reduce the rows. If they are few and long, it only reduces parts of them
/// into the scratch space, and a second launch combines those.
fn reduce_in_parts<const N: usize>(
    queue: &Queue<'_>,
    rows: &Rows<N>,
    results: Results,
    dtype: DType,
    first_launch: impl FnOnce(Grid, Results) -> Queued,
) -> Queued {
    let scratch = queue.gpu.scratch;
    let count = rows.rows.count;
    let blocks = rows.blocks();
    let partial_dtype = dtype.widest_of_its_kind();

    let worthwhile = rows.within_row.count / (rows.teams.width * LEAST_BUNDLES_PER_THREAD);
    let to_fill_the_card = ENOUGH_BLOCKS / blocks.max(1);
    let fitting = scratch.part_bytes() / partial_dtype.size() as u64 / count.max(1);
    let parts = worthwhile.min(to_fill_the_card).min(fitting);
    if parts <= 1 {
        return first_launch(Grid::of_blocks(blocks), results);
    }

    let [values_part, indices_part, _] = scratch.parts();
    let partials = Results {
        divisor: 1,
        out: Elements::new(values_part, partial_dtype),
        indices: if results.indices == 0 { 0 } else { indices_part },
        ..results
    };
    first_launch(Grid { x: blocks, y: parts }, partials)?;

    let layout = Layout::contiguous(&[count as usize, parts as usize]);
    let rows = rows_to_reduce(&layout, 1, Some((values_part, partial_dtype)), dtype);
    let arguments = results.arguments(partials.out, partials.indices, &rows);
    queue.launch(REDUCE, dtype, Grid::of_blocks(rows.blocks()), &arguments)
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
        arguments.within_row = queue.bundles(operands, out, *compute);
        let grid = Grid::thread_for_each(arguments.within_row.count);
        return queue.launch(NORMALIZE, *compute, grid, &arguments);
    };

    assert!(out.layout.is_contiguous());
    let layouts = Operand::layouts(operands, None);
    let kept = out.layout.rank();
    let shared = Rows::new(
        Walk::ordered(shape, layouts, 0..kept),
        Walk::ordered(shape, layouts, kept..shape.len()),
        queue.starts(operands, None),
        *compute,
    );
    arguments.teams = shared.teams;
    arguments.rows = shared.rows;
    arguments.within_row = shared.within_row;

    // The parts of a long row are combined as those of any other sum are.
    let sums = Results {
        reduction: Reduction::Sum,
        divisor: divisor as u64,
        out: arguments.out,
        indices: 0,
    };
    reduce_in_parts(queue, &shared, sums, *compute, |grid, first| {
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
    let layouts = views.map(|view| Some(&view.layout));
    let Rows { teams, rows, within_row } = Rows::new(
        Walk::ordered(shape, layouts, 0..last),
        Walk::ordered(shape, layouts, [last]),
        views.map(|view| queue.start(view)),
        out.dtype,
    );

    let tensors = views.map(|view| queue.elements(view));
    let arguments = SoftmaxArguments { is_log: log.into(), tensors, teams, rows, within_row };
    queue.launch(family, out.dtype, Grid::of_blocks(teams.blocks(rows.count)), &arguments)
}
