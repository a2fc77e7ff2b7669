//! Copies parts of scattered matrices to and from the scratch space of a tile.
//!
//! Each loop works on its own copy of the grid,
//! whose fields the compiler can then keep in registers.

use super::grid::{Grid, Lanes};
use crate::cpu::elements::Direct;
use crate::cpu::scratch::Chunk;
use crate::cpu::simd::{LANES, Simd};
use crate::unfold::{Step, WriteMode};

/// How many chunks ahead memory is asked for, so that it has arrived when it is needed.
const PREFETCH_CHUNKS: usize = 160;

/// Some rows and columns of a matrix.
#[derive(Clone, Copy)]
pub(super) struct Part<'a, T> {
    pub(super) grid: &'a Grid<'a, T>,
    /// Where each row starts.
    pub(super) lines: &'a [Step],
    /// Where each chunk of columns lies within a row.
    pub(super) lanes: &'a [Lanes],
}

impl<T> Part<'_, T> {
    /// The line to prefetch while working on this row.
    #[inline(always)]
    fn line_ahead(&self, row: usize) -> Step {
        let rows_ahead = PREFETCH_CHUNKS / self.lanes.len().max(1);
        self.lines[(row + rows_ahead).min(self.lines.len() - 1)]
    }
}

/// Distances in the scratch space, counted in chunks.
#[derive(Clone, Copy)]
pub(super) struct Pitches {
    /// From one row to the next.
    pub(super) row: usize,
    /// From one chunk of a row to the next.
    pub(super) chunk: usize,
}

#[inline(never)]
pub(super) fn copy_rows<T: Direct, S: Simd<Real = T>>(
    simd: S,
    part: Part<'_, T>,
    out: &mut [Chunk<T>],
    pitches: Pitches,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let grid = *part.grid;
            for (row, &line) in part.lines.iter().enumerate() {
                let later = part.line_ahead(row);
                for (chunk, lanes) in part.lanes.iter().enumerate() {
                    grid.prefetch(later, lanes);
                    let values = simd.values(grid.read(simd, line, lanes));
                    out[row * pitches.row + chunk * pitches.chunk].0 = values;
                }
            }
        },
    );
}

/// Turns each sixteen rows into a panel with a chunk for each column. Panels are `pitch` apart.
#[inline(never)]
pub(super) fn transpose_rows<T: Direct, S: Simd<Real = T>>(
    simd: S,
    part: Part<'_, T>,
    out: &mut [Chunk<T>],
    pitch: usize,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let grid = *part.grid;
            // Sixteen lines at once are too many for the processor to foresee.
            let to_next_panel = Step::plain(grid.rows.innermost_stride().wrapping_mul(LANES));
            for (lines, panel) in part.lines.chunks(LANES).zip(out.chunks_mut(pitch)) {
                let (squares, _) = panel.as_chunks_mut::<LANES>();
                for (lanes, chunks) in part.lanes.iter().zip(squares) {
                    let mut square = [simd.splat(T::ZERO); LANES];
                    for (row, &line) in square.iter_mut().zip(lines) {
                        grid.prefetch(line.plus(to_next_panel), lanes);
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

/// Writes the rows of `sums`, which lie one after the other, to the rows of `part`.
#[inline(never)]
pub(super) fn store_rows<T: Direct, S: Simd<Real = T>>(
    simd: S,
    sums: &[Chunk<T>],
    part: Part<'_, T>,
    mode: WriteMode,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let out = *part.grid;
            let rows = part.lines.iter().zip(sums.chunks(part.lanes.len()));
            for (row, (&line, sums)) in rows.enumerate() {
                let later = part.line_ahead(row);
                for (lanes, sum) in part.lanes.iter().zip(sums) {
                    out.prefetch(later, lanes);
                    out.write(simd, line, lanes, simd.vector(sum.0), mode);
                }
            }
        },
    );
}

/// Writes the columns of `sums` to the rows of `part`.
#[inline(never)]
pub(super) fn store_columns<T: Direct, S: Simd<Real = T>>(
    simd: S,
    sums: &[Chunk<T>],
    part: Part<'_, T>,
    mode: WriteMode,
) {
    let chunks_per_row = part.lines.len().div_ceil(LANES);
    simd.enter(
        #[inline(always)]
        move || {
            let out = *part.grid;
            for (chunk, lines) in part.lines.chunks(LANES).enumerate() {
                for (lanes, sums) in part.lanes.iter().zip(sums.chunks(LANES * chunks_per_row)) {
                    let mut square = [simd.splat(T::ZERO); LANES];
                    for at in 0..LANES {
                        square[at] = simd.vector(sums[at * chunks_per_row + chunk].0);
                    }
                    simd.transpose(&mut square);
                    for (&line, &values) in lines.iter().zip(&square) {
                        out.write(simd, line, lanes, values, mode);
                    }
                }
            }
        },
    );
}
