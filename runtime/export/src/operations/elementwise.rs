//! Element-wise operations, and new tensors.

use oomph::Tensor;
use oomph::imported::{MemoryOnlyOp, add_scaled};

use crate::call::Call;
use crate::operations::table::{Row, one, several};

/// PyTorch's default for `leaky_relu`.
const NEGATIVE_SLOPE: f64 = 0.01;

pub const TABLE: &[Row] = &[
    // Arithmetic.
    one("add", add),
    one("sub", subtract),
    one("rsub", |call| call.memory_only().run(&call.all_tensors())),
    one("mul multiply", |call| call.input().mul(call.operand("other"))),
    one("div.Tensor div.Scalar true_divide", |call| call.input().div(call.operand("other"))),
    one("pow.Tensor_Scalar pow.Tensor_Tensor", |call| call.input().pow(call.operand("exponent"))),
    one("add_", |call| call.input().add_(call.operand("other"))),
    one("sub_", |call| call.input().sub_(call.operand("other"))),
    one("mul_", |call| call.input().mul_(call.operand("other"))),
    one("div_.Tensor div_.Scalar", |call| call.input().div_(call.operand("other"))),
    one("pow_", |call| call.input().pow_(call.operand("exponent"))),
    one("addcmul", addcmul),
    one("maximum max.other", |call| call.input().maximum(call.tensor("other"))),
    one("minimum min.other", |call| call.input().minimum(call.tensor("other"))),
    // Functions of one tensor.
    one("neg", |call| call.input().neg()),
    one("abs", |call| call.input().abs()),
    one("sign", |call| call.input().sign()),
    one("floor ceil trunc round", |call| call.memory_only().run(&[call.input()])),
    one("square", |call| call.input().square()),
    one("sqrt", |call| call.input().sqrt()),
    one("rsqrt", |call| call.input().rsqrt()),
    one("reciprocal", |call| call.input().reciprocal()),
    one("exp", |call| call.input().exp()),
    one("log", |call| call.input().log()),
    one("log1p", |call| call.input().log1p()),
    one("sin", |call| call.input().sin()),
    one("cos", |call| call.input().cos()),
    one("erf", |call| call.input().erf()),
    one("exp_", |call| call.input().exp_()),
    one("neg_", |call| call.input().neg_()),
    one("sqrt_", |call| call.input().sqrt_()),
    // Activations.
    one("tanh", |call| call.input().tanh()),
    one("tanh_", |call| call.input().tanh_()),
    one("sigmoid", |call| call.input().sigmoid()),
    one("sigmoid_", |call| call.input().sigmoid_()),
    one("relu", |call| call.input().relu()),
    one("relu_", |call| call.input().relu_()),
    one("hardtanh relu6", |call| call.input().relu6()),
    one("hardtanh_ relu6_", |call| call.input().relu6_()),
    one("leaky_relu", |call| call.input().leaky_relu(call.float("negative_slope", NEGATIVE_SLOPE))),
    one("leaky_relu_", |call| {
        call.input().leaky_relu_(call.float("negative_slope", NEGATIVE_SLOPE))
    }),
    one("elu selu celu", |call| call.input().elu(call.float("alpha", 1.0))),
    one("elu_ selu_ celu_", |call| call.input().elu_(call.float("alpha", 1.0))),
    one("gelu", |call| call.input().gelu()),
    one("silu", |call| call.input().silu()),
    one("silu_", |call| call.input().silu_()),
    one("softplus", |call| call.input().softplus()),
    one("hardsigmoid", |call| call.input().hardsigmoid()),
    one("hardsigmoid_", |call| call.input().hardsigmoid_()),
    one("hardswish", |call| call.input().hardswish()),
    one("hardswish_", |call| call.input().hardswish_()),
    one("mish glu log_sigmoid", saving_input),
    one("prelu", prelu),
    // Bounds and masks. The numbers stand for any others, since they change only values.
    one("clamp.default clamp_min.default clamp_max.default clip.default", clamp),
    one("clamp_.default clamp_min_.default clamp_max_.default", |call| call.input().clamp_(0, 1)),
    one("where.self where.ScalarSelf where.ScalarOther where.Scalar", |call| {
        Tensor::where_(call.input(), call.operand("self"), call.operand("other"))
    }),
    one("masked_fill", |call| call.input().masked_fill(call.tensor("mask"), 0)),
    one("masked_fill_", |call| call.input().masked_fill_(call.tensor("mask"), 0)),
    one("tril", |call| call.input().tril(0)),
    one("triu", |call| call.input().triu(0)),
    // Dropout.
    one("dropout", |call| call.input().dropout(call.float("p", 0.0), call.flag("train"))),
    several("native_dropout", |call| {
        vec![call.input().dropout(call.float("p", 0.0), call.flag("train"))]
    }),
    one("dropout_", |call| with_noise(call, Noise::PerElement, multiply_in_place)),
    one("feature_dropout", |call| with_noise(call, Noise::PerChannel, multiply)),
    one("feature_dropout_", |call| with_noise(call, Noise::PerChannel, multiply_in_place)),
    // Filling and copying, and new tensors.
    one("fill_ zero_ bernoulli_ uniform_ normal_", |call| call.input().zero_()),
    one("copy_", |call| call.input().copy_(call.operand("src"))),
    one("copy", |call| call.input().copy().copy_(call.operand("src"))),
    one(
        "zeros ones empty empty_strided full rand randn randint randperm arange linspace eye \
         scalar_tensor",
        |call| call.memory_only().run(&[]),
    ),
    one(
        "zeros_like ones_like empty_like full_like rand_like randn_like new_zeros new_ones \
         new_empty new_full bernoulli fill.Scalar",
        like_input,
    ),
    // Operations that have no gradient.
    one(
        "eq ne lt le gt ge isnan isinf isfinite isin logical_not logical_and logical_or logical_xor \
         bitwise_not bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__ any all argmax argmin \
         one_hot bucketize floor_divide remainder fmod div.Tensor_mode div.Scalar_mode \
         pow.Scalar diff",
        without_gradient,
    ),
    one(
        "__iand__ __ior__ bitwise_and_ bitwise_or_ logical_and_ logical_or_ logical_not_ floor_ \
         tril_ triu_",
        |call| call.memory_only().in_place().run(&call.all_tensors()),
    ),
];

