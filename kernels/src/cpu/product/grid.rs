//! Reading and writing a matrix whose entries are scattered, sixteen at a time.

use std::cell::Cell;
use std::ops::Range;

use crate::cpu::convert::{Half, Widens};
use crate::cpu::elements::{Access, Direct, Elements, each_type};
use crate::cpu::number::Stored;
use crate::cpu::simd::{LANES, Mask, Simd, lanes_in, prefetch};
use crate::unfold::{Axis, Matrix, Step, WriteMode};
use crate::walk::pieces;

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
        let stays_on_pixel = axis.dims.iter().all(|dim| dim.step.y == 0 && dim.step.x == 0);
        let run_length = axis.run_length();
        let lanes_of = |sixteen: Range<usize>| {
            let first = entries.start + sixteen.start;
            let mut steps = axis.steps(first..first + sixteen.len());
            if stays_on_pixel && first % run_length + sixteen.len() <= run_length {
                Self::run(steps.next().unwrap_or_default().place, sixteen.len())
            } else {
                Self::of(steps)
            }
        };
        pieces(entries.len(), LANES).map(lanes_of).collect()
    }

    /// The most common case, which needs no look at each entry.
    fn run(first: usize, count: usize) -> Self {
        Self {
            places: std::array::from_fn(|at| first.wrapping_add(at)),
            exists: Mask::MAX >> (LANES - count),
            is_run: true,
            ..Self::default()
        }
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
    pub(super) elements: Elements<'a>,
    /// The same elements if they are stored as `T`, which lets vectors load them. Otherwise empty.
    direct: &'a [Cell<T>],
    origin: Step,
    pub(super) rows: Axis,
    pub(super) columns: Axis,
    /// The image's height and width, if some entries lie outside it.
    image: Option<[u32; 2]>,
}

impl<'a, T: Direct> Grid<'a, T> {
    /// Whether the elements can be of half precision, which is computed in `f32`.
    const WIDENS: bool = size_of::<T>() == size_of::<f32>();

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

    /// The place of the first entry and the two strides, if all entries are evenly spaced.
    pub(super) fn as_strided(&self) -> Option<(usize, [usize; 2])> {
        let strides = [self.rows.stride()?, self.columns.stride()?];
        self.image.is_none().then_some((self.origin.place, strides))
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

    /// Sixteen elements from `start` in a line, if all are in the buffer and vectors can load them.
    #[inline(always)]
    fn load<S: Simd<Real = T>>(
        &self,
        simd: S,
        line: Step,
        start: usize,
        mask: Mask,
    ) -> Option<S::Vector> {
        let place = line.place.wrapping_add(start);
        if let Some(cells) = sixteen(self.direct, place) {
            return Some(simd.load(cells, mask));
        }
        let whole = match self.elements {
            Elements::F16(cells) if Self::WIDENS => Widens::widen(simd, sixteen(cells, place)?),
            Elements::BF16(cells) if Self::WIDENS => Widens::widen(simd, sixteen(cells, place)?),
            _ => return None,
        };
        Some(simd.keep(mask, whole))
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, line: Step, lanes: &Lanes) {
        let place = line.place.wrapping_add(lanes.places[LANES / 2]);
        match self.elements {
            Elements::F16(cells) if Self::WIDENS => prefetch(cells, place),
            Elements::BF16(cells) if Self::WIDENS => prefetch(cells, place),
            _ => prefetch(self.direct, place),
        }
    }

    /// Reads entries of a line. One that lies outside the image is zero.
    #[inline(always)]
    pub(super) fn read<S: Simd<Real = T>>(&self, simd: S, line: Step, lanes: &Lanes) -> S::Vector {
        let inside = self.inside(simd, line, lanes);
        // Leaving this block falls back to reading one entry at a time.
        'in_vectors: {
            if lanes.is_run {
                let Some(run) = self.load(simd, line, lanes.places[0], inside) else {
                    break 'in_vectors;
                };
                return run;
            }
            let Some(stretches) = lanes.stretches.get(..lanes.stretch_count) else {
                break 'in_vectors;
            };
            let mut vector = simd.splat(T::ZERO);
            for stretch in stretches {
                let Some(loaded) = self.load(simd, line, stretch.start, Mask::MAX) else {
                    break 'in_vectors;
                };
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
        let place = line.place.wrapping_add(lanes.places[0]);
        if lanes.is_run
            && let Some(run) = sixteen(self.direct, place)
        {
            return match mode {
                WriteMode::Add => simd.store(run, inside, simd.add(simd.load(run, inside), values)),
                WriteMode::Replace => simd.store(run, inside, values),
            };
        }
        // No mask can spare single halves, so only whole vectors of them are written at once.
        let narrows = Self::WIDENS && lanes.is_run && inside == Mask::MAX;
        match self.elements {
            Elements::F16(cells) if narrows => write_halves(simd, cells, place, values, mode),
            Elements::BF16(cells) if narrows => write_halves(simd, cells, place, values, mode),
            _ => self.write_singly(line.place, lanes, inside, &simd.values(values), mode),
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

#[inline(always)]
fn sixteen<E>(cells: &[Cell<E>], place: usize) -> Option<&[Cell<E>; LANES]> {
    cells.get(place..)?.first_chunk()
}

#[inline(always)]
fn write_halves<S: Simd, H: Half>(
    simd: S,
    cells: &[Cell<H>],
    place: usize,
    values: S::Vector,
    mode: WriteMode,
) {
    let cells = sixteen(cells, place).expect("the entries are in the buffer");
    let values = match mode {
        WriteMode::Add => simd.add(H::widen(simd, cells), values),
        WriteMode::Replace => values,
    };
    H::narrow(simd, values, cells);
}

fn step_to_last(axis: &Axis) -> Step {
    axis.steps(axis.len().saturating_sub(1)..axis.len()).next().unwrap_or_default()
}

/// Whether a matrix with these axes is best read down its columns. Runs of less than half a vector
/// do not pay for the transposing.
pub(super) fn runs_down(rows: &Axis, columns: &Axis) -> bool {
    rows.run_length() >= LANES / 2 && rows.run_length() > columns.run_length()
}
