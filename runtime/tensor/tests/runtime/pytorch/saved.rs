//! What single operations save for backward, as seen by dropping everything else.
//!
//! `tests/pytorch/make_saved.py` wrote `saved.txt`, and has the twin of each case.

use oomph::prelude::*;

use super::recorded::{Row, rows, shape_from};
use crate::{simulated, tensor_bytes, with_values};

/// PyTorch saves the sizes of 8 packed steps as a tensor, which is on the host also for a GPU.
const BATCH_SIZES_BYTES: usize = size_of::<[i64; 8]>();

/// The cases in which the size of the result depends on values.
const NEEDING_VALUES: [&str; 2] = ["masked_select", "index_by_mask"];

fn multihead(arguments: &[Tensor], need_weights: bool) -> Tensor {
    let [x, in_proj, out_proj] = arguments else { panic!("there are other arguments in Python") };
    let mut layer = nn::MultiheadAttention::new(16, 2).without_bias().batch_first(true);
    layer.in_proj_weight = Some(in_proj.clone());
    layer.out_proj.weight = out_proj.clone();
    let options = nn::MultiheadOptions::default().need_weights(need_weights);
    let (out, _weights) = layer.forward(&(x.clone(), x.clone(), x.clone(), options));
    out
}

fn compute(case: &str, arguments: &[Tensor]) -> Tensor {
    let x = &arguments[0];
    let second = arguments.get(1);
    let third = arguments.get(2);
    // Only cases that have a second argument use this.
    let other = second.unwrap_or(x);
    match case {
        "conv2d" => x.conv2d(other, third, ConvOptions::default().padding(1)),
        "conv2d_frozen_weight" => x.conv2d(other, third, ConvOptions::default()),
        "linear" | "linear_frozen_weight" | "linear_constant_input" => x.linear(other, third),
        "matmul" => x.matmul(other),
        "matmul_permuted" => x.transpose(1, 2).matmul(other),
        "relu" => x.relu(),
        "relu_" => x.relu_(),
        "relu6_" => x.relu6_(),
        "leaky_relu" => x.leaky_relu(0.2),
        "leaky_relu_" => x.leaky_relu_(0.2),
        "gelu" => x.gelu(),
        "silu" => x.silu(),
        "sigmoid" => x.sigmoid(),
        "tanh" => x.tanh(),
        "abs" => x.abs(),
        "exp" => x.exp(),
        "log" => x.log(),
        "sqrt" => x.sqrt(),
        "pow" => x.pow(2),
        "batch_norm" => {
            let running_statistics = (&arguments[3], &arguments[4]);
            x.batch_norm(Some(running_statistics), second, third, true, 0.1, 1e-5)
        }
        "instance_norm" | "instance_norm_affine" => x.instance_norm(second, third, 1e-5),
        "layer_norm" => x.layer_norm([8], second, third, 1e-5),
        "max_pool1d" => x.max_pool1d(16),
        "max_pool2d" => x.max_pool2d(2),
        "avg_pool2d" => x.avg_pool2d(2),
        "global_avg_pool" => x.adaptive_avg_pool2d(1),
        "adaptive_avg_pool2d" => x.adaptive_avg_pool2d(7),
        "upsample_nearest" => x.upsample(2, Interpolation::Nearest),
        "upsample_bilinear" => x.upsample(2, Interpolation::Bilinear),
        "dropout" => x.dropout(0.2, true),
        "embedding" => x.embedding(other),
        "index" => x.index(other),
        "softmax" => x.softmax(-1),
        "log_softmax" => x.log_softmax(-1),
        "cross_entropy" => x.cross_entropy(other),
        "bce_with_logits" => x.binary_cross_entropy_with_logits(other),
        "mse_loss" => x.mse_loss(other),
        "sdpa" => x.scaled_dot_product_attention(
            other,
            &arguments[2],
            AttentionOptions::default().causal(true),
        ),
        "masked_fill" => x.masked_fill(&other.gt(0), 0),
        "add" => x + other,
        "sub" => x - other,
        "mul" | "mul_by_constant" => x * other,
        "mul_by_scalar" => x * 0.5,
        "div" => x / other,
        "div_by_scalar" => x / 2.0,
        "cat" => Tensor::cat(&[x, other], 1),
        "sum" => x.sum(),
        "mean" => x.mean(),
        "max_dim" => {
            let (values, _indices) = x.max_dim(1, false);
            values
        }
        "sort" => x.sort(1, false).0,
        "topk" => x.topk(3, -1).0,
        "cumsum" => x.cumsum(1),
        "einsum" => Tensor::einsum("bhqd,bhkd->bhqk", &[x, other]),
        "einsum_permuted" => Tensor::einsum("bhqd,bgqd->bqhg", &[x, other]),
        "repeat_interleave" => x.repeat_interleave(2, 1),
        "repeat_by_counts" => x.repeat_interleave_with(other, 0, Some(6)),
        "masked_select" => x.masked_select(&other.ge(0)),
        "index_by_mask" => x.index(&other.ge(0)),
        "index_copy_" => x.index_copy_(0, other, &arguments[2]),
        "pad_reflect" => x.pad_with([1, 2, 3, 0], PaddingMode::Reflect),
        "pad_replicate" => x.pad_with([1, 2, 3, 0], PaddingMode::Replicate),
        "pad_circular" => x.pad_with([1, 2, 3, 0], PaddingMode::Circular),
        "avg_pool2d_ceil" => x.avg_pool2d(PoolOptions::new(3).ceil_mode(true)),
        "conv3d" => x.conv3d(other, third, Conv3dOptions::default()),
        "pack_padded" => nn::pack_padded_sequence(x, &[3, 8], true).data().clone(),
        "gru_cell" => {
            let mut cell = nn::GRUCell::new(8, 4);
            [cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh] =
                [2, 3, 4, 5].map(|position| arguments[position].clone());
            cell.forward(&(x.clone(), Some(other.clone())))
        }
        "multihead" => multihead(arguments, true),
        "multihead_fused" => multihead(arguments, false),
        _ => panic!("there is no case {case}"),
    }
}

