//! A convolution over volumes, as a sum of convolutions over their planes.
//!
//! Each plane of the weight pairs some planes of the input with some of the output. All of them are
//! views, so a convolution over volumes needs no more memory than its result.

use oomph_kernels::{Layout, Window};

use super::window::WIDTH;

// The dimensions of a volume that its planes differ in.
const SAMPLE_DIM: usize = 0;
const DEPTH_DIM: usize = 2;

/// A batch of planes, with one for each sample.
const ACROSS_SAMPLES: [usize; 4] = [SAMPLE_DIM, 1, 3, 4];
/// A batch of planes, with one for each depth.
const ACROSS_DEPTHS: [usize; 4] = [DEPTH_DIM, 1, 3, 4];

/// Where the three tensors of a convolution lie.
pub(super) struct Planes {
    pub(super) input: Layout,
    pub(super) weight: Layout,
    pub(super) output: Layout,
}

/// Visits the convolutions over images whose sum is that over `volumes`. The width of `depth` says
/// how the filters slide through the depth.
pub(super) fn each_of_volumes(volumes: &Planes, depth: &Window, visit: impl Fn(Planes)) {
    let Planes { input, weight, output } = volumes;
    let stride = depth.stride[WIDTH];
    let padding = depth.padding[WIDTH];
    let samples = input.shape[SAMPLE_DIM];
    if [input, weight, output].iter().any(|layout| layout.numel() == 0) {
        return;
    }

    for tap in 0..depth.size[WIDTH] {
        let offset = tap * depth.dilation[WIDTH];
        let first_reaching =
            |plane: usize| (plane + padding).saturating_sub(offset).div_ceil(stride);
        // The planes of the output for which this tap lies inside the input.
        let start = first_reaching(0);
        let end = first_reaching(input.shape[DEPTH_DIM]).min(output.shape[DEPTH_DIM]);
        if start >= end {
            continue;
        }
        let count = end - start;
        let output = output.narrowed(DEPTH_DIM, start, count);
        let mut input = input.narrowed(DEPTH_DIM, start * stride + offset - padding, count);
        // A single plane uses no stride, and its step may be large enough to overflow one.
        if count > 1 {
            input.strides[DEPTH_DIM] *= stride;
        }

        // The longer of the two dimensions is the batch, which makes for fewer launches.
        let (looped_dim, order) =
            if samples < count { (SAMPLE_DIM, ACROSS_DEPTHS) } else { (DEPTH_DIM, ACROSS_SAMPLES) };
        for turn in 0..samples.min(count) {
            visit(Planes {
                input: input.narrowed(looped_dim, turn, 1).permuted(&order),
                weight: weight.narrowed(DEPTH_DIM, tap, 1).permuted(&ACROSS_SAMPLES),
                output: output.narrowed(looped_dim, turn, 1).permuted(&order),
            });
        }
    }
}
