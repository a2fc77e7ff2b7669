//! Sixteen numbers at a time, in the widest instructions that the processor has.
//!
//! Products are written in these, since the compiler does not find them by itself. Plain loops
//! only need [`widely`].

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm;
mod half_bits;
mod instructions;
#[cfg(not(all(target_arch = "aarch64", target_feature = "neon")))]
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::Cell;

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub(super) use arm::Neon as Baseline;
pub(super) use instructions::{LANES, Mask, Simd, lanes_in};
#[cfg(not(all(target_arch = "aarch64", target_feature = "neon")))]
pub(super) use portable::Portable as Baseline;
#[cfg(target_arch = "x86_64")]
pub(super) use x86::{Avx2, Avx2Double, Avx512};

/// Evaluates an expression with the best instructions that the processor has for `f32` or `f64`.
macro_rules! with_best {
    (f32, |$simd:ident| $work:expr) => {
        with_best!(f32, $simd, $work, Avx512::detect(), Avx2::detect())
    };
    (f64, |$simd:ident| $work:expr) => {
        with_best!(f64, $simd, $work, Avx2::detect().map(crate::cpu::simd::Avx2Double))
    };
    ($real:ty, $simd:ident, $work:expr, $($on_x86:expr),*) => {{
        #[allow(unused_labels, reason = "other processors have no choice")]
        'chosen: {
            #[cfg(target_arch = "x86_64")]
            {
                #[allow(unused_imports, reason = "each type needs only some")]
                use crate::cpu::simd::{Avx2, Avx512};
                $(if let Some($simd) = $on_x86 {
                    break 'chosen $work;
                })*
            }
            let $simd = crate::cpu::simd::Baseline::<$real>(std::marker::PhantomData);
            $work
        }
    }};
}

pub(super) use with_best;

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

#[cfg(test)]
mod tests {
    use std::array::from_fn;
    use std::fmt::Debug;
    use std::marker::PhantomData;

    use super::*;
    use crate::cpu::number::Number;

    /// A vector, or what it should hold, from the number in each lane.
    fn numbers<T: Number>(number: impl Fn(usize) -> usize) -> [T; LANES] {
        from_fn(|at| T::from_i64(number(at) as i64))
    }

    fn check<S: Simd<Real: Debug>>(simd: S) {
        let vector = |number: &dyn Fn(usize) -> usize| simd.vector(numbers(number));
        let assert_holds = |vector, number: &dyn Fn(usize) -> usize| {
            assert_eq!(simd.values(vector), numbers(number));
        };
        let large = vector(&|at| 50 + 3 * at);
        let small = vector(&|at| at);
        let seven = simd.splat(Number::from_i64(7));
        assert_holds(simd.add(large, small), &|at| 50 + 4 * at);
        assert_holds(simd.sub(large, small), &|at| 50 + 2 * at);
        assert_holds(simd.mul(seven, small), &|at| 7 * at);
        assert_holds(simd.mul_add(seven, small, large), &|at| 50 + 10 * at);

        let sources = from_fn(|at| (5 * at % LANES) as u32);
        for mask in [0, 1, 0x7fff, 0xa5c3, Mask::MAX] {
            let either =
                |at: usize, inside, outside| if mask >> at & 1 == 1 { inside } else { outside };
            let cells = simd.values(large).map(Cell::new);
            assert_holds(simd.keep(mask, large), &|at| either(at, 50 + 3 * at, 0));
            assert_holds(simd.load(&cells, mask), &|at| either(at, 50 + 3 * at, 0));
            simd.store(&cells, mask, small);
            assert_holds(simd.load(&cells, Mask::MAX), &|at| either(at, at, 50 + 3 * at));
            let picked = simd.pick(seven, mask, small, &sources);
            assert_holds(picked, &|at| either(at, sources[at] as usize, 7));
        }
        assert_eq!(simd.below(&from_fn(|at| at as u32), 2u32.wrapping_neg(), 9), 0x1ff << 2);

        let mut square = from_fn(|row| vector(&|at| 100 * row + at));
        simd.transpose(&mut square);
        for (column, vector) in square.into_iter().enumerate() {
            assert_holds(vector, &|at| 100 * at + column);
        }
    }

    #[test]
    fn each_instruction_does_to_each_lane_what_it_says() {
        check(Baseline::<f32>(PhantomData));
        check(Baseline::<f64>(PhantomData));
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = Avx2::detect() {
            check(simd);
        }
        with_best!(f32, |simd| check(simd));
        with_best!(f64, |simd| check(simd));
    }
}
