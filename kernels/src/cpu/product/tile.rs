//! One tile of a product, on one thread. `scratch.rs` explains its strips and panels.

use std::ops::Range;

use super::grid::{Grid, Lanes, runs_down};
use super::moves::{self, Part, Pitches};
use super::stream;
use super::strip::{Pass, Spacing, multiply_strip};
use crate::cpu::elements::Direct;
use crate::cpu::scratch::{
    Chunk, DEPTH, DOUBLE, PANEL_PITCH, SINGLE, STRIP_ROWS, Scratch, TILE_PARTS,
};
use crate::cpu::simd::{LANES, Simd, with_best};
use crate::unfold::{Product, Step, WriteMode};
use crate::walk::pieces;

/// A type that products are summed in.
pub(in crate::cpu) trait Real: Direct {
    /// Computes a tile in this thread's scratch space, with the best instructions for the type.
    fn multiply(tile: &Tile<'_, Self>);
}

impl Real for f32 {
    fn multiply(tile: &Tile<'_, Self>) {
        SINGLE.with_borrow_mut(|scratch| match stream::Thin::of(tile.grids, tile.rows.len()) {
            Some(thin) => thin.multiply(tile.columns.clone(), tile.mode, tile.goes_on, scratch),
            None => with_best!(f32, |simd| tile.multiply(simd, scratch)),
        });
    }
}

impl Real for f64 {
    fn multiply(tile: &Tile<'_, Self>) {
        DOUBLE.with_borrow_mut(|scratch| with_best!(f64, |simd| tile.multiply(simd, scratch)));
    }
}

/// A strip whose rows lie one after the other.
struct ByRows;

impl Spacing for ByRows {
    const STRIP: [usize; 2] = [DEPTH, 1];
    const PANELS: [usize; 2] = [1, PANEL_PITCH];
    const DEPTH: usize = DEPTH;
}

/// A strip whose columns lie one after the other.
struct ByColumns;

impl Spacing for ByColumns {
    const STRIP: [usize; 2] = [1, STRIP_ROWS];
    const PANELS: [usize; 2] = ByRows::PANELS;
    const DEPTH: usize = DEPTH;
}

/// Some rows and columns of a product, few enough for the scratch space.
pub(in crate::cpu) struct Tile<'a, T> {
    pub(super) grids: &'a Product<Grid<'a, T>>,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    pub(super) mode: WriteMode,
    /// The work leaves off once this is false.
    pub(super) goes_on: &'a dyn Fn() -> bool,
}

/// Where the tile's columns lie in the result.
enum OutColumns {
    /// The result is best written along its rows, in which the columns are lanes.
    Lanes(Vec<Lanes>),
    /// The result is best written down its columns, which start here.
    Lines(Vec<Step>),
}

/// Where some columns of a matrix lie, if the matrix is best read along its rows.
fn lanes_along_rows<T>(grid: &Grid<'_, T>, columns: &Range<usize>) -> Option<Vec<Lanes>> {
    if runs_down(&grid.rows, &grid.columns) {
        return None;
    }
    Some(Lanes::along(&grid.columns, columns.clone()))
}

impl<T: Direct> Tile<'_, T> {
    fn multiply<S: Simd<Real = T>>(&self, simd: S, scratch: &mut Scratch<T>) {
        let Product { left, right, out } = self.grids;
        let [strip, panels, sums] = scratch.parts(TILE_PARTS);
        let panel_count = self.columns.len().div_ceil(LANES);
        let right_lanes = lanes_along_rows(right, &self.columns);
        let out_columns = match lanes_along_rows(out, &self.columns) {
            Some(lanes) => OutColumns::Lanes(lanes),
            None => OutColumns::Lines(out.transposed().lines(self.columns.clone())),
        };

        // Even passes leave no sliver at the end. An empty sum has one pass, which writes zeros.
        let length = left.columns.len();
        let passes = length.div_ceil(DEPTH).max(1);
        let depth = length.div_ceil(passes).next_multiple_of(LANES);

        for number in (0..passes).take_while(|_| (self.goes_on)()) {
            let inner = length.min(number * depth)..length.min((number + 1) * depth);
            self.fill_panels(simd, &inner, right_lanes.as_deref(), panels);
            let left_lanes = lanes_along_rows(left, &inner);

            for strip_rows in pieces(self.rows.len(), STRIP_ROWS) {
                // After a single pass the sums are done with, so the next strip's take their place.
                let first_sum = if passes > 1 { strip_rows.start * panel_count } else { 0 };
                let sums = &mut sums[first_sum..];
                let rows = self.rows.start + strip_rows.start..self.rows.start + strip_rows.end;
                let pass = Pass {
                    rows: rows.len(),
                    depth: inner.len(),
                    panels: panel_count,
                    pitch: panel_count,
                    is_first: number == 0,
                };

                // The strip keeps the order that the left factor has in memory.
                if let Some(lanes) = &left_lanes {
                    let part = Part { grid: left, lines: &left.lines(rows.clone()), lanes };
                    moves::copy_rows(simd, part, strip, Pitches { row: DEPTH / LANES, chunk: 1 });
                    multiply_strip::<S, ByRows>(simd, strip, panels, sums, pass);
                } else {
                    let grid = &left.transposed();
                    let lanes = &Lanes::along(&left.rows, rows.clone());
                    let part = Part { grid, lines: &grid.lines(inner.clone()), lanes };
                    let pitches = Pitches { row: STRIP_ROWS / LANES, chunk: 1 };
                    moves::copy_rows(simd, part, strip, pitches);
                    multiply_strip::<S, ByColumns>(simd, strip, panels, sums, pass);
                }

                if number + 1 == passes {
                    self.store(simd, rows, &out_columns, sums);
                }
            }
        }
    }

    /// Copies the rows `inner` of the right factor. A panel has a chunk for each of them.
    fn fill_panels<S: Simd<Real = T>>(
        &self,
        simd: S,
        inner: &Range<usize>,
        lanes_in_rows: Option<&[Lanes]>,
        panels: &mut [Chunk<T>],
    ) {
        let right = &self.grids.right;
        if let Some(lanes) = lanes_in_rows {
            let part = Part { grid: right, lines: &right.lines(inner.clone()), lanes };
            moves::copy_rows(simd, part, panels, Pitches { row: 1, chunk: PANEL_PITCH });
        } else {
            let grid = &right.transposed();
            let lanes = &Lanes::along(&right.rows, inner.clone());
            let part = Part { grid, lines: &grid.lines(self.columns.clone()), lanes };
            moves::transpose_rows(simd, part, panels, PANEL_PITCH);
        }
    }

    /// Writes the finished sums of some rows to the result.
    fn store<S: Simd<Real = T>>(
        &self,
        simd: S,
        rows: Range<usize>,
        columns: &OutColumns,
        sums: &[Chunk<T>],
    ) {
        let out = &self.grids.out;
        match columns {
            OutColumns::Lanes(lanes) => {
                let part = Part { grid: out, lines: &out.lines(rows), lanes };
                moves::store_rows(simd, sums, part, self.mode);
            }
            OutColumns::Lines(lines) => {
                let lanes = &Lanes::along(&out.rows, rows);
                let part = Part { grid: &out.transposed(), lines, lanes };
                moves::store_columns(simd, sums, part, self.mode);
            }
        }
    }
}
