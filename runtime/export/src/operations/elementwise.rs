//! Element-wise operations, and new tensors.

use oomph::Tensor;
use oomph::imported::{MemoryOnlyOp, add_scaled};

use super::Operation::{One, Several};
use super::{Call, Table};

pub const TABLE: Table = &[
    ("add", One(|c| sum(c, 1.0).unwrap_or_else(|| c.x().add(c.operand("other"))))),
    ("sub", One(|c| sum(c, -1.0).unwrap_or_else(|| c.x().sub(c.operand("other"))))),
    ("rsub", One(|c| c.memory_only().run(&c.all()))),
    ("mul multiply", One(|c| c.x().mul(c.operand("other")))),
    ("div.Tensor div.Scalar true_divide", One(|c| c.x().div(c.operand("other")))),
    ("pow.Tensor_Scalar pow.Tensor_Tensor", One(|c| c.x().pow(c.operand("exponent")))),
    ("add_", One(|c| c.x().add_(c.operand("other")))),
    ("sub_", One(|c| c.x().sub_(c.operand("other")))),
    ("mul_", One(|c| c.x().mul_(c.operand("other")))),
    ("div_.Tensor div_.Scalar", One(|c| c.x().div_(c.operand("other")))),
    ("pow_", One(|c| c.x().pow_(c.operand("exponent")))),
    (
        "addcmul",
        One(|c| c.memory_only().saving([1, 2]).with_temporaries([c.x().nbytes()]).run(&three(c))),
    ),
    ("maximum max.other", One(|c| c.x().maximum(c.tensor("other")))),
    ("minimum min.other", One(|c| c.x().minimum(c.tensor("other")))),
    ("neg", One(|c| c.x().neg())),
    ("abs", One(|c| c.x().abs())),
    ("sign", One(|c| c.x().sign())),
    ("floor ceil trunc round", One(|c| c.memory_only().run(&[c.x()]))),
    ("square", One(|c| c.x().square())),
    ("sqrt", One(|c| c.x().sqrt())),
    ("rsqrt", One(|c| c.x().rsqrt())),
    ("reciprocal", One(|c| c.x().reciprocal())),
    ("exp", One(|c| c.x().exp())),
    ("log", One(|c| c.x().log())),
    ("log1p", One(|c| c.x().log1p())),
    ("sin", One(|c| c.x().sin())),
    ("cos", One(|c| c.x().cos())),
    ("erf", One(|c| c.x().erf())),
    ("exp_", One(|c| c.x().exp_())),
    ("neg_", One(|c| c.x().neg_())),
    ("sqrt_", One(|c| c.x().sqrt_())),
    ("tanh", One(|c| c.x().tanh())),
    ("tanh_", One(|c| c.x().tanh_())),
    ("sigmoid", One(|c| c.x().sigmoid())),
    ("sigmoid_", One(|c| c.x().sigmoid_())),
    ("relu", One(|c| c.x().relu())),
    ("relu_", One(|c| c.x().relu_())),
    ("hardtanh relu6", One(|c| c.x().relu6())),
    ("hardtanh_ relu6_", One(|c| c.x().relu6_())),
    ("leaky_relu", One(|c| c.x().leaky_relu(c.float("negative_slope", 0.01)))),
    ("leaky_relu_", One(|c| c.x().leaky_relu_(c.float("negative_slope", 0.01)))),
    ("elu selu celu", One(|c| c.x().elu(c.float("alpha", 1.0)))),
    ("elu_ selu_ celu_", One(|c| c.x().elu_(c.float("alpha", 1.0)))),
    ("gelu", One(|c| c.x().gelu())),
    ("silu", One(|c| c.x().silu())),
    ("silu_", One(|c| c.x().silu_())),
    ("softplus", One(|c| c.x().softplus())),
    ("hardsigmoid", One(|c| c.x().hardsigmoid())),
    ("hardsigmoid_", One(|c| c.x().hardsigmoid_())),
    ("hardswish", One(|c| c.x().hardswish())),
    ("hardswish_", One(|c| c.x().hardswish_())),
    ("mish glu log_sigmoid", One(|c| c.arranged(c.memory_only().saving([0]).run(&[c.x()])))),
    ("prelu", One(prelu)),
    ("clamp.default clamp_min.default clamp_max.default clip.default", One(clamp)),
    ("clamp_.default clamp_min_.default clamp_max_.default", One(|c| c.x().clamp_(0, 1))),
    (
        "where.self where.ScalarSelf where.ScalarOther where.Scalar",
        One(|c| Tensor::where_(c.x(), c.operand("self"), c.operand("other"))),
    ),
    ("masked_fill", One(|c| c.x().masked_fill(c.tensor("mask"), 0))),
    ("masked_fill_", One(|c| c.x().masked_fill_(c.tensor("mask"), 0))),
    ("tril", One(|c| c.x().tril(0))),
    ("triu", One(|c| c.x().triu(0))),
    ("dropout", One(|c| c.x().dropout(c.float("p", 0.0), c.flag("train")))),
    ("native_dropout", Several(|c| vec![c.x().dropout(c.float("p", 0.0), c.flag("train"))])),
    ("dropout_", One(|c| with_noise(c, c.x().dim(), |x, noise| x.mul_(noise)))),
    ("feature_dropout", One(|c| with_noise(c, 2, |x, noise| x.mul(noise)))),
    ("feature_dropout_", One(|c| with_noise(c, 2, |x, noise| x.mul_(noise)))),
    ("fill_ zero_ bernoulli_ uniform_ normal_", One(|c| c.x().zero_())),
    ("copy_", One(|c| c.x().copy_(c.operand("src")))),
    ("copy", One(|c| c.x().copy().copy_(c.operand("src")))),
    (
        "zeros ones empty empty_strided full rand randn randint randperm arange linspace eye \
         scalar_tensor",
        One(|c| c.memory_only().run(&[])),
    ),
    (
        "zeros_like ones_like empty_like full_like rand_like randn_like new_zeros new_ones \
         new_empty new_full bernoulli fill.Scalar",
        One(like),
    ),
    (
        "eq ne lt le gt ge isnan isinf isfinite isin logical_not logical_and logical_or logical_xor \
         bitwise_not bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__ any all argmax argmin \
         argsort one_hot bucketize floor_divide remainder fmod div.Tensor_mode div.Scalar_mode \
         pow.Scalar diff",
        One(without_gradient),
    ),
    (
        "__iand__ __ior__ bitwise_and_ bitwise_or_ logical_and_ logical_or_ logical_not_ floor_ \
         tril_ triu_",
        One(|c| c.memory_only().in_place().run(&c.all())),
    ),
];

