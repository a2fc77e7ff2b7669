//! Copies parts of scattered matrices to and from the scratch space of a tile.

use std::ops::Range;

use super::Real;
use super::grid::{Chunk, Grid, Lanes};
use crate::cpu::simd::{LANES, Simd};
use crate::unfold::Step;

/// The line to prefetch while working on this one, about so many chunks later.
#[inline(always)]
fn ahead(lines: &[Step], at: usize, lanes: &[Lanes]) -> Step {
    const CHUNKS: usize = 160;
    lines[(at + CHUNKS / lanes.len().max(1)).min(lines.len() - 1)]
}

/// Copies some rows of a matrix. In `out`, rows and then chunks of a row are `pitches` apart.
#[inline(never)]
pub(super) fn copy_rows<T: Real, S: Simd<Real = T>>(
    simd: S,
    (grid, rows, lanes): (&Grid<'_, T>, Range<usize>, &[Lanes]),
    out: &mut [Chunk<T>],
    pitches: [usize; 2],
) {
    let lines = grid.lines(rows);
    simd.enter(
        #[inline(always)]
        move || {
            let grid = *grid;
            for (row, &line) in lines.iter().enumerate() {
                let later = ahead(&lines, row, lanes);
                for (column, lanes) in lanes.iter().enumerate() {
                    grid.prefetch(later, lanes);
                    out[row * pitches[0] + column * pitches[1]].0 =
                        simd.values(grid.read(simd, line, lanes));
                }
            }
        },
    );
}

/// Copies some rows of a matrix and transposes them. In `out`, each sixteen rows become a panel with
/// a chunk for each column. Panels are `pitch` apart.
#[inline(never)]
pub(super) fn turn_rows<T: Real, S: Simd<Real = T>>(
    simd: S,
    (grid, rows, lanes): (&Grid<'_, T>, Range<usize>, &[Lanes]),
    out: &mut [Chunk<T>],
    pitch: usize,
) {
    let lines = grid.lines(rows);
    simd.enter(
        #[inline(always)]
        move || {
            let grid = *grid;
            for (lines, panel) in lines.chunks(LANES).zip(out.chunks_mut(pitch)) {
                for (lanes, chunks) in lanes.iter().zip(panel.as_chunks_mut::<LANES>().0) {
                    let mut square = [simd.splat(T::ZERO); LANES];
                    for (row, &line) in square.iter_mut().zip(lines) {
                        *row = grid.read(simd, line, lanes);
                    }
                    simd.transpose(&mut square);
                    for at in 0..LANES {
                        chunks[at].0 = simd.values(square[at]);
                    }
                }
            }
        },
    );
}

/// Writes rows of `sums`, which lie one after the other, to these lines.
#[inline(never)]
pub(super) fn store_rows<T: Real, S: Simd<Real = T>>(
    simd: S,
    sums: &[Chunk<T>],
    (out, lines, lanes): (&Grid<'_, T>, &[Step], &[Lanes]),
    adds: bool,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let out = *out;
            for (row, (&line, sums)) in lines.iter().zip(sums.chunks(lanes.len())).enumerate() {
                let later = ahead(lines, row, lanes);
                for (lanes, sum) in lanes.iter().zip(sums) {
                    out.prefetch(later, lanes);
                    out.write(simd, (line, lanes), simd.vector(sum.0), adds);
                }
            }
        },
    );
}

/// The same for the columns of `sums`.
#[inline(never)]
pub(super) fn store_columns<T: Real, S: Simd<Real = T>>(
    simd: S,
    sums: &[Chunk<T>],
    (out, lines, lanes): (&Grid<'_, T>, &[Step], &[Lanes]),
    adds: bool,
) {
    let pitch = lines.len().div_ceil(LANES);
    simd.enter(
        #[inline(always)]
        move || {
            let out = *out;
            for (column, lines) in lines.chunks(LANES).enumerate() {
                for (lanes, sums) in lanes.iter().zip(sums.chunks(LANES * pitch)) {
                    let mut square = [simd.splat(T::ZERO); LANES];
                    for at in 0..LANES {
                        square[at] = simd.vector(sums[at * pitch + column].0);
                    }
                    simd.transpose(&mut square);
                    for (&line, &values) in lines.iter().zip(&square) {
                        out.write(simd, (line, lanes), values, adds);
                    }
                }
            }
        },
    );
}
