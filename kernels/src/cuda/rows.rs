//! The launches in which a team of threads works on each row.

use super::arguments::{
    Elements, ITEMS, Loops, NormalizeArguments, ReduceArguments, SoftmaxArguments, THREADS, Teams,
};
use super::launch::{Queue, Queued, for_dtype};
use crate::walk::Walk;
use crate::{DType, Dims, Formula, Layout, Normalization, Operand, Reduction, View};

/// About as many blocks as keep a large card busy.
const ENOUGH_BLOCKS: u64 = 1024;

fn loops_over(layout: &Layout) -> Loops<1> {
    Walk::new(&layout.shape, [Some(layout)]).into()
}

impl Queue<'_> {
    /// Combines all but the first `kept` dimensions, into contiguous results.
    pub(super) fn reduce(
        &self,
        reduction: Reduction,
        input: &View<'_>,
        kept: usize,
        out: &View<'_>,
        indices: Option<&View<'_>>,
    ) -> Queued {
        assert!([out].into_iter().chain(indices).all(|view| view.layout.is_contiguous()));
        let dims: Dims = (0..input.layout.rank()).collect();
        let (rows, row) = (
            loops_over(&input.layout.permuted(&dims[..kept])),
            input.layout.permuted(&dims[kept..]),
        );
        // Only indices depend on the order within a row.
        let within_row =
            loops_over(&if indices.is_some() { row } else { row.permuted(&row.memory_order()) });
        let teams = Teams::new(
            rows.count,
            within_row.count,
            rows.count == 1 || within_row.strides[0] <= rows.strides[0],
        );
        let whole = ReduceArguments {
            reduction: match reduction {
                Reduction::Sum | Reduction::Mean => 0,
                Reduction::Max => 1,
                Reduction::Min => 2,
            },
            divisor: if reduction == Reduction::Mean { within_row.count } else { 1 },
            input: self.elements(input),
            input_indices: 0,
            out: self.elements(out),
            indices: indices.map_or(0, |indices| self.cuda.address(indices)),
            teams,
            rows,
            within_row,
        };
        self.in_parts(whole, input.dtype, |grid, arguments| {
            self.launch(for_dtype!("reduce", input.dtype), grid, arguments)
        })
    }

    /// Lets `first` reduce the rows. If they are few and long, it only reduces parts of them into
    /// the scratch space, and a second launch combines those.
    fn in_parts(
        &self,
        whole: ReduceArguments,
        dtype: DType,
        first: impl FnOnce([u64; 2], &ReduceArguments) -> Queued,
    ) -> Queued {
        let (rows, scratch) = (whole.rows.count, self.cuda.gpu.scratch);
        let blocks = whole.teams.blocks(rows);
        let worthwhile = whole.within_row.count / (whole.teams.width * ITEMS * 4);
        let parts = worthwhile
            .min(ENOUGH_BLOCKS / blocks.max(1))
            .min(scratch.part_bytes() / 8 / rows.max(1));
        if parts < 2 {
            return first([blocks, 1], &whole);
        }
        let exact = if dtype.is_floating_point() { DType::F64 } else { DType::I64 };
        let input = Elements::new(scratch.part(0), exact);
        let input_indices = if whole.indices == 0 { 0 } else { scratch.part(1) };
        first(
            [blocks, parts],
            &ReduceArguments { divisor: 1, out: input, indices: input_indices, ..whole },
        )?;
        let (layout, teams) =
            (Layout::contiguous(&[rows as usize, parts as usize]), Teams::new(rows, parts, true));
        let [rows, within_row] = [0, 1].map(|dim| loops_over(&layout.permuted(&[dim])));
        let rest = ReduceArguments { input, input_indices, teams, rows, within_row, ..whole };
        self.launch(for_dtype!("reduce", dtype), [teams.blocks(rows.count), 1], &rest)
    }

    pub(super) fn normalize(&self, step: &Normalization<'_>) -> Queued {
        let Normalization { formula, operands, shape, compute, out } = step;
        let mut arguments = NormalizeArguments {
            formula: match formula {
                Formula::Affine => 0,
                Formula::InputGrad => 1,
                Formula::Squares(_) => 2,
                Formula::Weighted(_) => 3,
                Formula::Projected(_) => 4,
            },
            operands: self.operands(operands),
            out: self.elements(out),
            ..Default::default()
        };
        let Some(divisor) = formula.divisor() else {
            arguments.rows =
                Walk::following(&out.layout, Operand::layouts(operands, Some(out))).into();
            let grid = [arguments.rows.count.div_ceil(THREADS), 1];
            return self.launch(for_dtype!("normalize", compute), grid, &arguments);
        };
        assert!(out.layout.is_contiguous());
        let (layouts, kept) = (Operand::layouts(operands, None), out.layout.rank());
        let [rows, within_row]: [Loops<8>; 2] =
            [0..kept, kept..shape.len()].map(|dims| Walk::ordered(shape, layouts, dims).into());
        let adjacent = rows.count == 1 || within_row.strides[0][0] <= rows.strides[0][0];
        let teams = Teams::new(rows.count, within_row.count, adjacent);
        let mut whole = ReduceArguments {
            divisor: divisor as u64,
            out: arguments.out,
            teams,
            ..Default::default()
        };
        (whole.rows.count, whole.within_row.count) = (rows.count, within_row.count);
        self.in_parts(whole, *compute, |grid, &ReduceArguments { divisor, out, .. }| {
            let arguments =
                NormalizeArguments { divisor, out, teams, rows, within_row, ..arguments };
            self.launch(for_dtype!("normalize_sum", compute), grid, &arguments)
        })
    }

    pub(super) fn softmax(
        &self,
        name: &'static str,
        is_log: bool,
        views: [&View<'_>; 3],
    ) -> Queued {
        let (shape, last) = (&views[0].layout.shape, views[0].layout.rank() - 1);
        let rows: Loops<3> = Walk::new(&shape[..last], views.map(|view| Some(&view.layout))).into();
        let (length, steps) =
            (shape[last] as u64, views.map(|view| view.layout.strides[last] as u64));
        let teams = Teams::new(rows.count, length, steps[2] == 1);
        let tensors = views.map(|view| self.elements(view));
        self.launch(
            name,
            [teams.blocks(rows.count), 1],
            &SoftmaxArguments { is_log: is_log.into(), tensors, length, steps, teams, rows },
        )
    }
}
