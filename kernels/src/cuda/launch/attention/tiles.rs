//! The launches of `attend_tiles.cuh`, which works on the tensor cores.

use super::problem::{COLUMNS, Problem, ROWS};
use crate::cuda::arguments::{
    CHUNK_BYTES, HeadRows, Images, NARROW_HEAD, OWN_ROWS, SUMMARY_BYTES, SUMMARY_LANES,
    SummaryArguments, TiledArguments, WIDE_HEAD,
};
use crate::cuda::families::{self, Family, SUMMARIZE_QUERIES};
use crate::cuda::gpu::Gpu;
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::DType;
use crate::kernel::AttentionPass;

/// Ampere, whose instructions the tiles use.
const OLDEST_ARCHITECTURE: u32 = 80;
/// The kernels count heads and rows in 32 bits.
const MOST_COUNTED: u64 = i32::MAX as u64;

/// The two kernels for one type, and for heads up to one width.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub(super) dtype: DType,
    pub(super) width: u64,
    result: Family<TiledArguments>,
    gradient: Family<TiledArguments>,
}

/// The narrower ones come first.
const ALL: [Tiles; 6] = [
    Tiles::new(DType::F16, NARROW_HEAD, families::NARROW_F16_RESULT, families::NARROW_F16_GRAD),
    Tiles::new(DType::BF16, NARROW_HEAD, families::NARROW_BF16_RESULT, families::NARROW_BF16_GRAD),
    Tiles::new(DType::F32, NARROW_HEAD, families::NARROW_F32_RESULT, families::NARROW_F32_GRAD),
    Tiles::new(DType::F16, WIDE_HEAD, families::WIDE_F16_RESULT, families::WIDE_F16_GRAD),
    Tiles::new(DType::BF16, WIDE_HEAD, families::WIDE_BF16_RESULT, families::WIDE_BF16_GRAD),
    Tiles::new(DType::F32, WIDE_HEAD, families::WIDE_F32_RESULT, families::WIDE_F32_GRAD),
];

impl Tiles {
    const fn new(
        dtype: DType,
        width: u64,
        result: Family<TiledArguments>,
        gradient: Family<TiledArguments>,
    ) -> Self {
        Self { dtype, width, result, gradient }
    }

    /// The tiles for a problem, if there are any. The answer is the same for all of its passes.
    pub(super) fn suiting(gpu: &Gpu, problem: &Problem) -> Option<Self> {
        let Problem { query, key, value, .. } = problem;
        let widths = [key.sizes[COLUMNS], value.sizes[COLUMNS]];
        let counts = [problem.all_heads(), query.sizes[ROWS], key.sizes[ROWS]];
        let are_possible = gpu.info.architecture >= OLDEST_ARCHITECTURE
            && counts.iter().chain(&widths).all(|count| (1..=MOST_COUNTED).contains(count))
            && heads_with_summaries(gpu, problem) > 0;
        let suits = |tiles: &Self| {
            tiles.dtype == problem.dtype && widths.iter().all(|&width| width <= tiles.width)
        };
        ALL.into_iter().find(suits).filter(|_| are_possible)
    }

    pub(super) fn launch(
        self,
        queue: &Queue<'_>,
        pass: AttentionPass,
        problem: &Problem,
    ) -> Queued {
        let mut arguments = arguments(pass, problem);
        let blocks_per_head = problem.out.sizes[ROWS].div_ceil(OWN_ROWS);
        let grid = |heads| Grid::of_blocks(heads * blocks_per_head);
        match pass {
            // The pass for the result writes these too.
            AttentionPass::LogSums => Ok(()),
            AttentionPass::Result => {
                queue.launch(self.result, self.dtype, grid(problem.all_heads()), &arguments)
            }
            AttentionPass::QueryGrad | AttentionPass::KeyGrad | AttentionPass::ValueGrad => {
                [arguments.summaries, ..] = queue.gpu.scratch.parts();
                let at_once = heads_with_summaries(queue.gpu, problem);
                for first_head in (0..problem.all_heads()).step_by(at_once as usize) {
                    let heads = at_once.min(problem.all_heads() - first_head);
                    arguments.first_head = first_head;
                    summarize(queue, pass, problem, &arguments, heads)?;
                    queue.launch(self.gradient, self.dtype, grid(heads), &arguments)?;
                }
                Ok(())
            }
        }
    }
}

