//! The sums and the element-wise steps of normalisations.

use super::RUN;
use super::elements::{Access, Runs};
use super::number::Number;
use crate::walk::Walk;
use crate::{Formula, Normalization, Operand};

pub(super) fn normalize<T: Number>(access: &Access<'_>, step: &Normalization<'_>) {
    let Normalization { formula, operands, shape, out, .. } = step;
    let mut runs = Runs::<T, 7>::new(access, operands);
    let (target, mut terms) = (access.elements(out), [T::ZERO; RUN]);
    let Some(divisor) = formula.divisor() else {
        let walk = Walk::<8>::following(&out.layout, Operand::layouts(operands, Some(out)));
        let steps = walk.steps();
        return walk.runs(RUN, |places, length| {
            apply(*formula, runs.load(&places, &steps, length), &mut terms[..length]);
            target.store(places[7], steps[7], &terms[..length]);
        });
    };
    let (layouts, kept) = (Operand::layouts::<7>(operands, None), out.layout.rank());
    let rows = Walk::ordered(shape, layouts, 0..kept);
    let mut row = Walk::ordered(shape, layouts, kept..shape.len());
    let (steps, mut place) = (row.steps(), out.layout.offset);
    rows.runs(1, |starts, _| {
        // Double precision keeps a long sum accurate without a tree of partial sums.
        let mut sum = 0.0;
        row.offsets = starts;
        row.runs(RUN, |places, length| {
            apply(*formula, runs.load(&places, &steps, length), &mut terms[..length]);
            sum += terms[..length].iter().map(|term| term.to_f64()).sum::<f64>();
        });
        target.set(place, sum / divisor as f64);
        place += 1;
    });
}

fn apply<T: Number>(formula: Formula, operands: &[[T; RUN]; 7], terms: &mut [T]) {
    let [x, mean, scale, weight, other, offset, slope] = operands;
    for (at, term) in terms.iter_mut().enumerate().take(RUN) {
        let (n, weighted) = (x[at].sub(mean[at]).mul(scale[at]), other[at].mul(weight[at]));
        *term = match formula {
            Formula::Affine => n.mul(weight[at]).add(other[at]),
            Formula::InputGrad => scale[at].mul(weighted.sub(offset[at]).sub(n.mul(slope[at]))),
            Formula::Squares(_) => n.mul(n),
            Formula::Weighted(_) => weighted,
            Formula::Projected(_) => weighted.mul(n),
        };
    }
}
