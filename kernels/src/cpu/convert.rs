//! Sixteen stored elements at a time, to and from the `f32` in which they are computed.

use std::array::from_fn;
use std::cell::Cell;

use half::{bf16, f16};

use super::number::{Number, Stored};
use super::simd::{LANES, Simd, with_best};

/// A stored type that vectors of `f32` can be loaded from.
pub(super) trait Widens: Stored {
    fn widen<S: Simd>(simd: S, cells: &[Cell<Self>; LANES]) -> S::Vector;
}

/// A type of half precision.
pub(super) trait Half: Widens {
    /// Rounds to the nearest, and to the even one in a tie.
    fn narrow<S: Simd>(simd: S, vector: S::Vector, cells: &[Cell<Self>; LANES]);
}

impl Widens for f32 {
    #[inline(always)]
    fn widen<S: Simd>(simd: S, cells: &[Cell<Self>; LANES]) -> S::Vector {
        simd.vector(from_fn(|at| Number::from_f32(cells[at].get())))
    }
}

macro_rules! half {
    ($type:ty, $widen:ident, $narrow:ident) => {
        impl Widens for $type {
            #[inline(always)]
            fn widen<S: Simd>(simd: S, cells: &[Cell<Self>; LANES]) -> S::Vector {
                simd.$widen(from_fn(|at| cells[at].get().to_bits()))
            }
        }

        impl Half for $type {
            #[inline(always)]
            fn narrow<S: Simd>(simd: S, vector: S::Vector, cells: &[Cell<Self>; LANES]) {
                let bits = simd.$narrow(vector);
                for at in 0..LANES {
                    cells[at].set(Self::from_bits(bits[at]));
                }
            }
        }
    };
}

half!(f16, widen_f16, narrow_f16);
half!(bf16, widen_bf16, narrow_bf16);

/// Converts as many cells as there are values.
pub(super) fn widen_run<H: Half>(cells: &[Cell<H>], values: &mut [f32]) {
    let (cells, last_cells) = cells[..values.len()].as_chunks();
    let (values, last_values) = values.as_chunks_mut();
    with_best!(f32, |simd| simd.enter(
        #[inline(always)]
        || {
            for (values, cells) in values.iter_mut().zip(cells) {
                *values = simd.values(H::widen(simd, cells));
            }
        }
    ));
    for (value, cell) in last_values.iter_mut().zip(last_cells) {
        *value = cell.get().load();
    }
}

/// Fills as many cells as there are values.
pub(super) fn narrow_run<H: Half>(values: &[f32], cells: &[Cell<H>]) {
    let (cells, last_cells) = cells[..values.len()].as_chunks();
    let (values, last_values) = values.as_chunks();
    with_best!(f32, |simd| simd.enter(
        #[inline(always)]
        || {
            for (&values, cells) in values.iter().zip(cells) {
                H::narrow(simd, simd.vector(values), cells);
            }
        }
    ));
    for (&value, cell) in last_values.iter().zip(last_cells) {
        cell.set(H::store(value));
    }
}

#[cfg(test)]
mod tests {
    use std::marker::PhantomData;

    use super::*;
    use crate::cpu::simd::Baseline;

    fn is_same(ours: f32, theirs: f32) -> bool {
        ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan()
    }

    /// Compares with the `half` crate, which converts single elements.
    fn check<H: Half>(simd: impl Simd<Real = f32>, from_bits: fn(u16) -> H) {
        let narrows_alike = |values: [f32; LANES]| {
            let cells = from_fn(|_| Cell::new(from_bits(0)));
            H::narrow(simd, simd.vector(values), &cells);
            for (cell, value) in cells.iter().zip(values) {
                assert!(is_same(cell.get().load(), H::store(value).load()), "{value:e}");
            }
        };
        for first in (0..=u16::MAX).step_by(LANES) {
            let cells = from_fn(|at| Cell::new(from_bits(first + at as u16)));
            let wide = simd.values(H::widen(simd, &cells));
            for (cell, value) in cells.iter().zip(wide) {
                assert!(is_same(value, cell.get().load()), "{value:e}");
            }
        }
        // Rounding depends on the kept bits, the next one, and whether any lower one is set. Both
        // types drop at least thirteen bits, so these are all the cases.
        const LOW_BITS: u32 = 12;
        for first in (0..1 << (u32::BITS - LOW_BITS)).step_by(LANES) {
            for low in [0, 1, (1 << LOW_BITS) - 1] {
                narrows_alike(from_fn(|at| f32::from_bits((first + at as u32) << LOW_BITS | low)));
            }
        }
    }

    fn check_both(simd: impl Simd<Real = f32>) {
        check(simd, f16::from_bits);
        check(simd, bf16::from_bits);
    }

    #[test]
    fn every_half_widens_and_every_case_of_rounding_narrows_as_one_element_does() {
        check_both(Baseline::<f32>(PhantomData));
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = crate::cpu::simd::Avx2::detect() {
            check_both(simd);
        }
        with_best!(f32, |simd| check_both(simd));
    }
}