/// An argument as the table describes it, such as `weight=4x8!+`.
struct Argument<'a> {
    name: &'a str,
    shape: Vec<usize>,
    needs_gradient: bool,
    is_saved: bool,
}

impl<'a> Argument<'a> {
    fn parse(text: &'a str) -> Self {
        let (name, shape) = text.trim_end_matches(['!', '+']).split_once('=').unwrap();
        Self {
            name,
            shape: shape_from(shape).unwrap(),
            needs_gradient: !text.contains('!'),
            is_saved: text.contains('+'),
        }
    }

    fn leaf(&self) -> Tensor {
        let dtype = if matches!(self.name, "ids" | "labels") { DType::I64 } else { DType::F32 };
        Tensor::zeros_of(&self.shape, dtype).requires_grad_(self.needs_gradient)
    }
}

fn freed_by(tensor: Tensor) -> usize {
    let before = tensor_bytes();
    drop(tensor);
    (before - tensor_bytes()) as usize
}

/// A tensor is saved if dropping it frees nothing. What the graph frees beyond those is new.
fn check(row: &Row<'_>) {
    let case = row.name;
    let on_the_host = if case == "pack_padded" { BATCH_SIZES_BYTES } else { 0 };
    let new_bytes = row.columns[0].parse::<usize>().unwrap() - on_the_host;
    let saves_result: bool = row.columns[1].parse().unwrap();
    let arguments: Vec<_> = row.columns[2..].iter().copied().map(Argument::parse).collect();

    // The graph holds the leaves in any case, so the operation gets copies.
    let leaves: Vec<Tensor> = arguments.iter().map(Argument::leaf).collect();
    let copies: Vec<Tensor> = leaves.iter().map(Tensor::copy).collect();
    let result = compute(case, &copies);
    let loss = result.sum();

    let mut known_bytes = loss.nbytes();
    for (argument, copy) in arguments.iter().zip(copies) {
        // An operation in place returns its argument, which then counts as the result.
        if copy.shares_storage(&result) {
            continue;
        }
        if argument.is_saved {
            known_bytes += copy.nbytes();
        }
        assert_eq!(freed_by(copy) == 0, argument.is_saved, "{case}, {}", argument.name);
    }

    if saves_result {
        known_bytes += result.nbytes();
    }
    assert_eq!(freed_by(result) == 0, saves_result, "{case}, the result");
    assert_eq!(freed_by(loss) - known_bytes, new_bytes, "{case}, new tensors");
}

#[test]
fn each_operation_saves_the_tensors_that_pytorch_saves() {
    let rows = rows(include_str!("saved.txt"));
    assert_eq!(rows.len(), 72);
    for row in &rows {
        if NEEDING_VALUES.contains(&row.name) {
            with_values(|| check(row));
        } else {
            simulated("t4", || check(row));
        }
    }
}
