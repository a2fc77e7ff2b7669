//! The launch of an element-wise function.

use std::mem::discriminant;

use super::arguments::{self, MapArguments};
use super::launch::{Queue, Queued, for_dtype};
use crate::walk::Walk;
use crate::{Activation, DType, Function, Loss, Operand, View};

impl Queue<'_> {
    pub(super) fn operands<const N: usize>(
        &self,
        operands: &[Operand<'_>],
    ) -> [arguments::Operand; N] {
        let blank = arguments::Operand::default();
        std::array::from_fn(|position| match operands.get(position) {
            Some(Operand::Scalar(value)) => {
                arguments::Operand { real: value.to_f64(), whole: value.to_i64(), ..blank }
            }
            Some(Operand::View(view)) => {
                arguments::Operand { elements: self.elements(view), ..blank }
            }
            None => blank,
        })
    }

    pub(super) fn map(
        &self,
        function: Function,
        operands: &[Operand<'_>],
        compute: DType,
        out: &View<'_>,
    ) -> Queued {
        use Function::*;
        let (kind, parameters) = match function {
            AddCMul(factor) | AddCDiv(factor) => (0, [factor, 0.0]),
            Activate(activation) | ActivateGrad(activation) => activation_code(activation),
            Loss(loss) => loss_code(loss, 1.0),
            LossGrad(loss, factor) => loss_code(loss, factor),
            _ => (0, [0.0; 2]),
        };
        let arguments = MapArguments {
            function: function_code(function),
            kind,
            parameters,
            operands: self.operands(operands),
            out: self.elements(out),
            loops: Walk::following(&out.layout, Operand::layouts(operands, Some(out))).into(),
        };
        let name = match function {
            Reciprocal | Rsqrt | Log1p | Sin | Cos | Erf | Floor | Round | Activate(_)
            | ActivateGrad(_) | Loss(_) | LossGrad(..) => for_dtype!("map_curve", compute),
            _ => for_dtype!("map", compute),
        };
        self.launch(name, [arguments.loops.blocks(), 1], &arguments)
    }
}

/// The position in `Function` of `map.cu`.
fn function_code(function: Function) -> u64 {
    use Function::*;
    const ANY: (Activation, crate::Loss) = (Activation::Gelu, crate::Loss::Squared);
    #[rustfmt::skip]
    const ORDER: &[Function] = &[
        Copy, Neg, Abs, Sign, Exp, Log, Sqrt, Tanh, Sigmoid, Relu, Add, Sub, Mul, Div, Pow,
        Eq, Ne, Lt, Le, Gt, Ge, Where, Lerp, MulMul, AddCMul(0.0), AddCDiv(0.0),
        ReluGrad, TanhGrad, SigmoidGrad, Reciprocal, Rsqrt, Log1p, Sin, Cos, Erf, Floor, Round,
        Maximum, Minimum, Clamp, And, Or, IsFinite, Activate(ANY.0), ActivateGrad(ANY.0), Loss(ANY.1),
        LossGrad(ANY.1, 0.0),
    ];
    let position = ORDER.iter().position(|known| discriminant(known) == discriminant(&function));
    position.expect("map.cu has every function") as u64
}

/// The position in `Activation` of `map.cu`, and the parameters.
fn activation_code(activation: Activation) -> (u64, [f64; 2]) {
    match activation {
        Activation::LeakyRelu(slope) => (0, [slope, 0.0]),
        Activation::Hardtanh(low, high) => (1, [low, high]),
        Activation::Elu(alpha) => (2, [alpha, 0.0]),
        Activation::EluFromResult(alpha) => (2, [alpha, 1.0]),
        Activation::Gelu => (3, [0.0; 2]),
        Activation::GeluTanh => (4, [0.0; 2]),
        Activation::Silu => (5, [0.0; 2]),
        Activation::Softplus => (6, [0.0; 2]),
        Activation::Hardsigmoid => (7, [0.0; 2]),
        Activation::Hardswish => (8, [0.0; 2]),
    }
}

/// The position in `Loss` of `map.cu`, and the parameters.
fn loss_code(loss: Loss, factor: f64) -> (u64, [f64; 2]) {
    match loss {
        Loss::Squared => (0, [0.0, factor]),
        Loss::SmoothL1(beta) => (1, [beta, factor]),
        Loss::Binary => (2, [0.0, factor]),
        Loss::BinaryWithLogits => (3, [0.0, factor]),
    }
}