fn add(call: &Call<'_>) -> Tensor {
    match scaled_operand(call) {
        Some((other, alpha)) => add_scaled(call.input(), other, alpha),
        None => call.input().add(call.operand("other")),
    }
}

fn subtract(call: &Call<'_>) -> Tensor {
    match scaled_operand(call) {
        Some((other, alpha)) => add_scaled(call.input(), other, -alpha),
        None => call.input().sub(call.operand("other")),
    }
}

/// The tensor `other` and its factor `alpha`, if it has one. Scaling it needs no temporary.
fn scaled_operand<'a>(call: &Call<'a>) -> Option<(&'a Tensor, f64)> {
    let other = call.optional_tensor("other")?;
    let alpha = call.float("alpha", 1.0);
    (alpha != 1.0).then_some((other, alpha))
}

/// Backward needs both factors, and scales one of them in a temporary.
fn addcmul(call: &Call<'_>) -> Tensor {
    let input = call.input();
    let operation = call.memory_only().saving([1, 2]).with_temporaries([input.nbytes()]);
    operation.run(&[input, call.tensor("tensor1"), call.tensor("tensor2")])
}

/// A kernel whose gradient needs its input and nothing else.
pub fn saving_input(call: &Call<'_>) -> Tensor {
    call.arranged(call.memory_only().saving([0]).run(&[call.input()]))
}

/// The kernel makes the weight's gradient at the input's size, and that is then summed.
fn prelu(call: &Call<'_>) -> Tensor {
    const CHANNEL_DIM: usize = 1;
    let input = call.input();
    let along_channels: Vec<isize> =
        (0..input.dim()).map(|dim| if dim == CHANNEL_DIM { -1 } else { 1 }).collect();
    let weight = call.tensor("weight").reshape(along_channels).expand(input.shape());
    call.arranged(call.memory_only().saving([0, 1]).run(&[input, &weight]))
}

/// Backward makes a mask for each bound, with one byte for each element.
fn clamp(call: &Call<'_>) -> Tensor {
    let input = call.input();
    let bounds = ["min", "max"].into_iter().filter(|bound| call.has(bound)).count();
    let masks = vec![input.numel(); bounds];
    call.arranged(call.memory_only().saving([0]).with_temporaries(masks).run(&[input]))
}

/// What a dropout drops as a whole.
enum Noise {
    PerElement,
    PerChannel,
}

/// The dropouts that have no fused kernel multiply by a tensor of noise.
fn with_noise(call: &Call<'_>, noise: Noise, multiply: fn(&Tensor, &Tensor) -> Tensor) -> Tensor {
    let input = call.input();
    if !call.flag("train") || call.float("p", 0.0) == 0.0 {
        return input.clone();
    }
    let mut shape = input.shape().to_vec();
    if let (Noise::PerChannel, [_batch, _channels, positions @ ..]) = (noise, &mut shape[..]) {
        positions.fill(1);
    }
    multiply(input, &MemoryOnlyOp::new("dropout", &shape, input.dtype()).run(&[]))
}

fn multiply(input: &Tensor, noise: &Tensor) -> Tensor {
    input.mul(noise)
}

fn multiply_in_place(input: &Tensor, noise: &Tensor) -> Tensor {
    input.mul_(noise)
}

/// A new tensor that follows the input's type, which under autocast is not the recorded one.
fn like_input(call: &Call<'_>) -> Tensor {
    let dtype = call.requested_dtype();
    call.arranged(MemoryOnlyOp::new(call.step.name, &call.result_shape(), dtype).run(&[]))
}

/// An operation that makes masks or indices, and so saves nothing.
fn without_gradient(call: &Call<'_>) -> Tensor {
    let result = call.memory_only().run(&[]);
    let needs_gradient = result.dtype().is_floating_point()
        && call.all_tensors().into_iter().any(Tensor::requires_grad);
    if needs_gradient {
        call.refuse("oomph lacks its gradient");
    }
    result
}
