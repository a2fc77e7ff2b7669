//! The transforms between squares of pixels or taps and their sixteen *frequencies*.
//!
//! Each works on one line, and is applied down a square and then across it. Its lanes are channels.
//! The only factor is a half, so sums of small whole numbers stay exact.

use crate::cpu::scratch::Chunk;
use crate::cpu::simd::Simd;

/// The side of a square of frequencies, and of the input pixels that make one.
pub(super) const SIDE: usize = 4;
/// The side of a square of the output.
pub(super) const OUT_SIDE: usize = 2;
/// The side of a filter.
pub(super) const TAPS: usize = 3;
pub(super) const FREQUENCIES: usize = SIDE * SIDE;

/// Which staged chunk holds each entry of a square.
pub(super) type Square<const N: usize> = [[u16; N]; N];

/// A linear map from a line of `FROM` entries to one of `TO`.
pub(super) trait Transform<const FROM: usize, const TO: usize> {
    fn line<S: Simd<Real = f32>>(simd: S, line: [S::Vector; FROM]) -> [S::Vector; TO];

    #[inline(always)]
    fn square<S: Simd<Real = f32>>(
        simd: S,
        square: [[S::Vector; FROM]; FROM],
    ) -> [[S::Vector; TO]; TO] {
        let zero = simd.splat(0.0);
        let mut halfway = [[zero; FROM]; TO];
        for across in 0..FROM {
            let mut column = [zero; FROM];
            for down in 0..FROM {
                column[down] = square[down][across];
            }
            let column = Self::line(simd, column);
            for down in 0..TO {
                halfway[down][across] = column[down];
            }
        }
        let mut result = [[zero; TO]; TO];
        for down in 0..TO {
            result[down] = Self::line(simd, halfway[down]);
        }
        result
    }
}

/// From input pixels. This is `Bᵀ` in Lavin and Gray's "Fast Algorithms for Convolutional Neural
/// Networks".
pub(super) struct Input;

impl Transform<SIDE, SIDE> for Input {
    #[inline(always)]
    fn line<S: Simd<Real = f32>>(simd: S, [a, b, c, d]: [S::Vector; SIDE]) -> [S::Vector; SIDE] {
        [simd.sub(a, c), simd.add(b, c), simd.sub(c, b), simd.sub(b, d)]
    }
}

/// From a filter's taps by `G`, and to their gradient by `Gᵀ`.
pub(super) struct Filter;

impl Transform<TAPS, SIDE> for Filter {
    #[inline(always)]
    fn line<S: Simd<Real = f32>>(simd: S, [a, b, c]: [S::Vector; TAPS]) -> [S::Vector; SIDE] {
        let half = simd.splat(0.5);
        let ends = simd.add(a, c);
        [a, simd.mul(half, simd.add(ends, b)), simd.mul(half, simd.sub(ends, b)), c]
    }
}

impl Transform<SIDE, TAPS> for Filter {
    #[inline(always)]
    fn line<S: Simd<Real = f32>>(simd: S, [a, b, c, d]: [S::Vector; SIDE]) -> [S::Vector; TAPS] {
        let half = simd.splat(0.5);
        let mean = simd.mul(half, simd.add(b, c));
        [simd.add(a, mean), simd.mul(half, simd.sub(b, c)), simd.add(mean, d)]
    }
}

/// To output pixels by `Aᵀ`, and from their gradient by `A`.
pub(super) struct Output;

impl Transform<SIDE, OUT_SIDE> for Output {
    #[inline(always)]
    fn line<S: Simd<Real = f32>>(
        simd: S,
        [a, b, c, d]: [S::Vector; SIDE],
    ) -> [S::Vector; OUT_SIDE] {
        [simd.add(simd.add(a, b), c), simd.sub(simd.sub(b, c), d)]
    }
}

impl Transform<OUT_SIDE, SIDE> for Output {
    #[inline(always)]
    fn line<S: Simd<Real = f32>>(simd: S, [a, b]: [S::Vector; OUT_SIDE]) -> [S::Vector; SIDE] {
        [a, simd.add(a, b), simd.sub(a, b), simd.sub(simd.splat(0.0), b)]
    }
}

/// The chunks in a row of a plane.
pub(super) const ROW_CHUNKS: usize = 4;

/// Writes the frequencies of each square into a row of `planes`, which are `PITCH` chunks apart.
#[inline(never)]
pub(super) fn to_planes<
    S: Simd<Real = f32>,
    T: Transform<N, SIDE>,
    const N: usize,
    const PITCH: usize,
>(
    simd: S,
    staged: &[Chunk<f32>],
    squares: &[Square<N>],
    planes: &mut [Chunk<f32>],
) {
    simd.enter(
        #[inline(always)]
        move || {
            for (row, square) in squares.iter().enumerate() {
                let mut entries = [[simd.splat(0.0); N]; N];
                for down in 0..N {
                    for across in 0..N {
                        entries[down][across] =
                            simd.vector(staged[usize::from(square[down][across])].0);
                    }
                }
                let frequencies = T::square(simd, entries);
                let planes = &mut planes[row * ROW_CHUNKS..][..=(FREQUENCIES - 1) * PITCH];
                for at in 0..FREQUENCIES {
                    planes[at * PITCH].0 = simd.values(frequencies[at / SIDE][at % SIDE]);
                }
            }
        },
    );
}

/// The way back from [`to_planes`].
#[inline(never)]
pub(super) fn from_planes<
    S: Simd<Real = f32>,
    T: Transform<SIDE, N>,
    const N: usize,
    const PITCH: usize,
>(
    simd: S,
    planes: &[Chunk<f32>],
    squares: &[Square<N>],
    staged: &mut [Chunk<f32>],
) {
    simd.enter(
        #[inline(always)]
        move || {
            for (row, square) in squares.iter().enumerate() {
                let planes = &planes[row * ROW_CHUNKS..][..=(FREQUENCIES - 1) * PITCH];
                let mut frequencies = [[simd.splat(0.0); SIDE]; SIDE];
                for at in 0..FREQUENCIES {
                    frequencies[at / SIDE][at % SIDE] = simd.vector(planes[at * PITCH].0);
                }
                let entries = T::square(simd, frequencies);
                for down in 0..N {
                    for across in 0..N {
                        staged[usize::from(square[down][across])].0 =
                            simd.values(entries[down][across]);
                    }
                }
            }
        },
    );
}
