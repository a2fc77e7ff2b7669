//! Element-wise functions.

use super::elements::{Access, RUN, Runs};
use super::number::Number;
use super::simd::widely;
use super::{curves, threads, vector};
use crate::buffer::View;
use crate::kernel::function::{MAP_OPERANDS, MAP_TENSORS};
use crate::kernel::{Activation, Function, Operand};
use crate::walk::Walk;

/// The result's position among the tensors of a walk.
const OUT: usize = MAP_TENSORS - 1;

pub(super) fn map<T: Number>(
    access: &Access<'_>,
    function: Function,
    operands: &[Operand<'_>],
    out: &View<'_>,
) {
    // Norms and their gradients are full of these two powers, and `powf` has no vectors.
    if let (Function::Pow, [base, Operand::Scalar(exponent)]) = (function, operands) {
        let exponent = T::from_scalar(*exponent);
        if exponent == T::ONE {
            return map::<T>(access, Function::Copy, &operands[..1], out);
        } else if exponent == T::from_i64(2) {
            return map::<T>(access, Function::Mul, &[base.clone(), base.clone()], out);
        }
    }
    let walk = Walk::<MAP_TENSORS>::following(&out.layout, Operand::layouts(operands, Some(out)));
    let steps = walk.steps();
    threads::share_ranges(walk.len(), 1, &|elements| {
        let mut runs = Runs::<T, MAP_OPERANDS>::new(access, operands);
        let target = access.elements(out);
        let mut results = [T::ZERO; RUN];
        walk.runs_in(elements, RUN, |places, length| {
            let operands = runs.load(&places, &steps, length);
            // Loading and storing are all the work that a copy needs.
            if function == Function::Copy {
                target.store(places[OUT], steps[OUT], &operands[0][..length]);
                return;
            }

            let results = &mut results[..length];
            widely(
                #[inline(always)]
                || apply(function, operands, results),
            );
            target.store(places[OUT], steps[OUT], results);
        });
    });
}

/// The formula of each function. `map.cu` has the same ones for CUDA.
#[inline(always)]
fn apply<T: Number>(function: Function, operands: &[[T; RUN]; MAP_OPERANDS], results: &mut [T]) {
    let [a, b, c] = operands;

    // Each function gets a loop of its own, which the compiler can turn into vectors.
    macro_rules! each {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {
            for (((result, &$a), &$b), &$c) in results.iter_mut().zip(a).zip(b).zip(c) {
                *result = $value;
            }
        };
    }
    // An activation that is `x` times a gate, for which `f32` has a faster form in `vector`.
    macro_rules! gated {
        ($kind:expr, $gate:path) => {
            each!(|a, _, _| a.real(
                #[inline(always)]
                |x| x * $gate(x).share,
                |x| curves::activate($kind, x)
            ))
        };
    }
    macro_rules! gated_grad {
        ($kind:expr, $gate:path) => {
            each!(|a, b, _| a.mul(b.real(
                #[inline(always)]
                |x| {
                    let gate = $gate(x);
                    gate.share + x * gate.slope
                },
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
        Function::Sqrt => each!(|a, _, _| a.sqrt()),
        Function::Tanh => each!(|a, _, _| a.real(vector::tanh, f64::tanh)),
        Function::Sigmoid => each!(|a, _, _| T::ONE.div(T::ONE.add(a.neg().exp()))),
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
        Function::Maximum => each!(|a, b, _| if b > a || b.is_nan() { b } else { a }),
        Function::Minimum => each!(|a, b, _| if b < a || b.is_nan() { b } else { a }),
        Function::Clamp => each!(|a, b, c| curves::clamp(a, b, c)),
        Function::And => each!(|a, b, _| truth(a != T::ZERO && b != T::ZERO)),
        Function::Or => each!(|a, b, _| truth(a != T::ZERO || b != T::ZERO)),
        Function::IsFinite => each!(|a, _, _| truth(a.to_f64().is_finite())),

        Function::Reciprocal => each!(|a, _, _| T::ONE.div(a)),
        Function::Rsqrt => each!(|a, _, _| T::ONE.div(a.sqrt())),
        Function::Log1p => each!(|a, _, _| a.real(f32::ln_1p, f64::ln_1p)),
        Function::Sin => each!(|a, _, _| a.real(f32::sin, f64::sin)),
        Function::Cos => each!(|a, _, _| a.real(f32::cos, f64::cos)),
        Function::Erf => each!(|a, _, _| a.real(libm::erff, libm::erf)),
        Function::Floor => each!(|a, _, _| a.real(f32::floor, f64::floor)),
        Function::Round => each!(|a, _, _| a.real(f32::round_ties_even, f64::round_ties_even)),
        Function::Activate(kind @ Activation::Gelu) => gated!(kind, vector::normal),
        Function::Activate(kind @ Activation::GeluTanh) => gated!(kind, vector::normal_by_tanh),
        Function::Activate(kind @ Activation::Silu) => gated!(kind, vector::logistic),
        Function::ActivateGrad(kind @ Activation::Gelu) => gated_grad!(kind, vector::normal),
        Function::ActivateGrad(kind @ Activation::GeluTanh) => {
            gated_grad!(kind, vector::normal_by_tanh)
        }
        Function::ActivateGrad(kind @ Activation::Silu) => gated_grad!(kind, vector::logistic),
        Function::Activate(kind) => {
            each!(|a, _, _| T::from_f64(curves::activate(kind, a.to_f64())))
        }
        Function::ActivateGrad(kind) => {
            each!(|a, b, _| a.mul(T::from_f64(curves::slope(kind, b.to_f64()))));
        }
        Function::Loss(kind) => {
            each!(|a, b, _| T::from_f64(curves::loss(kind, a.to_f64(), b.to_f64())))
        }
        Function::LossGrad(kind, factor) => each!(|a, b, c| {
            let slope = curves::loss_slope(kind, b.to_f64(), c.to_f64());
            a.mul(T::from_f64(factor * slope))
        }),
    }
}
