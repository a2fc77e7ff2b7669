//! Matrix products, and convolutions as products, cut into tiles for all threads.

mod grid;
mod moves;
mod tile;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;

pub(super) use grid::Grid;
use grid::runs_down;
use tile::{BLOCK_ROWS, Scratch, TILE, Tile};

use super::elements::{Access, Elements};
use super::number::{Number, Stored};
use super::simd::{LANES, Portable};
use super::threads;
use crate::unfold::{Axis, Matrix, pieces};
use crate::{Convolution, DType, View};

/// A type that products are summed in.
pub(super) trait Real: Number + Stored {
    /// The elements if they are of this type, and otherwise none.
    fn direct(elements: Elements<'_>) -> &[Cell<Self>];
    fn elements(cells: &[Cell<Self>]) -> Elements<'_>;
    fn with_scratch(work: impl FnOnce(&mut Scratch<Self>));
    /// Computes a tile with the best instructions for this type.
    fn multiply(tile: &Tile<'_, Self>, scratch: &mut Scratch<Self>);
}

macro_rules! real {
    ($type:ty, $variant:ident, $scratch:ident $(, $x86:ident)*) => {
        thread_local!(static $scratch: RefCell<Scratch<$type>> = RefCell::new(Scratch::new()));

        impl Real for $type {
            fn direct(elements: Elements<'_>) -> &[Cell<Self>] {
                if let Elements::$variant(cells) = elements { cells } else { &[] }
            }

            fn elements(cells: &[Cell<Self>]) -> Elements<'_> {
                Elements::$variant(cells)
            }

            fn with_scratch(work: impl FnOnce(&mut Scratch<Self>)) {
                $scratch.with_borrow_mut(work);
            }

            fn multiply(tile: &Tile<'_, Self>, scratch: &mut Scratch<Self>) {
                $(
                    #[cfg(target_arch = "x86_64")]
                    if let Some(simd) = super::simd::$x86::detect() {
                        return tile.multiply(simd, scratch);
                    }
                )*
                tile.multiply(Portable(PhantomData), scratch);
            }
        }
    };
}

real!(f32, F32, SINGLE, Avx512, Avx2);
real!(f64, F64, DOUBLE);

/// Makes the scratch space that nearly every program needs.
pub(super) fn prepare_thread() {
    f32::with_scratch(|_| ());
}

/// What becomes of the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Replace,
    Add,
    /// Its entries share elements within one channel of one sample, and are added up there.
    Overlap,
}

pub(super) fn matmul(
    access: &Access<'_>,
    left: &View<'_>,
    right: &View<'_>,
    out: &View<'_>,
    accumulate: bool,
) {
    let matrices = [left, right, out].map(|view| {
        let [rows, columns] =
            [1, 2].map(|dim| Axis::plain(view.layout.shape[dim], view.layout.strides[dim]));
        Matrix::plain(view, view.layout.strides[0], rows, columns)
    });
    multiply(
        access,
        matrices,
        out.layout.shape[0],
        if accumulate { Target::Add } else { Target::Replace },
    );
}

pub(super) fn convolve(access: &Access<'_>, convolution: &Convolution<'_>) {
    let (matrices, overlaps) = convolution.as_product();
    multiply(
        access,
        matrices,
        convolution.groups,
        if overlaps { Target::Overlap } else { Target::Replace },
    );
}

/// A rough count of cycles. Turning an entry over costs one, as do sixteen products.
fn cost([left, right, out]: &[Matrix<'_>; 3]) -> f64 {
    let [m, k, n] = [out.rows, left.columns, out.columns].map(|axis| axis.len() as f64);
    let turned = |it: &Matrix<'_>| f64::from(runs_down(&it.rows, &it.columns));
    let padded = (m / BLOCK_ROWS as f64).ceil() * BLOCK_ROWS as f64 * (n / LANES as f64).ceil();
    padded * k + turned(right) * k * n * (m / TILE[0] as f64).ceil() + turned(out) * m * n
}

/// The size of even parts of `length`, each a multiple of `unit`.
fn part_size(length: usize, parts: usize, unit: usize) -> usize {
    length.div_ceil(parts.max(1)).next_multiple_of(unit).max(1)
}

fn multiply(access: &Access<'_>, matrices: [Matrix<'_>; 3], groups: usize, target: Target) {
    let [left, right, out] = matrices;
    let swapped = [right, left, out].map(Matrix::transposed);
    let matrices = if cost(&swapped) < cost(&matrices) { swapped } else { matrices };
    let (axes, work) =
        ([matrices[2].rows, matrices[2].columns], (cost(&matrices) * groups as f64) as usize);
    let lengths = axes.map(|axis| axis.len());
    if lengths.contains(&0) {
        return;
    }
    let units = match target {
        Target::Overlap => axes.map(|axis| axis.len() / axis.dims[0].0),
        _ => [BLOCK_ROWS, LANES],
    };
    let mut parts = [0, 1].map(|at| lengths[at].div_ceil(TILE[at]));
    let size = |parts: [usize; 2], at: usize| part_size(lengths[at], parts[at], units[at]);
    let counts = |parts| [0, 1].map(|at| lengths[at].div_ceil(size(parts, at)));
    // A few tasks have to come out even among the threads. Overlapping entries are added in the
    // order of the tiles, so their cuts must not depend on how many threads there really are.
    let threads = if target == Target::Overlap { 8 } else { threads::count(work) };
    while let tasks = groups * counts(parts).iter().product::<usize>()
        && tasks < 8 * threads
        && tasks % threads != 0
        && let Some(at) = (0..2)
            .filter(|&at| size(parts, at) > units[at].max(48))
            .max_by_key(|&at| size(parts, at))
    {
        parts[at] += 1;
    }
    let ([down, across], sizes) = (counts(parts), [0, 1].map(|at| size(parts, at)));
    threads::share(groups * down * across, work, &|task| {
        let (group, index) = (task / (down * across), [task % down, task / down % across]);
        let ranges =
            [0, 1].map(|at| index[at] * sizes[at]..lengths[at].min((index[at] + 1) * sizes[at]));
        let (goes_on, adds) = (|| access.goes_on(), target != Target::Replace);
        match out.view.dtype {
            DType::F64 => in_tiles::<f64>(
                &matrices.map(|it| Grid::of(access, &it, group)),
                ranges,
                adds,
                &goes_on,
            ),
            _ => in_tiles::<f32>(
                &matrices.map(|it| Grid::of(access, &it, group)),
                ranges,
                adds,
                &goes_on,
            ),
        }
    });
}

fn in_tiles<T: Real>(
    grids: &[Grid<'_, T>; 3],
    ranges: [Range<usize>; 2],
    adds: bool,
    goes_on: &dyn Fn() -> bool,
) {
    let cut = |at: usize| {
        let (start, length) = (ranges[at].start, ranges[at].len());
        let size = part_size(length, length.div_ceil(TILE[at]), [BLOCK_ROWS, LANES][at]);
        pieces(length, size).map(move |piece| start + piece.start..start + piece.end)
    };
    T::with_scratch(|scratch| {
        for [rows, columns] in cut(1)
            .flat_map(|columns| cut(0).map(move |rows| [rows, columns.clone()]))
            .take_while(|_| goes_on())
        {
            T::multiply(&Tile { grids, rows, columns, adds, goes_on }, scratch);
        }
    });
}

/// A whole product on this thread.
pub(super) fn multiply_here<T: Real>(grids: [Grid<'_, T>; 3], target: Target) {
    let ranges = [0..grids[2].rows.len(), 0..grids[2].columns.len()];
    in_tiles(&grids, ranges, target != Target::Replace, &|| true);
}
