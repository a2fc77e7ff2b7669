//! Matrix products, and convolutions as products of tiles.

use std::cell::Cell;
use std::ops::Range;

use super::elements::Access;
use super::number::{Number, Stored};
use crate::unfold::{Axis, Matrix, Step, pieces};
use crate::{Convolution, DType, View};

/// Three square tiles of this side are all the scratch space that a product needs.
const TILE: usize = 256;

/// A matrix in a slice: its first place, and the strides of its rows and columns.
pub(super) type Strided<'a, T> = (&'a [Cell<T>], usize, [usize; 2]);

/// A type that `matrixmultiply` knows.
pub(super) trait Real: Number + Stored {
    const GEMM: Gemm<Self>;
}

#[rustfmt::skip]
type Gemm<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

impl Real for f32 {
    const GEMM: Gemm<Self> = matrixmultiply::sgemm;
}

impl Real for f64 {
    const GEMM: Gemm<Self> = matrixmultiply::dgemm;
}

/// `c = a × b`, or `c += a × b`, where `c` is row-major and apart from both.
pub(super) fn gemm<T: Real>(
    [m, k, n]: [usize; 3],
    [a, b, c]: [Strided<'_, T>; 3],
    accumulate: bool,
) {
    let checked = |(cells, start, [row, column]): Strided<'_, T>, rows: usize, columns: usize| {
        let span = match (rows, columns) {
            (0, _) | (_, 0) => 0..0,
            _ => start..start + (rows - 1) * row + (columns - 1) * column + 1,
        };
        (cells[span].as_ptr().cast::<T>(), row as isize, column as isize)
    };
    let (a, b, c) = (checked(a, m, k), checked(b, k, n), checked(c, m, n));
    assert!((n <= 1 || c.2 == 1) && (m <= 1 || c.1 >= n as isize), "a product's rows overlap");
    let keep = T::from_bool(accumulate);
    // SAFETY: slicing checked that all three lie in their buffers, and cells may be written
    // through a shared reference. The assertion keeps the result's elements apart.
    unsafe {
        T::GEMM(m, k, n, T::ONE, a.0, a.1, a.2, b.0, b.1, b.2, keep, c.0.cast_mut(), c.1, c.2)
    }
}

pub(super) fn matmul(
    access: &Access<'_>,
    left: &View<'_>,
    right: &View<'_>,
    out: &View<'_>,
    accumulate: bool,
) {
    let sizes = [left.layout.shape[1], left.layout.shape[2], right.layout.shape[2]];
    for batch in 0..out.layout.shape[0] {
        let views = [left, right, out];
        match out.dtype {
            DType::F32 => gemm::<f32>(sizes, views.map(|v| strided(access, v, batch)), accumulate),
            DType::F64 => gemm::<f64>(sizes, views.map(|v| strided(access, v, batch)), accumulate),
            _ => {
                let matrices = views.map(|view| {
                    let [rows, columns] = [1, 2]
                        .map(|dim| Axis::plain(view.layout.shape[dim], view.layout.strides[dim]));
                    Matrix::plain(view, view.layout.strides[0], rows, columns)
                });
                tiled::<f32>(access, &matrices, batch, accumulate);
            }
        }
    }
}

fn strided<'a, T: Real>(access: &'a Access<'_>, view: &View<'a>, batch: usize) -> Strided<'a, T> {
    let strides = &view.layout.strides;
    (access.cells(view.buffer), view.layout.offset + batch * strides[0], [strides[1], strides[2]])
}

pub(super) fn convolve(access: &Access<'_>, convolution: &Convolution<'_>) {
    let multiply = if convolution.output.dtype == DType::F64 { tiled::<f64> } else { tiled::<f32> };
    let (matrices, adds) = convolution.as_product();
    (0..convolution.groups).for_each(|group| multiply(access, &matrices, group, adds));
}

/// Calls `visit` with the places of each row of a tile, and that row's values.
fn each_row<T>(
    matrix: &Matrix<'_>,
    group: usize,
    [rows, columns]: [&Range<usize>; 2],
    tile: &mut [T],
    mut visit: impl FnMut(&[Option<usize>], &mut [T]),
) {
    let columns: Vec<_> = columns.clone().map(|column| matrix.columns.step_of(column)).collect();
    let mut places = Vec::new();
    for (row, values) in rows.clone().zip(tile.chunks_mut(columns.len())) {
        let start = matrix.origin_of(group).plus(1, matrix.rows.step_of(row));
        places.clear();
        places.extend(columns.iter().map(|&column| {
            let Step { place, y, x } = start.plus(1, column);
            (y < matrix.image[0] && x < matrix.image[1])
                .then(|| place.wrapping_add(matrix.view.layout.offset))
        }));
        visit(&places, values);
    }
}

fn tiled<T: Real>(
    access: &Access<'_>,
    [left, right, out]: &[Matrix<'_>; 3],
    group: usize,
    accumulate: bool,
) {
    fn whole<T>(tile: &mut [T], columns: usize) -> Strided<'_, T> {
        (Cell::from_mut(tile).as_slice_of_cells(), 0, [columns, 1])
    }
    let load = |matrix: &Matrix<'_>, ranges: [&Range<usize>; 2], tile: &mut Vec<T>| {
        let source = access.elements(matrix.view);
        tile.resize(ranges[0].len() * ranges[1].len(), T::ZERO);
        each_row(matrix, group, ranges, tile, |places, values| {
            source.gather(places.iter().copied(), values)
        });
    };
    let (mut a, mut b, mut c, target) =
        (Vec::new(), Vec::new(), Vec::new(), access.elements(out.view));
    for columns in pieces(out.columns.len(), TILE) {
        for rows in pieces(out.rows.len(), TILE) {
            c.clear();
            c.resize(rows.len() * columns.len(), T::ZERO);
            for inner in pieces(left.columns.len(), TILE) {
                load(left, [&rows, &inner], &mut a);
                load(right, [&inner, &columns], &mut b);
                let (m, k, n) = (rows.len(), inner.len(), columns.len());
                gemm([m, k, n], [whole(&mut a, k), whole(&mut b, n), whole(&mut c, n)], true);
            }
            each_row(out, group, [&rows, &columns], &mut c, |places, values| {
                for (place, &value) in places.iter().zip(&*values) {
                    match *place {
                        Some(place) if accumulate => target.add(place, value),
                        Some(place) => target.set(place, value),
                        None => {}
                    }
                }
            });
        }
    }
}
