//! The launch of `map.cu`, an element-wise function.

use crate::buffer::View;
use crate::cuda::arguments::MapArguments;
use crate::cuda::families::{MAP, MAP_CURVE};
use crate::cuda::modules::Grid;
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::{ComputeType, DType, Scalar};
use crate::kernel::{Activation, Function, Loss, Operand};

pub(super) fn map(
    queue: &Queue<'_>,
    function: Function,
    operands: &[Operand<'_>],
    compute: DType,
    out: &View<'_>,
) -> Queued {
    // A fill asks for 64 bits, which have no wide stores. It is rounded to `f32` either way.
    let is_fill = match (function, operands) {
        (Function::Copy, [Operand::Scalar(value)]) => is_exact_in_f64(*value),
        _ => false,
    };
    let is_narrow = out.dtype.compute_type() == ComputeType::F32;
    let compute = if is_fill && is_narrow { DType::F32 } else { compute };

    let arguments = MapArguments {
        function: function.into(),
        operands: queue.operands(operands),
        out: queue.elements(out),
        bundles: queue.bundles(operands, out, compute),
        ..parameters_of(function)
    };
    let family = if function.is_curve() { MAP_CURVE } else { MAP };
    queue.launch(family, compute, Grid::thread_for_each(arguments.bundles.count), &arguments)
}

fn is_exact_in_f64(value: Scalar) -> bool {
    matches!(value, Scalar::Float(_)) || value.to_i64().unsigned_abs() < 1 << f64::MANTISSA_DIGITS
}

pub(super) fn zero(queue: &Queue<'_>, out: &View<'_>) -> Queued {
    map(queue, Function::Copy, &[Operand::Scalar(0.into())], DType::F32, out)
}

/// Arguments that hold only the fields of a function's variant. A new variant with fields needs
/// an arm here.
fn parameters_of(function: Function) -> MapArguments {
    match function {
        Function::AddCMul(factor) | Function::AddCDiv(factor) => {
            MapArguments { factor, ..Default::default() }
        }
        Function::Activate(activation) | Function::ActivateGrad(activation) => {
            parameters_of_activation(activation)
        }
        Function::Loss(loss) => parameters_of_loss(loss),
        Function::LossGrad(loss, factor) => MapArguments { factor, ..parameters_of_loss(loss) },
        _ => MapArguments::default(),
    }
}

fn parameters_of_activation(activation: Activation) -> MapArguments {
    let parameters = match activation {
        Activation::LeakyRelu(slope) => [slope, 0.0],
        Activation::Hardtanh(low, high) => [low, high],
        Activation::Elu(alpha) | Activation::EluFromResult(alpha) => [alpha, 0.0],
        _ => [0.0; 2],
    };
    MapArguments { activation: activation.into(), parameters, ..Default::default() }
}

fn parameters_of_loss(loss: Loss) -> MapArguments {
    let parameters = match loss {
        Loss::SmoothL1(beta) => [beta, 0.0],
        _ => [0.0; 2],
    };
    MapArguments { loss: loss.into(), parameters, ..Default::default() }
}
