//! Reading and writing a matrix whose entries are scattered, sixteen at a time.

use std::cell::Cell;
use std::ops::Range;

use crate::cpu::elements::{Access, Direct, Elements, each_type};
use crate::cpu::number::Stored;
use crate::cpu::simd::{LANES, Mask, Simd, lanes_in, prefetch};
use crate::unfold::{Axis, Matrix, Step, WriteMode};

/// Entries that lie in more stretches than this are read one by one.
const MOST_STRETCHES: usize = 4;

/// Sixteen neighbouring elements, which one instruction can load.
#[derive(Clone, Copy, Default)]
struct Stretch {
    start: usize,
    /// The lanes whose entries are among these elements.
    lanes: Mask,
}

/// Where up to sixteen neighbours along an axis lie, from the start of any line across that axis.
#[derive(Default)]
pub(super) struct Lanes {
    places: [usize; LANES],
    y: [u32; LANES],
    x: [u32; LANES],
    /// The lanes that have an entry.
    exists: Mask,
    /// Whether each entry follows the last in memory.
    is_run: bool,
    stretches: [Stretch; MOST_STRETCHES],
    /// This can be more than `stretches` holds.
    stretch_count: usize,
    /// Where each entry lies within its stretch.
    sources: [u32; LANES],
}

impl Lanes {
    /// The lanes of each sixteen of some entries.
    pub(super) fn along(axis: &Axis, entries: Range<usize>) -> Vec<Self> {
        let count = entries.len().div_ceil(LANES);
        let mut steps = axis.steps(entries);
        (0..count).map(|_| Self::of(steps.by_ref().take(LANES))).collect()
    }

    fn of(steps: impl Iterator<Item = Step>) -> Self {
        let mut lanes = Self { is_run: true, ..Self::default() };
        let mut stretch_start = 0;
        for (at, step) in (0..LANES).zip(steps) {
            lanes.places[at] = step.place;
            lanes.y[at] = step.y as u32;
            lanes.x[at] = step.x as u32;
            lanes.exists |= 1 << at;
            lanes.is_run &= step.place == lanes.places[0].wrapping_add(at);

            if at == 0 || step.place.wrapping_sub(stretch_start) >= LANES {
                stretch_start = step.place;
                lanes.stretch_count += 1;
            }
            lanes.sources[at] = step.place.wrapping_sub(stretch_start) as u32;
            if let Some(stretch) = lanes.stretches.get_mut(lanes.stretch_count - 1) {
                stretch.start = stretch_start;
                stretch.lanes |= 1 << at;
            }
        }
        lanes
    }
}

/// One group's matrix.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Grid<'a, T> {
    elements: Elements<'a>,
    /// The same elements if they are stored as `T`, which lets vectors load them. Otherwise empty.
    direct: &'a [Cell<T>],
    origin: Step,
    pub(super) rows: Axis,
    pub(super) columns: Axis,
    /// The image's height and width, if some entries lie outside it.
    image: Option<[u32; 2]>,
}

impl<'a, T: Direct> Grid<'a, T> {
    pub(super) fn of(access: &'a Access<'_>, matrix: &Matrix<'a>, group: usize) -> Self {
        let Matrix { view, rows, columns, .. } = *matrix;
        let elements = access.elements(view);
        let mut origin = matrix.origin_of(group);
        origin.place = origin.place.wrapping_add(view.layout.offset);

        let [height, width] = matrix.image;
        let is_outside = |corner: Step| corner.y >= height || corner.x >= width;
        let far_corner = origin.plus(step_to_last(&rows)).plus(step_to_last(&columns));
        let has_padding = is_outside(origin) || is_outside(far_corner);
        let image = has_padding.then_some([height as u32, width as u32]);
        Self { elements, direct: T::direct(elements), origin, rows, columns, image }
    }

