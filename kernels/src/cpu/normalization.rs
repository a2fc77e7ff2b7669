//! The sums and the element-wise steps of normalisations.

use super::elements::{Access, Runs};
use super::number::Number;
use super::simd::widely;
use super::{RUN, sums, threads};
use crate::walk::Walk;
use crate::{Formula, Normalization, Operand};

pub(super) fn normalize<T: Number>(access: &Access<'_>, step: &Normalization<'_>) {
    let Normalization { formula, operands, shape, out, .. } = step;
    let reader = || {
        let mut runs = Runs::<T, 7>::new(access, operands);
        move |places: &[usize; 8], steps: &[usize; 8], terms: &mut [T]| {
            let operands = runs.load(places, steps, terms.len());
            widely(
                #[inline(always)]
                || apply(*formula, operands, terms),
            );
        }
    };
    let Some(divisor) = formula.divisor() else {
        let walk = Walk::following(&out.layout, Operand::layouts(operands, Some(out)));
        let steps = walk.steps();
        return threads::share_ranges(walk.len(), 1, &|elements| {
            let (mut read, target, mut terms) = (reader(), access.elements(out), [T::ZERO; RUN]);
            walk.runs_in(elements, RUN, |places, length| {
                read(&places, &steps, &mut terms[..length]);
                target.store(places[7], steps[7], &terms[..length]);
            });
        });
    };
    let (layouts, kept) = (Operand::layouts(operands, None), out.layout.rank());
    let walks = [0..kept, kept..shape.len()].map(|dims| Walk::ordered(shape, layouts, dims));
    sums::each_sum(access, walks.each_ref(), reader, |number, sum| {
        access.elements(out).set(out.layout.offset + number, sum.to_f64() / divisor as f64);
    });
}

#[inline(always)]
fn apply<T: Number>(formula: Formula, operands: &[[T; RUN]; 7], terms: &mut [T]) {
    let [x, mean, scale, weight, other, offset, slope] = operands;
    let n = |at: usize| x[at].sub(mean[at]).mul(scale[at]);
    let weighted = |at: usize| other[at].mul(weight[at]);
    macro_rules! each {
        (|$at:ident| $value:expr) => {
            for ($at, term) in (0..RUN).zip(terms) {
                *term = $value;
            }
        };
    }
    match formula {
        Formula::Affine => each!(|at| n(at).mul(weight[at]).add(other[at])),
        Formula::InputGrad => {
            each!(|at| scale[at].mul(weighted(at).sub(offset[at]).sub(n(at).mul(slope[at]))))
        }
        Formula::Squares(_) => each!(|at| n(at).mul(n(at))),
        Formula::Weighted(_) => each!(|at| weighted(at)),
        Formula::Projected(_) => each!(|at| weighted(at).mul(n(at))),
    }
}
