//! Matrix products, and convolutions as products, cut into tiles for all threads.

mod grid;
mod moves;
mod plan;
mod strip;
mod tile;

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

pub(super) fn matmul(access: &Access<'_>, views: Product<&View<'_>>, mode: WriteMode) {
    let matrices = views.map(|view| {
        Matrix::plain(view, view.layout.strides[0], Axis::along(view, 1), Axis::along(view, 2))
    });
    let batch = views.out.layout.shape[0];
    multiply(access, matrices, batch, Overlap::None, mode);
}

pub(super) fn convolve(access: &Access<'_>, convolution: &Convolution<'_>) {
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