    /// A row-major matrix in scratch space.
    pub(in crate::cpu) fn over(values: &'a mut [T], rows: usize, columns: usize) -> Self {
        let direct = Cell::from_mut(values).as_slice_of_cells();
        Self {
            elements: T::elements(direct),
            direct,
            origin: Step::default(),
            rows: Axis::plain(rows, columns),
            columns: Axis::plain(columns, 1),
            image: None,
        }
    }

    pub(in crate::cpu) fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// Where each of some rows starts.
    pub(super) fn lines(&self, rows: Range<usize>) -> Vec<Step> {
        self.rows.steps(rows).map(|step| self.origin.plus(step)).collect()
    }

    /// The lanes whose entries exist and lie inside the image.
    #[inline(always)]
    fn inside(&self, simd: impl Simd, line: Step, lanes: &Lanes) -> Mask {
        let Some([height, width]) = self.image else { return lanes.exists };
        lanes.exists
            & simd.below(&lanes.y, line.y as u32, height)
            & simd.below(&lanes.x, line.x as u32, width)
    }

    /// Sixteen elements from `start` in a line, if all are in the buffer and stored as `T`.
    #[inline(always)]
    fn cells(&self, line: Step, start: usize) -> Option<&'a [Cell<T>; LANES]> {
        self.direct.get(line.place.wrapping_add(start)..)?.first_chunk()
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, line: Step, lanes: &Lanes) {
        prefetch(self.direct, line.place.wrapping_add(lanes.places[LANES / 2]));
    }

    /// Reads entries of a line. One that lies outside the image is zero.
    #[inline(always)]
    pub(super) fn read<S: Simd<Real = T>>(&self, simd: S, line: Step, lanes: &Lanes) -> S::Vector {
        let inside = self.inside(simd, line, lanes);
        // Leaving this block falls back to reading one entry at a time.
        'in_vectors: {
            if lanes.is_run {
                let Some(run) = self.cells(line, lanes.places[0]) else { break 'in_vectors };
                return simd.load(run, inside);
            }
            let Some(stretches) = lanes.stretches.get(..lanes.stretch_count) else {
                break 'in_vectors;
            };
            let mut vector = simd.splat(T::ZERO);
            for stretch in stretches {
                let Some(cells) = self.cells(line, stretch.start) else { break 'in_vectors };
                let loaded = simd.load(cells, Mask::MAX);
                vector = simd.pick(vector, stretch.lanes & inside, loaded, &lanes.sources);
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

    /// Writes entries of a line. Those that lie outside the image are dropped.
    #[inline(always)]
    pub(super) fn write<S: Simd<Real = T>>(
        &self,
        simd: S,
        line: Step,
        lanes: &Lanes,
        values: S::Vector,
        mode: WriteMode,
    ) {
        let inside = self.inside(simd, line, lanes);
        if lanes.is_run
            && let Some(run) = self.cells(line, lanes.places[0])
        {
            match mode {
                WriteMode::Add => simd.store(run, inside, simd.add(simd.load(run, inside), values)),
                WriteMode::Replace => simd.store(run, inside, values),
            }
        } else {
            self.write_singly(line.place, lanes, inside, &simd.values(values), mode);
        }
    }

    #[inline(never)]
    fn write_singly(
        &self,
        start: usize,
        lanes: &Lanes,
        inside: Mask,
        values: &[T; LANES],
        mode: WriteMode,
    ) {
        each_type!(self.elements, |cells| for at in lanes_in(inside) {
            let cell = &cells[start.wrapping_add(lanes.places[at])];
            let value = match mode {
                WriteMode::Add => values[at].add(cell.get().load()),
                WriteMode::Replace => values[at],
            };
            cell.set(Stored::store(value));
        });
    }
}

fn step_to_last(axis: &Axis) -> Step {
    axis.steps(axis.len().saturating_sub(1)..axis.len()).next().unwrap_or_default()
}

/// Whether a matrix with these axes is best read down its columns. Runs of less than half a vector
/// do not pay for the transposing.
pub(super) fn runs_down(rows: &Axis, columns: &Axis) -> bool {
    rows.run_length() >= LANES / 2 && rows.run_length() > columns.run_length()
}
