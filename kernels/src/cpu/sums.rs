//! Sums over some dimensions, in whichever order suits the memory.

use super::elements::{Access, RUN};
use super::number::Number;
use super::simd::{LANES, widely};
use super::threads;
use crate::walk::{Walk, pieces};

/// How many terms are added between two looks for an interrupt.
const TERMS_BETWEEN_LOOKS: usize = 1 << 20;
/// A thread takes at least so many neighbouring sums, which fill a cache line even as bytes.
const LEAST_NEIGHBOURS: usize = 64;

/// Combines values in independent lanes, which vector instructions can do at once.
///
/// `take` adds a value to a lane's total, and `join` combines the totals of two lanes.
#[inline(always)]
fn fold<T: Copy, S: Copy>(
    values: &[T],
    start: S,
    take: impl Fn(S, T) -> S,
    join: impl Fn(S, S) -> S,
) -> S {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for at in 0..LANES {
            lanes[at] = take(lanes[at], chunk[at]);
        }
    }
    for half in [LANES / 2, LANES / 4, LANES / 8, LANES / 16] {
        for at in 0..half {
            lanes[at] = join(lanes[at], lanes[at + half]);
        }
    }
    rest.iter().fold(lanes[0], |total, &value| take(total, value))
}

pub(super) fn sum<T: Number>(values: &[T]) -> T::Sum {
    widely(
        #[inline(always)]
        || fold(values, T::Sum::ZERO, |sum, value| sum.add(value.widen()), Number::add),
    )
}

/// The largest of `start` and some values. A NaN is passed over.
pub(super) fn largest<T: Number>(values: &[T], start: T) -> T {
    let larger = |best: T, value: T| if value > best { value } else { best };
    widely(
        #[inline(always)]
        || fold(values, start, larger, larger),
    )
}

/// The source of a sum's terms, which are made of the elements of `N` tensors.
pub(super) trait Terms<T, const N: usize> {
    /// Fills in a run of terms, whose elements start at `places` and lie `steps` apart. The steps
    /// are the same in every call.
    fn read(&mut self, places: &[usize; N], steps: &[usize; N], terms: &mut [T]);
}

/// For each element of `kept`, gives `finish` its number and the sum over `summed` from there.
///
/// Each thread gets its own terms from `new_terms`.
pub(super) fn each_sum<T: Number, const N: usize, R: Terms<T, N>>(
    access: &Access<'_>,
    kept: &Walk<N>,
    summed: &Walk<N>,
    new_terms: impl Fn() -> R + Sync,
    finish: impl Fn(usize, T::Sum) + Sync,
) {
    let kept_steps = kept.steps();
    let summed_steps = summed.steps();
    // Where the terms of neighbouring sums are neighbours in memory, a whole run of sums advances
    // by one term at a time. Otherwise one sum advances by a run of terms.
    let is_dense = |steps: &[usize; N]| steps.iter().all(|&step| step <= 1);
    let side_by_side =
        is_dense(&kept_steps) && kept.innermost().length >= LANES && !is_dense(&summed_steps);
    let sums_at_once = if side_by_side { RUN } else { 1 };
    let terms_at_once = if side_by_side { 1 } else { RUN };
    let sums_per_unit = sums_at_once.min(LEAST_NEIGHBOURS);

    let all_units = kept.len().div_ceil(sums_per_unit);
    threads::share_ranges(all_units, sums_per_unit.saturating_mul(summed.len()), &|units| {
        let numbers = units.start * sums_per_unit..kept.len().min(units.end * sums_per_unit);
        let mut next_number = numbers.start;
        let mut terms = new_terms();
        let mut summed = summed.clone();
        let mut run = [T::ZERO; RUN];
        let mut sums = [T::Sum::ZERO; RUN];

        kept.runs_in(numbers, sums_at_once, |starts, count| {
            let sums = &mut sums[..count];
            sums.fill(T::Sum::ZERO);
            summed.offsets = starts;
            let stretches = pieces(summed.len(), TERMS_BETWEEN_LOOKS);
            for stretch in stretches.take_while(|_| access.goes_on()) {
                summed.runs_in(stretch, terms_at_once, |places, length| {
                    if side_by_side {
                        terms.read(&places, &kept_steps, &mut run[..count]);
                        for (sum, term) in sums.iter_mut().zip(&run[..count]) {
                            *sum = sum.add(term.widen());
                        }
                    } else {
                        terms.read(&places, &summed_steps, &mut run[..length]);
                        sums[0] = sums[0].add(sum(&run[..length]));
                    }
                });
            }

            for &mut sum in sums {
                finish(next_number, sum);
                next_number += 1;
            }
        });
    });
}
