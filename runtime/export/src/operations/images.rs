//! Convolution, pooling, resizing and padding.

use oomph::imported::MemoryOnlyOp;
use oomph::{ConvOptions, Tensor};

use super::Operation::{One, Several};
use super::indexing::with_indices;
use super::{Call, Table};

pub const TABLE: Table = &[
    (
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution",
        One(convolve),
    ),
    (
        "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices \
         max_pool3d_with_indices adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
        Several(with_indices),
    ),
    (
        "avg_pool1d avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
        One(keeping_input),
    ),
    ("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", One(adaptive_mean)),
    (
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact2d \
         upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d \
         _upsample_bilinear2d_aa _upsample_bicubic2d_aa",
        One(|c| c.arranged(c.memory_only().widened().run(&[c.x()]))),
    ),
    ("constant_pad_nd pixel_shuffle pixel_unshuffle channel_shuffle im2col", One(keeping_nothing)),
    (
        "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d \
         replication_pad3d",
        One(keeping_input),
    ),
    ("pad", One(pad)),
    (
        "grid_sampler",
        One(|c| c.memory_only().widened().saving([0, 1]).run(&[c.x(), c.tensor("grid")])),
    ),
];

fn keeping_input(call: &Call<'_>) -> Tensor {
    call.arranged(call.memory_only().saving([0]).run(&[call.x()]))
}

fn keeping_nothing(call: &Call<'_>) -> Tensor {
    call.arranged(call.memory_only().run(&[call.x()]))
}

fn pad(call: &Call<'_>) -> Tensor {
    match call.text("mode").unwrap_or("constant") {
        "constant" => keeping_nothing(call),
        "reflect" | "replicate" => keeping_input(call),
        _ => call.refuse("oomph lacks circular padding"),
    }
}

/// A single cell is a plain mean, which saves nothing.
fn adaptive_mean(call: &Call<'_>) -> Tensor {
    let cells = call.counts("output_size");
    if cells.iter().any(|&cells| cells != 1) {
        return keeping_input(call);
    }
    call.x().mean_dim(&Vec::from_iter(-(cells.len() as isize)..0)[..], true)
}

fn convolve(call: &Call<'_>) -> Tensor {
    let (weight, bias) = (call.tensor("weight"), call.optional("bias"));
    // The runtime makes a contiguous gradient, and PyTorch one that lies as the weight does.
    let weight = &MemoryOnlyOp::restride(weight.clone(), &Vec::from_iter((0..weight.dim()).rev()));
    let pair = |name, default| {
        let values = call.counts(name);
        [values.first(), values.last()].map(|value| value.copied().unwrap_or(default))
    };
    let window = weight.shape().get(2..).unwrap_or_default();
    let (mut x, mut padding) = (call.x().clone(), pair("padding", 0));
    if call.text("padding") == Some("same") {
        let dilations = call.counts("dilation").into_iter().chain([1]).cycle();
        let reach = window
            .iter()
            .zip(dilations)
            .map(|(size, gap)| size.saturating_sub(1).saturating_mul(gap));
        let reach = Vec::from_iter(reach);
        padding = [reach.first(), reach.last()].map(|reach| reach.map_or(0, |reach| reach / 2));
        // What cannot be shared between both sides is added in a copy.
        if reach.iter().any(|reach| reach % 2 == 1) {
            x = x.pad(Vec::from_iter(reach.iter().rev().flat_map(|reach| [0, reach % 2])), 0);
        }
    }
    let options = ConvOptions::default()
        .stride(pair("stride", 1))
        .padding(padding)
        .dilation(pair("dilation", 1))
        .output_padding(pair("output_padding", 0))
        .groups(call.count("groups", 1));
    let is_transposed = call.flag("transposed") || call.step.name.contains("transpose");
    call.arranged(match (window.len(), is_transposed) {
        (1, false) => x.conv1d(weight, bias, options),
        (1, true) => x.conv_transpose1d(weight, bias, options),
        (2, false) => x.conv2d(weight, bias, options),
        (2, true) => x.conv_transpose2d(weight, bias, options),
        _ => {
            let op = call.memory_only().product_of(weight.numel() / weight.size(0).max(1));
            op.saving([0, 1]).run(&Vec::from_iter([&x, weight].into_iter().chain(bias)))
        }
    })
}
