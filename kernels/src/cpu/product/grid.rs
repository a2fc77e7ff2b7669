//! Reading and writing a matrix whose entries are scattered, sixteen at a time.

use std::cell::Cell;
use std::ops::Range;

use super::Real;
use crate::cpu::elements::{Access, Elements, each_type};
use crate::cpu::number::Stored;
use crate::cpu::simd::{LANES, Mask, Simd, lanes_in, prefetch};
use crate::unfold::{Axis, Matrix, Step};

/// Entries that are worked on together.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(in crate::cpu) struct Chunk<T>(pub [T; LANES]);

impl<T: Real> Chunk<T> {
    pub(super) fn flatten(chunks: &[Self]) -> &[T] {
        const { assert!(size_of::<Self>() == LANES * size_of::<T>()) };
        // SAFETY: a chunk is its entries and nothing more, as the assertion shows.
        unsafe { std::slice::from_raw_parts(chunks.as_ptr().cast(), chunks.len() * LANES) }
    }
}

/// Entries that lie in more windows than this are read one by one.
const MOST_WINDOWS: usize = 4;

/// Where some neighbours along an axis lie, from the start of any line across it.
#[derive(Default)]
pub(super) struct Lanes {
    places: [usize; LANES],
    y: [u32; LANES],
    x: [u32; LANES],
    exists: Mask,
    /// Whether each follows the last in memory.
    is_run: bool,
    /// Where stretches of sixteen elements start, and which lanes lie in each.
    windows: [(usize, Mask); MOST_WINDOWS],
    window_count: usize,
    /// Where each lies within its window.
    sources: [u32; LANES],
}

impl Lanes {
    pub fn along(axis: &Axis, range: Range<usize>) -> Vec<Self> {
        let count = range.len().div_ceil(LANES);
        let mut steps = axis.steps(range);
        Vec::from_iter((0..count).map(|_| Self::of(steps.by_ref().take(LANES))))
    }

    fn of(steps: impl Iterator<Item = Step>) -> Self {
        let (mut lanes, mut start) = (Self { is_run: true, ..Self::default() }, 0);
        for (at, step) in (0..LANES).zip(steps) {
            (lanes.places[at], lanes.y[at], lanes.x[at]) =
                (step.place, step.y as u32, step.x as u32);
            lanes.exists |= 1 << at;
            lanes.is_run &= step.place == lanes.places[0].wrapping_add(at);
            if at == 0 || step.place.wrapping_sub(start) >= LANES {
                (start, lanes.window_count) = (step.place, lanes.window_count + 1);
            }
            lanes.sources[at] = step.place.wrapping_sub(start) as u32;
            if let Some(window) = lanes.windows.get_mut(lanes.window_count - 1) {
                *window = (start, window.1 | 1 << at);
            }
        }
        lanes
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
    fn inside(&self, simd: impl Simd, line: Step, lanes: &Lanes) -> Mask {
        let Some([height, width]) = self.image else { return lanes.exists };
        lanes.exists
            & simd.below(&lanes.y, line.y as u32, height)
            & simd.below(&lanes.x, line.x as u32, width)
    }

    #[inline(always)]
    fn window(&self, line: Step, start: usize) -> Option<&'a [Cell<T>; LANES]> {
        self.direct.get(line.place.wrapping_add(start)..)?.first_chunk()
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, line: Step, lanes: &Lanes) {
        prefetch(self.direct, line.place.wrapping_add(lanes.places[LANES / 2]));
    }

    /// An entry outside the image is zero.
    #[inline(always)]
    pub(super) fn read<S: Simd<Real = T>>(&self, simd: S, line: Step, lanes: &Lanes) -> S::Vector {
        let inside = self.inside(simd, line, lanes);
        'by_windows: {
            if lanes.is_run {
                let Some(run) = self.window(line, lanes.places[0]) else { break 'by_windows };
                return simd.load(run, inside);
            }
            let Some(windows) = lanes.windows.get(..lanes.window_count) else { break 'by_windows };
            let mut vector = simd.splat(T::ZERO);
            for &(start, mask) in windows {
                let Some(window) = self.window(line, start) else { break 'by_windows };
                let window = simd.load(window, Mask::MAX);
                vector = simd.pick(vector, mask & inside, window, &lanes.sources);
            }
            return vector;
        }
        simd.vector(self.read_singly(line.place, lanes, inside))
    }

    #[inline(never)]
    fn read_singly(&self, start: usize, lanes: &Lanes, inside: Mask) -> [T; LANES] {
        let mut values = [T::ZERO; LANES];
        each_type!(self.elements, |cells| for at in lanes_in(inside) {
            values[at] = cells[start.wrapping_add(lanes.places[at])].get().load();
        });
        values
    }

    /// Stores values, or adds them to what is there. Those outside the image are dropped.
    #[inline(always)]
    pub(super) fn write<S: Simd<Real = T>>(
        &self,
        simd: S,
        (line, lanes): (Step, &Lanes),
        values: S::Vector,
        adds: bool,
    ) {
        let inside = self.inside(simd, line, lanes);
        match self.window(line, lanes.places[0]).filter(|_| lanes.is_run) {
            Some(run) if adds => simd.store(run, inside, simd.add(simd.load(run, inside), values)),
            Some(run) => simd.store(run, inside, values),
            None => self.write_singly((line.place, lanes, inside), &simd.values(values), adds),
        }
    }

    #[inline(never)]
    fn write_singly(
        &self,
        (start, lanes, inside): (usize, &Lanes, Mask),
        values: &[T; LANES],
        adds: bool,
    ) {
        each_type!(self.elements, |cells| for at in lanes_in(inside) {
            let cell = &cells[start.wrapping_add(lanes.places[at])];
            let value = if adds { values[at].add(cell.get().load()) } else { values[at] };
            cell.set(Stored::store(value));
        });
    }
}

/// Whether a matrix with these axes is best read down its columns.
pub(super) fn runs_down(rows: &Axis, columns: &Axis) -> bool {
    rows.run_length() >= LANES / 2 && rows.run_length() > columns.run_length()
}
