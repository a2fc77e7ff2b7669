//! What single operations keep for backward, as seen by dropping everything else.

use oomph::prelude::*;

use super::operations::CASES;
use super::values::inputs;
use super::{computed_by_pytorch, rows, under};
use crate::{simulated, tensor_bytes};

fn compute(case: &str, arguments: &[Tensor]) -> Tensor {
    let (x, second, third) = (&arguments[0], arguments.get(1), arguments.get(2));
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
            x.batch_norm(Some((&arguments[3], &arguments[4])), second, third, true, 0.1, 1e-5)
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
        "max_dim" => x.max_dim(1, false).0,
        _ => panic!("there is no case {case}"),
    }
}

fn freed_by(tensor: Tensor) -> u64 {
    let before = tensor_bytes();
    drop(tensor);
    before - tensor_bytes()
}

#[test]
fn each_operation_saves_the_tensors_that_pytorch_saves() {
    assert_eq!(rows(include_str!("saved.txt")).count(), 53);
    for row in rows(include_str!("saved.txt")) {
        let [case, new_bytes, saves_result, described @ ..] = &row[..] else { panic!("{row:?}") };
        simulated("t4", || {
            let mut leaves = Vec::new();
            let argument = |text: &&str| {
                let (name, shape) = text.trim_end_matches(['!', '+']).split_once('=').unwrap();
                let dtype = if ["ids", "labels"].contains(&name) { DType::I64 } else { DType::F32 };
                let shape = Vec::from_iter(shape.split('x').map(|size| size.parse().unwrap()));
                leaves.push(Tensor::zeros_of(shape, dtype).requires_grad_(!text.contains('!')));
                leaves[leaves.len() - 1].copy()
            };
            let arguments = Vec::from_iter(described.iter().map(argument));
            let result = compute(case, &arguments);
            let graph = result.sum();
            for (argument, text) in arguments.into_iter().zip(described) {
                if !argument.shares_storage(&result) {
                    assert_eq!(freed_by(argument) == 0, text.ends_with('+'), "{case}, {text}");
                }
            }
            let result_bytes = result.nbytes();
            assert_eq!((freed_by(result) == 0).to_string(), *saves_result, "{case}, the result");
            let saved_arguments = leaves
                .iter()
                .zip(described)
                .filter(|pair| pair.1.ends_with('+'))
                .map(|pair| pair.0.nbytes());
            let known = saved_arguments.sum::<usize>()
                + if *saves_result == "true" { result_bytes } else { 0 }
                + graph.nbytes();
            assert_eq!(
                (freed_by(graph) - known as u64).to_string(),
                *new_bytes,
                "{case}, new tensors"
            );
        });
    }
}

/// Equality, or one of the differences that `docs/agreement.md` lists.
fn is_known(case: &str, dtype: DType, has_same_type: bool, gap: u64) -> bool {
    match case {
        // PyTorch 2.11 made this table, and 2.13 computes it in f32 under autocast, as we do.
        "rms_norm" if dtype != DType::F32 => true,
        // cuDNN keeps no copy of the two statistics of each of 4 channels.
        "batch_norm_eval" if dtype == DType::F32 => has_same_type && gap == 2 * 4 * 4,
        // PyTorch pads each row of a mask from 5 keys to 8.
        "attention_masked" => has_same_type && [3 * 2, 3 * 4].contains(&gap),
        "attention_biased" => has_same_type && [9 * 2, 9 * 4].contains(&gap),
        // Up to a label, a weight and a flag for each of 3 rows.
        "cross_entropy_options" | "cross_entropy_unreduced" => {
            has_same_type && gap <= 3 * (8 + 4 + 1)
        }
        _ => has_same_type && gap == 0,
    }
}

#[test]
fn each_case_keeps_what_it_keeps_on_a_gpu_also_under_autocast() {
    use DType::{BF16, F16, F32};
    let mut differences = Vec::new();
    simulated("t4", || {
        let all = computed_by_pytorch();
        // A case that is added later needs a GPU to get its row.
        assert!(rows(include_str!("kept_on_cuda.txt")).count() >= 143);
        for row in rows(include_str!("kept_on_cuda.txt")) {
            let (name, function) = CASES.iter().find(|case| case.0 == row[0]).unwrap();
            let modes =
                [(F32, F32), (F32, F16), (F16, F16), (BF16, BF16)].into_iter().zip(&row[1..]);
            for ((dtype, mixed), expected) in modes.filter(|mode| *mode.1 != "-") {
                let leaves = inputs(&under(&all, &format!("operation/{name}/")), dtype);
                let before = tensor_bytes();
                let result =
                    autocast(mixed, || function(&Vec::from_iter(leaves.iter().map(Tensor::copy))));
                let kept = format!("{}:{}", result.dtype(), tensor_bytes() - before);
                let (has, wanted) =
                    (kept.split_once(':').unwrap(), expected.split_once(':').unwrap());
                let gap = has.1.parse::<u64>().unwrap().abs_diff(wanted.1.parse().unwrap());
                if !is_known(name, dtype, has.0 == wanted.0, gap) {
                    differences
                        .push(format!("{name} of {dtype} under {mixed}: {kept} for {expected}"));
                }
            }
        }
    });
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
