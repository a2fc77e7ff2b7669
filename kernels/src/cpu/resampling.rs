//! Images at another size. `resample.cu` has the same formulas.

use super::elements::Access;
use super::images::{FIRST_SPATIAL_DIM, fill_images, place};
use crate::kernel::{Resampling, Sampling};

/// The pixels that bilinear sampling reads for each one that it writes.
const BILINEAR_TAPS: usize = 4;

/// A coordinate along one axis that is read, and how much it counts.
#[derive(Clone, Copy)]
struct Tap {
    at: usize,
    weight: f64,
}

pub(super) fn resample(access: &Access<'_>, resampling: &Resampling<'_>) {
    let input = resampling.input();
    let out = resampling.out();
    let rows = taps_of_output(resampling, 0);
    let columns = taps_of_output(resampling, 1);

    let shrinkage = input.layout.numel().div_ceil(out.layout.numel().max(1));
    fill_images(access, input, out, BILINEAR_TAPS * shrinkage, |[n, c, y, x], source| {
        let mut sum = 0.0;
        for row in &rows[y] {
            for column in &columns[x] {
                let value = source.get::<f64>(place(&input.layout, [n, c, row.at, column.at]));
                sum += row.weight * column.weight * value;
            }
        }
        sum
    });
}

/// For each coordinate that is written along an axis, the taps that are read.
fn taps_of_output(resampling: &Resampling<'_>, axis: usize) -> Vec<Vec<Tap>> {
    let dim = FIRST_SPATIAL_DIM + axis;
    let mut table = vec![Vec::new(); resampling.out().layout.shape[dim]];
    for resized_at in 0..resampling.resized.layout.shape[dim] {
        for tap in taps_in_original(resampling, axis, resized_at) {
            if resampling.transposed {
                table[tap.at].push(Tap { at: resized_at, weight: tap.weight });
            } else {
                table[resized_at].push(tap);
            }
        }
    }
    table
}

/// The pixels along one axis of the original that a resized pixel is made of.
fn taps_in_original(resampling: &Resampling<'_>, axis: usize, at: usize) -> Vec<Tap> {
    let original_size = resampling.original.layout.shape[FIRST_SPATIAL_DIM + axis];
    let resized_size = resampling.resized.layout.shape[FIRST_SPATIAL_DIM + axis];
    let scale = resampling.scale[axis];
    let last = original_size - 1;
    match resampling.sampling {
        Sampling::Nearest => {
            // PyTorch finds this position in single precision.
            let position = at as f32 * scale as f32;
            vec![Tap { at: last.min(position as usize), weight: 1.0 }]
        }
        Sampling::Area => {
            let start = at * original_size / resized_size;
            let end = ((at + 1) * original_size).div_ceil(resized_size);
            let weight = 1.0 / (end - start) as f64;
            (start..end).map(|at| Tap { at, weight }).collect()
        }
        Sampling::Linear => taps_around(((at as f64 + 0.5) * scale - 0.5).max(0.0), last),
        Sampling::LinearFromCorners => taps_around(at as f64 * scale, last),
    }
}

/// The pixels on either side of a position, or at the image's edge only the last one.
fn taps_around(position: f64, last: usize) -> Vec<Tap> {
    let first = position as usize;
    if first >= last {
        return vec![Tap { at: last, weight: 1.0 }];
    }
    let share = position - first as f64;
    vec![Tap { at: first, weight: 1.0 - share }, Tap { at: first + 1, weight: share }]
}
