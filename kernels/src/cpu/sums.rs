//! Sums over some dimensions, in whichever order suits the memory.

use super::elements::Access;
use super::number::Number;
use super::simd::{LANES, widely};
use super::{RUN, threads};
use crate::unfold::pieces;
use crate::walk::Walk;

/// How many terms are added between two looks for an interrupt.
const STRETCH: usize = 1 << 20;

/// Combines values in independent lanes, which vector instructions can do at once.
#[inline(always)]
pub(super) fn fold<T: Copy, S: Copy>(
    values: &[T],
    start: S,
    take: impl Fn(S, T) -> S,
    join: impl Fn(S, S) -> S,
) -> S {
    let (mut lanes, (chunks, rest)) = ([start; LANES], values.as_chunks::<LANES>());
    for chunk in chunks {
        (0..LANES).for_each(|at| lanes[at] = take(lanes[at], chunk[at]));
    }
    for width in [8, 4, 2, 1] {
        (0..width).for_each(|at| lanes[at] = join(lanes[at], lanes[at + width]));
    }
    rest.iter().fold(lanes[0], |total, &value| take(total, value))
}

pub(super) fn sum<T: Number>(values: &[T]) -> T::Sum {
    widely(
        #[inline(always)]
        || fold(values, T::Sum::ZERO, |sum, value| sum.add(value.widen()), Number::add),
    )
}

/// For each element of `kept`, in order, gives `finish` its number and the sum over `summed`.
///
/// Each thread gets a reader from `terms`, which fills a run from its places and its steps.
pub(super) fn each_sum<T: Number, const N: usize, R: FnMut(&[usize; N], &[usize; N], &mut [T])>(
    access: &Access<'_>,
    [kept, summed]: [&Walk<N>; 2],
    terms: impl Fn() -> R + Sync,
    finish: impl Fn(usize, T::Sum) + Sync,
) {
    let (kept_steps, steps) = (kept.steps(), summed.steps());
    let is_dense = |steps: &[usize; N]| steps.iter().all(|&step| step <= 1);
    let goes_across =
        is_dense(&kept_steps) && kept.loops[kept.loops.len() - 1].0 >= LANES && !is_dense(&steps);
    let limit = if goes_across { RUN } else { 1 };
    // A thread takes at least a cache line of each row.
    let unit = limit.min(4 * LANES);
    threads::share_ranges(kept.len().div_ceil(unit), unit.saturating_mul(summed.len()), &|units| {
        let elements = units.start * unit..kept.len().min(units.end * unit);
        let (mut read, mut inner, mut number) = (terms(), summed.clone(), elements.start);
        let (mut run, mut sums) = ([T::ZERO; RUN], [T::Sum::ZERO; RUN]);
        kept.runs_in(elements, limit, |starts, count| {
            inner.offsets = starts;
            sums[..count].fill(T::Sum::ZERO);
            for stretch in pieces(inner.len(), STRETCH).take_while(|_| access.goes_on()) {
                inner.runs_in(stretch, RUN / limit, |places, length| {
                    if goes_across {
                        read(&places, &kept_steps, &mut run[..count]);
                        sums.iter_mut()
                            .zip(&run[..count])
                            .for_each(|(sum, term)| *sum = sum.add(term.widen()));
                    } else {
                        read(&places, &steps, &mut run[..length]);
                        sums[0] = sums[0].add(sum(&run[..length]));
                    }
                });
            }
            (number..).zip(&sums[..count]).for_each(|(number, &sum)| finish(number, sum));
            number += count;
        });
    });
}
