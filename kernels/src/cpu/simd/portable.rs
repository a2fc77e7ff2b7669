//! Arrays in place of vectors, for processors whose own instructions are not written out.

use std::array::from_fn;
use std::marker::PhantomData;

use super::instructions::{LANES, Simd};
use crate::cpu::number::Number;

/// The instructions that every processor has, for numbers of the type `T`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Portable<T>(pub PhantomData<T>);

impl<T: Number> Simd for Portable<T> {
    type Real = T;
    type Vector = [T; LANES];
    const ROWS: usize = 2;
    const SPAN: usize = 1;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn vector(self, values: [T; LANES]) -> [T; LANES] {
        values
    }

    #[inline(always)]
    fn values(self, vector: [T; LANES]) -> [T; LANES] {
        vector
    }

    #[inline(always)]
    fn splat(self, value: T) -> [T; LANES] {
        [value; LANES]
    }

    #[inline(always)]
    fn add(self, left: [T; LANES], right: [T; LANES]) -> [T; LANES] {
        from_fn(|at| left[at].add(right[at]))
    }

    #[inline(always)]
    fn sub(self, left: [T; LANES], right: [T; LANES]) -> [T; LANES] {
        from_fn(|at| left[at].sub(right[at]))
    }

    #[inline(always)]
    fn mul(self, left: [T; LANES], right: [T; LANES]) -> [T; LANES] {
        from_fn(|at| left[at].mul(right[at]))
    }

    #[inline(always)]
    fn mul_add(self, left: [T; LANES], right: [T; LANES], sum: [T; LANES]) -> [T; LANES] {
        from_fn(|at| left[at].mul(right[at]).add(sum[at]))
    }
}
