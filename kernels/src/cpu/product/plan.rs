//! How a product is cut into tasks for the threads.

use std::ops::Range;

use super::grid::runs_down;
use super::stream;
use crate::cpu::scratch::{BLOCK_ROWS, TILE_COLUMNS, TILE_ROWS};
use crate::cpu::simd::LANES;
use crate::cpu::threads;
use crate::unfold::{Axis, Matrix, Product};

/// With this many tasks for each thread, an uneven last round no longer matters.
const PLENTY_OF_TASKS: usize = 8;
/// A part of this size is not cut further, since copying its factors would outweigh the gain.
const SMALL_PART: usize = 48;
/// Overlapping entries are added in the order of the tiles. So that no bit depends on the machine,
/// their cuts are always made for this many threads.
const THREADS_FOR_OVERLAP: usize = 8;

/// The cycles that a vector takes to come from memory.
const STREAMING: f64 = 2.0;

/// Whether entries of a result share elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overlap {
    None,
    /// They do within one channel of one sample, which one task therefore has to write alone.
    WithinImages,
}

/// The product or its transpose, whichever takes less time.
pub(super) fn cheaper_form(product: Product<Matrix<'_>>) -> Product<Matrix<'_>> {
    let transposed = product.transposed(Matrix::transposed);
    if cost(&transposed) < cost(&product) { transposed } else { product }
}

/// A rough count of cycles. Transposing an entry costs one, as does a vector of products.
fn cost(product: &Product<Matrix<'_>>) -> f64 {
    let Product { left, right, out } = product;
    let m = out.rows.len() as f64;
    let k = left.columns.len() as f64;
    let n = out.columns.len() as f64;

    let is_strided =
        |matrix: &Matrix<'_>| matrix.rows.stride().and(matrix.columns.stride()).is_some();
    if out.rows.len() <= stream::MOST_ROWS && is_strided(right) {
        // The right factor is read as fast as memory allows, and never copied.
        return (m + STREAMING) * n * k / LANES as f64;
    }

    let padded_rows = (m / BLOCK_ROWS as f64).ceil() * BLOCK_ROWS as f64;
    let mut cycles = padded_rows * (n / LANES as f64).ceil() * k;
    if runs_down(&right.rows, &right.columns) {
        // Each row of tiles copies the right factor anew.
        cycles += k * n * (m / TILE_ROWS as f64).ceil();
    }
    if runs_down(&out.rows, &out.columns) {
        cycles += m * n;
    }
    cycles
}

/// A range of rows or of columns in even parts, each a multiple of a unit.
pub(super) struct Cut {
    whole: Range<usize>,
    unit: usize,
    /// Rounding to the unit can leave fewer parts than this.
    wanted_parts: usize,
}

impl Cut {
    /// A cut into as few parts as keep each near `most`.
    pub(super) fn new(whole: Range<usize>, most: usize, unit: usize) -> Self {
        Self { wanted_parts: whole.len().div_ceil(most).max(1), whole, unit }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(|index| self.part(index))
    }

    pub(super) fn part_size(&self) -> usize {
        self.whole.len().div_ceil(self.wanted_parts).next_multiple_of(self.unit).max(1)
    }

    pub(super) fn count(&self) -> usize {
        self.whole.len().div_ceil(self.part_size())
    }

    pub(super) fn part(&self, index: usize) -> Range<usize> {
        let start = self.whole.start + index * self.part_size();
        start..self.whole.end.min(start + self.part_size())
    }

    fn can_be_finer(&self) -> bool {
        self.part_size() > self.unit.max(SMALL_PART)
    }
}

/// The tasks of a batch of products.
pub(super) struct Plan {
    groups: usize,
    rows: Cut,
    columns: Cut,
    /// The cost of all tasks together.
    pub(super) work: usize,
}

/// The entries of the result that one task writes.
pub(super) struct Task {
    pub(super) group: usize,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl Plan {
    /// `None` if the result has no entries.
    pub(super) fn new(
        product: &Product<Matrix<'_>>,
        groups: usize,
        overlap: Overlap,
    ) -> Option<Self> {
        let Matrix { rows, columns, .. } = &product.out;
        if rows.len() == 0 || columns.len() == 0 {
            return None;
        }
        let unit = |axis: &Axis, usual: usize| match overlap {
            Overlap::None => usual,
            // The outermost dimension of an axis of patches is the channel or the sample.
            Overlap::WithinImages => axis.len() / axis.dims[0].size,
        };
        let mut plan = Self {
            groups,
            rows: Cut::new(0..rows.len(), TILE_ROWS, unit(rows, BLOCK_ROWS)),
            columns: Cut::new(0..columns.len(), TILE_COLUMNS, unit(columns, LANES)),
            work: (cost(product) * groups as f64) as usize,
        };
        plan.even_out(match overlap {
            Overlap::None => threads::count(plan.work),
            Overlap::WithinImages => THREADS_FOR_OVERLAP,
        });
        Some(plan)
    }

    /// Cuts finer until the tasks are many, or come out even among the threads.
    fn even_out(&mut self, threads: usize) {
        while self.task_count() < PLENTY_OF_TASKS * threads
            && !self.task_count().is_multiple_of(threads)
        {
            let candidates = [&mut self.rows, &mut self.columns].into_iter();
            match candidates.filter(|cut| cut.can_be_finer()).max_by_key(|cut| cut.part_size()) {
                Some(coarsest) => coarsest.wanted_parts += 1,
                None => return,
            }
        }
    }

    pub(super) fn task_count(&self) -> usize {
        self.groups * self.rows.count() * self.columns.count()
    }

    pub(super) fn task(&self, number: usize) -> Task {
        let down = self.rows.count();
        let across = self.columns.count();
        Task {
            group: number / (down * across),
            rows: self.rows.part(number % down),
            columns: self.columns.part(number / down % across),
        }
    }
}
