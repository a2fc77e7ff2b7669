//! Sixteen numbers at a time, in the widest instructions that the processor has.
//!
//! Products are written in these, since the compiler does not find them by itself. Plain loops
//! only need [`widely`].

mod instructions;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::Cell;

pub(super) use instructions::{LANES, Mask, Simd, lanes_in};
pub(super) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(super) use x86::{Avx2, Avx512};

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
