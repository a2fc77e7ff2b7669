//! The sums and the element-wise steps of normalisations.

use super::elements::{Access, RUN, Runs};
use super::number::Number;
use super::simd::widely;
use super::sums::{self, Terms};
use super::threads;
use crate::kernel::normalization::{NORM_OPERANDS, NORM_TENSORS};
use crate::kernel::{Formula, Normalization, Operand};
use crate::walk::Walk;

/// The result's position among the tensors of a walk.
const OUT: usize = NORM_TENSORS - 1;

pub(super) fn normalize<T: Number>(access: &Access<'_>, step: &Normalization<'_>) {
    match step.formula.divisor() {
        Some(divisor) => write_sums::<T>(access, step, divisor),
        None => write_each::<T>(access, step),
    }
}

fn write_each<T: Number>(access: &Access<'_>, step: &Normalization<'_>) {
    let Normalization { operands, out, .. } = step;
    let walk = Walk::following(&out.layout, Operand::layouts(operands, Some(out)));
    let steps = walk.steps();
    threads::share_ranges(walk.len(), 1, &|elements| {
        let mut terms = FormulaTerms::new(access, step);
        let target = access.elements(out);
        let mut run = [T::ZERO; RUN];
        walk.runs_in(elements, RUN, |places, length| {
            terms.read(&places, &steps, &mut run[..length]);
            target.store(places[OUT], steps[OUT], &run[..length]);
        });
    });
}

fn write_sums<T: Number>(access: &Access<'_>, step: &Normalization<'_>, divisor: usize) {
    let Normalization { operands, shape, out, .. } = step;
    let layouts = Operand::layouts(operands, None);
    let kept = Walk::ordered(shape, layouts, 0..out.layout.rank());
    let summed = Walk::ordered(shape, layouts, out.layout.rank()..shape.len());
    let terms = || FormulaTerms::<T>::new(access, step);
    sums::each_sum(access, &kept, &summed, terms, |number, sum| {
        access.elements(out).set(out.layout.offset + number, sum.to_f64() / divisor as f64);
    });
}

/// The value of a formula at each element.
struct FormulaTerms<'a, T> {
    formula: Formula,
    operands: Runs<'a, T, NORM_OPERANDS>,
}

impl<'a, T: Number> FormulaTerms<'a, T> {
    fn new(access: &'a Access<'_>, step: &'a Normalization<'a>) -> Self {
        Self { formula: step.formula, operands: Runs::new(access, &step.operands) }
    }
}

impl<T: Number> Terms<T, NORM_TENSORS> for FormulaTerms<'_, T> {
    fn read(
        &mut self,
        places: &[usize; NORM_TENSORS],
        steps: &[usize; NORM_TENSORS],
        terms: &mut [T],
    ) {
        let formula = self.formula;
        let operands = self.operands.load(places, steps, terms.len());
        widely(
            #[inline(always)]
            || apply(formula, operands, terms),
        );
    }
}

#[inline(always)]
fn apply<T: Number>(formula: Formula, operands: &[[T; RUN]; NORM_OPERANDS], terms: &mut [T]) {
    let [x, mean, scale, weight, other, offset, slope] = operands;
    let normalized = |at: usize| x[at].sub(mean[at]).mul(scale[at]);
    let weighted = |at: usize| other[at].mul(weight[at]);

    // Each formula gets a loop of its own, which the compiler can turn into vectors.
    macro_rules! each {
        (|$at:ident| $value:expr) => {
            for ($at, term) in (0..RUN).zip(terms) {
                *term = $value;
            }
        };
    }
    match formula {
        Formula::Affine => each!(|at| normalized(at).mul(weight[at]).add(other[at])),
        Formula::InputGrad => each!(|at| {
            let centred = weighted(at).sub(offset[at]);
            scale[at].mul(centred.sub(normalized(at).mul(slope[at])))
        }),
        Formula::Squares(_) => each!(|at| normalized(at).mul(normalized(at))),
        Formula::Weighted(_) => each!(|at| weighted(at)),
        Formula::Projected(_) => each!(|at| weighted(at).mul(normalized(at))),
    }
}