/// A sum with an `alpha`, which needs no temporary.
fn sum(call: &Call<'_>, sign: f64) -> Option<Tensor> {
    let other = call.optional("other").filter(|_| call.float("alpha", 1.0) != 1.0)?;
    Some(add_scaled(call.x(), other, sign * call.float("alpha", 1.0)))
}

fn three<'a>(call: &Call<'a>) -> [&'a Tensor; 3] {
    [call.x(), call.tensor("tensor1"), call.tensor("tensor2")]
}

/// Its kernel makes the weight's gradient at the input's size, and that is then summed.
fn prelu(call: &Call<'_>) -> Tensor {
    let x = call.x();
    let along_channels = Vec::from_iter((0..x.dim()).map(|dim| if dim == 1 { -1 } else { 1 }));
    let weight = call.tensor("weight").reshape(along_channels).expand(x.shape());
    call.arranged(call.memory_only().saving([0, 1]).run(&[x, &weight]))
}

/// Backward makes a mask for each bound.
fn clamp(call: &Call<'_>) -> Tensor {
    let bounds = ["min", "max"].into_iter().filter(|bound| call.has(bound));
    let masks = Vec::from_iter(bounds.map(|_| call.x().numel()));
    call.arranged(call.memory_only().saving([0]).with_temporaries(masks).run(&[call.x()]))
}

/// The dropouts that have no fused kernel multiply by noise, which varies along the first `dims`.
fn with_noise(call: &Call<'_>, dims: usize, multiply: fn(&Tensor, &Tensor) -> Tensor) -> Tensor {
    let x = call.x();
    if !call.flag("train") || call.float("p", 0.0) == 0.0 {
        return x.clone();
    }
    let mut shape = x.shape().to_vec();
    shape.iter_mut().skip(dims).for_each(|size| *size = 1);
    multiply(x, &MemoryOnlyOp::new("dropout", &shape, x.dtype()).run(&[]))
}

fn like(call: &Call<'_>) -> Tensor {
    let dtype = if call.has("dtype") { call.dtype() } else { call.x().dtype() };
    call.arranged(MemoryOnlyOp::new(call.step.name, &call.shape(), dtype).run(&[]))
}

/// What makes masks and indices, and so saves nothing.
fn without_gradient(call: &Call<'_>) -> Tensor {
    let result = call.memory_only().run(&[]);
    if result.dtype().is_floating_point() && call.all().iter().any(|it| it.requires_grad()) {
        call.refuse("oomph lacks its gradient");
    }
    result
}
