//! Products, norms and attention.

use oomph::imported::MemoryOnlyOp;
use oomph::{AttentionOptions, DType, Tensor};

use crate::call::Call;
use crate::operations::recurrent::{self, Cell};
use crate::operations::table::{Row, one, several};

/// PyTorch's defaults for norms. They change only values, so the archive's own are not read.
const EPS: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

/// Fused attention keeps a log-sum-exp for each query, padded to a multiple of so many queries.
const QUERY_ALIGNMENT: usize = 32;

/// A real equation is far shorter, and the work grows with the square of its length.
const LONGEST_EQUATION: usize = 256;

pub const TABLE: &[Row] = &[
    one("linear", |call| call.input().linear(call.tensor("weight"), call.optional_tensor("bias"))),
    one("matmul", |call| call.input().matmul(call.tensor("other"))),
    one("mm.default bmm.default", |call| call.input().matmul(call.tensor("mat2"))),
    one("addmm.default", |call| product_plus(call, call.tensor("mat1"), call.tensor("mat2"))),
    one("baddbmm.default", |call| product_plus(call, call.tensor("batch1"), call.tensor("batch2"))),
    one("outer", |call| call.input().unsqueeze(1).mul(call.tensor("vec2"))),
    one("einsum", einsum),
    several(
        "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training \
         _native_batch_norm_legit_functional",
        |call| vec![batch_norm(call)],
    ),
    one("_weight_norm", weight_norm),
    one("instance_norm", instance_norm),
    several("group_norm native_group_norm", |call| vec![group_norm(call)]),
    several("layer_norm native_layer_norm", |call| vec![layer_norm(call)]),
    one("rms_norm", rms_norm),
    several(
        "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu \
         _scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention",
        |call| vec![attention(call)],
    ),
    several("lstm.input", |call| recurrent::run(call, Cell::Lstm)),
    several("gru.input", |call| recurrent::run(call, Cell::Gru)),
    several("rnn_tanh.input", |call| recurrent::run(call, Cell::Tanh)),
    several("rnn_relu.input", |call| recurrent::run(call, Cell::Relu)),
];

/// The product of two tensors plus the first argument. Adding a plain bias makes it a linear layer.
fn product_plus(call: &Call<'_>, left: &Tensor, right: &Tensor) -> Tensor {
    let addend = call.input();
    let is_bias = addend.shape() == [right.size(-1)] && right.dim() == 2;
    if is_bias { left.linear(&right.t(), Some(addend)) } else { left.matmul(right).add_(addend) }
}

fn einsum(call: &Call<'_>) -> Tensor {
    let equation = call.required("equation", call.text("equation"));
    if equation.len() > LONGEST_EQUATION {
        call.refuse("its equation is far longer than any real one");
    }
    Tensor::einsum(equation, &call.all_tensors())
}

fn batch_norm(call: &Call<'_>) -> Tensor {
    let running = call.optional_tensor("running_mean").zip(call.optional_tensor("running_var"));
    let weight = call.optional_tensor("weight");
    let bias = call.optional_tensor("bias");
    let is_training = call.flag("training");
    call.arranged(call.input().batch_norm(running, weight, bias, is_training, MOMENTUM, EPS))
}

/// The kernel saves the directions and the lengths, and keeps the norms that it computed.
fn weight_norm(call: &Call<'_>) -> Tensor {
    let lengths = call.tensor("g");
    let operation = call.memory_only().saving([0, 1]).with_extra(lengths.shape(), DType::F32);
    operation.run(&[call.input(), lengths])
}

fn instance_norm(call: &Call<'_>) -> Tensor {
    call.input().instance_norm(call.optional_tensor("weight"), call.optional_tensor("bias"), EPS)
}

fn group_norm(call: &Call<'_>) -> Tensor {
    // The decomposed form has another name for the argument.
    let groups = call.count("num_groups", call.count("group", 1));
    call.input().group_norm(
        groups,
        call.optional_tensor("weight"),
        call.optional_tensor("bias"),
        EPS,
    )
}

fn layer_norm(call: &Call<'_>) -> Tensor {
    let weight = call.optional_tensor("weight");
    let bias = call.optional_tensor("bias");
    call.input().layer_norm(call.counts("normalized_shape"), weight, bias, EPS)
}

fn rms_norm(call: &Call<'_>) -> Tensor {
    call.input().rms_norm(call.counts("normalized_shape"), call.optional_tensor("weight"), EPS)
}

fn attention(call: &Call<'_>) -> Tensor {
    const HEAD_DIM: isize = -3;
    let query = call.tensor("query");
    let key = call.tensor("key");
    let value = call.tensor("value");
    let mask = call.optional_tensor("attn_mask").or(call.optional_tensor("attn_bias"));

    // CUDA's fused kernels take these two cases, and the runtime's attention does not.
    let shares_heads = call.flag("enable_gqa") && query.size(HEAD_DIM) != key.size(HEAD_DIM);
    let learns_bias = mask.is_some_and(Tensor::requires_grad);
    if query.dim() == 4 && (shares_heads || learns_bias) {
        return fused_attention(query, key, value, mask);
    }

    let mut options = AttentionOptions::default().causal(call.flag("is_causal"));
    if let Some(mask) = mask {
        options = options.mask(mask);
    }
    query.scaled_dot_product_attention(key, value, options.dropout(call.float("dropout_p", 0.0)))
}

/// The memory of CUDA's fused kernel, for tensors of the shape `[batch, heads, positions, width]`.
fn fused_attention(query: &Tensor, key: &Tensor, value: &Tensor, mask: Option<&Tensor>) -> Tensor {
    let batch = query.size(0);
    let heads = query.size(1);
    let queries = query.size(2);
    let keys = key.size(2);
    let bias = mask.map(|mask| mask.to_dtype(query.dtype()).expand([batch, heads, queries, keys]));

    // The kernel has the positions before the heads, in its inputs and in its result.
    let swapped = [query, key, value].map(|tensor| tensor.transpose(1, 2));
    let inputs: Vec<&Tensor> = swapped.iter().chain(&bias).collect();
    let shape = [batch, queries, heads, value.size(3)];
    MemoryOnlyOp::new("scaled_dot_product_attention", &shape, query.dtype())
        // There are two products over the keys: the scores, and the sum of the values.
        .product_of(keys.saturating_mul(2))
        .saving(0..inputs.len())
        .saving_result()
        .with_extra(&[batch, heads, queries.next_multiple_of(QUERY_ALIGNMENT)], DType::F32)
        .run(&inputs)
        .transpose(1, 2)
}
