//! Maxima and means over sliding windows.

use std::hint::select_unpredictable;
use std::iter::StepBy;
use std::ops::Range;

use super::elements::{Access, Elements, RUN};
use super::images::{FIRST_SPATIAL_DIM, Index, fill_images, index_of, place, shape_of};
use super::number::Number;
use super::reduce::beats;
use super::simd::{LANES, widely};
use super::threads;
use crate::buffer::View;
use crate::kernel::{Reduction, Window};
use crate::layout::Layout;
use crate::walk::pieces;

// The axes of a window.
const DOWN: usize = 0;
const ACROSS: usize = 1;

// The dimensions of an image along which windows are pooled together.
const CHANNELS: usize = 1;
const WIDTH: usize = 3;

/// The coordinates along one axis of `image` that a window covers, without those in the padding.
fn covered(window: &Window, image: &Layout, axis: usize, number: usize) -> StepBy<Range<usize>> {
    let padding = window.padding[axis];
    let dilation = window.dilation[axis];
    let corner = number * window.stride[axis];
    let skipped = padding.saturating_sub(corner).next_multiple_of(dilation);
    let start = corner + skipped - padding;
    let end = (corner + (window.size[axis] - 1) * dilation + 1).saturating_sub(padding);
    (start..end.min(image.shape[FIRST_SPATIAL_DIM + axis])).step_by(dilation)
}

fn area(window: &Window) -> f64 {
    window.size[DOWN] as f64 * window.size[ACROSS] as f64
}

/// Evenly spaced numbers.
#[derive(Clone, Copy)]
struct Series {
    first: usize,
    step: usize,
}

/// The position of the maximum of a window that has met no element yet.
const NOT_FOUND: i64 = -1;

/// The largest element so far in each of a run of windows.
struct Maxima<T> {
    values: [T; RUN],
    /// Where each was found in its image, as `y * w + x`.
    positions: [i64; RUN],
    candidates: [T; RUN],
}

impl<T: Number> Maxima<T> {
    fn new() -> Self {
        Self { values: [T::ZERO; RUN], positions: [0; RUN], candidates: [T::ZERO; RUN] }
    }

    fn reset(&mut self, count: usize) {
        self.values[..count].fill(T::minus_infinity());
        self.positions[..count].fill(NOT_FOUND);
    }

    /// Shows some of the windows one more element each.
    fn meet(
        &mut self,
        windows: Range<usize>,
        source: Elements<'_>,
        places: Series,
        positions: Series,
    ) {
        let candidates = &mut self.candidates[..windows.len()];
        source.load(places.first, places.step, candidates);
        let Series { first, step } = positions;
        let best = self.values[windows.clone()].iter_mut().zip(&mut self.positions[windows]);
        widely(
            #[inline(always)]
            || {
                // With no branch, the loop runs in vectors.
                for (at, ((value, position), &mut candidate)) in best.zip(candidates).enumerate() {
                    let wins = (*position == NOT_FOUND) | beats(Reduction::Max, candidate, *value);
                    *value = select_unpredictable(wins, candidate, *value);
                    *position = select_unpredictable(wins, (first + at * step) as i64, *position);
                }
            },
        );
    }

    /// Shows a row of the input to `count` windows at one position in neighbouring channels.
    fn meet_in_channels(&mut self, row: &InputRow<'_>, first_window: Index, count: usize) {
        for x in covered(row.window, row.image, ACROSS, first_window[WIDTH]) {
            let places = Series { first: row.place(x), step: row.image.strides[CHANNELS] };
            let positions = Series { first: row.position(x), step: 0 };
            self.meet(0..count, row.source, places, positions);
        }
    }

    /// Shows a row of the input to windows that are neighbours in a row, one tap at a time.
    fn meet_in_row(&mut self, row: &InputRow<'_>, windows: &Range<usize>) {
        let stride = row.window.stride[ACROSS];
        let padding = row.window.padding[ACROSS];
        for tap in 0..row.window.size[ACROSS] {
            let offset = tap * row.window.dilation[ACROSS];
            let first_reaching = |x: usize| (x + padding).saturating_sub(offset).div_ceil(stride);
            // The windows in which this tap lies inside the image.
            let start = first_reaching(0).max(windows.start);
            let end = first_reaching(row.image.shape[WIDTH]).min(windows.end);
            if start >= end {
                continue;
            }
            let x = start * stride + offset - padding;
            let places = Series { first: row.place(x), step: stride * row.image.strides[WIDTH] };
            let positions = Series { first: row.position(x), step: stride };
            self.meet(start - windows.start..end - windows.start, row.source, places, positions);
        }
    }
}

