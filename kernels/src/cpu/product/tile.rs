//! One tile of a product, on one thread.
//!
//! A block of the right factor is copied into panels that stay in the second-level cache. Strips of
//! the left one pass over it, and six rows meet up to four panels in registers.

use std::ops::Range;

use super::grid::{Chunk, Grid, Lanes, runs_down};
use super::{Real, moves};
use crate::cpu::number::Number;
use crate::cpu::simd::{LANES, Simd};
use crate::unfold::pieces;

pub(super) const BLOCK_ROWS: usize = 6;
const STRIP: usize = 8 * BLOCK_ROWS;
/// How much of the inner dimension is summed at a time.
const DEPTH: usize = 256;
/// From one panel to the next. The odd chunk keeps them out of each other's sets in the cache.
const PANEL: usize = DEPTH + 1;
/// The most rows and columns of a tile.
pub(super) const TILE: [usize; 2] = [11 * STRIP, 256];

/// All the scratch space that a thread needs: under 1 MiB in single precision.
pub(in crate::cpu) struct Scratch<T> {
    strip: Vec<Chunk<T>>,
    panels: Vec<Chunk<T>>,
    sums: Vec<Chunk<T>>,
}

impl<T: Real> Scratch<T> {
    pub(super) fn new() -> Self {
        let chunks = |entries: usize| vec![Chunk([T::ZERO; LANES]); entries / LANES];
        Self {
            strip: chunks(STRIP * (DEPTH + 1)),
            panels: chunks(PANEL * TILE[1]),
            sums: chunks(TILE[0] * TILE[1]),
        }
    }
}

/// The sizes of a strip's product with the panels.
#[derive(Clone, Copy)]
struct Pass {
    rows: usize,
    depth: usize,
    panels: usize,
    /// Whether the sums hold nothing yet.
    is_first: bool,
}

/// Adds the product of six rows and `SPAN` panels to `sums`. The entries of the rows are `DOWN`
/// apart in a column and `ACROSS` in a row.
#[inline(always)]
fn block<S: Simd<Real: Real>, const DOWN: usize, const ACROSS: usize, const SPAN: usize>(
    simd: S,
    (rows, panels): (&[S::Real], &[Chunk<S::Real>]),
    sums: &mut [Chunk<S::Real>],
    pass: Pass,
) {
    // With these lengths known, the loop has no checks.
    let rows = &rows[..=(BLOCK_ROWS - 1) * DOWN + (DEPTH - 1) * ACROSS];
    let (panels, zero) = (&panels[..SPAN * PANEL], simd.splat(Number::ZERO));
    let mut totals = [[zero; SPAN]; BLOCK_ROWS];
    for inner in 0..pass.depth.min(DEPTH) {
        let mut right = [zero; SPAN];
        for at in 0..SPAN {
            right[at] = simd.vector(panels[at * PANEL + inner].0);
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

#[inline(never)]
fn multiply_strip<S: Simd<Real: Real>, const DOWN: usize, const ACROSS: usize>(
    simd: S,
    [strip, panels]: [&[Chunk<S::Real>]; 2],
    sums: &mut [Chunk<S::Real>],
    pass: Pass,
) {
    let strip = Chunk::flatten(strip);
    simd.enter(
        #[inline(always)]
        move || {
            for row in (0..pass.rows).step_by(BLOCK_ROWS) {
                for span in pieces(pass.panels, S::SPAN) {
                    let factors = (&strip[row * DOWN..], &panels[span.start * PANEL..]);
                    let sums = &mut sums[row * pass.panels + span.start..];
                    match span.len().min(S::SPAN) {
                        4 => block::<S, DOWN, ACROSS, 4>(simd, factors, sums, pass),
                        3 => block::<S, DOWN, ACROSS, 3>(simd, factors, sums, pass),
                        2 => block::<S, DOWN, ACROSS, 2>(simd, factors, sums, pass),
                        _ => block::<S, DOWN, ACROSS, 1>(simd, factors, sums, pass),
                    }
                }
            }
        },
    );
}

/// Some rows and columns of a product, which are at most a [`TILE`].
pub(in crate::cpu) struct Tile<'a, T> {
    /// The two factors and the result.
    pub(super) grids: &'a [Grid<'a, T>; 3],
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// Whether the product is added to what the result holds.
    pub(super) adds: bool,
    /// The work leaves off once this is false.
    pub(super) goes_on: &'a dyn Fn() -> bool,
}

/// Where some columns of a matrix lie, if it is best read along its rows.
fn across<T>(grid: &Grid<'_, T>, columns: &Range<usize>) -> Option<Vec<Lanes>> {
    (!runs_down(&grid.rows, &grid.columns)).then(|| Lanes::along(&grid.columns, columns.clone()))
}

impl<T: Real> Tile<'_, T> {
    pub(super) fn multiply<S: Simd<Real = T>>(&self, simd: S, scratch: &mut Scratch<T>) {
        let ([left, right, out], Scratch { strip, panels, sums }) = (self.grids, scratch);
        let (pitch, length) = (self.columns.len().div_ceil(LANES), left.columns.len());
        let [right_lanes, out_lanes] = [right, out].map(|grid| across(grid, &self.columns));
        let turned_out = out.transposed();
        let out_columns = out_lanes.is_none().then(|| turned_out.lines(self.columns.clone()));
        // Even pieces leave no sliver at the end. Even an empty sum has one.
        let passes = length.div_ceil(DEPTH).max(1);
        let depth = length.div_ceil(passes).next_multiple_of(LANES);
        for number in (0..passes).take_while(|_| (self.goes_on)()) {
            let inner = length.min(number * depth)..length.min((number + 1) * depth);
            if let Some(lanes) = &right_lanes {
                moves::copy_rows(simd, (right, inner.clone(), lanes), panels, [1, PANEL]);
            } else {
                let lanes = Lanes::along(&right.rows, inner.clone());
                let part = (&right.transposed(), self.columns.clone(), &lanes[..]);
                moves::turn_rows(simd, part, panels, PANEL);
            }
            let left_lanes = across(left, &inner);
            for rows in pieces(self.rows.len(), STRIP) {
                // After a single pass the sums are done with, so the next strip's take their place.
                let sums = &mut sums[if passes > 1 { rows.start * pitch } else { 0 }..];
                let rows = self.rows.start + rows.start..self.rows.start + rows.end;
                let is_first = number == 0;
                let pass = Pass { rows: rows.len(), depth: inner.len(), panels: pitch, is_first };
                if let Some(lanes) = &left_lanes {
                    moves::copy_rows(simd, (left, rows.clone(), lanes), strip, [DEPTH / LANES, 1]);
                    multiply_strip::<S, DEPTH, 1>(simd, [strip, panels], sums, pass);
                } else {
                    let lanes = Lanes::along(&left.rows, rows.clone());
                    let part = (&left.transposed(), inner.clone(), &lanes[..]);
                    moves::copy_rows(simd, part, strip, [STRIP / LANES, 1]);
                    multiply_strip::<S, 1, STRIP>(simd, [strip, panels], sums, pass);
                }
                if number + 1 < passes {
                    continue;
                }
                if let Some(lanes) = &out_lanes {
                    moves::store_rows(simd, sums, (out, &out.lines(rows), lanes), self.adds);
                } else if let Some(lines) = &out_columns {
                    let lanes = Lanes::along(&out.rows, rows);
                    moves::store_columns(simd, sums, (&turned_out, lines, &lanes), self.adds);
                }
            }
        }
    }
}
