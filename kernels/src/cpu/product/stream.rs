//! Products with few rows, as in generation. They read the right factor once, where it lies.
//!
//! Copying that factor into panels would take longer than all their arithmetic.

use std::array::from_fn;
use std::cell::Cell;
use std::ops::Range;

use super::grid::Grid;
use crate::cpu::convert::Widens;
use crate::cpu::elements::Elements;
use crate::cpu::scratch::{Chunk, Scratch, TILE_COLUMNS};
use crate::cpu::simd::{LANES, Simd, prefetch, with_best};
use crate::unfold::{Product, WriteMode};
use crate::walk::pieces;

/// With more rows than this, panels pay.
pub(super) const MOST_ROWS: usize = 6;
/// How much of the inner dimension is summed at a time. The left rows stay in the cache.
const DEPTH: usize = 4096;
/// The lines of the right factor that are read side by side.
const LINES: usize = 4;

/// The most chunks in a row of sums.
const SUM_PITCH: usize = TILE_COLUMNS / LANES;
const LEFT_PITCH: usize = DEPTH / LANES;

/// A matrix of evenly spaced entries.
#[derive(Clone, Copy)]
struct Strided<'a> {
    elements: Elements<'a>,
    first: usize,
    down: usize,
    across: usize,
}

impl<'a> Strided<'a> {
    fn of(grid: &Grid<'a, f32>) -> Option<Self> {
        let (first, [down, across]) = grid.as_strided()?;
        Some(Self { elements: grid.elements, first, down, across })
    }

    fn place(&self, row: usize, column: usize) -> usize {
        self.first + row * self.down + column * self.across
    }
}

/// A product with few rows, whose right factor has no gaps in its rows or in its columns.
pub(super) struct Thin<'a> {
    left: Strided<'a>,
    right: Strided<'a>,
    out: Strided<'a>,
    rows: usize,
    depth: usize,
}

/// The part of a thin product that is in the scratch space.
struct Piece<'a> {
    /// The rows of the left factor, [`LEFT_PITCH`] apart.
    left: &'a [Chunk<f32>],
    /// The rows of sums, [`SUM_PITCH`] apart.
    sums: &'a mut [Chunk<f32>],
    inner: Range<usize>,
    columns: Range<usize>,
}

impl<'a> Thin<'a> {
    /// The product, if it is thin and `tile_rows` are all its rows.
    pub(super) fn of(grids: &Product<Grid<'a, f32>>, tile_rows: usize) -> Option<Self> {
        let rows = grids.out.rows.len();
        if rows > MOST_ROWS || rows != tile_rows {
            return None;
        }
        let right = Strided::of(&grids.right)?;
        let thin = Self {
            left: Strided::of(&grids.left)?,
            right,
            out: Strided::of(&grids.out)?,
            rows,
            depth: grids.left.columns.len(),
        };
        let has_lines = right.across == 1 || right.down == 1;
        let widens =
            matches!(right.elements, Elements::F16(_) | Elements::BF16(_) | Elements::F32(_));
        (has_lines && widens).then_some(thin)
    }

    /// Computes the columns of one tile, while `goes_on` holds.
    pub(super) fn multiply(
        &self,
        columns: Range<usize>,
        mode: WriteMode,
        goes_on: &dyn Fn() -> bool,
        scratch: &mut Scratch<f32>,
    ) {
        let Self { left, right, out, rows, depth } = *self;
        let [left_rows, sums] = scratch.parts([rows * LEFT_PITCH, rows * SUM_PITCH]);
        Chunk::flatten_mut(sums).fill(0.0);

        for inner in pieces(depth, DEPTH).take_while(|_| goes_on()) {
            for (row, values) in left_rows.chunks_mut(LEFT_PITCH).enumerate() {
                let values = &mut Chunk::flatten_mut(values)[..inner.len()];
                left.elements.load(left.place(row, inner.start), left.across, values);
            }
            let piece = Piece { left: left_rows, sums, inner, columns: columns.clone() };
            match right.elements {
                Elements::F16(cells) => self.add(cells, piece),
                Elements::BF16(cells) => self.add(cells, piece),
                Elements::F32(cells) => self.add(cells, piece),
                _ => unreachable!("no other type makes a thin product"),
            }
        }

        // The rows of a convolution's result can overlap, so each is added by itself.
        let earlier = &mut Chunk::flatten_mut(left_rows)[..columns.len()];
        for (row, sums) in sums.chunks_mut(SUM_PITCH).enumerate() {
            let sums = &mut Chunk::flatten_mut(sums)[..columns.len()];
            let start = out.place(row, columns.start);
            if mode == WriteMode::Add {
                out.elements.load(start, out.across, earlier);
                sums.iter_mut().zip(&*earlier).for_each(|(sum, earlier)| *sum += earlier);
            }
            out.elements.store(start, out.across, sums);
        }
    }

