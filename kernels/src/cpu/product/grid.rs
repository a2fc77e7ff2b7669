//! Reading and writing a matrix whose entries are scattered, sixteen at a time.

use std::cell::Cell;
use std::ops::Range;

use super::Real;
use crate::cpu::elements::{Access, Elements};
use crate::unfold::{Axis, Matrix, Step};

/// Two vectors of AVX2, or four of a processor without it.
pub(super) const LANES: usize = 16;

/// Entries that are worked on together.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(in crate::cpu) struct Chunk<T>(pub [T; LANES]);

/// Where some neighbours along an axis lie, from the start of any line across it.
#[derive(Default)]
pub(super) struct Lanes {
    places: [usize; LANES],
    y: [u32; LANES],
    x: [u32; LANES],
    /// All bits are set for the lanes that exist.
    exists: [u32; LANES],
    /// Whether each follows the last in memory.
    is_run: bool,
}

impl Lanes {
    pub fn along(axis: &Axis, range: Range<usize>) -> Vec<Self> {
        let mut all = Vec::from_iter(
            (0..range.len().div_ceil(LANES)).map(|_| Self { is_run: true, ..Self::default() }),
        );
        for (at, step) in axis.steps(range).enumerate() {
            let (lanes, at) = (&mut all[at / LANES], at % LANES);
            (lanes.places[at], lanes.exists[at]) = (step.place, u32::MAX);
            (lanes.y[at], lanes.x[at]) = (step.y as u32, step.x as u32);
            lanes.is_run &= step.place == lanes.places[0].wrapping_add(at);
        }
        all
    }
}

/// One group's matrix.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Grid<'a, T> {
    elements: Elements<'a>,
    /// The same, if they are stored in the type that we compute in. Otherwise it is empty.
    direct: &'a [Cell<T>],
    origin: Step,
    pub(super) rows: Axis,
    pub(super) columns: Axis,
    /// The height and the width, if some entries lie outside.
    image: Option<[u32; 2]>,
}

impl<'a, T: Real> Grid<'a, T> {
    pub(super) fn of(access: &'a Access<'_>, matrix: &Matrix<'a>, group: usize) -> Self {
        let (elements, mut origin) = (access.elements(matrix.view), matrix.origin_of(group));
        origin.place = origin.place.wrapping_add(matrix.view.layout.offset);
        let last = |axis: &Axis| {
            axis.steps(axis.len().saturating_sub(1)..axis.len()).next().unwrap_or_default()
        };
        let corners = [origin, origin.plus(1, last(&matrix.rows)).plus(1, last(&matrix.columns))];
        let is_outside = |corner: &Step| corner.y >= matrix.image[0] || corner.x >= matrix.image[1];
        let image =
            corners.iter().any(is_outside).then(|| matrix.image.map(|length| length as u32));
        let (rows, columns) = (matrix.rows, matrix.columns);
        Self { elements, direct: T::direct(elements), origin, rows, columns, image }
    }

    /// A row-major matrix in scratch space.
    pub fn over(values: &'a mut [T], [rows, columns]: [usize; 2]) -> Self {
        let direct = Cell::from_mut(values).as_slice_of_cells();
        let (rows, columns) = (Axis::plain(rows, columns), Axis::plain(columns, 1));
        Self {
            elements: T::elements(direct),
            direct,
            origin: Step::default(),
            rows,
            columns,
            image: None,
        }
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// Where some of its rows start.
    pub(super) fn lines(&self, rows: Range<usize>) -> Vec<Step> {
        self.rows.steps(rows).map(|step| self.origin.plus(1, step)).collect()
    }

    #[inline(always)]
    fn inside(&self, line: Step, lanes: &Lanes) -> [u32; LANES] {
        let mut inside = lanes.exists;
        if let Some([height, width]) = self.image {
            for (at, inside) in inside.iter_mut().enumerate() {
                let (y, x) = (
                    lanes.y[at].wrapping_add(line.y as u32),
                    lanes.x[at].wrapping_add(line.x as u32),
                );
                *inside &= if (y < height) & (x < width) { u32::MAX } else { 0 };
            }
        }
        inside
    }

    #[inline(always)]
    fn run(&self, line: Step, lanes: &Lanes) -> Option<&'a [Cell<T>; LANES]> {
        self.direct
            .get(line.place.wrapping_add(lanes.places[0])..)?
            .first_chunk()
            .filter(|_| lanes.is_run)
    }

    /// An entry outside the image is zero.
    #[inline(always)]
    pub(super) fn read(&self, line: Step, lanes: &Lanes) -> [T; LANES] {
        let (inside, mut values) = (self.inside(line, lanes), [T::ZERO; LANES]);
        let place = |at: usize| line.place.wrapping_add(lanes.places[at]);
        if let Some(run) = self.run(line, lanes) {
            for at in 0..LANES {
                values[at] = run[at].get().masked(inside[at]);
            }
        } else if let Some(last) = self.direct.len().checked_sub(1) {
            let mut gathered = [T::ZERO; LANES];
            for (at, value) in gathered.iter_mut().enumerate() {
                *value = self.direct[place(at).min(last)].get();
            }
            for at in 0..LANES {
                values[at] = gathered[at].masked(inside[at]);
            }
        } else {
            let mut converted = [T::ZERO; LANES];
            self.elements
                .gather((0..LANES).map(|at| (inside[at] != 0).then(|| place(at))), &mut converted);
            values = converted;
        }
        values
    }

    /// Stores values, or adds them to what is there. Those outside the image are dropped.
    #[inline(always)]
    pub(super) fn write(&self, line: Step, lanes: &Lanes, values: &[T; LANES], adds: bool) {
        let inside = self.inside(line, lanes);
        // What lies between two of a task's entries is no other task's, so adding zero there is safe.
        match self.run(line, lanes).filter(|_| inside[0] & inside[LANES - 1] != 0) {
            Some(run) if adds => (0..LANES)
                .for_each(|at| run[at].set(run[at].get().add(values[at].masked(inside[at])))),
            Some(run) if self.image.is_none() => (0..LANES).for_each(|at| run[at].set(values[at])),
            _ => {
                for at in (0..LANES).filter(|&at| inside[at] != 0) {
                    let place = line.place.wrapping_add(lanes.places[at]);
                    match (self.direct.get(place), adds) {
                        (Some(cell), true) => cell.set(cell.get().add(values[at])),
                        (Some(cell), false) => cell.set(values[at]),
                        (None, true) => self.elements.add(place, values[at]),
                        (None, false) => self.elements.set(place, values[at]),
                    }
                }
            }
        }
    }
}

/// Whether a matrix with these axes is best read down its columns.
pub(super) fn runs_down(rows: &Axis, columns: &Axis) -> bool {
    rows.run_length() >= LANES / 2 && rows.run_length() > columns.run_length()
}
