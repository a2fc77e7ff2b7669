//! Both precisions in NEON, which every 64-bit Arm has.

use std::arch::aarch64::*;
use std::array::from_fn;
use std::marker::PhantomData;
use std::mem::transmute;

use super::instructions::{LANES, Simd};

/// NEON for numbers of the type `T`. A vector takes four registers in `f32`, and eight in `f64`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Neon<T>(pub PhantomData<T>);

macro_rules! neon {
    ($instructions:expr) => {
        // SAFETY: this module is compiled only for processors with NEON. Registers and arrays of
        // one size are plain bits.
        unsafe { $instructions }
    };
}

/// The methods that both precisions have alike, from the names of their instructions.
macro_rules! arithmetic {
    ($splat:ident, $mul_add:ident, $($method:ident: $instruction:ident),*) => {
        #[inline(always)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            work()
        }

        #[inline(always)]
        fn vector(self, values: [Self::Real; LANES]) -> Self::Vector {
            neon!(transmute::<[Self::Real; LANES], Self::Vector>(values))
        }

        #[inline(always)]
        fn values(self, vector: Self::Vector) -> [Self::Real; LANES] {
            neon!(transmute::<Self::Vector, [Self::Real; LANES]>(vector))
        }

        #[inline(always)]
        fn splat(self, value: Self::Real) -> Self::Vector {
            [neon!($splat(value)); _]
        }

        #[inline(always)]
        fn mul_add(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector {
            from_fn(|at| neon!($mul_add(sum[at], left[at], right[at])))
        }

        $(#[inline(always)]
        fn $method(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
            from_fn(|at| neon!($instruction(left[at], right[at])))
        })*
    };
}

/// The lanes of a register in `f32`.
const QUARTER: usize = LANES / 4;

impl Simd for Neon<f32> {
    type Real = f32;
    type Vector = [float32x4_t; 4];
    const ROWS: usize = 6;
    const SPAN: usize = 1;

    arithmetic!(vdupq_n_f32, vfmaq_f32, add: vaddq_f32, sub: vsubq_f32, mul: vmulq_f32);

    #[inline(always)]
    fn transpose(self, rows: &mut [Self::Vector; LANES]) {
        let before = *rows;
        for down in 0..LANES / QUARTER {
            for across in 0..LANES / QUARTER {
                let square = transpose_four(from_fn(|at| before[down * QUARTER + at][across]));
                for (at, column) in square.into_iter().enumerate() {
                    rows[across * QUARTER + at][down] = column;
                }
            }
        }
    }
}

#[inline(always)]
fn transpose_four(mut rows: [float32x4_t; QUARTER]) -> [float32x4_t; QUARTER] {
    for _ in 0..QUARTER.ilog2() {
        let [a, b, c, d] = rows;
        rows = neon!([vzip1q_f32(a, c), vzip2q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(b, d)]);
    }
    rows
}

impl Simd for Neon<f64> {
    type Real = f64;
    type Vector = [float64x2_t; 8];
    const ROWS: usize = 2;
    const SPAN: usize = 1;

    arithmetic!(vdupq_n_f64, vfmaq_f64, add: vaddq_f64, sub: vsubq_f64, mul: vmulq_f64);
}