/// One row of one image of the input.
struct InputRow<'a> {
    window: &'a Window,
    image: &'a Layout,
    source: Elements<'a>,
    n: usize,
    c: usize,
    y: usize,
}

impl InputRow<'_> {
    fn place(&self, x: usize) -> usize {
        place(self.image, [self.n, self.c, self.y, x])
    }

    fn position(&self, x: usize) -> usize {
        self.y * self.image.shape[WIDTH] + x
    }
}

pub(super) fn max_pool<T: Number>(
    access: &Access<'_>,
    window: &Window,
    input: &View<'_>,
    out: &View<'_>,
    indices: &View<'_>,
) {
    let image = &input.layout;
    let shape = shape_of(out);
    // Neighbours in a row are pooled together, or in narrow results the windows of all channels.
    let is_wide = shape[WIDTH] >= shape[CHANNELS].min(LANES);
    let dim = if is_wide && window.size[ACROSS] <= image.shape[WIDTH] { WIDTH } else { CHANNELS };
    // A line is all windows along that dimension.
    let line_length = shape[dim];
    let mut line_shape = shape;
    line_shape[dim] = 1;

    let pool_run = |maxima: &mut Maxima<T>, line: usize, run: Range<usize>| {
        let mut first = index_of(line, line_shape);
        first[dim] = run.start;
        let [n, c, window_row, _] = first;
        let source = access.elements(input);

        maxima.reset(run.len());
        for y in covered(window, image, DOWN, window_row).take_while(|_| access.goes_on()) {
            let row = InputRow { window, image, source, n, c, y };
            if dim == WIDTH {
                maxima.meet_in_row(&row, &run);
            } else {
                maxima.meet_in_channels(&row, first, run.len());
            }
        }

        // A window that lies wholly in the padding reports position 0.
        let positions = &mut maxima.positions[..run.len()];
        for position in positions.iter_mut() {
            *position = (*position).max(0);
        }
        let values = &maxima.values[..run.len()];
        let positions_start = place(&indices.layout, first);
        access.elements(indices).store(positions_start, indices.layout.strides[dim], positions);
        access.elements(out).store(place(&out.layout, first), out.layout.strides[dim], values);
    };

    let work_per_line = line_length.saturating_mul(area(window) as usize);
    threads::share_ranges(line_shape.iter().product(), work_per_line, &|lines| {
        let mut maxima = Maxima::new();
        for line in lines {
            for run in pieces(line_length, RUN) {
                pool_run(&mut maxima, line, run);
            }
        }
    });
}

/// How many elements a window counts along an axis of `image`. Those past the padding do not count.
fn counted(window: &Window, image: &Layout, axis: usize, number: usize) -> f64 {
    let padded = image.shape[FIRST_SPATIAL_DIM + axis] + 2 * window.padding[axis];
    window.size[axis].min(padded - number * window.stride[axis]) as f64
}

pub(super) fn avg_pool(access: &Access<'_>, window: &Window, input: &View<'_>, out: &View<'_>) {
    let image = &input.layout;
    fill_images(access, input, out, area(window) as usize, |[n, c, y, x], source| {
        let mut sum = 0.0;
        for row in covered(window, image, DOWN, y) {
            for column in covered(window, image, ACROSS, x) {
                sum += source.get::<f64>(place(image, [n, c, row, column]));
            }
        }
        sum / (counted(window, image, DOWN, y) * counted(window, image, ACROSS, x))
    });
}

pub(super) fn avg_pool_grad(access: &Access<'_>, window: &Window, grad: &View<'_>, out: &View<'_>) {
    let image = &out.layout;
    let covering_windows = |axis: usize, at: usize| {
        let padded = at + window.padding[axis];
        let stride = window.stride[axis];
        let first = (padded + 1).saturating_sub(window.size[axis]).div_ceil(stride);
        first..grad.layout.shape[FIRST_SPATIAL_DIM + axis].min(padded / stride + 1)
    };
    fill_images(access, grad, out, area(window) as usize, |[n, c, y, x], source| {
        let mut sum = 0.0;
        for row in covering_windows(DOWN, y) {
            let height = counted(window, image, DOWN, row);
            for column in covering_windows(ACROSS, x) {
                let of_mean = source.get::<f64>(place(&grad.layout, [n, c, row, column]));
                sum += of_mean / (height * counted(window, image, ACROSS, column));
            }
        }
        sum
    });
}