/// A head's summaries are padded to whole chunks.
fn summaries_per_head(problem: &Problem) -> u64 {
    problem.query.sizes[ROWS].next_multiple_of(CHUNK_BYTES / SUMMARY_BYTES)
}

/// How many heads' summaries the scratch space holds.
fn heads_with_summaries(gpu: &Gpu, problem: &Problem) -> u64 {
    gpu.scratch.part_bytes() / (summaries_per_head(problem) * SUMMARY_BYTES)
}

/// Writes the summaries that a launch with these arguments reads.
fn summarize(
    queue: &Queue<'_>,
    pass: AttentionPass,
    problem: &Problem,
    reader: &TiledArguments,
    heads: u64,
) -> Queued {
    let arguments = SummaryArguments {
        has_means: (pass != AttentionPass::ValueGrad).into(),
        log_sums: problem.log_sums,
        result: problem.result,
        grad: problem.grad,
        first_head: reader.first_head,
        per_head: reader.summaries_per_head,
        count: heads * reader.summaries_per_head,
        out: reader.summaries,
    };
    let grid = Grid::thread_for_each(arguments.count * SUMMARY_LANES);
    queue.launch(SUMMARIZE_QUERIES, DType::F32, grid, &arguments)
}

fn arguments(pass: AttentionPass, problem: &Problem) -> TiledArguments {
    let Problem { dtype, kept_share, .. } = *problem;
    assert!(problem.out.sizes[COLUMNS] == 1 || problem.out.strides[COLUMNS] == 1);
    let mut arguments = TiledArguments {
        pass: pass.into(),
        causal: problem.causal.into(),
        scale: problem.scale,
        has_dropout: (kept_share < 1.0).into(),
        kept_below: kept_below(kept_share),
        kept_factor: kept_share.recip(),
        state: problem.state,
        draw_steps: [problem.key.sizes[ROWS], 1],
        group_size: problem.group_size(),
        own: [problem.query, problem.grad].map(|images| head_rows(images, dtype)),
        other: [problem.key, problem.value].map(|images| head_rows(images, dtype)),
        bias: problem.bias,
        log_sums: problem.log_sums,
        out: head_rows(problem.out, dtype),
        first_head: 0,
        summaries: 0,
        summaries_per_head: summaries_per_head(problem),
    };
    if matches!(pass, AttentionPass::KeyGrad | AttentionPass::ValueGrad) {
        std::mem::swap(&mut arguments.own, &mut arguments.other);
        arguments.draw_steps.reverse();
        arguments.bias.sizes.swap(ROWS, COLUMNS);
        arguments.bias.strides.swap(ROWS, COLUMNS);
    }
    arguments
}

/// The least bits whose leading digits, as a fraction, are not below the share. Comparing with these
/// decides as `succeeds` does, but needs no `f64`, in which most cards are slow.
fn kept_below(kept_share: f64) -> u64 {
    let fractions = (1u64 << f64::MANTISSA_DIGITS) as f64;
    ((kept_share * fractions).ceil() as u64) << (u64::BITS - f64::MANTISSA_DIGITS)
}

fn head_rows(images: Images, dtype: DType) -> HeadRows {
    let chunk = CHUNK_BYTES / dtype.size() as u64;
    let steps_by_chunks =
        |dim: usize| images.sizes[dim] == 1 || images.strides[dim].is_multiple_of(chunk);
    let in_chunks = images.elements.data.is_multiple_of(CHUNK_BYTES)
        && (0..COLUMNS).all(steps_by_chunks)
        && images.strides[COLUMNS] == 1
        && images.sizes[COLUMNS].is_multiple_of(chunk);
    HeadRows { images, in_chunks: in_chunks.into() }
}
