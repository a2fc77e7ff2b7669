//! The innermost loops of a product: one strip of the left factor times the panels of the right.

use crate::cpu::number::Number;
use crate::cpu::scratch::{BLOCK_ROWS, Chunk, DEPTH, PANEL_PITCH};
use crate::cpu::simd::Simd;
use crate::walk::pieces;

/// The sizes of a strip's product with the panels.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) panels: usize,
    /// Whether the sums hold nothing yet.
    pub(super) is_first: bool,
}

/// Adds the product of a strip and the panels to `sums`, which have a chunk for each row and panel.
///
/// The strip's entries are `DOWN` apart in a column and `ACROSS` apart in a row.
#[inline(never)]
pub(super) fn multiply_strip<S: Simd<Real: Number>, const DOWN: usize, const ACROSS: usize>(
    simd: S,
    strip: &[Chunk<S::Real>],
    panels: &[Chunk<S::Real>],
    sums: &mut [Chunk<S::Real>],
    pass: Pass,
) {
    let strip = Chunk::flatten(strip);
    simd.enter(
        #[inline(always)]
        move || {
            for row in (0..pass.rows).step_by(BLOCK_ROWS) {
                for span in pieces(pass.panels, S::SPAN) {
                    let rows = &strip[row * DOWN..];
                    let panels = &panels[span.start * PANEL_PITCH..];
                    let sums = &mut sums[row * pass.panels + span.start..];
                    // This constant keeps wider blocks from being compiled where they never run.
                    if const { S::SPAN == 1 } {
                        block::<S, DOWN, ACROSS, 1>(simd, rows, panels, sums, pass);
                    } else {
                        match span.len() {
                            4 => block::<S, DOWN, ACROSS, 4>(simd, rows, panels, sums, pass),
                            3 => block::<S, DOWN, ACROSS, 3>(simd, rows, panels, sums, pass),
                            2 => block::<S, DOWN, ACROSS, 2>(simd, rows, panels, sums, pass),
                            _ => block::<S, DOWN, ACROSS, 1>(simd, rows, panels, sums, pass),
                        }
                    }
                }
            }
        },
    );
}

/// Adds the product of [`BLOCK_ROWS`] rows and `SPAN` panels to `sums`, working in registers.
#[inline(always)]
fn block<S: Simd<Real: Number>, const DOWN: usize, const ACROSS: usize, const SPAN: usize>(
    simd: S,
    rows: &[S::Real],
    panels: &[Chunk<S::Real>],
    sums: &mut [Chunk<S::Real>],
    pass: Pass,
) {
    // With these lengths known, the loop has no checks.
    let rows = &rows[..=(BLOCK_ROWS - 1) * DOWN + (DEPTH - 1) * ACROSS];
    let panels = &panels[..SPAN * PANEL_PITCH];
    let zero = simd.splat(Number::ZERO);

    let mut totals = [[zero; SPAN]; BLOCK_ROWS];
    for inner in 0..pass.depth.min(DEPTH) {
        let mut right = [zero; SPAN];
        for at in 0..SPAN {
            right[at] = simd.vector(panels[at * PANEL_PITCH + inner].0);
        }
        for (row, totals) in totals.iter_mut().enumerate() {
            let left = simd.splat(rows[row * DOWN + inner * ACROSS]);
            for at in 0..SPAN {
                totals[at] = simd.mul_add(left, right[at], totals[at]);
            }
        }
    }

    for (row, totals) in totals.iter().enumerate() {
        let sums = &mut sums[row * pass.panels..][..SPAN];
        for at in 0..SPAN {
            let earlier = if pass.is_first { zero } else { simd.vector(sums[at].0) };
            sums[at].0 = simd.values(simd.add(earlier, totals[at]));
        }
    }
}
