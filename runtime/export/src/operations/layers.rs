//! Products, norms and attention.

use oomph::imported::MemoryOnlyOp;
use oomph::{AttentionOptions, DType, Tensor};

use super::Operation::{One, Several};
use super::{Call, Table, einsum, recurrent};

const EPS: f64 = 1e-5;

pub const TABLE: Table = &[
    ("linear", One(|c| c.x().linear(c.tensor("weight"), c.optional("bias")))),
    ("matmul", One(|c| c.x().matmul(c.tensor("other")))),
    ("mm.default bmm.default", One(|c| c.x().matmul(c.tensor("mat2")))),
    ("addmm.default", One(|c| product_plus(c, c.tensor("mat1"), c.tensor("mat2")))),
    ("baddbmm.default", One(|c| product_plus(c, c.tensor("batch1"), c.tensor("batch2")))),
    ("outer", One(|c| c.x().unsqueeze(1).mul(c.tensor("vec2")))),
    ("einsum", One(einsum::einsum)),
    (
        "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training \
         _native_batch_norm_legit_functional",
        Several(|c| vec![batch_norm(c)]),
    ),
    ("_weight_norm", One(weight_norm)),
    ("instance_norm", One(instance_norm)),
    ("group_norm native_group_norm", Several(|c| vec![group_norm(c)])),
    ("layer_norm native_layer_norm", Several(|c| vec![layer_norm(c)])),
    ("rms_norm", One(|c| c.x().rms_norm(c.counts("normalized_shape"), c.optional("weight"), EPS))),
    (
        "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu \
         _scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention",
        Several(|c| vec![attention(c)]),
    ),
    ("lstm.input gru.input rnn_tanh.input rnn_relu.input", Several(recurrent::layers)),
];

fn product_plus(call: &Call<'_>, left: &Tensor, right: &Tensor) -> Tensor {
    match call.x() {
        bias if bias.shape() == [right.size(-1)] && right.dim() == 2 => {
            left.linear(&right.t(), Some(bias))
        }
        addend => left.matmul(right).add_(addend),
    }
}

fn batch_norm(call: &Call<'_>) -> Tensor {
    let running = call.optional("running_mean").zip(call.optional("running_var"));
    let (weight, bias) = (call.optional("weight"), call.optional("bias"));
    call.arranged(call.x().batch_norm(running, weight, bias, call.flag("training"), 0.1, EPS))
}

fn weight_norm(call: &Call<'_>) -> Tensor {
    let lengths = call.tensor("g");
    let op = call.memory_only().saving([0, 1]).with_extra(lengths.shape(), DType::F32);
    op.run(&[call.x(), lengths])
}

fn instance_norm(call: &Call<'_>) -> Tensor {
    call.x().instance_norm(call.optional("weight"), call.optional("bias"), EPS)
}

fn group_norm(call: &Call<'_>) -> Tensor {
    let groups = call.count("num_groups", call.count("group", 1));
    call.x().group_norm(groups, call.optional("weight"), call.optional("bias"), EPS)
}

fn layer_norm(call: &Call<'_>) -> Tensor {
    let (weight, bias) = (call.optional("weight"), call.optional("bias"));
    call.x().layer_norm(call.counts("normalized_shape"), weight, bias, EPS)
}

fn attention(call: &Call<'_>) -> Tensor {
    let [query, key, value] = ["query", "key", "value"].map(|name| call.tensor(name));
    let mask = call.optional("attn_mask").or(call.optional("attn_bias"));
    let shares_heads = call.flag("enable_gqa") && query.size(-3) != key.size(-3);
    if query.dim() == 4 && (shares_heads || mask.is_some_and(Tensor::requires_grad)) {
        return fused_attention([query, key, value], mask);
    }
    let options = AttentionOptions::default().causal(call.flag("is_causal"));
    let options = mask.into_iter().fold(options, AttentionOptions::mask);
    query.scaled_dot_product_attention(key, value, options.dropout(call.float("dropout_p", 0.0)))
}

/// What CUDA's fused kernels take and the runtime's does not: a learned bias, and fewer heads of
/// keys than of queries.
fn fused_attention(tensors: [&Tensor; 3], mask: Option<&Tensor>) -> Tensor {
    let [query, key, value] = tensors;
    let [batch, heads, queries] = [0, 1, 2].map(|dim| query.size(dim));
    let bias =
        mask.map(|mask| mask.to_dtype(query.dtype()).expand([batch, heads, queries, key.size(2)]));
    let inputs = Vec::from_iter(tensors.map(|it| it.transpose(1, 2)).into_iter().chain(bias));
    MemoryOnlyOp::new(
        "scaled_dot_product_attention",
        &[batch, queries, heads, value.size(3)],
        query.dtype(),
    )
    .product_of(key.size(2).saturating_mul(2))
    .saving(0..inputs.len())
    .saving_result()
    .with_extra(&[batch, heads, queries.next_multiple_of(32)], DType::F32)
    .run(&Vec::from_iter(&inputs))
    .transpose(1, 2)
}