    fn add<E: Widens>(&self, cells: &[Cell<E>], piece: Piece<'_>) {
        let right = self.right;
        // An axis of one entry counts as without gaps, but is no line worth reading.
        let by_columns = right.down == 1 && (right.across != 1 || self.depth >= LANES);
        with_best!(f32, |simd| simd.enter(
            #[inline(always)]
            || match by_columns {
                true => add_dot_products(simd, cells, right, piece),
                false => add_weighted_rows(simd, cells, right, piece),
            }
        ));
    }
}

/// Reads the right factor down its columns, as the weight of a linear layer lies.
#[inline(always)]
fn add_dot_products<S: Simd<Real = f32>, E: Widens>(
    simd: S,
    cells: &[Cell<E>],
    right: Strided<'_>,
    Piece { left, sums, inner, columns }: Piece<'_>,
) {
    let whole = inner.len() / LANES;
    for group in pieces(columns.len(), LINES) {
        // A group that is not full reads its last column again.
        let starts: [usize; LINES] = from_fn(|at| {
            right.place(inner.start, columns.start + (group.start + at).min(group.end - 1))
        });
        // With their lengths known, the loop has no checks.
        let mut lines: [&[[Cell<E>; LANES]]; LINES] = [&[]; LINES];
        for at in 0..LINES {
            lines[at] = &cells[starts[at]..].as_chunks().0[..whole];
        }

        for (left, sums) in left.chunks(LEFT_PITCH).zip(sums.chunks_mut(SUM_PITCH)) {
            let mut totals = [simd.splat(0.0); LINES];
            for (chunk, factors) in left[..whole].iter().enumerate() {
                let factors = simd.vector(factors.0);
                for at in 0..LINES {
                    prefetch(cells, starts[at] + LINES * right.across + chunk * LANES);
                    let values = E::widen(simd, &lines[at][chunk]);
                    totals[at] = simd.mul_add(factors, values, totals[at]);
                }
            }

            let last_factors = &Chunk::flatten(left)[whole * LANES..];
            let sums = &mut Chunk::flatten_mut(sums)[group.clone()];
            for ((sum, total), start) in sums.iter_mut().zip(totals).zip(starts) {
                let last_cells = &cells[start..][whole * LANES..inner.len()];
                let mut total = sum_of_lanes(simd.values(total));
                for (cell, factor) in last_cells.iter().zip(last_factors) {
                    total += factor * cell.get().load::<f32>();
                }
                *sum += total;
            }
        }
    }
}

#[inline(always)]
fn sum_of_lanes(mut lanes: [f32; LANES]) -> f32 {
    for half in [LANES / 2, LANES / 4, LANES / 8, LANES / 16] {
        for at in 0..half {
            lanes[at] += lanes[at + half];
        }
    }
    lanes[0]
}

/// Reads the right factor along its rows.
///
/// Tiles start at multiples of [`LANES`], so the columns that fill no vector are the same for any
/// number of threads.
#[inline(always)]
fn add_weighted_rows<S: Simd<Real = f32>, E: Widens>(
    simd: S,
    cells: &[Cell<E>],
    right: Strided<'_>,
    Piece { left, sums, inner, columns }: Piece<'_>,
) {
    for (at, line) in inner.enumerate() {
        let start = right.place(line, columns.start);
        let (chunks, last_cells) = cells[start..][..columns.len()].as_chunks::<LANES>();
        for (left, sums) in left.chunks(LEFT_PITCH).zip(sums.chunks_mut(SUM_PITCH)) {
            let factor = Chunk::flatten(left)[at];
            let (sums, last_sums) = sums.split_at_mut(chunks.len());
            for (chunk, (sum, values)) in sums.iter_mut().zip(chunks).enumerate() {
                prefetch(cells, start + LINES * right.down + chunk * LANES);
                let values = E::widen(simd, values);
                sum.0 = simd.values(simd.mul_add(simd.splat(factor), values, simd.vector(sum.0)));
            }
            for (sum, cell) in Chunk::flatten_mut(last_sums).iter_mut().zip(last_cells) {
                *sum += factor * cell.get().load::<f32>();
            }
        }
    }
}
