//! The innermost loops of a product: one strip of the left factor times the panels of the right.

use crate::cpu::number::Number;
use crate::cpu::scratch::{BLOCK_ROWS, Chunk};
use crate::cpu::simd::Simd;
use crate::walk::pieces;

/// How the factors lie in the scratch space. With constants, the innermost loop needs no checks.
pub(super) trait Spacing {
    /// The entries from one row of the strip to the next, and from one column to the next.
    const STRIP: [usize; 2];
    /// The chunks from one row of a panel to the next, and from one panel to the next.
    const PANELS: [usize; 2];
    /// The greatest depth of a pass.
    const DEPTH: usize;
}

/// The sizes of a strip's product with the panels.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) panels: usize,
    /// The chunks from one row of sums to the next.
    pub(super) pitch: usize,
    /// Whether the sums hold nothing yet.
    pub(super) is_first: bool,
}

/// Adds the product of a strip and the panels to `sums`, which have a chunk for each row and panel.
///
/// The strip and the sums need room for whole blocks of rows.
#[inline(never)]
pub(super) fn multiply_strip<S: Simd, P: Spacing>(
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
            for row in (0..pass.rows).step_by(S::ROWS) {
                for span in pieces(pass.panels, S::SPAN) {
                    let rows = &strip[row * P::STRIP[0]..];
                    let panels = &panels[span.start * P::PANELS[1]..];
                    let sums = &mut sums[row * pass.pitch + span.start..];
                    // This constant keeps wider blocks from being compiled where they never run.
                    if const { S::SPAN == 1 } {
                        block::<S, P, 1>(simd, rows, panels, sums, pass);
                    } else {
                        match span.len() {
                            4 => block::<S, P, 4>(simd, rows, panels, sums, pass),
                            3 => block::<S, P, 3>(simd, rows, panels, sums, pass),
                            2 => block::<S, P, 2>(simd, rows, panels, sums, pass),
                            _ => block::<S, P, 1>(simd, rows, panels, sums, pass),
                        }
                    }
                }
            }
        },
    );
}

/// Adds the product of [`Simd::ROWS`] rows and `SPAN` panels to `sums`, working in registers.
#[inline(always)]
fn block<S: Simd, P: Spacing, const SPAN: usize>(
    simd: S,
    rows: &[S::Real],
    panels: &[Chunk<S::Real>],
    sums: &mut [Chunk<S::Real>],
    pass: Pass,
) {
    let [down, across] = P::STRIP;
    let [panel_down, panel_across] = P::PANELS;
    // With these lengths known, the loop has no checks.
    let rows = &rows[..=(S::ROWS - 1) * down + (P::DEPTH - 1) * across];
    let panels = &panels[..=(SPAN - 1) * panel_across + (P::DEPTH - 1) * panel_down];
    let zero = simd.splat(Number::ZERO);

    let mut totals = [[zero; SPAN]; BLOCK_ROWS];
    for inner in 0..pass.depth.min(P::DEPTH) {
        let mut right = [zero; SPAN];
        for at in 0..SPAN {
            right[at] = simd.vector(panels[at * panel_across + inner * panel_down].0);
        }
        for (row, totals) in totals[..S::ROWS].iter_mut().enumerate() {
            let left = simd.splat(rows[row * down + inner * across]);
            for at in 0..SPAN {
                totals[at] = simd.mul_add(left, right[at], totals[at]);
            }
        }
    }

    for (row, totals) in totals[..S::ROWS].iter().enumerate() {
        let sums = &mut sums[row * pass.pitch..][..SPAN];
        for at in 0..SPAN {
            let earlier = if pass.is_first { zero } else { simd.vector(sums[at].0) };
            sums[at].0 = simd.values(simd.add(earlier, totals[at]));
        }
    }
}
