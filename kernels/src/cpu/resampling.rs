//! Images at another size. `resample.cu` has the same formulas.

use super::elements::Access;
use super::pool::{fill_images, place};
use crate::{Resampling, Sampling};

/// The pixels along one axis of the original that a resized pixel is made of, with their weights.
fn taps(resampling: &Resampling<'_>, axis: usize, at: usize) -> Vec<(usize, f64)> {
    let [length, resized] =
        [&resampling.original, &resampling.resized].map(|view| view.layout.shape[2 + axis]);
    let (scale, last) = (resampling.scale[axis], length - 1);
    let position = match resampling.sampling {
        // PyTorch finds this one in single precision.
        Sampling::Nearest => return vec![(last.min((at as f32 * scale as f32) as usize), 1.0)],
        Sampling::Area => {
            let covered = at * length / resized..((at + 1) * length).div_ceil(resized);
            let weight = 1.0 / covered.len() as f64;
            return covered.map(|tap| (tap, weight)).collect();
        }
        Sampling::Linear => ((at as f64 + 0.5) * scale - 0.5).max(0.0),
        Sampling::LinearFromCorners => at as f64 * scale,
    };
    let first = last.min(position as usize);
    let share = position - first as f64;
    if first == last { vec![(last, 1.0)] } else { vec![(first, 1.0 - share), (first + 1, share)] }
}

pub(super) fn resample(access: &Access<'_>, resampling: &Resampling<'_>) {
    let Resampling { transposed, original, resized, .. } = resampling;
    let (input, out) = if *transposed { (resized, original) } else { (original, resized) };
    let [rows, columns] = [0, 1].map(|axis| {
        let mut sources = vec![Vec::new(); out.layout.shape[2 + axis]];
        for at in 0..resized.layout.shape[2 + axis] {
            for (tap, weight) in taps(resampling, axis, at) {
                let (written, read) = if *transposed { (tap, at) } else { (at, tap) };
                sources[written].push((read, weight));
            }
        }
        sources
    });
    let taps_each = 4 * input.layout.numel().div_ceil(out.layout.numel().max(1));
    fill_images(access, [input, out], taps_each, |[n, c, y, x], source| {
        let mut sum = 0.0;
        for &(row, down) in &rows[y] {
            for &(column, across) in &columns[x] {
                sum += down * across * source.get::<f64>(place(&input.layout, [n, c, row, column]));
            }
        }
        sum
    });
}
