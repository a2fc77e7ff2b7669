//! Attention on the tensor cores against the cpu back end in `f64`, at the edges of its tiles.
//!
//! A block owns 128 rows, a warp 16, and a tile of the other side has 16, 32 or 64.

use oomph::prelude::*;

use crate::cuda::say_skipped;
use crate::{assert_close, with_device};

/// The first generation that has the tiles.
const AMPERE: u32 = 80;

/// Each type with its tolerance, as a share of a tensor's largest element. For the half types that
/// is two of their last digits. Single products in TF32 would miss the one for `f32`.
const TYPES: [(DType, f64); 3] = [(DType::F32, 5e-6), (DType::F16, 2e-3), (DType::BF16, 1.6e-2)];

/// Queries, keys and values.
type Inputs<'a> = [&'a Tensor; 3];

/// Checks the result and all three gradients.
#[track_caller]
fn agrees(shapes: [[usize; 4]; 3], attend: impl Fn(Inputs<'_>) -> Tensor) {
    agrees_in(&TYPES, shapes, attend);
}

#[track_caller]
fn agrees_in(
    types: &[(DType, f64)],
    shapes: [[usize; 4]; 3],
    attend: impl Fn(Inputs<'_>) -> Tensor,
) {
    if oomph_kernels::cuda::gpus().unwrap()[0].architecture < AMPERE {
        return say_skipped("attention in tiles", "the card is older than Ampere");
    }
    for &(dtype, tolerance) in types {
        let run = |computed_in| {
            // Both devices draw the same numbers, and `bf16` makes them exact in every type.
            let random = |shape: &[usize]| {
                (Tensor::rand(shape) * 4 - 2).to_dtype(DType::BF16).to_dtype(computed_in)
            };
            let inputs = shapes.map(|shape| random(&shape).requires_grad_(true));
            let result = attend(inputs.each_ref());
            result.backward_with(Some(&random(result.shape())), false);
            let [query, key, value] = inputs.map(|input| input.grad().unwrap());
            [result, query, key, value].map(|tensor| tensor.to_vec::<f64>())
        };
        let found = with_device("cuda", || run(dtype));
        let expected = with_device("cpu", || run(DType::F64));

        let names = ["result", "queries' gradient", "keys' gradient", "values' gradient"];
        for ((found, expected), name) in found.iter().zip(&expected).zip(names) {
            let largest = expected.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
            for (at, (found, wanted)) in found.iter().zip(expected).enumerate() {
                assert!(
                    (found - wanted).abs() <= tolerance * largest,
                    "element {at} of the {name} is {found}, not {wanted}, for {shapes:?} in {dtype}"
                );
            }
        }
    }
}

/// The shapes of one head.
fn head(queries: usize, keys: usize, width: usize, value_width: usize) -> [[usize; 4]; 3] {
    [[1, 1, queries, width], [1, 1, keys, width], [1, 1, keys, value_width]]
}

fn attend([query, key, value]: Inputs<'_>, options: AttentionOptions) -> Tensor {
    query.scaled_dot_product_attention(key, value, options)
}

fn unmasked(inputs: Inputs<'_>) -> Tensor {
    attend(inputs, AttentionOptions::default())
}

fn causal(inputs: Inputs<'_>) -> Tensor {
    attend(inputs, AttentionOptions::default().causal(true))
}

#[test]
#[ignore = "needs a GPU"]
fn lengths_end_anywhere_in_a_tile() {
    agrees(head(1, 1, 64, 64), unmasked);
    agrees(head(1, 150, 128, 128), unmasked);
    agrees(head(129, 17, 64, 64), unmasked);
    agrees(head(16, 64, 64, 64), unmasked);
}

#[test]
#[ignore = "needs a GPU"]
fn causal_tiles_are_skipped_on_both_sides() {
    agrees(head(147, 147, 64, 64), causal);
    agrees(head(131, 20, 128, 128), causal);
    // No query sees the later keys, whose gradients are zeros.
    agrees(head(18, 140, 128, 128), causal);
}

#[test]
#[ignore = "needs a GPU"]
fn heads_of_any_width_are_padded_or_left_to_the_plain_kernels() {
    for (width, value_width) in [(1, 3), (32, 32), (80, 80), (65, 7), (8, 127), (129, 8)] {
        agrees(head(9, 19, width, value_width), unmasked);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn masks_hide_keys_and_whole_rows() {
    let shapes = [[2, 2, 7, 16], [2, 2, 70, 16], [2, 2, 70, 16]];
    // Some queries see nothing, and some nothing until the last tile.
    agrees(shapes, |inputs| {
        let first_seen = Tensor::arange(0, 14).view([2, 1, 7, 1]) * 6;
        attend(inputs, AttentionOptions::default().mask(&Tensor::arange(0, 70).ge(first_seen)))
    });
    agrees(head(37, 40, 72, 72), |inputs| {
        let bias = Tensor::randint(-3, 3, [40, 37]).to_dtype(inputs[0].dtype()).transpose(0, 1);
        attend(inputs, AttentionOptions::default().mask(&bias).causal(true).scale(-0.2))
    });
}

#[test]
#[ignore = "needs a GPU"]
fn dropout_draws_the_numbers_of_the_cpu() {
    let dropping = |share| {
        move |inputs: Inputs<'_>| attend(inputs, AttentionOptions::default().dropout(share))
    };
    agrees([[2, 2, 5, 8], [2, 2, 67, 8], [2, 2, 67, 8]], dropping(0.3));
    agrees(head(35, 18, 96, 96), dropping(0.5));
    agrees(head(3, 4, 8, 8), dropping(1.0));
}

#[test]
#[ignore = "needs a GPU"]
fn inputs_may_lie_anywhere_in_memory() {
    // Heads side by side, of which all share one head of keys and values.
    agrees([[2, 9, 2, 16], [2, 1, 11, 16], [2, 1, 11, 16]], |[query, key, value]| {
        let shared = |head: &Tensor| head.expand([2, 2, 11, 16]);
        causal([&query.transpose(1, 2), &shared(key), &shared(value)])
    });
    // Rows that start between chunks, columns that are apart, and rows that end inside a chunk.
    agrees([[1, 1, 20, 24], [1, 1, 16, 70], [1, 1, 70, 16]], |[query, key, value]| {
        unmasked([&query.narrow(3, 1, 16), &key.transpose(2, 3), &value.narrow(3, 0, 13)])
    });
    // The gradient of a sum has no strides at all.
    agrees(head(5, 6, 8, 8), |inputs| unmasked(inputs).sum_dim([2, 3], true));
}

#[test]
#[ignore = "needs a GPU"]
fn long_sums_keep_the_precision_of_f32() {
    // Tensor cores cut sums off, which would add up over terms of one sign.
    agrees_in(&TYPES[..1], head(2, 1500, 8, 8), |[query, key, value]| {
        unmasked([query, key, &value.abs()])
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_gradient_is_cut_into_launches_whose_summaries_fit_the_scratch_space() {
    // The stand-in has room for the summaries of two such heads. A real card needs no cut here.
    let shapes = [[1, 3, 27_400, 8], [1, 3, 2, 8], [1, 3, 2, 8]];
    agrees_in(&TYPES[1..2], shapes, |inputs| {
        attend(inputs, AttentionOptions::default().dropout(0.25))
    });
}

/// Such masks are transformers' way to hide padding. This also tests the plain kernels.
#[test]
#[ignore = "needs a GPU"]
fn a_row_under_the_lowest_bias_gives_the_mean_of_the_values() {
    with_device("cuda", || {
        let rows = Tensor::arange(0, 4).float().view([1, 1, 4, 1]);
        let options = AttentionOptions::default().mask(&Tensor::full([4, 4], f32::MIN));
        assert_close(&attend([&rows; 3], options), &[1.5; 4], 1e-6);
    });
}
