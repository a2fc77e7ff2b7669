//! Element-wise functions.

use super::elements::{Access, Runs};
use super::number::Number;
use super::simd::widely;
use super::vector;
use super::{RUN, curves, threads};
use crate::walk::Walk;
use crate::{Activation, Function, Operand, View};

pub(super) fn map<T: Number>(
    access: &Access<'_>,
    function: Function,
    operands: &[Operand<'_>],
    out: &View<'_>,
) {
    let walk = Walk::<4>::following(&out.layout, Operand::layouts(operands, Some(out)));
    let steps = walk.steps();
    threads::share_ranges(walk.len(), 1, &|elements| {
        let mut runs = Runs::<T, 3>::new(access, operands);
        let (target, mut results) = (access.elements(out), [T::ZERO; RUN]);
        walk.runs_in(elements, RUN, |places, length| {
            let (operands, results) = (runs.load(&places, &steps, length), &mut results[..length]);
            if function == Function::Copy {
                return target.store(places[3], steps[3], &operands[0][..length]);
            }
            widely(
                #[inline(always)]
                || apply(function, operands, results),
            );
            target.store(places[3], steps[3], results);
        });
    });
}

#[inline(always)]
fn apply<T: Number>(function: Function, [a, b, c]: &[[T; RUN]; 3], results: &mut [T]) {
    macro_rules! each {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {
            for (((result, &$a), &$b), &$c) in results.iter_mut().zip(a).zip(b).zip(c) {
                *result = $value;
            }
        };
    }
    // These activations are `x` times a share, which `$share` gives with its slope.
    macro_rules! gated {
        ($kind:expr, $share:expr) => {
            each!(|a, _, _| a.real(
                #[inline(always)]
                |x| x * $share(x)[0],
                |x| curves::activate($kind, x)
            ))
        };
        ($kind:expr, $share:expr, slope) => {
            each!(|a, b, _| a.mul(b.real(
                #[inline(always)]
                |x| $share(x)[0] + x * $share(x)[1],
                |x| curves::slope($kind, x)
            )))
        };
    }
    let truth = T::from_bool;
    match function {
        Function::Copy => each!(|a, _, _| a),
        Function::Neg => each!(|a, _, _| a.neg()),
        Function::Abs => each!(|a, _, _| a.abs()),
        Function::Sign => each!(|a, _, _| truth(a > T::ZERO).sub(truth(a < T::ZERO))),
        Function::Exp => each!(|a, _, _| a.exp()),
        Function::Log => each!(|a, _, _| a.real(f32::ln, f64::ln)),
        Function::Sqrt => each!(|a, _, _| a.real(f32::sqrt, f64::sqrt)),
        Function::Tanh => each!(|a, _, _| a.real(vector::tanh, f64::tanh)),
        Function::Sigmoid => {
            each!(|a, _, _| T::ONE.div(T::ONE.add(a.neg().exp())));
        }
        Function::Relu => each!(|a, _, _| if a <= T::ZERO { T::ZERO } else { a }),
        Function::Add => each!(|a, b, _| a.add(b)),
        Function::Sub => each!(|a, b, _| a.sub(b)),
        Function::Mul => each!(|a, b, _| a.mul(b)),
        Function::Div => each!(|a, b, _| a.div(b)),
        Function::Pow => each!(|a, b, _| a.pow(b)),
        Function::Eq => each!(|a, b, _| truth(a == b)),
        Function::Ne => each!(|a, b, _| truth(a != b)),
        Function::Lt => each!(|a, b, _| truth(a < b)),
        Function::Le => each!(|a, b, _| truth(a <= b)),
        Function::Gt => each!(|a, b, _| truth(a > b)),
        Function::Ge => each!(|a, b, _| truth(a >= b)),
        Function::Where => each!(|a, b, c| if a != T::ZERO { b } else { c }),
        Function::Lerp => each!(|a, b, c| a.add(c.mul(b.sub(a)))),
        Function::MulMul => each!(|a, b, c| a.mul(b).mul(c)),
        Function::AddCMul(factor) => each!(|a, b, c| a.add(T::from_f64(factor).mul(b).mul(c))),
        Function::AddCDiv(factor) => each!(|a, b, c| a.add(T::from_f64(factor).mul(b.div(c)))),
        Function::ReluGrad => each!(|a, b, _| if b <= T::ZERO { T::ZERO } else { a }),
        Function::TanhGrad => each!(|a, b, _| a.mul(T::ONE.sub(b.mul(b)))),
        Function::SigmoidGrad => each!(|a, b, _| a.mul(T::ONE.sub(b)).mul(b)),
        Function::Reciprocal => each!(|a, _, _| T::ONE.div(a)),
        Function::Rsqrt => each!(|a, _, _| T::ONE.div(a.real(f32::sqrt, f64::sqrt))),
        Function::Log1p => each!(|a, _, _| a.real(f32::ln_1p, f64::ln_1p)),
        Function::Sin => each!(|a, _, _| a.real(f32::sin, f64::sin)),
        Function::Cos => each!(|a, _, _| a.real(f32::cos, f64::cos)),
        Function::Erf => each!(|a, _, _| a.real(libm::erff, libm::erf)),
        Function::Floor => each!(|a, _, _| a.real(f32::floor, f64::floor)),
        Function::Round => each!(|a, _, _| a.real(f32::round_ties_even, f64::round_ties_even)),
        Function::Maximum => each!(|a, b, _| if b > a || b.is_nan() { b } else { a }),
        Function::Minimum => each!(|a, b, _| if b < a || b.is_nan() { b } else { a }),
        Function::Clamp => each!(|a, b, c| curves::clamp(a, b, c)),
        Function::And => each!(|a, b, _| truth(a != T::ZERO && b != T::ZERO)),
        Function::Or => each!(|a, b, _| truth(a != T::ZERO || b != T::ZERO)),
        Function::IsFinite => each!(|a, _, _| truth(a.to_f64().is_finite())),
        Function::Activate(kind @ Activation::Gelu) => gated!(kind, vector::normal),
        Function::Activate(kind @ Activation::GeluTanh) => gated!(kind, vector::normal_by_tanh),
        Function::Activate(kind @ Activation::Silu) => gated!(kind, vector::logistic),
        Function::ActivateGrad(kind @ Activation::Gelu) => gated!(kind, vector::normal, slope),
        Function::ActivateGrad(kind @ Activation::GeluTanh) => {
            gated!(kind, vector::normal_by_tanh, slope)
        }
        Function::ActivateGrad(kind @ Activation::Silu) => gated!(kind, vector::logistic, slope),
        Function::Activate(kind) => {
            each!(|a, _, _| T::from_f64(curves::activate(kind, a.to_f64())))
        }
        Function::ActivateGrad(kind) => {
            each!(|a, b, _| a.mul(T::from_f64(curves::slope(kind, b.to_f64()))));
        }
        Function::Loss(kind) => {
            each!(|a, b, _| T::from_f64(curves::loss(kind, a.to_f64(), b.to_f64())))
        }
        Function::LossGrad(kind, factor) => {
            each!(|a, b, c| a
                .mul(T::from_f64(factor * curves::loss_slope(kind, b.to_f64(), c.to_f64()))));
        }
    }
}
