//! Convolution, pooling, resizing and padding.

use oomph::imported::MemoryOnlyOp;
use oomph::{Conv3dOptions, ConvOptions, DType, PaddingMode, PoolOptions, Tensor};

use crate::call::Call;
use crate::operations::elementwise::saving_input;
use crate::operations::table::{Row, one, several};

pub const TABLE: &[Row] = &[
    one(
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution",
        convolve,
    ),
    several(
        "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices \
         max_pool3d_with_indices adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
        with_indices,
    ),
    one("avg_pool1d", |call| call.input().avg_pool1d(pool_options(call))),
    one("avg_pool2d", |call| call.arranged(call.input().avg_pool2d(pool_options(call)))),
    one("avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d", saving_input),
    one("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", adaptive_mean),
    one(
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact2d \
         upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d \
         _upsample_bilinear2d_aa _upsample_bicubic2d_aa",
        |call| call.arranged(call.memory_only().widened().run(&[call.input()])),
    ),
    one("constant_pad_nd pixel_shuffle pixel_unshuffle channel_shuffle im2col", saving_nothing),
    one("reflection_pad1d reflection_pad2d reflection_pad3d", |call| {
        pad_with(call, "padding", PaddingMode::Reflect)
    }),
    one("replication_pad1d replication_pad2d replication_pad3d", |call| {
        pad_with(call, "padding", PaddingMode::Replicate)
    }),
    one("pad", pad),
    one("grid_sampler", |call| {
        call.memory_only().widened().saving([0, 1]).run(&[call.input(), call.tensor("grid")])
    }),
];

/// A kernel whose gradient needs only the sizes.
fn saving_nothing(call: &Call<'_>) -> Tensor {
    call.arranged(call.memory_only().run(&[call.input()]))
}

fn pad(call: &Call<'_>) -> Tensor {
    match call.text("mode").unwrap_or("constant") {
        "constant" => saving_nothing(call),
        "reflect" => pad_with(call, "pad", PaddingMode::Reflect),
        "replicate" => pad_with(call, "pad", PaddingMode::Replicate),
        "circular" => pad_with(call, "pad", PaddingMode::Circular),
        _ => call.refuse("oomph lacks its mode"),
    }
}

/// Pads by the amounts in the argument `name`. A negative one cuts entries off.
fn pad_with(call: &Call<'_>, name: &str, mode: PaddingMode) -> Tensor {
    let amounts = call.ints(name);
    let added: Vec<usize> = amounts.iter().map(|&amount| amount.max(0) as usize).collect();
    let mut padded = call.input().pad_with(added, mode);
    for (from_last, &[before, after]) in (1isize..).zip(amounts.as_chunks::<2>().0) {
        if before < 0 || after < 0 {
            let end = if after < 0 { after } else { isize::MAX };
            padded = padded.slice(-from_last, before.min(0).saturating_neg()..end, 1).copy();
        }
    }
    call.arranged(padded)
}

/// The maxima, and the indices that backward puts their gradients at. The input is saved too.
fn with_indices(call: &Call<'_>) -> Vec<Tensor> {
    let operation = call.memory_only().with_extra(&call.result_shape(), DType::I64).saving([0]);
    let (values, indices) = operation.run_with_extra(&[call.input()]);
    vec![call.arranged(values), indices]
}

fn pool_options(call: &Call<'_>) -> PoolOptions {
    let size = call.counts("kernel_size");
    let stride = call.counts("stride");
    PoolOptions::new(first_and_last(&size, 1))
        .stride(first_and_last(if stride.is_empty() { &size } else { &stride }, 1))
        .padding(first_and_last(&call.counts("padding"), 0))
        .ceil_mode(call.flag("ceil_mode"))
}

/// Pooling to a single cell is a plain mean, which saves nothing.
fn adaptive_mean(call: &Call<'_>) -> Tensor {
    let output_size = call.counts("output_size");
    if output_size.iter().any(|&cells| cells != 1) {
        return saving_input(call);
    }
    let pooled_dims: Vec<isize> = (-(output_size.len() as isize)..0).collect();
    call.input().mean_dim(&pooled_dims[..], true)
}

fn convolve(call: &Call<'_>) -> Tensor {
    let weight = &as_contiguous(call.tensor("weight"));
    let bias = call.optional_tensor("bias");
    // A weight's first two dimensions are its channels.
    let window = weight.shape().get(2..).unwrap_or_default();

    let mut input = call.input().clone();
    let mut padding = call.counts("padding");
    if call.text("padding") == Some("same") {
        let totals = same_padding(window, &call.counts("dilation"));
        padding = totals.iter().map(|total| total / 2).collect();
        input = pad_odd_remainder(input, &totals);
    }
    let stride = call.counts("stride");
    let dilation = call.counts("dilation");
    let output_padding = call.counts("output_padding");
    let groups = call.count("groups", 1);
    let for_images = ConvOptions::default()
        .stride(first_and_last(&stride, 1))
        .padding(first_and_last(&padding, 0))
        .dilation(first_and_last(&dilation, 1))
        .output_padding(first_and_last(&output_padding, 0))
        .groups(groups);
    let for_volumes = Conv3dOptions::default()
        .stride(of_volume(&stride, 1))
        .padding(of_volume(&padding, 0))
        .dilation(of_volume(&dilation, 1))
        .output_padding(of_volume(&output_padding, 0))
        .groups(groups);

    let is_transposed = call.flag("transposed") || call.step.name.contains("transpose");
    let output = match window.len() {
        1 if is_transposed => input.conv_transpose1d(weight, bias, for_images),
        1 => input.conv1d(weight, bias, for_images),
        2 if is_transposed => input.conv_transpose2d(weight, bias, for_images),
        2 => input.conv2d(weight, bias, for_images),
        _ if is_transposed => input.conv_transpose3d(weight, bias, for_volumes),
        _ => input.conv3d(weight, bias, for_volumes),
    };
    call.arranged(output)
}

/// The runtime makes a contiguous gradient for a weight, and PyTorch one that lies as the weight
/// does. Treating the weight as contiguous avoids a copy that PyTorch would not make.
fn as_contiguous(weight: &Tensor) -> Tensor {
    let descending_strides: Vec<usize> = (0..weight.dim()).rev().collect();
    MemoryOnlyOp::restride(weight.clone(), &descending_strides)
}

/// The values for the height and the width. A single value serves both.
fn first_and_last(values: &[usize], default: usize) -> [usize; 2] {
    [values.first().copied().unwrap_or(default), values.last().copied().unwrap_or(default)]
}

/// The values for the depth, the height and the width. A single value serves all.
fn of_volume(values: &[usize], default: usize) -> [usize; 3] {
    let [depth, width] = first_and_last(values, default);
    [depth, values.get(1).copied().unwrap_or(depth), width]
}

/// The padding that keeps each axis at its size, for both sides together.
fn same_padding(window: &[usize], dilations: &[usize]) -> Vec<usize> {
    let dilations = dilations.iter().copied().chain([1]).cycle();
    let total = |(size, dilation): (&usize, usize)| size.saturating_sub(1).saturating_mul(dilation);
    window.iter().zip(dilations).map(total).collect()
}

/// Padding that cannot be shared between both sides is added after each axis, in a copy.
fn pad_odd_remainder(input: Tensor, totals: &[usize]) -> Tensor {
    if totals.iter().all(|total| total.is_multiple_of(2)) {
        return input;
    }
    // `pad` takes the amounts before and after each axis, from the last axis on.
    let amounts: Vec<usize> = totals.iter().rev().flat_map(|total| [0, total % 2]).collect();
    input.pad(amounts, 0)
}
