//! One tile of a product, on one thread.
//!
//! A block of the right factor is copied into panels that stay in the second-level cache. Strips of
//! the left one pass over it, and six rows meet one panel in registers.

use std::ops::Range;

use super::Real;
use super::grid::{Chunk, Grid, LANES, Lanes, runs_down};
use crate::cpu::vector::widely;
use crate::unfold::pieces;

pub(super) const BLOCK_ROWS: usize = 6;
const STRIP: usize = 8 * BLOCK_ROWS;
/// How much of the inner dimension is summed at a time.
const DEPTH: usize = 256;
/// The most rows and columns of a tile.
pub(super) const TILE: [usize; 2] = [11 * STRIP, 256];

/// All the scratch space that a thread needs: under 1 MiB in single precision.
pub(in crate::cpu) struct Scratch<T> {
    strip: Vec<T>,
    panels: Vec<Chunk<T>>,
    sums: Vec<Chunk<T>>,
}

impl<T: Real> Scratch<T> {
    pub(super) fn new() -> Self {
        let chunks = |lines: usize| vec![Chunk([T::ZERO; LANES]); lines * TILE[1] / LANES];
        Self {
            strip: vec![T::ZERO; STRIP * (DEPTH + 1)],
            panels: chunks(DEPTH),
            sums: chunks(TILE[0]),
        }
    }
}

/// Adds the product of six rows and some lanes of a panel to `sums`, whose rows are `pitch` apart.
#[inline(always)]
fn block<T: Real, const DOWN: usize, const ACROSS: usize, const WIDTH: usize>(
    fused: bool,
    (rows, panel, lane): (&[T], &[Chunk<T>], usize),
    (sums, pitch, is_first): (&mut [Chunk<T>], usize, bool),
) {
    let rows = &rows[..=(BLOCK_ROWS - 1) * DOWN + (DEPTH - 1) * ACROSS];
    let mut totals = [[T::ZERO; WIDTH]; BLOCK_ROWS];
    for (inner, chunk) in (0..DEPTH).zip(panel) {
        let right = &chunk.0[lane..][..WIDTH];
        for (row, totals) in totals.iter_mut().enumerate() {
            let left = rows[row * DOWN + inner * ACROSS];
            for at in 0..WIDTH {
                totals[at] = if fused {
                    left.fused(right[at], totals[at])
                } else {
                    left.mul(right[at]).add(totals[at])
                };
            }
        }
    }
    for (row, totals) in totals.iter().enumerate() {
        let sums = &mut sums[row * pitch].0[lane..][..WIDTH];
        for at in 0..WIDTH {
            sums[at] = totals[at].add(sums[at].masked(if is_first { 0 } else { u32::MAX }));
        }
    }
}

/// The entries of a strip are `DOWN` apart in a column and `ACROSS` in a row.
#[inline(never)]
fn multiply_strip<T: Real, const DOWN: usize, const ACROSS: usize>(
    Scratch { strip, panels, sums }: &mut Scratch<T>,
    rows: Range<usize>,
    [depth, pitch]: [usize; 2],
    is_first: bool,
) {
    widely(
        #[inline(always)]
        |fused| {
            for row in (0..rows.len()).step_by(BLOCK_ROWS) {
                for (column, panel) in panels.chunks(depth).take(pitch).enumerate() {
                    let (left, sums) =
                        (&strip[row * DOWN..], &mut sums[(rows.start + row) * pitch + column..]);
                    // The totals have to fit the registers.
                    if fused && size_of::<T>() == 4 {
                        block::<T, DOWN, ACROSS, LANES>(
                            fused,
                            (left, panel, 0),
                            (sums, pitch, is_first),
                        );
                    } else {
                        for lane in [0, LANES / 2] {
                            block::<T, DOWN, ACROSS, { LANES / 2 }>(
                                fused,
                                (left, panel, lane),
                                (sums, pitch, is_first),
                            );
                        }
                    }
                }
            }
        },
    );
}

/// Copies rows of a matrix to where each starts `pitch` after the last.
#[inline(never)]
fn copy_rows<T: Real>(
    grid: &Grid<'_, T>,
    rows: Range<usize>,
    lanes: &[Lanes],
    out: &mut [T],
    pitch: usize,
) {
    let lines = grid.lines(rows);
    widely(
        #[inline(always)]
        |_| {
            for (&line, out) in lines.iter().zip(out.chunks_exact_mut(pitch)) {
                for (lanes, out) in lanes.iter().zip(out.as_chunks_mut().0) {
                    *out = grid.read(line, lanes);
                }
            }
        },
    );
}

