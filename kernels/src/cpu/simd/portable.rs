//! Arrays in place of vectors, for double precision and for processors other than x86-64.

use std::array::from_fn;
use std::cell::Cell;
use std::marker::PhantomData;

use super::instructions::{LANES, Mask, Simd, lanes_in};
use crate::cpu::number::Number;

/// The instructions that every processor has, for numbers of the type `T`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Portable<T>(pub PhantomData<T>);

impl<T: Number> Simd for Portable<T> {
    type Real = T;
    type Vector = [T; LANES];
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
    fn mul_add(self, left: [T; LANES], right: [T; LANES], sum: [T; LANES]) -> [T; LANES] {
        from_fn(|at| left[at].mul(right[at]).add(sum[at]))
    }

    #[inline(always)]
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask {
        let is_below = |value: &u32| Mask::from(value.wrapping_add(shift) < limit);
        values.iter().rfold(0, |mask, value| mask << 1 | is_below(value))
    }

    #[inline(always)]
    fn load(self, cells: &[Cell<T>; LANES], mask: Mask) -> [T; LANES] {
        match mask {
            Mask::MAX => from_fn(|at| cells[at].get()),
            _ => from_fn(|at| if mask >> at & 1 == 1 { cells[at].get() } else { T::ZERO }),
        }
    }

    #[inline(always)]
    fn store(self, cells: &[Cell<T>; LANES], mask: Mask, vector: [T; LANES]) {
        match mask {
            Mask::MAX => cells.iter().zip(vector).for_each(|(cell, value)| cell.set(value)),
            _ => lanes_in(mask).for_each(|at| cells[at].set(vector[at])),
        }
    }

    #[inline(always)]
    fn pick(
        self,
        mut into: [T; LANES],
        mask: Mask,
        from: [T; LANES],
        sources: &[u32; LANES],
    ) -> [T; LANES] {
        lanes_in(mask).for_each(|at| into[at] = from[sources[at] as usize % LANES]);
        into
    }

    #[inline(always)]
    fn interleave(self, first: [T; LANES], second: [T; LANES]) -> [[T; LANES]; 2] {
        from_fn(|half| from_fn(|at| [&first, &second][at % 2][(half * LANES + at) / 2]))
    }
}
