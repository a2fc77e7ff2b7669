//! Sixteen numbers at a time, in the widest instructions that the processor has.
//!
//! Products are written in these, since the compiler does not find them by itself. Plain loops
//! only need [`widely`].

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::Cell;

pub(super) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(super) use x86::{Avx2, Avx512};

pub(super) const LANES: usize = 16;

/// One bit for each lane, the first in the lowest.
pub(super) type Mask = u16;

/// A set of instructions. A value of the type proves that the processor has them.
pub(super) trait Simd: Copy {
    type Real: Copy;
    type Vector: Copy;
    /// How many vectors fit the registers six times over, with room to spare.
    const SPAN: usize;

    /// Runs `work` as compiled for these instructions. Only what is inlined into it gains.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;
    fn vector(self, values: [Self::Real; LANES]) -> Self::Vector;
    fn values(self, vector: Self::Vector) -> [Self::Real; LANES];
    fn splat(self, value: Self::Real) -> Self::Vector;
    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn mul_add(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector;
    /// The lanes in which `values + shift`, wrapping, is less than `limit`.
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask;
    /// Lanes outside the mask are zero, and their cells are not touched.
    fn load(self, cells: &[Cell<Self::Real>; LANES], mask: Mask) -> Self::Vector;
    /// Cells outside the mask are not touched.
    fn store(self, cells: &[Cell<Self::Real>; LANES], mask: Mask, vector: Self::Vector);
    /// `into`, with each lane of the mask replaced by the lane of `from` that `sources` names.
    fn pick(
        self,
        into: Self::Vector,
        mask: Mask,
        from: Self::Vector,
        sources: &[u32; LANES],
    ) -> Self::Vector;
    /// The lanes of both in turns.
    fn interleave(self, first: Self::Vector, second: Self::Vector) -> [Self::Vector; 2];

    /// Each round rotates the bits of a lane's row and column by one.
    #[inline(always)]
    fn transpose(self, rows: &mut [Self::Vector; LANES]) {
        for _ in 0..LANES.ilog2() {
            let before = *rows;
            for at in 0..LANES / 2 {
                [rows[2 * at], rows[2 * at + 1]] =
                    self.interleave(before[at], before[at + LANES / 2]);
            }
        }
    }
}

/// The numbers of the lanes in a mask.
#[inline(always)]
pub(super) fn lanes_in(mask: Mask) -> impl Iterator<Item = usize> {
    let without_lowest = |mask: &Mask| Some(mask & mask.wrapping_sub(1));
    std::iter::successors(Some(mask), without_lowest)
        .take_while(|&mask| mask != 0)
        .map(|mask| mask.trailing_zeros() as usize % LANES)
}

/// Runs `work` as compiled for the widest vectors. Only what is inlined into it gains.
#[inline(always)]
pub(super) fn widely<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = Avx512::detect() {
        return simd.enter(work);
    } else if let Some(simd) = Avx2::detect() {
        return simd.enter(work);
    }
    work()
}

/// Asks for the cache line of an element that is needed soon. The place may lie anywhere.
#[inline(always)]
pub(super) fn prefetch<T>(cells: &[Cell<T>], place: usize) {
    let _address = cells.as_ptr().wrapping_add(place);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, which reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
