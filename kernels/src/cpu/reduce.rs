//! Sums, means and extremes.

use super::elements::Access;
use super::number::Number;
use super::{RUN, sums, threads};
use crate::walk::Walk;
use crate::{Reduction, View};

pub(super) fn reduce<T: Number>(
    access: &Access<'_>,
    reduction: Reduction,
    input: &View<'_>,
    out: &View<'_>,
    indices: Option<&View<'_>>,
) {
    let (layout, rank) = (&input.layout, out.layout.rank());
    let [kept, combined] = [0..rank, rank..layout.rank()]
        .map(|dims| Walk::ordered(&layout.shape, [Some(layout)], dims));
    if let Reduction::Sum | Reduction::Mean = reduction {
        let count = if reduction == Reduction::Mean { combined.len() } else { 1 };
        let reader = || {
            let source = access.elements(input);
            move |[place]: &[usize; 1], [step]: &[usize; 1], run: &mut [T]| {
                source.load(*place, *step, run)
            }
        };
        return sums::each_sum(access, [&kept, &combined], reader, |number, sum| {
            access
                .elements(out)
                .set(out.layout.offset_of(number), sum.div(Number::from_i64(count as i64)));
        });
    }
    threads::share_ranges(kept.len(), combined.len(), &|results| {
        let (source, mut walk, mut number) =
            (access.elements(input), combined.clone(), results.start);
        let ([step], mut run) = (walk.steps(), [T::ZERO; RUN]);
        kept.runs_in(results, 1, |start, _| {
            let (mut extreme, mut found_at, mut seen) = (T::ZERO, 0, 0);
            walk.offsets = start;
            walk.runs_in(
                0..if access.goes_on() { walk.len() } else { 0 },
                RUN,
                |[place], length| {
                    source.load(place, step, &mut run[..length]);
                    for &value in &run[..length] {
                        if seen == 0 || beats(reduction, value, extreme) {
                            (extreme, found_at) = (value, seen);
                        }
                        seen += 1;
                    }
                },
            );
            access.elements(out).set(out.layout.offset_of(number), extreme);
            if let Some(indices) = indices {
                access.elements(indices).set::<i64>(indices.layout.offset_of(number), found_at);
            }
            number += 1;
        });
    });
}

/// Whether `value` replaces the extreme found so far.
pub(super) fn beats<T: Number>(reduction: Reduction, value: T, best: T) -> bool {
    let further = if reduction == Reduction::Max { value > best } else { value < best };
    further | (value.is_nan() & !best.is_nan())
}