#[inline(never)]
fn fill_panels<T: Real>(
    grid: &Grid<'_, T>,
    inner: Range<usize>,
    lanes: &[Lanes],
    panels: &mut [Chunk<T>],
) {
    let lines = grid.lines(inner);
    widely(
        #[inline(always)]
        |_| {
            for (at, &line) in lines.iter().enumerate() {
                for (lanes, chunk) in lanes.iter().zip(panels[at..].iter_mut().step_by(lines.len()))
                {
                    chunk.0 = grid.read(line, lanes);
                }
            }
        },
    );
}

/// The same for a factor that is best read down its columns.
#[inline(never)]
fn turn_into_panels<T: Real>(
    grid: &Grid<'_, T>,
    inner: Range<usize>,
    columns: Range<usize>,
    panels: &mut [Chunk<T>],
) {
    let (grid, depth) = (grid.transposed(), inner.len());
    let (lines, lanes) = (grid.lines(columns), Lanes::along(&grid.columns, inner));
    widely(
        #[inline(always)]
        |_| {
            for (lines, panel) in lines.chunks(LANES).zip(panels.chunks_mut(depth)) {
                for (lanes, chunks) in lanes.iter().zip(panel.chunks_mut(LANES)) {
                    let mut square = [[T::ZERO; LANES]; LANES];
                    square.iter_mut().zip(lines).for_each(
                        #[inline(always)]
                        |(row, &line)| *row = grid.read(line, lanes),
                    );
                    for (at, chunk) in (0..LANES).zip(chunks) {
                        (0..LANES).for_each(|lane| chunk.0[lane] = square[lane][at]);
                    }
                }
            }
        },
    );
}

#[inline(never)]
fn store<T: Real>(
    out: &Grid<'_, T>,
    [rows, columns]: [Range<usize>; 2],
    sums: &[Chunk<T>],
    adds: bool,
) {
    let pitch = columns.len().div_ceil(LANES);
    if !runs_down(&out.rows, &out.columns) {
        let (lines, lanes) = (out.lines(rows), Lanes::along(&out.columns, columns));
        return widely(
            #[inline(always)]
            |_| {
                for (&line, sums) in lines.iter().zip(sums.chunks(pitch)) {
                    for (lanes, sums) in lanes.iter().zip(sums) {
                        out.write(line, lanes, &sums.0, adds);
                    }
                }
            },
        );
    }
    let out = out.transposed();
    let (lines, lanes) = (out.lines(columns), Lanes::along(&out.columns, rows));
    widely(
        #[inline(always)]
        |_| {
            for (column, &line) in lines.iter().enumerate() {
                for (lanes, sums) in lanes.iter().zip(sums[column / LANES..].chunks(LANES * pitch))
                {
                    let mut values = [T::ZERO; LANES];
                    values
                        .iter_mut()
                        .zip(sums.iter().step_by(pitch))
                        .for_each(|(value, sum)| *value = sum.0[column % LANES]);
                    out.write(line, lanes, &values, adds);
                }
            }
        },
    );
}

/// Computes these rows and columns of `out`, which are at most a [`TILE`]. It leaves off once
/// `goes_on` is false.
pub(super) fn multiply<T: Real>(
    [left, right, out]: &[Grid<'_, T>; 3],
    [rows, columns]: [Range<usize>; 2],
    adds: bool,
    goes_on: &dyn Fn() -> bool,
    scratch: &mut Scratch<T>,
) {
    let (pitch, length) = (columns.len().div_ceil(LANES), left.columns.len());
    let across = (!runs_down(&right.rows, &right.columns))
        .then(|| Lanes::along(&right.columns, columns.clone()));
    if length == 0 {
        scratch.sums[..rows.len() * pitch].fill(Chunk([T::ZERO; LANES]));
    }
    // Even pieces leave no sliver at the end.
    let depth = length.div_ceil(length.div_ceil(DEPTH).max(1)).next_multiple_of(LANES).max(1);
    for inner in pieces(length, depth).take_while(|_| goes_on()) {
        match &across {
            Some(lanes) => fill_panels(right, inner.clone(), lanes, &mut scratch.panels),
            None => turn_into_panels(right, inner.clone(), columns.clone(), &mut scratch.panels),
        }
        let along = (!runs_down(&left.rows, &left.columns))
            .then(|| Lanes::along(&left.columns, inner.clone()));
        for strip in pieces(rows.len(), STRIP) {
            let (own, sizes, is_first) = (
                rows.start + strip.start..rows.start + strip.end,
                [inner.len(), pitch],
                inner.start == 0,
            );
            if let Some(lanes) = &along {
                copy_rows(left, own, lanes, &mut scratch.strip, DEPTH);
                multiply_strip::<T, DEPTH, 1>(scratch, strip, sizes, is_first);
            } else {
                let lanes = Lanes::along(&left.rows, own);
                copy_rows(&left.transposed(), inner.clone(), &lanes, &mut scratch.strip, STRIP);
                multiply_strip::<T, 1, STRIP>(scratch, strip, sizes, is_first);
            }
        }
    }
    store(out, [rows, columns], &scratch.sums, adds);
}
