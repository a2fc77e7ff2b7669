//! Matrix products, and convolutions as products, cut into tiles for all threads.

mod grid;
mod moves;
mod plan;
mod stream;
mod strip;
mod tile;
mod winograd;

use std::ops::Range;

pub(super) use grid::Grid;
pub(super) use tile::Real;

use super::elements::Access;
use super::scratch::{BLOCK_ROWS, TILE_COLUMNS, TILE_ROWS};
use super::simd::LANES;
use super::threads;
use crate::buffer::View;
use crate::dtype::DType;
use crate::kernel::Convolution;
use crate::unfold::{Axis, Matrix, Product, WriteMode};
use plan::{Cut, Overlap, Plan};
use tile::Tile;
use winograd::Winograd;

pub(super) fn matmul(access: &Access<'_>, views: Product<&View<'_>>, mode: WriteMode) {
    let matrices = views.map(|view| {
        Matrix::plain(view, view.layout.strides[0], Axis::along(view, 1), Axis::along(view, 2))
    });
    let batch = views.out.layout.shape[0];
    multiply(access, matrices, batch, Overlap::None, mode);
}

pub(super) fn convolve(access: &Access<'_>, convolution: &Convolution<'_>) {
    if let Some(winograd) = Winograd::of(access, convolution) {
        return winograd.run();
    }
    let overlaps = convolution.result_overlaps();
    let overlap = if overlaps { Overlap::WithinImages } else { Overlap::None };
    let mode = convolution.write_mode();
    multiply(access, convolution.as_product(), convolution.groups, overlap, mode);
}

/// A whole product on this thread.
pub(super) fn multiply_here<T: Real>(grids: Product<Grid<'_, T>>, mode: WriteMode) {
    in_tiles(&grids, 0..grids.out.rows.len(), 0..grids.out.columns.len(), mode, &|| true);
}

fn multiply(
    access: &Access<'_>,
    matrices: Product<Matrix<'_>>,
    groups: usize,
    overlap: Overlap,
    mode: WriteMode,
) {
    let matrices = plan::cheaper_form(matrices);
    let Some(plan) = Plan::new(&matrices, groups, overlap) else { return };
    let goes_on = || access.goes_on();
    threads::share(plan.task_count(), plan.work, &|number| {
        let task = plan.task(number);
        if matrices.out.view.dtype == DType::F64 {
            let grids = matrices.map(|matrix| Grid::<f64>::of(access, &matrix, task.group));
            in_tiles(&grids, task.rows, task.columns, mode, &goes_on);
        } else {
            let grids = matrices.map(|matrix| Grid::<f32>::of(access, &matrix, task.group));
            in_tiles(&grids, task.rows, task.columns, mode, &goes_on);
        }
    });
}

/// Computes some rows and columns of a product on this thread, while `goes_on` holds.
fn in_tiles<T: Real>(
    grids: &Product<Grid<'_, T>>,
    rows: Range<usize>,
    columns: Range<usize>,
    mode: WriteMode,
    goes_on: &dyn Fn() -> bool,
) {
    let row_cut = Cut::new(rows, TILE_ROWS, BLOCK_ROWS);
    let column_cut = Cut::new(columns, TILE_COLUMNS, LANES);
    for columns in column_cut.parts() {
        for rows in row_cut.parts() {
            if !goes_on() {
                return;
            }
            T::multiply(&Tile { grids, rows, columns: columns.clone(), mode, goes_on });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Multiplies small whole numbers, with the right factor stored by rows or by columns.
    fn check<T: Real>([rows, inner, columns]: [usize; 3], by_columns: bool) {
        let entries = |count: usize| (0..count as i64).map(|at| T::from_i64(at * at % 7 - 3));
        let mut left: Vec<T> = entries(rows * inner).collect();
        let mut right: Vec<T> = entries(inner * columns).collect();
        let [down, across] = if by_columns { [1, inner] } else { [columns, 1] };
        let entry = |at: usize| {
            let term = |k: usize| {
                left[at / columns * inner + k].mul(right[k * down + at % columns * across])
            };
            (0..inner).map(term).fold(T::ZERO, T::add)
        };
        let expected: Vec<T> = (0..rows * columns).map(entry).collect();

        let mut out = vec![T::ONE; rows * columns];
        let right = match by_columns {
            true => Grid::over(&mut right, columns, inner).transposed(),
            false => Grid::over(&mut right, inner, columns),
        };
        let left = Grid::over(&mut left, rows, inner);
        let grids = Product { left, right, out: Grid::over(&mut out, rows, columns) };
        multiply_here(grids, WriteMode::Replace);
        assert!(out == expected, "{rows} × {inner} × {columns}, by columns: {by_columns}");
    }

    /// This needs no runtime, so it is quick to run for another processor in an emulator.
    #[test]
    fn products_are_exact_in_both_precisions() {
        for sizes in [[1, 70, 37], [5, 3, 290], [53, 261, 19]] {
            for by_columns in [false, true] {
                check::<f32>(sizes, by_columns);
                check::<f64>(sizes, by_columns);
            }
        }
    }
}
